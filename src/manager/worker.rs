//! The life of one object: a pass whenever it is woken or due, until it is gone.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use kube::core::object::HasSpec;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::lifecycle::{self, FinalizerPause, Step};
use super::pass::Handle;
use super::runner::Shared;
use super::{Controller, Error, Event, Managed, Next, Pass, Settings, Shard, Waker};
use crate::api::Time;
use crate::api::conditions::{ConditionStatus, READY, STALLED, Stamp};
use crate::cluster::{Followed, Key, Watch, Whole};
use crate::metrics::{self, PassResult};
use crate::redact;

pub const STALL_LOG: &str = "Reconciliation failed terminally due to configuration error";

/// Superseded passes in a row that start over at once. More mean a busy writer, so they back off.
const IMMEDIATE_RESTARTS: u32 = 3;

/// What the workers of one controller share.
pub struct Crew<C> {
    pub controller: C,
    pub settings: Arc<Settings>,
    pub shard: Shard,
    pub permits: Semaphore,
    /// A failing object needs one of these as well.
    pub permits_for_failing: Semaphore,
    pub passes: Arc<metrics::Passes>,
    pub shared: Shared,
}

impl<C: Controller> Crew<C> {
    async fn seat(&self, is_failing: bool) -> [Option<SemaphorePermit<'_>>; 2] {
        let of_failing = if is_failing { self.permits_for_failing.acquire().await.ok() } else { None };
        [of_failing, self.permits.acquire().await.ok()]
    }
}

struct Worker<C: Controller> {
    crew: Arc<Crew<C>>,
    watch: Arc<Watch<Whole>>,
    key: Key,
    waker: Waker,
    /// Away while a pass has it, and lost if that panics.
    handle: Option<Handle>,
    uid: String,
    memory: C::Memory,
    finalized: bool,
    finalizer_pause: FinalizerPause,
    failures: u32,
}

pub async fn run<C: Controller>(crew: Arc<Crew<C>>, watch: Arc<Watch<Whole>>, key: Key, waker: Waker) {
    // Boxed, because each future that wraps it would hold room for it twice.
    redact::scope(Box::pin(live(crew, watch, key, waker))).await
}

async fn live<C: Controller>(crew: Arc<Crew<C>>, watch: Arc<Watch<Whole>>, key: Key, waker: Waker) {
    let kind = watch.kind().name.clone();
    let span =
        tracing::error_span!("pass", controllerKind = kind, namespace = key.namespace, name = key.name);
    let (uid, memory, finalizer_pause) = Default::default();
    let mut worker = Worker {
        crew,
        watch,
        key,
        waker,
        handle: None,
        uid,
        memory,
        finalized: false,
        finalizer_pause,
        failures: 0,
    };
    let crew = worker.crew.clone();
    let shutdown = &crew.shared.shutdown;
    loop {
        let queued = crew.passes.enqueue();
        let seated = crew.seat(C::is_failing(&worker.memory));
        let Some(permits) = shutdown.run_until_cancelled(seated).await else { break };
        // Boxed, so that a worker which is idle or waits for its turn does not hold the memory of a pass.
        let next = worker.take_turn(queued.start()).instrument(span.clone()).boxed().await;
        drop(permits);
        let Some(next) = next else { break };
        if shutdown.run_until_cancelled(wait(&worker.waker, next)).await.is_none() {
            break;
        }
    }
}

impl<C: Controller> Drop for Worker<C> {
    fn drop(&mut self) {
        metrics::forget_object(&self.watch.kind().name, &self.key.namespace, &self.key.name);
    }
}

async fn wait(waker: &Waker, next: Next) {
    match next {
        Next::At(due) => tokio::select! { () = waker.0.notified() => {}, () = sleep_until(due) => {} },
        Next::Done | Next::WhenWoken => waker.0.notified().await,
    }
}

impl<C: Controller> Worker<C> {
    /// `None` once the object is gone.
    async fn take_turn(&mut self, running: metrics::Running<'_>) -> Option<Next> {
        let crew = self.crew.clone();
        // This pass will see whatever a wake-up so far was about.
        self.waker.0.notified().now_or_never();
        let began = Instant::now();
        let (kind, key) = (self.watch.kind().clone(), self.key.clone());
        let step = metrics::on_behalf_of(&kind.name, &key.namespace, &key.name, self.load_and_step());
        let outcome = AssertUnwindSafe(step).catch_unwind().await.unwrap_or_else(|_| {
            crew.passes.panics.inc();
            self.memory = C::Memory::default();
            Err(Error::Failed("the controller panicked".into()))
        });
        metrics::observe_pass_duration(&kind.name, &key.namespace, &key.name, began.elapsed());
        let (result, next) = match outcome {
            Ok(next) => {
                self.failures = 0;
                (
                    if matches!(next, Some(Next::At(_))) {
                        PassResult::RequeueAfter
                    } else {
                        PassResult::Success
                    },
                    next,
                )
            }
            Err(error) => {
                let earlier = self.failures;
                self.failures = earlier.saturating_add(1);
                let delay = crew.shared.options.backoff.after(earlier);
                match error {
                    Error::Superseded if earlier < IMMEDIATE_RESTARTS => {
                        (PassResult::Requeue, Some(Next::At(began)))
                    }
                    Error::Superseded => (PassResult::Requeue, Some(Next::At(Instant::now() + delay))),
                    Error::Failed(_) | Error::Reported { .. } => {
                        tracing::error!(%error, "Reconciliation failed, and will be tried again");
                        let limit =
                            if let Error::Reported { retry_by, .. } = error { retry_by } else { None };
                        (PassResult::Error, Some(Next::earliest([Some(Instant::now() + delay), limit])))
                    }
                }
            }
        };
        running.finish(result);
        next
    }

    async fn load_and_step(&mut self) -> Result<Option<Next>, Error> {
        let mut handle = self.handle.take().unwrap_or_else(|| self.new_handle());
        let prepared = self.prepare(&mut handle).await;
        self.handle = Some(handle);
        match prepared? {
            Prepared::Gone if self.watch.last_shown(&self.key).is_none() => Ok(None),
            // The watch has yet to show the deletion, and will wake us when it does.
            Prepared::Gone | Prepared::Idle => {
                self.memory = C::Memory::default();
                Ok(Some(Next::Done))
            }
            Prepared::PausedUntil(end) => Ok(Some(Next::At(end))),
            Prepared::Due { object, finalize } => self.run_controller(object, finalize).await.map(Some),
        }
    }

    fn new_handle(&self) -> Handle {
        let (shared, waker) = (&self.crew.shared, self.waker.clone());
        let on_change = move |_: Option<&Whole>, _: Option<&Whole>| {
            if C::ANY_CHANGE_IS_A_TRIGGER {
                waker.wake();
            }
        };
        Handle {
            client: shared.cluster.client.clone(),
            followed: Followed::new(&self.watch, self.key.clone(), on_change),
            settings: self.crew.settings.clone(),
            shard: self.crew.shard.clone(),
            recorder: shared.recorder.clone(),
            waker: self.waker.clone(),
            jitter: shared.options.jitter,
            life: Arc::default(),
            latest: None,
        }
    }

    /// Loads the object and stores the claim and the finalizer, so that both precede any outside write.
    async fn prepare(&mut self, handle: &mut Handle) -> Result<Prepared, Error> {
        let settings = self.crew.settings.clone();
        let found = handle.followed.read(&handle.client).await?;
        handle.latest = found.filter(|object| handle.shard.holds(&object.metadata));
        while let Some(object) = handle.latest.clone() {
            if self.uid != object.metadata.uid {
                self.uid = object.metadata.uid.clone();
                (self.memory, self.finalized, self.finalizer_pause) = Default::default();
            }
            match (lifecycle::next_step(&settings, &object.metadata), &settings.claim) {
                (Step::Reconcile, _) => {
                    if C::UPSTREAM.is_uninstalled_by_removing_finalizers() {
                        self.finalizer_pause.saw_finalizer(&settings, &object.metadata);
                    }
                    return Ok(Prepared::Due { object, finalize: false });
                }
                (Step::Finalize, _) if !self.finalized => {
                    return Ok(Prepared::Due { object, finalize: true });
                }
                (Step::Claim, Some(claim)) => {
                    handle.write_metadata(json!({"annotations": {claim.annotation: claim.operator}})).await?;
                }
                (Step::AddFinalizer, _) if C::CHOOSES_WHEN_TO_FINALIZE => {
                    return Ok(Prepared::Due { object, finalize: false });
                }
                (Step::AddFinalizer, _) => {
                    if let Some(end) = self.finalizer_pause.end(&settings, &object.metadata, Instant::now()) {
                        tracing::info!("Paused for a minute: somebody has removed the finalizer");
                        return Ok(Prepared::PausedUntil(end));
                    }
                    handle.set_finalizer(true).await?;
                }
                (Step::LeaveTo { operator }, Some(claim)) => {
                    let message = format!(
                        "The operator in {operator} manages this object, not the one in {}",
                        claim.operator
                    );
                    handle.emit(&object, Event::error("Overlap", message));
                    return Ok(Prepared::Idle);
                }
                _ => return Ok(Prepared::Idle),
            }
        }
        Ok(Prepared::Gone)
    }

    async fn run_controller(&mut self, loaded: Arc<Whole>, finalize: bool) -> Result<Next, Error> {
        #[derive(Deserialize)]
        struct WithSpec<T> {
            spec: Option<T>,
        }
        let status = loaded
            .status()
            .map_err(|error| Error::Failed(format!("cannot decode the status: {error}").into()))?;
        let decoded = loaded.decode::<WithSpec<<C::Resource as HasSpec>::Spec>>();
        let spec = match decoded.and_then(|it| it.spec.map_or_else(|| serde_json::from_str("{}"), Ok)) {
            Ok(spec) => Arc::new(spec),
            Err(error) => return self.stall_undecodable(&loaded, status, &error).await,
        };
        let handle = self.handle.take().ok_or(Error::Superseded)?;
        let mut pass =
            Pass::<C::Resource> { spec, saved_status: Clone::clone(&status), status, loaded, handle };
        let outcome = self.step_and_save(&mut pass, finalize).await;
        self.handle = Some(pass.handle);
        outcome
    }

    async fn step_and_save(&mut self, pass: &mut Pass<C::Resource>, finalize: bool) -> Result<Next, Error> {
        let (controller, memory) = (&self.crew.controller, &mut self.memory);
        let outcome = if finalize {
            controller.finalize(pass, memory).await
        } else {
            controller.reconcile(pass, memory).await
        };
        match &outcome {
            Err(Error::Superseded) => return outcome,
            Ok(Next::Done) if finalize => {
                pass.set_finalizer(false).await?;
                (self.finalized, self.memory) = (true, C::Memory::default());
                return outcome;
            }
            Err(Error::Failed(error)) => {
                let stamp = pass.stamp();
                if let Some(conditions) = C::Resource::conditions(&mut pass.status) {
                    conditions.set(READY, ConditionStatus::False, "Failed", &error.to_string(), stamp);
                }
            }
            Ok(_) | Err(Error::Reported { .. }) => {}
        }
        if C::Resource::conditions(&mut pass.status).is_some_and(|conditions| conditions.is_true(STALLED)) {
            self.crew.passes.stalls.inc();
        }
        let saved = pass.save().await;
        outcome.and_then(|next| saved.map(|()| next))
    }

    async fn stall_undecodable(
        &mut self,
        object: &Whole,
        saved: <C::Resource as kube::core::object::HasStatus>::Status,
        error: &serde_json::Error,
    ) -> Result<Next, Error> {
        const REASON: &str = "InvalidSpec";
        // The position is within the server's JSON, which the user never sees.
        let cause = error.to_string();
        let message =
            format!("cannot decode the spec: {}", cause.split(" at line ").next().unwrap_or_default());
        self.memory = C::Memory::default();
        let (mut status, stamp) =
            (saved.clone(), Stamp { generation: object.metadata.generation, now: Time::now() });
        if let Some(conditions) = C::Resource::conditions(&mut status) {
            conditions.set(READY, ConditionStatus::False, REASON, &message, stamp);
            conditions.set(STALLED, ConditionStatus::True, REASON, &message, stamp);
        }
        tracing::error!(error = message, "{STALL_LOG}");
        self.crew.passes.stalls.inc();
        if let Some(handle) = self.handle.as_mut().filter(|_| status != saved) {
            handle.write_status::<C::Resource>(&saved, &status).await?;
            handle.emit(object, Event::error(REASON, message));
        }
        Ok(Next::WhenWoken)
    }
}

enum Prepared {
    Gone,
    Idle,
    PausedUntil(Instant),
    Due { object: Arc<Whole>, finalize: bool },
}
