//! Why a pass stored no artifact.

use crate::cluster;
use crate::source::PackError;
use crate::source::git::{self, InvalidRemote, Reference};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("not supported by Lockstep: {}", .0.join(", "))]
    Unsupported(Vec<&'static str>),
    #[error("cannot use spec.url: {0}")]
    Url(InvalidRemote),
    #[error("Secret '{0}' does not exist")]
    SecretMissing(String),
    #[error("cannot read Secret '{secret}': {cause}")]
    SecretUnreadable { secret: String, cause: cluster::Error },
    #[error("cannot use the credentials of {origin}: {cause}")]
    Credentials { origin: String, cause: InvalidRemote },
    #[error("Secret '{0}' has key githubAppID, but GitHub Apps are not supported")]
    GitHubApp(String),
    #[error("the Git repository is empty")]
    EmptyRepository,
    #[error("cannot fetch {reference}: {cause}")]
    Fetch { reference: Reference, cause: git::Error },
    #[error("cannot store revision '{revision}': {cause}")]
    Store { revision: String, cause: PackError },
}

impl Failure {
    /// Users alert on reasons, so they are source-controller's wherever it has one.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Unsupported(_) => "UnsupportedField",
            Self::Url(_) => "URLInvalid",
            Self::SecretMissing(_) | Self::SecretUnreadable { .. } | Self::Credentials { .. } => {
                "AuthenticationFailed"
            }
            Self::GitHubApp(_) => "InvalidProviderConfiguration",
            Self::EmptyRepository => "EmptyGitRepository",
            Self::Fetch { .. } => "GitOperationFailed",
            Self::Store { .. } => "ArchiveOperationFailed",
        }
    }

    /// Only a change of the spec can help.
    pub fn stalls(&self) -> bool {
        matches!(self, Self::Unsupported(_) | Self::Url(_))
    }
}
