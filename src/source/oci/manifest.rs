//! The parts of image manifests and indexes that a pull needs.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use super::Error;
use crate::source::Digest;

pub(super) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(super) const ANY_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";

/// A manifest, or an index of them.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    #[serde(deserialize_with = "or_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub(super) layers: Vec<Descriptor>,
    #[serde(deserialize_with = "or_default")]
    pub(super) manifests: Vec<Descriptor>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub(super) media_type: String,
    #[serde(deserialize_with = "parsed")]
    pub(super) digest: Digest,
    pub(super) size: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) annotations: BTreeMap<String, String>,
    platform: Option<Platform>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

impl Manifest {
    /// The first of this media type, or of all.
    pub fn layer(&self, media_type: Option<&str>) -> Result<&Descriptor, Error> {
        let first = self.layers.first().ok_or(Error::NoLayers)?;
        let Some(wanted) = media_type else { return Ok(first) };
        self.layers
            .iter()
            .find(|layer| layer.media_type == wanted)
            .ok_or_else(|| Error::NoSuchLayer(wanted.into()))
    }

    /// The manifest that an index stands for. Flux and Config Sync take that of linux/amd64 on any machine.
    pub(super) fn child(&self) -> Result<Option<Digest>, Error> {
        if self.manifests.is_empty() {
            return Ok(None);
        }
        let is_usual = |platform: &Platform| platform.os == "linux" && platform.architecture == "amd64";
        let child = self.manifests.iter().find(|child| child.platform.as_ref().is_none_or(is_usual));
        Ok(Some(child.ok_or(Error::NoPlatform)?.digest.clone()))
    }
}

/// Go writes an empty list or map as null.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

fn parsed<'de, D: Deserializer<'de>>(from: D) -> Result<Digest, D::Error> {
    String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entry(digit: &str, fields: Value) -> Value {
        let mut entry = fields;
        (entry["digest"], entry["size"]) = (format!("sha256:{}", digit.repeat(64)).into(), 1.into());
        entry
    }

    fn manifest(json: Value) -> Manifest {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn the_first_layer_of_the_wanted_type_is_taken_and_no_other_will_do() {
        let layers =
            [("1", "a"), ("2", "b"), ("3", "b")].map(|(digit, of)| entry(digit, json!({"mediaType": of})));
        let three = manifest(json!({"layers": layers, "annotations": null}));
        assert!(three.layer(None).unwrap().digest.to_string().ends_with('1'));
        assert!(three.layer(Some("b")).unwrap().digest.to_string().ends_with('2'));
        assert!(matches!(three.layer(Some("c")), Err(Error::NoSuchLayer(_))));
        assert!(matches!(manifest(json!({"layers": null})).layer(None), Err(Error::NoLayers)));
    }

    #[test]
    fn an_index_stands_for_its_manifest_of_the_usual_platform() {
        let on = |digit, cpu| entry(digit, json!({"platform": {"os": "linux", "architecture": cpu}}));
        let child = |entries: Value| manifest(json!({"manifests": entries})).child();
        assert!(
            child(json!([on("1", "arm64"), on("2", "amd64")])).unwrap().unwrap().to_string().ends_with('2')
        );
        assert!(child(json!([entry("3", json!({}))])).unwrap().is_some());
        assert!(matches!(child(json!([on("1", "arm64")])), Err(Error::NoPlatform)));
    }
}
