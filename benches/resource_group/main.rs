//! Measures any controller of ResourceGroups from outside, through a real API server.
//!
//! ```text
//! cargo bench --bench resource_group -- --controller Lockstep=lockstep --controller 'Config Sync=../resource-group'
//! ```
//!
//! Needs Linux, for `/proc`, and the programs that `scripts/install-control-plane` provides.

#[allow(dead_code, reason = "other benchmarks use the rest")]
#[path = "../common/mod.rs"]
mod common;
mod fleet;
mod scenarios;

use std::process::ExitCode;

use clap::Parser;

use common::{Comparison, Controller, report};

type Results = report::Results<Work, Reaction>;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    comparison: Comparison,
    /// Groups, each in a namespace of its own.
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    groups: u32,
    /// Members of each group. Its namespace holds as many other objects of the same kinds.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    members: u32,
    /// Seconds to watch the groups at rest. Over 30, so that Config Sync's timers have all fired.
    #[arg(long, default_value_t = 35)]
    rest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    FirstStatus,
    Rest,
    NewGroups,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reaction {
    Rollout,
    Deletion,
}

impl report::Work for Work {
    fn goal(self) -> Option<&'static str> {
        (self != Self::Rest).then_some("the last status")
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let Options { groups, members, rest, .. } = options;
    let work_title = |work| match work {
        Work::FirstStatus => format!(
            "First status of {groups} groups of {members} members, among {} other objects",
            groups * members
        ),
        Work::Rest => format!("At rest for {rest} s"),
        Work::NewGroups => format!("{groups} more groups, of those other objects"),
    };
    let reaction_title = |reaction| match reaction {
        Reaction::Rollout => "A member's finished rollout shows",
        Reaction::Deletion => "A member's deletion shows",
    };
    let run = async |controller: &Controller, results: &mut Results| {
        scenarios::run(&options, controller, results).await
    };
    options.comparison.run(run, work_title, reaction_title).await
}
