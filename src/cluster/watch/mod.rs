//! The shared watch cache: one watcher per kind and scope, from its first user to its last.

mod feed;
mod store;

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use feed::WatchTimeout;
pub(super) use store::Shown;
use store::Store;

use super::{Error, Key, Kind};
use crate::metrics;

/// How long a new user waits for the first list, which saves it a request per object.
const FIRST_LIST_PATIENCE: Duration = Duration::from_secs(1);

/// What a watch keeps of each object.
pub trait View: Send + Sync + Sized + 'static {
    /// Has the server send nothing but `metadata`.
    const IS_METADATA_ENOUGH: bool = false;

    fn of(kind: &Kind, json: Box<RawValue>) -> Result<Self, Error>;

    /// The resource version, if the server makes it a number that can be compared.
    fn version(&self) -> Option<u64>;
}

/// Which objects of a kind a watch shows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    All,
    /// Those that match this label selector. One that it does not show may still exist.
    Labelled(&'static str),
    /// Sees all, but keeps only those with a subscriber, so memory follows our work.
    Subscribed,
    Named(String),
}

/// Is told an object's state before and after a change, and after each list, when anything may have
/// changed, with no state before. It runs under the watch's lock: it may only wake someone.
pub type Listener<T> = Arc<dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync>;

type Running = HashMap<(TypeId, Kind, Scope), Weak<dyn Any + Send + Sync>>;

#[derive(Clone)]
pub struct Watches {
    kube: kube::Client,
    running: Arc<Mutex<Running>>,
    /// For the watches that start from now on.
    pub timeout: WatchTimeout,
    namespace: Option<Arc<str>>,
    is_off: bool,
}

pub struct Watch<T> {
    kind: Arc<Kind>,
    scope: Scope,
    /// The only one that it sees.
    namespace: Option<Arc<str>>,
    store: Arc<Mutex<Store<T>>>,
    /// Fires once the first list has arrived or failed.
    listed: CancellationToken,
    began: Instant,
    _feed: AbortOnDropHandle<()>,
}

impl Watches {
    pub(super) fn new(kube: kube::Client) -> Self {
        Self {
            kube,
            running: Arc::default(),
            timeout: WatchTimeout::default(),
            namespace: None,
            is_off: false,
        }
    }

    /// Watches of namespaced kinds then see this namespace alone, and cannot tell of any other.
    pub fn confine_to(&mut self, namespace: &str) {
        (self.running, self.namespace) = (Arc::default(), Some(namespace.into()));
    }

    /// Watches from now on never start, so their users ask the server.
    pub fn turn_off(&mut self) {
        (self.running, self.is_off) = (Arc::default(), true);
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Joins the watch, starting it if nobody else holds it.
    pub fn of<T: View>(&self, kind: &Arc<Kind>, scope: Scope) -> Arc<Watch<T>> {
        let mut running = self.running.lock();
        let name = (TypeId::of::<T>(), Kind::clone(kind), scope);
        if let Some(watch) = running.get(&name).and_then(Weak::upgrade).and_then(|any| any.downcast().ok()) {
            return watch;
        }
        let scope = name.2.clone();
        let store = Arc::new(Mutex::new(Store::new(scope != Scope::Subscribed)));
        let probed = Arc::downgrade(&store);
        metrics::track_watch(&kind.name, move || Some(probed.upgrade()?.lock().state()));
        let (listed, namespace) =
            (CancellationToken::new(), self.namespace.clone().filter(|_| kind.namespaced));
        let feed = feed::Feed {
            kind: kind.clone(),
            is_off: self.is_off,
            store: store.clone(),
            listed: listed.clone(),
            timeout: self.timeout,
        };
        let _feed = AbortOnDropHandle::new(tokio::spawn(feed.run(
            self.kube.clone(),
            scope.clone(),
            namespace.clone(),
        )));
        let watch = Arc::new(Watch {
            kind: kind.clone(),
            scope,
            namespace,
            store,
            listed,
            began: Instant::now(),
            _feed,
        });
        running.retain(|_, watch| watch.strong_count() > 0);
        running.insert(name, Arc::<Watch<T>>::downgrade(&watch));
        watch
    }
}

impl<T: View> Watch<T> {
    pub fn kind(&self) -> &Arc<Kind> {
        &self.kind
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Returns once the watch is of use, or has proved slow or broken.
    pub async fn started(&self) {
        self.listed_within(FIRST_LIST_PATIENCE).await;
    }

    /// Returns once the first list has arrived or failed, or the watch is older than `patience`.
    pub fn listed_within(&self, patience: Duration) -> impl Future<Output = ()> + Send + use<T> {
        let (listed, deadline) = (self.listed.clone(), self.began + patience);
        async move { drop(timeout_at(deadline, listed.cancelled()).await) }
    }

    /// Whether [`Self::listed_within`] would wait.
    pub fn is_listing_within(&self, patience: Duration) -> bool {
        !self.listed.is_cancelled() && self.began.elapsed() < patience
    }

    /// The object as last shown, even if the watch has since gone down.
    pub fn last_shown(&self, key: &Key) -> Option<Arc<T>> {
        self.store.lock().last_shown(key)
    }

    pub fn is_up(&self) -> bool {
        self.store.lock().state().is_up
    }

    /// Like [`Self::subscribe_to_all`], but keeps the watch no longer than its users do.
    pub fn listen_while_it_runs(&self, listener: Listener<T>) {
        self.store.lock().add_listener_to_all(listener);
    }

    /// Every object that the watch shows, unless it is down.
    pub fn all(&self) -> Option<HashMap<Key, Arc<T>>> {
        self.store.lock().all()
    }

    pub(super) fn shown(&self, key: &Key) -> Shown<T> {
        let is_beyond = self.namespace.as_deref().is_some_and(|only| only != key.namespace);
        if is_beyond { Shown::Down } else { self.store.lock().shown(key) }
    }

    pub(super) fn lists_completed(&self) -> u64 {
        self.store.lock().lists_completed()
    }

    pub(super) fn share(&self, key: &Key, answer: Arc<T>) -> Arc<T> {
        self.store.lock().share(key, answer)
    }

    /// Listens to one object.
    pub fn subscribe(self: &Arc<Self>, key: Key, listener: Listener<T>) -> Subscription<T> {
        self.subscribe_sharing_key(key, listener).1
    }

    /// Also returns the watch's own copy of the key.
    pub(super) fn subscribe_sharing_key(
        self: &Arc<Self>,
        key: Key,
        listener: Listener<T>,
    ) -> (Arc<Key>, Subscription<T>) {
        let key = self.store.lock().add_listener(key, listener.clone());
        (key.clone(), Subscription { watch: self.clone(), key: Some(key), listener })
    }

    /// Listens to every object, starting with those already shown.
    pub fn subscribe_to_all(self: &Arc<Self>, listener: Listener<T>) -> Subscription<T> {
        self.store.lock().add_listener_to_all(listener.clone());
        Subscription { watch: self.clone(), key: None, listener }
    }
}

/// Keeps a listener, and its watch, alive.
pub struct Subscription<T: View> {
    pub(super) watch: Arc<Watch<T>>,
    key: Option<Arc<Key>>,
    listener: Listener<T>,
}

impl<T: View> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.watch.store.lock().remove_listener(self.key.as_deref(), &self.listener);
    }
}
