//! Decrypts what [SOPS](https://getsops.io) encrypted, in memory.
//!
//! Each value is authenticated by AES-GCM. The MAC over the whole file is not checked, as in Flux:
//! kustomize's edits would break it.

mod cipher;
mod error;
mod format;
mod keyring;
mod local;
mod metadata;
mod services;
mod shamir;
#[cfg(test)]
mod tests;
mod tree;
mod walk;

use serde_json::Value;

pub use error::Error;
pub use format::Format;
pub use keyring::{Fallback, Keyring, Locked};

use crate::redact::Secrets;
use metadata::Metadata;
use tree::{Entry, Node};

/// Gives the bytes that `sops decrypt` prints, and adds each decrypted value to `secrets`.
pub fn decrypt_file(
    file: &[u8],
    input: Format,
    output: Format,
    keyring: &Keyring,
    secrets: &mut Secrets,
) -> Result<Vec<u8>, Error> {
    let (mut documents, metadata) = input.read(file)?;
    decrypt(&mut documents, &metadata, keyring, secrets)?;
    output.write(&documents)
}

pub fn is_encrypted_object(object: &Value) -> bool {
    object["sops"]["mac"].as_str().is_some_and(|mac| !mac.is_empty())
}

/// The result has no `sops` key.
pub fn decrypt_object(object: &Value, keyring: &Keyring, secrets: &mut Secrets) -> Result<Value, Error> {
    let fields = object.as_object().into_iter().flatten().filter(|(key, _)| *key != metadata::KEY);
    let mut documents = [fields.map(|(key, value)| Entry::new(key, value.into())).collect()];
    decrypt(&mut documents, &object[metadata::KEY], keyring, secrets)?;
    let [document] = documents;
    Ok(Node::Map(document).to_value())
}

fn decrypt(
    documents: &mut [Vec<Entry>],
    metadata: &Value,
    keyring: &Keyring,
    secrets: &mut Secrets,
) -> Result<(), Error> {
    let metadata = Metadata::parse(metadata)?;
    let cipher = match keyring.fallback_for(&metadata.keys) {
        Some(fallback) => {
            let mut fields = documents.iter().flat_map(|document| tree::values(document));
            let kind = fields.find(|(key, _)| *key == "kind").map(|(_, kind)| kind.to_value());
            cipher::Cipher::Keyless(fallback, kind.unwrap_or_default().as_str().unwrap_or_default().into())
        }
        None => cipher::Cipher::new(&keyring.data_key(&metadata.keys)?)?,
    };
    documents.iter_mut().try_for_each(|document| walk::decrypt(document, &metadata.rule, &cipher, secrets))
}
