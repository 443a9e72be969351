//! What other owners mean for the objects that have left our build.

use std::collections::{BTreeMap, HashMap};

use super::Entry;
use super::plan::{Circumstances, HoldReason, Obstacle, WaitReason};
use crate::manifest::ObjectId;
use crate::sync::order::cannot_be_restored;

/// Objects, each with the owners whose inventories list it.
pub type Listed = HashMap<ObjectId, Vec<ObjectId>>;

type IsAboutToPrune = Box<dyn Fn(&ObjectId, &ObjectId) -> bool + Send + Sync>;

#[derive(Default)]
pub struct Peers {
    /// Objects that have left our build, each with an owner that wants it.
    pub wanted: HashMap<ObjectId, ObjectId>,
    /// Those that live owners of another family list too.
    pub listed: Listed,
    /// An owner that may want anything, because it fails to build.
    pub failing: Option<ObjectId>,
    /// Objects that may be moving to an owner which cannot take them yet. Those with data are held.
    pub in_doubt: HashMap<ObjectId, HoldReason>,
    /// Whether an owner is about to delete one of its objects.
    pub is_about_to_prune: Option<IsAboutToPrune>,
    /// Owners that have themselves left our build. The higher the rank, the sooner one is told to go.
    pub child_ranks: HashMap<ObjectId, usize>,
    /// Objects that must outlast some of those owners.
    pub needed_by_children: HashMap<ObjectId, Vec<ObjectId>>,
    /// Those of them that every RBAC object must outlast, since any may give them their rights.
    pub children_with_roles: Vec<ObjectId>,
}

impl Peers {
    /// Whether another owner saves it from being deleted.
    pub fn keeps(&self, id: &ObjectId) -> bool {
        self.wanted.contains_key(id) || self.listed.contains_key(id)
    }

    pub(super) fn is_dropped_by(&self, owner: &ObjectId, id: &ObjectId) -> bool {
        self.is_about_to_prune.as_ref().is_some_and(|is_about_to_prune| is_about_to_prune(owner, id))
    }

    pub(super) fn claim(&self, entries: &[Entry], circumstances: &mut Circumstances) {
        for Entry { candidate, found } in entries {
            let Some(uid) = found.as_ref().map(|found| &found.live.version.uid) else { continue };
            circumstances
                .wanted_by
                .extend(self.wanted.get(&candidate.id).map(|it| (uid.clone(), it.clone())));
            circumstances
                .listed_by
                .extend(self.listed.get(&candidate.id).map(|it| (uid.clone(), it.clone())));
        }
    }

    pub(super) fn hold_what_may_be_moving(&self, entries: &[Entry], circumstances: &mut Circumstances) {
        for Entry { candidate, found } in entries.iter().filter(|it| cannot_be_restored(&it.candidate.id)) {
            let reason = self.in_doubt.get(&candidate.id).cloned();
            let reason = reason.or_else(|| self.failing.clone().map(HoldReason::PeerFails));
            if let (Some(found), Some(reason)) = (found, reason) {
                circumstances.obstruct(&found.live, Obstacle::Harm(reason));
            }
        }
    }

    pub(super) fn await_children<'a>(
        &self,
        entries: impl Iterator<Item = &'a Entry>,
        terminating: &BTreeMap<ObjectId, Vec<String>>,
        circumstances: &mut Circumstances,
    ) {
        let is_leaving = |child: &&ObjectId| terminating.contains_key(child);
        let with_roles = self.children_with_roles.iter().find(is_leaving);
        for Entry { candidate, found } in entries {
            let child = self.needed_by_children.get(&candidate.id).into_iter().flatten().find(is_leaving);
            if let (Some(found), Some(child)) =
                (found, child.or(with_roles.filter(|_| candidate.id.is_rbac())))
            {
                circumstances
                    .obstruct(&found.live, Obstacle::Wait(WaitReason::ChildIsLeaving(child.clone())));
            }
        }
    }
}
