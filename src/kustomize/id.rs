//! What tells the objects of a build apart. Unlike in a cluster, the API version counts.

use std::fmt;
use std::sync::{Arc, LazyLock};

use foldhash::HashSet;

use super::tables;
use crate::manifest::split_api_version;
use crate::manifest::yaml::Text;

/// Stands for the namespace of a cluster-scoped object, in selectors too.
pub const NO_NAMESPACE: &str = "_non_namespaceable_";

const KINDS_FIRST: [&str; 22] = [
    "Namespace",
    "ResourceQuota",
    "StorageClass",
    "CustomResourceDefinition",
    "ServiceAccount",
    "PodSecurityPolicy",
    "Role",
    "ClusterRole",
    "RoleBinding",
    "ClusterRoleBinding",
    "ConfigMap",
    "Secret",
    "Endpoints",
    "Service",
    "LimitRange",
    "PriorityClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Deployment",
    "StatefulSet",
    "CronJob",
    "PodDisruptionBudget",
];
const KINDS_LAST: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gvk {
    pub group: Text,
    pub version: Text,
    pub kind: Text,
}

impl Gvk {
    pub fn new(group: &str, version: &str, kind: &str) -> Self {
        Self { group: group.into(), version: version.into(), kind: kind.into() }
    }

    pub fn from_api_version(api_version: &str, kind: &str) -> Self {
        let (group, version) = split_api_version(api_version);
        Self::new(group, version, kind)
    }

    pub fn is(&self, api_version: &str, kind: &str) -> bool {
        let version = match self.group.as_str() {
            "" => Some(api_version),
            group => api_version.strip_prefix(group).and_then(|rest| rest.strip_prefix('/')),
        };
        self.kind == kind
            && version == Some(&self.version)
            && !(self.group.is_empty() && self.version.contains(['/']))
    }

    /// An empty part of `filter` matches anything.
    #[inline]
    pub fn matches(&self, filter: &Self) -> bool {
        let part = |own: &str, wanted: &str| wanted.is_empty() || own == wanted;
        part(&self.kind, &filter.kind)
            && part(&self.group, &filter.group)
            && part(&self.version, &filter.version)
    }

    pub fn is_builtin_cluster_scoped(&self) -> bool {
        static KINDS: LazyLock<HashSet<Gvk>> = LazyLock::new(|| {
            tables::rows(tables::CLUSTER_SCOPED)
                .map(|[version, kind]| Gvk::from_api_version(version, kind))
                .collect()
        });
        KINDS.contains(self)
    }

    pub fn default_rank(&self) -> isize {
        self.rank(&KINDS_FIRST, &KINDS_LAST)
    }

    /// Negative for the kinds in `first`, positive for those in `last`, and otherwise 0.
    pub fn rank(&self, first: &[impl AsRef<str>], last: &[impl AsRef<str>]) -> isize {
        let late = last.iter().rposition(|kind| kind.as_ref() == self.kind).map(|index| index as isize + 1);
        let early = || {
            first.iter().rev().position(|kind| kind.as_ref() == self.kind).map(|index| -1 - index as isize)
        };
        late.or_else(early).unwrap_or(0)
    }

    /// Orders kinds of equal rank.
    pub fn sort_text(&self) -> String {
        [or(&self.group, "~G"), or(&self.version, "~V"), or(&self.kind, "~K")].join("_")
    }
}

pub fn or<'a>(text: &'a str, fallback: &'a str) -> &'a str {
    if text.is_empty() { fallback } else { text }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Id {
    pub gvk: Gvk,
    pub namespace: Text,
    pub name: Text,
    /// Only ever set on a current id. A previous one has [`NO_NAMESPACE`] as its namespace.
    pub cluster_scoped: bool,
}

impl Id {
    pub fn effective_namespace(&self) -> &str {
        if self.cluster_scoped { NO_NAMESPACE } else { or(&self.namespace, "default") }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.gvk.kind == other.gvk.kind
            && self.name == other.name
            && self.gvk == other.gvk
            && self.effective_namespace() == other.effective_namespace()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" | NO_NAMESPACE => write!(f, "{}/{}", self.gvk.kind, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.gvk.kind, self.name),
        }
    }
}

/// The ids that an object had, oldest first, and then the one it has. Clones share them.
#[derive(Clone, Debug)]
pub struct Ids(Arc<[Id]>);

impl Ids {
    pub fn new(previous: impl IntoIterator<Item = Id>, current: Id) -> Self {
        Self(previous.into_iter().chain([current]).collect())
    }

    pub fn all(&self) -> &[Id] {
        &self.0
    }

    pub fn original(&self) -> &Id {
        &self.0[0]
    }

    pub fn previous(&self) -> &[Id] {
        &self.0[..self.0.len() - 1]
    }

    pub fn current(&self) -> &Id {
        &self.0[self.0.len() - 1]
    }

    pub fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
