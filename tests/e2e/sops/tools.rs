//! Runs the real `sops`, `age-keygen` and their like.

use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lockstep::sandbox::find_program;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::kustomization::rig::{Rig, with};
use crate::substitution::secret;

/// A home folder of its own, so that no tool finds the user's keys.
pub struct Tools {
    home: TempDir,
    pub environment: Vec<(&'static str, String)>,
}

pub struct AgeKey {
    pub identity: String,
    pub recipient: String,
}

impl Tools {
    pub fn new() -> Self {
        Self { home: tempfile::tempdir().unwrap(), environment: Vec::new() }
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(find_program(program).unwrap());
        command.args(arguments).current_dir(self.home.path()).env_clear().env("HOME", self.home.path());
        command.env("PATH", std::env::var_os("PATH").unwrap()).envs(self.environment.clone());
        command
    }

    pub fn try_run(&self, program: &str, arguments: &[&str]) -> Result<Vec<u8>, String> {
        let output = self.command(program, arguments).output().unwrap();
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into())
        }
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        String::from_utf8(self.try_run(program, arguments).unwrap()).unwrap()
    }

    pub fn age_key(&self, flags: &[&str]) -> AgeKey {
        let identity = self.run("age-keygen", flags);
        let recipient = identity.lines().find_map(|line| line.strip_prefix("# public key: ")).unwrap().into();
        AgeKey { identity, recipient }
    }

    /// `name` decides the format.
    pub fn encrypt(&self, name: &str, content: impl AsRef<[u8]>, flags: &[&str]) -> String {
        self.write(name, content);
        self.run("sops", &[&["encrypt"], flags, &[name]].concat())
    }

    /// A manifest of a Secret whose key `k` holds `value`.
    pub fn encrypted_secret(&self, name: &str, value: &str, flags: &[&str]) -> String {
        let flags = [flags, &["--encrypted-regex=^(data|stringData)$"]].concat();
        self.encrypt("secret.yaml", secret(name, json!({"k": value})).to_string(), &flags)
    }
}

pub fn decrypting_with(secret: &str, fields: Value) -> Value {
    with(json!({"decryption": {"provider": "sops", "secretRef": {"name": secret}}}), fields)
}

pub fn decoded(value: &Value) -> String {
    String::from_utf8(STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}

/// Key `k` of a live Secret.
pub async fn live_value(rig: &Rig, name: &str) -> Option<String> {
    rig.live(&secret(name, json!({}))).await.map(|live| decoded(&live["data"]["k"]))
}
