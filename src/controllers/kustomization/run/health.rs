//! The last step of an attempt: waiting for health.

use tokio::time::Instant;

use super::{Halt, Run};
use crate::api::conditions::{HEALTHY, READY};
use crate::api::kustomization::HealthCheck;
use crate::controllers::kustomization::dependencies;
use crate::controllers::kustomization::memory::{Cause, HealthWait};
use crate::controllers::kustomization::options::Gate;
use crate::controllers::kustomization::problem::{HEALTH_CHECK_FAILED, Phase, Problem};
use crate::health::Status;
use crate::manifest::{ObjectId, split_api_version};
use crate::redact;
use crate::sync::{Failure, Health, Unhealthy};

impl Run<'_> {
    pub(super) async fn check_health(&mut self) -> Result<(), Halt> {
        // Once Ready, a change of health is for the timer to judge.
        if self.attempt.cause == Cause::Woken && !self.attempt.has_applied() {
            return Ok(());
        }
        let was_healthy = self.report.pass.status.conditions.is_true(HEALTHY);
        let wait = *self.attempt.health_wait.get_or_insert(HealthWait { since: Instant::now(), was_healthy });
        let failed = |message| Problem::Health { message, waited: wait.since.elapsed() };
        let health = self.judge().await.map_err(|failure| failed(failure.message))?;
        if health.checked == 0 {
            self.report.pass.status.conditions.remove(HEALTHY);
        } else if !health.unhealthy.is_empty() {
            return Err(self
                .wait_or_fail(&health, wait.since)
                .unwrap_or_else(|message| failed(message).into()));
        } else if !was_healthy || self.is_news() {
            let is_new_revision = self.report.pass.status.last_applied_revision != self.report.revision;
            self.report.healthy(
                wait.since.elapsed(),
                !wait.was_healthy || (is_new_revision && self.attempt.has_applied()),
            );
        }
        Ok(())
    }

    async fn judge(&mut self) -> Result<Health, Failure> {
        let own_id = self.report.pass.siblings().kind().id(self.report.pass.key());
        let ledger = self.memory.objects.ledger(self.report.pass.waker());
        ledger.wake_on_health(self.spec.wait || !self.spec.health_checks.is_empty());
        let is_sibling = |id: &ObjectId| id.is(&own_id.group, &own_id.kind) && *id != own_id;
        let (mut health, mut siblings) = if self.spec.wait {
            let applied: Vec<_> = ledger.applied_ids(&own_id.group, &own_id.kind).collect();
            (ledger.health_of_applied(&self.target, &own_id).await, applied)
        } else {
            let ids: Vec<_> =
                self.spec.health_checks.iter().map(checked_id).filter(|id| *id != own_id).collect();
            (ledger.health_of(&self.target, &ids).await?, ids)
        };
        if self.attempt.cause == Cause::Woken {
            // A repair answers for what it wrote. The rest is for the timer to judge.
            health.unhealthy.retain(|object| self.attempt.applied.contains(&object.id));
        } else if health.unhealthy.is_empty() {
            siblings.retain(is_sibling);
            let (client, revision) =
                (&self.controller.cluster.client, self.report.revision.as_deref().unwrap_or_default());
            let lagging = dependencies::first_lagging(
                client,
                self.report.pass,
                siblings,
                revision,
                &mut self.memory.blocker,
            )
            .await;
            health
                .unhealthy
                .extend(lagging.map(|id| Unhealthy::in_progress(id, "it has not applied this revision yet")));
        }
        Ok(health)
    }

    /// The error is the message of a failed health check.
    fn wait_or_fail(&mut self, health: &Health, since: Instant) -> Result<Halt, String> {
        let conditions = &self.report.pass.status.conditions;
        let has_failed_before =
            conditions.get(READY).is_some_and(|ready| ready.reason == HEALTH_CHECK_FAILED);
        if has_failed_before && self.attempt.cause == Cause::Retry && !self.attempt.has_applied() {
            return Ok(Halt::StillFailing);
        }
        let list =
            |objects: &[&Unhealthy]| Vec::from_iter(objects.iter().map(ToString::to_string)).join(", ");
        let all: Vec<_> = health.unhealthy.iter().collect();
        let failed: Vec<_> =
            all.iter().copied().filter(|object| object.verdict.status == Status::Failed).collect();
        let fails_fast = !self.controller.options.is_on(Gate::DisableFailFastBehavior);
        let deadline = since + self.spec.effective_timeout();
        let message = if failed.len() == all.len() || (fails_fast && !failed.is_empty()) {
            format!("failed early due to stalled resources: [{}]", list(&failed))
        } else if Instant::now() >= deadline {
            format!("timeout waiting for: [{}]", list(&all))
        } else {
            self.report.waiting(Phase::CheckingHealth);
            return Ok(Halt::Wait(health.next_poll.map_or(deadline, |poll| poll.min(deadline))));
        };
        for Unhealthy { id, verdict, .. } in all {
            let reason = redact::quoted(&verdict.reason);
            tracing::info!(object = %id, status = %verdict.status, reason, "Not healthy");
        }
        Err(message)
    }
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
