//! Why a render failed. An error leaves the pipeline with its secrets masked.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::substitute::{Flaw, Unset};
use crate::manifest::yaml;
use crate::redact::Secrets;
use crate::{kustomize, sops};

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
    #[error("{0} is a kustomization file, but the folder to sync has none that could include it")]
    NestedKustomization(String),
    #[error("the folder exceeds the limit of {0} {1}")]
    TooLarge(u64, &'static str),
    #[error("kustomize build failed: {0}")]
    Build(Arc<kustomize::Error>),
    #[error("{subject}: {problem}")]
    Object { subject: String, problem: Problem },
    #[error("post build failed: {0}")]
    Unset(Unset),
    #[error("decryption failed for {subject}: {cause}")]
    Decrypt { subject: String, cause: sops::Error },
    #[error("decryption failed for {path}: it is larger than the limit of {limit} bytes")]
    TooLargeToDecrypt { path: String, limit: usize },
    /// The renderer fetches these data keys, each for a file or object, and builds again.
    #[error("data keys have yet to be fetched")]
    Locked(Vec<(String, sops::Locked)>),
    #[error("decryption failed for {subject}: {cause}")]
    KeyService { subject: String, cause: sops::Error },
    #[error("the key services did not answer within {0:?}")]
    KeyDeadline(Duration),
    /// Another error, whose message quoted a secret.
    #[error("{message}")]
    Masked { message: String, is_path_missing: bool, is_transient: bool },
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
    #[error("post build failed: {0:?} is not a valid name for a variable: use letters, digits and `_`")]
    VariableName(String),
    #[error("post build failed at `{excerpt}`: {flaw}. To keep `${{` as it is, write `$${{`")]
    Expression { excerpt: String, flaw: Flaw },
    #[error("post build failed: the object is not valid YAML after substitution of [{variables}]: {cause}")]
    Substituted { variables: String, cause: yaml::Error },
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
        matches!(self, Self::PathMissing(_) | Self::Masked { is_path_missing: true, .. })
    }

    /// Whether the same request on the same tree may succeed later.
    pub fn is_transient(&self) -> bool {
        if let Self::Build(error) = self {
            return matches!(error.cause(), kustomize::Cause::Fetch(_));
        }
        matches!(
            self,
            Self::Unreadable { .. }
                | Self::Deadline(_)
                | Self::KeyService { .. }
                | Self::KeyDeadline(_)
                | Self::Masked { is_transient: true, .. }
        )
    }

    pub(super) fn masked(self, secrets: &Secrets) -> Self {
        let message = self.to_string();
        match secrets.mask(&message) {
            masked if masked == message || matches!(self, Self::Locked(_) | Self::Unreadable { .. }) => self,
            message => Self::Masked {
                message,
                is_path_missing: self.is_path_missing(),
                is_transient: self.is_transient(),
            },
        }
    }
}

impl From<kustomize::Error> for Error {
    fn from(error: kustomize::Error) -> Self {
        Self::Build(Arc::new(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_error_keeps_its_class() {
        let mut secrets = Secrets::default();
        secrets.add(&"prod".into());
        let unreachable = Error::KeyService { subject: "prod".into(), cause: sops::Error::NoDataKey(vec![]) };
        for (error, want) in [
            (Error::PathMissing("clusters/prod".into()), (true, false)),
            (unreachable, (false, true)),
            (Error::PathIsFile("prod".into()), (false, false)),
        ] {
            let masked = error.masked(&secrets);
            assert!(!masked.to_string().contains("prod"));
            assert_eq!((masked.is_path_missing(), masked.is_transient()), want);
        }
    }
}
