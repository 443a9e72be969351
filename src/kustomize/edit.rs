//! Setting fields the way kustomize does: a new value takes on the quoting of the one it replaces.

use super::error::{Error, Result, invalid};
use crate::manifest::yaml::{self, Map, Node, Scalar, Style, Tag, Text};

pub fn expected(wanted: &str, found: &Node) -> Error {
    let found = match found {
        Node::Scalar(_) => "a scalar",
        Node::Map(_) => "a map",
        Node::Seq(_) => "a list",
    };
    invalid(format!("expected {wanted}, found {found}"))
}

/// A scalar's text, with null as the empty string.
pub fn value_text(node: &Node) -> &str {
    if node.is_null() { "" } else { node.text() }
}

/// Empty if the node is not a map or lacks the key.
#[inline]
pub fn field_text<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).map_or("", value_text)
}

/// Null has no fields; other scalars and lists cannot have any.
pub fn field<'a>(node: &'a Node, key: &str) -> Result<Option<&'a Node>> {
    match node {
        Node::Map(map) => Ok(map.get(key)),
        _ if node.is_null() => Ok(None),
        _ => Err(expected("a map", node)),
    }
}

/// `None` for null, to which kustomize adds nothing.
pub fn map_mut(node: &mut Node) -> Result<Option<&mut Map>> {
    match node {
        Node::Map(map) => Ok(Some(map)),
        _ if node.is_null() => Ok(None),
        _ => Err(expected("a map", node)),
    }
}

pub fn is_string(scalar: &Scalar) -> bool {
    matches!(scalar.tag, Tag::Str | Tag::Unset)
}

/// Whether this is a string without quotes that YAML 1.1 reads as a boolean, number or null.
pub fn needs_quotes(scalar: &Scalar) -> bool {
    is_string(scalar)
        && scalar.style == Style::Plain
        && !scalar.text.is_empty()
        && !yaml::is_string_in_yaml_11(&scalar.text)
        && Scalar::plain(scalar.text.clone()).tag != Tag::Timestamp
}

/// The value for a field that did not exist.
pub fn fresh(mut value: Node) -> Node {
    if let Node::Scalar(scalar) = &mut value
        && needs_quotes(scalar)
    {
        scalar.style = Style::DoubleQuoted;
    }
    value
}

pub fn is_flow(node: &Node) -> bool {
    matches!(node, Node::Map(Map { flow: true, .. }) | Node::Seq(yaml::Seq { flow: true, .. }))
}

pub fn set_flow(node: &mut Node, flow: bool) {
    match node {
        Node::Map(map) => map.flow = flow,
        Node::Seq(seq) => seq.flow = flow,
        Node::Scalar(_) => {}
    }
}

/// `value`, written the way `old` was.
pub fn in_place_of(old: &Node, mut value: Node) -> Node {
    match (&mut value, old) {
        (Node::Scalar(new), Node::Scalar(old)) => {
            (new.style, new.tag_is_written, new.link) = (old.style, old.tag_is_written, old.link);
        }
        (Node::Scalar(new), _) => new.style = Style::Plain,
        (new, old) => set_flow(new, is_flow(old)),
    }
    value
}

/// kustomize makes a null into a map or list in place, so that keeps the null's text. A replacement
/// copies that text when its target is a scalar.
pub fn with_text_of(old: &Node, mut new: Node) -> Node {
    if !matches!(new, Node::Scalar(_)) {
        new.set_text(old.text());
    }
    new
}

pub fn set_scalar(node: &mut Node, value: Node) -> Result<()> {
    if !matches!(node, Node::Scalar(_)) {
        return Err(expected("a scalar", node));
    }
    *node = in_place_of(node, value);
    Ok(())
}

pub fn set_field(node: &mut Node, key: impl AsRef<str> + Into<Text>, value: Node) -> Result<()> {
    let Some(map) = map_mut(node)? else { return Ok(()) };
    match map.get_mut(key.as_ref()) {
        Some(old) => *old = in_place_of(old, value),
        None => map.entries_mut().push((Scalar::new(key, Tag::Unset), fresh(value))),
    }
    Ok(())
}

/// A map of strings. Its keys have no tag, like every key that kustomize adds.
pub fn string_map<T: Into<Text>>(pairs: impl IntoIterator<Item = (T, T)>) -> Node {
    let entry = |(key, text): (T, T)| {
        let text: Text = text.into();
        let style = if text.contains('\n') { Style::Literal } else { Style::Plain };
        (Scalar::new(key, Tag::Unset), fresh(Node::Scalar(Scalar { style, ..Scalar::new(text, Tag::Str) })))
    };
    Node::Map(Map::new(pairs.into_iter().map(entry).collect(), false))
}
