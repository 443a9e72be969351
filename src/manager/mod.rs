//! The generic harness that runs every controller, and the process around it.

mod controller;
mod definition;
mod events;
pub mod flags;
pub mod lease;
mod lifecycle;
pub mod logging;
pub mod mirror;
mod open_files;
mod optional_kind;
mod pass;
mod runner;
pub mod server;
pub mod webhooks;
mod worker;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio_util::sync::CancellationToken;

pub use crate::backoff::{Backoff, jittered};
pub use controller::{Claim, Controller, Error, Managed, Next, Settings, Upstream, Waker};
pub use events::{Event, Severity};
pub use lifecycle::Shard;
pub use optional_kind::OptionalKind;
pub use pass::Pass;
pub use worker::STALL_LOG;

use crate::cluster::{Cluster, Kind};

/// With the time for events and Leases, this stays under the ten seconds that Flux's Pod is given to stop.
const TIME_TO_FINISH_PASSES: Duration = Duration::from_secs(6);
const TIME_TO_TIDY_UP: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Options {
    /// Where events are posted besides the API server, as to Flux's notification-controller.
    pub events_url: Option<url::Url>,
    /// Paces the retries of passes that end in an error.
    pub backoff: Backoff,
    /// How far a controller's interval may stray either way, from 0 to under 1.
    pub jitter: f64,
    pub leases: lease::Options,
    /// Applies to Flux's kinds only.
    pub shard: Shard,
}

impl Default for Options {
    fn default() -> Self {
        let backoff = Backoff { first: Duration::from_millis(750), longest: Duration::from_secs(15 * 60) };
        Self {
            events_url: None,
            backoff,
            jitter: 0.05,
            leases: lease::Options::default(),
            shard: Shard::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot start the controllers: {}", .0.join("; "))]
pub struct RegistrationErrors(Vec<String>);

pub struct Manager {
    shared: runner::Shared,
    senders: events::Senders,
    kinds: HashSet<(String, String, &'static str)>,
    runners: Vec<BoxFuture<'static, ()>>,
    errors: Vec<String>,
}

impl Manager {
    /// Passes stop being started once `shutdown` fires.
    pub fn new(cluster: Cluster, options: Options, shutdown: CancellationToken) -> Self {
        let (recorder, senders) = events::channel(cluster.client.clone(), options.events_url.clone());
        let leases = Arc::new(lease::Leases::new(cluster.clone(), options.leases.clone()));
        let shared = runner::Shared { cluster, options, recorder, leases, shutdown };
        Self { shared, senders, kinds: HashSet::new(), runners: Vec::new(), errors: Vec::new() }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.shared.cluster
    }

    /// The controller runs whenever its CRD is installed. A failure is kept for [`Self::run`], so
    /// that it hides no other.
    pub fn register<C: Controller>(&mut self, controller: Result<C, impl std::fmt::Display>) {
        let Kind { group, name, .. } = Kind::namespaced::<C::Resource>();
        match controller {
            Err(error) => self.errors.push(format!("{name}: {error}")),
            Ok(controller) if !self.kinds.insert((group, name.clone(), controller.settings().component)) => {
                self.errors.push(format!("{name}: it already has a controller"));
            }
            Ok(controller) => self.runners.push(runner::run(controller, self.shared.clone()).boxed()),
        }
    }

    /// The task runs on every replica, under no Lease, and is dropped at shutdown.
    pub fn add_task(
        &mut self,
        name: &str,
        task: Result<impl Future + Send + 'static, impl std::fmt::Display>,
    ) {
        let shutdown = self.shared.shutdown.clone();
        match task {
            Ok(task) => self.runners.push(shutdown.run_until_cancelled_owned(task).map(drop).boxed()),
            Err(error) => self.errors.push(format!("{name}: {error}")),
        }
    }

    /// Runs until shutdown, then lets passes finish, hands the Leases back and lets events go out.
    /// A pass that is cut short loses nothing: all lasting state is in the API objects.
    pub async fn run(self) -> Result<(), RegistrationErrors> {
        let Self { shared, senders, runners, errors, .. } = self;
        if !errors.is_empty() {
            return Err(RegistrationErrors(errors));
        }
        open_files::allow_as_many_as_permitted();
        let sending = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(senders.run()));
        let out_of_time = async {
            shared.shutdown.cancelled().await;
            tokio::time::sleep(TIME_TO_FINISH_PASSES).await;
        };
        tokio::select! {
            _ = join_all(runners) => {}
            () = out_of_time => tracing::warn!("Stopping with passes still running"),
        }
        let leases = shared.leases.clone();
        // The senders end with the last recorder.
        drop(shared);
        let (sent, ()) =
            tokio::join!(tokio::time::timeout(TIME_TO_TIDY_UP, sending), leases.close(TIME_TO_TIDY_UP));
        if sent.is_err() {
            tracing::warn!("Stopping with events still unsent");
        }
        Ok(())
    }
}
