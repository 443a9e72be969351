//! The endpoint for webhooks, in front of real sources.

use std::net::SocketAddr;

use reqwest::StatusCode;
use ring::hmac;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::kustomization::rig::*;
use crate::support::{Cluster, Controller, GitServer, Registry, eventually, unused_address};

const SECRET: &str = "a-secret-that-is-long-enough";

struct Endpoint {
    address: SocketAddr,
    client: reqwest::Client,
}

impl Endpoint {
    async fn post(&self, header: (&str, &str), body: String) -> (StatusCode, String) {
        let request = self.client.post(format!("http://{}/hook", self.address)).header(header.0, header.1);
        let response = request.body(body).send().await.unwrap();
        (response.status(), response.text().await.unwrap().trim_end().into())
    }

    async fn post_signed(&self, secret: &str, body: String) -> (StatusCode, String) {
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes());
        self.post(("X-Hub-Signature-256", &format!("sha256={}", hex::encode(signature))), body).await
    }
}

fn woke(count: usize) -> (StatusCode, String) {
    (StatusCode::ACCEPTED, format!("sources to wake: {count}"))
}

fn commit(git: &GitServer, value: &str) {
    git.commit(&[("app/a.yaml", Some(&config_map("pushed", value).to_string()))]);
}

async fn until_live(cluster: &Cluster, value: &str) {
    let wanted = config_map("pushed", value);
    cluster.wait_for("v1", "ConfigMap", NS, "pushed", |live| live["data"] == wanted["data"]).await;
}

fn is_woken(source: &Value) -> bool {
    source["metadata"]["annotations"][REQUESTED_AT].is_string()
}

/// The cases share one control plane. Intervals are an hour, so only a webhook brings a commit.
#[tokio::test]
async fn a_push_that_reaches_a_standby_wakes_the_matching_sources_and_a_stranger_wakes_none() {
    let (cluster, git) = (Cluster::start().await, GitServer::start());
    let flags =
        ["--controllers=kustomization,git-repository,oci-repository,rsync", "--enable-leader-election"];
    let leader = Controller::start(&cluster, &flags);
    commit(&git, "first");
    for (name, branch) in [("repo", "main"), ("other-branch", "other")] {
        let spec = json!({"spec": {"url": git.url(), "interval": "1h", "ref": {"branch": branch}}});
        cluster.apply(object(SOURCE_API, "GitRepository", name, spec)).await;
    }
    cluster.apply(kustomization("app", json!({}))).await;
    until_live(&cluster, "first").await;

    let (address, file) = (unused_address(), leader.scratch().join("secret"));
    std::fs::write(&file, format!("{SECRET}\n")).unwrap();
    let listening = [format!("--push-addr={address}"), format!("--push-secret-file={}", file.display())];
    let standby = Controller::start_with(&cluster, |command| command.args(flags).args(listening));
    eventually("the endpoint", async || TcpStream::connect(address).await).await;
    let endpoint = Endpoint { address, client: reqwest::Client::new() };
    let github = json!({"ref": "refs/heads/main", "repository": {"clone_url": git.url()}}).to_string();

    let _crowd = strangers_are_refused(&endpoint, &github).await;
    assert!(!cluster.list(SOURCE_API, "GitRepository", NS).await.iter().any(is_woken));
    commit(&git, "github");
    assert_eq!(endpoint.post_signed(SECRET, github.clone()).await, woke(1));
    until_live(&cluster, "github").await;

    commit(&git, "gitlab");
    let gitlab = json!({"ref": "refs/heads/main", "project": {"git_http_url": git.url()}});
    assert_eq!(endpoint.post(("X-Gitlab-Token", SECRET), gitlab.to_string()).await, woke(1));
    until_live(&cluster, "gitlab").await;
    assert!(!is_woken(&cluster.get(SOURCE_API, "GitRepository", NS, "other-branch").await.unwrap()));

    for _ in 0..60 {
        assert_eq!(endpoint.post_signed(SECRET, github.clone()).await, woke(1));
    }
    commit(&git, "the last of a flood");
    endpoint.post_signed(SECRET, github.clone()).await;
    until_live(&cluster, "the last of a flood").await;

    a_generic_hook_wakes_a_root_sync(&cluster, &endpoint).await;
    a_registry_wakes_an_oci_repository(&cluster, &endpoint).await;
    std::fs::write(&file, "another-secret-that-is-long").unwrap();
    assert!(endpoint.post_signed(SECRET, github.clone()).await.0.is_client_error());
    assert!(endpoint.post_signed("another-secret-that-is-long", github).await.0.is_success());
    assert!(!standby.log().contains("Starting controller") && !standby.log().contains(SECRET));
}

/// Uses up the allowance for refusals, and returns more half-sent requests than there is room for.
async fn strangers_are_refused(endpoint: &Endpoint, body: &str) -> Vec<TcpStream> {
    assert_eq!(endpoint.post_signed("a-guess", body.into()).await.0, StatusCode::UNAUTHORIZED);
    assert_eq!(endpoint.post(("X-Gitlab-Token", ""), body.into()).await.0, StatusCode::UNAUTHORIZED);
    assert_eq!(endpoint.post_signed(SECRET, "not JSON".into()).await.0, StatusCode::BAD_REQUEST);
    assert_eq!(
        endpoint.post(("X-Gitlab-Token", SECRET), " ".repeat(12 << 20)).await.0,
        StatusCode::PAYLOAD_TOO_LARGE
    );
    let guesses =
        futures::future::join_all((0..40).map(|_| endpoint.post_signed("a-guess", body.into()))).await;
    assert!(guesses.iter().any(|(status, _)| *status == StatusCode::TOO_MANY_REQUESTS));

    let mut crowd = Vec::new();
    for _ in 0..100 {
        let mut connection = TcpStream::connect(endpoint.address).await.unwrap();
        let head = "POST /hook HTTP/1.1\r\nHost: a\r\nX-Gitlab-Token: a\r\nContent-Length: 9\r\n\r\n";
        connection.write_all(head.as_bytes()).await.unwrap();
        crowd.push(connection);
    }
    crowd
}

async fn a_generic_hook_wakes_a_root_sync(cluster: &Cluster, endpoint: &Endpoint) {
    let git = GitServer::start();
    git.commit(&[("a.yaml", Some(&config_map("first-of-root", "1").to_string()))]);
    let source = json!({"repo": git.url(), "branch": "main", "auth": "none", "period": "1h"});
    let spec = json!({"spec": {"sourceFormat": "unstructured", "git": source}});
    let root_sync = object("configsync.gke.io/v1beta1", "RootSync", "root-sync", spec);
    cluster.create_namespace("config-management-system").await;
    cluster.apply(inside("config-management-system", root_sync)).await;
    cluster.wait_for("v1", "ConfigMap", NS, "first-of-root", |_| true).await;

    git.commit(&[("b.yaml", Some(&config_map("second-of-root", "1").to_string()))]);
    let (token, body) = (format!("Bearer {SECRET}"), json!({"url": git.url(), "ref": "main"}));
    assert_eq!(endpoint.post(("Authorization", &token), body.to_string()).await.0, StatusCode::ACCEPTED);
    cluster.wait_for("v1", "ConfigMap", NS, "second-of-root", |_| true).await;
}

async fn a_registry_wakes_an_oci_repository(cluster: &Cluster, endpoint: &Endpoint) {
    let Some(quiet) = Registry::start().await else { return };
    let url = format!("http://{}/hook", endpoint.address);
    let target = json!({"name": "lockstep", "url": url, "timeout": "9s", "headers": {"Authorization": [format!("Bearer {SECRET}")]}});
    let registry = quiet.twin(json!({"notifications": {"endpoints": [target]}})).await;
    let until_at = async |digest: String| {
        let is_there = |it: &Value| it["status"]["artifact"]["revision"] == format!("latest@{digest}");
        cluster.wait_for(SOURCE_API, "OCIRepository", NS, "image", is_there).await;
    };
    let first = quiet.push("app", "latest", &[&[("a", "1")]]).await;
    let spec = json!({"spec": {"url": format!("oci://{}/app", registry.address), "interval": "1h"}});
    cluster.apply(object(SOURCE_API, "OCIRepository", "image", spec)).await;
    until_at(first).await;
    until_at(registry.push("app", "latest", &[&[("a", "2")]]).await).await;
}
