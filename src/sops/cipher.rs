//! One encrypted value: `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::{AesGcm, aes::Aes256};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::error::{Error, Flaw};
use super::keyring::Fallback;
use super::tree::Node;

pub enum Cipher<'a> {
    Keyed(Box<AesGcm<Aes256, U32>>),
    /// With the kind of the document.
    Keyless(&'a Fallback, String),
}

pub enum Plain {
    Value(Node),
    Comment(String),
}

impl Cipher<'_> {
    pub fn new(data_key: &[u8]) -> Result<Self, Error> {
        let wrong_size = |_| Error::NoDataKey(vec!["what was recovered is not a key of 32 bytes".into()]);
        AesGcm::new_from_slice(data_key).map(|cipher| Self::Keyed(cipher.into())).map_err(wrong_size)
    }

    /// `path` ties the value to its place: each map key that leads to it.
    pub fn open(&self, token: &str, path: &[String]) -> Result<Plain, Flaw> {
        let (sealed, nonce, kind) = parse(token).ok_or(Flaw::NotEncrypted)?;
        let bytes = match self {
            Self::Keyed(cipher) => {
                let place = path.join(":") + ":";
                let payload = Payload { msg: &sealed, aad: place.as_bytes() };
                cipher.decrypt(&nonce.into(), payload).map_err(|_| Flaw::Forged)?
            }
            Self::Keyless(fallback, document_kind) => fallback(document_kind, path, kind).into(),
        };
        let node = match (kind, String::from_utf8(bytes)) {
            ("str" | "bytes", Ok(text)) => Some(Node::Text(text)),
            ("str" | "bytes", Err(error)) => Some(Node::Bytes(error.into_bytes())),
            ("int", Ok(text)) => text.parse().ok().map(Node::Int),
            ("float", Ok(text)) => text.parse().ok().map(Node::Float),
            ("bool", Ok(text)) => text.to_lowercase().parse().ok().map(Node::Bool),
            ("time", Ok(text)) => Some(Node::Time(text)),
            ("comment", Ok(text)) => return Ok(Plain::Comment(text)),
            _ => None,
        };
        node.map(Plain::Value).ok_or(Flaw::Mistyped)
    }
}

/// The ciphertext with its tag, the nonce, and the type.
fn parse(token: &str) -> Option<(Vec<u8>, [u8; 32], &str)> {
    let (data, rest) = token.strip_prefix("ENC[AES256_GCM,data:")?.split_once(",iv:")?;
    let (nonce, rest) = rest.split_once(",tag:")?;
    let (tag, rest) = rest.split_once(",type:")?;
    let mut sealed = BASE64.decode(data).ok()?;
    BASE64.decode_vec(tag, &mut sealed).ok()?;
    Some((sealed, BASE64.decode(nonce).ok()?.try_into().ok()?, rest.split_once(']')?.0))
}
