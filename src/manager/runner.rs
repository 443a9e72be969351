//! Runs one controller while its CRD is installed and its Lease is ours, with a worker per object.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::definition::Definition;
use super::events::Recorder;
use super::lease::{self, Leases, Term};
use super::lifecycle::{self, Shard};
use super::worker::{self, Crew};
use super::{Controller, Options, Waker};
use crate::cluster::{Cluster, Key, Kind, Scope, Watch, Whole};
use crate::metrics;

#[derive(Clone)]
pub struct Shared {
    pub cluster: Cluster,
    pub options: Options,
    pub recorder: Recorder,
    pub leases: Arc<Leases>,
    pub shutdown: CancellationToken,
}

pub async fn run<C: Controller>(controller: C, shared: Shared) {
    let settings = Arc::new(controller.settings());
    let workers = settings.workers.max(1);
    let (permits, passes) = (Semaphore::new(workers), metrics::Passes::new(settings.name, workers));
    let shard = if C::UPSTREAM.has_shards() { shared.options.shard.clone() } else { Shard::default() };
    let permits_for_failing = Semaphore::new(workers.div_ceil(2));
    let crew = Arc::new(Crew { controller, settings, shard, permits, permits_for_failing, passes, shared });
    let (shutdown, controller) = (&crew.shared.shutdown, crew.settings.name);
    let kind = Arc::new(Kind::namespaced::<C::Resource>());
    let mut definition = Definition::follow(&crew.shared.cluster, &kind, C::OWN_STATUS_FIELD);
    while shutdown.run_until_cancelled(definition.until_installed_is(true)).await.is_some() {
        tokio::select! {
            () = lead(&crew, &kind) => {}
            () = definition.until_installed_is(false) => tracing::info!(controller, "Stopped: its CRD is gone"),
        }
    }
}

/// Serves in each term, and forgets everything between them. Returns after shutdown.
async fn lead<C: Controller>(crew: &Arc<Crew<C>>, kind: &Arc<Kind>) {
    let (shared, controller) = (&crew.shared, crew.settings.name);
    let lease = lease::name(C::UPSTREAM, crew.settings.component, crew.shard.selector());
    let mandate = shared.leases.mandate(&lease, C::UPSTREAM);
    while let Some(term) = shared.shutdown.run_until_cancelled(mandate.term()).await {
        tracing::info!(controller, "Starting controller");
        tokio::select! {
            biased;
            () = term.ended() => tracing::warn!(controller, lease, "Stopped: the Lease is no longer ours"),
            () = serve(crew, kind, &term) => {}
        }
    }
}

/// The way to one object's worker.
#[derive(Clone, Default)]
struct Post {
    waker: Waker,
    dismissal: CancellationToken,
}

/// Returns after shutdown, when the last pass has finished.
async fn serve<C: Controller>(crew: &Arc<Crew<C>>, kind: &Arc<Kind>, term: &Term) {
    // Not narrowed to the shard: dependencies and the peers of a hand-over may be on any.
    let watch = crew.shared.cluster.watches.of::<Whole>(kind, Scope::All);
    let (trigger, mut triggered) = mpsc::unbounded_channel();
    let (settings, shard) = (crew.settings.clone(), crew.shard.clone());
    let is_news = move |(before, after): (&Whole, &Whole)| {
        let (before, after) = (&before.metadata, &after.metadata);
        shard.holds(before) != shard.holds(after) || lifecycle::is_trigger(&settings, before, after)
    };
    let _subscription = watch.subscribe_to_all(Arc::new(move |key: &Key, before, after| {
        if before.zip(after).is_none_or(&is_news) {
            // The receiver outlives the subscription.
            let _ = trigger.send(key.clone());
        }
    }));
    let (mut posts, mut workers) = (HashMap::<Key, Post>::new(), JoinSet::new());
    loop {
        let key = tokio::select! {
            () = crew.shared.shutdown.cancelled() => break,
            Some(key) = triggered.recv() => key,
            Some(Ok(key)) = workers.join_next() => {
                posts.remove(&key);
                key
            }
        };
        let is_ours = watch.last_shown(&key).map(|object| crew.shard.holds(&object.metadata));
        match (posts.get(&key), is_ours) {
            (Some(post), Some(false)) => post.dismissal.cancel(),
            (Some(post), _) => post.waker.wake(),
            (None, Some(true)) if crew.controller.manages(&key) => {
                let post = posts.entry(key.clone()).or_default().clone();
                workers.spawn(work(crew.clone(), watch.clone(), key, post, term.clone()));
            }
            (None, _) => {}
        }
    }
    while workers.join_next().await.is_some() {}
}

/// A pass that has lost its object or its term is dropped where it stands, as if the process died.
async fn work<C: Controller>(
    crew: Arc<Crew<C>>,
    watch: Arc<Watch<Whole>>,
    key: Key,
    post: Post,
    term: Term,
) -> Key {
    tokio::select! {
        biased;
        () = post.dismissal.cancelled() => {}
        _ = term.fence(worker::run(crew, watch, key.clone(), post.waker)) => {}
    }
    key
}
