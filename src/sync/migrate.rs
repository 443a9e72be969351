//! An apply can fail for good while an object's managed fields name an API version that is no longer
//! served, because the server converts the object to each version that they name.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Target;
use crate::cluster::{Error, Key, Kind, Patch};
use crate::manifest::split_api_version;

/// Moves such entries to the version of `kind`. False if there are none.
pub async fn migrate(target: &Target<'_>, kind: &Kind, key: &Key, live: &Value) -> Result<bool, Error> {
    let (metadata, since, current) = (&live["metadata"], Instant::now(), kind.api_version());
    let mut operations = Vec::new();
    for (index, entry) in metadata["managedFields"].as_array().into_iter().flatten().enumerate() {
        let Some(other) = entry["apiVersion"].as_str().filter(|it| *it != current) else { continue };
        let (group, version) = split_api_version(other);
        if !target.cluster.discovery.serves(group, &kind.name, version, since).await? {
            let path = format!("/metadata/managedFields/{index}/apiVersion");
            operations.push(json!({"op": "replace", "path": path, "value": current}));
        }
    }
    if operations.is_empty() {
        return Ok(false);
    }
    operations.push(
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]}),
    );
    let (patch, manager) = (operations.into(), target.owner.dialect.field_manager);
    target.cluster.client.patch(kind, key, manager, Patch::Json(&patch)).await.map(|IgnoredAny| true)
}
