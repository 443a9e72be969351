//! The names that Config Sync leaves on a cluster, so that either side can take over from the other.

/// Holds the RootSyncs, and the ServiceAccounts of all RootSyncs and RepoSyncs.
pub const SYSTEM_NAMESPACE: &str = "config-management-system";

pub const FINALIZER: &str = "configsync.gke.io/reconciler";
pub const FIELD_MANAGER: &str = "configsync.gke.io";
pub const GROUP_STATUS_MANAGER: &str = "configsync.gke.io/resource-group-controller";

/// On a RootSync or RepoSync: `Foreground` or `Orphan`.
pub const DELETION_POLICY: &str = "configsync.gke.io/deletion-propagation-policy";

pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
pub const MANAGED_BY: &str = "configmanagement.gke.io";

/// On a ResourceGroup: the id that its members carry in [`OWNING_INVENTORY`].
pub const INVENTORY_ID_LABEL: &str = "cli-utils.sigs.k8s.io/inventory-id";
/// On a ResourceGroup that has an applier.
pub const SYNC_NAME_LABEL: &str = "configsync.gke.io/sync-name";
pub const SYNC_KIND_LABEL: &str = "configsync.gke.io/sync-kind";
pub const SYNC_NAMESPACE_LABEL: &str = "configsync.gke.io/sync-namespace";
/// `disabled` on a ResourceGroup empties its status.
pub const STATUS_MODE: &str = "configsync.gke.io/status";

pub const OWNING_INVENTORY: &str = "config.k8s.io/owning-inventory";
/// `enabled` on an applied object. `disabled` in the source lets go of it.
pub const MANAGEMENT: &str = "configmanagement.gke.io/managed";
/// The commit that an object was applied from.
pub const SOURCE_TOKEN: &str = "configmanagement.gke.io/token";
/// `ignore` on an object tells its applier not to update it.
pub const MUTATION: &str = "client.lifecycle.config.k8s.io/mutation";

/// Names both the ServiceAccount of a RootSync or RepoSync and Config Sync's Deployment for it.
pub fn reconciler_name(namespace: &str, name: &str) -> String {
    match (namespace, name) {
        (SYSTEM_NAMESPACE, "root-sync") => "root-reconciler".into(),
        (SYSTEM_NAMESPACE, _) => format!("root-reconciler-{name}"),
        (_, "repo-sync") => format!("ns-reconciler-{namespace}"),
        _ => format!("ns-reconciler-{namespace}-{name}-{}", name.len()),
    }
}

pub fn is_config_connector(api_group: &str) -> bool {
    api_group.ends_with("cnrm.cloud.google.com")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sync_has_a_reconciler_name_of_its_own() {
        for (namespace, name, want) in [
            (SYSTEM_NAMESPACE, "root-sync", "root-reconciler"),
            (SYSTEM_NAMESPACE, "apps", "root-reconciler-apps"),
            ("shop", "repo-sync", "ns-reconciler-shop"),
            ("shop", "eu-web", "ns-reconciler-shop-eu-web-6"),
            ("shop-eu", "web", "ns-reconciler-shop-eu-web-3"),
        ] {
            assert_eq!(reconciler_name(namespace, name), want);
        }
    }
}
