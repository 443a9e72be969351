//! Keeps a controller busy with commits and relists, and shows whether anything that it holds grows.
//!
//! ```text
//! cargo bench --bench soak -- --duration 30m
//! ```
//!
//! Needs Linux, for `/proc`, and the programs that `scripts/install-control-plane` provides.

mod fleet;
#[path = "../../tests/e2e/support/proxy.rs"]
pub mod proxy;
mod samples;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::Parser;
use lockstep::api::{GoDuration, crds};
use lockstep::sandbox::{ControlPlane, ControlPlaneOptions, Process, free_address};
use serde_json::Value;
use tokio::time::{Instant, MissedTickBehavior, interval};

use fleet::Fleet;
use proxy::Proxy;
use samples::Sample;

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

#[derive(Parser)]
struct Options {
    /// A `lockstep` binary. The default is the one just built.
    #[arg(long, default_value = env!("CARGO_BIN_EXE_lockstep"), hide_default_value = true)]
    controller: PathBuf,
    #[arg(long, default_value = "30m", value_parser = positive)]
    duration: Duration,
    /// Kustomizations under the root.
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u32).range(1..))]
    apps: u32,
    /// A sample is taken before each commit.
    #[arg(long, default_value = "2s", value_parser = positive)]
    commit_every: Duration,
    /// Every watch ends, in turn by a 410 and by a cut connection.
    #[arg(long, default_value = "15s", value_parser = positive)]
    relist_every: Duration,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn positive(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().map(|GoDuration(duration)| duration);
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a duration above zero, such as 90s")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match soak(&Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn soak(options: &Options) -> Result {
    let plane = ControlPlane::start(ControlPlaneOptions::default()).await?;
    plane.objects().install_crds(crds::all().iter().map(Value::to_string)).await?;
    let (proxy, mut fleet) = (Proxy::start(&plane).await, Fleet::start(&plane, options.apps).await?);
    let (metrics, mut command) = (free_address()?, Command::new(&options.controller));
    command
        .args(["run", &format!("--metrics-addr={metrics}"), &format!("--health-addr={}", free_address()?)])
        .env("KUBECONFIG", proxy.kubeconfig())
        .env("TMPDIR", plane.folder());
    let mut controller = Process::spawn(command, &plane.folder().join("controller.log"))?;
    fleet.until_synced(&mut controller).await?;

    let (began, mut samples, mut relists) = (Instant::now(), Vec::new(), 0);
    let [mut commits, mut outages] = [options.commit_every, options.relist_every].map(interval);
    commits.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while began.elapsed() < options.duration {
        tokio::select! {
            _ = commits.tick() => {
                controller.ensure_running()?;
                samples.push(Sample::take(controller.id(), metrics, began.elapsed()).await?);
                fleet.commit().await?;
            }
            _ = outages.tick() => {
                relists += 1;
                if relists % 2 == 0 { proxy.cut_connections() } else { _ = proxy.expire_watches(|_| true) }
            }
        }
    }
    println!("{} commits, {relists} relists, {} names used\n", samples.len(), fleet.names_used());
    samples::report(&samples, options.duration)?;
    // A controller that has stopped working would be flat too.
    fleet.until_synced(&mut controller).await
}
