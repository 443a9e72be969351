//! Copies the value of one field to others.

use serde_json::Value;

use crate::kustomize::decode::{Mode, decode};
use crate::kustomize::error::{Cause, Locate, Result, invalid, unsupported};
use crate::kustomize::id::{Gvk, Id, or};
use crate::kustomize::layer::Layer;
use crate::kustomize::object::{Object, for_each_scalar};
use crate::kustomize::object_set::{Clue, ObjectSet, Slot};
use crate::kustomize::path::{self, Matcher};
use crate::kustomize::selector::Selector;
use crate::kustomize::spec::{FieldOptions, Replacement, Source, Target};
use crate::kustomize::{edit, go_json};
use crate::manifest::yaml::{self, Comments, Dialect, Node, Style};

const DEFAULT_FIELD: &str = "metadata.name";

pub fn run(layer: &Layer<'_>, entries: &[Replacement], objects: &mut ObjectSet) -> Result<()> {
    for (index, entry) in entries.iter().enumerate() {
        run_entry(layer, entry, objects).at(|| format!("entry {index}"))?;
    }
    Ok(())
}

fn run_entry(layer: &Layer<'_>, entry: &Replacement, objects: &mut ObjectSet) -> Result<()> {
    if entry.path.is_empty() {
        return apply(layer, entry, objects);
    }
    if entry.source.is_some() || entry.targets.as_ref().is_some_and(|targets| !targets.is_empty()) {
        return Err(invalid("give either `path` or `source` and `targets`"));
    }
    let value = layer.read_value(&entry.path)?;
    let value = if value.is_array() { value } else { Value::Array(vec![value]) };
    let entries: Vec<Replacement> = decode(&value, Mode::Lenient).at(|| &entry.path)?;
    entries.iter().try_for_each(|entry| apply(layer, entry, objects)).at(|| &entry.path)
}

fn apply(layer: &Layer<'_>, entry: &Replacement, objects: &mut ObjectSet) -> Result<()> {
    let targets = entry.targets.as_ref().ok_or_else(|| invalid("`targets` is missing"))?;
    let (mut value, source) = match (&entry.source, &entry.source_value) {
        (Some(source), None) => {
            let slot = find_source(source, objects).at(|| "source")?;
            (read_source(source, objects.get(slot)).at(|| objects.get(slot))?, Some((source, slot)))
        }
        (None, Some(text)) => (Node::untagged(text), None),
        _ => return Err(invalid("give either `source` or `sourceValue`")),
    };
    for target in targets {
        let paths =
            if target.field_paths.is_empty() { &[DEFAULT_FIELD.into()][..] } else { &target.field_paths };
        for slot in find_targets(target, objects)? {
            for field in paths {
                objects.edit(slot, |object| {
                    write(layer, object.node_mut(), &path::split_dotted(field), &value, &target.options)
                        .at(|| field)?;
                    object.follow_links();
                    Ok(())
                })?;
                // kustomize holds the source field itself, so later targets see an edit of it.
                if let Some((source, _)) =
                    source.filter(|(source, own)| *own == slot && source.options.delimiter.is_empty())
                {
                    value = read_source(source, objects.get(slot)).unwrap_or(value);
                }
            }
        }
    }
    Ok(())
}

fn find_source(source: &Source, objects: &ObjectSet) -> Result<Slot> {
    let gvk = Gvk::new(&source.group, &source.version, &source.kind);
    let [name, namespace, kind] = [&source.name, &source.namespace, &source.kind]
        .map(|text| Some(text.as_str()).filter(|text| !text.is_empty()));
    let is_source = |id: &Id| {
        name.is_none_or(|name| id.name == name)
            && namespace.is_none_or(|namespace| or(&id.namespace, "default") == namespace)
            && id.gvk.matches(&gvk)
    };
    let clues: Vec<_> = Clue::for_name(name, namespace).into_iter().chain(kind.map(Clue::Kind)).collect();
    let slots = objects.find(&clues, |object| object.all_ids().any(is_source));
    objects
        .at_most_one(&slots)?
        .ok_or_else(|| invalid(format!("no object matches {}/{}", kind.unwrap_or("*"), name.unwrap_or("*"))))
}

fn read_source(source: &Source, object: &Object) -> Result<Node> {
    let field = or(&source.field_path, DEFAULT_FIELD);
    let value = path::lookup(object.node(), &path::split_dotted(field))
        .at(|| field)?
        .filter(|value| !value.is_empty());
    let mut value =
        value.ok_or_else(|| invalid(format!("the source field {field} is missing or empty")))?.clone();
    for_each_scalar(&mut value, &mut |scalar| scalar.link = 0);
    let FieldOptions { delimiter, index, .. } = &source.options;
    if !delimiter.is_empty() {
        let Node::Scalar(scalar) = &mut value else {
            return Err(edit::expected("a scalar to split", &value));
        };
        let part =
            usize::try_from(*index).ok().and_then(|index| scalar.text.split(delimiter.as_str()).nth(index));
        scalar.text = part.ok_or_else(|| invalid(format!("{field} has no part {index}")))?.into();
    }
    Ok(value)
}

fn find_targets(target: &Target, objects: &ObjectSet) -> Result<Vec<Slot>> {
    let selector = Selector::new(target.select.as_ref().ok_or_else(|| invalid("a target has no `select`"))?)?;
    let rejected: Vec<_> = target.reject.iter().map(Selector::new).collect::<Result<_>>()?;
    Ok(selector.replacement_targets(objects, &rejected))
}

fn write(
    layer: &Layer<'_>,
    root: &mut Node,
    steps: &[String],
    value: &Node,
    options: &FieldOptions,
) -> Result<()> {
    layer.budget().nest(steps.len())?;
    if let Ok(Some((Node::Scalar(string), position, rest @ [_, ..]))) = path::descend(root, steps) {
        match (
            write_in_string(layer, &string.text, rest, value, options.create),
            path::at_mut(root, &position),
        ) {
            (Ok(text), Some(Node::Scalar(string))) => {
                string.text = text.into();
                return Ok(());
            }
            (Err(error), _) if matches!(error.cause(), Cause::Unsupported(_) | Cause::Limit { .. }) => {
                return Err(error);
            }
            // kustomize tries again the ordinary way, which either fails or changes nothing.
            _ => {}
        }
    }
    write_fields(layer, root, steps, value, options)
}

fn write_fields(
    layer: &Layer<'_>,
    root: &mut Node,
    steps: &[String],
    value: &Node,
    options: &FieldOptions,
) -> Result<()> {
    let matches = Matcher::run(root, steps, options.create.then_some(value))?;
    if matches.found.is_empty() && matches.strings.is_empty() {
        return Err(invalid(if options.create {
            "the field cannot be created"
        } else {
            "there is no such field"
        }));
    }
    // After `*` or a pattern, kustomize edits a copy of what a string holds and throws it away.
    for (string, left) in &matches.strings {
        let mut copy =
            yaml::parse_first(string.text().as_bytes(), Dialect::Resource, layer.budget().limits.yaml)?;
        let found =
            Matcher::run(&mut copy, &steps[steps.len() - left..], options.create.then_some(value))?.found;
        let is_written_null = string.is_null() && !string.text().is_empty();
        if found.is_empty() && matches.found.is_empty() && !(options.create && is_written_null) {
            return Err(invalid("there is no such field"));
        }
    }
    for position in &matches.found {
        let Some(field) = path::at_mut(root, position) else { continue };
        set(field, value, options)?;
        layer.budget().add_node(field, position.len())?;
    }
    Ok(())
}

/// A scalar keeps its type, and only its text changes.
fn set(field: &mut Node, value: &Node, options: &FieldOptions) -> Result<()> {
    match (&mut *field, options.delimiter.as_str()) {
        (Node::Scalar(scalar), "") => scalar.text = value.text().into(),
        (Node::Scalar(scalar), delimiter) => {
            let mut parts: Vec<_> = scalar.text.split(delimiter).collect();
            match usize::try_from(options.index) {
                Err(_) => parts.insert(0, value.text()),
                Ok(index) if index >= parts.len() => parts.push(value.text()),
                Ok(index) => parts[index] = value.text(),
            }
            scalar.text = parts.join(delimiter).into();
        }
        (_, "") => *field = value.clone(),
        _ => return Err(edit::expected("a scalar to split", field)),
    }
    Ok(())
}

/// Edits the JSON or YAML that a string holds, and returns the new text.
fn write_in_string(
    layer: &Layer<'_>,
    text: &str,
    steps: &[String],
    value: &Node,
    create: bool,
) -> Result<String> {
    if text.contains("\n---") {
        return Err(unsupported("a replacement inside YAML text that has several documents"));
    }
    let mut document = yaml::parse_first(text.as_bytes(), Dialect::Resource, layer.budget().limits.yaml)?;
    if create && document.is_null() && !text.trim().is_empty() {
        return Ok(text.into());
    }
    let is_json = text.trim_start().starts_with(['{', '[']);
    let comments = Comments::of(text);
    let unprintable = || {
        unsupported(
            "a replacement inside YAML text that has anchors, tags, folded scalars or a loose comment",
        )
    };
    if !is_json && has_unprintable_syntax(text, &mut document, &comments) {
        return Err(unprintable());
    }
    // Comments are tied to places, which only a change to one line of text is sure to keep.
    if !is_json && !comments.is_empty() {
        let mut copy = document.clone();
        let found = Matcher::run(&mut copy, steps, create.then_some(value))?.found;
        let is_scalar = |position: &Vec<usize>| matches!(path::at(&copy, position), Some(Node::Scalar(_)));
        if !found.iter().all(is_scalar) || value.text().contains('\n') {
            return Err(unsupported("a replacement of more than a line inside YAML text that has comments"));
        }
    }
    let mut options = FieldOptions::default();
    options.create = create;
    write_fields(layer, &mut document, steps, value, &options)?;
    let written = match is_json {
        true if text.contains('\n') && text.contains("  ") => {
            go_json::indented(&document.to_value(Dialect::Resource)?)
        }
        true => go_json::compact(&document.to_value(Dialect::Resource)?),
        false => document.to_text_with(&comments).trim().into(),
    };
    Ok(written)
}

/// kustomize keeps these when it prints the text again, and the tree does not. A marker that is in
/// the text more often than in the tree's scalars must be syntax.
fn has_unprintable_syntax(text: &str, document: &mut Node, comments: &Comments<'_>) -> bool {
    let markers = |text: &str| text.matches(['#', '&', '!']).count();
    let mut has_lossy_style = false;
    for_each_scalar(document, &mut |scalar| {
        has_lossy_style |= scalar.style == Style::Folded
            || (scalar.style == Style::SingleQuoted && scalar.text.contains('\n'));
    });
    has_lossy_style || markers(text) != markers(&document.to_text_with(comments))
}
