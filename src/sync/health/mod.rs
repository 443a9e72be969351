//! The health of applied objects and of others that an owner waits for. Watches answer where they
//! can, and the rest is polled.

mod judge;
mod reasons;

use std::collections::HashSet;
use std::fmt;

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use judge::CustomVerdicts;
use judge::Judge;
pub use reasons::pods_of;

use super::ledger::{Item, Ledger};
use super::repair::Verified;
use super::{Failure, Target};
use crate::cluster::{Cached, Error};
use crate::health::{Status, Verdict};
use crate::manifest::ObjectId;

pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Health {
    /// How many objects were judged.
    pub checked: usize,
    pub unhealthy: Vec<Unhealthy>,
    /// When to judge again, because some change would cause no event.
    pub next_poll: Option<Instant>,
}

#[derive(Debug)]
pub struct Unhealthy {
    pub id: ObjectId,
    pub verdict: Verdict,
    needs_poll: bool,
}

impl Unhealthy {
    pub fn in_progress(id: ObjectId, reason: &str) -> Self {
        Self { id, verdict: Verdict::new(Status::InProgress, reason), needs_poll: false }
    }

    fn unknown(id: ObjectId, error: &Error) -> Self {
        Self { id, verdict: Verdict::new(Status::Unknown, error.to_string()), needs_poll: true }
    }
}

impl fmt::Display for Unhealthy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} status: '{}'", self.id, self.verdict.status)?;
        if self.verdict.status == Status::Unknown { write!(f, ": {}", self.verdict.reason) } else { Ok(()) }
    }
}

impl Ledger {
    /// Judges every applied object that no switch skips, but for the owner itself.
    pub async fn health_of_applied(&mut self, target: &Target<'_>, owner: Option<&ObjectId>) -> Health {
        self.awaited.clear();
        let judge = self.judge(target);
        let judged = self
            .items
            .iter_mut()
            .filter(|item| !item.standing.is_skipped() && Some(&item.object.id) != owner);
        let judged = judged.filter_map(|item| item.live.as_mut()).collect();
        let health = judge.all(judged, &mut self.custom_verdicts).await;
        self.conclude(health)
    }

    /// Judges the given objects, applied by us or not. Fails for one that can never be found.
    pub async fn health_of(&mut self, target: &Target<'_>, ids: &[ObjectId]) -> Result<Health, Failure> {
        let (since, mut unknown, mut wanted) = (Instant::now(), Vec::new(), HashSet::new());
        let applied = self.items.iter().filter(|item| !ids.is_empty() && !item.standing.is_skipped());
        let applied: HashSet<_> = applied.map(Item::id).collect();
        for id in ids {
            let kind = match target.cluster.discovery.find(&id.group, &id.kind, None, since).await {
                Ok(kind) => kind,
                Err(error) => {
                    unknown.push(Unhealthy::unknown(id.clone(), &error));
                    continue;
                }
            };
            if kind.namespaced && id.namespace.is_empty() {
                return Err(Failure {
                    message: format!("{id} is namespaced, but its health check names no namespace"),
                    transient: false,
                });
            }
            let key = kind.key(&id.namespace, &id.name);
            let id = kind.id(&key);
            if !applied.contains(&id) {
                self.awaited
                    .entry(id.clone())
                    .or_insert_with(|| self.signals.follow_health(target, &kind, key));
            }
            wanted.insert(id);
        }
        self.awaited.retain(|id, _| wanted.contains(id) && !applied.contains(id));
        for followed in self.awaited.values() {
            followed.watch().started().await;
        }
        let judge = self.judge(target);
        let ours =
            self.items.iter_mut().filter(|item| !item.standing.is_skipped() && wanted.contains(&item.id()));
        let judged = ours.filter_map(|item| item.live.as_mut()).chain(self.awaited.values_mut()).collect();
        let mut health = judge.all(judged, &mut self.custom_verdicts).await;
        health.checked += unknown.len();
        health.unhealthy.extend(unknown);
        Ok(self.conclude(health))
    }

    pub(super) async fn health_of_stage(
        &mut self,
        target: &Target<'_>,
        has_index: impl Fn(usize) -> bool,
    ) -> Health {
        let judge = Judge { is_for_stage: true, ..self.judge(target) };
        // Nothing is about to restore one whose deletion waits for a scheduled run, or is only reported,
        // nor to create one that failed in a partial apply.
        let is_awaited = |Item { standing, live, .. }: &&mut Item| {
            let is_deleted = standing.verdict == Some(Verified::Reported(None))
                || live.as_ref().is_some_and(|live| matches!(live.cached(), Cached::Missing(Some(_))));
            standing.is_skipped() || !(is_deleted || standing.due)
        };
        let of_stage =
            self.items.iter_mut().enumerate().filter_map(|(index, item)| has_index(index).then_some(item));
        let judged = of_stage.filter(is_awaited).filter_map(|item| item.live.as_mut()).collect();
        let health = judge.all(judged, &mut self.custom_verdicts).await;
        self.conclude(health)
    }

    /// A workload that has not rolled out, as far as the watches and our own writes show. While there
    /// is one, rollouts that end call for a run.
    pub(super) fn unfinished_rollout(&self) -> Option<ObjectId> {
        self.signals.until_rolled_out.set(0);
        self.signals.awaits_rollout.store(true, Ordering::SeqCst);
        let status_of = |item: &Item| {
            let live = item.live.as_ref()?;
            match live.cached() {
                Cached::Present(shown) => Some(shown.health.status),
                Cached::Unknown => live.answered().map(|it| it.health.status),
                Cached::Missing(_) => None,
            }
        };
        let workloads =
            self.items.iter().filter(|it| it.object.id.group == "apps" && !it.standing.is_skipped());
        let statuses = workloads.filter_map(|item| Some((item, status_of(item)?)));
        let unfinished = Vec::from_iter(statuses.filter(|(_, status)| *status != Status::Current));
        let in_progress = unfinished.iter().filter(|(_, status)| *status == Status::InProgress);
        self.signals.until_rolled_out.set(in_progress.count());
        self.signals.awaits_rollout.store(!unfinished.is_empty(), Ordering::SeqCst);
        unfinished.first().map(|(item, _)| item.id())
    }

    fn judge<'a>(&mut self, target: &'a Target<'a>) -> Judge<'a> {
        self.signals.judges_any_field.store(!target.policy.health.is_empty(), Ordering::SeqCst);
        let is_poll = self.next_poll.take_if(|due| *due <= Instant::now()).is_some();
        Judge { target, is_poll, is_for_stage: false }
    }

    fn conclude(&mut self, mut health: Health) -> Health {
        let is_gone = |it: &Unhealthy| it.verdict.status == Status::NotFound && it.id.is("batch", "Job");
        if health.unhealthy.iter().any(is_gone) {
            let short_lived = self.jobs_with_a_lifetime();
            health.unhealthy.retain(|it| !(is_gone(it) && short_lived.contains(&it.id)));
        }
        health.unhealthy.sort_by(|a, b| a.id.cmp(&b.id));
        if health.unhealthy.iter().any(|unhealthy| unhealthy.needs_poll) {
            let now = Instant::now();
            self.next_poll = Some(self.next_poll.filter(|due| *due > now).unwrap_or(now + POLL_INTERVAL));
            health.next_poll = self.next_poll;
        }
        health
    }

    /// A Job with a time to live is deleted once it has run.
    fn jobs_with_a_lifetime(&self) -> HashSet<&ObjectId> {
        let jobs = self.items.iter().map(|item| &item.object).filter(|object| object.id.is("batch", "Job"));
        jobs.filter(|job| job.to_value()["spec"]["ttlSecondsAfterFinished"].is_number())
            .map(|job| &job.id)
            .collect()
    }
}
