//! What a change does to a cluster, object by object, whether foreseen or observed.

mod fields;
mod print;

use serde::Serialize;

pub use fields::{FieldChange, Secrecy};

use super::text::masked;
use crate::manifest::ObjectId;
use crate::redact;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Change,
    /// Deleted and created anew.
    Recreate,
    Prune,
    /// It keeps its UID, under another owner.
    HandOver,
    /// Its deletion needs an approval.
    Hold,
    /// It stays in the cluster, and leaves the inventory.
    Release,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub id: ObjectId,
    pub action: Action,
    /// Why, when or to whom. May be empty.
    pub note: String,
    pub fields: Vec<FieldChange>,
}

impl Change {
    pub fn new(id: ObjectId, action: Action, note: impl Into<String>) -> Self {
        Self { id, action, note: note.into(), fields: Vec::new() }
    }

    /// With the secrets of the current [`redact::scope`].
    pub fn mask_names(&mut self) {
        (self.id, self.note) = (masked(&self.id), redact::outgoing(&self.note));
    }
}

/// The changes to the objects of one Kustomization or RSync.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Section {
    pub owner: ObjectId,
    /// Such as that the owner is new. May be empty.
    pub note: String,
    pub changes: Vec<Change>,
    /// What keeps the changes from being made.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Changes {
    /// Only those with changes or errors.
    pub sections: Vec<Section>,
    /// How many other owners were looked at.
    pub unchanged: usize,
    pub notes: Vec<String>,
}

impl Changes {
    pub fn new(sections: impl IntoIterator<Item = Section>) -> Self {
        let (sections, rest): (Vec<_>, Vec<_>) =
            sections.into_iter().partition(|it| !it.changes.is_empty() || !it.errors.is_empty());
        Self { sections, unchanged: rest.len(), notes: Vec::new() }
    }

    pub fn count(&self, action: Action) -> usize {
        self.sections.iter().flat_map(|section| &section.changes).filter(|it| it.action == action).count()
    }

    pub fn has_errors(&self) -> bool {
        self.sections.iter().any(|section| !section.errors.is_empty())
    }
}
