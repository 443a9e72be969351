//! Deletes what has left the build: read afresh, decide, then delete exactly what was read.
//! With nothing desired, this destroys an owner's objects.

mod contents;
mod layers;
mod object;
mod peers;
mod plan;
mod sweep;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use contents::{Inspection, has_contents};
pub use layers::Dependencies;
pub(super) use layers::Graph;
use object::{Candidate, Found};
pub use peers::{Listed, Peers};
use plan::{Circumstances, Decision, Obstacle};
pub use plan::{HoldReason, WaitReason};

use super::ledger::{Item, Ledger};
use super::{Change, Failure, Inventory, Target};
use crate::cluster::{Cached, Error, Followed, Propagation, Summary};
use crate::manifest::{InvalidInventoryId, ObjectId};

#[derive(Clone, Copy, Default)]
pub struct PruneRules<'a> {
    /// Holds every delete, because the build looks like a mistake.
    pub build_is_suspect: bool,
    /// The token that the user gave to release held objects.
    pub approval: Option<&'a str>,
    pub propagation: Propagation,
    pub layering: Option<Layering>,
    pub peers: Option<&'a Peers>,
}

impl PruneRules<'_> {
    /// The higher goes first.
    fn rank(&self, target: &Target<'_>, id: &ObjectId) -> (usize, usize) {
        let among_children = self.peers.and_then(|peers| peers.child_ranks.get(id).copied());
        (target.owner.dialect.deletion.order.rank(id), among_children.unwrap_or(0))
    }
}

/// Deletes an object only once all that depend on it have gone. An object that cannot be read may
/// depend on any other, so nothing is deleted until all can be.
#[derive(Clone, Copy, Debug)]
pub struct Layering {
    pub read_dependencies: fn(id: &ObjectId, metadata: &Value) -> Dependencies,
    /// How long the next layer waits for a deleted object to go.
    pub timeout: Duration,
}

#[derive(Debug, Default)]
pub struct Pruned {
    pub changes: Vec<Change>,
    /// What stays in the inventory: all that is neither gone nor released.
    pub survivors: Inventory,
    pub setbacks: Vec<(ObjectId, Setback)>,
    /// With the finalizers that each had when it was last read.
    pub terminating: BTreeMap<ObjectId, Vec<String>>,
    pub waiting: Vec<(ObjectId, WaitReason)>,
    /// Objects that another owner wants, each with that owner.
    pub moving: Vec<(ObjectId, ObjectId)>,
    pub held: Option<Held>,
    pub unparsable: Vec<InvalidInventoryId>,
}

#[derive(Debug)]
pub struct Held {
    pub objects: Vec<(ObjectId, HoldReason)>,
    pub token: String,
}

/// Why an object that should go is still there.
#[derive(Debug)]
pub enum Setback {
    /// The step that failed, and how.
    Request(&'static str, Error),
    /// It was deleted, but has not gone in the time that its layer had.
    TimedOut,
    /// It cannot be deleted in order, for this cause.
    Skipped(String),
}

/// An object that was told to go.
pub(super) struct Leaving {
    live: Followed<Summary>,
    finalizers: Vec<String>,
    since: Instant,
}

/// Stale entries, parted into those that need a read and those whose outcome is known without one.
pub struct Sifted {
    candidates: Vec<Candidate>,
    settled: Pruned,
}

impl Sifted {
    pub fn needs_requests(&self) -> bool {
        !self.candidates.is_empty()
    }
}

/// A candidate that was read.
struct Entry {
    candidate: Candidate,
    found: Option<Found>,
}

impl Pruned {
    pub fn failures(&self) -> Vec<Failure> {
        let failure = |(id, setback): &(ObjectId, Setback)| match setback {
            Setback::Request(step, error) => Failure::at_step(id, step, error),
            Setback::TimedOut => Failure { message: format!("{id} did not go in time"), transient: true },
            Setback::Skipped(cause) => {
                Failure { message: format!("{id} was skipped: {cause}"), transient: true }
            }
        };
        self.setbacks.iter().map(failure).collect()
    }

    /// The other owners whose next change may end a hand-over or a hold.
    pub fn awaited_owners(&self) -> impl Iterator<Item = &ObjectId> {
        let holding =
            self.held.iter().flat_map(|held| &held.objects).filter_map(|(_, reason)| match reason {
                HoldReason::PeerFails(owner) | HoldReason::TakesAlong(_, plan::Claim::OwnedBy(owner)) => {
                    Some(owner)
                }
                _ => None,
            });
        self.moving.iter().map(|(_, peer)| peer).chain(holding)
    }

    /// Whether every setback is a refusal for lack of rights.
    pub fn is_only_forbidden(&self) -> bool {
        self.setbacks.iter().all(|(_, it)| matches!(it, Setback::Request(_, error) if error.is_forbidden()))
    }

    fn keep(&mut self, candidate: Candidate) {
        self.survivors.insert(candidate.inventory_id, candidate.version);
    }

    fn set_back(&mut self, candidate: Candidate, setback: Setback) {
        self.setbacks.push((candidate.id.clone(), setback));
        self.keep(candidate);
    }
}

impl Target<'_> {
    /// Takes the owner's marks off an object, unless it is another's.
    pub async fn release(&self, id: &ObjectId) -> Result<(), Error> {
        object::release(self, id).await
    }
}

impl Leaving {
    fn is_seen(&self) -> bool {
        matches!(self.live.cached(), Cached::Present(summary) if summary.terminating)
    }
}

impl Ledger {
    /// While a watch shows that the next layer must wait: when that wait runs out.
    pub fn layer_deadline(&self, timeout: Duration) -> Option<Instant> {
        let (now, seen) = (Instant::now(), self.leaving.values().filter(|leaving| leaving.is_seen()));
        seen.map(|leaving| leaving.since + timeout).filter(|deadline| now < *deadline).max()
    }

    pub async fn prune(&mut self, target: &Target<'_>, stale: &Inventory, rules: PruneRules<'_>) -> Pruned {
        let sifted = self.sift(target, stale, rules.layering);
        self.prune_sifted(target, sifted, rules).await
    }

    pub async fn prune_sifted(
        &mut self,
        target: &Target<'_>,
        sifted: Sifted,
        rules: PruneRules<'_>,
    ) -> Pruned {
        let (Sifted { candidates, settled: mut pruned }, since) = (sifted, Instant::now());
        let mut entries = self.read(target, candidates, rules, since, &mut pruned).await;
        if entries.is_empty() {
            self.departing_owners.clear();
            return pruned;
        }
        let mut circumstances = Circumstances::new(self.desired_uids());
        rules.peers.inspect(|peers| peers.claim(&entries, &mut circumstances));
        if !target.options.skips_holds {
            rules.peers.inspect(|peers| peers.hold_what_may_be_moving(&entries, &mut circumstances));
            self.inspect_containers(target, &entries, rules.peers, since, &mut circumstances).await;
            circumstances.build_is_suspect = rules.build_is_suspect;
        }
        let found = entries.iter().filter_map(|entry| entry.found.as_ref());
        let held = plan::held_uids(found.map(|found| &found.live), &circumstances);
        let token = plan::approval_token(&held);
        if rules.approval == Some(&token) {
            circumstances.approved_uids.extend(held);
        }

        entries.sort_by_cached_key(|Entry { candidate, .. }| {
            Reverse((rules.rank(target, &candidate.id), candidate.id.clone()))
        });
        let held = self.sweep(target, entries, circumstances, rules, &mut pruned).await;
        pruned.held = (!held.is_empty()).then_some(Held { objects: held, token });
        pruned
    }

    pub fn sift(&mut self, target: &Target<'_>, stale: &Inventory, layering: Option<Layering>) -> Sifted {
        self.leaving.retain(|id, _| stale.contains_key(id));
        let mut pruned = Pruned::default();
        self.signals.awaits_rollout.store(false, Ordering::SeqCst);
        let (mut candidates, rollout) = (Vec::new(), std::cell::LazyCell::new(|| self.unfinished_rollout()));
        for (inventory_id, version) in stale.clone() {
            // In layers, one that lingers still holds up what it depends on.
            let seen = self.leaving.get(&inventory_id).filter(|it| layering.is_none() && it.is_seen());
            match (target.owner.dialect.read_inventory_id)(&inventory_id) {
                Ok(id) if let Some(leaving) = seen => {
                    pruned.terminating.insert(id, leaving.finalizers.clone());
                }
                Ok(id)
                    if plan::is_generated(&id)
                        && let Some(workload) = &*rollout =>
                {
                    pruned.waiting.push((id, WaitReason::Rollout(workload.clone())));
                }
                Ok(id) => {
                    candidates.push(Candidate { inventory_id, version, id });
                    continue;
                }
                Err(error) => pruned.unparsable.push(error),
            }
            pruned.survivors.insert(inventory_id, version);
        }
        Sifted { candidates, settled: pruned }
    }

    async fn read(
        &self,
        target: &Target<'_>,
        candidates: Vec<Candidate>,
        rules: PruneRules<'_>,
        since: Instant,
        pruned: &mut Pruned,
    ) -> Vec<Entry> {
        let reads =
            target.concurrently(candidates.iter().collect(), |it| it.read(target, rules, since)).await;
        let is_blind = rules.layering.is_some() && reads.iter().any(Result::is_err);
        let mut entries = Vec::new();
        for (candidate, read) in candidates.into_iter().zip(reads) {
            match read {
                Err(setback) => pruned.set_back(candidate, setback),
                Ok(_) if is_blind => pruned.keep(candidate),
                Ok(mut found) => {
                    // Deleting what was made again in its place might never end.
                    let deleted = self.leaving.get(&candidate.inventory_id).and_then(|it| it.live.answered());
                    let is_new = |found: &mut Found| deleted.is_some_and(|old| old.uid != found.summary.uid);
                    found.take_if(|found| rules.layering.is_some() && is_new(found));
                    entries.push(Entry { candidate, found });
                }
            }
        }
        entries
    }

    fn desired_uids(&self) -> HashSet<String> {
        let desired = self.items.iter().filter_map(|item| item.live.as_ref());
        let known = desired.flat_map(|live| [live.answered().cloned(), live.watch().last_shown(live.key())]);
        known.flatten().map(|summary| summary.uid.to_string()).collect()
    }

    /// Looks into each Namespace and CRD that may be deleted. One that cannot be looked into stays.
    async fn inspect_containers(
        &mut self,
        target: &Target<'_>,
        entries: &[Entry],
        peers: Option<&Peers>,
        since: Instant,
        circumstances: &mut Circumstances,
    ) {
        let (mut doomed, mut containers) = (HashSet::new(), Vec::new());
        let mut wanted: HashSet<_> =
            peers.iter().flat_map(|it| it.wanted.keys().chain(it.listed.keys())).cloned().collect();
        for Entry { candidate, found } in entries {
            let Some(Found { live, .. }) = found else { continue };
            let decision = plan::decide(Some(live), circumstances);
            if has_contents(&candidate.id) && matches!(decision, Decision::Delete(_) | Decision::Hold(_)) {
                containers.push((&candidate.id, live));
            }

            doomed.extend(matches!(decision, Decision::Delete(_)).then_some(&*live.version.uid));
        }
        wanted.extend(self.items.iter().filter(|_| !containers.is_empty()).map(Item::id));
        let home = target.home.clone().map(|cluster| Target { cluster, ..target.clone() });
        let home = home.as_ref().unwrap_or(target);
        let (inspection, mut departing) =
            (Inspection { target, home, peers, signals: &self.signals, wanted, doomed, since }, Vec::new());
        for (id, live) in containers {
            let (obstacle, owners) = inspection.of(id).await.unwrap_or_else(|error| {
                (Some(Obstacle::OutOfOrder(format!("cannot tell what it contains: {error}"))), Vec::new())
            });
            obstacle.into_iter().for_each(|obstacle| circumstances.obstruct(live, obstacle));
            departing.extend(owners);
        }
        self.departing_owners = departing;
    }
}
