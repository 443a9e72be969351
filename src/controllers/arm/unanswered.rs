//! What follows a write whose answer was lost. Azure may be acting on it, so no other is sent until
//! the resource shows how it went, or has had the time to.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::api::Time;
use crate::api::arm::{Tracking, Verb};
use crate::azure;

/// Twice the time that ARM gives a provider to answer.
const TIME_TO_SHOW: Duration = Duration::from_secs(120);
/// A DELETE that overtook a hidden create would orphan the resource, so it waits longer.
const TIME_TO_APPEAR: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unanswered {
    pub verb: Verb,
    pub since: Time,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    /// The resource shows that it is over.
    Ended,
    /// The resource shows it running.
    Running,
    /// It may be running unseen.
    Unknown,
    /// Nothing has shown for long enough.
    Overdue,
}

impl Unanswered {
    pub fn now(verb: Verb) -> Self {
        Self { verb, since: Time::now() }
    }

    pub fn of(tracking: &Tracking) -> Option<Self> {
        Some(Self { since: tracking.unanswered_since?, verb: tracking.unanswered_verb.unwrap_or(Verb::Put) })
    }

    pub fn store(write: Option<Self>, tracking: &mut Tracking) {
        (tracking.unanswered_since, tracking.unanswered_verb) = write.map(|it| (it.since, it.verb)).unzip();
    }

    /// Whether the resource's relatives must still wait for it.
    pub fn is_recent(self, now: Timestamp) -> bool {
        self.is_within(TIME_TO_SHOW, now)
    }

    fn is_within(self, period: Duration, now: Timestamp) -> bool {
        self.since > now.checked_sub(period).unwrap_or(Timestamp::MIN).into()
    }

    /// `existed` is whether the resource had been seen before the write, and `next` is the write that waits.
    pub fn fate(self, existed: bool, live: Option<&Value>, next: Verb, now: Timestamp) -> Fate {
        let is_create = self.verb == Verb::Put && !existed;
        let is_running = live.is_some_and(|live| match self.verb {
            // Some types rest in a state of their own, which must not keep their objects for ever.
            Verb::Put => {
                !azure::is_settled(live) && (next == Verb::Put || self.is_within(TIME_TO_APPEAR, now))
            }
            Verb::Delete => {
                azure::provisioning_state(live).is_some_and(|it| it.eq_ignore_ascii_case("Deleting"))
            }
        });
        let patience = if is_create && next == Verb::Delete { TIME_TO_APPEAR } else { TIME_TO_SHOW };
        if is_running {
            Fate::Running
        } else if live.is_some() == is_create {
            Fate::Ended
        } else if self.is_within(patience, now) {
            Fate::Unknown
        } else {
            Fate::Overdue
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Fate::*;
    use super::*;
    use crate::api::arm::Verb::{Delete, Put};

    #[test]
    fn a_lost_write_is_awaited_until_it_shows_or_is_overdue() {
        for (verb, existed, state, next, age, want) in [
            (Put, false, None, Put, 100, Unknown),
            (Put, false, None, Put, 130, Overdue),
            (Put, false, None, Delete, 130, Unknown),
            (Put, false, None, Delete, 610, Overdue),
            (Put, false, Some("Creating"), Put, 9999, Running),
            (Put, false, Some("Succeeded"), Delete, 1, Ended),
            (Put, true, Some("Succeeded"), Put, 1, Unknown),
            (Put, true, Some("Updating"), Delete, 130, Running),
            (Put, true, Some("Active"), Delete, 610, Overdue),
            (Put, true, None, Put, 1, Ended),
            (Delete, true, Some("Deleting"), Delete, 9999, Running),
            (Delete, true, Some("Succeeded"), Delete, 100, Unknown),
            (Delete, true, Some("Active"), Delete, 130, Overdue),
            (Delete, false, None, Delete, 1, Ended),
        ] {
            let write = Unanswered { verb, since: Timestamp::UNIX_EPOCH.into() };
            let live = state.map(|state| json!({"properties": {"provisioningState": state}}));
            let fate = write.fate(existed, live.as_ref(), next, Timestamp::from_second(age).unwrap());
            assert_eq!(fate, want, "{verb:?} of {existed} shows {state:?} after {age} s, before {next:?}");
        }
    }
}
