//! How Config Sync marks its objects, and the order in which it deletes them.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::api::config_sync::{
    FIELD_MANAGER, MANAGED_BY, MANAGED_BY_LABEL, MUTATION, OWNING_INVENTORY, SYSTEM_NAMESPACE,
};
use crate::api::rsync::GROUP;
use crate::controllers::kustomization::FLUX;
use crate::manifest::{InvalidInventoryId, ObjectId};
use crate::sync::{Deletion, Dialect, Order, Switches};

pub const APPLY_SET_LABEL: &str = "applyset.kubernetes.io/part-of";
pub const DETACH: (&str, &str) = ("client.lifecycle.config.k8s.io/deletion", "detach");
const KEEP_SWITCHES: [(&str, &str); 2] = [DETACH, ("cli-utils.sigs.k8s.io/on-remove", "keep")];

const ORDER: Order = Order {
    first: &[
        "Namespace",
        "ResourceQuota",
        "StorageClass",
        "CustomResourceDefinition",
        "MutatingWebhookConfiguration",
        "ServiceAccount",
        "PodSecurityPolicy",
        "Role",
        "ClusterRole",
        "RoleBinding",
        "ClusterRoleBinding",
        "ConfigMap",
        "Secret",
        "Service",
        "LimitRange",
        "PriorityClass",
        "Deployment",
        "StatefulSet",
        "CronJob",
        "PodDisruptionBudget",
    ],
    last: &["ValidatingWebhookConfiguration"],
};

pub static CONFIG_SYNC: Dialect = Dialect {
    field_manager: FIELD_MANAGER,
    watched_labels: "app.kubernetes.io/managed-by=configmanagement.gke.io",
    owner_labels: &[],
    read_owner,
    read_inventory_id,
    write_inventory_id: inventory_id,
    read_switches,
    is_switch,
    is_kept_current: |key| {
        is_reserved(key)
            || is_switch(key)
            || [OWNING_INVENTORY, MANAGED_BY_LABEL, APPLY_SET_LABEL].contains(&key)
    },
    obsolete_marks: &[],
    deletion: Deletion {
        order: &ORDER,
        takes_unmarked: true,
        protected_namespaces: &[
            "default",
            "kube-system",
            "kube-public",
            "kube-node-lease",
            "gatekeeper-system",
            // Deleting it would finalize every other RootSync.
            SYSTEM_NAMESPACE,
        ],
        disown,
    },
    neighbours: &[&FLUX],
};

fn is_switch(key: &str) -> bool {
    key == MUTATION || KEEP_SWITCHES.iter().any(|(switch, _)| key == *switch)
}

/// Whether a label or annotation has one of Config Sync's prefixes.
pub fn is_reserved(key: &str) -> bool {
    key.starts_with("configsync.gke.io/") || key.starts_with("configmanagement.gke.io/")
}

/// The id of an RSync's inventory, by which objects name their owner.
pub fn owning_inventory(namespace: &str, name: &str) -> String {
    format!("{namespace}_{name}")
}

/// The inventories of kpt itself have ids of another form.
fn read_owner(metadata: &Value) -> Option<ObjectId> {
    let inventory = metadata["annotations"][OWNING_INVENTORY].as_str().filter(|id| !id.is_empty())?;
    Some(match inventory.split_once('_') {
        Some((SYSTEM_NAMESPACE, name)) => ObjectId::new(GROUP, "RootSync", SYSTEM_NAMESPACE, name),
        Some((namespace, name)) => ObjectId::new(GROUP, "RepoSync", namespace, name),
        None => ObjectId::new("kpt.dev", "ResourceGroup", "", inventory),
    })
}

/// Never stored. Unlike Flux's spelling, it keeps every name as it is.
pub fn inventory_id(ObjectId { group, kind, namespace, name }: &ObjectId) -> String {
    json!([group, kind, namespace, name]).to_string()
}

pub fn read_inventory_id(text: &str) -> Result<ObjectId, InvalidInventoryId> {
    let (group, kind, namespace, name) =
        serde_json::from_str(text).map_err(|_| InvalidInventoryId(text.into()))?;
    Ok(ObjectId { group, kind, namespace, name })
}

fn read_switches(metadata: &Value) -> Switches {
    let never_prune = KEEP_SWITCHES.iter().any(|(key, word)| metadata["annotations"][key] == *word);
    let create_only = metadata["annotations"][MUTATION] == "ignore";
    // Config Sync takes over no field that the source lacks.
    Switches { never_prune, create_only, merge: true, ..Switches::default() }
}

/// The switches stay, and go on protecting the object.
fn disown(owner: &ObjectId, metadata: &Value) -> Option<Value> {
    let apply_set = apply_set_id(owner);
    let is_mark = |place: &str, key: &str, value: &Value| match (place, key) {
        ("annotations", OWNING_INVENTORY) => true,
        ("annotations", "hnc.x-k8s.io/managed-by") | ("labels", MANAGED_BY_LABEL) => value == MANAGED_BY,
        ("labels", APPLY_SET_LABEL) => *value == apply_set,
        _ => is_reserved(key),
    };
    let removals = ["labels", "annotations"].into_iter().filter_map(|place| {
        let marks = metadata[place].as_object()?.iter().filter(|(key, value)| is_mark(place, key, value));
        let nulls: Map<_, _> = marks.map(|(key, _)| (key.clone(), Value::Null)).collect();
        (!nulls.is_empty()).then(|| (place.to_owned(), nulls.into()))
    });
    Some(Map::from_iter(removals)).filter(|patch| !patch.is_empty()).map(Value::Object)
}

pub fn apply_set_id(ObjectId { group, kind, namespace, name }: &ObjectId) -> String {
    format!(
        "applyset-{}-v1",
        URL_SAFE_NO_PAD.encode(Sha256::digest(format!("{name}.{namespace}.{kind}.{group}")))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disowning_removes_only_what_config_sync_put_there_for_this_owner() {
        let owner = ObjectId::new(GROUP, "RootSync", SYSTEM_NAMESPACE, "root-sync");
        let ours = json!({
            "labels": {
                "app.kubernetes.io/managed-by": "configmanagement.gke.io",
                "applyset.kubernetes.io/part-of": "applyset-e22zDPwKdkFqCzUzScEvOv2nZZ55DLNRI-wrMTICH94-v1",
                "configsync.gke.io/declared-version": "v1",
            },
            "annotations": {
                "config.k8s.io/owning-inventory": "config-management-system_root-sync",
                "configmanagement.gke.io/token": "abc",
                "hnc.x-k8s.io/managed-by": "configmanagement.gke.io",
            },
        });
        let mut want = ours.clone();
        for place in ["labels", "annotations"] {
            want[place].as_object_mut().unwrap().values_mut().for_each(|value| *value = Value::Null);
        }
        assert_eq!(disown(&owner, &ours), Some(want));
        let others = json!({
            "labels": {"app.kubernetes.io/managed-by": "Helm", "applyset.kubernetes.io/part-of": "applyset-x-v1"},
            "annotations": {"client.lifecycle.config.k8s.io/deletion": "detach", "hnc.x-k8s.io/managed-by": "x"},
        });
        assert_eq!(disown(&owner, &others), None);
    }

    #[test]
    fn any_name_survives_the_inventory() {
        let id = ObjectId::new("rbac.authorization.k8s.io", "Role", "a", "b__c:d_\"e");
        assert_eq!(read_inventory_id(&inventory_id(&id)), Ok(id));
    }
}
