//! The labels and annotations that Config Sync gives each object.

use serde_json::Value;

use super::checks::is_set;
use super::{Draft, Subject};
use crate::api::config_sync::{MANAGED_BY, MANAGED_BY_LABEL, MANAGEMENT, OWNING_INVENTORY};
use crate::controllers::config_sync::CONFIG_SYNC;
use crate::controllers::config_sync::dialect::{APPLY_SET_LABEL, DETACH, apply_set_id, owning_inventory};
use crate::controllers::rsync::knv::SOURCE_PATH;
use crate::manifest::{Object, ObjectId, split_api_version};

pub fn finish(draft: &Draft<'_>, subject: &Subject) -> Option<Object> {
    let mut tree = draft.object.to_value();
    // Tools that print objects leave an empty status, and a null time of creation.
    tree.as_object_mut()?.retain(|key, value| key != "status" || is_set(value));
    tree["metadata"].as_object_mut()?.retain(|_, value| is_set(value));
    if !draft.id.namespace.is_empty() {
        tree["metadata"]["namespace"] = draft.id.namespace.as_str().into();
    }
    mark(tree, &draft.id, draft.file, subject)
}

/// The commit is not among these: it is stamped on when the object is written.
pub fn mark(
    mut tree: Value,
    id: &ObjectId,
    file: &str,
    Subject { id: owner, cluster_name, .. }: &Subject,
) -> Option<Object> {
    let version = split_api_version(tree["apiVersion"].as_str()?).1.to_owned();
    let labels = [
        (MANAGED_BY_LABEL, MANAGED_BY),
        ("configsync.gke.io/declared-version", &version),
        (APPLY_SET_LABEL, &apply_set_id(owner)),
    ];
    let is_protected =
        id.is("", "Namespace") && CONFIG_SYNC.deletion.protected_namespaces.contains(&&*id.name);
    let annotations = [
        (MANAGEMENT, "enabled"),
        (SOURCE_PATH, file),
        ("configmanagement.gke.io/cluster-name", cluster_name),
        (OWNING_INVENTORY, &owning_inventory(&owner.namespace, &owner.name)),
        ("configsync.gke.io/manager", &manager(owner)),
        ("configsync.gke.io/resource-id", &resource_id(id)),
        (DETACH.0, if is_protected { DETACH.1 } else { "" }),
    ];
    for (place, marks) in [("labels", &labels[..]), ("annotations", &annotations[..])] {
        for (key, value) in marks.iter().filter(|(_, value)| !value.is_empty()) {
            tree["metadata"][place][key] = (*value).into();
        }
    }
    Object::new(&tree).ok()
}

fn manager(owner: &ObjectId) -> String {
    let (scope, usual_name) =
        if owner.kind == "RootSync" { (":root", "root-sync") } else { (&*owner.namespace, "repo-sync") };
    if owner.name == usual_name { scope.into() } else { format!("{scope}_{}", owner.name) }
}

fn resource_id(ObjectId { group, kind, namespace, name }: &ObjectId) -> String {
    let separator = if namespace.is_empty() { "" } else { "_" };
    format!("{group}_{}_{namespace}{separator}{name}", kind.to_lowercase())
}
