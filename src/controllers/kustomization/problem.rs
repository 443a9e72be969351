//! Why a run did not end Ready, and what follows from each cause.

use std::time::Duration;

use crate::api::GoDuration;
use crate::listing::abridged;
use crate::sync::Failure;
use crate::{render, source};

pub const APPLY_FAILED: &str = "ReconciliationFailed";
pub const DEPENDENCY_NOT_READY: &str = "DependencyNotReady";
pub const HEALTH_CHECK_FAILED: &str = "HealthCheckFailed";

/// The failures of a stage are reported together, up to this many.
const FAILURES_SHOWN: usize = 50;

#[derive(Debug)]
pub enum Problem {
    InvalidSpec(String),
    InvalidExpression(String),
    AccessDenied(String),
    GateOff(String),
    /// The source is missing, unreadable, or has no artifact yet.
    Source {
        message: String,
        transient: bool,
    },
    Dependency {
        complaint: String,
        /// The first failing link behind it, after a colon.
        root_cause: String,
    },
    Download(source::Error),
    /// Variables or keys are missing, unreadable or malformed.
    Reference {
        message: String,
        /// The request failed, so the object may be there and in order.
        is_unanswered: bool,
    },
    Build(render::Error),
    /// The cluster to apply to cannot be opened.
    Client(String),
    Apply(Vec<Failure>),
    Prune(Vec<Failure>),
    Health {
        message: String,
        waited: Duration,
    },
}

/// The step that `Reconciling` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Fetching,
    Building,
    Applying,
    CheckingHealth,
}

impl Phase {
    pub fn description(self) -> &'static str {
        match self {
            Self::Fetching => "Fetching manifests",
            Self::Building => "Building manifests",
            Self::Applying => "Detecting drift",
            Self::CheckingHealth => "Running health checks",
        }
    }
}

impl Problem {
    // Users alert on reasons, so there is no `_` arm: a new cause has to choose one.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidSpec(_) => "InvalidSpec",
            Self::InvalidExpression(_) => "InvalidCELExpression",
            Self::AccessDenied(_) => "AccessDenied",
            Self::GateOff(_) => "FeatureGateDisabled",
            Self::Source { .. } | Self::Download(_) => "ArtifactFailed",
            Self::Dependency { .. } => DEPENDENCY_NOT_READY,
            Self::Build(error) if error.is_path_missing() => "ArtifactFailed",
            Self::Reference { .. } | Self::Build(_) => "BuildFailed",
            Self::Client(_) | Self::Apply(_) => APPLY_FAILED,
            Self::Prune(_) => "PruneFailed",
            Self::Health { .. } => HEALTH_CHECK_FAILED,
        }
    }

    pub fn phase(&self) -> Option<Phase> {
        match self {
            Self::InvalidSpec(_)
            | Self::InvalidExpression(_)
            | Self::AccessDenied(_)
            | Self::GateOff(_)
            | Self::Source { .. }
            | Self::Dependency { .. } => None,
            Self::Download(_) | Self::Client(_) => Some(Phase::Fetching),
            Self::Build(error) if error.is_path_missing() => Some(Phase::Fetching),
            Self::Reference { .. } | Self::Build(_) => Some(Phase::Building),
            Self::Apply(_) | Self::Prune(_) => Some(Phase::Applying),
            Self::Health { .. } => Some(Phase::CheckingHealth),
        }
    }

    /// Whether to retry with back-off, rather than only at the retry interval.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Source { transient, .. } => *transient,
            Self::Download(error) => error.is_transient() || error.is_not_found(),
            // Another Kustomization is often about to create it.
            Self::Reference { .. } | Self::Client(_) => true,
            Self::Build(error) => error.is_transient(),
            Self::Apply(failures) | Self::Prune(failures) => failures.iter().any(|failure| failure.transient),
            Self::InvalidSpec(_)
            | Self::InvalidExpression(_)
            | Self::AccessDenied(_)
            | Self::GateOff(_)
            | Self::Dependency { .. }
            | Self::Health { .. } => false,
        }
    }

    /// Waiting for something else to be ready is routine, and alerts nobody.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::Source { .. } | Self::Dependency { .. } => true,
            Self::Download(error) => error.is_not_found(),
            _ => false,
        }
    }

    /// Passes what others may have quoted from the objects through `mask`.
    pub fn masked(mut self, mask: impl Fn(&str) -> String) -> Self {
        match &mut self {
            Self::Apply(failures) | Self::Prune(failures) => {
                failures.iter_mut().take(FAILURES_SHOWN).for_each(|it| it.message = mask(&it.message));
            }
            Self::Health { message, .. } => *message = mask(message),
            _ => {}
        }
        self
    }

    /// The message without what differs each time, to tell a repeat by.
    pub fn cause(&self) -> String {
        if let Self::Health { message, .. } = self { message.clone() } else { self.message() }
    }

    pub fn message(&self) -> String {
        match self {
            Self::InvalidSpec(message) | Self::InvalidExpression(message) | Self::AccessDenied(message) => {
                message.clone()
            }
            Self::Dependency { complaint, root_cause } => format!("{complaint}{root_cause}"),
            Self::Client(message) => format!("failed to build kube client: {message}"),
            Self::Source { message, .. } | Self::GateOff(message) | Self::Reference { message, .. } => {
                message.clone()
            }
            Self::Download(error) => error.to_string(),
            Self::Build(error) => error.to_string(),
            Self::Apply(failures) => list(failures, "\n"),
            Self::Prune(failures) => format!("delete failed, errors: {}", list(failures, ";")),
            Self::Health { message, waited } => {
                format!("health check failed after {}: {message}", GoDuration(*waited))
            }
        }
    }
}

fn list(failures: &[Failure], end: &str) -> String {
    abridged(failures.iter().map(|failure| &failure.message), FAILURES_SHOWN, end) + end
}
