//! A cluster, a Git server and a running controller, with GitRepository `default/repo` between them.

use std::path::PathBuf;
use std::sync::Arc;

use axum::{Json, Router};
use lockstep::sandbox::{Audit, AuditLog, AuditedRequest, rolled_out_status};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Cluster, ControlPlaneOptions, Controller, GitServer, Proxy, eventually};

pub const API: &str = "kustomize.toolkit.fluxcd.io/v1";
pub const SOURCE_API: &str = "source.toolkit.fluxcd.io/v1";
pub const NS: &str = "default";
pub const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";

pub struct Rig {
    pub controller: Controller,
    pub cluster: Cluster,
    pub git: GitServer,
    pub arguments: Vec<String>,
    kubeconfig: PathBuf,
    audit: Mutex<AuditLog>,
    posted: Arc<Mutex<Vec<Value>>>,
}

impl Rig {
    pub async fn start() -> Self {
        Self::start_with(&[], false).await
    }

    /// `cascades` makes deleting a Namespace remove it and its objects.
    pub async fn start_with(flags: &[&str], cascades: bool) -> Self {
        let cluster =
            Cluster::start_with(ControlPlaneOptions { audit: Audit::Settled, controller_manager: cascades })
                .await;
        Self::on(cluster, flags).await
    }

    pub async fn on(cluster: Cluster, flags: &[&str]) -> Self {
        let posted = Arc::<Mutex<Vec<Value>>>::default();
        let inbox = posted.clone();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let events_flag = format!("--events-addr=http://{}/", listener.local_addr().unwrap());
        let receive = async move |Json(event): Json<Value>| inbox.lock().push(event);
        tokio::spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
        let arguments = [&["--controllers=kustomization,git-repository", &events_flag], flags].concat();
        let git = GitServer::start();
        git.commit(&[("README.md", Some("A repository for one test.\n"))]);
        let spec = json!({"url": git.url(), "interval": "1h", "ref": {"branch": "main"}});
        cluster.apply(object(SOURCE_API, "GitRepository", "repo", json!({"spec": spec}))).await;
        Self {
            controller: Controller::start(&cluster, &arguments),
            audit: Mutex::new(cluster.plane.audit_log().unwrap()),
            arguments: arguments.into_iter().map(String::from).collect(),
            kubeconfig: cluster.plane.controller_kubeconfig(),
            cluster,
            git,
            posted,
        }
    }

    /// Restarts the controller behind a proxy that injects faults. Later restarts use it too.
    pub async fn behind_proxy(&mut self) -> Proxy {
        let proxy = Proxy::start(&self.cluster.plane).await;
        self.kubeconfig = proxy.kubeconfig().into();
        self.restart();
        proxy
    }

    /// Kills the controller, if it still runs, and starts another.
    pub fn restart(&mut self) {
        self.controller.kill();
        self.controller = Controller::start_with(&self.cluster, |command| {
            command.args(&self.arguments).env("KUBECONFIG", &self.kubeconfig)
        });
    }

    /// Commits files, or removes those given as `None`. Returns the revision once it is published.
    pub async fn commit(&self, files: &[(&str, Option<&str>)]) -> String {
        self.git.commit(files);
        self.publish().await
    }

    /// Commits these objects as the whole content of a folder.
    pub async fn commit_objects(&self, folder: &str, objects: &[Value]) -> String {
        self.commit_folders(&[(folder, objects)]).await
    }

    /// Writes the objects of several folders in one commit.
    pub async fn commit_folders(&self, folders: &[(&str, &[Value])]) -> String {
        let files = folders.iter().flat_map(|(folder, objects)| {
            let text = objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>();
            let root = "resources: [objects.yaml]\n".into();
            [(format!("{folder}/objects.yaml"), text), (format!("{folder}/kustomization.yaml"), root)]
        });
        let files: Vec<_> = files.collect();
        self.commit(&Vec::from_iter(files.iter().map(|(path, text)| (path.as_str(), Some(text.as_str())))))
            .await
    }

    /// Adds a second GitRepository, which stays at the present commit.
    pub async fn pin_source(&self, name: &str) -> String {
        let commit = self.git.git(&["rev-parse", "HEAD"]);
        let spec = json!({"url": self.git.url(), "interval": "1h", "ref": {"commit": commit}});
        let source =
            self.cluster.apply(object(SOURCE_API, "GitRepository", name, json!({"spec": spec}))).await;
        let is_there = |it: &Value| {
            it["status"]["artifact"]["revision"].as_str().is_some_and(|it| it.ends_with(&commit))
        };
        self.live_when(&source, is_there).await["status"]["artifact"]["revision"].as_str().unwrap().into()
    }

    pub async fn publish(&self) -> String {
        let revision = format!("main@sha1:{}", self.git.git(&["rev-parse", "HEAD"]));
        self.cluster.patch(SOURCE_API, "GitRepository", NS, "repo", annotation(REQUESTED_AT, &token())).await;
        let published = |source: &Value| source["status"]["artifact"]["revision"] == revision;
        self.cluster.wait_for(SOURCE_API, "GitRepository", NS, "repo", published).await;
        revision
    }

    /// Creates a Kustomization that builds the folder of its own name, and prunes.
    pub async fn create(&self, name: &str, fields: Value) -> App<'_> {
        self.cluster.apply(kustomization(name, fields)).await;
        self.app(name)
    }

    /// Commits the objects, creates their Kustomization and waits until it is Ready.
    pub async fn deploy(&self, name: &str, fields: Value, objects: &[Value]) -> App<'_> {
        let revision = self.commit_objects(name, objects).await;
        let app = self.create(name, fields).await;
        app.ready_at(&revision).await;
        app
    }

    pub fn app(&self, name: &str) -> App<'_> {
        App { rig: self, name: name.into() }
    }

    /// The live form of an object that the test has described.
    pub async fn live(&self, object: &Value) -> Option<Value> {
        let (api_version, kind, namespace, name) = identity(object);
        self.cluster.get(api_version, kind, namespace, name).await
    }

    /// Whether it exists and nobody has asked to delete it.
    pub async fn is_intact(&self, object: &Value) -> bool {
        self.live(object).await.is_some_and(|live| live["metadata"]["deletionTimestamp"].is_null())
    }

    pub async fn uid(&self, object: &Value) -> Value {
        self.live(object).await.unwrap_or_else(|| panic!("missing: {object}"))["metadata"]["uid"].take()
    }

    pub async fn live_when(&self, object: &Value, check: impl Fn(&Value) -> bool) -> Value {
        let (api_version, kind, namespace, name) = identity(object);
        self.cluster.wait_for(api_version, kind, namespace, name, check).await
    }

    pub async fn patch(&self, object: &Value, patch: Value) -> Value {
        let (api_version, kind, namespace, name) = identity(object);
        self.cluster.patch(api_version, kind, namespace, name, patch).await
    }

    pub async fn patch_status(&self, object: &Value, status: Value) -> Value {
        let (api_version, kind, namespace, name) = identity(object);
        self.cluster.patch_status(api_version, kind, namespace, name, status).await
    }

    pub async fn delete(&self, object: &Value) {
        let (api_version, kind, namespace, name) = identity(object);
        self.cluster.delete(api_version, kind, namespace, name).await;
    }

    pub async fn until_gone(&self, object: &Value) {
        let (api_version, kind, namespace, name) = identity(object);
        self.cluster.wait_until_gone(api_version, kind, namespace, name).await;
    }

    /// Does what a kubelet and the workload's controller would.
    pub async fn roll_out(&self, workload: &Value) {
        let live = self.live_when(workload, |_| true).await;
        self.patch_status(workload, rolled_out_status(identity(workload).1, &live)).await;
    }

    /// The controller's requests since the last call.
    pub fn requests(&self) -> Vec<AuditedRequest> {
        self.audit.lock().take().unwrap()
    }

    /// Those for single objects other than Flux's own, as `verb resource/name`, sorted.
    pub fn object_requests(&self) -> Vec<String> {
        let requests = self.requests().into_iter();
        let of_objects = requests
            .filter(|r| !r.name.is_empty() && r.resource != "events" && !r.group.ends_with("fluxcd.io"));
        let describe = |r: AuditedRequest| {
            format!("{} {}/{}", if r.dry_run { "dry-run" } else { &r.verb }, r.resource, r.name)
        };
        let mut lines: Vec<_> =
            of_objects.filter(|r| r.verb != "watch" && r.verb != "list").map(describe).collect();
        lines.sort();
        lines
    }

    pub async fn metrics(&self) -> String {
        reqwest::get(format!("http://{}/metrics", self.controller.metrics_address))
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    }
}

pub struct App<'a> {
    rig: &'a Rig,
    name: String,
}

impl App<'_> {
    fn reference(&self) -> Value {
        object(API, "Kustomization", &self.name, json!({}))
    }

    pub async fn status_when(&self, check: impl Fn(&Value) -> bool) -> Value {
        self.rig.live_when(&self.reference(), |object| check(&object["status"])).await["status"].take()
    }

    pub async fn status(&self) -> Value {
        self.status_when(|_| true).await
    }

    pub async fn ready_at(&self, revision: &str) -> Value {
        self.status_when(|s| {
            s["lastAppliedRevision"] == revision && condition(s, "Ready")["status"] == "True"
        })
        .await
    }

    /// Commits these objects as its whole content, and waits until it is Ready with them.
    pub async fn update(&self, objects: &[Value]) -> Value {
        self.ready_at(&self.rig.commit_objects(&self.name, objects).await).await
    }

    /// Waits until it is not Ready for this reason, with this text in the message, and returns that.
    pub async fn failure(&self, reason: &str, text: &str) -> String {
        let message = |status: &Value| {
            let ready = condition(status, "Ready");
            let is_it = ready["status"] == "False" && ready["reason"] == reason;
            ready["message"].as_str().filter(|message| is_it && message.contains(text)).map(String::from)
        };
        message(&self.status_when(|status| message(status).is_some()).await).unwrap()
    }

    /// Waits until a condition has this text in its message, and returns that.
    pub async fn condition_saying(&self, kind: &str, text: &str) -> String {
        let message =
            |status: &Value| condition(status, kind)["message"].as_str().unwrap_or_default().to_owned();
        message(&self.status_when(|status| message(status).contains(text)).await)
    }

    pub async fn until_without(&self, kind: &str) {
        self.status_when(|status| condition(status, kind).is_null()).await;
    }

    pub fn events_for(&self, reason: &str) -> usize {
        self.events().iter().filter(|event| event["reason"] == reason).count()
    }

    /// Waits until a series of this Kustomization has a value.
    pub async fn metric_is(&self, series: &str, value: usize) {
        let line =
            format!(r#"{series}{{kind="Kustomization",name="{}",namespace="{NS}"}} {value}"#, self.name);
        eventually(&line, async || self.rig.metrics().await.lines().any(|it| it == line)).await;
    }

    pub async fn inventory(&self) -> Vec<String> {
        inventory(&self.status().await)
    }

    pub async fn patch(&self, patch: Value) -> Value {
        self.rig.patch(&self.reference(), patch).await
    }

    /// Asks for a run and returns its status, as `flux reconcile` does.
    pub async fn reconcile(&self) -> Value {
        let token = token();
        self.patch(annotation(REQUESTED_AT, &token)).await;
        self.status_when(|status| status["lastHandledReconcileAt"] == token).await
    }

    pub async fn delete(&self) {
        self.rig.delete(&self.reference()).await;
    }

    pub async fn exists(&self) -> bool {
        self.rig.live(&self.reference()).await.is_some()
    }

    pub async fn until_gone(&self) {
        self.rig.until_gone(&self.reference()).await;
    }

    /// Its events so far, as they were posted.
    pub fn events(&self) -> Vec<Value> {
        let is_own = |event: &&Value| {
            event["involvedObject"]["kind"] == "Kustomization" && event["involvedObject"]["name"] == self.name
        };
        self.rig.posted.lock().iter().filter(is_own).cloned().collect()
    }

    pub async fn event_saying(&self, text: &str) -> Value {
        eventually(&format!("an event saying {text:?}"), async || {
            let events = self.events();
            events
                .iter()
                .find(|event| event["message"].as_str().unwrap().contains(text))
                .cloned()
                .ok_or(events)
        })
        .await
    }

    /// Waits until the controller has finished this many more passes over it.
    pub async fn wait_for_passes(&self, more: u64) {
        let series = format!(
            r#"gotk_reconcile_duration_seconds_count{{kind="Kustomization",name="{}",namespace="{NS}"}} "#,
            self.name
        );
        let passes = async || {
            self.rig
                .metrics()
                .await
                .lines()
                .find_map(|line| line.strip_prefix(&series)?.parse().ok())
                .unwrap_or(0)
        };
        let wanted = passes().await + more;
        eventually("more passes", async || passes().await >= wanted).await;
    }
}

fn token() -> String {
    fastrand::u64(..).to_string()
}

fn identity(object: &Value) -> (&str, &str, &str, &str) {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    (text("/apiVersion"), text("/kind"), text("/metadata/namespace"), text("/metadata/name"))
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

pub fn inventory(status: &Value) -> Vec<String> {
    status["inventory"]["entries"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|entry| entry["id"].as_str().unwrap().into())
        .collect()
}

/// Merges maps, and replaces all else.
pub fn with(mut base: Value, changes: Value) -> Value {
    let (true, Value::Object(fields)) = (base.is_object(), &changes) else { return changes };
    for (key, value) in fields.clone() {
        base[&key] = with(base[&key].take(), value);
    }
    base
}

pub fn inside(namespace: &str, object: Value) -> Value {
    with(object, json!({"metadata": {"namespace": namespace}}))
}

pub fn annotation(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// An object with one of Flux's switches, such as `prune`, set.
pub fn switched(object: Value, switch: &str, value: &str) -> Value {
    with(object, annotation(&format!("kustomize.toolkit.fluxcd.io/{switch}"), value))
}

pub fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    with(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": NS, "name": name}}),
        fields,
    )
}

pub fn cluster_object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), fields)
}

pub fn kustomization(name: &str, fields: Value) -> Value {
    let spec = json!({"interval": "1h", "prune": true, "path": name, "sourceRef": {"kind": "GitRepository", "name": "repo"}});
    object(API, "Kustomization", name, json!({"spec": with(spec, fields)}))
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"k": value}}))
}

pub fn namespace(name: &str) -> Value {
    cluster_object("v1", "Namespace", name, json!({}))
}

pub fn deployment(name: &str) -> Value {
    let labels = json!({"app": name});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "web:1"}]}});
    object(
        "apps/v1",
        "Deployment",
        name,
        json!({"spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}}),
    )
}

pub fn lingering(object: Value) -> Value {
    with(object, json!({"metadata": {"finalizers": ["example.com/wait"]}}))
}

pub fn released() -> Value {
    json!({"metadata": {"finalizers": null}})
}

/// A ServiceAccount with every right in its namespace.
pub fn tenant(namespace: &str) -> [Value; 2] {
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    let binding = json!({"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": namespace}]});
    let binding = object("rbac.authorization.k8s.io/v1", "RoleBinding", "tenant", binding);
    [object("v1", "ServiceAccount", "tenant", json!({})), binding].map(|it| inside(namespace, it))
}

pub fn volume(path: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": path}});
    cluster_object("v1", "PersistentVolume", "volume", json!({"spec": spec}))
}

pub fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

/// Defines kind Widget of `example.com`. The last version is the stored one.
pub fn widget_crd(versions: &[(&str, bool)]) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let stored = versions.last().unwrap().0;
    let versions: Vec<_> = versions.iter().map(|(name, served)| json!({"name": name, "served": served, "storage": *name == stored, "schema": schema})).collect();
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions});
    cluster_object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "widgets.example.com",
        json!({"spec": spec}),
    )
}

pub fn widget(version: &str, name: &str) -> Value {
    object(&format!("example.com/{version}"), "Widget", name, json!({"spec": {"size": 1}}))
}

/// Makes the server refuse operations on a resource unless a CEL expression holds, and waits until it does.
pub async fn forbid(
    rig: &Rig,
    name: &str,
    rule: Value,
    expression: &str,
    is_refused: impl AsyncFn() -> bool,
) -> Value {
    const ADMISSION: &str = "admissionregistration.k8s.io/v1";
    let rule = with(json!({"apiGroups": ["*"], "apiVersions": ["*"]}), rule);
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression, "message": name, "reason": "Forbidden"}]});
    rig.cluster
        .apply(cluster_object(ADMISSION, "ValidatingAdmissionPolicy", name, json!({"spec": spec})))
        .await;
    let binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
    let binding =
        rig.cluster.apply(cluster_object(ADMISSION, "ValidatingAdmissionPolicyBinding", name, binding)).await;
    eventually("the policy to take effect", async || is_refused().await).await;
    binding
}
