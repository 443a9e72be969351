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
/// For a resource that shows work in progress. One that is stuck there needs the write again.
const TIME_TO_FINISH: Duration = Duration::from_secs(3600);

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
    /// It has had its time.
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

    /// Whether it is too late for a look that has failed to be tried again.
    pub fn is_past_appearing(self, now: Timestamp) -> bool {
        !self.is_within(TIME_TO_APPEAR, now)
    }

    /// `existed` is whether the resource had been seen before the write, and `next` is the write that waits.
    pub fn fate(self, existed: bool, live: Option<&Value>, next: Verb, now: Timestamp) -> Fate {
        let state = live.filter(|live| !azure::is_settled(live)).and_then(azure::provisioning_state);
        let (fate, patience) = match (self.verb, live, state.map(str::to_ascii_lowercase).as_deref()) {
            (Verb::Delete, None, _) => return Fate::Ended,
            (Verb::Put, Some(_), None) if !existed => return Fate::Ended,
            (Verb::Delete, _, Some("deleting"))
            | (Verb::Put, _, Some("creating" | "updating" | "provisioning" | "accepted")) => {
                (Fate::Running, TIME_TO_FINISH)
            }
            // A state of the type's own may be one that it rests in.
            (Verb::Put, _, Some(_)) => (Fate::Running, TIME_TO_APPEAR),
            (Verb::Put, None, _) if next == Verb::Delete => (Fate::Unknown, TIME_TO_APPEAR),
            _ => (Fate::Unknown, TIME_TO_SHOW),
        };
        if self.is_within(patience, now) { fate } else { Fate::Overdue }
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
            (Put, false, Some("Creating"), Put, 3000, Running),
            (Put, true, Some("Running"), Put, 610, Overdue),
            (Put, false, Some("Succeeded"), Delete, 1, Ended),
            (Put, true, Some("Succeeded"), Put, 1, Unknown),
            (Put, true, Some("Updating"), Delete, 130, Running),
            (Put, true, Some("Active"), Delete, 610, Overdue),
            (Put, true, None, Delete, 130, Unknown),
            (Delete, true, Some("Deleting"), Delete, 3000, Running),
            (Delete, true, Some("Deleting"), Delete, 4000, Overdue),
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
