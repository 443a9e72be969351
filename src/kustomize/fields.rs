//! Field specs: where, in which kinds, a transformer works.

use super::edit;
use super::error::{Locate, Result, invalid};
use super::id::Gvk;
use super::{path, spec};
use crate::manifest::yaml::{Node, Scalar, Tag, Text};

/// Keeps the recursion of [`Field::visit`] shallow.
const MOST_STEPS: usize = 128;

#[derive(Clone, Debug)]
pub struct Field {
    pub gvk: Gvk,
    /// Keys separated by `/`. Lists on the way are entered.
    pub path: Text,
    pub create: bool,
}

/// What a spec with `create` puts in a missing or null field.
#[derive(Clone, Copy, PartialEq)]
pub enum Create {
    Nothing,
    Scalar,
    Map,
}

impl Field {
    pub fn everywhere(path: &'static str) -> Self {
        Self { gvk: Gvk::default(), path: Text::new_static(path), create: true }
    }

    pub fn list(specs: &[spec::FieldSpec]) -> Vec<Self> {
        let field = |spec: &spec::FieldSpec| Self {
            gvk: Gvk::new(&spec.group, &spec.version, &spec.kind),
            path: spec.path.as_str().into(),
            create: spec.create,
        };
        specs.iter().map(field).collect()
    }

    /// Calls `visit` on each value at the path, whatever the object's kind.
    pub fn visit(
        &self,
        root: &mut Node,
        create: Create,
        visit: &mut dyn FnMut(&mut Node) -> Result<()>,
    ) -> Result<()> {
        let steps = path::split(&self.path, '/');
        if steps.len() > MOST_STEPS {
            return Err(invalid(format!("a field spec's path has more than {MOST_STEPS} parts")));
        }
        walk(root, &steps, if self.create { create } else { Create::Nothing }, visit).at(|| &self.path)
    }
}

/// Visits the fields that apply to an object of kind `gvk`.
pub fn visit_all<'a>(
    fields: impl IntoIterator<Item = &'a Field>,
    gvk: &Gvk,
    root: &mut Node,
    create: Create,
    visit: &mut dyn FnMut(&mut Node) -> Result<()>,
) -> Result<()> {
    fields
        .into_iter()
        .filter(|field| gvk.matches(&field.gvk))
        .try_for_each(|field| field.visit(root, create, visit))
}

fn walk(
    node: &mut Node,
    steps: &[impl AsRef<str>],
    create: Create,
    visit: &mut dyn FnMut(&mut Node) -> Result<()>,
) -> Result<()> {
    let Some((step, rest)) = steps.split_first() else { return visit(node) };
    let map = match node {
        Node::Map(map) => map,
        Node::Seq(seq) => {
            return seq.items_mut().iter_mut().try_for_each(|item| walk(item, steps, create, visit));
        }
        Node::Scalar(_) if node.is_null() => return Ok(()),
        Node::Scalar(_) => return Err(edit::expected("a map or list", node)),
    };
    let list_key = step.as_ref().strip_suffix("[]");
    let key = list_key.unwrap_or(step.as_ref()).trim();
    if key.is_empty() || !matches!(path::Step::parse(key)?, path::Step::Key(_)) {
        return Err(invalid(format!("`{key}` is not the name of a field")));
    }
    let blank = || match create {
        _ if list_key.is_some() => Some(Node::empty_seq()),
        Create::Nothing => None,
        Create::Scalar if rest.is_empty() => Some(Node::untagged("")),
        _ => Some(Node::empty_map()),
    };
    let child = match map.position(key) {
        Some(index) => &mut map.entries_mut()[index].1,
        None if list_key.is_some() || create == Create::Nothing => return Ok(()),
        None => map.get_or_insert_with(key, || Node::Scalar(Scalar::new("", Tag::Null))),
    };
    if child.is_null()
        && let Some(blank) = blank()
    {
        *child = edit::with_text_of(child, blank);
    }
    walk(child, rest, create, visit)
}

/// Adds the fields that `list` lacks. As in kustomize, a spec for one kind hides a later, wider one
/// with the same path.
pub fn merge(list: &mut Vec<Field>, incoming: &[Field]) -> Result<()> {
    for field in incoming {
        match list.iter().find(|known| known.path == field.path && known.gvk.matches(&field.gvk)) {
            Some(known) if known.create != field.create => {
                return Err(invalid(format!("two field specs for {} differ in `create`", field.path)));
            }
            Some(_) => {}
            None => list.push(field.clone()),
        }
    }
    Ok(())
}
