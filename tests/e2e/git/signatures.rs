//! Signatures made by the real Git, GnuPG and ssh-keygen.

use std::process::Command;

use lockstep::source::git::{BadSignature, TrustedKeys};
use tempfile::TempDir;

use super::*;
use crate::support::ssh_keygen;

/// Keys, and the signing of commits and tags with them.
pub struct Signers(TempDir);

impl Signers {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn gpg(&self, arguments: &str) -> String {
        let mut command = Command::new("gpg");
        command.env("GNUPGHOME", self.0.path()).args([
            "--batch",
            "--pinentry-mode=loopback",
            "--passphrase=",
        ]);
        let output = command.args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "gpg {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns the fingerprint.
    pub fn new_openpgp_key(&self, name: &str, kind: &str) -> String {
        self.gpg(&format!(
            "--faked-system-time=20200101T000000 --quick-generate-key {name}@example.com {kind} never"
        ));
        let listed = self.gpg(&format!("--with-colons --list-keys {name}@example.com"));
        listed.lines().find_map(|line| line.strip_prefix("fpr")).unwrap().trim_matches(':').to_owned()
    }

    pub fn export(&self, fingerprints: &str) -> String {
        self.gpg(&format!("--armor --export {fingerprints}"))
    }

    fn revoke(&self, fingerprint: &str) {
        let revocation = self.0.path().join(format!("openpgp-revocs.d/{fingerprint}.rev"));
        fs::write(&revocation, fs::read_to_string(&revocation).unwrap().replace(":-----", "-----")).unwrap();
        self.gpg(&format!("--import {}", revocation.display()));
    }

    /// Returns the path of the private key, and the public key.
    pub fn new_ssh_key(&self, name: &str, kind: &str) -> (String, String) {
        ssh_keygen(self.0.path(), &format!("-t {kind} -f {name}"), "");
        let path = self.0.path().join(name).display().to_string();
        (path.clone(), fs::read_to_string(format!("{path}.pub")).unwrap())
    }

    /// Runs `git commit` or `git tag`, signing with a key that is named by its path or fingerprint.
    pub fn sign(&self, server: &GitServer, key: &str, command: &[&str]) {
        let format = if key.starts_with('/') { "gpg.format=ssh" } else { "gpg.format=openpgp" };
        let key = format!("user.signingKey={key}");
        let settings = ["-c", format, "-c", &key, "-c", "commit.gpgSign=true", "-c", "tag.gpgSign=true"];
        let home = [("GNUPGHOME", self.0.path().to_str().unwrap())];
        server.git_with(&home, &[&settings, command, &["--message=Signed"]].concat());
    }
}

impl Drop for Signers {
    fn drop(&mut self) {
        let _ =
            Command::new("gpgconf").env("GNUPGHOME", self.0.path()).args(["--kill", "gpg-agent"]).status();
    }
}

pub const COMMIT: &[&str] = &["commit", "--allow-empty"];

fn trusting(keys: &[(&str, &str)]) -> TrustedKeys {
    TrustedKeys::from_secret(&entries(keys))
}

#[tokio::test]
async fn only_what_a_trusted_key_signed_passes_and_only_unaltered() {
    let (server, signers) = (GitServer::start(), Signers::new());
    let [rsa, curve, stranger] = [("a", "rsa2048 sign"), ("b", "ed25519 cert"), ("c", "ed25519 sign")]
        .map(|(name, kind)| signers.new_openpgp_key(name, kind));
    signers.gpg(&format!("--quick-add-key {curve} ed25519 sign never"));
    let [ssh, ssh_rsa, ssh_stranger] = [("a", "ed25519"), ("b", "rsa -b 2048"), ("c", "ecdsa")]
        .map(|(name, kind)| signers.new_ssh_key(name, kind));
    let ring = signers.export(&rsa) + &signers.export(&curve);
    let uncommented = Vec::from_iter(ssh_rsa.1.split(' ').take(2)).join(" ");
    let list = format!("{}# {}  me@example.com\t{uncommented}", ssh.1, ssh_stranger.1);
    let keys = trusting(&[("ring.asc", &from_windows(&ring)), ("team.sshpub", &from_windows(&list))]);

    for (key, name) in
        [(&rsa, &rsa[24..]), (&curve, &curve[24..]), (&ssh.0, "SHA256:"), (&ssh_rsa.0, "SHA256:")]
    {
        signers.sign(&server, key, COMMIT);
        signers.sign(&server, key, &["tag", "--force", "v1"]);
        let snapshot = fetch(&server, Reference::Tag("v1".into())).await.unwrap();
        assert!(keys.verify_commit(&snapshot).unwrap().starts_with(name), "{key}");
        assert_eq!(keys.verify_tag(&snapshot), keys.verify_commit(&snapshot));

        let altered = server.work_tree().with_file_name("altered");
        fs::write(&altered, server.git(&["cat-file", "commit", "HEAD"]).replace("Signed", "Forged") + "\n")
            .unwrap();
        server
            .git(&["reset", &server.git(&["hash-object", "-w", "-t", "commit", altered.to_str().unwrap()])]);
        assert_eq!(
            keys.verify_commit(&fetch(&server, main_branch()).await.unwrap()),
            Err(BadSignature::Untrusted)
        );
    }
    for key in [&stranger, &ssh_stranger.0] {
        signers.sign(&server, key, COMMIT);
        let snapshot = fetch(&server, main_branch()).await.unwrap();
        assert_eq!(keys.verify_commit(&snapshot), Err(BadSignature::Untrusted));
        let misnamed = trusting(&[("key.pub", &ssh_stranger.1)]).verify_commit(&snapshot);
        assert_eq!(misnamed, Err(BadSignature::UnreadableKeys("key.pub".into())));
    }
    server.commit(&[]);
    server.git(&["tag", "light"]);
    server.git(&["tag", "--annotate", "--message=Release", "annotated"]);
    for tag in ["light", "annotated"] {
        let snapshot = fetch(&server, Reference::Tag(tag.into())).await.unwrap();
        assert_eq!(keys.verify_commit(&snapshot), Err(BadSignature::Missing));
        assert_eq!(keys.verify_tag(&snapshot), Err(BadSignature::Missing));
    }
}

#[tokio::test]
async fn an_expired_or_revoked_key_no_longer_counts() {
    let (server, signers) = (GitServer::start(), Signers::new());
    let key = signers.new_openpgp_key("a", "ed25519 sign");
    signers.sign(&server, &key, COMMIT);
    let (snapshot, fresh) = (fetch(&server, main_branch()).await.unwrap(), signers.export(&key));
    let verdict =
        |ring: &str| trusting(&[("ring", ring)]).verify_commit(&snapshot).map_err(|it| it.to_string());
    assert!(verdict(&fresh).is_ok());

    signers.gpg(&format!("--faked-system-time=20200102T000000 --quick-set-expire {key} 1d"));
    assert!(verdict(&signers.export(&key)).unwrap_err().contains("has expired"));

    signers.revoke(&key);
    assert!(verdict(&(fresh + &signers.export(&key))).unwrap_err().contains("is revoked"));
}

#[tokio::test]
async fn a_subkey_ends_with_its_own_revocation_or_that_of_its_key_in_any_copy() {
    let (server, signers) = (GitServer::start(), Signers::new());
    let key = signers.new_openpgp_key("a", "ed25519 cert");
    signers.gpg(&format!("--quick-add-key {key} ed25519 sign never"));
    signers.sign(&server, &key, COMMIT);
    let (snapshot, fresh) = (fetch(&server, main_branch()).await.unwrap(), signers.export(&key));
    let is_revoked_by = |later: &str| {
        let verdict = trusting(&[("old", &fresh), ("new", later)]).verify_commit(&snapshot);
        verdict.is_err_and(|fault| fault.to_string().contains("is revoked"))
    };
    assert!(!is_revoked_by(&fresh));

    let answers = signers.0.path().join("answers");
    fs::write(&answers, "key 1\nrevkey\ny\n0\n\ny\nsave\n").unwrap();
    signers.gpg(&format!("--command-file {} --edit-key {key}", answers.display()));
    assert!(is_revoked_by(&signers.export(&key)));

    signers.revoke(&key);
    let without_subkey = signers.export(&format!("{key}!"));
    assert!(is_revoked_by(&without_subkey));
}

#[tokio::test]
async fn an_ssh_signature_for_a_file_does_not_pass_for_a_commit() {
    let (server, signers) = (GitServer::start(), Signers::new());
    let keys = trusting(&[("a.sshpub", &signers.new_ssh_key("key", "ed25519").1)]);
    server.commit(&[]);
    let commit = server.git(&["cat-file", "commit", "HEAD"]) + "\n";
    for (namespace, is_accepted) in [("git", true), ("file", false)] {
        let path = signers.0.path().join(namespace);
        fs::write(&path, &commit).unwrap();
        ssh_keygen(signers.0.path(), &format!("-Y sign -n {namespace} -f key {namespace}"), "");
        let signature = fs::read_to_string(path.with_extension("sig")).unwrap().trim().replace('\n', "\n ");
        fs::write(&path, commit.replacen("\n\n", &format!("\ngpgsig {signature}\n\n"), 1)).unwrap();
        server.git(&["reset", &server.git(&["hash-object", "-w", "-t", "commit", path.to_str().unwrap()])]);
        assert_eq!(keys.verify_commit(&fetch(&server, main_branch()).await.unwrap()).is_ok(), is_accepted);
    }
}

#[tokio::test]
async fn a_server_cannot_pass_a_tag_off_as_that_of_another_commit() {
    let server = GitServer::start();
    server.commit(&[("a", Some("other"))]);
    let other = server.git(&["rev-parse", "HEAD"]);
    server.commit(&[("a", Some("tagged"))]);
    server.git(&["tag", "--annotate", "--message=Release", "v1"]);
    // Git lists a tag's commit from this file without looking.
    let line = format!("{} refs/tags/v1\n^{other}\n", server.git(&["rev-parse", "v1"]));
    server.git(&["tag", "--delete", "v1"]);
    fs::write(
        server.work_tree().join(".git/packed-refs"),
        format!("# pack-refs with: peeled fully-peeled \n{line}"),
    )
    .unwrap();
    let message = failure(request(&server.url(), &[], Reference::Tag("v1".into()))).await;
    assert!(message.contains("is a commit, not a tag"), "{message}");
}
