//! The webhooks of both kinds. The controller repeats what they do, so they are optional.

use kube::ResourceExt;
use serde_json::Value;

use super::blueprint::{self, Blueprint, Owner};
use super::kinds::{self, Azure};
use crate::api::arm::{ArmResource, ResourceGroup};
use crate::azure::{Name, ResourceId};
use crate::manager::webhooks::Admission;

impl Admission for ResourceGroup {
    fn defaults(&self) -> Vec<(&'static str, Value)> {
        defaults(self)
    }

    fn validate(&self, old: Option<&Self>) -> Result<(), String> {
        validate(self, old)
    }
}

impl Admission for ArmResource {
    fn defaults(&self) -> Vec<(&'static str, Value)> {
        defaults(self)
    }

    fn validate(&self, old: Option<&Self>) -> Result<(), String> {
        validate(self, old)
    }
}

/// An object that uses `generateName` has no name yet.
fn defaults<K: Azure<Spec: Clone>>(object: &K) -> Vec<(&'static str, Value)> {
    let is_empty = K::azure_name(&mut object.spec().clone()).as_deref().is_none_or(str::is_empty);
    let name = object.meta().name.as_deref().filter(|name| is_empty && !name.is_empty());
    Vec::from_iter(name.map(|name| ("/spec/azureName", name.into())))
}

fn defaulted<K: Azure<Spec: Clone>>(object: &K) -> K::Spec {
    let mut spec = object.spec().clone();
    let name = K::azure_name(&mut spec);
    *name = Some(blueprint::azure_name(&object.name_any(), name).into());
    spec
}

fn validate<K: Azure<Spec: Clone + PartialEq>>(object: &K, old: Option<&K>) -> Result<(), String> {
    // A spec that got in while the webhooks were away must not keep a finalizer from going.
    if old.is_some_and(|old| defaulted(old) == defaulted(object)) {
        return Ok(());
    }
    let new = K::blueprint(&object.name_any(), object.spec())?;
    let managed = old.and_then(|old| K::tracking(&mut old.status()?.clone()).managed_id.clone());
    let Some((old, managed)) = old.zip(managed.and_then(|id| id.parse().ok())) else { return Ok(()) };
    let before = K::blueprint(&old.name_any(), old.spec()).ok();
    let is_coming_home = !has_strayed(&new, old, &managed);
    match changed_field(
        &new,
        before.filter(|it| !(is_coming_home && has_strayed(it, old, &managed))),
        &managed,
    ) {
        Some(field) => Err(format!("spec.{field} cannot change: this object manages {managed}")),
        None => Ok(()),
    }
}

/// Whether the owner is not the one that the resource was made under. A named owner is known by the
/// owner reference, which changes only with a spec that stands for the managed id.
fn has_strayed<K: Azure>(blueprint: &Blueprint, object: &K, managed: &ResourceId) -> bool {
    match &blueprint.place {
        Some((kind, Owner::Id(owner))) => !owner.child(kind, &blueprint.name).is_ok_and(|id| id == *managed),
        Some((_, Owner::Object(owner))) => {
            let kind = &kinds::served(owner.kind).name;
            !object.owner_references().iter().any(|it| it.name == owner.name && it.kind == *kind)
        }
        None => false,
    }
}

/// The name and the type are judged by the id, so that a spec that has strayed can be put back.
fn changed_field(new: &Blueprint, old: Option<Blueprint>, managed: &ResourceId) -> Option<&'static str> {
    let has_type = |blueprint: &Blueprint| match (&blueprint.place, managed.kind()) {
        (Some((kind, _)), Some(managed)) => kind.is(&managed.to_string()),
        (_, managed) => managed.is_some_and(|kind| kind.is_group()),
    };
    let has_name = |name: &Name| managed.is_named(name);
    let old_owner = old.and_then(|old| old.place).map(|(_, owner)| owner);
    let owners = new.place.as_ref().zip(old_owner.as_ref());
    let is_owner_moved = owners.is_some_and(|((_, new), old)| new != old);
    [(!has_name(&new.name), "azureName"), (!has_type(new), "type"), (is_owner_moved, "owner")]
        .into_iter()
        .find_map(|(is_changed, field)| is_changed.then_some(field))
}
