//! The objects and their groups, as Config Sync's applier would leave them.

use lockstep::api::config_sync::{
    INVENTORY_ID_LABEL, MANAGED_BY, MANAGED_BY_LABEL, OWNING_INVENTORY, SOURCE_TOKEN, SYNC_NAME_LABEL,
};
use lockstep::manifest::split_api_version;
use lockstep::sandbox::Objects;
use serde_json::{Value, json};

use crate::common::Result;

pub const GROUP_API: &str = "kpt.dev/v1alpha1";
pub const COMMIT: &str = "8f14e45fceea167a5a36dedd4bea2543c9f0f895";
pub const RESOURCES: [&str; 6] =
    ["deployments", "services", "configmaps", "secrets", "serviceaccounts", "resourcegroups"];

const KINDS: [(&str, &str); 5] = [
    ("apps/v1", "Deployment"),
    ("v1", "Service"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "ServiceAccount"),
];

pub struct Group {
    pub namespace: String,
    pub name: String,
    pub size: usize,
}

impl Group {
    /// Their indexes in a group of this size.
    pub fn deployments(size: usize) -> impl Iterator<Item = usize> {
        (0..size).step_by(KINDS.len())
    }

    pub fn member_name(&self, index: usize) -> String {
        format!("{}-{}", self.name, index / KINDS.len())
    }

    /// No kubelet runs, so nothing rolls out by itself.
    pub fn first_status(index: usize) -> &'static str {
        if KINDS[index % KINDS.len()].1 == "Deployment" { "InProgress" } else { "Current" }
    }

    pub fn member(&self, index: usize) -> Value {
        let ((api_version, kind), name) = (KINDS[index % KINDS.len()], self.member_name(index));
        let app = json!({"app": name});
        let mut object = match kind {
            "Deployment" => {
                let container = json!({
                    "name": "main", "image": "example.com/app:1.0.0", "ports": [{"containerPort": 8080}],
                    "envFrom": [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}],
                    "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
                    "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
                });
                let pod = json!({"metadata": {"labels": app}, "spec": {"serviceAccountName": name, "containers": [container]}});
                json!({"spec": {"replicas": 2, "selector": {"matchLabels": app}, "template": pod}})
            }
            "Service" => json!({"spec": {"clusterIP": "None", "selector": app, "ports": [{"port": 8080}]}}),
            "ConfigMap" => json!({"data": {"settings": "key = value\n".repeat(40)}}),
            "Secret" => json!({"stringData": {"token": COMMIT}}),
            _ => json!({}),
        };
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object["metadata"] = json!({
            "namespace": self.namespace, "name": name, "labels": {MANAGED_BY_LABEL: MANAGED_BY},
            "annotations": {OWNING_INVENTORY: self.inventory_id(), SOURCE_TOKEN: COMMIT},
        });
        object
    }

    /// Writes the spec, and then the applier's half of the status.
    pub async fn create(&self, objects: &Objects) -> Result {
        let mut entries = Vec::from_iter((0..self.size).map(|index| {
            let (api_version, kind) = KINDS[index % KINDS.len()];
            let group = split_api_version(api_version).0;
            json!({"group": group, "kind": kind, "namespace": self.namespace, "name": self.member_name(index)})
        }));
        let labels = json!({MANAGED_BY_LABEL: MANAGED_BY, INVENTORY_ID_LABEL: self.inventory_id(), SYNC_NAME_LABEL: self.name});
        let metadata = json!({"namespace": self.namespace, "name": self.name, "labels": labels});
        let spec = json!({"resources": entries});
        objects.apply(&json!({"apiVersion": GROUP_API, "kind": "ResourceGroup", "metadata": metadata, "spec": spec})).await?;
        for entry in &mut entries {
            for (field, word) in [
                ("status", "Unknown"),
                ("strategy", "Apply"),
                ("actuation", "Succeeded"),
                ("reconcile", "Pending"),
            ] {
                entry[field] = word.into();
            }
        }
        let status = json!({"observedGeneration": 1, "resourceStatuses": entries});
        objects.patch_status(GROUP_API, "ResourceGroup", &self.namespace, &self.name, &status).await?;
        Ok(())
    }

    fn inventory_id(&self) -> String {
        format!("{}_{}", self.namespace, self.name)
    }
}
