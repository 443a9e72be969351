//! The GitRepository controller, between a real Git server and a real API server.

mod content;
mod trust;

use std::fs;
use std::path::Path;

use lockstep::manifest::FileTree;
use lockstep::source::{ArtifactOptions, Artifacts};
use serde_json::{Value, json};

use crate::support::{Cluster, Controller, GitServer, eventually};

const API: &str = "source.toolkit.fluxcd.io/v1";
const KIND: &str = "GitRepository";
const NAMESPACE: &str = "default";

fn start_controller(cluster: &Cluster, arguments: &[&str]) -> Controller {
    Controller::start(cluster, &[&["--controllers=git-repository"], arguments].concat())
}

pub struct Repository<'a> {
    cluster: &'a Cluster,
    name: &'a str,
}

impl<'a> Repository<'a> {
    /// Follows branch `main`, with an interval that no test waits for, unless `fields` say otherwise.
    pub async fn create(cluster: &'a Cluster, name: &'a str, url: &str, fields: Value) -> Self {
        let mut spec = json!({"url": url, "interval": "1h", "ref": {"branch": "main"}});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let metadata = json!({"namespace": NAMESPACE, "name": name});
        cluster.apply(json!({"apiVersion": API, "kind": KIND, "metadata": metadata, "spec": spec})).await;
        Self { cluster, name }
    }

    pub async fn status_when(&self, check: impl Fn(&Value) -> bool) -> Value {
        self.cluster.wait_for(API, KIND, NAMESPACE, self.name, |object| check(&object["status"])).await["status"].take()
    }

    async fn with_reason(&self, reason: &str) -> Value {
        self.status_when(|status| condition(status, "Ready")["reason"] == reason).await
    }

    async fn at_commit(&self, commit: &str) -> Value {
        self.status_when(|status| status["artifact"]["revision"] == format!("main@sha1:{commit}")).await
    }

    async fn patch(&self, spec: Value) -> Value {
        self.cluster.patch(API, KIND, NAMESPACE, self.name, json!({"spec": spec})).await
    }

    /// Returns the status of the pass that saw the change, which must succeed or stall.
    async fn edit(&self, spec: Value) -> Value {
        let edited = self.patch(spec).await;
        self.status_when(|status| status["observedGeneration"] == edited["metadata"]["generation"]).await
    }

    /// Asks for a pass and returns its status, as `flux reconcile source git` does.
    async fn reconcile(&self) -> Value {
        let token = fastrand::u64(..).to_string();
        let patch = json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": token}}});
        self.cluster.patch(API, KIND, NAMESPACE, self.name, patch).await;
        self.status_when(|status| status["lastHandledReconcileAt"] == token).await
    }

    async fn event(&self, reason: &str) -> Value {
        eventually(&format!("event {reason}"), async || {
            let mut events = self.cluster.list("v1", "Event", NAMESPACE).await.into_iter();
            events.find(|event| event["involvedObject"]["name"] == self.name && event["reason"] == reason)
        })
        .await
    }
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

fn conditions(status: &Value) -> Vec<String> {
    let describe = |c: &Value| format!("{}={} {}", c["type"], c["status"], c["reason"]).replace('"', "");
    status["conditions"].as_array().unwrap().iter().map(describe).collect()
}

/// Downloads and verifies the artifact over HTTP, and lists its root.
async fn files(status: &Value) -> Vec<String> {
    let [url, digest] = ["url", "digest"].map(|field| status["artifact"][field].as_str().unwrap());
    let tree = Artifacts::new(ArtifactOptions::default()).tree(url, digest).await.unwrap();
    tree.list("").unwrap().into_iter().map(|(name, _)| name).collect()
}

fn stored_files(storage: &Path, name: &str) -> usize {
    fs::read_dir(storage.join("gitrepository").join(NAMESPACE).join(name)).map_or(0, Iterator::count)
}

#[tokio::test]
async fn commits_become_artifacts_until_the_object_is_deleted() {
    let (cluster, git, storage) = (Cluster::start().await, GitServer::start(), tempfile::tempdir().unwrap());
    let path_flag = format!("--storage-path={}", storage.path().display());
    let controller = start_controller(&cluster, &[&path_flag, "--artifact-retention-ttl=1h"]);
    let first = git.commit(&[("a.yaml", Some("a")), ("logo.png", Some(""))]);
    let repository = Repository::create(&cluster, "apps", &git.url(), json!({})).await;

    let status = repository.at_commit(&first).await;
    assert_eq!(conditions(&status), ["Ready=True Succeeded", "ArtifactInStorage=True Succeeded"]);
    assert_eq!(
        condition(&status, "Ready")["message"],
        format!("stored artifact for revision 'main@sha1:{first}'")
    );
    let url = format!("http://{}/gitrepository/default/apps/{first}.tar.gz", controller.storage_address);
    assert_eq!((&status["artifact"]["url"], &status["observedGeneration"]), (&json!(url), &json!(1)));
    assert_eq!(files(&status).await, ["a.yaml"]);
    let event = repository.event("NewArtifact").await;
    assert_eq!(event["message"], "stored artifact for commit 'Change the files'");
    assert_eq!(event["source"]["component"], "source-controller");
    assert_eq!(
        event["metadata"]["annotations"]["source.toolkit.fluxcd.io/digest"],
        status["artifact"]["digest"]
    );

    git.commit(&[]);
    let same_files = repository.reconcile().await;
    assert_ne!(same_files["artifact"]["revision"], status["artifact"]["revision"]);
    assert_eq!(same_files["artifact"]["digest"], status["artifact"]["digest"]);

    git.commit(&[("a.yaml", None), ("b.yaml", Some("b"))]);
    assert_eq!(files(&repository.reconcile().await).await, ["b.yaml"]);
    let ignoring = repository.edit(json!({"ignore": "b.yaml"})).await;
    assert_eq!(
        (files(&ignoring).await, &ignoring["observedIgnore"]),
        (vec!["logo.png".into()], &json!("b.yaml"))
    );
    assert_eq!(stored_files(storage.path(), "apps"), 2);

    cluster.delete(API, KIND, NAMESPACE, "apps").await;
    cluster.wait_until_gone(API, KIND, NAMESPACE, "apps").await;
    assert_eq!(stored_files(storage.path(), "apps"), 0);
}

#[tokio::test]
async fn the_timer_finds_commits_writes_nothing_at_rest_and_obeys_suspend() {
    let (cluster, git) = (Cluster::start().await, GitServer::start());
    let _controller = start_controller(&cluster, &[]);
    let first = git.commit(&[("a", Some("1"))]);
    let repository = Repository::create(&cluster, "apps", &git.url(), json!({"interval": "50ms"})).await;
    repository.at_commit(&first).await;
    repository.event("NewArtifact").await;

    let more_passes = async || {
        let seen = git.requests().len();
        eventually("several more passes", async || git.requests().len() > seen + 10).await;
    };
    more_passes().await;
    let mut audit = cluster.plane.audit_log().unwrap();
    audit.take().unwrap();
    more_passes().await;
    let mut requests = audit.take().unwrap();
    requests.retain(|request| request.namespace == NAMESPACE);
    assert_eq!((requests, git.packs_requested()), (vec![], 1));

    let second = git.commit(&[("a", Some("2"))]);
    repository.at_commit(&second).await;

    let suspended = repository.edit(json!({"suspend": true})).await;
    let (seen, third) = (git.requests().len(), git.commit(&[("a", Some("3"))]));
    assert_eq!(repository.reconcile().await["artifact"], suspended["artifact"]);
    assert_eq!(git.requests().len(), seen);
    repository.edit(json!({"suspend": false})).await;
    repository.at_commit(&third).await;
}

#[tokio::test]
async fn a_lost_or_damaged_artifact_is_rebuilt_or_else_withdrawn() {
    let (cluster, git, storage) = (Cluster::start().await, GitServer::start(), tempfile::tempdir().unwrap());
    let mut controller = start_controller(&cluster, &[]);
    let commit = git.commit(&[("a", Some("a"))]);
    let repository = Repository::create(&cluster, "apps", &git.url(), json!({})).await;
    let before = repository.at_commit(&commit).await["artifact"].take();

    controller.kill();
    let _restarted = start_controller(&cluster, &[&format!("--storage-path={}", storage.path().display())]);
    let is_rebuilt =
        |status: &Value| status["artifact"].is_object() && status["artifact"]["url"] != before["url"];
    let rebuilt = repository.status_when(is_rebuilt).await;
    assert_eq!(
        (&rebuilt["artifact"]["digest"], files(&rebuilt).await),
        (&before["digest"], vec!["a".into()])
    );

    let file = storage.path().join(before["path"].as_str().unwrap());
    fs::write(&file, "damaged").unwrap();
    assert_eq!(files(&repository.reconcile().await).await, ["a"]);

    fs::remove_file(&file).unwrap();
    git.require_authorization("Bearer unknown");
    let withdrawn = repository.reconcile().await;
    assert_eq!(
        (&withdrawn["artifact"], condition(&withdrawn, "ArtifactInStorage")),
        (&Value::Null, &Value::Null)
    );
}

#[tokio::test]
async fn credentials_come_from_the_own_namespace_and_are_never_shown() {
    let (cluster, git) = (Cluster::start().await, GitServer::start());
    let controller = start_controller(&cluster, &["--log-level=debug"]);
    git.commit(&[("a", Some("a"))]);
    git.require_basic_auth("user", "hunter2");
    let set_secret = async |namespace: &str, data: Value| {
        let metadata = json!({"namespace": namespace, "name": "git"});
        cluster
            .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
            .await
    };
    set_secret("kube-system", json!({"password": "hunter2"})).await;
    let url = git.url().replace("://", "://user:hunter2-old@");
    let repository = Repository::create(&cluster, "apps", &url, json!({"secretRef": {"name": "git"}})).await;
    let missing = repository.with_reason("AuthenticationFailed").await;
    assert_eq!(condition(&missing, "Ready")["message"], "Secret 'default/git' does not exist");

    // Nothing asks for this pass: it is a retry.
    set_secret(NAMESPACE, json!({"password": "hunter2"})).await;
    let ready = repository.with_reason("Succeeded").await;

    set_secret(NAMESPACE, json!({"password": "hunter2-wrong"})).await;
    let refused = repository.reconcile().await;
    let expected = [
        "Reconciling=True ProgressingWithRetry",
        "Ready=False GitOperationFailed",
        "ArtifactInStorage=True Succeeded",
        "FetchFailed=True GitOperationFailed",
    ];
    assert_eq!(
        (conditions(&refused), &refused["artifact"]),
        (expected.map(String::from).into(), &ready["artifact"])
    );
    let warning = repository.event("GitOperationFailed").await;
    assert_eq!(warning["type"], "Warning");

    set_secret(NAMESPACE, json!({"password": "hunter2"})).await;
    assert_eq!(conditions(&repository.reconcile().await), conditions(&ready));
    repository.event("Succeeded").await;
    assert!(!format!("{refused}{warning}{}", controller.log()).contains("hunter2"));

    set_secret(NAMESPACE, json!({"githubAppID": "1"})).await;
    assert_eq!(condition(&repository.reconcile().await, "Ready")["reason"], "InvalidProviderConfiguration");
}

#[tokio::test]
async fn each_bad_repository_fails_alone_and_says_why() {
    let (cluster, git, empty) = (Cluster::start().await, GitServer::start(), GitServer::start());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let controller =
        start_controller(&cluster, &["--max-artifact-bytes=5000", "--artifact-digest-algo=blake3"]);
    git.commit(&[("small", Some("a")), ("large", Some(&"a".repeat(6000)))]);
    let (url, silent_url) = (git.url(), format!("http://{}/repository", silent.local_addr().unwrap()));
    for (name, url, fields, reason, cause) in [
        ("empty", &empty.url(), json!({}), "EmptyGitRepository", "is empty"),
        ("no-ref", &url, json!({"ref": {}}), "GitOperationFailed", "no reference 'refs/heads/master'"),
        ("silent", &silent_url, json!({"timeout": "100ms"}), "GitOperationFailed", "timeout of 100ms"),
        ("large", &url, json!({}), "ArchiveOperationFailed", "limit of 5000 bytes"),
        ("no-host", &"https://".into(), json!({}), "URLInvalid", "spec.url"),
    ] {
        let status = Repository::create(&cluster, name, url, fields).await.with_reason(reason).await;
        let message = condition(&status, "Ready")["message"].as_str().unwrap();
        assert!(message.contains(cause) && status["artifact"].is_null(), "{status:#}");
    }

    let fields = json!({"ignore": "large", "verify": {"mode": "Tag", "secretRef": {"name": "keys"}}});
    let repository = Repository::create(&cluster, "verified", &url, fields).await;
    let stalled = repository.status_when(|status| condition(status, "Stalled")["status"] == "True").await;
    assert!(condition(&stalled, "Ready")["message"].as_str().unwrap().contains("spec.verify"));
    assert_eq!((&stalled["observedGeneration"], &stalled["artifact"]), (&json!(1), &Value::Null));
    assert!(condition(&stalled, "Reconciling").is_null());
    controller.wait_for_log("Reconciliation failed terminally due to configuration error").await;

    let ready = repository.edit(json!({"verify": null})).await;
    assert_eq!(conditions(&ready), ["Ready=True Succeeded", "ArtifactInStorage=True Succeeded"]);
    assert!(ready["artifact"]["digest"].as_str().unwrap().starts_with("blake3:"));
    assert_eq!(files(&ready).await, ["small"]);
}
