//! The rows of the table.

use crate::Options;
use crate::common::report;
use crate::repository::OBJECTS_PER_APP;

pub type Results = report::Results<Work, Reaction>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    FirstSync,
    Commit,
    Rest,
    LargeFirstSync,
    LargeCommit,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reaction {
    Restore,
    Rollout,
    Dependant,
}

impl report::Work for Work {
    fn goal(self) -> Option<&'static str> {
        (self != Self::Rest).then_some("Ready")
    }
}

impl Work {
    pub fn title(self, options: &Options) -> String {
        let Options { apps, rest, .. } = options;
        let objects = apps * OBJECTS_PER_APP;
        match self {
            Self::FirstSync => format!("First sync of {apps} Kustomizations of {OBJECTS_PER_APP} objects"),
            Self::Commit => "A commit that changes one of them".into(),
            Self::Rest => format!("At rest for {rest} s, with an interval of {} s", rest / 3),
            Self::LargeFirstSync => format!("First sync of one Kustomization of {objects} objects"),
            Self::LargeCommit => "A commit that changes one of its objects".into(),
        }
    }
}

impl Reaction {
    pub fn title(self) -> &'static str {
        match self {
            Self::Restore => "A deleted object is back",
            Self::Rollout => "A finished rollout is Ready",
            Self::Dependant => "A dependant has applied its object",
        }
    }
}
