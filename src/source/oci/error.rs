//! What can go wrong with a registry. No message holds a credential, or a URL, which may be signed.

use std::io;
use std::time::Duration;

use reqwest::StatusCode;

use crate::http_client::BodyError;
use crate::source::{Digest, LimitExceeded, UnpackError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the registry: {0}")]
    Unreachable(String),
    #[error("the registry did not finish within the timeout of {0:?}")]
    Timeout(Duration),
    #[error("the registry refuses the credentials, or they give no access to this repository")]
    WrongCredentials,
    #[error("the repository needs credentials, and none were given for its registry")]
    NoCredentials,
    #[error("the token holds a character that no HTTP header can carry")]
    UnusableToken,
    #[error("the registry has no {0}")]
    NotFound(String),
    #[error("the registry answered {status} when asked for {what}")]
    Status { what: String, status: StatusCode },
    #[error("the registry {0}")]
    Misdirects(&'static str),
    #[error("the registry sent an invalid {0}")]
    Malformed(String),
    #[error("{what} exceeds {limit} bytes")]
    Oversized { what: String, limit: u64 },
    #[error("the registry sent content with digest {actual} in place of {expected}")]
    DigestMismatch { expected: Digest, actual: Digest },
    #[error("the index lists no manifest for linux/amd64")]
    NoPlatform,
    #[error("the artifact has no layers")]
    NoLayers,
    #[error("the artifact has no layer of media type '{0}'")]
    NoSuchLayer(String),
    #[error("cannot download the artifact: {0}")]
    TooLarge(#[from] LimitExceeded),
    #[error("cannot unpack a layer: {0}")]
    Unpack(#[from] UnpackError),
    #[error("cannot keep a layer on the local disk: {0}")]
    Disk(#[from] io::Error),
}

impl Error {
    pub(super) fn reading(what: &str, limit: u64) -> impl Fn(BodyError) -> Self {
        move |error| match error {
            BodyError::TooLarge => Self::Oversized { what: what.into(), limit },
            BodyError::Cut(cause) => Self::Unreachable(cause),
        }
    }
}
