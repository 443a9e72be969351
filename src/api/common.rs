//! Parts that several kinds share.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// An instant in whole seconds, as the API server stores it, so that a status read back equals the
/// one written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(Timestamp);

impl Time {
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    /// `None` once it has passed.
    pub fn until(self, now: Timestamp) -> Option<std::time::Duration> {
        self.0.duration_since(now).try_into().ok()
    }
}

impl From<Timestamp> for Time {
    fn from(instant: Timestamp) -> Self {
        Self(Timestamp::from_second(instant.as_second()).unwrap_or(instant))
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LocalReference {
    pub name: String,
}

/// A gzipped tar archive of a source's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    /// Where to download it.
    pub url: String,
    /// What it was made from, such as `main@sha1:<commit>`.
    pub revision: String,
    /// The hash of the compressed bytes, as `<algorithm>:<hex>`.
    #[schemars(pattern(r"^[a-z0-9]+(?:[.+_-][a-z0-9]+)*:[a-zA-Z0-9=_-]+$"))]
    pub digest: String,
    /// Its place in the storage folder.
    pub path: String,
    pub last_update_time: Time,
    /// The compressed size in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<i64>,
    /// Facts from the origin, such as OCI annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

pub(super) fn is_false(value: &bool) -> bool {
    !value
}
