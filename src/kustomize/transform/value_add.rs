//! `ValueAddTransformer`: writes one value, by default the directory's name, into fields and paths.

use serde::Deserialize;

use super::namespace::Move;
use crate::kustomize::decode::Mode;
use crate::kustomize::error::{Locate, Result, invalid};
use crate::kustomize::id::or;
use crate::kustomize::layer::Layer;
use crate::kustomize::object_set::ObjectSet;
use crate::kustomize::path::{self, Step};
use crate::kustomize::selector::Selector;
use crate::kustomize::{edit, files, spec};
use crate::manifest::yaml::Node;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    value: String,
    targets: Vec<Target>,
    target_file_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Target {
    selector: spec::Selector,
    field_path: String,
    /// Counted from 1. With 0, the value replaces the field.
    file_path_position: i64,
}

pub fn run(layer: &Layer<'_>, mut settings: Settings, objects: &mut ObjectSet) -> Result<()> {
    if !settings.target_file_path.is_empty() {
        settings
            .targets
            .extend(layer.read_settings::<Settings>(&settings.target_file_path, Mode::Lenient)?.targets);
    }
    if settings.targets.is_empty() {
        return Err(invalid("`targets` is missing"));
    }
    let value = or(settings.value.trim(), layer.dir.rsplit('/').next().unwrap_or_default());
    for target in &settings.targets {
        let (Ok(position), false) =
            (usize::try_from(target.file_path_position), target.field_path.is_empty())
        else {
            return Err(invalid(
                "a target needs a `fieldPath`, and a `filePathPosition` that is not negative",
            ));
        };
        let names = path::split(&target.field_path, '/');
        let steps: Vec<_> = names
            .iter()
            .map(|name| name.trim())
            .filter(|name| !name.is_empty())
            .map(Step::parse)
            .collect::<Result<_>>()?;
        layer.budget().nest(steps.len())?;
        for slot in Selector::new(&target.selector)?.patch_targets(objects) {
            layer.budget().add(value.len())?;
            objects.edit(slot, |object| match target.field_path.as_str() {
                "metadata/namespace" => Move::new(value, &[]).apply(object),
                field => write(object.node_mut(), &steps, value, position).at(|| field),
            })?;
        }
    }
    Ok(())
}

fn write(node: &mut Node, steps: &[Step<'_>], value: &str, position: usize) -> Result<()> {
    let Some((&step, rest)) = steps.split_first() else {
        let text = position
            .checked_sub(1)
            .map_or_else(|| value.into(), |index| insert_part(node.text(), index, value));
        return edit::set_scalar(node, Node::untagged(text));
    };
    if path::child_index(node, step)?.is_none() {
        match (&mut *node, step) {
            (Node::Map(map), Step::Key(key)) => {
                map.insert(key, path::blank_for(rest.first().copied(), &Node::null()))
            }
            (Node::Seq(seq), Step::Where(key, text)) => seq.items_mut().push(path::item_where(key, text)),
            _ => {}
        }
    }
    match path::child_index(node, step)?.and_then(|index| path::at_mut(node, &[index])) {
        Some(child) => write(child, rest, value, position),
        None => Ok(()),
    }
}

fn insert_part(file_path: &str, index: usize, part: &str) -> String {
    let root = if file_path.starts_with('/') { "/" } else { "" };
    let mut parts: Vec<_> = file_path[root.len()..].split('/').collect();
    parts.insert(index.min(parts.len()), part);
    [root, &files::join("", &parts.join("/"))].concat()
}
