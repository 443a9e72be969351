//! Strategic merge patches.
//!
//! kustomize walks the whole object, not only what the patch names, and the walk has effects of its
//! own: it drops keys with no value and collapses repeated list entries. Where the object lacks a
//! map or list, it takes the patch's and walks that against itself. Here that is the case in which
//! both sides are the same reference.

use std::borrow::Cow;
use std::collections::HashMap;
use std::mem::discriminant;

use super::merge_list;
use crate::kustomize::edit;
use crate::kustomize::error::{Locate, Result, invalid};
use crate::kustomize::schema::{Schema, Schemas};
use crate::manifest::yaml::{Map, Node, Scalar};

pub const DIRECTIVE: &str = "$patch";

pub enum Outcome {
    Unchanged,
    Changed(Node),
    Removed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Directive {
    Merge,
    Replace,
    Delete,
}

impl Directive {
    pub fn parse(value: &Node) -> Result<Self> {
        match value.text() {
            "merge" => Ok(Self::Merge),
            "replace" => Ok(Self::Replace),
            "delete" => Ok(Self::Delete),
            other => Err(invalid(format!("`{DIRECTIVE}: {other}` is not merge, replace or delete"))),
        }
    }

    pub fn of_map(map: &Node) -> Result<Option<Self>> {
        map.get(DIRECTIVE).map(Self::parse).transpose()
    }
}

pub fn without_directive(node: &Node) -> Node {
    let mut node = node.clone();
    if let Node::Map(map) = &mut node {
        map.remove(DIRECTIVE);
    }
    node
}

/// A deleted object becomes null.
pub fn apply(object: &mut Node, patch: &Node, schemas: &Schemas) -> Result<()> {
    // kustomize computes a replacement of the whole object, and then does not use it.
    if Directive::of_map(patch)? == Some(Directive::Replace) {
        return Ok(());
    }
    match walk(Sides { object: Some(object), patch: Some(patch), schema: None, schemas })? {
        Outcome::Unchanged => {}
        Outcome::Changed(node) => *object = node,
        Outcome::Removed => *object = Node::null(),
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Sides<'a> {
    pub object: Option<&'a Node>,
    pub patch: Option<&'a Node>,
    pub schema: Option<Schema<'a>>,
    pub schemas: &'a Schemas,
}

impl Sides<'_> {
    pub fn are_same(&self) -> bool {
        self.object.zip(self.patch).is_some_and(|(object, patch)| std::ptr::eq(object, patch))
    }
}

pub fn walk(sides: Sides<'_>) -> Result<Outcome> {
    let object = sides.object.filter(|node| !node.is_null());
    let node = match (object, sides.patch) {
        (_, Some(patch)) if patch.is_null() => return Ok(Outcome::Removed),
        (Some(object), Some(patch)) if discriminant(object) != discriminant(patch) => {
            return Err(invalid("the patch and the object have different kinds of value here"));
        }
        (Some(node), _) | (None, Some(node)) => node,
        // `null` and `~` stay, but a key with nothing after it goes.
        (None, None) if sides.object.is_some_and(|null| !null.text().is_empty()) => {
            return Ok(Outcome::Unchanged);
        }
        (None, None) => return Ok(Outcome::Removed),
    };
    let mut sides = Sides { object, ..sides };
    // A comment at the value wins over one at the key, and the object's over the patch's.
    let commented = object.iter().chain(&sides.patch).filter_map(|node| Some((node.json_comment()?, *node)));
    let Some((_, commented)) = commented.min_by_key(|(comment, _)| comment.is_at_key) else {
        return walk_node(node, sides);
    };
    sides.schema = sides.schemas.of_comment(commented)?;
    let mut outcome = walk_node(node, sides)?;
    if let Outcome::Changed(new) = &mut outcome {
        let own = object.and_then(|object| object.json_comment());
        let brought = sides.patch.and_then(Node::json_comment).filter(|comment| !comment.is_at_key);
        // A merged list is a new one, and only its key is as it was.
        let is_new = matches!(new, Node::Seq(_)) && sides.schema.and_then(Schema::merge_keys).is_some();
        let kept = if is_new { own.filter(|comment| comment.is_at_key) } else { brought.or(own) };
        new.set_json_comment(kept.cloned());
    }
    Ok(outcome)
}

/// `node` is the object's side, or else the patch's.
fn walk_node(node: &Node, sides: Sides<'_>) -> Result<Outcome> {
    match node {
        Node::Map(_) => walk_map(sides),
        Node::Seq(_) if let Some(keys) = sides.schema.and_then(Schema::merge_keys) => {
            merge_list::walk(sides, &keys)
        }
        Node::Scalar(scalar) if (sides.patch.is_none() || sides.are_same()) && edit::needs_quotes(scalar) => {
            Ok(Outcome::Changed(edit::fresh(node.clone())))
        }
        _ => Ok(sides.patch.map_or(Outcome::Unchanged, |patch| Outcome::Changed(patch.clone()))),
    }
}

fn walk_map(sides: Sides<'_>) -> Result<Outcome> {
    let schemas = sides.schemas;
    let schema = sides
        .schema
        .or_else(|| sides.object.iter().chain(&sides.patch).find_map(|node| schemas.of_object(node)));
    let directive = match sides.patch.map(Directive::of_map).transpose() {
        Err(_) if sides.object.is_none() => None,
        result => result?.flatten(),
    };
    let patch = sides.patch.map(|patch| {
        if directive.is_some() { Cow::Owned(without_directive(patch)) } else { Cow::Borrowed(patch) }
    });
    let patch = patch.as_deref();
    let takes_patch = sides.object.is_none() || sides.are_same() || directive == Some(Directive::Replace);
    let (Some(base), false) =
        (if takes_patch { patch } else { sides.object }, directive == Some(Directive::Delete))
    else {
        return Ok(Outcome::Removed);
    };
    let Node::Map(map) = base else { return Ok(Outcome::Unchanged) };
    Ok(match walk_fields(map, patch.map_or(&[], Node::entries), schema, schemas)? {
        Some(map) => Outcome::Changed(edit::with_text_of(base, Node::Map(map))),
        None if takes_patch => Outcome::Changed(base.clone()),
        None => Outcome::Unchanged,
    })
}

type Entry = (Scalar, Node);

/// `None` if nothing changed.
fn walk_fields(
    map: &Map,
    patch: &[Entry],
    schema: Option<Schema<'_>>,
    schemas: &Schemas,
) -> Result<Option<Map>> {
    let walk_field = |key: &str, object, patch| {
        let schema = schema.map(|schema| schemas.of_field(schema, key)).transpose()?.flatten();
        walk(Sides { object, patch, schema, schemas }).at(|| key)
    };
    let mut unused: HashMap<&str, &Node, foldhash::fast::RandomState> =
        patch.iter().rev().map(|(key, value)| (key.text.as_str(), value)).collect();
    let mut changed: Option<Vec<Entry>> = None;
    for (index, (key, old)) in map.entries().iter().enumerate() {
        let own_patch = if unused.is_empty() { None } else { unused.remove(key.text.as_str()) };
        let new = match (walk_field(&key.text, Some(old), own_patch)?, &changed) {
            (Outcome::Unchanged, None) => continue,
            (Outcome::Unchanged, Some(_)) => Some(old.clone()),
            (Outcome::Changed(new), _) => Some(restyled(new, old, own_patch)),
            (Outcome::Removed, _) => None,
        };
        changed
            .get_or_insert_with(|| map.entries()[..index].to_vec())
            .extend(new.map(|new| (key.clone(), new)));
    }
    for (key, value) in patch {
        if unused.remove(key.text.as_str()).is_some()
            && let Outcome::Changed(new) = walk_field(&key.text, None, Some(value))?
        {
            changed.get_or_insert_with(|| map.entries().to_vec()).push((key.clone(), edit::fresh(new)));
        }
    }
    Ok(changed.map(|entries| Map::new(entries, map.flow)))
}

/// The old value's style sticks, unless that was an empty map or list.
fn restyled(mut new: Node, old: &Node, patch: Option<&Node>) -> Node {
    match patch.filter(|&patch| !std::ptr::eq(patch, old)) {
        Some(patch) if old.is_empty() && !old.is_null() => edit::set_flow(&mut new, edit::is_flow(patch)),
        Some(_) => return edit::in_place_of(old, new),
        None => edit::set_flow(&mut new, edit::is_flow(old)),
    }
    new
}
