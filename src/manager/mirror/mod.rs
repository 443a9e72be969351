//! The harness for kinds whose objects stand for something outside the cluster. Such a kind
//! supplies steps. Their order, the finalizer, `Ready`, retries and syncs are decided here.

mod driver;
mod pacing;

use std::time::Duration;

use tokio::time::Instant;

pub use driver::Mirrored;
pub use pacing::Pacing;

use super::{Error, Managed, Pass, Settings, Upstream};
use crate::api::readiness::Readiness;
use crate::cluster::{self, Key};

pub type Step<T> = Result<T, Halt>;

pub trait Mirror: Send + Sync + 'static {
    type Resource: Managed;
    /// Kept between the passes of one object. Only ever a cache.
    type Memory: Default + Send;
    type Plan: Plan;

    const UPSTREAM: Upstream;

    /// See [`super::Controller::OWN_STATUS_FIELD`].
    const OWN_STATUS_FIELD: Option<&str>;

    /// The reasons of failures that only wait for something that [`Self::resolve`] reads.
    const WAITING_REASONS: &[&str];

    fn settings(&self) -> Settings;

    /// False for an object that is to be left wholly alone.
    fn manages(&self, key: &Key) -> bool;

    fn readiness(pass: &mut Pass<Self::Resource>) -> &mut Readiness;

    /// Asks once about work that an earlier pass started, if there is any.
    fn follow_up(
        &self,
        pass: &mut Pass<Self::Resource>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Step<Option<Work>>> + Send;

    /// Reads all that the object depends on, and sends nothing outside.
    fn resolve(
        &self,
        pass: &mut Pass<Self::Resource>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Step<Self::Plan>> + Send;

    /// The metadata that the object lacks, as a merge patch. It is stored before the finalizer.
    fn claim(&self, pass: &Pass<Self::Resource>, plan: &Self::Plan) -> Option<serde_json::Value>;

    fn create_or_update(
        &self,
        pass: &mut Pass<Self::Resource>,
        memory: &mut Self::Memory,
        plan: &Self::Plan,
    ) -> impl Future<Output = Step<Progress>> + Send;

    fn refresh_status(
        &self,
        pass: &mut Pass<Self::Resource>,
        memory: &mut Self::Memory,
        plan: &Self::Plan,
    ) -> impl Future<Output = Step<()>> + Send;

    /// Whether the object may go and leave the outside as it is. Sends nothing outside.
    fn is_detached(
        &self,
        pass: &mut Pass<Self::Resource>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Step<bool>> + Send;

    /// The finalizer goes on [`Progress::Done`].
    fn delete(
        &self,
        pass: &mut Pass<Self::Resource>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Step<Progress>> + Send;

    /// The object waits for nothing any more, so it must give up its place in any queue.
    fn stand_down(&self, pass: &mut Pass<Self::Resource>, memory: &mut Self::Memory);
}

/// What an object should become, with all that it refers to filled in.
pub trait Plan: Send + Sync {
    /// Differs whenever there is something new to send.
    fn revision(&self) -> &str;

    /// Whether someone has changed what [`Mirror::refresh_status`] wrote.
    fn needs_refresh(&self) -> bool;
}

pub enum Work {
    /// Holds the delay that the other side asks for.
    Running(Option<Duration>),
    Ended {
        revision: String,
        result: Result<(), Failure>,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The work goes on outside. Holds the delay that the other side asks for.
    Running(Option<Duration>),
    /// Nothing was sent: its turn comes at this time, or when it is woken.
    Queued(Option<Instant>),
}

#[derive(Debug)]
pub enum Halt {
    /// The pass starts over, and nothing is reported.
    Superseded,
    Failed(Failure),
}

/// Goes to `Ready`, an event and the log, so it must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub retry: Retry,
    pub reason: String,
    pub message: String,
    /// If set, the next try waits at least this long, and no change brings it forward.
    pub embargo: Option<Duration>,
    /// What was sent is gone, so the next try sends it again.
    pub undoes_write: bool,
}

/// All but `Fatal` have the severity Warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    Fast,
    Slow,
    VerySlow,
    Fatal,
}

impl Failure {
    pub fn new(retry: Retry, reason: &str, message: impl ToString) -> Self {
        Self {
            retry,
            reason: reason.into(),
            message: message.to_string(),
            embargo: None,
            undoes_write: false,
        }
    }

    pub fn unclassified(message: impl ToString) -> Self {
        Self::new(Retry::Slow, "Failed", message)
    }
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::Superseded => Self::Superseded,
            Error::Failed(_) | Error::Reported { .. } => Failure::unclassified(error).into(),
        }
    }
}

impl From<cluster::Error> for Halt {
    fn from(error: cluster::Error) -> Self {
        Failure::unclassified(error).into()
    }
}

impl<K: Managed> Pass<K> {
    /// For use just before an outside write. Saves, and asks the server whether the spec and the
    /// trigger annotations are still those that this pass has acted on. Returns the status as it
    /// is stored, which lacks whatever the CRD does not know.
    pub async fn commit(&mut self) -> Step<K::Status> {
        self.save().await?;
        self.confirm_current().await?;
        let stored = self.handle.latest.as_ref().ok_or(Halt::Superseded)?;
        Ok(stored.status().map_err(cluster::Error::from)?)
    }

    /// Any part of the object, as it was when the pass began.
    pub fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        self.loaded.decode()
    }
}
