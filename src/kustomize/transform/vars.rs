//! Expands `$(NAME)` in the fields that `varReference` lists.

use std::collections::{BTreeMap, HashMap};

use crate::kustomize::budget::Budget;
use crate::kustomize::config::{Config, Section};
use crate::kustomize::error::{Locate, Result, invalid};
use crate::kustomize::fields::{self, Create};
use crate::kustomize::id::{Gvk, Id, or};
use crate::kustomize::object_set::{Clue, ObjectSet};
use crate::kustomize::spec::Var;
use crate::kustomize::{edit, path};
use crate::manifest::yaml::{self, Node, Scalar, Tag};

/// Ties the var to its object now, while the name it was written against still identifies it.
pub fn bind(var: &Var, objects: &mut ObjectSet) -> Result<()> {
    let wanted = &var.objref;
    let gvk = match wanted.api_version.split_once('/') {
        Some((group, version)) => Gvk::new(group, version, &wanted.kind),
        None => Gvk::new(&wanted.group, or(&wanted.api_version, &wanted.version), &wanted.kind),
    };
    let namespace = Some(wanted.namespace.as_str()).filter(|namespace| !namespace.is_empty());
    let is_wanted = |id: &Id| {
        id.name == wanted.name
            && id.gvk == gvk
            && namespace.is_none_or(|namespace| id.effective_namespace() == namespace)
    };
    let clue = Clue::for_name(Some(&wanted.name), namespace);
    let slots = objects.find(clue.as_slice(), |object| object.all_ids().any(is_wanted));
    let Some(slot) = objects.at_most_one(&slots)? else { return Ok(()) };
    objects.edit(slot, |object| {
        object.vars.push(var.name.as_str().into());
        Ok(())
    })
}

/// `declared` has the field path of each var.
pub fn expand(
    budget: &Budget,
    declared: &BTreeMap<String, String>,
    config: &Config,
    objects: &mut ObjectSet,
) -> Result<()> {
    if declared.is_empty() {
        return Ok(());
    }
    let owners: HashMap<_, _> = objects
        .iter()
        .flat_map(|(_, object)| object.vars.iter().map(move |name| (name.as_str(), object)))
        .collect();
    let mut values = HashMap::new();
    for (name, field) in declared {
        let owner = owners
            .get(name.as_str())
            .ok_or_else(|| invalid(format!("var {name}: its `objref` matches no object")))?;
        let value =
            read(owner.node(), or(field, "metadata.name")).at(|| owner).at(|| format!("var {name}"))?;
        values.extend(value.map(|value| (name.as_str(), value)));
    }
    let expander = Expander { values, budget };
    objects.edit_all(|object| {
        let gvk = object.id().gvk.clone();
        let fields = config.fields(Section::VarReference);
        fields::visit_all(fields, &gvk, object.node_mut(), Create::Nothing, &mut |node| {
            expander.field(node)
        })?;
        object.follow_links();
        Ok(())
    })
}

/// `None` for a map or list, which is never substituted.
fn read(root: &Node, field: &str) -> Result<Option<Scalar>> {
    let mut steps = Vec::new();
    for step in path::split_dotted(field) {
        match step
            .strip_suffix(']')
            .and_then(|rest| rest.rsplit_once('['))
            .filter(|(_, index)| index.parse::<usize>().is_ok())
        {
            Some((key, index)) => steps.extend([key.to_owned(), index.to_owned()]),
            None => steps.push(step),
        }
    }
    let node = path::lookup(root, &steps)
        .at(|| field)?
        .ok_or_else(|| invalid(format!("there is no field {field}")))?;
    let Node::Scalar(Scalar { text, tag, .. }) = node else { return Ok(None) };
    let (text, tag) = match tag {
        Tag::Int => (text.parse::<i64>().ok().map(|number| number.to_string()), Tag::Int),
        Tag::Float => (text.parse::<f64>().ok().map(|number| number.to_string()), Tag::Float),
        Tag::Bool => (Some(text.to_lowercase()), Tag::Bool),
        _ => (Some(text.to_string()), Tag::Str),
    };
    Ok(Some(Scalar::new(text.ok_or_else(|| invalid(format!("{field} is not a decimal number")))?, tag)))
}

struct Expander<'a> {
    values: HashMap<&'a str, Scalar>,
    budget: &'a Budget,
}

impl Expander<'_> {
    fn field(&self, node: &mut Node) -> Result<()> {
        let is_string = |node: &Node| matches!(node, Node::Scalar(scalar) if edit::is_string(scalar));
        if !node.items().iter().all(is_string) || !node.entries().iter().all(|(key, _)| edit::is_string(key))
        {
            return Err(invalid("expected strings"));
        }
        if let Node::Scalar(scalar) = node {
            return self.scalar(scalar);
        }
        node.children_mut()
            .try_for_each(|child| if let Node::Scalar(scalar) = child { self.scalar(scalar) } else { Ok(()) })
    }

    /// A string that is one reference and nothing else takes the var's type.
    fn scalar(&self, scalar: &mut Scalar) -> Result<()> {
        if !edit::is_string(scalar) {
            return Ok(());
        }
        let name = scalar.text.strip_prefix("$(").and_then(|rest| rest.strip_suffix(')'));
        let expanded = match name.and_then(|name| self.values.get(name)) {
            Some(value) => self.budget.add(value.text.len()).map(|()| value.clone())?,
            None => Scalar::new(self.text(&scalar.text)?, Tag::Str),
        };
        *scalar = Scalar { link: scalar.link, ..expanded };
        Ok(())
    }

    fn text(&self, mut rest: &str) -> Result<String> {
        let mut out = String::new();
        let last_close = rest.rfind(')').map_or(usize::MAX, |at| rest.len() - at);
        while let Some((before, after)) = rest.split_once('$') {
            out.push_str(before);
            let reference = after.strip_prefix('(').filter(|inner| inner.len() >= last_close);
            let Some((name, tail)) = reference.and_then(|inner| inner.split_once(')')) else {
                out.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            let length = out.len();
            match self.values.get(name) {
                Some(value) if value.tag == Tag::Float => {
                    out.extend(value.text.parse::<f64>().map(yaml::format_float))
                }
                Some(value) => out.push_str(&value.text),
                None => out.extend(["$(", name, ")"]),
            }
            self.budget.add(out.len() - length)?;
            rest = tail;
        }
        Ok(out + rest)
    }
}
