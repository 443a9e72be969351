//! Labels, annotations, name prefixes and suffixes, and replica counts.

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use crate::kustomize::budget::Budget;
use crate::kustomize::edit;
use crate::kustomize::error::{Result, invalid};
use crate::kustomize::fields::{self, Create, Field};
use crate::kustomize::id::Gvk;
use crate::kustomize::object::{Object, PREFIXES, SUFFIXES, for_each_scalar};
use crate::kustomize::object_set::{Clue, ObjectSet};
use crate::kustomize::spec::{Pairs, Replica};
use crate::manifest::yaml::{Node, Scalar, Style, Tag, Text};

pub fn add_pairs(budget: &Budget, pairs: &Pairs, fields: &[Field], objects: &mut ObjectSet) -> Result<()> {
    if pairs.is_empty() {
        return Ok(());
    }
    let pairs: Vec<_> =
        pairs.iter().map(|(key, text)| (Text::from(key), Scalar::new(text, Tag::Str))).collect();
    let size = pairs.iter().map(|(key, value)| key.len() + value.text.len()).sum();
    let (mut own_fields, mut values) = (Vec::<&Field>::new(), Vec::new());
    objects.edit_all(|object| {
        let gvk = &object.id().gvk;
        own_fields.clear();
        own_fields.extend(fields.iter().filter(|field| gvk.matches(&field.gvk)));
        values.clear();
        for (key, value) in &pairs {
            values.push((key, if own_fields.len() > 1 { object.link(value) } else { value.clone() }));
        }
        let mut replaced = false;
        let mut hidden = std::mem::take(&mut object.hidden_pairs);
        for field in &own_fields {
            field.visit(object.node_mut(), Create::Map, &mut |node| {
                replaced |= set_pairs(holder(node, &field.path, &mut hidden), &mut values)?;
                budget.add(size)
            })?;
        }
        object.hidden_pairs = hidden;
        if replaced {
            object.follow_links();
            let styles: HashMap<_, _> = values.iter().map(|(_, value)| (value.link, value.style)).collect();
            for_each_scalar(object.node_mut(), &mut |scalar| {
                if let Some(style) = styles.get(&scalar.link).filter(|_| scalar.link != 0) {
                    scalar.style = *style;
                }
            });
        }
        Ok(())
    })
}

/// The map that takes the pairs for `node`.
fn holder<'a>(node: &'a mut Node, path: &Text, hidden: &'a mut Vec<(Text, Node)>) -> &'a mut Node {
    let known = hidden.iter().position(|(own, _)| own == path);
    if node.is_null() {
        hidden.extend(known.is_none().then(|| (path.clone(), Node::empty_map())));
        let index = known.unwrap_or(hidden.len() - 1);
        return &mut hidden[index].1;
    }
    if let (Some(index), true) = (known, node.is_empty() && !edit::is_flow(node)) {
        *node = edit::with_text_of(node, hidden.swap_remove(index).1);
    }
    node
}

/// `pairs` is sorted by key. Tells whether the map had any of them. A value that replaces another
/// takes its style, also in the maps that the value is added to before and after.
fn set_pairs(map: &mut Node, pairs: &mut [(&Text, Scalar)]) -> Result<bool> {
    let Some(map) = edit::map_mut(map)? else { return Ok(false) };
    let mut is_set: SmallVec<[bool; 16]> = smallvec![false; pairs.len()];
    for (key, old) in map.entries_mut() {
        if let Ok(index) = pairs.binary_search_by_key(&key.text.as_str(), |pair| pair.0.as_str()) {
            *old = edit::in_place_of(old, Node::Scalar(pairs[index].1.clone()));
            if let Node::Scalar(new) = old {
                pairs[index].1.style = new.style;
            }
            is_set[index] = true;
        }
    }
    let entries = map.entries_mut();
    entries.reserve_exact(is_set.iter().filter(|is_set| !**is_set).count());
    for ((key, value), _) in pairs.iter_mut().zip(&is_set).filter(|(_, is_set)| !**is_set) {
        if edit::needs_quotes(value) {
            value.style = Style::DoubleQuoted;
        }
        entries.push((Scalar::new(Text::clone(key), Tag::Unset), Node::Scalar(value.clone())));
    }
    Ok(is_set.contains(&true))
}

#[derive(Clone, Copy)]
pub enum Affix<'a> {
    Prefix(&'a str),
    Suffix(&'a str),
}

pub fn add_affix(budget: &Budget, affix: Affix<'_>, fields: &[Field], objects: &mut ObjectSet) -> Result<()> {
    let (annotation, text, before, after) = match affix {
        Affix::Prefix(text) => (PREFIXES, text, text, ""),
        Affix::Suffix(text) => (SUFFIXES, text, "", text),
    };
    objects.edit_all(|object| {
        let ids = object.ids().clone();
        let (original, current) = (&ids.original().gvk, &ids.current().gvk);
        for field in fields.iter().filter(|field| original.matches(&field.gvk) && !has_fixed_name(original)) {
            if field.path == "metadata/name" && !text.is_empty() {
                object.read_ids()?;
                object.append_annotations(&[(annotation, text)])?;
                object.remember_id()?;
            }
            fields::visit_all([field], current, object.node_mut(), Create::Scalar, &mut |node| {
                budget.add(text.len())?;
                edit::set_scalar(node, Node::untagged([before, node.text(), after].concat()))
            })?;
            if field.path != "metadata/name" {
                object.follow_links();
            }
        }
        Ok(())
    })
}

fn has_fixed_name(gvk: &Gvk) -> bool {
    matches!(gvk.kind.as_str(), "CustomResourceDefinition" | "Namespace")
        || (gvk.kind == "APIService" && gvk.group == "apiregistration.k8s.io")
}

pub fn set_replicas(replica: &Replica, fields: &[Field], objects: &mut ObjectSet) -> Result<()> {
    let count = Node::Scalar(Scalar::new(replica.count.to_string(), Tag::Int));
    let mut found = false;
    for field in fields {
        let is_target = |object: &Object| {
            object.all_ids().any(|id| id.name == replica.name && id.gvk.matches(&field.gvk))
        };
        for slot in objects.find(&[Clue::Name(&replica.name)], is_target) {
            found = true;
            objects.edit(slot, |object| {
                let gvk = object.id().gvk.clone();
                let set = &mut |node: &mut Node| edit::set_scalar(node, count.clone());
                fields::visit_all([field], &gvk, object.node_mut(), Create::Scalar, set)
            })?;
        }
    }
    if found {
        Ok(())
    } else {
        Err(invalid(format!("no object that has replicas is named `{}`", replica.name)))
    }
}
