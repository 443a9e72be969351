//! What happened to one object, in the words of Flux's events.

use std::fmt;

use super::Drift;
use crate::cluster::Error;
use crate::manifest::{Object, ObjectId};
use crate::redact;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Created,
    Configured,
    Deleted,
    Skipped,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub id: ObjectId,
    pub action: Action,
    /// Set when the cluster had changed, rather than the source.
    pub drift: Option<Drift>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.id, self.action)?;
        match &self.drift {
            Some(drift) if drift.names_fields() => write!(f, " ({drift})"),
            _ => Ok(()),
        }
    }
}

/// A step that failed for one object. The message names the object and is safe to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub message: String,
    pub transient: bool,
}

impl Failure {
    pub(super) fn at_step(id: &ObjectId, step: &str, error: &Error) -> Self {
        Self { message: format!("{id} {step} failed: {error}"), transient: error.is_transient() }
    }

    pub(super) fn of_dry_run(id: &ObjectId, error: &Error) -> Self {
        match error.status().map(|status| (status.code, status.reason.as_str())) {
            Some((404, _)) => Self { message: format!("{id} not found: {error}"), transient: true },
            Some((_, reason)) if !reason.is_empty() => Self {
                message: format!("{id} dry-run failed ({reason}): {error}"),
                transient: error.is_transient(),
            },
            _ => Self::at_step(id, "dry-run", error),
        }
    }

    /// Masks the object's secret values, wherever the server's part of the message repeats them.
    pub(super) fn redacted(mut self, id: &ObjectId, object: &Object) -> Self {
        let subject = id.to_string();
        let cause = self.message.strip_prefix(&subject).unwrap_or(&self.message);
        self.message = subject + &redact::message_about(object, cause);
        self
    }
}
