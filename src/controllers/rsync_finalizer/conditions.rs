//! The finalizer's two conditions, in Config Sync's words. No I/O.

use crate::api::Time;
use crate::api::rsync::{Condition, RSyncStatus, SyncError};
use crate::manifest::ObjectId;
use crate::sync::Setback;

const FINALIZING: &str = "ReconcilerFinalizing";
const FAILURE: &str = "ReconcilerFinalizerFailure";
/// Keeps the status small enough to store.
const ERRORS_SHOWN: usize = 100;

pub fn begin(status: &mut RSyncStatus, now: Time) {
    set(status, condition(FINALIZING, "ResourcesDeleting", "Deleting managed resource objects"), now);
}

pub fn end(status: &mut RSyncStatus) {
    status.conditions.retain(|condition| ![FINALIZING, FAILURE].contains(&&*condition.kind));
}

/// With no errors the condition is removed.
pub fn set_errors(status: &mut RSyncStatus, errors: &[String], now: Time) {
    if errors.is_empty() {
        return status.conditions.retain(|condition| condition.kind != FAILURE);
    }
    let unshown = errors.get(ERRORS_SHOWN..).filter(|rest| !rest.is_empty());
    let more = unshown.map(|rest| format!("and {} more errors", rest.len()));
    let errors = errors.iter().take(ERRORS_SHOWN).chain(&more).map(|text| SyncError {
        code: "2009".into(),
        error_message: format!(
            "KNV2009: {text}\n\nFor more information, see https://g.co/cloud/acm-errors#knv2009"
        ),
        error_resources: Vec::new(),
    });
    let failure = condition(FAILURE, "DestroyFailure", "Failed to delete managed resource objects");
    set(status, Condition { errors: errors.collect(), ..failure }, now);
}

pub fn describe((ObjectId { group, kind, namespace, name }, setback): &(ObjectId, Setback)) -> String {
    let id = format!("{kind}{}{group}, {namespace}/{name}", if group.is_empty() { "" } else { "." });
    match setback {
        Setback::Request(_, error) => format!("failed to delete {id}: {error}"),
        Setback::TimedOut => format!("failed to wait for {id}: reconcile timeout"),
        Setback::Skipped(cause) => format!("skipped delete of {id}: {cause}"),
    }
}

fn condition(kind: &str, reason: &str, message: &str) -> Condition {
    let (reason, message) = (Some(reason.into()), Some(message.into()));
    Condition { kind: kind.into(), status: "True".into(), reason, message, ..Condition::default() }
}

fn set(status: &mut RSyncStatus, mut new: Condition, now: Time) {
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

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    #[test]
    fn the_update_time_moves_with_the_errors_and_the_transition_time_does_not() {
        let at = |second| Time::from(Timestamp::from_second(second).unwrap());
        let mut status = RSyncStatus::default();
        for (second, error, updated) in [(1, "a", 1), (2, "a", 1), (3, "b", 3)] {
            set_errors(&mut status, &[error.into()], at(second));
            let [only] = &status.conditions[..] else { panic!("{status:?}") };
            assert_eq!((only.last_transition_time, only.last_update_time), (Some(at(1)), Some(at(updated))));
        }
        set_errors(&mut status, &vec!["a".into(); 5000], at(4));
        assert!(status.conditions[0].errors[ERRORS_SHOWN].error_message.contains("and 4900 more errors"));
        set_errors(&mut status, &[], at(5));
        assert!(status.conditions.is_empty());
    }
}
