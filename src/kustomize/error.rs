//! Why a build failed, and where.

use std::fmt;

use crate::manifest::yaml;

/// Prints on one line, from the top kustomization down to the cause.
#[derive(Debug, thiserror::Error)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    cause: Cause,
    /// Kustomizations, files, fields and objects, innermost first.
    places: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Yaml(#[from] yaml::Error),
    #[error("{0}")]
    Invalid(String),
    #[error("unsupported: {0}")]
    Unsupported(String),
    #[error("the build exceeds the limit of {limit} {what}")]
    Limit { limit: u64, what: &'static str },
}

impl Error {
    pub fn cause(&self) -> &Cause {
        &self.0.cause
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self(Box::new(Details { cause, places: Vec::new() }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.places.iter().rev().try_for_each(|place| write!(f, "{place}: "))?;
        self.0.cause.fmt(f)
    }
}
