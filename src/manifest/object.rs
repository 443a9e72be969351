//! An object ready to be sent to an API server.

use bytes::Bytes;
use serde_json::Value;

use super::{ObjectId, split_api_version};

/// Held as compact JSON, which is several times smaller than a tree and is what gets sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// As the manifest spells it: a cluster-scoped object may carry a namespace here.
    pub id: ObjectId,
    pub version: String,
    pub json: Bytes,
    /// Equal for equal `json`.
    pub hash: ShortHash,
}

pub type ShortHash = [u8; 16];

pub fn short_hash(bytes: &[u8]) -> ShortHash {
    let hash = blake3::hash(bytes);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} is missing or is not a string")]
pub struct IncompleteObject {
    pub field: &'static str,
}

impl Object {
    pub fn new(value: &Value) -> Result<Self, IncompleteObject> {
        fn required<'a>(value: &'a Value, field: &'static str) -> Result<&'a str, IncompleteObject> {
            value.as_str().filter(|text| !text.is_empty()).ok_or(IncompleteObject { field })
        }
        let (group, version) = split_api_version(required(&value["apiVersion"], "apiVersion")?);
        let kind = required(&value["kind"], "kind")?;
        let name = required(&value["metadata"]["name"], "metadata.name")?;
        let namespace = value["metadata"]["namespace"].as_str().unwrap_or_default();
        let json = Bytes::from(value.to_string().into_bytes().into_boxed_slice());
        let hash = short_hash(&json);
        Ok(Self { id: ObjectId::new(group, kind, namespace, name), version: version.into(), json, hash })
    }

    pub fn to_value(&self) -> Value {
        // Only nesting deeper than serde_json allows can fail here.
        serde_json::from_slice(&self.json).unwrap_or_default()
    }
}
