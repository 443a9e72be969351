//! Measures any controller of Flux Kustomizations from outside, through a real API server.
//!
//! ```text
//! cargo bench --bench sync -- --controller Lockstep=lockstep --controller Flux=../kustomize-controller \
//!     --controller 'Flux tuned=../kustomize-controller --concurrent=20 --concurrent-ssa=10' --controller Bare=bare
//! ```
//!
//! The program `bare` is the driver's own client, which sends only the unavoidable requests.
//! Needs Linux, for `/proc`, and the programs that `scripts/install-control-plane` provides.

mod bare;
#[path = "../common/mod.rs"]
mod common;
mod costs;
mod neighbours;
mod observed;
mod reactions;
mod repository;
mod results;
mod rig;
mod workload;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum, value_parser};

use common::{Comparison, Controller, Result};
use costs::Run;
use results::{Reaction, Results, Step};
use workload::Workload;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    comparison: Comparison,
    /// What to sync. Each gets a control plane of its own.
    #[arg(long, value_delimiter = ',', default_value = "apps,large")]
    inputs: Vec<Input>,
    /// What to measure on each input, besides its first sync.
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "commit,restart")]
    scenarios: Vec<Scenario>,
    /// Applications of ten objects each. Several numbers give several sizes of each input.
    #[arg(long, value_delimiter = ',', default_value = "200", value_parser = value_parser!(u32).range(1..))]
    apps: Vec<u32>,
    /// For `crds`: a folder. Those of its files that hold CRDs are used.
    #[arg(long, value_name = "FOLDER")]
    crds: Option<PathBuf>,
    /// For `repository`: a checkout of a Flux repository.
    #[arg(long, value_name = "FOLDER")]
    repository: Option<PathBuf>,
    /// The folder of its cluster, if it has several.
    #[arg(long, requires = "repository")]
    path: Option<String>,
    /// For `rest`: seconds to watch.
    #[arg(long, default_value_t = 30)]
    rest: u64,
    /// For `crowd`: objects that no Kustomization manages.
    #[arg(long, default_value_t = 100_000)]
    unmanaged: u32,
    /// For `huge`: its applications.
    #[arg(long, default_value_t = 2000)]
    huge_apps: u32,
    /// For `slow-build`: its objects, and as many patches that each apply to all of them.
    #[arg(long, default_value_t = 500)]
    patches: u32,
    /// For `failing` and `hanging`: Kustomizations of 100 objects each.
    #[arg(long, default_value_t = 20)]
    failing: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Input {
    /// A Kustomization for each application.
    Apps,
    /// All the applications in one Kustomization.
    Large,
    /// As `apps`, each with an encrypted Secret. Needs `sops` and `age-keygen`.
    Sops,
    /// As `apps`, with variables from the spec and from a ConfigMap.
    Substitution,
    /// As `apps`, with `wait`. The driver finishes each rollout at once.
    Wait,
    /// As `apps`, with `serviceAccountName`.
    Impersonation,
    /// As `apps`, with the `kubeConfig` of a second control plane.
    Remote,
    /// A Kustomization for each file of --crds, and one application.
    Crds,
    /// The Kustomizations of --repository that can run on their own, and one application.
    Repository,
}

/// In the order in which they run. `Latency` and those after it run only on the input `apps`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Scenario {
    /// A commit that changes one application.
    Commit,
    /// SIGKILL, and a new process that verifies every object.
    Restart,
    /// A commit that removes two objects from every application.
    Prune,
    /// Unmanaged objects of the watched kinds appear, and the controller restarts among them.
    Crowd,
    /// Timers of 10 s firing with nothing to do.
    Rest,
    /// Reactions to a deleted object, a finished rollout and each link of a chain of dependencies.
    Latency,
    /// Commits to one application, with nothing else going on.
    Alone,
    /// Those commits during the first sync of a huge Kustomization.
    Huge,
    /// Those commits during a slow build.
    SlowBuild,
    /// Those commits beside Kustomizations whose objects are all refused.
    Failing,
    /// Those commits beside Kustomizations whose admission webhook never answers.
    Hanging,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let workloads = match Workload::all(&options).await {
        Ok(workloads) => workloads,
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    };
    let run = async |controller: &Controller, results: &mut Results| {
        for workload in &workloads {
            eprintln!(" {}", workload.title());
            if controller.is_bare() {
                bare::measure(&options, workload, results).await?;
            } else {
                measure(&options, workload, controller, results).await?;
            }
        }
        Ok(())
    };
    options.comparison.run(run, |work| work.title(&options, &workloads), Reaction::title).await
}

async fn measure(
    options: &Options,
    workload: &Workload,
    controller: &Controller,
    results: &mut Results,
) -> Result {
    let first_sync = async |results: &mut Results| {
        let (run, cost) = Run::first_sync(workload, controller).await?;
        results.add_cost(workload.work(Step::FirstSync), cost);
        Result::<_>::Ok(run)
    };
    let (mut run, mut is_spoiled) = (first_sync(results).await?, false);
    let fits = |scenario: &&Scenario| **scenario < Scenario::Latency || workload.input == Input::Apps;
    for &scenario in BTreeSet::from_iter(options.scenarios.iter().filter(fits)) {
        if is_spoiled {
            drop(run);
            run = first_sync(results).await?;
        }
        let mut add = |step, cost| results.add_cost(workload.work(step), cost);
        match scenario {
            Scenario::Commit => add(Step::Commit, run.commit().await?),
            Scenario::Restart => add(Step::Restart, run.restart().await?),
            Scenario::Prune => add(Step::Prune, run.prune().await?),
            Scenario::Crowd => {
                add(Step::Crowd, run.crowd(options.unmanaged).await?);
                add(Step::CrowdedRestart, run.restart().await?);
            }
            Scenario::Rest => add(Step::Rest, run.rest(options.rest).await?),
            Scenario::Latency => reactions::measure(&options.comparison, &mut run.rig, results).await?,
            neighbour => neighbours::measure(options, neighbour, &mut run.rig, results).await?,
        }
        // What it leaves behind would disturb the next.
        is_spoiled = !matches!(scenario, Scenario::Commit | Scenario::Restart | Scenario::Alone);
    }
    Ok(())
}
