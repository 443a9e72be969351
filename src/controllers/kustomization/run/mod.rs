//! One pass over a Kustomization that is not being deleted: how it begins and how it ends.

mod apply;
mod health;
mod prune;
mod steps;

use std::sync::Arc;

use tokio::time::Instant;

use super::choices::Choices;
use super::memory::{Attempt, Cause, Failed, Inputs, Memory};
use super::problem::{Phase, Problem};
use super::refusal::refusal;
use super::report::{Report, SUCCESS};
use super::{Kustomizations, Pass, nonzero_delay, source};
use crate::api::conditions::{ConditionStatus, READY, RECONCILING};
use crate::api::kustomization::KustomizationSpec;
use crate::api::names;
use crate::manager::{self, Event, Next};
use crate::redact;

struct Run<'a> {
    controller: &'a Kustomizations,
    spec: Arc<KustomizationSpec>,
    choices: Arc<Choices>,
    report: Report<'a>,
    memory: &'a mut Memory,
    attempt: Attempt,
}

/// Why the steps did not reach their end.
enum Halt {
    /// Until woken, and at the latest this instant.
    Wait(Instant),
    Fail(Problem),
    /// The last failure still stands, and there is nothing to add.
    StillFailing,
    Abort(manager::Error),
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Fail(problem)
    }
}

pub async fn reconcile(
    controller: &Kustomizations,
    pass: &mut Pass,
    memory: &mut Memory,
) -> Result<Next, manager::Error> {
    let spec = pass.spec.clone();
    if spec.suspend {
        return suspend(controller, pass, memory).await;
    }
    let choices = match refusal(&controller.options, &pass.key().namespace, &spec) {
        Some(problem) => Err(problem),
        None => Choices::read(&controller.options, pass, memory.choices.as_ref()).await,
    };
    let choices = match choices {
        Ok(choices) => choices,
        Err(problem) => {
            memory.pause();
            Report::new(pass, None).stalled(&problem);
            return Ok(Next::WhenWoken);
        }
    };
    let earlier = memory.choices.replace(choices.clone());
    memory.schedule.owes_verification |= earlier.is_some_and(|earlier| earlier.judges_drift_unlike(&choices));
    let artifact = source::artifact(controller, pass, &mut memory.source).await;
    let inputs = Inputs {
        generation: pass.metadata().generation,
        requested_at: pass.annotation(names::REQUESTED_AT).map(String::from),
        artifact: artifact.as_ref().ok().map(|a| [&a.revision, &a.digest, &a.url].map(String::clone)),
        triggers: memory.triggers.versions(controller, pass).await,
        modes: (choices.policy.drift, choices.policy.is_partial),
    };
    let attempt = match memory.schedule.attempt(inputs, Instant::now()) {
        Ok(attempt) => attempt,
        Err(retry_at) => return Ok(Next::At(retry_at)),
    };

    let mut report = Report::new(pass, artifact.as_ref().ok());
    if report.pass.status.conditions.is_empty() {
        report.answer_request();
    }
    let mut run = Run { controller, spec, choices, report, memory, attempt };
    run.attempt.artifact = artifact.as_ref().ok().cloned();
    let outcome = match artifact {
        Ok(artifact) => run.steps(&artifact).await,
        Err(problem) => Err(problem.into()),
    };
    run.end(outcome).await
}

/// Lets a health wait reach its verdict, and writes to no object.
async fn suspend(
    controller: &Kustomizations,
    pass: &mut Pass,
    memory: &mut Memory,
) -> Result<Next, manager::Error> {
    if let Some(attempt) = memory.schedule.open.take_if(|attempt| attempt.health_wait.is_some())
        && let (Some(cluster), Some(choices)) = (&memory.objects.cluster, memory.choices.clone())
    {
        memory.schedule.come_back_at = None;
        let (spec, target) = (pass.spec.clone(), controller.target(pass, cluster, choices.policy.clone()));
        let report = Report::new(pass, attempt.artifact.as_ref());
        let mut run = Run { controller, spec, choices, report, memory, attempt };
        let outcome = run.check_health(&target).await;
        let next = run.end(outcome).await?;
        if memory.schedule.open.is_some() {
            return Ok(next);
        }
    }
    memory.pause();
    Report::new(pass, None).conclude();
    Ok(Next::WhenWoken)
}

impl Run<'_> {
    async fn end(mut self, outcome: Result<(), Halt>) -> Result<Next, manager::Error> {
        let (wait_until, abort) = match outcome {
            Ok(()) => (None, self.succeed().await.err()),
            Err(Halt::Fail(problem)) => {
                let problem = problem.masked(redact::quoted);
                (None, self.fail(&problem).await.err())
            }
            Err(Halt::StillFailing) => (None, self.report.pass.save().await.err()),
            Err(Halt::Wait(until)) => (Some(until), self.report.pass.save().await.err()),
            Err(Halt::Abort(error)) => (None, Some(error)),
        };
        let schedule = &mut self.memory.schedule;
        if wait_until.is_some() || abort.is_some() {
            schedule.keep_open(self.attempt);
        }
        abort.map_or_else(|| Ok(schedule.next(wait_until)), Err)
    }

    async fn succeed(&mut self) -> Result<(), manager::Error> {
        let (is_news, took) = (self.is_news(), self.attempt.began.elapsed());
        // A held object may still hold, or be named with, a secret of an earlier build.
        if let Some(build) =
            self.memory.objects.desired.as_ref().filter(|_| is_news && self.attempt.held == 0)
        {
            redact::forget_all_but(&build.secrets);
        }
        self.report.ready(self.attempt.held);
        if is_news {
            self.report.add_to_history(self.attempt.digest.as_deref().unwrap_or_default(), SUCCESS, took);
        }
        self.report.conclude();
        self.report.pass.save().await?;
        if is_news {
            self.report.finished(took);
        }
        self.memory.objects.ledger(self.report.pass.waker()).wake_on_health(false);
        let schedule = &mut self.memory.schedule;
        schedule.streak = None;
        if self.attempt.cause != Cause::Woken {
            schedule.timer = self.report.pass.timer(self.spec.interval.0);
        }
        Ok(())
    }

    /// Whether a success is worth a place in the history and an event. One that found nothing to do
    /// writes nothing.
    fn is_news(&self) -> bool {
        let (pass, stored) = (&self.report.pass, self.report.pass.saved_status());
        let requested_at = pass.annotation(names::REQUESTED_AT);
        self.attempt.has_applied()
            || self.attempt.has_pruned
            || !stored.conditions.is_true(READY)
            || stored.conditions.get(RECONCILING).is_some()
            || stored.observed_generation != Some(pass.metadata().generation)
            || stored.last_applied_revision != self.report.revision
            || stored.history.first().map(|run| &run.digest) != self.attempt.digest.as_ref()
            || (requested_at.is_some() && requested_at != stored.last_handled_reconcile_at.as_deref())
    }

    async fn fail(&mut self, problem: &Problem) -> Result<(), manager::Error> {
        let (reason, cause) = (problem.reason(), problem.cause());
        let streak = self.memory.schedule.streak.as_ref();
        let is_repeat = streak
            .is_some_and(|streak| streak.last.reason == reason && streak.last.message == cause)
            && self.report.pass.status.conditions.is(READY, ConditionStatus::False)
            && self.attempt.unreported.is_empty();
        // An early retry that fails as before is not worth a write. The timer's is, as in Flux.
        if !is_repeat || (self.attempt.cause == Cause::Scheduled && !problem.is_routine()) {
            let changes: String =
                self.attempt.unreported.iter().map(|change| format!("{change}\n")).collect();
            let message = format!("{}{changes}", problem.message());
            self.report.failed(problem, &message);
            if let Some(digest) = &self.attempt.digest {
                self.report.add_to_history(digest, reason, self.attempt.began.elapsed());
            }
            self.report.conclude();
            self.report.pass.save().await?;
            // The trouble of another Kustomization has its own events.
            let has_only_moved_on = matches!(problem, Problem::Dependency { complaint, .. }
    if self.memory.schedule.streak.as_ref().is_some_and(|it| it.last.message.starts_with(complaint)));
            if !has_only_moved_on {
                self.announce(problem, message);
            }
        }
        self.report.pass.save().await?;
        self.schedule_retry(problem, cause);
        Ok(())
    }

    fn announce(&self, problem: &Problem, message: String) {
        let revision = &self.report.revision;
        if !problem.is_routine() {
            tracing::error!(revision, error = message, "Reconciliation failed");
            return self.report.emit(Event::error(problem.reason(), message));
        }
        tracing::info!(revision, "{message}");
        if let Problem::Dependency { .. } = problem {
            let retry = self.controller.options.requeue_dependency;
            let message = format!("Dependencies do not meet ready condition, retrying in {retry}");
            self.report.emit(Event::info(problem.reason(), message));
        }
    }

    fn schedule_retry(&mut self, problem: &Problem, message: String) {
        let interval = if problem.is_routine() {
            self.controller.options.requeue_dependency.0
        } else {
            self.spec.effective_retry_interval()
        };
        // After a failed prune or health check, drift is still repaired at once.
        let paces_wakeups = problem.phase().is_some_and(|phase| phase != Phase::CheckingHealth)
            && !matches!(problem, Problem::Prune(_));
        let (schedule, now) = (&mut self.memory.schedule, Instant::now());
        let is_new_reason =
            schedule.streak.as_ref().is_none_or(|streak| streak.last.reason != problem.reason());
        if is_new_reason || schedule.timer.is_none() {
            schedule.timer = (!interval.is_zero()).then(|| now + interval);
        }
        let failed =
            Failed { reason: problem.reason(), message, transient: problem.is_transient(), paces_wakeups };
        schedule.fail(failed, nonzero_delay(interval), now);
    }
}
