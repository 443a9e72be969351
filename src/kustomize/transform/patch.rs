//! Reads patches, finds their targets and applies them.

use super::json_patch::JsonPatch;
use super::merge;
use crate::kustomize::error::{Locate, Result, invalid};
use crate::kustomize::layer::Layer;
use crate::kustomize::object::{
    ALLOW_KIND_CHANGE, ALLOW_NAME_CHANGE, ENABLED, INTERNAL, LEGACY_INTERNAL, Object,
};
use crate::kustomize::object_set::{ObjectSet, Slot};
use crate::kustomize::selector::Selector;
use crate::kustomize::{edit, nearest, spec};
use crate::manifest::yaml::Node;

/// An entry of `patches`, which holds either kind of patch.
pub fn run(layer: &Layer<'_>, entry: &spec::Patch, objects: &mut ObjectSet) -> Result<()> {
    with_text(layer, entry.patch.trim(), &entry.path, |text| {
        let selector = entry.target.as_ref().map(Selector::new).transpose()?;
        let json = || layer.session.parse_json_or_yaml(text, b'[').and_then(JsonPatch::new);
        let run_json = |patch: JsonPatch, objects: &mut ObjectSet| {
            let selector = selector.as_ref().ok_or_else(|| invalid("a JSON patch needs a `target`"))?;
            apply_json(layer, &patch, selector, true, objects)
        };
        // A list with anything in it is never a strategic patch.
        if looks_like_list(text)
            && let Some(patch) = json().ok().filter(|patch| !patch.is_empty())
        {
            return run_json(patch, objects);
        }
        match layer.objects_in_text(text) {
            Ok(patches) => apply_strategic(layer, patches, entry, selector.as_ref(), objects),
            Err(not_strategic) => {
                let patch = json()
                    .map_err(|not_json| if looks_like_list(text) { not_json } else { not_strategic })?;
                run_json(patch, objects)
            }
        }
    })
}

fn looks_like_list(text: &[u8]) -> bool {
    let mut lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    matches!(
        lines.find(|line| !matches!(line, [] | [b'#', ..] | [b'-', b'-', b'-'])),
        Some([b'[' | b'-', ..])
    )
}

pub fn run_json6902(layer: &Layer<'_>, entry: &spec::Patch, objects: &mut ObjectSet) -> Result<()> {
    let target = entry.target.as_ref().filter(|target| !target.name.is_empty());
    let selector = Selector::new(target.ok_or_else(|| invalid("`target.name` is missing"))?)?;
    with_text(layer, &entry.patch, &entry.path, |text| {
        let patch = JsonPatch::new(layer.session.parse_json_or_yaml(text, b'[')?)?;
        if patch.is_empty() {
            return Err(invalid("the patch is empty"));
        }
        apply_json(layer, &patch, &selector, false, objects)
    })
}

/// `patchesStrategicMerge`: each entry is a path or inline YAML.
pub fn run_strategic(
    layer: &Layer<'_>,
    entries: &[String],
    inline: &str,
    objects: &mut ObjectSet,
) -> Result<()> {
    let mut patches = Vec::new();
    for entry in entries {
        let found = layer
            .inline_objects(entry)
            .and_then(|inline| inline.map_or_else(|| layer.objects_in_file(entry), Ok));
        patches.extend(found.at(|| if entry.contains('\n') { "inline YAML" } else { entry })?);
    }
    patches.extend(layer.objects_in_text(inline.as_bytes())?);
    if patches.is_empty() {
        return Err(invalid("the patches are empty"));
    }
    patches.into_iter().try_for_each(|patch| {
        let slot = own_target(&patch, objects)?;
        merge_into_each(layer, patch, &[slot], objects)
    })
}

fn with_text(
    layer: &Layer<'_>,
    inline: &str,
    path: &str,
    then: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    match (inline, path) {
        ("", "") => Err(invalid("`patch` or `path` is missing")),
        (_, "") => then(inline.as_bytes()),
        ("", _) => then(&layer.read(path)?).at(|| path),
        _ => Err(invalid("give either `patch` or `path`")),
    }
}

fn apply_json(
    layer: &Layer<'_>,
    patch: &JsonPatch,
    target: &Selector,
    remembers_id: bool,
    objects: &mut ObjectSet,
) -> Result<()> {
    target.patch_targets(objects).into_iter().try_for_each(|slot| {
        objects.edit(slot, |object| {
            if remembers_id {
                object.remember_id()?;
            }
            let internal = object.string_map_of_keys("annotations", |key| {
                key.starts_with(INTERNAL) || LEGACY_INTERNAL.contains(&key)
            });
            object.hidden_pairs.clear();
            patch.apply(object.node_mut(), layer.budget())?;
            object.update_annotations(|annotations| annotations.extend(internal))
        })
    })
}

fn apply_strategic(
    layer: &Layer<'_>,
    patches: Vec<Object>,
    entry: &spec::Patch,
    target: Option<&Selector>,
    objects: &mut ObjectSet,
) -> Result<()> {
    if target.is_some() && patches.len() > 1 {
        return Err(invalid("an entry with a `target` can hold only one patch"));
    }
    let permissions = [
        (ALLOW_NAME_CHANGE, entry.options.allow_name_change),
        (ALLOW_KIND_CHANGE, entry.options.allow_kind_change),
    ];
    for mut patch in patches {
        for (key, _) in permissions.iter().filter(|(_, is_given)| *is_given) {
            patch.edit(|patch| {
                patch.update_annotations(|annotations| _ = annotations.insert((*key).into(), ENABLED.into()))
            })?;
        }
        match target {
            Some(selector) => merge_into_each(layer, patch, &selector.patch_targets(objects), objects)?,
            None => objects.edit(own_target(&patch, objects)?, |object| merge_into(layer, &patch, object))?,
        }
    }
    Ok(())
}

/// The one object that has or had the patch's id.
fn own_target(patch: &Object, objects: &ObjectSet) -> Result<Slot> {
    let id = patch.original_id();
    objects.at_most_one(&objects.find_by_any_id(id))?.ok_or_else(|| nearest::no_match(id, objects))
}

/// On this path kustomize first turns the patch's labels and annotations into strings, null too.
fn merge_into_each(
    layer: &Layer<'_>,
    mut patch: Object,
    slots: &[Slot],
    objects: &mut ObjectSet,
) -> Result<()> {
    patch.edit(|patch| {
        patch.set_string_map("labels", &patch.string_map("labels"))?;
        patch.update_annotations(|_| {})
    })?;
    for &slot in slots {
        objects.edit(slot, |object| {
            let api_version = Node::untagged(edit::field_text(object.node(), "apiVersion"));
            patch.edit(|patch| edit::set_field(patch.node_mut(), "apiVersion", api_version))?;
            merge_into(layer, &patch, object)
        })?;
    }
    objects.check_unique()
}

fn merge_into(layer: &Layer<'_>, patch: &Object, object: &mut Object) -> Result<()> {
    let id = object.id().clone();
    let (may_rename, may_change_kind) =
        (patch.is_enabled(ALLOW_NAME_CHANGE), patch.is_enabled(ALLOW_KIND_CHANGE));
    if may_rename || may_change_kind {
        object.remember_id()?;
    }
    layer.budget().add_patch(patch.node())?;
    layer.session.schemas.borrow_mut().note_merge();
    merge::apply(object.node_mut(), patch.node(), &layer.session.schemas.borrow())?;
    if object.is_deleted() {
        return Ok(());
    }
    object.hidden_pairs.clear();
    object.follow_links_after(Some(patch.node()));
    if !may_change_kind {
        edit::set_field(object.node_mut(), "kind", Node::untagged(id.gvk.kind))?;
    }
    if !may_rename {
        object.set_name(&id.name)?;
    }
    object.set_namespace(&id.namespace)
}
