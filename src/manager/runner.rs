//! Runs one controller while its CRD is installed, with a worker per object.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::events::Recorder;
use super::worker::{self, Crew};
use super::{Controller, Options, Waker, lifecycle};
use crate::cluster::{Cluster, Followed, Key, Kind, Scope, Summary, Whole};
use crate::health::Status;

/// How often to ask for a CRD that cannot be watched.
const DEFINITION_POLL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Shared {
    pub cluster: Cluster,
    pub options: Options,
    pub recorder: Recorder,
    pub shutdown: CancellationToken,
}

pub async fn run<C: Controller>(controller: C, shared: Shared) {
    let settings = Arc::new(controller.settings());
    let permits = Semaphore::new(settings.workers.max(1));
    let crew = Arc::new(Crew { controller, settings, permits, shared });
    let (shutdown, controller) = (&crew.shared.shutdown, crew.settings.name);
    let kind = Arc::new(Kind::namespaced::<C::Resource>());
    let mut definition = Definition::follow(&crew.shared.cluster, &kind);
    while shutdown.run_until_cancelled(definition.until_installed_is(true)).await.is_some() {
        tracing::info!(controller, "Starting controller");
        tokio::select! {
            () = serve(&crew, &kind) => {}
            () = definition.until_installed_is(false) => tracing::info!(controller, "Stopped: its CRD is gone"),
        }
    }
}

/// Returns after shutdown, when the last pass has finished.
async fn serve<C: Controller>(crew: &Arc<Crew<C>>, kind: &Arc<Kind>) {
    let watch = crew.shared.cluster.watches.of::<Whole>(kind, Scope::All);
    let (trigger, mut triggered) = mpsc::unbounded_channel();
    let settings = crew.settings.clone();
    let _subscription = watch.subscribe_to_all(Arc::new(move |key: &Key, before, after| {
        if before.zip(after).is_none_or(|(b, a)| lifecycle::is_trigger(&settings, &b.metadata, &a.metadata)) {
            // The receiver outlives the subscription.
            let _ = trigger.send(key.clone());
        }
    }));
    let (mut wakers, mut workers) = (HashMap::<Key, Waker>::new(), JoinSet::new());
    loop {
        let key = tokio::select! {
            () = crew.shared.shutdown.cancelled() => break,
            Some(key) = triggered.recv() => key,
            Some(Ok(key)) = workers.join_next() => {
                wakers.remove(&key);
                key
            }
        };
        if let Some(waker) = wakers.get(&key) {
            waker.wake();
        } else if watch.last_shown(&key).is_some() {
            let waker = wakers.entry(key.clone()).or_default().clone();
            workers.spawn(worker::run(crew.clone(), watch.clone(), key, waker));
        }
    }
    while workers.join_next().await.is_some() {}
}

struct Definition {
    cluster: Cluster,
    followed: Followed<Summary>,
    changed: Waker,
}

impl Definition {
    fn follow(cluster: &Cluster, kind: &Kind) -> Self {
        let (key, changed) = (kind.definition(), Waker::default());
        let watch =
            cluster.watches.of(&Arc::new(Kind::custom_resource_definition()), Scope::Named(key.name.clone()));
        let waker = changed.clone();
        Self {
            cluster: cluster.clone(),
            followed: Followed::new(&watch, key, move |_, _| waker.wake()),
            changed,
        }
    }

    async fn until_installed_is(&mut self, wanted: bool) {
        self.followed.watch().started().await;
        let mut told = false;
        loop {
            let crd = self.followed.key().name.clone();
            match self.is_installed().await {
                Ok(installed) if installed == wanted => return,
                Ok(false) if !std::mem::replace(&mut told, true) => {
                    tracing::info!(crd, "Waiting for the CRD")
                }
                Ok(_) => {}
                Err(error) => tracing::error!(crd, %error, "Cannot read the CRD"),
            }
            tokio::select! {
                () = self.changed.0.notified() => {}
                () = tokio::time::sleep(DEFINITION_POLL) => {}
            }
        }
    }

    /// One that is being deleted counts: its objects have yet to be finalized.
    async fn is_installed(&mut self) -> Result<bool, crate::cluster::Error> {
        let definition = self.followed.read(&self.cluster.client).await?;
        Ok(definition.is_some_and(|crd| crd.terminating || crd.health.status == Status::Current))
    }
}
