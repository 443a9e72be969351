//! What identifies an object in a cluster, whatever API version it is read at.

use std::fmt;

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// The namespace of a cluster-scoped object and the core group are empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("inventory entry {0:?} is not of the form <namespace>_<name>_<group>_<kind>")]
pub struct InvalidInventoryId(pub String);

/// Splits `apps/v1` into group and version. The group of `v1` is empty.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

impl ObjectId {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group == group
    }

    pub fn is_rbac(&self) -> bool {
        self.group == RBAC_GROUP
            && matches!(&*self.kind, "Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding")
    }

    /// Flux's spelling, exactly: either controller would prune an object whose id it did not recognise.
    pub fn to_inventory_id(&self) -> String {
        let Self { group, kind, namespace, name } = self;
        let name = if self.is_rbac() { &name.replace(':', "__") } else { name };
        [namespace, name, group, kind].map(String::as_str).join("_")
    }

    pub fn from_inventory_id(text: &str) -> Result<Self, InvalidInventoryId> {
        let parse = || {
            let (namespace, rest) = text.split_once('_')?;
            let (rest, kind) = rest.rsplit_once('_')?;
            let (name, group) = rest.rsplit_once('_')?;
            let name = name.replace("__", ":");
            let whole = !name.is_empty() && !kind.is_empty();
            whole.then(|| Self::new(group, kind, namespace, &name))
        };
        parse().ok_or_else(|| InvalidInventoryId(text.into()))
    }
}

/// `Kind/namespace/name`, or `Kind/name` when cluster-scoped.
impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{}/{}", self.kind, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.kind, self.name),
        }
    }
}
