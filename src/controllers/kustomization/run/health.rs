//! The last step of an attempt: waiting for health.

use std::time::Duration;

use tokio::time::Instant;

use super::{Halt, Run};
use crate::api::conditions::{HEALTHY, READY};
use crate::api::kustomization::HealthCheck;
use crate::controllers::kustomization::dependencies;
use crate::controllers::kustomization::memory::{Cause, HealthWait};
use crate::controllers::kustomization::options::Gate;
use crate::controllers::kustomization::problem::{HEALTH_CHECK_FAILED, Phase, Problem};
use crate::health::Status;
use crate::listing::{abridged, clipped};
use crate::manifest::{ObjectId, split_api_version};
use crate::redact;
use crate::sync::{Failure, Health, Target, Unhealthy};

/// Each costs two requests.
const OBJECTS_EXPLAINED: usize = 3;
const OBJECTS_LISTED: usize = 200;
/// The gaps between looks at the Pods grow with the wait.
const EXPLAIN_AFTER: std::ops::Range<Duration> = Duration::from_secs(2)..Duration::from_secs(30);

impl Run<'_> {
    pub(super) async fn check_health(&mut self, target: &Target<'_>) -> Result<(), Halt> {
        // Once Ready, a change of health is for the timer to judge.
        if self.attempt.cause == Cause::Woken && !self.attempt.has_applied() {
            return Ok(());
        }
        let is_healthy = self.report.pass.status.conditions.is_true(HEALTHY);
        let begun = HealthWait { since: Instant::now(), was_healthy: is_healthy, reasons: None };
        let &mut HealthWait { since, was_healthy, .. } = self.attempt.health_wait.get_or_insert(begun);
        let failed = |message| Problem::Health { message, waited: since.elapsed() };
        let health = self.judge(target).await.map_err(|failure| failed(failure.message))?;
        if health.checked == 0 {
            self.report.pass.status.conditions.remove(HEALTHY);
        } else if !health.unhealthy.is_empty() {
            self.memory.objects.ledger(self.report.pass.waker()).wake_after_rollouts(&health.unhealthy);
            let halt = self.wait_or_fail(target, &health, since).await;
            return Err(halt.unwrap_or_else(|message| failed(message).into()));
        } else if !is_healthy || self.is_news() {
            let is_new_revision = self.report.pass.status.last_applied_revision != self.report.revision;
            self.report
                .healthy(since.elapsed(), !was_healthy || (is_new_revision && self.attempt.has_applied()));
        }
        Ok(())
    }

    async fn judge(&mut self, target: &Target<'_>) -> Result<Health, Failure> {
        let own_id = self.report.pass.siblings().kind().id(self.report.pass.key());
        // In another cluster, a Kustomization of our name is not us, and none is a sibling.
        let is_local = target.home.is_none();
        let excluded = Some(&own_id).filter(|_| is_local);
        let ledger = self.memory.objects.ledger(self.report.pass.waker());
        ledger.wake_on_health(self.spec.wait || !self.spec.health_checks.is_empty());
        let (mut health, mut siblings) = if self.spec.wait {
            let applied: Vec<_> = ledger.applied_ids(&own_id.group, &own_id.kind).collect();
            (ledger.health_of_applied(target, excluded).await, applied)
        } else {
            let ids = self.spec.health_checks.iter().map(checked_id).filter(|id| Some(id) != excluded);
            let ids = Vec::from_iter(ids);
            (ledger.health_of(target, &ids).await?, ids)
        };
        if self.attempt.cause == Cause::Woken {
            // A repair answers for what it wrote. The rest is for the timer to judge.
            health.unhealthy.retain(|object| self.attempt.applied.contains(&object.id));
        } else if health.unhealthy.is_empty() && is_local {
            siblings.retain(|id| id.is(&own_id.group, &own_id.kind) && *id != own_id);
            let (client, pass) = (&self.controller.cluster.client, &*self.report.pass);
            let revision = self.report.revision.as_deref().unwrap_or_default();
            let lagging =
                dependencies::first_lagging(client, pass, siblings, revision, &mut self.memory.blocker);
            let reason = "it has not applied this revision yet";
            health.unhealthy.extend(lagging.await.map(|id| Unhealthy::in_progress(id, reason)));
        }
        Ok(health)
    }

    /// The error is the message of a failed health check.
    async fn wait_or_fail(
        &mut self,
        target: &Target<'_>,
        health: &Health,
        since: Instant,
    ) -> Result<Halt, String> {
        let conditions = &self.report.pass.status.conditions;
        let has_failed_before =
            conditions.get(READY).is_some_and(|ready| ready.reason == HEALTH_CHECK_FAILED);
        if has_failed_before && self.attempt.cause == Cause::Retry && !self.attempt.has_applied() {
            return Ok(Halt::StillFailing);
        }
        let all: Vec<_> = health.unhealthy.iter().collect();
        let failed: Vec<_> =
            all.iter().copied().filter(|object| object.verdict.status == Status::Failed).collect();
        let fails_fast = !self.controller.options.is_on(Gate::DisableFailFastBehavior);
        let deadline = since + self.spec.effective_timeout();
        let (verdict, objects) = if failed.len() == all.len() || (fails_fast && !failed.is_empty()) {
            ("failed early due to stalled resources", failed)
        } else if Instant::now() >= deadline {
            ("timeout waiting for", all)
        } else {
            let next_look = self.explain_wait(target, &all, since).await;
            return Ok(Halt::Wait(health.next_poll.unwrap_or(deadline).min(deadline).min(next_look)));
        };
        let list = abridged(&objects, OBJECTS_LISTED, ", ");
        Err(format!("{verdict}: [{list}]: {}", reasons(Some(target), &objects).await))
    }

    /// Returns when to look again. A rollout changes its reasons more often than they are worth writing.
    async fn explain_wait(&mut self, target: &Target<'_>, objects: &[&Unhealthy], since: Instant) -> Instant {
        let now = Instant::now();
        let (text, next_look) = match self.attempt.health_wait.as_mut().and_then(|wait| wait.reasons.take()) {
            Some((text, next_look)) if now < next_look => (text, next_look),
            // Most waits end before their Pods have anything to say.
            earlier => {
                let gap = (since.elapsed() / 4).clamp(EXPLAIN_AFTER.start, EXPLAIN_AFTER.end);
                (reasons(earlier.map(|_| target), objects).await, now + gap)
            }
        };
        self.report.waiting(Phase::CheckingHealth, &text);
        self.attempt.health_wait.iter_mut().for_each(|wait| wait.reasons = Some((text.clone(), next_look)));
        next_look
    }
}

/// With a target, asks it about the objects and their Pods.
async fn reasons(target: Option<&Target<'_>>, objects: &[&Unhealthy]) -> String {
    let mut reasons = vec![String::new(); objects.len()];
    for (shown, object) in reasons.iter_mut().zip(objects).take(OBJECTS_EXPLAINED) {
        let reason = match target {
            Some(target) => object.full_reason(target).await,
            None => object.plain_reason(),
        };
        // Masking comes first: half a secret would not be recognised.
        *shown = clipped(&redact::quoted(&reason));
    }
    abridged(reasons, OBJECTS_EXPLAINED, "; ")
}

fn checked_id(check: &HealthCheck) -> ObjectId {
    let api_version = check.api_version.as_deref().filter(|text| !text.is_empty()).unwrap_or("apps/v1");
    ObjectId::new(
        split_api_version(api_version).0,
        &check.kind,
        check.namespace.as_deref().unwrap_or_default(),
        &check.name,
    )
}
