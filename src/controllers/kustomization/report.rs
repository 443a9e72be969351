//! Turns what a run did into status and events, in Flux's words.

use std::collections::BTreeMap;
use std::time::Duration;

use super::notices::describe_drift;
use super::options::Gate;
use super::problem::{HEALTH_CHECK_FAILED, Phase, Problem};
use super::{Options, Pass, history};
use crate::api::conditions::ConditionStatus::{self, False, True, Unknown};
use crate::api::conditions::{HEALTHY, PROGRESSING, READY, RECONCILING, STALLED, SUCCEEDED};
use crate::api::kustomization::Snapshot;
use crate::api::{Artifact, GoDuration, names};
use crate::manager::{Event, STALL_LOG};
use crate::sync::Change;

pub const SUCCESS: &str = "ReconciliationSucceeded";
const REVISION: &str = "kustomize.toolkit.fluxcd.io/revision";
const ORIGIN_REVISION: &str = "kustomize.toolkit.fluxcd.io/originRevision";
const COMMIT_STATUS: &str = "kustomize.toolkit.fluxcd.io/commit_status";
const IN_PROGRESS: &str = "Reconciliation in progress";

pub struct Report<'a> {
    pub pass: &'a mut Pass,
    pub revision: Option<String>,
    pub origin_revision: Option<String>,
}

impl<'a> Report<'a> {
    pub fn new(pass: &'a mut Pass, artifact: Option<&Artifact>) -> Self {
        let origin_revision =
            artifact.and_then(|a| a.metadata.get(names::ORIGIN_REVISION)).filter(|r| !r.is_empty()).cloned();
        Self { pass, revision: artifact.map(|artifact| artifact.revision.clone()), origin_revision }
    }

    pub fn emit(&self, event: Event) {
        self.pass.emit(
            event
                .with(REVISION, self.revision.as_deref())
                .with(ORIGIN_REVISION, self.origin_revision.as_deref()),
        );
    }

    pub fn set(&mut self, kind: &str, status: ConditionStatus, reason: &str, message: &str) {
        let stamp = self.pass.stamp();
        self.pass.status.conditions.set(kind, status, reason, message, stamp);
    }

    /// One event for all the changes, and a warning for each fight.
    pub fn changes(&self, options: &Options, reason: &str, changes: &[Change]) {
        if changes.is_empty() {
            return;
        }
        let lines = Vec::from_iter(changes.iter().map(Change::to_string)).join("\n");
        let grouped = options.is_on(Gate::GroupChangeLog).then(|| grouped(changes));
        tracing::info!(
            revision = self.revision,
            changes = grouped.as_ref().unwrap_or(&lines),
            "Changed the cluster"
        );
        self.emit(Event::info(reason, lines));
        for Change { id, drift, .. } in changes {
            if let Some(drift) = drift.as_ref().filter(|drift| drift.is_fight) {
                self.warn("DriftFight", describe_drift(id, drift));
            }
        }
    }

    pub fn warn(&self, reason: &str, message: String) {
        tracing::warn!(revision = self.revision, "{message}");
        self.emit(Event::error(reason, message));
    }

    pub fn about_to_write(&mut self) {
        self.mark_reconciling(Phase::Applying);
        self.set(READY, Unknown, PROGRESSING, IN_PROGRESS);
    }

    /// With nothing to apply, Ready keeps its verdict on the last attempt. A failure that this one
    /// has got past is no verdict any more.
    pub fn waiting(&mut self, phase: Phase, reasons: &str) {
        let conditions = &self.pass.status.conditions;
        let stands = conditions
            .get(READY)
            .is_some_and(|ready| ready.status == True || ready.reason == HEALTH_CHECK_FAILED);
        if !stands {
            self.set(READY, Unknown, PROGRESSING, &format!("{IN_PROGRESS}: {reasons}"));
        }
        let message = self.mark_reconciling(phase);
        if phase == Phase::CheckingHealth {
            self.set(HEALTHY, Unknown, PROGRESSING, &format!("{message}: {reasons}"));
        }
    }

    fn mark_reconciling(&mut self, phase: Phase) -> String {
        let (revision, timeout) =
            (self.revision.as_deref().unwrap_or_default(), GoDuration(self.pass.spec.effective_timeout()));
        let message = format!("{} for revision {revision} with a timeout of {timeout}", phase.description());
        self.set(RECONCILING, True, PROGRESSING, &message);
        message
    }

    pub fn healthy(&mut self, waited: Duration, is_news: bool) {
        let message = format!("Health check passed in {}", GoDuration(waited));
        self.set(HEALTHY, True, SUCCEEDED, &message);
        if is_news {
            self.emit(Event::info(PROGRESSING, message));
        }
    }

    pub fn ready(&mut self, held: usize) {
        let revision = self.revision.as_deref().unwrap_or_default();
        let holds = if held > 0 { format!("; deletions held: {held}") } else { String::new() };
        let message = format!("Applied revision: {revision}{holds}");
        self.set(READY, True, SUCCESS, &message);
        let status = &mut self.pass.status;
        status.conditions.remove(STALLED);
        (status.last_applied_revision, status.last_applied_origin_revision) =
            (self.revision.clone(), self.origin_revision.clone());
    }

    /// The event that Flux's notification-controller turns into a commit status.
    pub fn finished(&self, took: Duration) {
        let message = format!(
            "Reconciliation finished in {}, next run in {}",
            GoDuration(took),
            self.pass.spec.interval
        );
        tracing::info!(revision = self.revision, "{message}");
        self.emit(Event::info(SUCCESS, message).with(COMMIT_STATUS, Some("update")));
    }

    pub fn failed(&mut self, problem: &Problem, message: &str) {
        self.pass.status.conditions.remove(STALLED);
        if let Some(phase) = problem.phase() {
            self.mark_reconciling(phase);
        }
        self.set(READY, False, problem.reason(), message);
        if let Problem::Health { message, .. } = problem {
            self.set(HEALTHY, False, problem.reason(), message);
        }
    }

    pub fn stalled(&mut self, problem: &Problem) {
        let (reason, message) = (problem.reason(), problem.message());
        self.set(READY, False, reason, &message);
        self.set(STALLED, True, reason, &message);
        if let Problem::InvalidExpression(_) = problem {
            self.pass.status.observed_generation = Some(self.pass.metadata().generation);
        }
        self.conclude();
        tracing::error!(error = message, "{STALL_LOG}");
        if self.pass.status != *self.pass.saved_status() {
            self.emit(Event::error(reason, message));
        }
    }

    pub fn add_to_history(&mut self, digest: &str, outcome: &str, took: Duration) {
        let known = [("revision", &self.revision), ("originRevision", &self.origin_revision)];
        let metadata: BTreeMap<_, _> =
            known.into_iter().filter_map(|(key, value)| Some((key.into(), value.clone()?))).collect();
        let now = self.pass.stamp().now;
        let run = Snapshot {
            digest: digest.into(),
            first_reconciled: now,
            last_reconciled: now,
            last_reconciled_duration: GoDuration(took).to_string(),
            last_reconciled_status: outcome.into(),
            total_reconciliations: 1,
            metadata,
        };
        history::record(&mut self.pass.status.history, run);
    }

    /// Answering a request before the attempt ends would make the flux CLI report the last one's result.
    pub fn answer_request(&mut self) {
        if let Some(requested_at) = self.pass.annotation(names::REQUESTED_AT) {
            self.pass.status.last_handled_reconcile_at = Some(requested_at.into());
        }
    }

    /// What ends every attempt, whatever its outcome.
    pub fn conclude(&mut self) {
        self.answer_request();
        let stamp = self.pass.stamp();
        let status = &mut self.pass.status;
        if status.conditions.is_true(READY) {
            status.conditions.remove(RECONCILING);
            status.observed_generation = Some(stamp.generation);
        } else if status.conditions.is(READY, False) {
            status.conditions.mark_retrying(stamp);
        }
    }
}

/// A line for each action.
fn grouped(changes: &[Change]) -> String {
    let mut by_action = BTreeMap::<_, Vec<_>>::new();
    for Change { id, action, .. } in changes {
        by_action.entry(action.to_string()).or_default().push(id.to_string());
    }
    Vec::from_iter(by_action.iter().map(|(action, ids)| format!("{action}: {}", ids.join(", ")))).join("\n")
}
