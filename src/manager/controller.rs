//! What a kind supplies to the harness.

use std::sync::Arc;

use kube::core::object::{HasSpec, HasStatus};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Pass;
use crate::api::conditions::Conditions;
use crate::cluster;

/// A namespaced custom resource with a status subresource.
pub trait Managed:
    kube::Resource<DynamicType = ()>
    + HasSpec<Spec: DeserializeOwned + Send + Sync>
    + HasStatus<Status: Serialize + DeserializeOwned + Default + Clone + PartialEq + Send + Sync>
    + 'static
{
    /// Where the harness reports a spec that it cannot decode, and errors that the controller did
    /// not classify. `None` for a kind whose `Ready` is not ours to set.
    fn conditions(status: &mut Self::Status) -> Option<&mut Conditions>;
}

/// One object never has two passes at once. Its status is saved after each, if it changed.
pub trait Controller: Send + Sync + 'static {
    type Resource: Managed;

    /// Kept between the passes of one object, and dropped with it. Only ever a cache: the process
    /// may be killed at any instant.
    type Memory: Default + Send;

    const UPSTREAM: Upstream = Upstream::None;

    /// Whether a pass also follows a change to the status, or to any of the metadata, by someone else.
    const ANY_CHANGE_IS_A_TRIGGER: bool = false;

    /// Whether adding the finalizer is left to [`Pass::set_finalizer`].
    const CHOOSES_WHEN_TO_FINALIZE: bool = false;

    /// A CRD whose status lacks this field is another operator's, and its objects are left alone.
    const OWN_STATUS_FIELD: Option<&str> = None;

    fn settings(&self) -> Settings;

    /// False for an object that is to be left wholly alone, without so much as a claim.
    fn manages(&self, _key: &cluster::Key) -> bool {
        true
    }

    /// Whether the next pass is likely to repeat a costly failure. Such passes get at most half of the workers.
    fn is_failing(_memory: &Self::Memory) -> bool {
        false
    }

    /// Runs only after the claim and the finalizer are stored.
    fn reconcile(
        &self,
        pass: &mut Pass<Self::Resource>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<Next, Error>> + Send;

    /// Runs for an object that is being deleted and has our finalizer, which goes on [`Next::Done`].
    fn finalize(
        &self,
        pass: &mut Pass<Self::Resource>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<Next, Error>> + Send;
}

/// Whose controller this one stands in for, which decides its Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upstream {
    Flux,
    ConfigSync,
    /// One that takes the Lease of this name in its own namespace.
    WithLease(&'static str),
    None,
}

impl Upstream {
    pub(super) fn has_shards(self) -> bool {
        self == Self::Flux
    }

    /// As `flux uninstall` does, so that nothing is pruned.
    pub(super) fn is_uninstalled_by_removing_finalizers(self) -> bool {
        self == Self::Flux
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// For metrics.
    pub name: &'static str,
    /// The source of its events.
    pub component: &'static str,
    /// Owns the status, the finalizer and the claim.
    pub field_manager: &'static str,
    pub finalizer: Option<&'static str>,
    pub claim: Option<Claim>,
    /// A change to one of these starts a pass, as do a new generation and the start of deletion.
    pub trigger_annotations: &'static [&'static str],
    /// How many objects may have a pass at once.
    pub workers: usize,
}

/// An annotation that names the one operator that may manage an object.
#[derive(Clone, Debug)]
pub struct Claim {
    pub annotation: &'static str,
    pub operator: String,
}

/// When the next pass is due. A trigger or a [`Waker`] starts one sooner, and each pass replaces the
/// last one's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing is left to do.
    Done,
    /// Work is left, and only a trigger or a waker can help it along.
    WhenWoken,
    At(Instant),
}

impl Next {
    pub fn earliest(deadlines: impl IntoIterator<Item = Option<Instant>>) -> Self {
        deadlines.into_iter().flatten().min().map_or(Self::WhenWoken, Self::At)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The pass starts over at once, and nothing is reported.
    #[error("the object changed during the pass")]
    Superseded,
    /// The pass is tried again with back-off.
    #[error(transparent)]
    Failed(Box<dyn std::error::Error + Send + Sync>),
    /// The status says so already. The pass is tried again with back-off, but no later than `retry_by`.
    #[error("{message}")]
    Reported { message: String, retry_by: Option<Instant> },
}

impl From<cluster::Error> for Error {
    fn from(error: cluster::Error) -> Self {
        Self::Failed(error.into())
    }
}

/// Asks for another pass of one object. Waiting this way holds no worker.
#[derive(Clone, Debug, Default)]
pub struct Waker(pub(super) Arc<Notify>);

impl Waker {
    pub fn wake(&self) {
        self.0.notify_one();
    }
}
