//! Why a build failed, and where.

use std::fmt;

use crate::manifest::yaml;

pub type Result<T, E = Error> = std::result::Result<T, E>;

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
    /// It may work later.
    #[error("cannot fetch it: {0}")]
    Fetch(String),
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

impl From<yaml::Error> for Error {
    fn from(error: yaml::Error) -> Self {
        Cause::Yaml(error).into()
    }
}

pub fn invalid(problem: impl Into<String>) -> Error {
    Cause::Invalid(problem.into()).into()
}

pub fn unsupported(feature: impl Into<String>) -> Error {
    Cause::Unsupported(feature.into()).into()
}

/// If `text` ends in a URL, that loses its user, password and query.
pub fn without_credentials(text: &str) -> String {
    let Some((start, rest)) = text.split_once("://") else { return text.into() };
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    // With `@` after `?`, there is no telling a password from a query.
    let address = if query.contains('@') { "..." } else { address.rsplit('@').next().unwrap_or_default() };
    format!("{start}://{address}")
}

pub trait Locate<T> {
    /// Says where a failure happened, in front of what is already said.
    fn at<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Into<Error>> Locate<T> for Result<T, E> {
    fn at<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|error| {
            let mut error: Error = error.into();
            error.0.places.push(without_credentials(&place().to_string()));
            error
        })
    }
}
