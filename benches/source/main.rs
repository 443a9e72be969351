//! Measures any controller of GitRepositories from outside, between a real Git server and a real API server.
//!
//! ```text
//! cargo bench --bench source -- --crds ../shared/upstream-crds/flux \
//!     --controller 'Lockstep=lockstep --controllers=kustomization,git-repository' \
//!     --controller Flux=../source-controller --consumer Flux=../kustomize-controller
//! ```
//!
//! Needs Linux, for `/proc`, Git, and the programs that `scripts/install-control-plane` provides.

#[allow(dead_code, reason = "other benchmarks use the rest")]
#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/e2e/support/git.rs"]
mod git;
mod repository;
mod rig;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use common::{Comparison, Controller, Result, report};
use rig::Rig;

#[derive(Parser)]
#[command(mut_arg("samples", |samples| samples.default_value("5")))]
struct Options {
    #[command(flatten)]
    comparison: Comparison,
    /// Files in the repository, ten to an application.
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(10..))]
    files: u32,
    /// `NAME=PROGRAM` of a controller of Kustomizations, to run beside one that has no push endpoint.
    /// The driver then annotates the source, as Flux's notification-controller would.
    #[arg(long)]
    consumer: Option<Controller>,
    /// A folder of CRDs. Flux's controllers need Flux's.
    #[arg(long, default_value = "crds")]
    crds: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    FirstFetch,
    Commit,
}

impl report::Work for Work {
    fn goal(self) -> Option<&'static str> {
        Some("artifact")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reaction {
    Artifact,
    LiveObject,
}

type Results = report::Results<Work, Reaction>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let work_title = |work| match work {
        Work::FirstFetch => format!("First fetch of {} files", options.files),
        Work::Commit => "A commit that changes one file".into(),
    };
    let reaction_title = |reaction| match reaction {
        Reaction::Artifact => "Request to artifact, after a commit",
        Reaction::LiveObject => "`git push` to live object",
    };
    let run =
        async |controller: &Controller, results: &mut Results| measure(&options, controller, results).await;
    options.comparison.run(run, work_title, reaction_title).await
}

async fn measure(options: &Options, controller: &Controller, results: &mut Results) -> Result {
    let (mut rig, mut meter) = Rig::start(options, controller).await?;
    meter.restart()?;
    rig.create_source().await?;
    results.add_cost(Work::FirstFetch, meter.finish(rig.artifact().await?).await?);

    for sample in 0..options.comparison.samples {
        rig.repository.commit();
        rig.repository.push();
        meter.restart()?;
        let start = Instant::now();
        rig.request_fetch().await?;
        let end = rig.artifact().await?;
        results.add_latency(Reaction::Artifact, Some(end - start));
        let cost = meter.finish(end).await?;
        if sample == 0 {
            results.add_cost(Work::Commit, cost);
        }
    }

    let _consumer = rig.create_kustomization(options.consumer.as_ref()).await?;
    for _ in 0..options.comparison.samples {
        rig.settled().await?;
        rig.repository.commit();
        let start = Instant::now();
        rig.repository.push();
        rig.send_webhook().await?;
        results.add_latency(Reaction::LiveObject, rig.live_object().await.map(|end| end - start));
    }
    Ok(())
}
