//! Status conditions, kept the way Flux keeps them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const HEALTHY: &str = "Healthy";
pub const PRUNE_HELD: &str = "PruneHeld";
pub const PRUNE_WAITING: &str = "PruneWaiting";
pub const OVERLAP: &str = "Overlap";
pub const DRIFTED: &str = "Drifted";

pub const PROGRESSING: &str = "Progressing";
pub const PROGRESSING_WITH_RETRY: &str = "ProgressingWithRetry";
pub const SUCCEEDED: &str = "Succeeded";

const MAX_MESSAGE_BYTES: usize = 32768;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    #[schemars(
        length(max = 316),
        pattern(
            r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$"
        )
    )]
    pub kind: String,
    pub status: ConditionStatus,
    /// The cause, as one word that programs can match.
    #[schemars(length(min = 1, max = 1024), pattern(r"^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"))]
    pub reason: String,
    /// The cause, for people.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// The generation of the object when this was set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
    /// When the status, reason or message last changed.
    pub last_transition_time: Time,
}

/// The generation and instant that a change of conditions is recorded under.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub generation: i64,
    pub now: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn is(&self, kind: &str, status: ConditionStatus) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == status)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.is(kind, ConditionStatus::True)
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.kind != kind);
    }

    /// Setting what is already there leaves its time alone. `Stalled` and `Reconciling` exclude
    /// each other.
    pub fn set(&mut self, kind: &str, status: ConditionStatus, reason: &str, message: &str, stamp: Stamp) {
        let message = shorten(message);
        let unchanged =
            self.get(kind).filter(|c| c.status == status && c.reason == reason && c.message == message);
        let last_transition_time = unchanged.map_or(stamp.now, |condition| condition.last_transition_time);
        self.remove(kind);
        match kind {
            STALLED => self.remove(RECONCILING),
            RECONCILING => self.remove(STALLED),
            _ => {}
        }
        self.0.push(Condition {
            kind: kind.into(),
            status,
            reason: reason.into(),
            message,
            observed_generation: Some(stamp.generation),
            last_transition_time,
        });
        let rank =
            |c: &Condition| [STALLED, RECONCILING, READY].iter().position(|k| *k == c.kind).unwrap_or(3);
        self.0.sort_by(|a, b| (rank(a), &a.kind).cmp(&(rank(b), &b.kind)));
    }

    /// A condition that then says what the stored one does keeps that one's time.
    pub fn rewrite_new_messages(&mut self, stored: &Self, rewrite: impl Fn(&str) -> String) {
        for condition in self.0.iter_mut().filter(|condition| !stored.0.contains(condition)) {
            condition.message = rewrite(&condition.message);
            let Condition { kind, status, reason, message, .. } = &*condition;
            let same =
                stored.get(kind).filter(|c| (&c.status, &c.reason, &c.message) == (status, reason, message));
            condition.last_transition_time = same.unwrap_or(condition).last_transition_time;
        }
    }

    /// After a failed pass, says that the work in progress will be tried again.
    pub fn mark_retrying(&mut self, stamp: Stamp) {
        if let Some(message) = self.get(RECONCILING).map(|condition| condition.message.clone()) {
            self.set(RECONCILING, ConditionStatus::True, PROGRESSING_WITH_RETRY, &message, stamp);
        }
    }
}

pub(super) fn shorten(message: &str) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message.into();
    }
    format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES - 3)])
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::ConditionStatus::{False, True};
    use super::*;

    fn at(second: i64) -> Stamp {
        Stamp { generation: second, now: Timestamp::from_second(second).unwrap().into() }
    }

    #[test]
    fn time_moves_only_when_the_condition_does() {
        let mut conditions = Conditions::default();
        conditions.set(READY, True, "A", "one", at(1));
        conditions.set(READY, True, "A", "one", at(2));
        let ready = conditions.get(READY).unwrap();
        assert_eq!((ready.last_transition_time, ready.observed_generation), (at(1).now, Some(2)));
        conditions.set(READY, True, "A", "two", at(3));
        assert_eq!(conditions.get(READY).unwrap().last_transition_time, at(3).now);
    }

    #[test]
    fn keeps_flux_order_and_stalled_replaces_reconciling() {
        let mut conditions = Conditions::default();
        for kind in [HEALTHY, READY, "Foreign", RECONCILING, STALLED] {
            conditions.set(kind, True, "A", "", at(1));
        }
        let kinds: Vec<_> = conditions.0.iter().map(|condition| &condition.kind).collect();
        assert_eq!(kinds, [STALLED, READY, "Foreign", HEALTHY]);
    }

    #[test]
    fn long_messages_are_cut_between_characters() {
        let mut conditions = Conditions::default();
        conditions.set(READY, False, "A", &"é".repeat(20_000), at(1));
        let message = &conditions.get(READY).unwrap().message;
        assert!(message.len() <= MAX_MESSAGE_BYTES && message.ends_with("é..."));
    }
}
