//! The rows of the table.

use crate::Options;
use crate::common::report;
use crate::workload::Workload;

pub type Results = report::Results<Work, Reaction>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    /// Its place among all workloads.
    pub workload: usize,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    FirstSync,
    Commit,
    Restart,
    Prune,
    Crowd,
    CrowdedRestart,
    Rest,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reaction {
    Restore,
    Rollout,
    Link,
    Alone,
    BesideHuge,
    BesideSlowBuild,
    BesideFailing,
    BesideHanging,
}

impl report::Work for Work {
    fn goal(self) -> Option<&'static str> {
        match self.step {
            Step::FirstSync | Step::Commit | Step::Prune => Some("all Ready"),
            Step::Restart | Step::CrowdedRestart => Some("all verified"),
            Step::Crowd | Step::Rest => None,
        }
    }
}

impl Work {
    pub fn title(self, options: &Options, workloads: &[Workload]) -> String {
        match self.step {
            Step::FirstSync => format!("**First sync of {}**", workloads[self.workload].title()),
            Step::Commit => "A commit that changes one object".into(),
            Step::Restart => "Restart".into(),
            Step::Prune => "A commit that removes two objects from each application".into(),
            Step::Crowd => format!("{} unmanaged objects appear", options.unmanaged),
            Step::CrowdedRestart => "Restart among them".into(),
            Step::Rest => format!("At rest for {} s, with an interval of 10 s", options.rest),
        }
    }
}

impl Reaction {
    pub fn title(self) -> &'static str {
        match self {
            Self::Restore => "A deleted object is back",
            Self::Rollout => "A finished rollout is Ready",
            Self::Link => "The next link of a `dependsOn` chain is Ready",
            Self::Alone => "A small Kustomization is Ready at a commit",
            Self::BesideHuge => "The same, during a huge first sync",
            Self::BesideSlowBuild => "The same, during a slow build",
            Self::BesideFailing => "The same, beside failing Kustomizations",
            Self::BesideHanging => "The same, beside ones whose webhook hangs",
        }
    }
}
