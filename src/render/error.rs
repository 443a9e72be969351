//! Why a render failed. No variant holds a value of an object, since it may be a Secret's.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::kustomize;
use crate::manifest::yaml;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("kustomization path not found: {0:?} is not in the source")]
    PathMissing(String),
    #[error("kustomization path {0:?} is a file, not a directory")]
    PathIsFile(String),
    #[error("spec.components entry {0:?} must be a relative path inside the source")]
    ComponentNotLocal(String),
    #[error("{path}: {problem}")]
    RootFile { path: String, problem: Problem },
    #[error("failed to decode Kubernetes YAML from {0}: missing Resource metadata")]
    StrayFile(String),
    #[error("kustomize build failed: {0}")]
    Build(Arc<kustomize::Error>),
    #[error("{subject}: {problem}")]
    Object { subject: String, problem: Problem },
    #[error("cannot read {path:?} from the source: {cause}")]
    Unreadable { path: String, cause: String },
    #[error("the build did not finish within {0:?}")]
    Deadline(Duration),
    #[error("the build crashed, which is a bug in Lockstep")]
    Crashed,
}

/// What is wrong with one file or object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Yaml(#[from] yaml::Error),
    #[error("{0} is missing or is not a string")]
    Missing(&'static str),
    #[error("{0} must be a string")]
    NotAString(String),
    #[error("{0} must be a map")]
    NotAMap(String),
    #[error("{0} must be a list")]
    NotAList(String),
    #[error("{0} is a number that would lose its spelling: put it in quotes")]
    ReprintedNumber(String),
    #[error("it is SOPS encrypted, and applying it would store the ciphertext")]
    Encrypted,
    #[error("the build holds this object twice")]
    Repeated,
    #[error("it is nested deeper than the limit of {0} levels")]
    TooDeep(usize),
}

impl Error {
    pub(super) fn unreadable(path: &str, cause: &io::Error) -> Self {
        Self::Unreadable { path: path.into(), cause: cause.to_string() }
    }

    /// Whether the source lacks the folder to build, as opposed to the build failing.
    pub fn is_path_missing(&self) -> bool {
        matches!(self, Self::PathMissing(_))
    }

    /// Whether the same request on the same tree may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreadable { .. } | Self::Deadline(_))
    }
}

impl From<kustomize::Error> for Error {
    fn from(error: kustomize::Error) -> Self {
        Self::Build(Arc::new(error))
    }
}
