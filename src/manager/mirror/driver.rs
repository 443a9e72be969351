//! Runs the steps of a [`Mirror`] as a controller.

use tokio::time::Instant;

use super::pacing::Streak;
use super::{Failure, Halt, Mirror, Pacing, Plan, Progress, Retry, Step, Work};
use crate::api::conditions::SUCCEEDED;
use crate::api::readiness::{GradedCondition, Severity};
use crate::cluster::Key;
use crate::manager::{Controller, Error, Event, Next, Pass, Settings, Upstream};

const RECONCILING: (&str, &str) = ("Reconciling", "The resource is being made to match the spec");
const DELETING: (&str, &str) = ("Deleting", "The resource is being deleted");

pub struct Mirrored<M> {
    pub mirror: M,
    pub pacing: Pacing,
}

#[derive(Default)]
pub struct Memory<T> {
    of_kind: T,
    streak: Streak,
    /// Nothing goes outside before this time.
    embargo: Option<Instant>,
    /// What the other side has, until the next sync.
    sent: Option<Term>,
    /// What the stored `Ready` is about. A wake-up that brings nothing new sends nothing.
    judged: Option<Term>,
}

/// A revision, and when to look at it again.
#[derive(Clone)]
struct Term {
    revision: String,
    end: Option<Instant>,
}

impl Term {
    fn covers(&self, plan: &impl Plan) -> bool {
        self.revision == plan.revision() && self.end.is_none_or(|end| Instant::now() < end)
    }
}

impl<M: Mirror> Controller for Mirrored<M> {
    type Resource = M::Resource;
    type Memory = Memory<M::Memory>;

    const UPSTREAM: Upstream = M::UPSTREAM;
    const OWN_STATUS_FIELD: Option<&str> = M::OWN_STATUS_FIELD;

    // An object that has never had its inputs is free to go.
    const CHOOSES_WHEN_TO_FINALIZE: bool = true;

    fn settings(&self) -> Settings {
        self.mirror.settings()
    }

    fn manages(&self, key: &Key) -> bool {
        self.mirror.manages(key)
    }

    async fn reconcile(
        &self,
        pass: &mut Pass<M::Resource>,
        memory: &mut Self::Memory,
    ) -> Result<Next, Error> {
        Self::mark_busy(pass, RECONCILING);
        if let Some(end) = memory.embargo.filter(|end| Instant::now() < *end) {
            return Ok(Next::At(end));
        }
        let judged = memory.judged.take();
        let work = match self.mirror.follow_up(pass, &mut memory.of_kind).await {
            Ok(Some(Work::Running(delay))) => {
                return self.conclude(pass, memory, Ok(Progress::Running(delay)));
            }
            Ok(Some(Work::Ended { revision, result })) => Some((revision, result)),
            Ok(None) => None,
            Err(halt) => return self.conclude(pass, memory, Err(halt)),
        };
        let plan = match self.resolve_and_claim(pass, &mut memory.of_kind).await {
            Ok(plan) => plan,
            Err(halt) => return self.conclude(pass, memory, Err(halt)),
        };
        // How an older revision fared says nothing about this one.
        let ended = work.filter(|(revision, _)| revision == plan.revision()).map(|(_, result)| result);
        if let Some(term) =
            judged.filter(|term| ended.is_none() && term.covers(&plan) && !plan.needs_refresh())
        {
            return Ok(Next::earliest([memory.judged.insert(term).end]));
        }
        let outcome = self.converge(pass, memory, &plan, ended).await;
        let is_verdict = matches!(outcome, Ok(Progress::Done) | Err(Halt::Failed(_)));
        let next = self.conclude(pass, memory, outcome)?;
        if is_verdict {
            pass.save().await?;
            let end = if let Next::At(end) = next { Some(end) } else { None };
            memory.judged = Some(Term { revision: plan.revision().into(), end });
        }
        Ok(next)
    }

    async fn finalize(&self, pass: &mut Pass<M::Resource>, memory: &mut Self::Memory) -> Result<Next, Error> {
        Self::mark_busy(pass, DELETING);
        let embargo = memory.embargo.filter(|end| Instant::now() < *end);
        let outcome = match (self.mirror.is_detached(pass, &mut memory.of_kind).await, embargo) {
            (Ok(true), _) => Ok(Progress::Done),
            (Ok(false), Some(end)) => return Ok(Next::At(end)),
            (Ok(false), None) => self.mirror.delete(pass, &mut memory.of_kind).await,
            (Err(halt), _) => Err(halt),
        };
        match outcome {
            Ok(Progress::Done) => Ok(Next::Done),
            // Giving up would keep the object for ever.
            Err(Halt::Failed(failure)) if failure.retry == Retry::Fatal => {
                self.conclude(pass, memory, Err(Failure { retry: Retry::Slow, ..failure }.into()))
            }
            outcome => self.conclude(pass, memory, outcome),
        }
    }
}

impl<M: Mirror> Mirrored<M> {
    /// Changes `Ready` only if it says nothing about this generation yet.
    fn mark_busy(pass: &mut Pass<M::Resource>, (reason, message): (&str, &str)) {
        let condition = GradedCondition::not_ready(Severity::Info, reason, message, pass.stamp());
        M::readiness(pass).set(condition);
    }

    async fn resolve_and_claim(&self, pass: &mut Pass<M::Resource>, memory: &mut M::Memory) -> Step<M::Plan> {
        let plan = self.mirror.resolve(pass, memory).await?;
        if let Some(metadata) = self.mirror.claim(pass, &plan) {
            pass.handle.write_metadata(metadata).await?;
        }
        pass.set_finalizer(true).await?;
        Ok(plan)
    }

    /// `ended` is the result of sending this plan, if that has just come in.
    async fn converge(
        &self,
        pass: &mut Pass<M::Resource>,
        memory: &mut Memory<M::Memory>,
        plan: &M::Plan,
        ended: Option<Result<(), Failure>>,
    ) -> Step<Progress> {
        M::readiness(pass).withdraw(M::WAITING_REASONS);
        Self::mark_busy(pass, RECONCILING);
        memory.sent.take_if(|sent| !sent.covers(plan));
        if memory.sent.is_none() {
            let progress = match ended {
                Some(result) => result.map(|()| Progress::Done)?,
                None => self.mirror.create_or_update(pass, &mut memory.of_kind, plan).await?,
            };
            if progress != Progress::Done {
                return Ok(progress);
            }
            let end = self.pacing.until_sync().map(|delay| Instant::now() + delay);
            memory.sent = Some(Term { revision: plan.revision().into(), end });
        }
        self.mirror.refresh_status(pass, &mut memory.of_kind, plan).await?;
        Ok(Progress::Done)
    }

    /// Sets `Ready`, and says when the next pass is due. That is never [`Next::Done`], which would
    /// end a finalization.
    fn conclude(
        &self,
        pass: &mut Pass<M::Resource>,
        memory: &mut Memory<M::Memory>,
        outcome: Step<Progress>,
    ) -> Result<Next, Error> {
        let now = Instant::now();
        let due = match outcome {
            Err(Halt::Superseded) => return Err(Error::Superseded),
            Ok(Progress::Queued(turn)) => return Ok(Next::earliest([turn])),
            Ok(Progress::Running(asked)) => {
                Some(*memory.embargo.insert(now + self.pacing.after_progress(&mut memory.streak, asked, now)))
            }
            Ok(Progress::Done) => {
                memory.streak = Streak::default();
                let ready = GradedCondition::ready(pass.stamp());
                if M::readiness(pass).set(ready) {
                    pass.emit(Event::info(SUCCEEDED, "The resource is ready"));
                }
                memory.sent.as_ref().and_then(|sent| sent.end)
            }
            Err(Halt::Failed(failure)) => {
                Self::report(pass, &failure);
                memory.sent.take_if(|_| failure.undoes_write);
                let delay = self.pacing.after_failure(&mut memory.streak, failure.retry);
                let due = delay.map(|delay| now + delay.max(failure.embargo.unwrap_or_default()));
                memory.embargo = memory.embargo.max(due.filter(|_| failure.embargo.is_some()));
                due
            }
        };
        self.mirror.stand_down(pass, &mut memory.of_kind);
        Ok(Next::earliest([due]))
    }

    fn report(pass: &mut Pass<M::Resource>, failure: &Failure) {
        let Failure { retry, reason, message, .. } = failure;
        let severity = if *retry == Retry::Fatal { Severity::Error } else { Severity::Warning };
        let condition =
            GradedCondition::not_ready(severity, reason, &crate::redact::outgoing(message), pass.stamp());
        let (generation, message) = (pass.metadata().generation, condition.message.clone());
        tracing::error!(generation, reason, ?severity, error = message, "Not ready");
        if M::readiness(pass).set(condition) {
            pass.emit(Event::error(reason, message));
        }
    }
}
