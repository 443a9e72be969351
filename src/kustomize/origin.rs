//! The annotations that `buildMetadata` asks for.

use serde_json::Value;

use super::error::Result;
use super::files;
use super::layer::Layer;
use super::object::Object;
use super::object_set::ObjectSet;
use crate::manifest::yaml::{Map, Node, Scalar};

pub const ORIGIN: &str = "config.kubernetes.io/origin";
pub const TRANSFORMATIONS: &str = "alpha.config.kubernetes.io/transformations";

/// Where an object or a step came from, as YAML.
pub struct Origin(String);

pub fn is_wanted(layer: &Layer<'_>, option: &str) -> bool {
    layer.top.spec.build_metadata.iter().any(|wanted| wanted == option)
}

/// Any option turns tracking on. What was not asked for is removed at the end.
fn is_tracked(layer: &Layer<'_>) -> bool {
    !layer.top.spec.build_metadata.is_empty()
}

/// Leaves out the empty values.
fn map(entries: &[(&str, Node)]) -> Node {
    let has_value = |(_, value): &&(&str, Node)| !value.text().is_empty() || !value.entries().is_empty();
    let entries = entries.iter().filter(has_value).map(|(key, value)| (Scalar::plain(*key), value.clone()));
    Node::Map(Map::new(entries.collect(), false))
}

fn text(text: &str) -> Node {
    Node::from_value(&Value::from(text))
}

impl Origin {
    pub fn of_file(layer: &Layer<'_>, reference: &str) -> Option<Self> {
        is_tracked(layer)
            .then(|| Self(map(&[("path", text(&files::join(&layer.route, reference)))]).to_text_as_written()))
    }

    /// For a field of the kustomization, which kustomize treats as a plugin of this kind.
    pub fn of_builtin(layer: &Layer<'_>, kind: &str) -> Option<Self> {
        is_tracked(layer).then(|| Self::of_step(&files::join(&layer.route, layer.file.name), [kind, "", ""]))
    }

    pub fn of_plugin(layer: &Layer<'_>, plugin: &Object) -> Result<Option<Self>> {
        let Some(own) = plugin.annotation(ORIGIN) else { return Ok(None) };
        let (own, id) = (layer.session.parse_settings(own.as_bytes())?, plugin.id());
        Ok(Some(Self::of_step(
            own["path"].as_str().unwrap_or_default(),
            [&id.gvk.kind, &id.name, &id.namespace],
        )))
    }

    fn of_step(file: &str, [kind, name, namespace]: [&str; 3]) -> Self {
        let by = [("apiVersion", "builtin"), ("kind", kind), ("name", name), ("namespace", namespace)];
        let by = map(&by.map(|(key, value)| (key, text(value))));
        Self(map(&[("configuredIn", text(file)), ("configuredBy", by)]).to_text_as_written())
    }

    pub fn mark(&self, object: &mut Object) -> Result<()> {
        object.set_annotation(ORIGIN, &self.0)
    }

    /// A transformer is listed on every object, and becomes the origin of those that lost theirs.
    pub fn record_transformer(&self, layer: &Layer<'_>, objects: &mut ObjectSet) -> Result<()> {
        if !is_wanted(layer, "transformerAnnotations") {
            let mut slots = objects.take_edited();
            slots.retain(|&slot| objects.get(slot).annotation(ORIGIN).is_none());
            return slots.into_iter().try_for_each(|slot| objects.edit(slot, |object| self.mark(object)));
        }
        let item = format!("- {}\n", self.0.trim_end().replace('\n', "\n  "));
        objects.edit_all(|object| {
            if object.annotation(ORIGIN).is_none() {
                return self.mark(object);
            }
            layer.budget().add(item.len())?;
            object.update_annotations(|annotations| {
                let list = annotations.entry(TRANSFORMATIONS.into()).or_default();
                *list = [list.as_str(), &item].concat().into();
            })
        })
    }
}
