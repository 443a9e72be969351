//! Applies the desired objects stage by stage: dry-run all, record, then write rank by rank.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::check::Write;
use super::health::POLL_INTERVAL;
use super::ledger::{Item, Ledger};
use super::order::{Stage, by_rank, is_crd, rank};
use super::repair::Need;

use super::{Action, Change, DriftMode, Failure, Inventory, Target};
use crate::listing::abridged;
use crate::manifest::ObjectId;

const STAGE_TIMEOUT: Duration = Duration::from_secs(60);
const AWAITED_SHOWN: usize = 3;

/// Discovery lists a CRD a moment after it is established.
const DISCOVERY_RETRY_MILLIS: [u64; 5] = [0, 20, 50, 200, 500];

/// Where the owner stores its inventory.
pub trait Journal: Send {
    type Error: Send;

    /// Called before objects are written, with an inventory that lists them. If this fails they are
    /// not written, so no object is ever created that a later run could not prune.
    fn record(&mut self, inventory: &Inventory) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

pub struct Applied<E> {
    pub changes: Vec<Change>,
    /// Why the apply did not reach its end.
    pub stopped: Option<Stop<E>>,
    /// When drift that is backing off may be looked at again.
    pub next_repair: Option<Instant>,
}

pub enum Stop<E> {
    /// To be run again when the ledger wakes its owner, and at the latest at this instant. With what it waits for.
    Waiting(Instant, String),
    Failed(Vec<Failure>),
    NotRecorded(E),
}

/// The state of one call of [`Ledger::apply`].
struct Applying<'a, J> {
    target: &'a Target<'a>,
    journal: &'a mut J,
    inventory: &'a mut Inventory,
    /// Entries that this run recorded ahead, and whose objects may not be ours.
    recorded_ahead: HashSet<String>,
    changes: Vec<Change>,
    failures: Vec<Failure>,
}

impl<J: Journal> Applying<'_, J> {
    /// Ends the run at its first failures, unless it is to apply what it can.
    fn note(&mut self, failures: Vec<Failure>) -> Result<(), Stop<J::Error>> {
        self.failures.extend(failures);
        if self.target.policy.is_partial { Ok(()) } else { self.conclude() }
    }

    fn conclude(&mut self) -> Result<(), Stop<J::Error>> {
        if self.failures.is_empty() { Ok(()) } else { Err(Stop::Failed(std::mem::take(&mut self.failures))) }
    }
}

impl Ledger {
    /// Sends requests only for objects that are due or have drifted. `inventory` is the stored one, and
    /// gains whatever may have been created.
    pub async fn apply<J: Journal>(
        &mut self,
        target: &Target<'_>,
        inventory: &mut Inventory,
        journal: &mut J,
    ) -> Applied<J::Error> {
        let (needs, next_repair) = self.plan(target);
        let (recorded_ahead, changes, failures) = Default::default();
        let mut run = Applying { target, journal, inventory, recorded_ahead, changes, failures };
        let stopped = self.apply_stages(&mut run, &needs).await.err();
        if stopped.is_some() {
            run.inventory.retain(|id, _| !run.recorded_ahead.contains(id));
        }
        if !matches!(stopped, Some(Stop::Waiting(..))) {
            self.stage_wait = None;
        }
        if target.policy.defers_to_owners {
            self.items.iter_mut().for_each(|item| item.notes.is_inherited = false);
        }
        Applied { changes: run.changes, stopped, next_repair }
    }

    /// For each item, whether to check it now; and the earliest check that is put off.
    fn plan(&self, target: &Target<'_>) -> (Vec<bool>, Option<Instant>) {
        let (now, own_rbac) = (Instant::now(), std::cell::LazyCell::new(|| self.rbac_of_controller(target)));
        let own_namespace = target.options.own_namespace.as_deref();
        let needs = self.items.iter().map(|Item { object, live, standing, .. }| {
            let Some(live) = live else { return Need::Check };
            let id = &object.id;
            let namespace = if id.is("", "Namespace") { &id.name } else { &live.key().namespace };
            let runs_the_controller = || {
                Some(&**namespace) == own_namespace
                    || (id.is_rbac() && own_rbac.contains(&live.kind().id(live.key())))
            };
            let is_contested =
                || !self.contested.is_empty() && self.contested.contains(&live.kind().id(live.key()));
            let mode = match target.policy.drift {
                DriftMode::Repair if is_contested() => DriftMode::Interval,
                mode => mode,
            };
            standing.need(id, &live.cached(), now, mode, runs_the_controller)
        });
        let needs: Vec<_> = needs.collect();
        let later =
            needs.iter().filter_map(|need| if let Need::CheckAt(at) = need { Some(*at) } else { None });
        (needs.iter().map(|need| *need == Need::Check).collect(), later.min())
    }

    /// The ClusterRoleBindings with a subject in the controller's namespace, and their roles.
    fn rbac_of_controller(&self, target: &Target<'_>) -> HashSet<ObjectId> {
        let Some(own_namespace) = &target.options.own_namespace else { return HashSet::new() };
        let bindings = self
            .items
            .iter()
            .filter(|item| item.object.id.is_rbac() && item.object.id.kind == "ClusterRoleBinding");
        let ids = bindings.filter_map(|item| {
            let (id, binding) = (item.id(), item.object.to_value());
            binding["subjects"].as_array()?.iter().find(|subject| subject["namespace"] == *own_namespace)?;
            Some([ObjectId::new(&id.group, "ClusterRole", "", binding["roleRef"]["name"].as_str()?), id])
        });
        ids.flatten().collect()
    }

    async fn apply_stages<J: Journal>(
        &mut self,
        run: &mut Applying<'_, J>,
        needs: &[bool],
    ) -> Result<(), Stop<J::Error>> {
        let dependency_timeout = run.target.policy.dependency_timeout;
        let mut awaits_stages = dependency_timeout.is_none()
            && (self.stage_wait.is_some()
                || self.items.iter().any(|item| item.standing.due && !item.is_confirmed()));
        // Following all at once starts the watches together, and lets one write record every stage.
        // What fails here is tried again, and reported, when its stage comes.
        let began = Instant::now();
        self.follow(run.target, 0..self.items.len(), began).await;
        let mut look_again = None;
        for range in self.batches() {
            let stage = self.items[range.start].stage;
            if let Some(timeout) = dependency_timeout {
                let wait = self.admit(run.target, range.clone(), timeout).await;
                look_again = look_again.into_iter().chain(wait).min();
            }
            let mut failures = self.follow_after_definitions(run.target, range.clone(), began).await;
            let writes = self.check_stage(run.target, range.clone(), needs, &mut failures).await;
            run.note(failures)?;
            if !writes.is_empty() {
                self.record(run, &writes).await?;
                self.write_stage(run, stage, writes).await?;
            }
            if awaits_stages && stage.is_awaited() {
                match self.await_stage(run.target, stage, range).await {
                    Err(Stop::Failed(timeout)) => {
                        run.note(timeout)?;
                        awaits_stages = false;
                    }
                    outcome => outcome?,
                }
            }
        }
        look_again.map_or_else(|| run.conclude(), |at| Err(Stop::Waiting(at, "dependencies".into())))
    }

    pub(super) async fn follow(
        &mut self,
        target: &Target<'_>,
        range: Range<usize>,
        since: Instant,
    ) -> Vec<Failure> {
        let (mut failures, mut joined) = (Vec::new(), Vec::new());
        for item in self.items[range].iter_mut().filter(|item| item.live.is_none()) {
            failures.extend(item.follow(target, &self.signals, since).await.err());
            joined.extend(item.live.as_ref().map(|live| live.watch().clone()));
        }
        for watch in joined {
            watch.started().await;
        }
        failures
    }

    async fn follow_after_definitions(
        &mut self,
        target: &Target<'_>,
        range: Range<usize>,
        began: Instant,
    ) -> Vec<Failure> {
        let mut failures = self.follow(target, range.clone(), began).await;
        for delay in DISCOVERY_RETRY_MILLIS {
            if failures.is_empty() || !self.lacks_a_kind_that_it_defines(range.clone()) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(delay)).await;
            failures = self.follow(target, range.clone(), Instant::now()).await;
        }
        failures
    }

    fn lacks_a_kind_that_it_defines(&self, range: Range<usize>) -> bool {
        let definitions =
            self.items[..range.start].iter().map(|item| &item.object.id).filter(|id| is_crd(id));
        let groups: HashSet<_> = definitions.filter_map(|id| Some(id.name.split_once('.')?.1)).collect();
        let is_lacking = |item: &&Item| item.live.is_none() && item.notes.blocked.is_none();
        self.items[range].iter().filter(is_lacking).any(|item| groups.contains(&*item.object.id.group))
    }

    /// Returns the writes that are needed, by the index of their item.
    async fn check_stage(
        &mut self,
        target: &Target<'_>,
        range: Range<usize>,
        needs: &[bool],
        failures: &mut Vec<Failure>,
    ) -> Vec<(usize, Write)> {
        let pending = range.clone().zip(&mut self.items[range]).filter(|(index, _)| needs[*index]).collect();
        let checked = target
            .concurrently(pending, |(index, item): (usize, &mut Item)| async move {
                (index, item.check(target).await)
            })
            .await;
        let mut writes = Vec::new();
        for (index, outcome) in checked {
            match outcome {
                Ok(write) => writes.extend(write.map(|write| (index, write))),
                Err(failure) => failures.push(failure),
            }
        }
        writes
    }

    async fn record<J: Journal>(
        &self,
        run: &mut Applying<'_, J>,
        writes: &[(usize, Write)],
    ) -> Result<(), Stop<J::Error>> {
        // Where an entry alone lets a prune delete an object, one that may yet be skipped must get none.
        let entries = match run.target.owner.dialect.deletion.takes_unmarked {
            true => writes.iter().map(|(index, _)| self.entry(&self.items[*index])).collect(),
            false => self.inventory(),
        };
        for (id, version) in entries {
            if !run.inventory.contains_key(&id) {
                run.recorded_ahead.insert(id.clone());
                run.inventory.insert(id, version);
            }
        }
        run.journal.record(run.inventory).await.map_err(Stop::NotRecorded)
    }

    async fn write_stage<J: Journal>(
        &mut self,
        run: &mut Applying<'_, J>,
        stage: Stage,
        writes: Vec<(usize, Write)>,
    ) -> Result<(), Stop<J::Error>> {
        let (target, mut writes) = (run.target, writes.into_iter().peekable());
        let pending = self
            .items
            .iter_mut()
            .enumerate()
            .filter_map(|(index, item)| Some((item, writes.next_if(|(i, _)| *i == index)?.1)));
        for of_one_rank in by_rank(pending, |(item, _)| rank(&item.object.id)) {
            let (mut failures, mut terminating) = (Vec::new(), Vec::new());
            // A write that fails may still have happened, so its entry stays, unless that could cost an object
            // which was there before.
            let dialect = target.owner.dialect;
            for (item, write) in &of_one_rank {
                if write.action == Action::Created || !dialect.deletion.takes_unmarked {
                    run.recorded_ahead.remove(&(dialect.write_inventory_id)(&item.id()));
                }
            }
            let written = target.concurrently(of_one_rank, |(item, write): (&mut Item, Write)| async move {
                (item.id(), item.write(target, write).await)
            });
            for (id, outcome) in written.await {
                match outcome {
                    Ok(Some(change)) => {
                        run.recorded_ahead.remove(&(dialect.write_inventory_id)(&id));
                        run.changes.push(change);
                    }
                    Ok(None) => terminating.push(format!("{id} status: 'Terminating'")),
                    Err(failure) => failures.push(failure),
                }
            }
            run.note(failures)?;
            if !terminating.is_empty() {
                return Err(self.wait(stage, Some(Instant::now() + POLL_INTERVAL), &terminating));
            }
        }
        Ok(())
    }

    async fn await_stage<E>(
        &mut self,
        target: &Target<'_>,
        stage: Stage,
        range: Range<usize>,
    ) -> Result<(), Stop<E>> {
        self.wake_on_health(true);
        let health = self.health_of_stage(target, |index| range.contains(&index)).await;
        if health.unhealthy.is_empty() {
            return Ok(());
        }
        self.wake_after_rollouts(&health.unhealthy);
        Err(self.wait(
            stage,
            health.next_poll,
            &health.unhealthy.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ))
    }

    fn wait<E>(&mut self, stage: Stage, next_poll: Option<Instant>, awaited: &[String]) -> Stop<E> {
        let now = Instant::now();
        let since =
            self.stage_wait.filter(|(waited_for, _)| *waited_for == stage).map_or(now, |(_, since)| since);
        self.stage_wait = Some((stage, since));
        let deadline = since + STAGE_TIMEOUT;
        if now < deadline {
            let until = next_poll.map_or(deadline, |poll| poll.min(deadline));
            return Stop::Waiting(until, abridged(awaited, AWAITED_SHOWN, ", "));
        }
        // The retry has to wait for the stage again, even if nothing else is left to do.
        self.items
            .iter_mut()
            .filter(|item| item.stage == stage)
            .take(1)
            .for_each(|item| item.standing = Default::default());
        Stop::Failed(vec![Failure {
            message: format!("timeout waiting for: [{}]", awaited.join(", ")),
            transient: true,
        }])
    }
}
