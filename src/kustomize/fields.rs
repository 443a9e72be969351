//! Field specs: where, in which kinds, a transformer works.

use std::sync::{Arc, OnceLock};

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
    /// The path is split when it is first followed.
    steps: OnceLock<Arc<[Step]>>,
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, &self.gvk, self.create) == (&other.path, &other.gvk, other.create)
    }
}

impl Eq for Field {}

#[derive(Debug)]
struct Step {
    key: Text,
    /// Whether it ends in `[]`.
    is_list: bool,
    /// A path with a step that is no key fails only where it gets that far.
    is_key: bool,
}

impl Step {
    fn new(text: &str) -> Self {
        let list_key = text.strip_suffix("[]");
        let key = list_key.unwrap_or(text).trim();
        let is_key = !key.is_empty() && matches!(path::Step::parse(key), Ok(path::Step::Key(_)));
        Self { key: key.into(), is_list: list_key.is_some(), is_key }
    }
}

/// What a spec with `create` puts in a missing or null field.
#[derive(Clone, Copy, PartialEq)]
pub enum Create {
    Nothing,
    Scalar,
    Map,
}

impl Field {
    pub const fn new(gvk: Gvk, path: Text, create: bool) -> Self {
        Self { gvk, path, create, steps: OnceLock::new() }
    }

    pub const fn everywhere(path: &'static str) -> Self {
        const ANY: Text = Text::new_static("");
        Self::new(Gvk { group: ANY, version: ANY, kind: ANY }, Text::new_static(path), true)
    }

    pub fn list(specs: &[spec::FieldSpec]) -> Vec<Self> {
        let field = |spec: &spec::FieldSpec| {
            Self::new(
                Gvk::new(&spec.group, &spec.version, &spec.kind),
                spec.path.as_str().into(),
                spec.create,
            )
        };
        specs.iter().map(field).collect()
    }

    fn steps(&self) -> &[Step] {
        self.steps.get_or_init(|| path::split(&self.path, '/').iter().map(|text| Step::new(text)).collect())
    }

    /// Calls `visit` on each value at the path, whatever the object's kind.
    pub fn visit(
        &self,
        root: &mut Node,
        create: Create,
        visit: &mut dyn FnMut(&mut Node) -> Result<()>,
    ) -> Result<()> {
        if self.create && create != Create::Nothing {
            return self.walk(root, create, visit);
        }
        self.visit_if_any(root, &|_| true, visit)
    }

    /// Creates nothing, and may skip the visits unless one of the values `matters`. The way to a value
    /// that is visited gets copied, and is otherwise shared with the base.
    pub fn visit_if_any(
        &self,
        root: &mut Node,
        matters: &dyn Fn(&Node) -> bool,
        visit: &mut dyn FnMut(&mut Node) -> Result<()>,
    ) -> Result<()> {
        if self.has_effect(root, matters) { self.walk(root, Create::Nothing, visit) } else { Ok(()) }
    }

    /// Whether following the path fails, changes something on the way or finds a value that `matters`.
    pub fn has_effect(&self, root: &Node, matters: &dyn Fn(&Node) -> bool) -> bool {
        self.steps().len() > MOST_STEPS || has_effect(root, self.steps(), matters)
    }

    fn walk(
        &self,
        root: &mut Node,
        create: Create,
        visit: &mut dyn FnMut(&mut Node) -> Result<()>,
    ) -> Result<()> {
        if self.steps().len() > MOST_STEPS {
            return Err(invalid(format!("a field spec's path has more than {MOST_STEPS} parts")));
        }
        walk(root, self.steps(), create, visit).at(|| &self.path)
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

fn has_effect(node: &Node, steps: &[Step], matters: &dyn Fn(&Node) -> bool) -> bool {
    let Some((step, rest)) = steps.split_first() else { return matters(node) };
    match node {
        Node::Scalar(_) => !node.is_null(),
        Node::Seq(seq) => seq.items().iter().any(|item| has_effect(item, steps, matters)),
        Node::Map(map) => {
            !step.is_key
                || map.get(&step.key).is_some_and(|child| {
                    (step.is_list && child.is_null()) || has_effect(child, rest, matters)
                })
        }
    }
}

fn walk(
    node: &mut Node,
    steps: &[Step],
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
    let key = step.key.as_str();
    if !step.is_key {
        path::Step::parse(key)?;
        return Err(invalid(format!("`{key}` is not the name of a field")));
    }
    let blank = || match create {
        _ if step.is_list => Some(Node::empty_seq()),
        Create::Nothing => None,
        Create::Scalar if rest.is_empty() => Some(Node::untagged("")),
        _ => Some(Node::empty_map()),
    };
    let child = match map.position(key) {
        Some(index) => &mut map.entries_mut()[index].1,
        None if step.is_list || create == Create::Nothing => return Ok(()),
        None => {
            let entry = (
                Scalar::new(step.key.clone(), Tag::Unset),
                Node::Scalar(Scalar::new(Text::default(), Tag::Null)),
            );
            &mut map.entries_mut().push_mut(entry).1
        }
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
