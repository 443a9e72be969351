//! Checks cosign's signatures against public keys, with no transparency log.
//!
//! Anyone who may push can attach anything to a manifest. So a signature counts only if what it signs
//! names that manifest's digest, and attachments that cannot be read are passed over.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::manifest::Descriptor;
use super::{Error, PublicKey, Reference, Registry};
use crate::source::Digest;

const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT: &str = "application/vnd.in-toto+json";

#[derive(Debug, thiserror::Error)]
pub enum Unverified {
    #[error("no signature of {0} matches a trusted key")]
    NoMatch(Digest),
    #[error("cannot read its signatures: {0}")]
    Unreadable(Error),
}

impl Registry {
    /// Succeeds if any one key has signed this digest, in the form of cosign 2 or of cosign 3.
    pub async fn verify(&mut self, digest: &Digest, keys: &[PublicKey]) -> Result<(), Unverified> {
        let mut search = Search { registry: self, digest, keys, trouble: None };
        if search.finds_bundle().await || search.finds_tagged_signature().await {
            return Ok(());
        }
        Err(search.trouble.map_or_else(|| Unverified::NoMatch(digest.clone()), Unverified::Unreadable))
    }
}

struct Search<'a> {
    registry: &'a mut Registry,
    digest: &'a Digest,
    keys: &'a [PublicKey],
    /// The first failed request, which may be why nothing is found.
    trouble: Option<Error>,
}

impl Search<'_> {
    async fn finds_bundle(&mut self) -> bool {
        let referrers = self.registry.referrers(self.digest).await;
        for referrer in self.note(referrers).unwrap_or_default() {
            let manifest = self.registry.manifest(&Reference::Digest(referrer.digest)).await;
            let layers = self.note(manifest).unwrap_or_default().layers;
            if let [layer] = &layers[..]
                && layer.media_type.starts_with(BUNDLE)
                && let Some(bundle) = self.content(layer).await
                && bundle_vouches_for(&bundle, self.digest, self.keys) == Some(true)
            {
                return true;
            }
        }
        false
    }

    async fn finds_tagged_signature(&mut self) -> bool {
        let manifest = self.registry.attached(self.digest, ".sig").await;
        for layer in self.note(manifest).unwrap_or_default().layers {
            if let Some(signature) = layer.annotations.get(SIGNATURE_ANNOTATION)
                && let Some(payload) = self.content(&layer).await
                && is_signed(&payload, signature, self.keys)
                && payload_names(&payload, self.digest)
            {
                return true;
            }
        }
        false
    }

    async fn content(&mut self, layer: &Descriptor) -> Option<Vec<u8>> {
        let content = self.registry.small_blob(layer).await;
        self.note(content)
    }

    fn note<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        outcome.map_err(|error| _ = self.trouble.get_or_insert(error)).ok()
    }
}

fn is_signed(message: &[u8], signature: &str, keys: &[PublicKey]) -> bool {
    BASE64_STANDARD
        .decode(signature)
        .is_ok_and(|signature| keys.iter().any(|key| key.has_signed(message, &signature)))
}

fn payload_names(payload: &[u8], digest: &Digest) -> bool {
    serde_json::from_slice::<Value>(payload)
        .is_ok_and(|payload| payload["critical"]["image"]["docker-manifest-digest"] == digest.to_string())
}

/// A bundle holds a signed in-toto statement. As for Flux, one of any predicate will do.
fn bundle_vouches_for(bundle: &[u8], digest: &Digest, keys: &[PublicKey]) -> Option<bool> {
    let bundle: Value = serde_json::from_slice(bundle).ok()?;
    let envelope = &bundle["dsseEnvelope"];
    let statement = BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?;
    // What an envelope signs includes the type of its payload, so no other type can pass for this one.
    let preamble = format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), statement.len());
    let [signature] = &envelope["signatures"].as_array()?[..] else { return None };
    let is_trusted = is_signed(&[preamble.as_bytes(), &statement].concat(), signature["sig"].as_str()?, keys);

    let (statement, digest) = (serde_json::from_slice::<Value>(&statement).ok()?, digest.to_string());
    let (algorithm, digits) = digest.split_once(':')?;
    Some(is_trusted && statement["subject"].as_array()?.iter().any(|it| it["digest"][algorithm] == digits))
}
