//! What other owners mean for the objects that have left our build.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Entry;
use super::plan::{Circumstances, HoldReason, Obstacle, WaitReason};
use crate::manifest::ObjectId;
use crate::render::Rendered;
use crate::sync::order::cannot_be_restored;

#[derive(Debug, Default)]
pub struct Peers {
    /// Objects that have left our build, each with an owner that wants it.
    pub wanted: HashMap<ObjectId, ObjectId>,
    /// An owner that may want anything, because it fails to build.
    pub failing: Option<ObjectId>,
    /// Objects that may be moving to an owner which cannot take them yet. Those with data are held.
    pub in_doubt: HashMap<ObjectId, HoldReason>,
    /// The builds of owners that prune whatever these lack.
    pub pruning: HashMap<ObjectId, Arc<Rendered>>,
    /// Owners that have themselves left our build. The higher the rank, the sooner one is told to go.
    pub child_ranks: HashMap<ObjectId, usize>,
    /// Objects that must outlast some of those owners.
    pub needed_by_children: HashMap<ObjectId, Vec<ObjectId>>,
}

impl Peers {
    /// Whether an owner is about to delete one of its objects.
    pub(super) fn is_dropped_by(&self, owner: &ObjectId, id: &ObjectId) -> bool {
        // A manifest may give a cluster-scoped object a namespace.
        let is_it = |it: &ObjectId| {
            it.name == id.name
                && it.is(&id.group, &id.kind)
                && (id.namespace.is_empty() || it.namespace == id.namespace)
        };
        self.pruning.get(owner).is_some_and(|build| !build.objects.iter().any(|object| is_it(&object.id)))
    }

    pub(super) fn claim(&self, entries: &[Entry], circumstances: &mut Circumstances) {
        let claim = |Entry { candidate, found }: &Entry| {
            Some((found.as_ref()?.live.version.uid.clone(), self.wanted.get(&candidate.id)?.clone()))
        };
        circumstances.wanted_by.extend(entries.iter().filter_map(claim));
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
        for Entry { candidate, found } in entries {
            let mut children = self.needed_by_children.get(&candidate.id).into_iter().flatten();
            if let (Some(found), Some(child)) =
                (found, children.find(|child| terminating.contains_key(child)))
            {
                circumstances
                    .obstruct(&found.live, Obstacle::Wait(WaitReason::ChildIsLeaving(child.clone())));
            }
        }
    }
}
