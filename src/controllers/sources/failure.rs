//! Why a pass stored no artifact.

use std::fmt::Display;

/// Users alert on reasons, so they are source-controller's wherever it has one.
#[derive(Debug)]
pub struct Failure {
    pub reason: &'static str,
    pub message: String,
    /// Only a change of the spec can help.
    pub stalls: bool,
    pub(super) step: Step,
    /// The revision that was fetched but could not be stored.
    pub(super) revision: Option<String>,
}

/// Each has a condition of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Fetch,
    Include,
    Verification,
    Storage,
}

impl Failure {
    fn new(step: Step, reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: message.to_string(), stalls: false, step, revision: None }
    }

    pub fn fetch(reason: &'static str, message: impl Display) -> Self {
        Self::new(Step::Fetch, reason, message)
    }

    pub fn include(reason: &'static str, message: impl Display) -> Self {
        Self::new(Step::Include, reason, message)
    }

    pub fn verification(reason: &'static str, message: impl Display) -> Self {
        Self::new(Step::Verification, reason, message)
    }

    pub fn storage(reason: &'static str, message: impl Display) -> Self {
        Self::new(Step::Storage, reason, message)
    }

    /// Credentials are missing or malformed. Those that a server refuses have the kind's own reason.
    pub fn authentication(message: impl Display) -> Self {
        Self::fetch("AuthenticationFailed", message)
    }

    pub fn unsupported(fields: &[&str]) -> Self {
        Self::fetch("UnsupportedField", format!("not supported by Lockstep: {}", fields.join(", ")))
            .stalling()
    }

    pub fn stalling(self) -> Self {
        Self { stalls: true, ..self }
    }

    pub(super) fn unstored(revision: String, cause: impl Display) -> Self {
        let message = format!("cannot store revision '{revision}': {cause}");
        Self { revision: Some(revision), ..Self::storage("ArchiveOperationFailed", message) }
    }
}
