//! `lockstep run`: the controller manager.

use super::{Outcome, block_on, shutdown_signal};
use crate::api::GoDuration;
use crate::cluster::Cluster;
use crate::controllers;
use crate::manager::{self, Backoff, Manager, logging, server};

/// It is set again after the flattened options, which would erase it.
pub const ABOUT: &str = "Run the controllers, in a Pod or on the current kubeconfig";

// Patches append flags to a Deployment, and expect the last to win.
#[derive(clap::Args)]
#[command(about = ABOUT, args_override_self = true, allow_negative_numbers = true)]
pub struct Args {
    /// Where to serve /metrics
    #[arg(long, value_name = "HOST:PORT", default_value = ":8080")]
    metrics_addr: String,
    /// Where to serve /healthz and /readyz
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
    #[command(flatten)]
    controllers: controllers::Options,
}

// Inlined, its large stack frame would slow the start of every command.
#[inline(never)]
pub fn run(args: Args) -> Outcome {
    // Memory that a pass frees goes back at once, so that bursts do not add up. It costs no measurable CPU here.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    logging::start(args.log_level, args.log_encoding);
    block_on(manage(args))
}

async fn manage(args: Args) -> Outcome {
    args.controllers.kustomization.check()?;
    let events_url = Some(&args.events_addr).filter(|url| !url.is_empty()).map(|url| url.parse());
    let options = manager::Options {
        events_url: events_url.transpose().map_err(|error| format!("--events-addr is not a URL: {error}"))?,
        backoff: Backoff { first: args.min_retry_delay.0, longest: args.max_retry_delay.0 },
        jitter: f64::from(args.interval_jitter_percentage) / 100.0,
    };
    let shutdown = shutdown_signal()?;
    let cluster = Cluster::new(kube::Client::try_default().await?);
    let metrics = server::serve_metrics(server::listen(&args.metrics_addr).await?);
    let probes = server::serve_probes(server::listen(&args.health_addr).await?, cluster.client.clone());
    let mut manager = Manager::new(cluster, options, shutdown);
    controllers::register(&mut manager, args.controllers).await;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "Starting");
    tokio::select! {
        stopped = manager.run() => stopped?,
        failed = metrics => failed?,
        failed = probes => failed?,
    }
    tracing::info!("Stopped");
    Ok(())
}
