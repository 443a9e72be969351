//! Assertions that prove possession of an RSA key.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64_URL;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::{Error, Result, ServiceAccount, optional};

const LIFETIME_SECONDS: u64 = 600;

pub struct Signer(Box<RsaKeyPair>);

impl Signer {
    pub fn from_pem(pem: &str) -> Result<Self> {
        let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let refusal = || Error("it holds no unencrypted RSA private key of 2048 to 4096 bits in PEM".into());
        key.map(|key| Self(Box::new(key))).ok_or_else(refusal)
    }

    /// Adds the algorithm to `header`, and to `claims` the times that it lacks.
    pub fn sign(&self, mut header: Value, mut claims: Value) -> Result<String> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        (header["alg"], header["typ"]) = ("RS256".into(), "JWT".into());
        for (name, time) in [("iat", now), ("nbf", now), ("exp", now + LIFETIME_SECONDS)] {
            if claims[name].is_null() {
                claims[name] = time.into();
            }
        }
        let message = [header, claims].map(|part| BASE64_URL.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.0.public().modulus_len()];
        let signed = self.0.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature);
        signed.map_err(|_| Error("cannot sign with the RSA key".into()))?;
        Ok(format!("{message}.{}", BASE64_URL.encode(signature)))
    }
}

/// Checks no signature.
pub fn claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL.decode(token.split('.').nth(1)?).ok()?).ok()
}

pub fn account_of(token: &str) -> Result<ServiceAccount> {
    let subject = claims(token).and_then(|claims| optional(&claims, "sub")).unwrap_or_default();
    let names = subject.strip_prefix("system:serviceaccount:").and_then(|names| names.split_once(':'));
    let (namespace, name) =
        names.ok_or_else(|| Error("the controller's token is not a ServiceAccount's".into()))?;
    Ok(ServiceAccount { namespace: namespace.into(), name: name.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_controllers_account_is_the_subject_of_its_token() {
        let claims = BASE64_URL.encode(r#"{"sub":"system:serviceaccount:ns:sa"}"#);
        let account = account_of(&format!("header.{claims}.signature")).unwrap();
        assert_eq!(account, ServiceAccount { namespace: "ns".into(), name: "sa".into() });
    }
}
