//! Git over HTTP and HTTPS. It runs no program and reads no Git configuration.
//!
//! A fetch is one pack in a scratch file: there is no repository and no checkout.

mod checkout;
mod protocol;
mod reference;
mod remote;
mod snapshot;
mod transport;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub use checkout::CommitFiles;
pub use reference::Reference;
pub use remote::{InvalidRemote, Remote};
pub use snapshot::Snapshot;

use super::http::{self, Clients, Redirects};
use super::{LimitExceeded, Limits, blocking};
use protocol::Session;
use transport::Connection;

use crate::cause::root_cause;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// No message holds the URL or a credential.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a valid reference name")]
    InvalidName,
    #[error("a commit must be given as all 40 digits of its hash")]
    InvalidCommit,
    #[error("the repository is empty")]
    Empty,
    #[error("the repository has no reference '{0}'")]
    NoSuchReference(String),
    #[error("it is not in the history of {0}")]
    NotInHistory(String),
    #[error("no result within the timeout of {0:?}")]
    Timeout(Duration),
    #[error(transparent)]
    TooLarge(#[from] LimitExceeded),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("{0}")]
    Transfer(String),
}

impl From<gix::Error> for Error {
    fn from(error: gix::Error) -> Self {
        Self::Transfer(root_cause(error.probable_cause()))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Transfer(root_cause(&error))
    }
}

pub struct Request {
    pub remote: Remote,
    pub reference: Reference,
    /// A revision that the caller already has the files of.
    pub known_revision: Option<String>,
    pub timeout: Duration,
}

/// Keeps connections open between fetches.
#[derive(Clone, Debug)]
pub struct Git {
    clients: Arc<Clients>,
    limits: Limits,
}

impl Git {
    pub fn new(limits: Limits) -> Self {
        Self { clients: Arc::new(Clients::new(Redirects::Return)), limits }
    }

    /// `None` if the reference still leads to the known revision, which costs only a listing of that
    /// reference, and for a commit no request at all. Dropping the future ends the transfer.
    pub async fn fetch(&self, request: Request) -> Result<Option<Snapshot>, Error> {
        let Request { remote, reference, known_revision, timeout } = request;
        reference.validate()?;
        if reference.pinned()?.is_some_and(|commit| Some(reference.revision(commit)) == known_revision) {
            return Ok(None);
        }
        self.talk(remote, timeout, move |session| session.fetch(&reference, known_revision.as_deref())).await
    }

    /// What `git fetch URL NAME` would bring: a branch, tag or commit, or for `""` the default branch.
    /// `None` if that is still the known commit.
    pub async fn fetch_named(
        &self,
        remote: Remote,
        name: String,
        known_commit: Option<String>,
        timeout: Duration,
    ) -> Result<Option<Snapshot>, Error> {
        self.talk(remote, timeout, move |session| session.fetch_named(&name, known_commit.as_deref())).await
    }

    /// The branch that `git clone` would check out.
    pub async fn default_branch(&self, remote: Remote) -> Result<String, Error> {
        self.talk(remote, DEFAULT_TIMEOUT, Session::default_branch).await
    }

    async fn talk<T: Send + 'static>(
        &self,
        remote: Remote,
        timeout: Duration,
        conversation: impl FnOnce(Session) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let client = remote.client(&self.clients).await.map_err(|error| Error::Tls(http::describe(error)))?;
        let stop = StopOnDrop(Arc::default());
        let (signal, limits, runtime) = (stop.0.clone(), self.limits, Handle::current());
        let mut work = pin!(blocking(move || {
            conversation(Session::open(Connection::new(remote, client, runtime, signal), limits)?)
        }));
        if let Ok(result) = tokio::time::timeout(timeout, &mut work).await {
            return result;
        }
        // Waiting for the thread means that retries cannot pile up behind a slow server.
        drop(stop);
        work.await.map_err(|_| Error::Timeout(timeout))
    }
}

/// Tells the blocking thread to give up, whether it waits for the network or indexes the pack.
#[derive(Default)]
struct Stop {
    waiting: CancellationToken,
    computing: AtomicBool,
}

struct StopOnDrop(Arc<Stop>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.computing.store(true, Ordering::Relaxed);
        self.0.waiting.cancel();
    }
}
