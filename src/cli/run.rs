//! `lockstep run`: the controller manager.

use std::path::PathBuf;

use futures::future::OptionFuture;

use super::{Outcome, block_on, shutdown_signal};
use crate::api::GoDuration;
use crate::cluster::{Cluster, WatchTimeout, connect};
use crate::controllers;
use crate::manager::flags::{GoFlag, Selector};
use crate::manager::{self, Backoff, Manager, Shard, lease, logging, server};

/// It is set again after the flattened options, which would erase it.
pub const ABOUT: &str = "Run the controllers, in a Pod or on the current kubeconfig";

// Patches append flags to a Deployment, and expect the last to win.
#[derive(clap::Args)]
#[command(about = ABOUT, args_override_self = true, allow_negative_numbers = true)]
pub struct Args {
    /// The cluster [default: KUBECONFIG, ~/.kube/config, or the Pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where to serve /metrics. 0 turns this off
    #[arg(long, value_name = "HOST:PORT", default_value = ":8080")]
    metrics_addr: String,
    /// Where to serve /healthz and /readyz. 0 turns this off
    #[arg(long, value_name = "HOST:PORT", default_value = ":9440")]
    health_addr: String,
    /// Also post events here, as to Flux's notification-controller
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true)]
    events_addr: String,
    /// trace, debug, info, warn or error
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
    #[arg(long, value_name = "FORM", default_value = "json")]
    log_encoding: logging::Encoding,
    /// The first delay after a pass that could not store its result
    #[arg(long, value_name = "DURATION", default_value_t = GoDuration(manager::Options::default().backoff.first))]
    min_retry_delay: GoDuration,
    /// The longest such delay
    #[arg(long, value_name = "DURATION", default_value_t = GoDuration(manager::Options::default().backoff.longest))]
    max_retry_delay: GoDuration,
    /// How far an interval may stray either way
    #[arg(long, value_name = "PERCENT", default_value_t = 5, value_parser = clap::value_parser!(u8).range(..100))]
    interval_jitter_percentage: u8,
    /// Look after only the Kustomizations and sources with these labels
    #[arg(long, value_name = "SELECTOR", default_value = "", hide_default_value = true)]
    watch_label_selector: Selector,
    /// If false, look after RUNTIME_NAMESPACE only
    #[arg(long, go_switch = true)]
    watch_all_namespaces: bool,
    /// How often a watch is resumed. One that has gone silent heals 5s later
    #[arg(long, value_name = "DURATION", default_value_t)]
    watch_timeout: WatchTimeout,
    /// Has no effect: the server's priority and fairness sets the pace
    #[arg(long, value_name = "RATE")]
    kube_api_qps: Option<f32>,
    /// Has no effect: --concurrent and --concurrent-ssa bound the requests in flight
    #[arg(long, value_name = "COUNT")]
    kube_api_burst: Option<i64>,
    #[command(flatten, next_help_heading = "Leader election")]
    election: ElectionArgs,
    #[command(flatten, next_help_heading = "Controllers")]
    controllers: controllers::Options,
}

#[derive(clap::Args)]
struct ElectionArgs {
    /// Take each controller's Lease. Without this, a controller waits while anyone holds it
    #[arg(long, go_switch = false)]
    enable_leader_election: bool,
    /// Hand the Leases back on shutdown
    #[arg(long, go_switch = true)]
    leader_election_release_on_cancel: bool,
    /// How long others wait for a leader that has gone silent
    #[arg(long, value_name = "DURATION", default_value = "35s")]
    leader_election_lease_duration: GoDuration,
    /// How long a leader goes on without a renewal
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    leader_election_renew_deadline: GoDuration,
    /// The time between renewals, and between tries
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    leader_election_retry_period: GoDuration,
}

impl ElectionArgs {
    fn election(&self) -> Result<Option<lease::Election>, &'static str> {
        let election = lease::Election::new(
            self.leader_election_lease_duration.0,
            self.leader_election_renew_deadline.0,
            self.leader_election_retry_period.0,
            self.leader_election_release_on_cancel,
        );
        self.enable_leader_election.then_some(election).transpose()
    }
}

// Inlined, its large stack frame would slow the start of every command.
#[inline(never)]
pub fn run(args: Args) -> Outcome {
    // Memory that a pass frees goes back at once, so that bursts do not add up. It costs no measurable CPU here.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    logging::start(args.log_level, args.log_encoding);
    block_on(manage(args))
}

async fn manage(mut args: Args) -> Outcome {
    args.controllers.kustomization.check()?;
    let own_namespace =
        args.controllers.kustomization.runtime_namespace.clone().filter(|name| !name.is_empty());
    if !args.watch_all_namespaces && own_namespace.is_none() {
        return Err("--watch-all-namespaces=false needs RUNTIME_NAMESPACE".into());
    }
    let mut options = args.for_manager()?;
    let shutdown = shutdown_signal()?;
    let config = super::connection::kube_config(args.kubeconfig.as_deref(), None).await?;
    options.leases.namespace = own_namespace.unwrap_or_else(|| config.default_namespace.clone());
    let mut cluster = Cluster::new(connect(config)?);
    cluster.watches.timeout = args.watch_timeout;
    if !args.watch_all_namespaces {
        cluster.watches.confine_to(&options.leases.namespace);
        // Flux cannot see a source in another namespace then, and tenancy may rest on that.
        args.controllers.kustomization.no_cross_namespace_refs = true;
    }
    let metrics = OptionFuture::from(listen(&args.metrics_addr).await?.map(server::serve_metrics));
    let serve_probes = |listener| server::serve_probes(listener, cluster.client.clone());
    let probes = OptionFuture::from(listen(&args.health_addr).await?.map(serve_probes));
    let mut manager = Manager::new(cluster, options, shutdown);
    controllers::register(&mut manager, args.controllers).await;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "Starting");
    tokio::select! {
        stopped = manager.run() => stopped?,
        Some(failed) = metrics => failed?,
        Some(failed) = probes => failed?,
    }
    tracing::info!("Stopped");
    Ok(())
}

async fn listen(address: &str) -> std::io::Result<Option<tokio::net::TcpListener>> {
    if matches!(address, "" | "0") { Ok(None) } else { server::listen(address).await.map(Some) }
}

impl Args {
    fn for_manager(&self) -> Result<manager::Options, String> {
        let events_url = Some(&self.events_addr).filter(|url| !url.is_empty()).map(|url| url.parse());
        Ok(manager::Options {
            events_url: events_url
                .transpose()
                .map_err(|error| format!("--events-addr is not a URL: {error}"))?,
            backoff: Backoff { first: self.min_retry_delay.0, longest: self.max_retry_delay.0 },
            jitter: f64::from(self.interval_jitter_percentage) / 100.0,
            leases: lease::Options { election: self.election.election()?, ..Default::default() },
            shard: Shard::new(self.watch_label_selector.clone()),
        })
    }
}
