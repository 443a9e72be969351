//! One pass over an RSync that is to be synced: how it begins and how it ends.

mod apply;
mod prune;
mod read;

use std::sync::Arc;

use futures::FutureExt;
use tokio::time::Instant;

use super::fetch::{Commit, FetchError};
use super::knv::Code;
use super::memory::Syncing;
use super::poller::Poller;
use super::settings::Settings;
use super::status::{self, Reading, SetUp};
use super::{Memory, Shared, report_set_up, stall};
use crate::api::rsync::SyncError;
use crate::api::{Time, names};
use crate::controllers::config_sync::{self, Peer, RSync, Reconciler};
use crate::controllers::rsync_finalizer::Permit;
use crate::manager::{self, Event, Next, Pass};
use crate::metrics::OwnerSeries;

struct Run<'a, K: RSync> {
    shared: &'a Shared,
    pass: &'a mut Pass<K>,
    settings: &'a Settings,
    permit: &'a Permit,
    reconciler: &'a mut Reconciler,
    memory: &'a mut Syncing,
    /// The commit and its reading, if what is desired is that of the latest fetch and spec. Nothing is
    /// pruned otherwise.
    current: Option<(Arc<Commit>, Arc<Reading>)>,
    /// What went wrong in applying.
    errors: Vec<SyncError>,
    /// The sync is not over, and goes on when woken or at this instant.
    waits_until: Option<Instant>,
    /// When a step has more to do, though the sync may be over.
    come_back_at: Option<Instant>,
    has_conflicts: bool,
}

/// Why the steps did not reach their end.
enum Halt {
    Abort(manager::Error),
    /// With what could not be done.
    Failed(&'static str, config_sync::Error),
}

impl From<manager::Error> for Halt {
    fn from(error: manager::Error) -> Self {
        Self::Abort(error)
    }
}

fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}

/// The finalizer waits for the permit, so this is asked before each round of writes.
fn ensure_permitted(permit: &Permit) -> Result<(), manager::Error> {
    permit.revoked().now_or_never().map_or(Ok(()), |()| Err(manager::Error::Superseded))
}

pub async fn run<K: RSync>(
    shared: &Shared,
    pass: &mut Pass<K>,
    memory: &mut Memory,
    settings: &Settings,
    permit: &Permit,
) -> Result<Next, manager::Error> {
    let peer = Peer { id: config_sync::id_of(pass), is_tenant: K::has_own_identity(&pass.spec) };
    // What one identity has learnt must not serve another.
    memory.syncing.take_if(|syncing| syncing.post.peer != peer);
    let syncing = memory.syncing.get_or_insert_with(|| Syncing::new(shared, peer, pass.waker()));
    let run = Run {
        shared,
        pass,
        settings,
        permit,
        reconciler: &mut memory.reconciler,
        memory: syncing,
        current: None,
        errors: Vec::new(),
        waits_until: None,
        come_back_at: None,
        has_conflicts: false,
    };
    run.steps().await
}

impl<K: RSync> Run<'_, K> {
    async fn steps(mut self) -> Result<Next, manager::Error> {
        self.follow_spec();
        let is_retry = self.memory.schedule.retry_at.take_if(|due| *due <= Instant::now()).is_some();
        let has_roles = K::IS_ROOT && K::has_own_identity(&self.pass.spec);
        // The finalizer is on for as long as there may be a binding.
        if has_roles {
            self.pass.set_finalizer(true).await?;
        }
        if let Err((reason, message)) = self.set_up().await {
            stall(self.pass, reason, &message);
            self.memory.schedule.conclude(true, false, Instant::now());
            return Ok(Next::earliest([self.memory.schedule.retry_at]));
        }
        self.pass.set_finalizer(has_roles).await?;
        let fetched = self.memory.poller.as_ref().and_then(Poller::latest);
        self.memory.awaits_source = fetched.is_none();
        match fetched {
            // After a restart, the stored status stands until the source answers.
            None if self.pass.status.observed_generation == self.pass.metadata().generation => {}
            None => report_set_up(self.pass, SetUp::Underway),
            Some(Err(FetchError::Invalid(message))) => {
                self.memory.reading = None;
                stall(self.pass, "Validation", &message);
            }
            Some(Err(FetchError::Failed(message))) => self.fail_to_fetch(&message),
            Some(Ok(commit)) => self.read_if_due(commit, is_retry).await,
        }
        // From before it looks at the others, so that it misses no change of theirs.
        self.memory.post.await_others(true);
        match self.converge().await {
            Ok(()) => {}
            Err(Halt::Abort(error)) => return Err(error),
            Err(Halt::Failed(step, error)) => {
                self.errors.push(Code::Actuation.saying(format!("cannot {step}: {error}")));
            }
        }
        Ok(self.end())
    }

    fn follow_spec(&mut self) {
        let (memory, source, key) = (&mut *self.memory, &self.settings.source, self.pass.key());
        let requested_at = self.pass.annotation(names::REQUESTED_AT).map(String::from);
        let is_requested = std::mem::replace(&mut memory.requested_at, requested_at) != memory.requested_at;
        match memory.poller.as_ref().filter(|poller| poller.source == *source) {
            Some(poller) if is_requested => {
                poller.fetch_now();
                memory.schedule.retry_at = memory.schedule.retry_at.map(|_| Instant::now());
            }
            Some(_) => {}
            None => {
                let fetcher = self.shared.fetcher.clone();
                memory.poller =
                    Some(Poller::start(fetcher, key.namespace.clone(), source.clone(), self.pass.waker()));
            }
        }
        let series = || {
            memory
                .series
                .take()
                .unwrap_or_else(|| OwnerSeries::new(&memory.post.peer.id.kind, &key.namespace, &key.name))
        };
        memory.series = self.settings.has_metrics.then(series);
    }

    fn end(mut self) -> Next {
        let (now, leftovers) = (Time::now(), &self.memory.leftovers);
        if let Some((_, reading)) = &self.current {
            self.errors.extend(leftovers.errors.iter().cloned());
            status::sync(&mut self.pass.status, reading, &self.errors, self.waits_until.is_some(), now);
            if leftovers.stand_until.is_some() {
                status::notice(&mut self.pass.status, "PruneWaiting", leftovers.waiting.as_deref(), now);
                if let Some(message) =
                    status::notice(&mut self.pass.status, "PruneHeld", leftovers.held.as_deref(), now)
                {
                    self.pass.emit(Event::error("PruneHeld", message));
                }
            }
        }
        self.log_news();
        let reading = self.memory.reading.as_ref().map(|(_, reading)| reading);
        let has_errors =
            !self.errors.is_empty() || reading.is_some_and(|it| it.is_blocked || !it.errors.is_empty());
        let has_leftovers = leftovers.held.is_some() || leftovers.waiting.is_some();
        self.memory.post.await_others(self.has_conflicts || has_leftovers);
        self.memory.ledger.wake_on_health(self.waits_until.is_some() || !self.errors.is_empty());
        let schedule = &mut self.memory.schedule;
        schedule.conclude(has_errors, has_leftovers, Instant::now());
        let verify_at = schedule.verify_at.filter(|_| self.current.is_some());
        Next::earliest([self.waits_until, self.come_back_at, schedule.retry_at, verify_at])
    }

    fn log_news(&self) {
        let (status, saved) = (&self.pass.status, self.pass.saved_status());
        if let Some(commit) = status
            .last_synced_commit
            .as_ref()
            .filter(|_| status.last_synced_commit != saved.last_synced_commit)
        {
            tracing::info!(commit, "Synced");
        }
        let [errors, known] = [status, saved].map(|status| {
            let stages =
                [status.source.as_ref(), status.rendering.as_ref().map(|it| &it.stage), status.sync.as_ref()];
            Vec::from_iter(stages.into_iter().flatten().flat_map(|stage| &stage.errors))
        });
        for error in errors.into_iter().filter(|error| !known.contains(error)) {
            tracing::error!(
                error = error.error_message.lines().next(),
                "Syncing failed, and will be tried again"
            );
        }
    }
}
