//! Measures any controller of Flux Kustomizations from outside, through a real API server.
//!
//! ```text
//! cargo bench --bench sync -- --controller Lockstep=lockstep --controller Flux=../kustomize-controller \
//!     --controller 'Flux tuned=../kustomize-controller --concurrent=20 --concurrent-ssa=10'
//! ```
//!
//! Needs Linux, for `/proc`, and the programs that `scripts/install-control-plane` provides.

mod meter;
mod observer;
mod report;
mod repository;
mod rig;
mod scenarios;

use std::process::ExitCode;
use std::str::FromStr;

use clap::{Parser, ValueEnum};

use report::Results;

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

#[derive(Parser)]
struct Options {
    /// `NAME=PROGRAM [ARGUMENT]...`, split at spaces. The program `lockstep` is the one just built.
    /// Repeat it to compare: ratios are relative to the first.
    #[arg(long = "controller", default_value = "Lockstep=lockstep")]
    controllers: Vec<Controller>,
    /// The controllers take turns, each time on a fresh control plane.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Applications of ten objects each.
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    apps: u32,
    /// What to measure besides the monorepo's first sync.
    #[arg(long, value_delimiter = ',', default_value = "commit,latency,rest,large")]
    scenarios: Vec<Scenario>,
    /// Samples of each latency per round.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    samples: u32,
    /// Seconds to wait for one reaction.
    #[arg(long, default_value_t = 40)]
    patience: u64,
    /// Seconds to watch a cluster at rest, with the interval set to a third of this.
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..))]
    rest: u64,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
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

#[derive(Clone)]
struct Controller {
    name: String,
    program: String,
    arguments: Vec<String>,
}

impl FromStr for Controller {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, command) = text.split_once('=').ok_or("expected NAME=PROGRAM")?;
        let mut words = command.split_whitespace();
        let program = match words.next().ok_or("expected a program after '='")? {
            "lockstep" => env!("CARGO_BIN_EXE_lockstep"),
            path => path,
        };
        Ok(Self { name: name.into(), program: program.into(), arguments: words.map(Into::into).collect() })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let mut results: Vec<_> = options.controllers.iter().map(|_| Results::default()).collect();
    for round in 1..=options.rounds {
        for (controller, results) in options.controllers.iter().zip(&mut results) {
            eprintln!("Round {round} of {}: {}", options.rounds, controller.name);
            if let Err(error) = scenarios::run(&options, controller, results).await {
                eprintln!("error: {error}");
                return ExitCode::FAILURE;
            }
        }
    }
    report::print(&options, &results);
    ExitCode::SUCCESS
}
