//! Reads and writes objects of any kind as JSON, the way a person with kubectl would.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{
    Api, ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
};
use kube::discovery::Scope;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Error, id_of, items, text};
use crate::api::names::APPLY_MANAGER;
use crate::manifest::split_api_version;

const FIELD_MANAGER: &str = "lockstep-sandbox";
const CRD_DEADLINE: Duration = Duration::from_secs(60);

/// An empty namespace stands for a cluster-scoped object or, in a list, for all namespaces.
#[derive(Clone)]
pub struct Objects {
    client: Client,
    resources: Arc<Mutex<HashMap<GroupVersionKind, (ApiResource, Scope)>>>,
}

impl Objects {
    pub fn new(client: Client) -> Self {
        Self { client, resources: Arc::default() }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub async fn api(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
    ) -> kube::Result<Api<DynamicObject>> {
        let (group, version) = split_api_version(api_version);
        let key = GroupVersionKind::gvk(group, version, kind);
        let known = self.resources.lock().get(&key).cloned();
        let (resource, scope) = match known {
            Some(known) => known,
            None => {
                let (resource, capabilities) = kube::discovery::pinned_kind(&self.client, &key).await?;
                self.resources.lock().entry(key).or_insert((resource, capabilities.scope)).clone()
            }
        };
        Ok(if scope == Scope::Cluster || namespace.is_empty() {
            Api::all_with(self.client(), &resource)
        } else {
            Api::namespaced_with(self.client(), namespace, &resource)
        })
    }

    /// Server-side apply, taking over fields that others manage.
    pub async fn apply(&self, object: &Value) -> kube::Result<Value> {
        self.apply_as(FIELD_MANAGER, object).await
    }

    pub(super) async fn apply_as(&self, manager: &str, object: &Value) -> kube::Result<Value> {
        let id = id_of(object);
        let api = self.api(text(&object["apiVersion"]), &id.kind, &id.namespace).await?;
        Ok(json!(api.patch(&id.name, &PatchParams::apply(manager).force(), &Patch::Apply(object)).await?))
    }

    pub async fn create_namespace(&self, name: &str) -> kube::Result<Value> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await
    }

    pub async fn get(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> kube::Result<Option<Value>> {
        Ok(self.api(api_version, kind, namespace).await?.get_opt(name).await?.map(|object| json!(object)))
    }

    pub async fn list(&self, api_version: &str, kind: &str, namespace: &str) -> kube::Result<Vec<Value>> {
        let list = self.api(api_version, kind, namespace).await?.list(&ListParams::default()).await?;
        Ok(list.into_iter().map(|object| json!(object)).collect())
    }

    /// A JSON merge patch.
    pub async fn patch(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        name: &str,
        patch: &Value,
    ) -> kube::Result<Value> {
        let api = self.api(api_version, kind, namespace).await?;
        Ok(json!(api.patch(name, &merge_parameters(), &Patch::Merge(patch)).await?))
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        name: &str,
        status: &Value,
    ) -> kube::Result<Value> {
        let api = self.api(api_version, kind, namespace).await?;
        Ok(json!(
            api.patch_status(name, &merge_parameters(), &Patch::Merge(json!({"status": status}))).await?
        ))
    }

    /// Does not wait for finalizers.
    pub async fn delete(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> kube::Result<()> {
        self.api(api_version, kind, namespace)
            .await?
            .delete(name, &DeleteParams::background())
            .await
            .map(drop)
    }

    /// Every object of a kind, and then each one again when it changes or is deleted. Never ends.
    pub(super) fn changes(
        &self,
        api_version: &'static str,
        kind: &'static str,
    ) -> impl Stream<Item = Value> + use<> {
        let objects = self.clone();
        let watch = async move {
            loop {
                match objects.api(api_version, kind, "").await {
                    Ok(api) => {
                        break watcher(api, watcher::Config::default()).default_backoff().touched_objects();
                    }
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                }
            }
        };
        // After an error the watcher catches up by itself.
        stream::once(watch).flatten().filter_map(async |object| object.ok().map(|object| json!(object)))
    }

    /// Creates a CRD from each YAML or JSON document, and waits until all are served.
    pub async fn install_crds(&self, documents: impl IntoIterator<Item = String>) -> Result<(), Error> {
        let installs = documents.into_iter().map(|document| self.install_crd(document));
        let all = tokio::time::timeout(CRD_DEADLINE, futures::future::try_join_all(installs));
        all.await.map_err(|_| Error::TimedOut("the CRDs to be established".into()))??;
        Ok(())
    }

    async fn install_crd(&self, document: String) -> kube::Result<()> {
        let request = http::Request::post(CustomResourceDefinition::url_path(&(), None))
            .header(http::header::CONTENT_TYPE, "application/yaml")
            .body(document.into_bytes())
            .map_err(kube::Error::HttpError)?;
        self.await_served(&self.client.request(request).await?).await;
        Ok(())
    }

    /// Applies a CRD as the controller would, and waits until it is served.
    pub(super) async fn define(&self, definition: &Value) -> Result<(), Error> {
        self.apply_as(APPLY_MANAGER, definition).await?;
        let timed_out = |_| Error::TimedOut(format!("{} to be established", id_of(definition)));
        tokio::time::timeout(CRD_DEADLINE, self.await_served(definition)).await.map_err(timed_out)
    }

    /// A kind enters discovery only once its CRD is established.
    async fn await_served(&self, definition: &Value) {
        let spec = &definition["spec"];
        for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            while self.api(&api_version, text(&spec["names"]["kind"]), "").await.is_err() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }

    /// Whether a GET of `path` succeeds.
    pub(super) async fn answers(&self, path: &str) -> bool {
        let Ok(request) = http::Request::get(path).body(Vec::new().into()) else { return false };
        self.client.send(request).await.is_ok_and(|response| response.status().is_success())
    }
}

fn merge_parameters() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}
