//! Git over HTTP, HTTPS and SSH. It runs no program and reads no Git configuration.
//!
//! What is fetched lies in unlinked scratch files: there is no repository and no checkout.

mod access;
mod checkout;
mod cookies;
mod fetch;
mod github;
mod known_hosts;
mod line;
mod login;
mod objects;
mod openpgp;
mod protocol;
mod reference;
mod remote;
mod server;
mod signature;
mod snapshot;
mod ssh;
mod submodules;
mod transport;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use checkout::CommitFiles;
pub use github::{GitHubApp, Installation};
pub use login::{Login, Secret};
pub use reference::Reference;
pub use remote::{InvalidRemote, Remote};
pub use signature::{BadSignature, TrustedKeys};
pub use snapshot::Snapshot;

use super::http::{Clients, Redirects};
use super::{LimitExceeded, Limits, blocking};
use access::Access;
use fetch::{Earlier, Fetcher};
use line::Line;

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
    #[error("no tag is in that range")]
    NoSuchVersion,
    #[error("it is not in the history of {0}")]
    NotInHistory(String),
    #[error("no result within the timeout of {0:?}")]
    Timeout(Duration),
    #[error(transparent)]
    TooLarge(#[from] LimitExceeded),
    #[error(transparent)]
    Unusable(#[from] InvalidRemote),
    #[error("cannot get a token for the GitHub App: {0}")]
    GitHubApp(crate::credentials::Error),
    #[error("submodule '{path}': {cause}")]
    Submodule { path: String, cause: Box<Error> },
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
    /// Whether to fetch them too, each at the commit that its parent names.
    pub submodules: bool,
    /// A revision that the caller already has the files of.
    pub known_revision: Option<String>,
    pub timeout: Duration,
    pub kept: Kept,
}

/// What one fetch leaves for the next: the objects of its commit, connections and tokens. Each belongs
/// to one source, so nothing that one tenant fetched ever serves another.
#[derive(Clone, Default)]
pub struct Kept(Arc<Mutex<(Access, Earlier)>>);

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
        let Request { remote, reference, submodules, known_revision, timeout, kept } = request;
        reference.validate()?;
        if reference.pinned()?.is_some_and(|commit| Some(reference.revision(commit)) == known_revision) {
            return Ok(None);
        }
        let fetch = move |fetcher: Fetcher| fetcher.fetch(&remote, &reference, known_revision, submodules);
        self.talk(kept, timeout, fetch).await
    }

    /// The branch that `git clone` would check out.
    pub async fn default_branch(&self, remote: Remote) -> Result<String, Error> {
        self.talk(Kept::default(), DEFAULT_TIMEOUT, move |fetcher| fetcher.default_branch(&remote)).await
    }

    async fn talk<T: Send + 'static>(
        &self,
        kept: Kept,
        timeout: Duration,
        conversation: impl FnOnce(Fetcher) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (line, stop) = Line::open(self.clients.clone());
        let limits = self.limits;
        let mut work = pin!(blocking(move || {
            let (access, earlier) = &mut *kept.0.lock();
            let result = conversation(Fetcher { line, access, earlier, limits });
            // The token may be what the server refused.
            result.inspect_err(|_| access.forget_token())
        }));
        if let Ok(result) = tokio::time::timeout(timeout, &mut work).await {
            return result;
        }
        // Waiting for the thread means that retries cannot pile up behind a slow server.
        drop(stop);
        work.await.map_err(|_| Error::Timeout(timeout))
    }
}
