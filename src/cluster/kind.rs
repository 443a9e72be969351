//! Where a kind and its objects are served.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Error;
use crate::manifest::ObjectId;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A kind at one API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub name: String,
    pub plural: String,
    pub namespaced: bool,
    pub watchable: bool,
}

/// An object within its kind. The namespace is empty when it is cluster-scoped.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Kind {
    pub fn namespaced<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self {
            group: K::group(&()).into(),
            version: K::version(&()).into(),
            name: K::kind(&()).into(),
            plural: K::plural(&()).into(),
            namespaced: true,
            watchable: true,
        }
    }

    pub fn custom_resource_definition() -> Self {
        use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
        Self { namespaced: false, ..Self::namespaced::<CustomResourceDefinition>() }
    }

    /// The key of the CRD that defines this kind.
    pub fn definition(&self) -> Key {
        Key::new("", &format!("{}.{}", self.plural, self.group))
    }

    pub fn api_version(&self) -> String {
        kube::core::GroupVersion::gv(&self.group, &self.version).api_version()
    }

    /// Drops the namespace of a cluster-scoped object, as the server does.
    pub fn key(&self, namespace: &str, name: &str) -> Key {
        Key::new(if self.namespaced { namespace } else { "" }, name)
    }

    pub fn id(&self, key: &Key) -> ObjectId {
        ObjectId::new(&self.group, &self.name, &key.namespace, &key.name)
    }

    /// False for a key that no object of this kind can have.
    pub fn can_hold(&self, key: &Key) -> bool {
        self.object_path(key).is_ok()
    }

    /// An empty namespace means all.
    pub(super) fn collection_path(&self, namespace: &str) -> Result<String, Error> {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope =
            if namespace.is_empty() { String::new() } else { format!("namespaces/{}/", segment(namespace)?) };
        Ok(format!("/{root}/{}/{scope}{}", self.api_version(), self.plural))
    }

    pub(super) fn object_path(&self, key: &Key) -> Result<String, Error> {
        if self.namespaced && key.namespace.is_empty() {
            return Err(Error::InvalidName(String::new()));
        }
        Ok(format!("{}/{}", self.collection_path(&key.namespace)?, segment(&key.name)?))
    }
}

pub(super) fn escape(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

/// The server routes on the decoded path, so escaping alone would let a name reach a subresource,
/// and an empty one the whole collection.
fn segment(name: &str) -> Result<impl fmt::Display, Error> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        return Err(Error::InvalidName(name.into()));
    }
    Ok(escape(name))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn a_name_stays_one_path_segment() {
        let pods = Kind::namespaced::<Pod>();
        let path = pods.object_path(&Key::new("apps", "a?dryRun=#b")).unwrap();
        assert_eq!(path, "/api/v1/namespaces/apps/pods/a%3FdryRun%3D%23b");
        for (namespace, name) in [("apps", ""), ("apps", ".."), ("apps", "a/exec"), ("a/b", "c"), ("", "c")] {
            assert!(pods.object_path(&Key::new(namespace, name)).is_err(), "{namespace} {name}");
        }
    }
}
