//! ConfigMaps and Secrets from literals and files, and the hash at the end of their names.

use std::collections::BTreeMap;

use base64::Engine;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::edit::{self, string_map};
use super::error::{Locate, Result, invalid, unsupported};
use super::go_json;
use super::id::or;
use super::layer::Layer;
use super::object::{BEHAVIOR, ENABLED, NEEDS_HASH, Object, is_build_annotation};
use super::object_set::ObjectSet;
use super::origin::{ORIGIN, Origin};
use super::spec::{Generator, GeneratorOptions, Pairs};
use crate::manifest::yaml::{Dialect, Node, Scalar};

/// kustomize stops reading an env file at a line this long, and says nothing.
const LONGEST_ENV_LINE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    ConfigMap,
    Secret,
}

/// An entry's own labels and annotations win over the `shared` ones.
pub fn object(layer: &Layer<'_>, kind: Kind, spec: &Generator, shared: &GeneratorOptions) -> Result<Object> {
    if spec.name.is_empty() {
        return Err(invalid("`name` is missing"));
    }
    let mut metadata = string_map([("name", spec.name.as_str())]);
    if !spec.namespace.is_empty() {
        edit::set_field(&mut metadata, "namespace", Node::string(&spec.namespace))?;
    }
    let mut node = string_map([
        ("apiVersion", "v1"),
        ("kind", if kind == Kind::Secret { "Secret" } else { "ConfigMap" }),
    ]);
    edit::set_field(&mut node, "metadata", metadata)?;
    add_data(&mut node, kind, &read_sources(layer, spec)?)?;
    if kind == Kind::Secret {
        edit::set_field(
            &mut node,
            "type",
            Node::string(or(spec.r#type.as_deref().unwrap_or_default(), "Opaque")),
        )?;
    }
    if spec.options.immutable || shared.immutable {
        edit::set_field(&mut node, "immutable", Node::Scalar(Scalar::plain("true")))?;
    }
    let both = |shared: &Pairs, own: &Pairs| {
        shared.iter().chain(own).map(|(key, text)| (key.into(), text.into())).collect()
    };
    let mut object = layer.generated_object(node)?;
    object.edit(|object| {
        object.set_string_map("labels", &both(&shared.labels, &spec.options.labels))?;
        object.set_string_map("annotations", &both(&shared.annotations, &spec.options.annotations))?;
        if !spec.options.disable_name_suffix_hash && !shared.disable_name_suffix_hash {
            object.set_annotation(NEEDS_HASH, ENABLED)?;
        }
        object.set_annotation(BEHAVIOR, or(&spec.behavior, "unspecified"))
    })?;
    Ok(object)
}

fn add_data(node: &mut Node, kind: Kind, values: &BTreeMap<String, Vec<u8>>) -> Result<()> {
    let (mut data, mut binary_data) = (Vec::new(), Vec::new());
    for (key, bytes) in values {
        match (kind, std::str::from_utf8(bytes)) {
            (Kind::ConfigMap, Ok(text)) => data.push((key, text.to_owned())),
            (Kind::ConfigMap, Err(_)) => binary_data.push((key, base64_lines(bytes))),
            (Kind::Secret, _) => data.push((key, base64_lines(bytes))),
        }
    }
    for (field, pairs) in [("data", data), ("binaryData", binary_data)] {
        if !pairs.is_empty() || (kind, field) == (Kind::Secret, "data") {
            edit::set_field(
                node,
                field,
                string_map(pairs.iter().map(|(key, text)| (key.as_str(), text.as_str()))),
            )?;
        }
    }
    Ok(())
}

fn base64_lines(bytes: &[u8]) -> String {
    const LINE: usize = 70;
    let text = base64::engine::general_purpose::STANDARD.encode(bytes);
    if text.len() < LINE {
        return text;
    }
    (0..text.len())
        .step_by(LINE)
        .flat_map(|start| [&text[start..text.len().min(start + LINE)], "\n"])
        .collect()
}

fn read_sources(layer: &Layer<'_>, spec: &Generator) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut values = BTreeMap::new();
    let mut add = |key: &str, value: Vec<u8>| match values.insert(key.to_owned(), value) {
        Some(_) => Err(invalid(format!("the key `{key}` is repeated"))),
        None => Ok(()),
    };
    for path in &spec.envs {
        let text =
            String::from_utf8(layer.read(path)?).map_err(|_| invalid("the file is not UTF-8")).at(|| path)?;
        for (index, line) in text.strip_prefix('\u{feff}').unwrap_or(&text).split('\n').enumerate() {
            if line.len() >= LONGEST_ENV_LINE {
                return Err(invalid(format!("line {} is longer than 64 KiB", index + 1))).at(|| path);
            }
            let line = line.strip_suffix('\r').unwrap_or(line).trim_start();
            let (key, value) = line.split_once('=').unwrap_or((line, ""));
            if !key.is_empty() && !key.starts_with('#') {
                add(key, value.into()).at(|| path)?;
            }
        }
    }
    for (index, literal) in spec.literals.iter().enumerate() {
        let pair = literal.split_once('=').filter(|(key, _)| !key.is_empty());
        let (key, value) = pair.ok_or_else(|| invalid(format!("literals[{index}] is not key=value")))?;
        let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
        add(key, unquoted.unwrap_or(value).into())?;
    }
    for source in &spec.files {
        let (key, path) =
            source.split_once('=').unwrap_or((source.rsplit('/').next().unwrap_or_default(), source));
        if source.starts_with('=') || path.is_empty() || path.contains('=') {
            return Err(invalid("this is not a path or key=path")).at(|| source);
        }
        add(key, layer.read(path)?)?;
    }
    Ok(values)
}

/// Adds a generated object, or merges it into the one that has its id.
pub fn absorb(objects: &mut ObjectSet, mut new: Object, origin: Option<&Origin>) -> Result<()> {
    if let (Some(origin), None) = (origin, new.annotation(ORIGIN)) {
        new.edit(|new| origin.mark(new))?;
    }
    let behavior = new.annotation(BEHAVIOR).unwrap_or_default();
    let (merges, replaces) = (behavior == "merge", behavior == "replace");
    match (objects.at_most_one(&objects.find_by_any_id(new.id()))?, merges || replaces) {
        (None, false) => objects.push(new),
        (None, true) => Err(invalid(format!("there is no {} to {behavior}", new.id()))),
        (Some(slot), false) => {
            Err(invalid(format!("{} exists already: set `behavior` to merge or replace", objects.get(slot))))
        }
        (Some(slot), true) => objects.edit(slot, |old| {
            inherit_metadata(&mut new, old)?;
            if merges {
                inherit_data(&mut new, old)?;
            }
            *old = new;
            Ok(())
        }),
    }
}

fn inherit_metadata(new: &mut Object, old: &Object) -> Result<()> {
    let mut labels = old.string_map("labels");
    labels.extend(new.string_map("labels"));
    new.set_string_map("labels", &labels)?;
    let mut annotations = old.string_map("annotations");
    if new.annotation(NEEDS_HASH).is_none() {
        annotations.remove(NEEDS_HASH);
    }
    annotations
        .extend(new.string_map("annotations").into_iter().filter(|(key, _)| !is_build_annotation(key)));
    new.set_string_map("annotations", &annotations)?;
    new.vars = old.vars.clone();
    new.set_name(&old.id().name)?;
    new.set_namespace(&old.id().namespace)
}

fn inherit_data(new: &mut Object, old: &Object) -> Result<()> {
    for field in ["data", "binaryData"] {
        let entries =
            [old, &*new].into_iter().filter_map(|object| object.node().get(field)).flat_map(Node::entries);
        let pairs: BTreeMap<_, _> =
            entries.map(|(key, value)| (key.text.as_str(), edit::value_text(value))).collect();
        let merged = string_map(pairs);
        if let Some(map) = edit::map_mut(new.node_mut())? {
            map.remove(field);
            if !merged.is_empty() {
                map.insert(field, merged);
            }
        }
    }
    old.annotation(ORIGIN).map_or(Ok(()), |origin| new.set_annotation(ORIGIN, origin))
}

pub fn add_hashes(objects: &mut ObjectSet) -> Result<()> {
    for slot in objects.find(&[], |object| object.is_enabled(NEEDS_HASH)) {
        objects.edit(slot, |object| {
            let name = format!("{}-{}", object.id().name, hash(object)?);
            object.remember_id()?;
            object.set_name(&name)
        })?;
    }
    Ok(())
}

fn hash(object: &Object) -> Result<String> {
    let field = |key: &str| match object.node().get(key) {
        Some(map @ Node::Map(_)) => map.to_value(Dialect::Resource).at(|| key),
        Some(Node::Seq(_)) => Ok(Value::Null),
        other => Ok(other.map_or("", Node::text).into()),
    };
    // kustomize means to hash the name, but looks it up in a way that finds nothing.
    let (mut content, optional) = match object.id().gvk.kind.as_str() {
        "ConfigMap" => (json!({"kind": "ConfigMap", "name": "", "data": field("data")?}), "binaryData"),
        "Secret" => (
            json!({"kind": "Secret", "name": "", "data": field("data")?, "type": field("type")?}),
            "stringData",
        ),
        _ => return Err(unsupported("a name hash for a kind other than ConfigMap and Secret")),
    };
    if let map @ Value::Object(_) = field(optional)? {
        content[optional] = map;
    }
    // The usual digits, with those swapped out that could spell words.
    const DIGITS: &[u8; 16] = b"gh2k456789mbcdtf";
    let digest = Sha256::digest(go_json::compact(&content));
    Ok(digest[..5]
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|digit| char::from(DIGITS[usize::from(digit)]))
        .collect())
}
