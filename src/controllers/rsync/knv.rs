//! Config Sync's error codes.

use serde_json::Value;

use crate::api::rsync::{ErrorResource, GroupVersionKind, SyncError};
use crate::controllers::config_sync::conditions::{self, ACTUATION_FAILED, spelt};
use crate::manifest::{Object, ObjectId};
use crate::redact;

pub const SOURCE_PATH: &str = "configmanagement.gke.io/source-path";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Code {
    MisplacedSelector = 1004,
    BadManagement = 1005,
    ReservedAnnotation = 1010,
    ReservedLabel = 1011,
    UnknownSelector = 1013,
    BadSelector = 1014,
    UnknownKind = 1021,
    Duplicate = 1029,
    HierarchicalKind = 1032,
    ReservedNamespace = 1034,
    ReservedDefinition = 1043,
    ServerField = 1045,
    DefinitionInUse = 1047,
    NamespaceOfClusterObject = 1052,
    NotText = 1054,
    UnmanagedNamespace = 1056,
    OutOfScope = 1058,
    Conflict = 1060,
    TwoClusterSelectors = 1066,
    Kustomize = 1068,
    ManagesItself = 1069,
    TooManyObjects = 1070,
    BadFile = 2001,
    Request = 2002,
    Fetch = 2004,
    Fight = 2005,
    LikelyMistake = 2006,
    Actuation = ACTUATION_FAILED,
}

impl Code {
    pub fn saying(self, text: impl std::fmt::Display) -> SyncError {
        conditions::error(self as u16, &redact::outgoing(&text.to_string()))
    }

    /// The version and the file are left out where they are not known.
    pub fn about(self, id: &ObjectId, version: &str, file: &str, text: &str) -> SyncError {
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let gvk =
            GroupVersionKind { group: id.group.clone(), version: version.into(), kind: id.kind.clone() };
        let resource = ErrorResource {
            gvk: Some(gvk),
            namespace: given(&id.namespace),
            name: given(&id.name),
            source_path: given(file),
        };
        let text = if file.is_empty() { text.into() } else { format!("{text}\n\nsource: {file}") };
        SyncError { error_resources: vec![resource], ..self.saying(text) }
    }

    /// For an object that has been given its marks.
    pub fn about_declared(self, object: &Object, verdict: &str, cause: &str) -> SyncError {
        let file: Value = object.to_value()["metadata"]["annotations"][SOURCE_PATH].take();
        let text = format!("{verdict} {}: {cause}", spelt(&object.id));
        self.about(&object.id, &object.version, file.as_str().unwrap_or_default(), &text)
    }

    /// The objects that errors of this code are about.
    pub fn subjects(self, errors: &[SyncError]) -> impl Iterator<Item = ObjectId> {
        let of_code = errors.iter().filter(move |error| error.code.parse() == Ok(self as u16));
        of_code.flat_map(|error| &error.error_resources).filter_map(|it| {
            let (gvk, namespace) = (it.gvk.as_ref()?, it.namespace.as_deref().unwrap_or_default());
            Some(ObjectId::new(&gvk.group, &gvk.kind, namespace, it.name.as_ref()?))
        })
    }
}
