//! Each test has a namespace, a controller and a fake Azure of its own. Tests that run at the same
//! time share a control plane.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use http::Method;
use lockstep::api::crds;
use lockstep::sandbox::{Audit, Objects};
use serde_json::{Value, json};

use super::fake::{Azure, CLIENT_SECRET, Reply, Request, SUBSCRIPTION};
use crate::support::{Cluster, ControlPlaneOptions, Controller, eventually};

pub const POLICY: &str = "serviceoperator.azure.com/reconcile-policy";
pub const ACCOUNTS: &str = "Microsoft.Storage/storageAccounts";
pub const NETWORKS: &str = "Microsoft.Network/virtualNetworks";

pub struct Rig {
    controller: Option<Controller>,
    pub azure: Azure,
    pub namespace: String,
    /// With a client of its own, since connections end with the runtime of the test that made them.
    pub objects: Objects,
    pub cluster: Arc<Cluster>,
    pub environment: Vec<(&'static str, String)>,
    pub arguments: Vec<String>,
}

pub async fn cluster_with_crds(definitions: Vec<Value>) -> Cluster {
    let cluster =
        Cluster::start_without_crds(ControlPlaneOptions { audit: Audit::Off, controller_manager: false })
            .await;
    cluster.objects().install_crds(definitions.iter().map(Value::to_string)).await.unwrap();
    cluster
}

async fn shared_cluster() -> Arc<Cluster> {
    static SHARED: tokio::sync::Mutex<Weak<Cluster>> = tokio::sync::Mutex::const_new(Weak::new());
    let mut shared = SHARED.lock().await;
    if let Some(cluster) = shared.upgrade() {
        return cluster;
    }
    let cluster = Arc::new(cluster_with_crds(crds::of_arm()).await);
    *shared = Arc::downgrade(&cluster);
    cluster
}

/// Drops whatever Azure settings the machine has, so that only the fake can be reached.
pub fn aim_at<'a>(azure: &Azure, command: &'a mut Command) -> &'a mut Command {
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AZURE_")) {
        command.env_remove(name);
    }
    command.envs(azure.environment()).args([
        "--controllers=arm",
        "--webhook-addr=127.0.0.1:0",
        "--log-level=debug",
    ])
}

impl Rig {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(environment: &[(&'static str, &str)]) -> Self {
        let mut rig = Self::on(shared_cluster().await).await;
        rig.environment.extend(environment.iter().map(|(name, value)| (*name, (*value).into())));
        rig.restart();
        rig
    }

    pub async fn without_controller() -> Self {
        Self::on(shared_cluster().await).await
    }

    /// Azure has the group `existing`, and nothing is synced or waited for.
    pub async fn on(cluster: Arc<Cluster>) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let objects = Objects::new(cluster.plane.controller_config().await.unwrap().try_into().unwrap());
        objects.create_namespace(&namespace).await.unwrap();
        let azure = Azure::start().await;
        azure.state().resources.insert(group_id("existing").to_lowercase(), json!({}));
        let environment = vec![
            ("AZURE_TARGET_NAMESPACES", format!("nowhere, {namespace}")),
            ("AZURE_SYNC_PERIOD", "never".into()),
            ("REQUEUE_DELAY", "50ms".into()),
        ];
        Self { controller: None, azure, namespace, objects, cluster, environment, arguments: Vec::new() }
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.controller.take().iter_mut().for_each(Controller::kill);
    }

    pub fn restart(&mut self) {
        self.kill();
        self.controller = Some(Controller::start_with(&self.cluster, |command| {
            aim_at(&self.azure, command).envs(self.environment.clone()).args(&self.arguments)
        }));
    }

    pub fn controller(&mut self) -> &mut Controller {
        self.controller.as_mut().unwrap()
    }

    pub async fn try_apply(&self, mut object: Value) -> kube::Result<Value> {
        object["metadata"]["namespace"] = self.namespace.as_str().into();
        self.objects.apply(&object).await
    }

    pub async fn apply(&self, object: Value) -> Value {
        self.try_apply(object).await.unwrap()
    }

    /// Applies the object and waits until it is Ready.
    pub async fn deploy(&self, object: Value) -> Value {
        self.until(&self.apply(object).await, "Succeeded").await
    }

    /// Applies the object and waits until Ready has this reason. Returns the condition.
    pub async fn refused(&self, object: Value, reason: &str) -> Value {
        ready(&self.until(&self.apply(object).await, reason).await).clone()
    }

    pub async fn get(&self, object: &Value) -> Option<Value> {
        let (api_version, kind, name) = identity(object);
        self.objects.get(api_version, kind, &self.namespace, name).await.unwrap()
    }

    pub async fn try_patch(&self, object: &Value, patch: Value) -> kube::Result<Value> {
        let (api_version, kind, name) = identity(object);
        self.objects.patch(api_version, kind, &self.namespace, name, &patch).await
    }

    pub async fn patch(&self, object: &Value, patch: Value) -> Value {
        self.try_patch(object, patch).await.unwrap()
    }

    pub async fn patch_status(&self, object: &Value, status: Value) {
        let (api_version, kind, name) = identity(object);
        self.objects.patch_status(api_version, kind, &self.namespace, name, &status).await.unwrap();
    }

    pub async fn annotate_namespace(&self, name: &str, value: &str) {
        self.objects.patch("v1", "Namespace", "", &self.namespace, &annotation(name, value)).await.unwrap();
    }

    pub async fn delete(&self, object: &Value) {
        let (api_version, kind, name) = identity(object);
        self.objects.delete(api_version, kind, &self.namespace, name).await.unwrap();
    }

    pub async fn when(&self, object: &Value, check: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{:?} to be as expected", identity(object)), async || {
            match self.get(object).await {
                Some(live) if check(&live) => Ok(live),
                live => Err(live.map(|live| live["status"].to_string())),
            }
        })
        .await
    }

    /// Waits until Ready speaks of the current generation, with this reason.
    pub async fn until(&self, object: &Value, reason: &str) -> Value {
        let is_current = |live: &Value| ready(live)["observedGeneration"] == live["metadata"]["generation"];
        self.when(object, |live| is_current(live) && ready(live)["reason"] == reason).await
    }

    pub async fn until_running(&self, object: &Value, verb: &str) -> Value {
        self.when(object, |live| live["status"]["operation"]["verb"] == verb).await
    }

    pub async fn until_gone(&self, object: &Value) {
        eventually(&format!("{:?} to be gone", identity(object)), async || self.get(object).await.is_none())
            .await;
    }

    pub async fn remove(&self, object: &Value) {
        self.delete(object).await;
        self.until_gone(object).await;
    }

    /// Gives the controller the time to do what a test says that it does not: with one worker for
    /// each kind, whatever was due is done by the time that a new object has had its pass.
    pub async fn settle(&self) {
        let marker = with(account("marker"), json!({"spec": {"apiVersion": "invalid"}}));
        self.remove(&self.until(&self.apply(marker).await, "InvalidSpec").await).await;
    }

    pub fn requests(&self, matches: impl Fn(&Request) -> bool) -> Vec<Request> {
        self.azure.state().requests.iter().filter(|request| matches(request)).cloned().collect()
    }

    /// All but GETs, as `METHOD name`.
    pub fn writes(&self) -> Vec<String> {
        let writes = self.requests(|request| request.method != Method::GET);
        writes.iter().map(|request| format!("{} {}", request.method, request.name())).collect()
    }

    pub async fn until_more(&self, count: usize, matches: impl Fn(&Request) -> bool) {
        let wanted = self.requests(&matches).len() + count;
        eventually("more requests to Azure", async || self.requests(&matches).len() >= wanted).await;
    }

    /// Answers in the fake's place until [`Self::heal`].
    pub fn fail(&self, matches: impl Fn(&Request) -> bool + Send + 'static, reply: Reply) {
        self.azure.state().rule = Some(Box::new(move |request| matches(request).then(|| reply.clone())));
    }

    pub fn heal(&self) {
        self.azure.state().rule = None;
    }

    pub fn in_azure(&self, id: &str) -> Option<Value> {
        self.azure.state().resources.get(&id.to_lowercase()).cloned()
    }

    /// The log, the metrics, the events and the conditions. Every secret of the tests has `canary` in it.
    pub async fn assert_nothing_leaked(&mut self) {
        let metrics = reqwest::get(format!("http://{}/metrics", self.controller().metrics_address)).await;
        let metrics = metrics.unwrap().text().await.unwrap();
        assert!(self.controller().terminate().await.success());
        let mut told = vec![self.controller().log(), metrics];
        told.extend(
            self.objects.list("v1", "Event", &self.namespace).await.unwrap().iter().map(Value::to_string),
        );
        let resources = self.objects.list("arm.lockstep.dev/v1alpha1", "ArmResource", &self.namespace).await;
        for mut resource in resources.unwrap() {
            resource["status"]["operation"]["url"].take();
            told.push(resource["status"].to_string());
        }
        let leaks =
            Vec::from_iter(told.iter().flat_map(|text| text.lines()).filter(|line| line.contains("canary")));
        assert!(leaks.is_empty(), "{leaks:#?}");
    }
}

fn identity(object: &Value) -> (&str, &str, &str) {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap();
    (text("/apiVersion"), text("/kind"), text("/metadata/name"))
}

pub fn ready(object: &Value) -> &Value {
    &object["status"]["conditions"][0]
}

pub fn assert_mentions(condition: &Value, text: &str) {
    assert!(condition["message"].as_str().unwrap().contains(text), "{condition}");
}

/// Merges as a JSON merge patch does.
pub fn with(mut object: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (object.as_object_mut(), &patch) else { return patch };
    for (name, change) in changes {
        let merged = with(fields.remove(name).unwrap_or_default(), change.clone());
        fields.extend((!merged.is_null()).then(|| (name.clone(), merged)));
    }
    object
}

pub fn annotation(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {name: value}}})
}

pub fn group_id(name: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{name}")
}

pub fn id_of(kind: &str, name: &str) -> String {
    format!("{}/providers/{kind}/{name}", group_id("existing"))
}

pub fn group(name: &str) -> Value {
    json!({
        "apiVersion": "resources.azure.com/v1api20200601", "kind": "ResourceGroup",
        "metadata": {"name": name}, "spec": {"location": "westus2"},
    })
}

pub fn resource(kind: &str, name: &str, owner: Value) -> Value {
    json!({
        "apiVersion": "arm.lockstep.dev/v1alpha1", "kind": "ArmResource", "metadata": {"name": name},
        "spec": {"type": kind, "apiVersion": "2021-04-01", "owner": owner, "body": {"location": "westus2"}},
    })
}

/// In the group `existing`.
pub fn account(name: &str) -> Value {
    resource(ACCOUNTS, name, json!({"armId": group_id("existing")}))
}

pub fn secret(name: &str, values: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})
}

pub fn credential(name: &str, client: &str, changes: Value) -> Value {
    let values = json!({
        "AZURE_SUBSCRIPTION_ID": SUBSCRIPTION, "AZURE_TENANT_ID": "tenant",
        "AZURE_CLIENT_ID": client, "AZURE_CLIENT_SECRET": CLIENT_SECRET,
    });
    secret(name, with(values, changes))
}

pub fn is(method: Method, name: &'static str) -> impl Fn(&Request) -> bool + Clone {
    move |request| request.method == method && request.name() == name
}

pub fn retagged(version: &str) -> Value {
    json!({"spec": {"body": {"tags": {"version": version}}}})
}
