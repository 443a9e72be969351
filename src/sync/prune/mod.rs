//! Deletes what has left the build: read afresh, decide, then delete exactly what was read.
//! With nothing desired, this destroys an owner's objects.

mod plan;

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

pub use plan::HoldReason;
use plan::{Circumstances, Decision, Live};

use super::ledger::Ledger;
use super::order::{by_rank, rank};
use super::{Action, Change, Failure, Inventory, Target};
use crate::cluster::{Cached, Error, Key, Kind, Preconditions, Summary};
use crate::manifest::{InvalidInventoryId, ObjectId};

/// An object's controller may write its status between our read and our delete.
const DELETE_TRIES: usize = 5;

#[derive(Clone, Copy, Debug, Default)]
pub struct PruneRules<'a> {
    /// Holds every delete, because the build looks like a mistake.
    pub build_is_suspect: bool,
    /// The token that the user gave to release held objects.
    pub approval: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct Pruned {
    pub changes: Vec<Change>,
    /// What stays in the inventory: all that is neither gone nor released.
    pub survivors: Inventory,
    pub failures: Vec<Failure>,
    /// Whether the server refused every failed request for lack of rights.
    pub only_forbidden: bool,
    pub terminating: Vec<ObjectId>,
    pub held: Option<Held>,
    pub unparsable: Vec<InvalidInventoryId>,
}

#[derive(Debug)]
pub struct Held {
    pub objects: Vec<(ObjectId, HoldReason)>,
    pub token: String,
}

struct Candidate {
    inventory_id: String,
    version: String,
    id: ObjectId,
}

/// An object that exists, and where it was read.
struct Found {
    kind: Arc<Kind>,
    key: Key,
    live: Live,
    summary: Summary,
}

type StepError = (&'static str, Error);

enum Outcome {
    Gone,
    Released,
    /// With whether this run deleted it.
    Terminating(Box<Found>, bool),
    Held(HoldReason),
}

impl Ledger {
    /// Whether pruning these entries would make any request.
    pub fn has_prune_work(&self, stale: &Inventory) -> bool {
        stale.keys().any(|id| !self.is_seen_terminating(id))
    }

    pub async fn prune(&mut self, target: &Target<'_>, stale: &Inventory, rules: PruneRules<'_>) -> Pruned {
        self.leaving.retain(|id, _| stale.contains_key(id));
        let mut pruned = Pruned { only_forbidden: true, ..Pruned::default() };
        let candidates = self.candidates(stale, &mut pruned);
        if candidates.is_empty() {
            return pruned;
        }
        let since = Instant::now();
        let reads = target
            .concurrently(candidates.iter().collect(), |candidate| read(target, candidate, since))
            .await;
        let (circumstances, token) = self.circumstances(&reads, rules);
        let (circumstances, mut held) = (&circumstances, Vec::new());
        for of_one_rank in by_rank(candidates.into_iter().zip(reads), |(candidate, _)| rank(&candidate.id)) {
            let outcomes = target.concurrently(of_one_rank, |(candidate, found)| async move {
                let outcome = carry_out(target, &candidate, found, circumstances).await;
                (candidate, outcome)
            });
            for (candidate, outcome) in outcomes.await {
                if let Ok(Outcome::Held(reason)) = outcome {
                    held.push((candidate.id.clone(), reason));
                }
                self.note(target, candidate, outcome, &mut pruned);
            }
        }
        pruned.held = (!held.is_empty()).then_some(Held { objects: held, token });
        pruned
    }

    fn is_seen_terminating(&self, inventory_id: &str) -> bool {
        let leaving = self.leaving.get(inventory_id);
        leaving.is_some_and(|live| matches!(live.cached(), Cached::Present(summary) if summary.terminating))
    }

    /// The entries that need a read, in the reverse of the order of applying.
    fn candidates(&self, stale: &Inventory, pruned: &mut Pruned) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for (inventory_id, version) in stale.clone() {
            match ObjectId::from_inventory_id(&inventory_id) {
                Ok(id) if self.is_seen_terminating(&inventory_id) => pruned.terminating.push(id),
                Ok(id) => {
                    candidates.push(Candidate { inventory_id, version, id });
                    continue;
                }
                Err(error) => pruned.unparsable.push(error),
            }
            pruned.survivors.insert(inventory_id, version);
        }
        candidates.sort_by_cached_key(|candidate| Reverse((rank(&candidate.id), candidate.id.clone())));
        candidates
    }

    /// Also returns the token that would approve what is held.
    fn circumstances(
        &self,
        reads: &[Result<Option<Found>, StepError>],
        rules: PruneRules<'_>,
    ) -> (Circumstances, String) {
        let desired = self.items.iter().filter_map(|item| item.live.as_ref());
        let known = desired.flat_map(|live| [live.answered().cloned(), live.watch().last_shown(live.key())]);
        let desired_uids = known.flatten().map(|summary| summary.uid.to_string()).collect();
        let mut circumstances =
            Circumstances { desired_uids, build_is_suspect: rules.build_is_suspect, ..Default::default() };
        let held = plan::held_uids(reads.iter().flatten().flatten().map(|found| &found.live), &circumstances);
        let token = plan::approval_token(&held);
        if rules.approval == Some(&token) {
            circumstances.approved_uids.extend(held);
        }
        (circumstances, token)
    }

    fn note(
        &mut self,
        target: &Target<'_>,
        candidate: Candidate,
        outcome: Result<Outcome, StepError>,
        pruned: &mut Pruned,
    ) {
        let Candidate { inventory_id, version, id } = candidate;
        // One that was seen leaving has been reported already.
        let was_leaving = self.leaving.remove(&inventory_id);
        let (action, survives) = match outcome {
            Ok(Outcome::Gone) => (was_leaving.is_none().then_some(Action::Deleted), false),
            Ok(Outcome::Released) => (Some(Action::Skipped), false),
            Ok(Outcome::Held(_)) => (None, true),
            Ok(Outcome::Terminating(found, deleted_now)) => {
                let Found { kind, key, summary, .. } = *found;
                let mut live = self.signals.follow_owned(target, &kind, key);
                // It may have gone before we began to listen.
                if was_leaving.is_none() && matches!(live.cached(), Cached::Missing(_)) {
                    self.signals.wake();
                }
                live.saw(Some(Arc::new(summary)));
                self.leaving.insert(inventory_id.clone(), live);
                pruned.terminating.push(id.clone());
                (deleted_now.then_some(Action::Deleted), true)
            }
            Err((step, error)) => {
                pruned.only_forbidden &= error.is_forbidden();
                pruned.failures.push(Failure::at_step(&id, step, &error));
                (None, true)
            }
        };
        pruned.changes.extend(action.map(|action| Change { id, action, drift: None }));
        if survives {
            pruned.survivors.insert(inventory_id, version);
        }
    }
}

async fn carry_out(
    target: &Target<'_>,
    candidate: &Candidate,
    mut found: Result<Option<Found>, StepError>,
    circumstances: &Circumstances,
) -> Result<Outcome, StepError> {
    let mut tries = 1;
    loop {
        let object = found?;
        let (only_if, object) =
            match (plan::decide(object.as_ref().map(|found| &found.live), circumstances), object) {
                (Decision::Forget, _) | (_, None) => return Ok(Outcome::Gone),
                (Decision::Release, _) => return Ok(Outcome::Released),
                (Decision::Hold(reason), _) => return Ok(Outcome::Held(reason)),
                (Decision::AwaitTermination, Some(object)) => {
                    return Ok(Outcome::Terminating(object.into(), false));
                }
                (Decision::Delete(only_if), Some(object)) => (only_if, object),
            };
        match target.cluster.client.delete(&object.kind, &object.key, &only_if).await {
            Ok(None) => return Ok(Outcome::Gone),
            Ok(Some(lingering)) => {
                return Ok(Outcome::Terminating(
                    Found::new(target, object.kind, object.key, lingering).into(),
                    true,
                ));
            }
            Err(error) if error.is_conflict() && tries < DELETE_TRIES => tries += 1,
            Err(error) => return Err(("delete", error)),
        }
        found = read(target, candidate, Instant::now()).await;
    }
}

/// `None` only if the server says that the object, or its whole kind, is gone.
async fn read(
    target: &Target<'_>,
    candidate: &Candidate,
    since: Instant,
) -> Result<Option<Found>, StepError> {
    let (discovery, id) = (&target.cluster.discovery, &candidate.id);
    let read_at = async |kind: Arc<Kind>| {
        let key = kind.key(&id.namespace, &id.name);
        if kind.namespaced && key.namespace.is_empty() {
            return Ok(None);
        }
        let object = target.cluster.client.get(&kind, &key).await?;
        Ok::<_, Error>(object.map(|object| Found::new(target, kind, key, object)))
    };
    let at_stored_version =
        async { read_at(discovery.find(&id.group, &id.kind, Some(&candidate.version), since).await?).await };
    let answer = match at_stored_version.await {
        Err(error) if error.is_unserved_path() || matches!(error, Error::NotServed { .. }) => {
            match discovery.find_unless_gone(&id.group, &id.kind, since).await {
                Ok(Some(kind)) => read_at(kind).await,
                gone_or_unknown => gone_or_unknown.map(|_| None),
            }
        }
        answer => answer,
    };
    answer.map_err(|error| ("query", error))
}

impl Found {
    fn new(target: &Target<'_>, kind: Arc<Kind>, key: Key, object: Value) -> Self {
        let (version, is_ours, switches) =
            (Preconditions::of(&object), target.owner.owns(&object), target.owner.switches(&object));
        let summary = Summary::new(&kind, object);
        Self {
            kind,
            key,
            live: Live { version, is_ours, terminating: summary.terminating, switches },
            summary,
        }
    }
}
