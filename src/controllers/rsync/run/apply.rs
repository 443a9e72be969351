//! Brings the cluster to what is desired: let go, apply, wait, prune, and store the inventory.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use super::{Halt, Run, earlier, ensure_permitted};
use crate::api::Time;
use crate::cluster::{Client, Key};
use crate::controllers::config_sync::conditions::spelt;
use crate::controllers::config_sync::dialect::{inventory_id, read_inventory_id};
use crate::controllers::config_sync::inventory::{APPLY, DELETE, Entry, StoredInventory};
use crate::controllers::config_sync::{self, RSync, Wanted};
use crate::controllers::rsync::knv::Code;
use crate::controllers::rsync::memory::Desired;
use crate::controllers::rsync::status::{self, Reading};
use crate::controllers::rsync_finalizer::Permit;
use crate::health::Status;
use crate::manager::Pass;
use crate::manifest::ObjectId;
use crate::redact;
use crate::sync::{Action, Change, Inventory, Journal, Progress, Stop, Target};

/// The inventory as it is stored, and as it is to be.
pub struct Members {
    pub stored: StoredInventory,
    pub ids: Inventory,
}

impl Members {
    pub fn parsed(&self) -> impl Iterator<Item = ObjectId> {
        parsed(&self.ids)
    }
}

fn parsed(ids: &Inventory) -> impl Iterator<Item = ObjectId> {
    ids.keys().filter_map(|id| read_inventory_id(id).ok())
}

/// A member that `actuations` does not know is pending.
async fn store(
    (client, key): (&Client, &Key),
    stored: &mut StoredInventory,
    ids: &Inventory,
    wanted: &Wanted,
    actuations: &HashMap<&ObjectId, &'static str>,
) -> Result<(), Halt> {
    let entries = Vec::from_iter(parsed(ids).map(|id| {
        let (strategy, actuation) =
            (if wanted.contains(&id) { APPLY } else { DELETE }, actuations.get(&id).copied());
        Entry::new(id, strategy, actuation.unwrap_or("Pending"))
    }));
    stored.store(client, key, &entries).await.map_err(|error| Halt::Failed("store the inventory", error))
}

impl<K: RSync> Run<'_, K> {
    pub(super) async fn converge(&mut self) -> Result<(), Halt> {
        let Some(desired) = self.memory.desired.clone() else { return Ok(()) };
        let target =
            config_sync::target(&self.shared.cluster, self.pass, desired.policy.clone(), &self.shared.sync);
        let stored = match self.memory.inventory.take() {
            Some(stored) => stored,
            None => self.open_inventory().await.map_err(|error| Halt::Failed("read the inventory", error))?,
        };
        let ids = stored.members().iter().map(|id| (inventory_id(id), String::new())).collect();
        let mut members = Members { stored, ids };
        let outcome = self.change(&target, &desired, &mut members).await;
        // Also after a halt: what was recorded ahead and never written may be someone else's.
        let stored = self.store(&desired, &mut members).await;
        self.memory.inventory = (outcome.is_ok() && stored.is_ok()).then_some(members.stored);
        outcome.and(stored)
    }

    async fn change(
        &mut self,
        target: &Target<'_>,
        desired: &Desired,
        members: &mut Members,
    ) -> Result<(), Halt> {
        self.let_go(target, desired, members).await?;
        self.apply(target, desired, members).await?;
        if self.take_over(&desired.wanted).await? {
            self.apply(target, desired, members).await?;
            self.shared.syncers.directory.wake_waiting(&target.owner.id);
        }
        self.note_progress(desired, &mut members.ids);
        self.await_rollout(target).await;
        if self.waits_until.is_none() { self.prune(target, desired, members).await } else { Ok(()) }
    }

    async fn store(&mut self, desired: &Desired, Members { stored, ids }: &mut Members) -> Result<(), Halt> {
        let applied = self.memory.ledger.progress().map(|(id, progress)| match progress {
            Progress::Pending => (id, "Pending"),
            Progress::Applied => (id, "Succeeded"),
            Progress::Failed(_) => (id, "Failed"),
            Progress::LeftAsItIs | Progress::Yielded(_) | Progress::Skipped(_) => (id, "Skipped"),
        });
        let deleted = self.memory.leftovers.actuations.iter().map(|(id, actuation)| (id, *actuation));
        let actuations = deleted.chain(applied).collect();
        store((&self.shared.cluster.client, self.pass.key()), stored, ids, &desired.wanted, &actuations).await
    }

    /// An object leaves the inventory before it loses its marks, or a later prune would take it for ours.
    async fn let_go(
        &mut self,
        target: &Target<'_>,
        desired: &Desired,
        members: &mut Members,
    ) -> Result<(), Halt> {
        let disabled = &desired.declaration.disabled;
        if !self.memory.owes_release || disabled.is_empty() {
            return Ok(());
        }
        ensure_permitted(self.permit)?;
        let keys: HashSet<_> = disabled.iter().map(inventory_id).collect();
        members.ids.retain(|id, _| !keys.contains(id));
        self.store(desired, members).await?;
        for id in disabled {
            if let Err(error) = target.release(id).await {
                self.errors.push(Code::Actuation.about(
                    id,
                    "",
                    "",
                    &format!("failed to let go of {}: {error}", spelt(id)),
                ));
            }
        }
        self.memory.owes_release = !self.errors.is_empty();
        Ok(())
    }

    async fn apply(
        &mut self,
        target: &Target<'_>,
        desired: &Desired,
        members: &mut Members,
    ) -> Result<(), Halt> {
        let mut journal = GroupJournal {
            client: &self.shared.cluster.client,
            pass: &mut *self.pass,
            permit: self.permit,
            reading: self.current.as_ref().map(|(_, reading)| &**reading),
            wanted: &desired.wanted,
            recorded: members.ids.len(),
            stored: &mut members.stored,
        };
        let applied = self.memory.ledger.apply(target, &mut members.ids, &mut journal).await;
        self.note_changes(&applied.changes);
        self.come_back_at = earlier(self.come_back_at, applied.next_repair);
        match applied.stopped {
            Some(Stop::NotRecorded(halt)) => return Err(halt),
            Some(Stop::Waiting(until, _)) => self.waits_until = Some(until),
            // The ledger has them by object.
            Some(Stop::Failed(_)) | None => self.waits_until = None,
        }
        Ok(())
    }

    fn note_changes(&mut self, changes: &[Change]) {
        config_sync::log_changes(changes);
        let (repairs, news): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.drift.is_some());
        self.memory.series.iter().for_each(|series| series.count_repairs(repairs.len()));
        // What a Namespace or CRD held could not be restored before it was.
        let is_container = |id: &ObjectId| matches!(&*id.kind, "Namespace" | "CustomResourceDefinition");
        if repairs.iter().any(|change| change.action == Action::Created && is_container(&change.id)) {
            self.memory.schedule.retry_at = Some(Instant::now());
        }
        if !news.is_empty() {
            let (mut ids, _) = self.memory.rollout.take().unzip();
            ids.get_or_insert_default().extend(news.iter().map(|change| change.id.clone()));
            self.memory.rollout = ids.map(|ids| (ids, Instant::now()));
        }
    }

    /// Whether other owners have given up objects, which the next apply then takes.
    async fn take_over(&mut self, wanted: &Wanted) -> Result<bool, Halt> {
        let yielded = self.memory.ledger.progress().filter_map(|(id, progress)| match progress {
            Progress::Yielded(owner) if !wanted.implied.contains(id) => Some((id.clone(), owner.clone())),
            _ => None,
        });
        let yielded = Vec::from_iter(yielded);
        let free = self.shared.given_up(&self.memory.post.peer, &yielded).await.unwrap_or_else(|error| {
            self.errors.push(Code::Request.saying(format!("cannot tell what other owners want: {error}")));
            HashSet::new()
        });
        ensure_permitted(self.permit)?;
        self.memory.ledger.inherit(&free);
        Ok(!free.is_empty())
    }

    /// The inventory lists what is ours or may be, and never what was left with another owner.
    fn note_progress(&mut self, desired: &Desired, ids: &mut Inventory) {
        let (mut problems, mut yielded) = (HashMap::new(), HashSet::new());
        for (id, drift) in self.memory.ledger.standing_drift() {
            problems.insert(id, (Code::Fight, "something keeps changing", drift.to_string()));
        }
        for (id, progress) in self.memory.ledger.progress() {
            let problem = match progress {
                Progress::Pending => continue,
                Progress::Applied | Progress::LeftAsItIs => {
                    ids.entry(inventory_id(id)).or_default();
                    continue;
                }
                Progress::Yielded(owner) => {
                    yielded.insert(inventory_id(id));
                    (
                        Code::Conflict,
                        "skipped apply of",
                        format!("{owner} manages it: remove it from one of the two sources"),
                    )
                }
                Progress::Skipped(cause) => (Code::Actuation, "skipped apply of", cause.into()),
                Progress::Failed(message) => {
                    let cause = message.strip_prefix(&id.to_string()).unwrap_or(message);
                    (Code::Actuation, "failed to apply", redact::quoted(cause.trim_start()))
                }
            };
            problems.insert(id.clone(), problem);
        }
        ids.retain(|id, _| !yielded.contains(id));
        self.has_conflicts = !yielded.is_empty();
        self.errors.extend(desired.declaration.objects.iter().filter_map(|object| {
            problems.get(&object.id).map(|(code, verdict, cause)| code.about_declared(object, verdict, cause))
        }));
    }

    /// What replaces an object is given time to become ready before that is pruned. Its failing is no error.
    async fn await_rollout(&mut self, target: &Target<'_>) {
        let Some((ids, since)) = &self.memory.rollout else { return };
        let deadline = *since + self.settings.timeout;
        self.memory.ledger.wake_on_health(true);
        let health = self.memory.ledger.health_of_applied(target, None).await;
        let mut awaited = health.unhealthy.iter().filter(|it| ids.contains(&it.id));
        if Instant::now() < deadline
            && awaited.any(|it| !matches!(it.verdict.status, Status::Failed | Status::NotFound))
        {
            self.waits_until = earlier(self.waits_until, earlier(health.next_poll, Some(deadline)));
        } else {
            self.memory.rollout = None;
        }
    }
}

/// Stores the inventory in the ResourceGroup.
struct GroupJournal<'a, K: RSync> {
    client: &'a Client,
    pass: &'a mut Pass<K>,
    permit: &'a Permit,
    reading: Option<&'a Reading>,
    wanted: &'a Wanted,
    /// How many members are stored. They only grow during an apply.
    recorded: usize,
    stored: &'a mut StoredInventory,
}

impl<K: RSync> Journal for GroupJournal<'_, K> {
    type Error = Halt;

    async fn record(&mut self, ids: &Inventory) -> Result<(), Halt> {
        ensure_permitted(self.permit)?;
        // A repair is over in milliseconds, and leaves the status alone.
        let synced = self.pass.status.sync.as_ref().and_then(|stage| stage.commit.as_ref());
        let is_new_spec = self.pass.saved_status().observed_generation != self.pass.metadata().generation;
        if let Some(reading) = self.reading.filter(|reading| is_new_spec || reading.commit.as_ref() != synced)
        {
            status::sync(&mut self.pass.status, reading, &[], true, Time::now());
        }
        self.pass.save_if_current().await?;
        if std::mem::replace(&mut self.recorded, ids.len()) != ids.len() {
            store((self.client, self.pass.key()), self.stored, ids, self.wanted, &HashMap::new()).await?;
        }
        Ok(())
    }
}
