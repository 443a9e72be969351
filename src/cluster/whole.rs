//! An object kept whole, as the text it came in. For the controllers' own kinds and their sources.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Error, Kind, View};

/// Decoded only when used, so one object that does not fit its type stops no other.
#[derive(Debug)]
pub struct Whole {
    pub metadata: Metadata,
    json: Box<RawValue>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<String>,
}

impl Whole {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_str(self.json.get())
    }

    /// Decodes the status alone, whatever the spec holds. An absent one is the default.
    pub fn status<T: DeserializeOwned + Default>(&self) -> Result<T, serde_json::Error> {
        #[derive(Deserialize)]
        struct WithStatus<T> {
            status: Option<T>,
        }
        Ok(self.decode::<WithStatus<T>>()?.status.unwrap_or_default())
    }
}

impl View for Whole {
    fn of(_: &Kind, json: Box<RawValue>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct WithMetadata {
            metadata: Metadata,
        }
        let WithMetadata { metadata } = serde_json::from_str(json.get())?;
        Ok(Self { metadata, json })
    }

    fn version(&self) -> Option<u64> {
        self.metadata.resource_version.parse().ok()
    }
}
