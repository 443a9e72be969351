//! What is kept between the passes of one RSync. Losing it costs one fetch, and a check of each object.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use tokio::time::Instant;

use super::Shared;
use super::declare::Declaration;
use super::poller::Poller;
use super::status::Reading;
use crate::api::rsync::SyncError;
use crate::cluster::{Key, Kind, Scope, Subscription, Whole};
use crate::controllers::config_sync::inventory::StoredInventory;
use crate::controllers::config_sync::{Peer, Post, Wanted};
use crate::controllers::kustomization::CacheEntry;
use crate::manager::{Backoff, Waker};
use crate::manifest::ObjectId;
use crate::metrics::OwnerSeries;
use crate::sync::{Ledger, Policy};

/// No event tells of a right that was granted, or of a kind that is now served.
const RETRIES: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
/// Looking into a held Namespace takes a request for each kind.
const LOOKS_AT_HOLDS: Backoff = Backoff { longest: Duration::from_secs(300), ..RETRIES };

pub struct Syncing {
    pub post: Arc<Post>,
    _cache_entry: CacheEntry,
    pub poller: Option<Poller>,
    pub awaits_source: bool,
    pub requested_at: Option<String>,
    /// The generation that the bindings and the inventory were set up for.
    pub set_up_for: Option<i64>,
    /// The latest reading, and the generation that it is for.
    pub reading: Option<(i64, Arc<Reading>)>,
    /// Of the last commit that could be read. Drift is repaired by it even while a later one cannot.
    pub desired: Option<Arc<Desired>>,
    pub ledger: Ledger,
    pub inventory: Option<StoredInventory>,
    /// The objects that are not to be managed have yet to be let go of.
    pub owes_release: bool,
    /// The objects that were written and are waited for, and when the last of them was.
    pub rollout: Option<(HashSet<ObjectId>, Instant)>,
    pub leftovers: Leftovers,
    pub schedule: Schedule,
    pub namespaces: Option<NamespaceWatch>,
    pub series: Option<OwnerSeries>,
}

pub struct Desired {
    pub declaration: Declaration,
    pub wanted: Arc<Wanted>,
    pub policy: Arc<Policy>,
}

/// What the last prune left.
#[derive(Default)]
pub struct Leftovers {
    pub errors: Vec<SyncError>,
    pub actuations: HashMap<ObjectId, &'static str>,
    /// The messages of the two conditions.
    pub held: Option<String>,
    pub waiting: Option<String>,
    pub is_terminating: bool,
    /// Until when these stand without another look. `None` if there is something new to prune.
    pub stand_until: Option<Instant>,
}

impl Syncing {
    pub fn new(shared: &Shared, peer: Peer, waker: Waker) -> Self {
        Self {
            _cache_entry: CacheEntry { renderer: shared.renderer.clone(), key: peer.id.to_string() },
            post: shared.syncers.directory.enter(peer, waker.clone()),
            ledger: Ledger::new(move || waker.wake()),
            poller: None,
            awaits_source: false,
            requested_at: None,
            set_up_for: None,
            reading: None,
            desired: None,
            inventory: None,
            owes_release: false,
            rollout: None,
            leftovers: Leftovers::default(),
            schedule: Schedule::default(),
            namespaces: None,
            series: None,
        }
    }
}

#[derive(Default)]
pub struct Schedule {
    /// When to read the source again, and check what the watches cannot vouch for.
    pub retry_at: Option<Instant>,
    tries: u32,
    pub verify_at: Option<Instant>,
}

impl Schedule {
    /// A retry that is already due keeps its time, so that wake-ups neither hasten nor delay it.
    pub fn conclude(&mut self, has_errors: bool, has_leftovers: bool, now: Instant) {
        if !has_errors && !has_leftovers {
            self.tries = 0;
            self.retry_at.take_if(|due| *due > now);
        } else if self.retry_at.is_none() {
            self.retry_at = Some(now + if has_errors { RETRIES } else { LOOKS_AT_HOLDS }.after(self.tries));
            self.tries = self.tries.saturating_add(1);
        }
    }

    pub fn start_afresh(&mut self) {
        (self.retry_at, self.tries) = (None, 0);
    }
}

pub fn namespaces() -> Kind {
    Kind { namespaced: false, ..Kind::namespaced::<Namespace>() }
}

/// Tells when a Namespace comes, goes or gets other labels.
pub struct NamespaceWatch {
    has_changed: Arc<AtomicBool>,
    _subscription: Subscription<Whole>,
}

impl NamespaceWatch {
    pub fn start(shared: &Shared, waker: Waker) -> Self {
        let has_changed = Arc::new(AtomicBool::new(false));
        let flag = has_changed.clone();
        let listener = move |_: &Key, before: Option<&Whole>, after: Option<&Whole>| {
            let [before, after] =
                [before, after].map(|it| it.map(|it| (&it.metadata.labels, &it.metadata.deletion_timestamp)));
            if before.is_none() || before != after {
                flag.store(true, Ordering::SeqCst);
                waker.wake();
            }
        };
        let watch = shared.cluster.watches.of(&Arc::new(namespaces()), Scope::All);
        Self { has_changed, _subscription: watch.subscribe_to_all(Arc::new(listener)) }
    }

    pub fn take_change(&self) -> bool {
        self.has_changed.swap(false, Ordering::SeqCst)
    }
}
