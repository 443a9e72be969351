//! Fetches the repositories and URLs that kustomizations name.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use url::Url;

use super::Limits;
use super::git::{CommitFiles, Git, InvalidRemote, Kept, Reference, Remote, Request};
use super::http::{self, Clients, Redirects};
use crate::http_client::{BodyError, to_memory};
use crate::kustomize::{Checkout, DEFAULT_TIMEOUT, RemoteBase, RemoteLoader};

/// Builds block, and most never fetch, so fetches have a runtime that starts with the first of them.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

fn block_on<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    RUNTIME.as_ref().map_err(ToString::to_string)?.block_on(work)
}

/// What builds share: connections, and each commit for as long as some build's result holds it.
pub struct RemoteBases {
    git: Git,
    clients: Clients,
    /// By URL and ref. The URL includes its credentials, so none are lent to a build that lacks them.
    commits: Mutex<HashMap<(String, String), Weak<CommitFiles>>>,
}

impl RemoteBases {
    pub fn new(limits: Limits) -> Self {
        Self { git: Git::new(limits), clients: Clients::new(Redirects::Follow), commits: Mutex::default() }
    }

    async fn file(&self, url: &str, limit: u64, timeout: Duration) -> Result<Vec<u8>, String> {
        let url = Url::parse(url).map_err(|error| format!("the URL is invalid: {error}"))?;
        let client = self.clients.shared(&url).await.map_err(http::describe)?;
        let response = client.get(url).timeout(timeout).send().await.map_err(http::describe)?;
        if !response.status().is_success() {
            return Err(format!("the server answers {}", response.status()));
        }
        to_memory(response, limit).await.map_err(|error| match error {
            BodyError::TooLarge => format!("it exceeds the limit of {limit} bytes read"),
            BodyError::Cut(cause) => cause,
        })
    }

    async fn commit(&self, base: &RemoteBase, timeout: Duration) -> Result<Arc<CommitFiles>, String> {
        let key = (base.url.clone(), base.git_ref.clone());
        let known = self.commits.lock().get(&key).and_then(Weak::upgrade);
        if let Some(known) = known.as_ref().filter(|known| is_pinned(base, known)) {
            return Ok(known.clone());
        }
        let remote = Remote::parse(&base.url).and_then(|remote| remote.authenticated(&BTreeMap::new()));
        let fetch = self.git.fetch(Request {
            remote: remote.map_err(|error| match error {
                InvalidRemote::SshWithoutKey => "unsupported: a remote base over SSH".into(),
                error => error.to_string(),
            })?,
            reference: Reference::Any(base.git_ref.clone()),
            submodules: false,
            known_revision: known.as_ref().map(|known| known.commit.clone()),
            timeout,
            kept: Kept::default(),
        });
        let fetched =
            fetch.await.map_err(|error| error.to_string())?.map(|snapshot| Arc::new(snapshot.into()));
        let files = fetched.or(known).ok_or("the server sent no commit")?;
        let mut commits = self.commits.lock();
        commits.retain(|_, files| files.strong_count() > 0);
        commits.insert(key, Arc::downgrade(&files));
        Ok(files)
    }
}

fn is_pinned(base: &RemoteBase, files: &CommitFiles) -> bool {
    base.git_ref.eq_ignore_ascii_case(&files.commit)
}

/// The loader of one build. Keeping it saves the next build from downloading the same commits.
pub struct BuildFetches {
    shared: Arc<RemoteBases>,
    deadline: Option<Instant>,
    before_waiting: Box<dyn Fn() + Send + Sync>,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    commits: Vec<Arc<CommitFiles>>,
    /// Every URL, as kustomizations spell them.
    asked: HashSet<String>,
    /// The repository and ref of each base that was given by commit.
    pinned: HashSet<(String, String)>,
}

impl BuildFetches {
    /// No fetch lasts past `deadline`. `before_waiting` is called before each.
    pub fn new(
        shared: Arc<RemoteBases>,
        deadline: Option<Instant>,
        before_waiting: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self { shared, deadline, before_waiting: Box::new(before_waiting), used: Mutex::default() }
    }

    /// Whether the same files may build differently later.
    pub fn may_change(&self) -> bool {
        let used = self.used.lock();
        // A build asks for a repository's URL as a file first, which tells it nothing more.
        let is_pinned = |url: &String| {
            RemoteBase::parse(url).is_some_and(|base| used.pinned.contains(&(base.url, base.git_ref)))
        };
        !used.asked.iter().all(is_pinned)
    }

    /// Returns how long the fetch may take.
    fn begin(&self, url: &str, timeout: Duration) -> Duration {
        (self.before_waiting)();
        self.used.lock().asked.insert(url.into());
        self.deadline
            .map_or(timeout, |deadline| timeout.min(deadline.saturating_duration_since(Instant::now())))
    }
}

impl RemoteLoader for BuildFetches {
    fn file(&self, url: &str, limit: u64) -> Result<Vec<u8>, String> {
        block_on(self.shared.file(url, limit, self.begin(url, DEFAULT_TIMEOUT)))
    }

    fn repository(&self, base: &RemoteBase) -> Result<Arc<dyn Checkout>, String> {
        let files = block_on(self.shared.commit(base, self.begin(&base.spelling, base.timeout)))?;
        let mut used = self.used.lock();
        if is_pinned(base, &files) {
            used.pinned.insert((base.url.clone(), base.git_ref.clone()));
        }
        used.commits.push(files.clone());
        Ok(files)
    }
}

/// Shows no URL, since each may hold a credential.
impl fmt::Debug for BuildFetches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BuildFetches").finish_non_exhaustive()
    }
}
