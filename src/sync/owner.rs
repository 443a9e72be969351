//! What marks an object as one owner's, and the switches that users set on it.

use serde_json::Value;

use super::Order;
use crate::manifest::{InvalidInventoryId, ObjectId};

/// The names that one family of controllers leaves on objects.
pub struct Dialect {
    pub field_manager: &'static str,
    /// A label selector that every applied object matches.
    pub watched_labels: &'static str,
    /// The labels that name the owner.
    pub owner_labels: &'static [&'static str],
    /// The object that an object's marks name as its owner.
    pub read_owner: fn(metadata: &Value) -> Option<ObjectId>,
    pub read_inventory_id: fn(&str) -> Result<ObjectId, InvalidInventoryId>,
    pub write_inventory_id: fn(&ObjectId) -> String,
    pub read_switches: fn(metadata: &Value) -> Switches,
    /// Whether a label or annotation is a switch. Clean-up leaves those to whoever set them.
    pub is_switch: fn(key: &str) -> bool,
    /// Whether a label or annotation is patched into an existing object that is only ever created.
    pub is_kept_current: fn(key: &str) -> bool,
    /// Marks of earlier tools, which clean-up removes: `annotations` or `labels`, and the key.
    pub obsolete_marks: &'static [(&'static str, &'static str)],
    pub deletion: Deletion,
    /// Other families, whose objects a Namespace or CRD must not take along either.
    pub neighbours: &'static [&'static Dialect],
}

/// How the families differ in deleting.
pub struct Deletion {
    pub order: &'static Order,
    /// Whether an object of the inventory that names no owner is deleted.
    pub takes_unmarked: bool,
    /// Namespaces that are never deleted, with or without a switch.
    pub protected_namespaces: &'static [&'static str],
    /// The merge patch of `metadata`, if any, that takes an owner's marks off an object that is kept.
    pub disown: fn(owner: &ObjectId, metadata: &Value) -> Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switches {
    /// Neither written nor deleted.
    pub ignored: bool,
    pub create_only: bool,
    /// Fields that kubectl set are left alone.
    pub merge: bool,
    /// Overrides the owner's choice.
    pub force: Option<bool>,
    pub never_prune: bool,
    pub confirm_prune: bool,
}

#[derive(Clone)]
pub struct Owner {
    pub dialect: &'static Dialect,
    pub id: ObjectId,
}

impl Owner {
    pub fn switches(&self, object: &Value) -> Switches {
        (self.dialect.read_switches)(&object["metadata"])
    }

    pub fn owns(&self, object: &Value) -> bool {
        let is_unmarked =
            || self.dialects().all(|dialect| (dialect.read_owner)(&object["metadata"]).is_none());
        self.named_by(object)
            .map_or_else(|| self.dialect.deletion.takes_unmarked && is_unmarked(), |owner| owner == self.id)
    }

    pub(super) fn rival_named_by(&self, object: &Value) -> Option<ObjectId> {
        self.named_by(object).filter(|owner| *owner != self.id)
    }

    /// Its own dialect, and then the neighbours.
    pub(super) fn dialects(&self) -> impl Iterator<Item = &'static Dialect> {
        std::iter::once(self.dialect).chain(self.dialect.neighbours.iter().copied())
    }

    fn named_by(&self, object: &Value) -> Option<ObjectId> {
        (self.dialect.read_owner)(&object["metadata"])
    }
}
