//! The order in which objects are applied, and deleted in reverse.

use crate::manifest::ObjectId;

/// The kinds that come before all others, and after.
pub struct Order {
    pub first: &'static [&'static str],
    pub last: &'static [&'static str],
}

impl Order {
    pub const FLUX: Self = Self {
        first: &[
            "CustomResourceDefinition",
            "Namespace",
            "ClusterRole",
            "ClusterClass",
            "RuntimeClass",
            "PriorityClass",
            "StorageClass",
            "VolumeSnapshotClass",
            "IngressClass",
            "GatewayClass",
            "ClusterRoleBinding",
            "ResourceQuota",
            "ServiceAccount",
            "Role",
            "RoleBinding",
            "ConfigMap",
            "Secret",
            "Service",
            "LimitRange",
            "Deployment",
            "StatefulSet",
            "CronJob",
            "PodDisruptionBudget",
        ],
        last: &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"],
    };

    /// Objects of one rank do not depend on each other.
    pub(super) fn rank(&self, id: &ObjectId) -> usize {
        let position = |kinds: &[&str]| kinds.iter().position(|kind| *kind == id.kind);
        position(self.first)
            .unwrap_or_else(|| self.first.len() + position(self.last).map_or(0, |index| index + 1))
    }
}

/// A stage is dry-run only when those before it are applied, since it may need them to exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Definitions,
    Classes,
    Early,
    Rest,
}

impl Stage {
    pub fn of(id: &ObjectId, early_kinds: &[(String, String)]) -> Self {
        if is_crd(id) || id.is("", "Namespace") || (id.is_rbac() && id.kind == "ClusterRole") {
            Self::Definitions
        } else if id.kind.ends_with("Class") {
            Self::Classes
        } else if early_kinds.iter().any(|(group, kind)| id.is(group, kind)) {
            Self::Early
        } else {
            Self::Rest
        }
    }

    /// Whether later stages wait for its objects to be healthy.
    pub fn is_awaited(self) -> bool {
        self <= Self::Classes
    }
}

/// The rank for applying.
pub fn rank(id: &ObjectId) -> usize {
    Order::FLUX.rank(id)
}

/// Splits a sorted list into runs of one rank.
pub fn by_rank<T, R: Eq>(sorted: impl IntoIterator<Item = T>, rank_of: impl Fn(&T) -> R) -> Vec<Vec<T>> {
    let mut ranks: Vec<Vec<T>> = Vec::new();
    for item in sorted {
        match ranks.last_mut() {
            Some(last) if rank_of(&last[0]) == rank_of(&item) => last.push(item),
            _ => ranks.push(vec![item]),
        }
    }
    ranks
}

pub fn is_crd(id: &ObjectId) -> bool {
    id.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

/// Deleting one of these takes other objects, or stored data, along.
pub fn holds_data(id: &ObjectId) -> bool {
    is_crd(id)
        || ["Namespace", "PersistentVolume", "PersistentVolumeClaim"].iter().any(|kind| id.is("", kind))
}

/// Applying one of these again may not bring back what deleting it lost.
pub fn cannot_be_restored(id: &ObjectId) -> bool {
    is_custom(id) || holds_data(id) || id.is("apps", "StatefulSet") || id.is("", "Secret")
}

pub fn is_custom(id: &ObjectId) -> bool {
    // Other groups under k8s.io, such as that of volume snapshots, come from CRDs.
    const BUILT_IN: [&str; 14] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    id.group.contains('.') && !id.group.strip_suffix(".k8s.io").is_some_and(|group| BUILT_IN.contains(&group))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_come_first_and_webhooks_last() {
        let want = [
            ("", "Namespace"),
            ("rbac.authorization.k8s.io", "ClusterRole"),
            ("storage.k8s.io", "StorageClass"),
            ("example.com", "WidgetClass"),
            ("example.com", "Early"),
            ("", "ConfigMap"),
            ("apps", "Deployment"),
            ("batch", "Job"),
            ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
        ]
        .map(|(group, kind)| ObjectId::new(group, kind, "", "a"));
        let mut ids = want.clone();
        ids.reverse();
        ids.sort_by_key(|id| (Stage::of(id, &[("example.com".into(), "Early".into())]), rank(id)));
        assert_eq!(ids, want);
    }
}
