//! What an owner remembers of its objects between runs. It only saves requests: losing it costs one
//! dry-run of each object.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::Instant;

use super::health::CustomVerdicts;
use super::order::{Stage, rank};
use super::prerequisites::{Blocked, Gate};
use super::prune::Leaving;
use super::repair::{Standing, Verified};
use super::signals::Signals;
use super::{Drift, Failure, Inventory, Target, Unhealthy};
use crate::cluster::{Cached, Error, Followed, Kind, Summary};
use crate::health::Status;
use crate::manifest::{Object, ObjectId};

pub struct Ledger {
    /// In the order of applying.
    pub(super) items: Vec<Item>,
    /// Objects that are checked for health but not applied.
    pub(super) awaited: HashMap<ObjectId, Followed<Summary>>,
    /// By inventory id: objects that were told to go, and have not yet.
    pub(super) leaving: HashMap<String, Leaving>,
    /// Other owners that have yet to delete their objects from a Namespace or CRD.
    pub(super) departing_owners: Vec<Followed<Summary>>,
    /// Since when the run has been waiting for a stage.
    pub(super) stage_wait: Option<(Stage, Instant)>,
    /// When health that no watch shows is next asked for.
    pub(super) next_poll: Option<Instant>,
    pub(super) custom_verdicts: CustomVerdicts,
    /// Objects that another owner renders too.
    pub(super) contested: HashSet<ObjectId>,
    pub(super) signals: Arc<Signals>,
    pub(super) write_inventory_id: fn(&ObjectId) -> String,
}

pub(super) struct Item {
    pub object: Object,
    pub stage: Stage,
    pub gate: Option<Box<Gate>>,
    /// Absent until the server is known to serve its kind.
    pub live: Option<Followed<Summary>>,
    pub standing: Standing,
    pub notes: Notes,
}

/// What checks have found that the owner should be told.
#[derive(Default)]
pub(super) struct Notes {
    pub met_another_owner: bool,
    /// The other owner whose marks the last check left it with.
    pub yielded_to: Option<Box<ObjectId>>,
    /// That owner has given it up.
    pub is_inherited: bool,
    /// Left out, because the server does not know them.
    pub unknown_fields: Vec<String>,
    is_told: bool,
    /// Drift that is only reported, or that keeps coming back.
    pub drift: Option<Box<Drift>>,
    /// Only in a rehearsal: the live object, and what the write would make of it.
    pub compared: Option<Box<[serde_json::Value; 2]>>,
    pub blocked: Option<Box<Blocked>>,
    /// How the last request for it failed.
    pub failure: Option<Box<str>>,
}

impl Ledger {
    /// `wake` is called when an object changes in a way that calls for another run.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        let signals = Arc::new(Signals::new(wake));
        let (items, awaited, leaving, departing_owners, stage_wait, next_poll, custom_verdicts, contested) =
            Default::default();
        Self {
            items,
            awaited,
            leaving,
            departing_owners,
            stage_wait,
            next_poll,
            custom_verdicts,
            contested,
            signals,
            write_inventory_id: ObjectId::to_inventory_id,
        }
    }

    /// Takes a new build. Objects that are as before keep what is known of them.
    pub fn set_desired(&mut self, objects: &[Object], target: &Target<'_>) {
        let mut known: HashMap<_, _> =
            self.items.drain(..).map(|item| (item.object.id.clone(), item)).collect();
        self.items.reserve_exact(objects.len());
        self.write_inventory_id = target.owner.dialect.write_inventory_id;
        for object in objects {
            let known = known.remove(&object.id).filter(|item| item.object.version == object.version);
            let (live, (standing, notes)) = match known {
                Some(item) if item.object.hash == object.hash => (item.live, (item.standing, item.notes)),
                Some(item) => (item.live, Default::default()),
                None => Default::default(),
            };
            let stage = Stage::of(&object.id, &target.options.early_kinds);
            self.items.push(Item { object: object.clone(), stage, gate: None, live, standing, notes });
        }
        self.items.sort_by_cached_key(|item| (item.stage, rank(&item.object.id), item.object.id.clone()));
    }

    /// For a build that an earlier process applied: whatever differs from it now has drifted.
    pub fn presume_applied(&mut self) {
        self.items.iter_mut().for_each(|item| item.standing.verdict = Some(Verified::PutOff));
    }

    /// Ends its watches, and keeps only the knowledge of which desired forms were applied.
    pub fn pause(&mut self) {
        (self.awaited, self.leaving, self.departing_owners) = Default::default();
        self.items.iter_mut().for_each(|item| (item.live, item.standing.due) = (None, true));
    }

    /// Makes the next apply ask about whatever the watches cannot vouch for, drift whose repair was
    /// put off included. Without this, it only repairs fresh drift.
    pub fn doubt_unconfirmed(&mut self) {
        let now = Instant::now();
        self.stage_wait = None;
        for item in &mut self.items {
            // One that keeps failing may belong to a kind that has since been redefined.
            item.live.take_if(|live| item.standing.due && matches!(live.cached(), Cached::Unknown));
            // The values that it copies may have changed, or be about to.
            if item.gate.as_ref().is_some_and(|gate| !gate.mutations.is_empty()) {
                item.standing = Standing::default();
            } else if !item.is_confirmed() {
                item.standing.due = true;
            } else if item.standing.make_peace(now) {
                item.notes.drift = None;
            }
        }
    }

    /// Makes the next run ask about what the watches do vouch for, since admission and rights can change unseen.
    pub fn doubt_confirmed(&mut self) {
        self.awaited.values_mut().for_each(Followed::forget_answer);
        self.custom_verdicts.clear();
        for item in &mut self.items {
            item.standing.due |= item.is_confirmed();
        }
    }

    /// Drift of the `contested` objects waits for a scheduled run. Those that another owner has `left`, or
    /// contests no more, may carry its marks, and are taken back now: nobody would prune them otherwise.
    pub fn set_contested(&mut self, contested: HashSet<ObjectId>, left: &HashSet<ObjectId>) {
        let before = std::mem::replace(&mut self.contested, contested);
        for item in self.items.iter_mut().filter(|_| !(before.is_empty() && left.is_empty())) {
            let (id, is_yielded) = (item.id(), item.notes.yielded_to.is_some());
            let is_ours_again = (before.contains(&id) && (is_yielded || !item.is_confirmed()))
                || (left.contains(&id) && is_yielded);
            if is_ours_again && !self.contested.contains(&id) {
                (item.standing.due, item.notes.is_inherited, item.notes.yielded_to) = (true, true, None);
                self.signals.wake();
            }
        }
    }

    /// Whether an object has carried another owner's marks since the last call.
    pub fn take_sighting_of_another_owner(&mut self) -> bool {
        self.items.iter_mut().fold(false, |met, item| std::mem::take(&mut item.notes.met_another_owner) | met)
    }

    /// The fields that were left out, because the server does not know them.
    /// Each is told once for each desired form.
    pub fn take_unknown_fields(&mut self) -> Vec<(ObjectId, Vec<String>)> {
        let noted =
            self.items.iter_mut().filter(|item| !item.notes.unknown_fields.is_empty() && !item.notes.is_told);
        let take = |item: &mut Item| {
            item.notes.is_told = true;
            (item.id(), std::mem::take(&mut item.notes.unknown_fields))
        };
        noted.map(take).collect()
    }

    /// Drift that is only reported, or that keeps coming back.
    pub fn standing_drift(&self) -> Vec<(ObjectId, &Drift)> {
        self.items
            .iter()
            .filter_map(|item| item.notes.drift.as_deref().map(|drift| (item.id(), drift)))
            .collect()
    }

    /// Whether a change of health alone calls for a run.
    pub fn wake_on_health(&mut self, wanted: bool) {
        self.signals.until_healthy.set(0);
        self.signals.wants_health.store(wanted, Ordering::SeqCst);
    }

    /// For a wait that ends only when all are healthy: skips the first rollouts to finish. An object that fails
    /// or goes still calls for a run.
    pub fn wake_after_rollouts(&mut self, unhealthy: &[Unhealthy]) {
        let in_progress = unhealthy.iter().filter(|it| it.verdict.status == Status::InProgress);
        self.signals.until_healthy.set(in_progress.count());
    }

    /// The applied objects of one kind.
    pub fn applied_ids<'a>(&'a self, group: &'a str, kind: &'a str) -> impl Iterator<Item = ObjectId> + 'a {
        self.items
            .iter()
            .filter(move |item| item.object.id.is(group, kind) && !item.standing.is_skipped())
            .map(Item::id)
    }

    /// The desired objects whose ids are known, in the order of applying.
    pub fn inventory(&self) -> Inventory {
        let known = self.items.iter().filter(|item| item.live.is_some() || item.standing.is_skipped());
        known.map(|item| self.entry(item)).collect()
    }

    pub(super) fn entry(&self, item: &Item) -> (String, String) {
        ((self.write_inventory_id)(&item.id()), item.object.version.clone())
    }
}

impl Item {
    /// As the server knows it, once its kind is known.
    pub fn id(&self) -> ObjectId {
        self.live.as_ref().map_or_else(|| self.object.id.clone(), |live| live.kind().id(live.key()))
    }

    pub fn is_confirmed(&self) -> bool {
        self.live.as_ref().is_some_and(|live| self.standing.is_confirmed_by(&live.cached()))
    }

    pub fn note_failure(&mut self, failure: Failure) -> Failure {
        self.notes.failure = Some(failure.message.as_str().into());
        failure
    }

    /// Joins the watch of the object's kind, which must precede any request for the object.
    pub async fn follow(
        &mut self,
        target: &Target<'_>,
        signals: &Arc<Signals>,
        since: Instant,
    ) -> Result<(), Failure> {
        if self.live.is_some() || !self.standing.due || self.notes.blocked.is_some() {
            return Ok(());
        }
        match self.resolve(target, since).await {
            Ok(kind) => {
                self.live = Some(signals.follow_owned(
                    target,
                    &kind,
                    kind.key(&self.object.id.namespace, &self.object.id.name),
                ))
            }
            // An object that is never written does not need its kind to exist.
            Err(_) if target.owner.switches(&self.object.to_value()).ignored => {
                self.standing.settle(Verified::Skipped(None))
            }
            Err(failure) => return Err(self.note_failure(failure)),
        }
        Ok(())
    }

    async fn resolve(&self, target: &Target<'_>, since: Instant) -> Result<Arc<Kind>, Failure> {
        let Object { id, version, .. } = &self.object;
        let found = target.cluster.discovery.find(&id.group, &id.kind, Some(version), since).await;
        let kind = found.map_err(|error: Error| Failure::of_dry_run(id, &error))?;
        if kind.namespaced && id.namespace.is_empty() {
            let message =
                format!("{id} namespace not specified: set metadata.namespace or spec.targetNamespace");
            return Err(Failure { message, transient: false });
        }
        Ok(kind)
    }
}
