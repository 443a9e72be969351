//! The public keys that cosign writes.

use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{AlgorithmIdentifier, SubjectPublicKeyInfoDer, alg_id};

type Algorithms = &'static [&'static dyn VerificationAlgorithm];

/// Before version 3, cosign hashes with SHA-256 whatever the curve. Since then it signs with Ed25519ph in
/// the place of Ed25519, which ring cannot check.
static SUPPORTED: [(AlgorithmIdentifier, Algorithms); 4] = [
    (alg_id::ECDSA_P256, &[&signature::ECDSA_P256_SHA256_ASN1]),
    (alg_id::ECDSA_P384, &[&signature::ECDSA_P384_SHA256_ASN1, &signature::ECDSA_P384_SHA384_ASN1]),
    (alg_id::RSA_ENCRYPTION, &[&signature::RSA_PKCS1_2048_8192_SHA256]),
    (alg_id::ED25519, &[&signature::ED25519]),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not a PEM public key of type ECDSA P-256, ECDSA P-384, RSA or Ed25519")]
pub struct InvalidKey;

pub struct PublicKey {
    algorithms: Algorithms,
    bytes: Vec<u8>,
}

impl PublicKey {
    pub fn from_pem(pem: &[u8]) -> Result<Self, InvalidKey> {
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
        SubjectPublicKeyInfoDer::from_pem_slice(pem)
            .ok()
            .and_then(|der| Self::from_der(&der))
            .ok_or(InvalidKey)
    }

    /// A sequence of the algorithm and a bit string, which starts with its count of unused bits.
    fn from_der(der: &[u8]) -> Option<Self> {
        let (identifier, rest) = split_element(split_element(der)?.0)?;
        let bytes = split_element(rest)?.0.strip_prefix(&[0])?.to_vec();
        let (_, algorithms) = SUPPORTED.iter().find(|(known, _)| known.as_ref() == identifier)?;
        Some(Self { algorithms, bytes })
    }

    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let verifies =
            |&algorithm| UnparsedPublicKey::new(algorithm, &self.bytes).verify(message, signature).is_ok();
        self.algorithms.iter().any(verifies)
    }
}

/// The content of the first DER element, and what follows it.
fn split_element(der: &[u8]) -> Option<(&[u8], &[u8])> {
    match der {
        [_, short @ ..=0x7f, rest @ ..] | [_, 0x81, short, rest @ ..] => {
            rest.split_at_checked((*short).into())
        }
        [_, 0x82, high, low, rest @ ..] => rest.split_at_checked(u16::from_be_bytes([*high, *low]).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{KeyPair, SigningKey};

    use super::*;

    #[test]
    fn a_key_accepts_only_its_own_signature_of_the_same_message() {
        for algorithm in
            [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519]
        {
            let [ours, other] = [(); 2].map(|()| KeyPair::generate_for(algorithm).unwrap());
            let pem = format!("\u{feff}{}", ours.public_key_pem().replace('\n', "\r\n"));
            let key = PublicKey::from_pem(pem.as_bytes()).unwrap();
            assert!(key.has_signed(b"text", &ours.sign(b"text").unwrap()));
            assert!(!key.has_signed(b"other text", &ours.sign(b"text").unwrap()));
            assert!(!key.has_signed(b"text", &other.sign(b"text").unwrap()));
        }
    }

    #[test]
    fn anything_but_a_public_key_is_refused() {
        let cut = "-----BEGIN PUBLIC KEY-----\nMFkwEwYH\n-----END PUBLIC KEY-----\n";
        for pem in ["", cut, &KeyPair::generate().unwrap().serialize_pem()] {
            assert!(PublicKey::from_pem(pem.as_bytes()).is_err());
        }
    }
}
