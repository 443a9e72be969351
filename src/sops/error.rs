//! Why decryption failed. No variant quotes a value or a key.

use super::{Format, Locked};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a {0} file of SOPS: {1}")]
    Unreadable(Format, String),
    #[error("its SOPS metadata {0}")]
    Metadata(String),
    #[error("{path} {flaw}")]
    Value { path: String, flaw: Flaw },
    #[error("it cannot be written as {0}: {1}")]
    Unwritable(Format, String),
    #[error("cannot get the SOPS data key: {}", .0.join("; "))]
    NoDataKey(Vec<String>),
    /// Try again after [`super::Keyring::unlock`].
    #[error("its data key has not been fetched")]
    Locked(Box<Locked>),
    #[error("cannot import {entry:?}: {cause}")]
    Import { entry: String, cause: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("is not encrypted, but the file's rule says that it must be. Did a patch or a label add it?")]
    NotEncrypted,
    #[error("fails authentication: it was edited, moved, or encrypted with another data key")]
    Forged,
    #[error("does not hold a value of the type that it names")]
    Mistyped,
}
