//! The controllers of Config Sync's kinds. Outside `syncing`, the test is in the role of the applier.

mod finalizer;
mod finalizer_tenants;
mod groups;
mod observed;
mod syncing;

use serde_json::{Value, json};

use crate::kustomization::rig::{Rig, annotation, cluster_object, inside, object, with};
use crate::support::eventually;

const GROUP_API: &str = "kpt.dev/v1alpha1";
const SYSTEM: &str = "config-management-system";
const FINALIZER: &str = "configsync.gke.io/reconciler";
const POLICY: &str = "configsync.gke.io/deletion-propagation-policy";
const OWNER: &str = "config.k8s.io/owning-inventory";
const BOTH_CONTROLLERS: &str = "--controllers=resource-group,rsync-finalizer";

fn owned(inventory_id: &str, object: Value) -> Value {
    with(object, annotation(OWNER, inventory_id))
}

fn detached(object: Value) -> Value {
    with(object, annotation("client.lifecycle.config.k8s.io/deletion", "detach"))
}

fn depending(object: Value, on: &str) -> Value {
    with(object, annotation("config.kubernetes.io/depends-on", on))
}

fn lingering(object: Value) -> Value {
    with(object, json!({"metadata": {"finalizers": ["example.com/wait"]}}))
}

fn reference(object: &Value) -> Value {
    let (group, _) = lockstep::manifest::split_api_version(object["apiVersion"].as_str().unwrap());
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    json!({"group": group, "kind": object["kind"], "namespace": namespace, "name": object["metadata"]["name"]})
}

/// A group with Config Sync's label and no applier, whose inventory id is its name.
pub fn group(name: &str, members: &[Value]) -> Value {
    let labels = json!({
        "app.kubernetes.io/managed-by": "configmanagement.gke.io",
        "cli-utils.sigs.k8s.io/inventory-id": name,
    });
    let spec = json!({"resources": Vec::from_iter(members.iter().map(reference))});
    object(GROUP_API, "ResourceGroup", name, json!({"metadata": {"labels": labels}, "spec": spec}))
}

pub fn with_applier(group: Value) -> Value {
    with(group, json!({"metadata": {"labels": {"configsync.gke.io/sync-name": "sync"}}}))
}

pub fn entries(group: &Value) -> &[Value] {
    group["status"]["resourceStatuses"].as_array().map_or(&[], Vec::as_slice)
}

/// Waits until the members have these statuses, and returns the group.
pub async fn until_statuses(rig: &Rig, group: &Value, want: &[&str]) -> Value {
    rig.live_when(group, |live| entries(live).iter().map(|entry| &entry["status"]).eq(want)).await
}

/// A CRD with no schema and no status subresource.
fn crd(api_group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": api_group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let name = format!("{plural}.{api_group}");
    cluster_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec}))
}

pub async fn install(rig: &Rig, crd: &Value) {
    rig.cluster.objects().install_crds([crd.to_string()]).await.unwrap();
}

/// A RootSync or RepoSync, with the inventory that its applier would have left.
struct Sync<'a> {
    rig: &'a Rig,
    object: Value,
    inventory: Value,
}

impl<'a> Sync<'a> {
    /// Applies the members, as its own unless they name an owner. Returns once it has the finalizer.
    async fn deploy(rig: &'a Rig, namespace: &str, name: &str, spec: Value, members: &[Value]) -> Self {
        let sync = Self::describe(rig, namespace, name, spec, members);
        let labels =
            json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "configmanagement.gke.io"}}});
        for member in members {
            rig.cluster
                .apply(with(owned(&format!("{namespace}_{name}"), labels.clone()), member.clone()))
                .await;
        }
        sync.create().await;
        sync
    }

    fn describe(rig: &'a Rig, namespace: &str, name: &str, spec: Value, members: &[Value]) -> Self {
        let kind = if namespace == SYSTEM { "RootSync" } else { "RepoSync" };
        let fields = with(annotation(POLICY, "Foreground"), json!({"spec": spec}));
        let id = json!({"labels": {"cli-utils.sigs.k8s.io/inventory-id": format!("{namespace}_{name}")}});
        Self {
            rig,
            object: inside(namespace, object("configsync.gke.io/v1beta1", kind, name, fields)),
            inventory: inside(namespace, with(with_applier(group(name, members)), json!({"metadata": id}))),
        }
    }

    async fn create(&self) {
        self.rig.cluster.apply(self.inventory.clone()).await;
        self.rig.cluster.apply(self.object.clone()).await;
        self.rig.live_when(&self.object, has_finalizer).await;
    }

    async fn delete(&self) {
        self.rig.delete(&self.object).await;
    }

    async fn until_gone(&self) {
        self.rig.until_gone(&self.object).await;
    }

    /// Waits until the failure condition has an error with this text, and returns the status.
    async fn failure(&self, text: &str) -> Value {
        let says = |live: &Value| errors(&live["status"]).iter().any(|error| error.contains(text));
        self.rig.live_when(&self.object, says).await["status"].take()
    }

    async fn event_saying(&self, text: &str) {
        let (metadata, cluster) = (&self.object["metadata"], &self.rig.cluster);
        eventually(&format!("an event saying {text:?}"), async || {
            let events = cluster.list("v1", "Event", metadata["namespace"].as_str().unwrap()).await;
            let own = events.iter().filter(|event| event["involvedObject"]["name"] == metadata["name"]);
            let messages = Vec::from_iter(own.map(|event| event["message"].as_str().unwrap().to_owned()));
            messages.iter().any(|message| message.contains(text)).then_some(()).ok_or(messages)
        })
        .await;
    }
}

fn has_finalizer(object: &Value) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|all| all.contains(&FINALIZER.into()))
}

/// The first line of each error of the failure condition.
fn errors(status: &Value) -> Vec<&str> {
    let errors =
        crate::kustomization::rig::condition(status, "ReconcilerFinalizerFailure")["errors"].as_array();
    errors.into_iter().flatten().filter_map(|error| error["errorMessage"].as_str()?.lines().next()).collect()
}

/// Returns once the object's controller has had a whole pass over it as it now is.
pub async fn settle(rig: &Rig, object: &Value) {
    let (kind, metadata) = (&object["kind"], &object["metadata"]);
    let labels = format!("kind={kind},name={},namespace={}", metadata["name"], metadata["namespace"]);
    let series = format!("gotk_reconcile_duration_seconds_count{{{labels}}} ");
    let passes =
        async || rig.metrics().await.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok());
    let wanted: u64 = passes().await.unwrap_or(0) + 2;
    eventually("two more passes", async || {
        rig.patch(object, annotation("touched", &fastrand::u64(..).to_string())).await;
        passes().await >= Some(wanted)
    })
    .await;
}
