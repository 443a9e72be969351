//! The render cache, and the threads that builds run on.

use std::collections::{HashMap, HashSet};
use std::num::NonZero;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::error::Error;
use super::inputs::{Inputs, Recorder};
use super::pipeline::{self, Rendered, Reuse};
use super::request::Request;
use crate::kustomize::{Limits, ParseCache};
use crate::manifest::{FileTree, Object};
use crate::sops::{Keyring, Locked};
use crate::source::{BuildFetches, RemoteBases};

pub(super) const BUILD_DEADLINE: Duration = Duration::from_secs(60);

/// Bytes of YAML kept parsed, so that a base which many Kustomizations share is parsed once.
const PARSE_CACHE_CAPACITY: usize = 4 << 20;
/// Each commit leaves versions of files that nobody will read again, and they would fill that cache.
const PARSE_CACHE_SWEEP: Duration = Duration::from_secs(60);

const KEY_DEADLINE: Duration = Duration::from_secs(60);
const KEYS_FETCHED_AT_ONCE: usize = 8;

type Outcome = Result<Arc<Rendered>, Error>;

/// Edits the objects of a build. The same objects must always give the same result.
pub type Adjustment = Arc<dyn Fn(&mut Vec<Object>) + Send + Sync>;

/// Locked for as long as its key is being built.
type Slot = tokio::sync::Mutex<Option<Entry>>;

struct Entry {
    request: Request,
    inputs: Inputs,
    /// The last tree that `inputs` were found in.
    tree: Weak<dyn FileTree>,
    outcome: Outcome,
    /// Holds the commits of remote bases, so that the next build need not download them again.
    fetches: Option<Arc<BuildFetches>>,
}

/// Keeps the last outcome of each key, and builds only when something that it depends on changed.
#[derive(Clone)]
pub struct Renderer {
    limits: Limits,
    slots: Arc<Mutex<HashMap<String, Arc<Slot>>>>,
    processors: Arc<Semaphore>,
    parsed_files: Arc<ParseCache>,
    swept_at: Arc<Mutex<Instant>>,
    remote_bases: Option<Arc<RemoteBases>>,
    adjustment: Option<Adjustment>,
}

impl Renderer {
    pub fn new(limits: Limits) -> Self {
        // Even on one core, a long build must leave room for a short one.
        let processors = std::thread::available_parallelism().map_or(1, NonZero::get).max(2);
        Self {
            limits,
            slots: Arc::default(),
            processors: Arc::new(Semaphore::new(processors)),
            parsed_files: Arc::new(ParseCache::new(PARSE_CACHE_CAPACITY)),
            swept_at: Arc::new(Instant::now().into()),
            remote_bases: None,
            adjustment: None,
        }
    }

    /// Without these, a build that names a remote base or a URL fails.
    pub fn with_remote_bases(self, remote_bases: Option<RemoteBases>) -> Self {
        Self { remote_bases: remote_bases.map(Arc::new), ..self }
    }

    pub fn with_adjustment(self, adjustment: Adjustment) -> Self {
        Self { adjustment: Some(adjustment), ..self }
    }

    /// Returns the same `Arc` as last time for as long as the result is the same.
    /// A tree's files must not change: new files come as a new tree.
    pub async fn render(&self, key: &str, tree: Arc<dyn FileTree>, request: &Request) -> Outcome {
        // A build never waits for a key service, so a slow one holds no processor. It stops instead:
        // at most once for the files that it reads, and once for the objects that it gives.
        loop {
            match (self.attempt(key, tree.clone(), request).await, &request.keyring) {
                (Err(Error::Locked(locked)), Some(keyring)) => unlock(keyring, locked).await?,
                (outcome, _) => return outcome,
            }
        }
    }

    async fn attempt(&self, key: &str, tree: Arc<dyn FileTree>, request: &Request) -> Outcome {
        let too_late = |_| Error::Deadline(BUILD_DEADLINE);
        let slot = Arc::clone(self.slots.lock().entry(key.to_owned()).or_default());
        let mut entry = timeout(BUILD_DEADLINE, slot.lock_owned()).await.map_err(too_late)?;
        if let Some(outcome) = entry.as_mut().and_then(|entry| entry.reuse(&tree, request)) {
            return outcome;
        }
        let processor = Arc::new(Mutex::new(Arc::clone(&self.processors).acquire_owned().await.ok()));
        let fetches = self.remote_bases.clone().map(|shared| {
            // A build that waits for a slow server must not keep others from the processor.
            let processor = Arc::downgrade(&processor);
            let release = move || drop(processor.upgrade().map(|held| held.lock().take()));
            Arc::new(BuildFetches::new(shared, Some(Instant::now() + BUILD_DEADLINE), release))
        });
        let (renderer, request) = (self.clone(), request.clone());
        // A thread cannot be stopped, so it keeps the slot past the deadline: retries of a slow
        // build wait for its result instead of taking up every processor.
        let build = tokio::task::spawn_blocking(move || {
            let _processor = processor;
            renderer.build(&mut entry, &tree, request, fetches)
        });
        timeout(BUILD_DEADLINE, build).await.map_err(too_late)?.unwrap_or(Err(Error::Crashed))
    }

    pub fn remembers(&self, key: &str) -> bool {
        self.slots.lock().contains_key(key)
    }

    pub fn forget(&self, key: &str) {
        self.slots.lock().remove(key);
    }

    fn sweep_parsed_files(&self) {
        let mut swept_at = self.swept_at.lock();
        if swept_at.elapsed() > PARSE_CACHE_SWEEP {
            *swept_at = Instant::now();
            self.parsed_files.forget_unused();
        }
    }

    fn build(
        &self,
        entry: &mut Option<Entry>,
        tree: &Arc<dyn FileTree>,
        request: Request,
        fetches: Option<Arc<BuildFetches>>,
    ) -> Outcome {
        self.sweep_parsed_files();
        let recorder = Recorder::new(&**tree);
        let previous = entry.as_ref().and_then(|entry| entry.outcome.clone().ok());
        let is_same_request = entry.as_ref().is_some_and(|entry| entry.request == request);
        let reuse = Reuse {
            parsed_files: &self.parsed_files,
            earlier: previous.as_deref().filter(|_| is_same_request),
        };
        let mut built = pipeline::run(&recorder, &request, self.limits, reuse, fetches.as_ref());
        if let (Ok(built), Some(adjust)) = (&mut built, &self.adjustment) {
            adjust(&mut built.objects);
        }
        let inputs = recorder.finish()?;
        let outcome = built.map(|new| previous.filter(|old| **old == new).unwrap_or_else(|| Arc::new(new)));
        if let (Ok(_), Some(keyring)) = (&outcome, &request.keyring) {
            keyring.forget_unused();
        }
        if !outcome.as_ref().is_err_and(|error| error.is_transient() || matches!(error, Error::Locked(_))) {
            *entry = Some(Entry {
                request,
                inputs,
                tree: Arc::downgrade(tree),
                outcome: outcome.clone(),
                fetches,
            });
        }
        outcome
    }
}

async fn unlock(keyring: &Keyring, mut locked: Vec<(String, Locked)>) -> Result<(), Error> {
    let mut seen = HashSet::new();
    locked.retain(|(_, key)| seen.insert(key.id()));
    let fetches = stream::iter(locked).map(|(subject, key)| async move {
        keyring.unlock(key).await.map_err(|cause| Error::KeyService { subject, cause })
    });
    let all = fetches.buffered(KEYS_FETCHED_AT_ONCE).try_collect();
    timeout(KEY_DEADLINE, all).await.unwrap_or(Err(Error::KeyDeadline(KEY_DEADLINE)))
}

impl Entry {
    fn reuse(&mut self, tree: &Arc<dyn FileTree>, request: &Request) -> Option<Outcome> {
        // The weak pointer keeps its address from being given to another tree.
        let is_same_tree = std::ptr::addr_eq(self.tree.as_ptr(), Arc::as_ptr(tree));
        if self.fetches.as_ref().is_some_and(|fetches| fetches.may_change()) {
            return None;
        }
        if self.request != *request || !(is_same_tree || self.inputs.are_unchanged_in(&**tree)) {
            return None;
        }
        self.tree = Arc::downgrade(tree);
        Some(self.outcome.clone())
    }
}
