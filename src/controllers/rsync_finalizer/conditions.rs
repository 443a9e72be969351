//! The finalizer's two conditions, in Config Sync's words. No I/O.

use crate::api::Time;
use crate::api::rsync::{Condition, RSyncStatus};
use crate::controllers::config_sync::conditions::{
    ACTUATION_FAILED, ERRORS_SHOWN, condition, error, remove, set,
};

const FINALIZING: &str = "ReconcilerFinalizing";
const FAILURE: &str = "ReconcilerFinalizerFailure";

pub fn begin(status: &mut RSyncStatus, now: Time) {
    set(status, condition(FINALIZING, "ResourcesDeleting", "Deleting managed resource objects"), now);
}

pub fn end(status: &mut RSyncStatus) {
    status.conditions.retain(|condition| ![FINALIZING, FAILURE].contains(&&*condition.kind));
}

/// With no errors the condition is removed.
pub fn set_errors(status: &mut RSyncStatus, errors: &[String], now: Time) {
    if errors.is_empty() {
        return remove(status, FAILURE);
    }
    let unshown = errors.get(ERRORS_SHOWN..).filter(|rest| !rest.is_empty());
    let more = unshown.map(|rest| format!("and {} more errors", rest.len()));
    let errors = errors.iter().take(ERRORS_SHOWN).chain(&more).map(|text| error(ACTUATION_FAILED, text));
    let failure = condition(FAILURE, "DestroyFailure", "Failed to delete managed resource objects");
    set(status, Condition { errors: errors.collect(), ..failure }, now);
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
