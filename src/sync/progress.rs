//! How far each desired object has got, for an owner that reports on them one by one.

use std::collections::HashSet;

use super::ledger::{Item, Ledger};
use super::prerequisites::Blocked;
use crate::manifest::ObjectId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress<'a> {
    /// It has not been tried yet.
    Pending,
    Applied,
    /// It exists, and is only ever created.
    LeftAsItIs,
    /// It was left with this other owner.
    Yielded(&'a ObjectId),
    /// It cannot be applied in order, for this cause.
    Skipped(&'a str),
    Failed(&'a str),
}

impl Ledger {
    /// In the order of applying, each by the id that its manifest has.
    pub fn progress(&self) -> impl Iterator<Item = (&ObjectId, Progress<'_>)> {
        self.items.iter().map(|item| (&item.object.id, item.progress()))
    }

    /// Lets the next apply, and no later one, take these objects from their owners.
    pub fn inherit(&mut self, ids: &HashSet<ObjectId>) {
        for item in self.items.iter_mut().filter(|item| ids.contains(&item.object.id)) {
            (item.standing.due, item.notes.is_inherited) = (true, true);
        }
    }
}

impl Item {
    fn progress(&self) -> Progress<'_> {
        let notes = &self.notes;
        match (notes.blocked.as_deref(), &notes.failure, &notes.yielded_to) {
            (Some(Blocked::Skipped(cause, _)), ..) => Progress::Skipped(cause),
            (None, Some(message), _) if self.standing.due => Progress::Failed(message),
            _ if self.standing.due => Progress::Pending,
            (.., Some(owner)) => Progress::Yielded(owner),
            _ if self.standing.is_skipped() => Progress::LeftAsItIs,
            _ => Progress::Applied,
        }
    }
}
