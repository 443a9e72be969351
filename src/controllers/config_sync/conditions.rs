//! Conditions and errors in Config Sync's form. No I/O.

use crate::api::Time;
use crate::api::rsync::{Condition, RSyncStatus, SyncError};
use crate::manifest::ObjectId;
use crate::sync::Setback;

/// These two keep the status small enough to store.
pub const ERRORS_SHOWN: usize = 100;
const LONGEST_ERROR: usize = 2000;

/// The KNV code of an apply or a delete that failed or was skipped.
pub const ACTUATION_FAILED: u16 = 2009;

pub fn error(code: u16, text: &str) -> SyncError {
    let text = &text[..text.floor_char_boundary(LONGEST_ERROR)];
    SyncError {
        code: code.to_string(),
        error_message: format!(
            "KNV{code}: {text}\n\nFor more information, see https://g.co/cloud/acm-errors#knv{code}"
        ),
        error_resources: Vec::new(),
    }
}

/// As Config Sync writes an id in its messages.
pub fn spelt(ObjectId { group, kind, namespace, name }: &ObjectId) -> String {
    format!("{kind}{}{group}, {namespace}/{name}", if group.is_empty() { "" } else { "." })
}

pub fn describe((id, setback): &(ObjectId, Setback)) -> String {
    let id = spelt(id);
    match setback {
        Setback::Request(_, error) => format!("failed to delete {id}: {error}"),
        Setback::TimedOut => format!("failed to wait for {id}: reconcile timeout"),
        Setback::Skipped(cause) => format!("skipped delete of {id}: {cause}"),
    }
}

/// One that is True.
pub fn condition(kind: &str, reason: &str, message: &str) -> Condition {
    let (reason, message) = (Some(reason.into()), Some(message.into()));
    Condition { kind: kind.into(), status: "True".into(), reason, message, ..Condition::default() }
}

pub fn remove(status: &mut RSyncStatus, kind: &str) {
    status.conditions.retain(|condition| condition.kind != kind);
}

pub fn set(status: &mut RSyncStatus, mut new: Condition, now: Time) {
    let Some(old) = status.conditions.iter_mut().find(|old| old.kind == new.kind) else {
        return status.conditions.push(Condition {
            last_transition_time: Some(now),
            last_update_time: Some(now),
            ..new
        });
    };
    new.last_transition_time = if old.status == new.status { old.last_transition_time } else { Some(now) };
    new.last_update_time = old.last_update_time;
    if *old != new {
        *old = Condition { last_update_time: Some(now), ..new };
    }
}
