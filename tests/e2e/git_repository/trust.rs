//! SSH, proxies, GitHub Apps and signatures, as a spec asks for them. The cases share a control plane.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::PrivatePkcs1KeyDer;
use rustls::pki_types::pem::PemObject;

use super::*;
use crate::git::signatures::{COMMIT, Signers};
use crate::support::{SshServer, Tunnel};

#[tokio::test]
async fn what_a_spec_trusts_decides_what_is_published() {
    let cluster = Cluster::start().await;
    let controller = start_controller(&cluster, &["--log-level=debug", "--default-service-account=fallback"]);
    tokio::join!(ssh_through_a_proxy(&cluster), signatures(&cluster), github_app(&cluster), clouds(&cluster));
    assert!(!controller.log().contains("hunter2"));
}

async fn set_secret(cluster: &Cluster, name: &str, data: Value) {
    let metadata = json!({"namespace": NAMESPACE, "name": name});
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
        .await;
}

/// Expects that reason and that cause, and returns the artifact.
fn failed<'a>(status: &'a Value, reason: &str, cause: &str) -> &'a Value {
    let ready = condition(status, "Ready");
    assert!(ready["reason"] == reason && ready["message"].as_str().unwrap().contains(cause), "{status:#}");
    &status["artifact"]
}

async fn ssh_through_a_proxy(cluster: &Cluster) {
    let (Some(sshd), git, tunnel) = (SshServer::start(true).await, GitServer::start(), Tunnel::start().await)
    else {
        return;
    };
    let (commit, identity) =
        (git.commit(&[("a", Some("a"))]), sshd.new_identity("-t ed25519 -a 1", "hunter2"));
    let address = format!("socks5://{}", tunnel.address);
    set_secret(
        cluster,
        "proxy",
        json!({"address": address, "username": Tunnel::USER, "password": Tunnel::PASSWORD}),
    )
    .await;
    let set = async |known_hosts: &str, password: &str| {
        set_secret(
            cluster,
            "ssh",
            json!({"identity": identity, "known_hosts": known_hosts, "password": password}),
        )
        .await
    };
    set(&sshd.known_host("ecdsa"), "hunter2").await;
    let fields = json!({"secretRef": {"name": "ssh"}, "proxySecretRef": {"name": "proxy"}});
    let repository = Repository::create(cluster, "ssh", &sshd.url(&git.work_tree()), fields).await;
    let ready = repository.at_commit(&commit).await;
    assert!(files(&ready).await == ["a"] && tunnel.connections() > 0);

    git.commit(&[("a", None)]);
    for (known_hosts, password, reason, cause) in [
        ("", "hunter2", "AuthenticationFailed", "needs a private key and known_hosts"),
        (&sshd.known_host("ecdsa"), "hunter2-wrong", "AuthenticationFailed", "cannot be decrypted"),
        (&sshd.known_host("authority"), "hunter2", "GitOperationFailed", "not the one in known_hosts"),
    ] {
        set(known_hosts, password).await;
        assert_eq!(failed(&repository.reconcile().await, reason, cause), &ready["artifact"]);
    }
}

async fn signatures(cluster: &Cluster) {
    let (git, signers) = (GitServer::start(), Signers::new());
    let (openpgp, (ssh, ssh_public)) =
        (signers.new_openpgp_key("a", "ed25519 sign"), signers.new_ssh_key("a", "ed25519"));
    signers.sign(&git, &openpgp, COMMIT);
    let fields = json!({"verify": {"secretRef": {"name": "keys"}}});
    let repository = Repository::create(cluster, "signed", &git.url(), fields).await;
    assert!(repository.with_reason("VerificationError").await["artifact"].is_null());
    set_secret(cluster, "keys", json!({"a.asc": signers.export(&openpgp), "b.sshpub": ssh_public})).await;
    let ready = repository.reconcile().await;
    let verified =
        ["Ready=True Succeeded", "ArtifactInStorage=True Succeeded", "SourceVerified=True Succeeded"];
    assert_eq!(
        (conditions(&ready), &ready["sourceVerificationMode"]),
        (verified.map(String::from).into(), &json!("HEAD"))
    );
    assert_eq!(conditions(&repository.reconcile().await), verified);

    git.commit(&[("a", Some("unsigned"))]);
    git.git(&["tag", "v1"]);
    let refused = repository.reconcile().await;
    assert_eq!(failed(&refused, "InvalidCommitSignature", "is not signed"), &ready["artifact"]);
    assert_eq!(condition(&refused, "SourceVerified")["status"], "False");
    failed(
        &repository.edit(json!({"verify": {"mode": "Tag"}})).await,
        "InvalidVerificationMode",
        "branch 'main'",
    );

    repository.patch(json!({"ref": {"tag": "v1"}})).await;
    assert_eq!(
        failed(&repository.reconcile().await, "InvalidGitObject", "is not signed"),
        &ready["artifact"]
    );
    signers.sign(&git, &signers.new_ssh_key("stranger", "ed25519").0, &["tag", "--force", "v1"]);
    assert_eq!(
        failed(&repository.reconcile().await, "InvalidTagSignature", "no trusted key"),
        &ready["artifact"]
    );
    signers.sign(&git, &ssh, &["tag", "--force", "v1"]);
    assert_eq!(files(&repository.reconcile().await).await, ["a"]);

    repository.patch(json!({"verify": {"mode": "TagAndHEAD"}})).await;
    failed(&repository.reconcile().await, "InvalidCommitSignature", "is not signed");
    signers.sign(&git, &openpgp, COMMIT);
    signers.sign(&git, &ssh, &["tag", "--force", "v1"]);
    assert_eq!(conditions(&repository.reconcile().await), verified);
    let unverified = repository.edit(json!({"verify": null})).await;
    assert!(conditions(&unverified) == verified[..2] && unverified["sourceVerificationMode"].is_null());
}

/// The two calls of GitHub's API, for App 7 as installed by the user `me`.
fn github(private_key: &str, issued: Arc<AtomicUsize>) -> axum::Router {
    let der = PrivatePkcs1KeyDer::from_pem_slice(private_key.as_bytes()).unwrap();
    let public_key = RsaKeyPair::from_der(der.secret_pkcs1_der()).unwrap().public_key().as_ref().to_vec();
    let issue = async move |headers: HeaderMap| {
        let assertion = headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap();
        let (signed, signature) = assertion.rsplit_once('.').unwrap();
        let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &public_key);
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
        if key.verify(signed.as_bytes(), &decode(signature)).is_err() || claims["iss"] != "7" {
            return (StatusCode::UNAUTHORIZED, axum::Json(json!({"message": "Bad credentials"})));
        }
        let token = format!("hunter2-{}", issued.fetch_add(1, Ordering::SeqCst));
        (StatusCode::CREATED, axum::Json(json!({"token": token, "expires_at": "2999-01-01T00:00:00Z"})))
    };
    let router = axum::Router::new().route("/api/v3/users/me/installation", get(async || r#"{"id": 42}"#));
    router.route("/api/v3/app/installations/42/access_tokens", post(issue))
}

async fn github_app(cluster: &Cluster) {
    let (git, signers, issued) = (GitServer::start(), Signers::new(), Arc::<AtomicUsize>::default());
    let private_key = fs::read_to_string(signers.new_ssh_key("app", "rsa -b 2048 -m PEM").0).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}/api/v3", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, github(&private_key, issued.clone())).into_future());
    let set_app = async |id: &str| {
        let data = json!({"githubAppID": id, "githubAppInstallationOwner": "me", "githubAppPrivateKey": private_key, "githubAppBaseURL": base});
        set_secret(cluster, "app", data).await
    };
    let commit = git.commit(&[]);
    git.require_basic_auth("x-access-token", "hunter2-0");
    let repository = Repository::create(cluster, "app", &git.url(), json!({"provider": "github"})).await;
    assert_eq!(
        condition(&repository.with_reason("InvalidProviderConfiguration").await, "Stalled")["status"],
        "True"
    );
    set_app("8").await;
    repository.patch(json!({"secretRef": {"name": "app"}})).await;
    failed(&repository.reconcile().await, "AuthenticationFailed", "Bad credentials");
    set_app("7").await;
    repository.reconcile().await;
    repository.at_commit(&commit).await;
    repository.reconcile().await;
    assert_eq!(issued.load(Ordering::SeqCst), 1);

    // A token that the server no longer takes is not tried again.
    git.require_basic_auth("x-access-token", "hunter2-1");
    repository.reconcile().await;
    repository.with_reason("Succeeded").await;
    assert_eq!(issued.load(Ordering::SeqCst), 2);
}

async fn clouds(cluster: &Cluster) {
    let git = GitServer::start();
    // The second would otherwise get the controller's own identity.
    for (named, used) in [("tenant", "tenant"), ("", "fallback")] {
        let fields = json!({"provider": "azure", "serviceAccountName": named});
        let repository = Repository::create(cluster, used, &git.url(), fields).await;
        let cause = format!("'{used}' needs --feature-gates=ObjectLevelWorkloadIdentity");
        failed(&repository.with_reason("FeatureGateDisabled").await, "FeatureGateDisabled", &cause);
    }
    assert!(git.requests().is_empty());
}
