//! What can go wrong with a request.

use std::time::Duration;

use kube::core::Status;

use crate::cause::root_cause;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("the API server did not answer within {}s", .0.as_secs())]
    Timeout(Duration),
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(String),
    #[error("{0:?} cannot be used as a name")]
    InvalidName(String),
    #[error("no matches for kind {kind:?} in version {api_version:?}")]
    NotServed { kind: String, api_version: String },
    #[error("cannot tell which kinds API group {0:?} serves: it is unavailable")]
    GroupUnavailable(String),
    #[error("it takes a write, and a preview makes none")]
    Rehearsal,
}

impl Error {
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            _ => None,
        }
    }

    pub fn has_code(&self, code: u16) -> bool {
        self.status().is_some_and(|status| status.code == code)
    }

    pub fn is_conflict(&self) -> bool {
        self.has_code(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.has_code(403)
    }

    /// The server says that this very object does not exist. A 404 that names nothing means that the
    /// path is not served, which says nothing about the object.
    pub fn is_absent(&self, name: &str) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        self.has_code(404) && details.is_some_and(|details| details.name == name)
    }

    pub fn is_unserved_path(&self) -> bool {
        self.status().is_some_and(|status| {
            status.code == 404 && status.details.as_ref().is_none_or(|d| d.name.is_empty())
        })
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == reason))
    }

    /// Whether the same request may succeed soon. A missing namespace, kind or right counts: another
    /// Kustomization is often about to create it.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(status) => !matches!(status.code, 400 | 413 | 422),
            Self::InvalidName(_) => false,
            _ => true,
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::Refused(status);
        }
        Self::Unreachable(root_cause(&error))
    }
}

impl From<serde_json::Error> for Error {
    /// serde's own text quotes the value that it could not take, which may be secret.
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(format!("{:?} error at byte {}", error.classify(), error.column()))
    }
}
