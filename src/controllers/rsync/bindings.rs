//! Gives a RootSync's ServiceAccount the roles of `spec.override.roleRefs`, and takes back any others
//! that it was given this way. The labels are Config Sync's, so either side revokes the other's.

use k8s_openapi::api::rbac::v1::RoleBinding;
use serde_json::{Value, json};

use crate::api::config_sync::{SYNC_KIND_LABEL, SYNC_NAME_LABEL, SYNC_NAMESPACE_LABEL, reconciler_name};
use crate::api::rsync::RoleReference;
use crate::cluster::{Client, Error, Key, Kind, Preconditions, Propagation};

/// On a RootSync that may have bindings. No owner reference can tie a ClusterRoleBinding to it.
pub const FINALIZER: &str = "lockstep.dev/role-bindings";

pub async fn bind(client: &Client, root_sync: &Key, roles: &[RoleReference]) -> Result<(), Error> {
    let labels = [
        (SYNC_KIND_LABEL, "RootSync"),
        (SYNC_NAME_LABEL, &root_sync.name),
        (SYNC_NAMESPACE_LABEL, &root_sync.namespace),
    ];
    let selector = labels.map(|(key, value)| format!("{key}={value}")).join(",");
    let account = reconciler_name(&root_sync.namespace, &root_sync.name);
    let subjects = json!([{"kind": "ServiceAccount", "name": account, "namespace": root_sync.namespace}]);
    let namespaced = Kind::namespaced::<RoleBinding>();
    let cluster_wide = Kind {
        name: "ClusterRoleBinding".into(),
        plural: "clusterrolebindings".into(),
        namespaced: false,
        ..namespaced.clone()
    };
    let mut missing = Vec::new();
    for kind in [&namespaced, &cluster_wide] {
        let grants = roles.iter().map(|role| {
            let reference = json!({"apiGroup": kind.group, "kind": role.kind, "name": role.name});
            (role.namespace.clone().unwrap_or_default(), reference)
        });
        let mut wanted =
            Vec::from_iter(grants.filter(|(namespace, _)| namespace.is_empty() != kind.namespaced));
        for binding in client.list::<Value>(kind, "", &selector).await? {
            let text = |field: &str| binding["metadata"][field].as_str().unwrap_or_default();
            let grant = (text("namespace").to_owned(), binding["roleRef"].clone());
            if binding["subjects"] == subjects && wanted.contains(&grant) {
                wanted.retain(|it| *it != grant);
            } else {
                let key = Key::new(text("namespace"), text("name"));
                client.delete(kind, &key, &Preconditions::of(&binding), Propagation::Background).await?;
            }
        }
        missing.extend(wanted.into_iter().map(|grant| (kind, grant)));
    }
    // Revoking comes first, so that a grant that fails cannot put it off.
    for (kind, (namespace, reference)) in missing {
        let metadata = json!({"generateName": format!("{account}-"), "labels": Value::from_iter(labels)});
        let binding = json!({
            "apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata,
            "roleRef": reference, "subjects": subjects,
        });
        client.create(kind, &namespace, binding.to_string().into(), false).await?;
    }
    Ok(())
}
