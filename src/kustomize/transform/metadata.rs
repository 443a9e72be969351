//! Labels, annotations, name prefixes and suffixes, and replica counts.

use crate::kustomize::budget::Budget;
use crate::kustomize::edit;
use crate::kustomize::error::{Result, invalid};
use crate::kustomize::fields::{self, Create, Field};
use crate::kustomize::id::Gvk;
use crate::kustomize::object::{Object, PREFIXES, SUFFIXES};
use crate::kustomize::object_set::{Clue, ObjectSet};
use crate::kustomize::spec::{Pairs, Replica};
use crate::manifest::yaml::{Node, Scalar, Tag};

pub fn add_pairs(budget: &Budget, pairs: &Pairs, fields: &[Field], objects: &mut ObjectSet) -> Result<()> {
    if pairs.is_empty() {
        return Ok(());
    }
    let pairs: Vec<_> = pairs.iter().map(|(key, text)| (key.as_str(), Scalar::new(text, Tag::Str))).collect();
    let size = pairs.iter().map(|(key, value)| key.len() + value.text.len()).sum();
    objects.edit_all(|object| {
        let gvk = object.id().gvk.clone();
        let is_shared = fields.iter().filter(|field| gvk.matches(&field.gvk)).count() > 1;
        let link =
            |(key, value): &(_, Scalar)| (*key, if is_shared { object.link(value) } else { value.clone() });
        let values: Vec<_> = pairs.iter().map(link).collect();
        let mut replaced = false;
        fields::visit_all(fields, &gvk, object.node_mut(), Create::Map, &mut |map| {
            replaced |= set_pairs(map, &values)?;
            budget.add(size)
        })?;
        if replaced {
            object.follow_links();
        }
        Ok(())
    })
}

/// `pairs` is sorted by key. Tells whether the map had any of them.
fn set_pairs(map: &mut Node, pairs: &[(&str, Scalar)]) -> Result<bool> {
    let Some(map) = edit::map_mut(map)? else { return Ok(false) };
    let mut is_set = vec![false; pairs.len()];
    for (key, old) in map.entries_mut() {
        if let Ok(index) = pairs.binary_search_by_key(&key.text.as_str(), |pair| pair.0) {
            *old = edit::in_place_of(old, Node::Scalar(pairs[index].1.clone()));
            is_set[index] = true;
        }
    }
    let missing = pairs.iter().zip(&is_set).filter(|(_, is_set)| !**is_set);
    let entry = |((key, value), _): (&(&str, Scalar), _)| {
        (Scalar::new(*key, Tag::Unset), edit::fresh(Node::Scalar(value.clone())))
    };
    map.entries_mut().extend(missing.map(entry));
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
        let (original, current) = (object.original_id().gvk.clone(), object.id().gvk.clone());
        for field in fields.iter().filter(|field| original.matches(&field.gvk) && !has_fixed_name(&original))
        {
            if field.path == "metadata/name" && !text.is_empty() {
                object.read_ids()?;
                object.append_annotation(annotation, text)?;
                object.remember_id()?;
            }
            fields::visit_all([field], &current, object.node_mut(), Create::Scalar, &mut |node| {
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
