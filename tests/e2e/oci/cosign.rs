use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use lockstep::sandbox::{find_program, free_address};
use lockstep::source::Limits;
use lockstep::source::oci::{Access, Oci, PublicKey, Unverified};
use rcgen::KeyPair;
use serde_json::Value;
use tempfile::TempDir;

use super::servers::other_dialect;
use crate::support::Registry;

/// The real cosign, with a key pair of its own.
pub struct Signer {
    program: PathBuf,
    folder: TempDir,
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// What cosign 3 writes.
    Bundle,
    /// What cosign 2 writes.
    Tag,
}

impl Signer {
    /// Without the program, the test should return.
    pub fn new() -> Option<Self> {
        Self::after(|signer| signer.run(&["generate-key-pair"]))
    }

    fn importing(key: &KeyPair) -> Option<Self> {
        Self::after(|signer| {
            std::fs::write(signer.folder.path().join("given.pem"), key.serialize_pem()).unwrap();
            signer.run(&["import-key-pair", "--key=given.pem", "--output-key-prefix=cosign"]);
        })
    }

    fn after(make_keys: impl FnOnce(&Self)) -> Option<Self> {
        let program =
            find_program("cosign").inspect_err(|_| eprintln!("skipped: cosign is not installed")).ok()?;
        let signer = Self { program, folder: tempfile::tempdir().unwrap() };
        make_keys(&signer);
        Some(signer)
    }

    pub fn public_key(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("cosign.pub")).unwrap()
    }

    /// Signs a manifest of repository `app`, with no service of Sigstore's.
    pub fn sign(&self, registry: &Registry, digest: &str, form: Form) {
        let form = format!("--new-bundle-format={}", matches!(form, Form::Bundle));
        let image = format!("{}/app@{digest}", registry.address);
        self.run(&[
            "sign",
            "--key=cosign.key",
            "--use-signing-config=false",
            "--tlog-upload=false",
            &form,
            &image,
        ]);
    }

    fn run(&self, arguments: &[&str]) {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(&self.folder).env_clear().env("HOME", self.folder.path());
        // Loopback bypasses a proxy, and this one is closed.
        command.env("COSIGN_PASSWORD", "").env("HTTPS_PROXY", format!("http://{}", free_address().unwrap()));
        let output = command.output().unwrap();
        assert!(output.status.success(), "cosign {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

async fn verify(address: SocketAddr, digest: &str, keys: &[&str]) -> Result<(), Unverified> {
    let keys = Vec::from_iter(keys.iter().map(|pem| PublicKey::from_pem(pem.as_bytes()).unwrap()));
    let repository = format!("{address}/app").parse().unwrap();
    let mut registry = Oci::new(Limits::default()).open(&repository, Access::default()).await.unwrap();
    registry.verify(&digest.parse().unwrap(), &keys).await
}

#[tokio::test]
async fn a_signature_counts_only_with_a_trusted_key_and_for_the_digest_that_it_names() {
    let (Some(registry), Some(signer)) = (Registry::start().await, Signer::new()) else { return };
    let (key, stranger) = (signer.public_key(), KeyPair::generate().unwrap().public_key_pem());
    let is_refused = |outcome| matches!(outcome, Err(Unverified::NoMatch(_)));
    for (form, suffix) in [(Form::Bundle, ""), (Form::Tag, ".sig")] {
        let signed = registry.push("app", "signed", &[&[("signed", suffix)]]).await;
        let forged = registry.push("app", "forged", &[&[("forged", suffix)]]).await;
        assert!(is_refused(verify(registry.address, &signed, &[&key]).await));
        signer.sign(&registry, &signed, form);
        for address in [registry.address, other_dialect(&registry).await] {
            verify(address, &signed, &[&stranger, &key]).await.unwrap();
        }
        assert!(is_refused(verify(registry.address, &signed, &[&stranger]).await));

        let tag = |digest: &str| digest.replace(':', "-") + suffix;
        let request = reqwest::Client::new().get(registry.url(&format!("app/manifests/{}", tag(&signed))));
        let types = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json";
        let signatures: Value = request.header("accept", types).send().await.unwrap().json().await.unwrap();
        registry.push_manifest("app", &tag(&forged), &signatures).await;
        assert!(is_refused(verify(registry.address, &forged, &[&key]).await), "{form:?}");
    }
}

#[tokio::test]
async fn imported_keys_of_other_types_are_accepted() {
    let Some(registry) = Registry::start().await else { return };
    let rsa = Command::new(find_program("openssl").unwrap())
        .args(["genpkey", "-algorithm", "RSA"])
        .output()
        .unwrap();
    let rsa = KeyPair::from_pem(str::from_utf8(&rsa.stdout).unwrap()).unwrap();
    for key in [rsa, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap()] {
        let Some(signer) = Signer::importing(&key) else { return };
        for form in [Form::Bundle, Form::Tag] {
            let digest = registry.push("app", "v1", &[&[(&format!("{form:?}"), &signer.public_key())]]).await;
            signer.sign(&registry, &digest, form);
            let outcome = verify(registry.address, &digest, &[&signer.public_key()]).await;
            assert!(outcome.is_ok(), "{form:?} with {:?}: {outcome:?}", key.algorithm());
        }
    }
}
