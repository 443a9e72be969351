//! The annotations that `buildMetadata` asks for.

use serde_json::Value;

use super::error::{Result, without_credentials};
use super::files;
use super::id::or;
use super::layer::Layer;
use super::object::Object;
use super::object_set::ObjectSet;
use super::remote::RemoteBase;
use crate::manifest::yaml::{Map, Node, Scalar};

pub const ORIGIN: &str = "config.kubernetes.io/origin";
pub const TRANSFORMATIONS: &str = "alpha.config.kubernetes.io/transformations";

/// Where an object or a step came from, as YAML.
pub struct Origin(String);

/// The way to a file from the top, or from the last remote base, as the kustomizations spell it.
#[derive(Clone, Default)]
pub struct Route {
    path: String,
    repository: String,
    git_ref: String,
}

impl Route {
    pub fn join(&self, reference: &str) -> Self {
        let Some(base) = RemoteBase::parse(reference) else {
            return Self { path: files::join(&self.path, &without_credentials(reference)), ..self.clone() };
        };
        // kustomize lets its placeholder for the clone's folder show.
        let path = or(&base.dir, "notCloned").into();
        Self { path, repository: without_credentials(&base.url), git_ref: base.git_ref }
    }
}

pub fn is_wanted(layer: &Layer<'_>, option: &str) -> bool {
    layer.top.spec.build_metadata.iter().any(|wanted| wanted == option)
}

/// Any option turns tracking on. What was not asked for is removed at the end.
pub fn is_tracked(layer: &Layer<'_>) -> bool {
    !layer.top.spec.build_metadata.is_empty()
}

/// Whether an edit copied an object's annotations elsewhere, where no list of transformers is removed.
pub fn has_escaped(layer: &Layer<'_>, objects: &ObjectSet) -> bool {
    fn count(node: &Node) -> usize {
        usize::from(node.get(ORIGIN).is_some()) + node.children().map(count).sum::<usize>()
    }
    let has_copy = |object: &Object| count(object.node()) > usize::from(object.annotation(ORIGIN).is_some());
    is_tracked(layer)
        && !is_wanted(layer, "transformerAnnotations")
        && objects.iter().any(|(_, object)| has_copy(object))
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
        let Route { path, repository, git_ref } = is_tracked(layer).then(|| layer.route.join(reference))?;
        let entries = [("path", text(&path)), ("repo", text(&repository)), ("ref", text(&git_ref))];
        Some(Self(map(&entries).to_text_as_written()))
    }

    /// For a field of the kustomization, which kustomize treats as a plugin of this kind.
    pub fn of_builtin(layer: &Layer<'_>, kind: &str) -> Option<Self> {
        is_tracked(layer).then(|| Self::of_step(&layer.route.join(layer.file.name), [kind, "", ""]))
    }

    pub fn of_plugin(layer: &Layer<'_>, plugin: &Object) -> Result<Option<Self>> {
        let Some(own) = plugin.annotation(ORIGIN) else { return Ok(None) };
        let (own, id) = (layer.session.parse_settings(own.as_bytes())?, plugin.id());
        let [path, repository, git_ref] =
            ["path", "repo", "ref"].map(|key| own[key].as_str().unwrap_or_default().into());
        Ok(Some(Self::of_step(&Route { path, repository, git_ref }, [&id.gvk.kind, &id.name, &id.namespace])))
    }

    fn of_step(file: &Route, [kind, name, namespace]: [&str; 3]) -> Self {
        let by = [("apiVersion", "builtin"), ("kind", kind), ("name", name), ("namespace", namespace)];
        let by = map(&by.map(|(key, value)| (key, text(value))));
        Self(
            map(&[
                ("repo", text(&file.repository)),
                ("ref", text(&file.git_ref)),
                ("configuredIn", text(&file.path)),
                ("configuredBy", by),
            ])
            .to_text_as_written(),
        )
    }

    pub fn mark(&self, object: &mut Object) -> Result<()> {
        object.set_annotation(ORIGIN, &self.0)
    }

    /// Makes every annotation a string, and this the origin if there is none. Tells whether it now is.
    fn touch(&self, object: &mut Object) -> Result<bool> {
        let is_new = object.annotation(ORIGIN).is_none();
        object.update_annotations(|annotations| {
            _ = annotations.entry(ORIGIN.into()).or_insert_with(|| self.0.as_str().into())
        })?;
        Ok(is_new)
    }

    /// A transformer is listed on every object, and becomes the origin of those that lost theirs.
    pub fn record_transformer(&self, layer: &Layer<'_>, objects: &mut ObjectSet) -> Result<()> {
        // The lists cost objects times steps. If nobody will see them, only their side effects count.
        if !is_wanted(layer, "transformerAnnotations") && !layer.session.shows_transformers.get() {
            let mut slots = objects.take_edited();
            slots.sort_unstable();
            slots.dedup();
            for slot in slots {
                objects.edit(slot, |object| self.touch(object).map(drop))?;
            }
            objects.take_edited();
            return Ok(());
        }
        let item = format!("- {}\n", self.0.trim_end().replace('\n', "\n  "));
        objects.edit_all(|object| {
            if self.touch(object)? {
                return Ok(());
            }
            layer.budget().add(item.len())?;
            object.update_annotations(|annotations| {
                let list = annotations.entry(TRANSFORMATIONS.into()).or_default();
                *list = [list.as_str(), &item].concat().into();
            })
        })
    }
}
