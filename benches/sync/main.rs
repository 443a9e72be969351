//! Measures any controller of Flux Kustomizations from outside, through a real API server.
//!
//! ```text
//! cargo bench --bench sync -- --controller Lockstep=lockstep --controller Flux=../kustomize-controller \
//!     --controller 'Flux tuned=../kustomize-controller --concurrent=20 --concurrent-ssa=10'
//! ```
//!
//! Needs Linux, for `/proc`, and the programs that `scripts/install-control-plane` provides.

#[path = "../common/mod.rs"]
mod common;
mod observed;
mod repository;
mod results;
mod rig;
mod scenarios;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use common::{Comparison, Controller, Result};
use results::{Reaction, Results};

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    comparison: Comparison,
    /// Applications of ten objects each.
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    apps: u32,
    /// What to measure besides the monorepo's first sync.
    #[arg(long, value_delimiter = ',', default_value = "commit,latency,rest,large")]
    scenarios: Vec<Scenario>,
    /// Seconds to watch a cluster at rest, with the interval set to a third of this.
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..))]
    rest: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// A commit that changes one application.
    Commit,
    /// Reactions to a deleted object, a finished rollout and a ready dependency.
    Latency,
    /// Timers firing with nothing to do.
    Rest,
    /// All the applications in one Kustomization.
    Large,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let run = async |controller: &Controller, results: &mut Results| {
        scenarios::run(&options, controller, results).await
    };
    options.comparison.run(run, |work| work.title(&options), Reaction::title).await
}
