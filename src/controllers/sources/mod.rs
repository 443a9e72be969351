//! What the controllers of all source kinds share: the storage, the status and the events.

mod args;
mod failure;
pub mod secrets;
mod shelf;
mod status;

use std::time::Duration;

use kube::core::object::{HasSpec, HasStatus};

pub use args::StorageArgs;
pub use failure::Failure;
pub use shelf::Shelf;
pub use status::{CommonStatus, Stored};

use crate::api::names::{FINALIZER, REQUESTED_AT};
use crate::manager::{Controller, Error, Event, Managed, Next, Pass, STALL_LOG, Settings, Upstream};

/// A pass mostly waits for its server, and a few silent servers must not hold up all other sources.
const WORKERS: usize = 16;

pub struct CommonSpec {
    pub interval: Duration,
    pub suspend: bool,
    /// Whether a signature must be checked.
    pub verifies: bool,
}

/// To Flux, an empty string is an absent field.
pub fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|value| !value.is_empty())
}

/// What differs between source kinds.
pub trait Source: Send + Sync + 'static {
    type Resource: Managed;
    /// Kept between the passes of one object.
    type Memory: Default + Send;

    /// The kind in lower case.
    const NAME: &str;
    /// What the conditions call a revision.
    const REVISION_NOUN: &str;

    fn common_spec(spec: &<Self::Resource as HasSpec>::Spec) -> CommonSpec;

    fn common_status(status: &mut <Self::Resource as HasStatus>::Status) -> CommonStatus<'_>;

    /// Stores an artifact, unless the origin is still at `known_revision`. Only on success may it
    /// change the status, and then only the fields that are not common.
    fn refresh(
        &self,
        pass: &mut Pass<Self::Resource>,
        known_revision: Option<String>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<Option<Stored>, Failure>> + Send;
}

/// Made by [`Shelf::controller`].
pub struct SourceController<S> {
    source: S,
    shelf: Shelf,
}

impl<S: Source> Controller for SourceController<S> {
    type Resource = S::Resource;
    type Memory = S::Memory;

    const UPSTREAM: Upstream = Upstream::Flux;

    fn settings(&self) -> Settings {
        Settings {
            name: S::NAME,
            component: "source-controller",
            field_manager: "source-controller",
            finalizer: Some(FINALIZER),
            claim: None,
            trigger_annotations: &[REQUESTED_AT],
            workers: WORKERS,
        }
    }

    async fn reconcile(&self, pass: &mut Pass<S::Resource>, memory: &mut S::Memory) -> Result<Next, Error> {
        let outcome = if S::common_spec(&pass.spec).suspend {
            *S::common_status(&mut pass.status).observed_generation = Some(pass.metadata().generation);
            *memory = S::Memory::default();
            Ok(Next::WhenWoken)
        } else {
            self.check_storage(pass).await?;
            self.refresh(pass, memory).await
        };
        // Only now, since whoever asked takes this to mean that the result is in.
        if let Some(request) = pass.annotation(REQUESTED_AT).map(str::to_owned) {
            *S::common_status(&mut pass.status).last_handled_reconcile_at = Some(request);
        }
        outcome
    }

    async fn finalize(&self, pass: &mut Pass<S::Resource>, _: &mut S::Memory) -> Result<Next, Error> {
        let removed = self.shelf.remove(Shelf::folder::<S>(pass.key())).await;
        removed
            .map_err(|error| Error::Failed(format!("cannot remove the stored artifacts: {error}").into()))?;
        Ok(Next::Done)
    }
}

impl<S: Source> SourceController<S> {
    async fn check_storage(&self, pass: &mut Pass<S::Resource>) -> Result<(), Error> {
        let (folder, stamp) = (Shelf::folder::<S>(pass.key()), pass.stamp());
        let mut status = S::common_status(&mut pass.status);
        if self.shelf.tend(&folder, status.artifact.as_mut()).await {
            return Ok(());
        }
        status.mark_building(stamp);
        pass.save().await
    }

    async fn refresh(&self, pass: &mut Pass<S::Resource>, memory: &mut S::Memory) -> Result<Next, Error> {
        let (spec, generation) = (S::common_spec(&pass.spec), pass.metadata().generation);
        let known_revision = S::common_status(&mut pass.status).known_revision(generation, spec.verifies);
        let outcome = self.source.refresh(pass, known_revision, memory).await;
        let (stamp, interval) = (pass.stamp(), pass.timer(spec.interval));
        let mut status = S::common_status(&mut pass.status);
        let failure = match outcome {
            Ok(stored) => {
                if let Some(event) = status.mark_succeeded(stored, S::REVISION_NOUN, stamp) {
                    tracing::info!("{}", event.message);
                    pass.emit(event);
                }
                return Ok(Next::earliest([interval]));
            }
            Err(failure) => failure,
        };
        status.mark_failed(&failure, stamp);
        pass.emit(Event::error(failure.reason, &failure.message));
        if failure.stalls {
            tracing::error!(error = failure.message, "{STALL_LOG}");
            return Ok(Next::WhenWoken);
        }
        Err(Error::Reported { message: failure.message, retry_by: interval })
    }
}
