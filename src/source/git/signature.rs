//! Whether a commit or a tag is signed by a trusted key.

use gix::objs::{CommitRefIter, Kind, TagRefIter};
use pgp::composed::SignedPublicKey;
use russh::keys::ssh_key::SshSig;
use russh::keys::{HashAlg, PublicKey};

use super::objects::HASH;
use super::{Snapshot, openpgp};
use crate::credentials::Entries;

const SSH_KEYS_SUFFIX: &str = ".sshpub";

/// Keeps a signature that was made for a file or a mail from passing for a commit's.
const SSH_NAMESPACE: &str = "git";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSignature {
    #[error("it is not signed")]
    Missing,
    #[error("its signature is malformed, or of neither OpenPGP nor SSH")]
    Malformed,
    #[error("no trusted key made its signature")]
    Untrusted,
    #[error("no trusted key made its signature, and these entries of the Secret hold no public key: {0}")]
    UnreadableKeys(String),
    #[error("it is signed by key {key}, {fault}")]
    UnfitKey { key: String, fault: &'static str },
}

#[derive(Default)]
pub struct TrustedKeys {
    openpgp: Vec<SignedPublicKey>,
    ssh: Vec<PublicKey>,
    /// The names of the entries that gave no key.
    unreadable: Vec<String>,
}

impl TrustedKeys {
    /// Takes a Secret in Flux's format.
    pub fn from_secret(secret: &Entries) -> Self {
        let mut keys = Self::default();
        for (name, value) in secret {
            let before = keys.ssh.len() + keys.openpgp.len();
            if name.ends_with(SSH_KEYS_SUFFIX) {
                let text = String::from_utf8_lossy(value);
                keys.ssh.extend(text.trim_start_matches('\u{feff}').lines().filter_map(ssh_key_of));
            } else {
                keys.openpgp.extend(openpgp::read_keys(value));
            }
            if keys.ssh.len() + keys.openpgp.len() == before {
                keys.unreadable.push(name.clone());
            }
        }
        keys
    }

    /// Returns what identifies the key.
    pub fn verify_commit(&self, snapshot: &Snapshot) -> Result<String, BadSignature> {
        let reader = &snapshot.repositories[0].reader;
        let data =
            reader.read(reader.objects.tip.commit, Kind::Commit).map_err(|_| BadSignature::Malformed)?;
        let found = CommitRefIter::signature(&data, HASH).map_err(|_| BadSignature::Malformed)?;
        let (signature, signed) = found.ok_or(BadSignature::Missing)?;
        self.verify(&signature, &signed.to_bstring())
    }

    /// Returns what identifies the key. A lightweight tag has no object that could be signed.
    pub fn verify_tag(&self, snapshot: &Snapshot) -> Result<String, BadSignature> {
        let reader = &snapshot.repositories[0].reader;
        let data = reader.read(reader.objects.tip.object, Kind::Tag).map_err(|_| BadSignature::Missing)?;
        let (signature, signed) = TagRefIter::signature(&data).ok_or(BadSignature::Missing)?;
        self.verify(signature.data, &signed.to_bstring())
    }

    fn verify(&self, signature: &[u8], signed: &[u8]) -> Result<String, BadSignature> {
        let signature = signature.trim_ascii();
        let signer = if signature.starts_with(b"-----BEGIN PGP SIGNATURE-----") {
            openpgp::signer(&self.openpgp, signature, signed)?
        } else {
            let signature = SshSig::from_pem(signature).map_err(|_| BadSignature::Malformed)?;
            let key = self.ssh.iter().find(|key| key.verify(SSH_NAMESPACE, signed, &signature).is_ok());
            key.map(|key| key.fingerprint(HashAlg::Sha256).to_string())
        };
        signer.ok_or_else(|| match &self.unreadable[..] {
            [] => BadSignature::Untrusted,
            names => BadSignature::UnreadableKeys(names.join(", ")),
        })
    }
}

/// As in Flux, one word may come first: the options of `authorized_keys`, or the name of `allowed_signers`.
fn ssh_key_of(line: &str) -> Option<PublicKey> {
    let words = Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('#')).take(3));
    words.windows(2).find_map(|pair| pair.join(" ").parse().ok())
}
