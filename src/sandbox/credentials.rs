//! The keys, tokens and kubeconfigs of one control plane.

use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::json;

use super::Error;

pub struct Credentials {
    pub certificate: String,
    pub private_key: String,
    /// Verifies service account tokens, which `private_key` signs.
    pub public_key: String,
    pub admin: User,
    pub controller: User,
}

pub struct User {
    pub name: &'static str,
    token: String,
}

impl User {
    fn generate(name: &'static str) -> Result<Self, Error> {
        let mut token = [0; 32];
        getrandom::fill(&mut token).map_err(Error::Random)?;
        Ok(Self { name, token: hex::encode(token) })
    }
}

impl Credentials {
    pub fn generate() -> Result<Self, Error> {
        // rcgen's default is P-384, which clusters do not use and which makes each handshake several times dearer.
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let certificate =
            CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?.self_signed(&key)?;
        Ok(Self {
            certificate: certificate.pem(),
            private_key: key.serialize_pem(),
            public_key: key.public_key_pem(),
            admin: User::generate("admin")?,
            controller: User::generate("controller")?,
        })
    }

    /// For kube-apiserver's `--token-auth-file`. The group `system:masters` is bound to cluster-admin.
    pub fn token_file(&self) -> String {
        [&self.admin, &self.controller]
            .map(|User { name, token }| format!("{token},{name},{name},system:masters\n"))
            .concat()
    }

    pub fn kubeconfig(&self, user: &User, server: SocketAddr) -> String {
        let cluster = json!({
            "server": format!("https://{server}"),
            "certificate-authority-data": BASE64_STANDARD.encode(&self.certificate),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lockstep-sandbox",
            "contexts": [{"name": "lockstep-sandbox", "context": {"cluster": "sandbox", "user": user.name}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user.name, "user": {"token": user.token}}],
        });
        format!("{kubeconfig:#}\n")
    }
}
