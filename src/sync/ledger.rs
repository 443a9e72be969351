//! What an owner remembers of its objects between runs. It only saves requests: losing it costs one
//! dry-run of each object.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};

use tokio::time::Instant;

use super::health::CustomVerdicts;
use super::order::{Stage, rank};
use super::prerequisites::{Blocked, Gate};
use super::prune::Leaving;
use super::repair::{Standing, Verified};
use super::{Drift, Failure, Inventory, Target, Unhealthy};
use crate::cluster::{Cached, Error, Followed, Key, Kind, Scope, Summary};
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

pub(super) struct Signals {
    wake: Box<dyn Fn() + Send + Sync>,
    wants_health: AtomicBool,
    until_healthy: Countdown,
    /// Expressions may judge health by any field.
    pub judges_any_field: AtomicBool,
    pub awaits_rollout: AtomicBool,
    pub until_rolled_out: Countdown,
}

/// How many more rollouts must finish before a wait is looked at again. A run for each would take quadratic time.
/// It is zero while they are counted, so that an event in that time calls for a run.
#[derive(Default)]
pub(super) struct Countdown(AtomicIsize);

impl Countdown {
    /// Waiting for half of them keeps the names in the owner's message fresh, for few runs more.
    pub fn set(&self, in_progress: usize) {
        self.0.store(in_progress as isize / 2, Ordering::SeqCst);
    }

    /// Counts one, and tells whether a run is due.
    fn step(&self) -> bool {
        self.0.fetch_sub(1, Ordering::SeqCst) <= 1
    }
}

impl Ledger {
    /// `wake` is called when an object changes in a way that calls for another run.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        let (wants_health, until_healthy, judges_any_field, awaits_rollout, until_rolled_out) =
            Default::default();
        let signals = Arc::new(Signals {
            wake: Box::new(wake),
            wants_health,
            until_healthy,
            judges_any_field,
            awaits_rollout,
            until_rolled_out,
        });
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

impl Signals {
    pub fn wake(&self) {
        (self.wake)();
    }

    pub fn follow_owned(
        self: &Arc<Self>,
        target: &Target<'_>,
        kind: &Arc<Kind>,
        key: Key,
    ) -> Followed<Summary> {
        let watch = target.cluster.watches.of(kind, Scope::Labelled(target.owner.dialect.watched_labels));
        let signals = self.clone();
        Followed::new(&watch, key, move |before: Option<&Summary>, after| {
            if before.zip(after).is_none_or(|(before, after)| before.fingerprint != after.fingerprint) {
                return signals.wake();
            }
            signals.on_health(before, after);
        })
    }

    pub fn follow_health(
        self: &Arc<Self>,
        target: &Target<'_>,
        kind: &Arc<Kind>,
        key: Key,
    ) -> Followed<Summary> {
        let signals = self.clone();
        let watch = target.cluster.watches.of(kind, Scope::Subscribed);
        Followed::new(&watch, key, move |before, after| signals.on_health(before, after))
    }

    fn on_health(&self, before: Option<&Summary>, after: Option<&Summary>) {
        let is_set = |flag: &AtomicBool| flag.load(Ordering::SeqCst);
        let health = |it: &Summary| (it.health.status, it.without_status_since());
        let is_news = before.zip(after).is_none_or(|(before, after)| health(before) != health(after));
        let is_step = before.is_some()
            && after.is_some_and(|it| matches!(it.health.status, Status::InProgress | Status::Current));
        let is_due = |wait: &Countdown| is_news && (!is_step || wait.step());
        let for_health =
            is_set(&self.wants_health) && (is_set(&self.judges_any_field) || is_due(&self.until_healthy));
        let for_rollout = is_set(&self.awaits_rollout) && is_due(&self.until_rolled_out);
        if for_health || for_rollout {
            self.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wait_for_many_rollouts_is_woken_once_half_finish_and_by_any_that_fails_or_goes() {
        let with = |status| {
            let mut summary = Summary::new(&Kind::namespaced::<ConfigMap>(), json!({}));
            summary.health.status = status;
            summary
        };
        let [rolling, done, failed] = [Status::InProgress, Status::Current, Status::Failed].map(with);
        let finished = (Some(&rolling), Some(&done));
        for (case, events, wanted) in [
            ("two of six finish", &[finished; 2][..], 0),
            ("three of six finish", &[finished; 3], 1),
            ("one fails", &[(Some(&rolling), Some(&failed))], 1),
            ("one goes", &[(Some(&rolling), None)], 1),
            ("a list shows one", &[(None, Some(&done))], 1),
        ] {
            for is_for_prune in [false, true] {
                let wakes = Arc::new(AtomicUsize::new(0));
                let counted = wakes.clone();
                let mut ledger = Ledger::new(move || _ = counted.fetch_add(1, Ordering::SeqCst));
                if is_for_prune {
                    ledger.signals.awaits_rollout.store(true, Ordering::SeqCst);
                    ledger.signals.until_rolled_out.set(6);
                } else {
                    let unhealthy = |name| Unhealthy::in_progress(ObjectId::new("", "Pod", "n", name), "");
                    ledger.wake_on_health(true);
                    ledger.wake_after_rollouts(&["a", "b", "c", "d", "e", "f"].map(unhealthy));
                }
                events.iter().for_each(|(before, after)| ledger.signals.on_health(*before, *after));
                assert_eq!(wakes.load(Ordering::SeqCst), wanted, "{case}");
            }
        }
    }
}
