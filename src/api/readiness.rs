//! A `Ready` condition with a severity, for kinds that stand for something outside the cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use super::conditions::{ConditionStatus, READY, SUCCEEDED, Stamp, shorten};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Severity {
    Info,
    Warning,
    Error,
}

/// One aspect of an object's state. True is healthy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GradedCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: ConditionStatus,
    /// Only for False. Info is work in progress, a Warning may pass by itself, and an Error needs a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    /// The cause, as one word that programs can match.
    pub reason: String,
    /// The cause, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The generation of the object when this was set.
    #[serde(default)]
    pub observed_generation: i64,
    /// When any of the other fields last changed.
    pub last_transition_time: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Readiness {
    /// The generation that the conditions speak of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<GradedCondition>,
}

impl GradedCondition {
    pub fn ready(stamp: Stamp) -> Self {
        Self {
            status: ConditionStatus::True,
            severity: None,
            ..Self::not_ready(Severity::Info, SUCCEEDED, "", stamp)
        }
    }

    pub fn not_ready(severity: Severity, reason: &str, message: &str, stamp: Stamp) -> Self {
        Self {
            kind: READY.into(),
            status: ConditionStatus::False,
            severity: Some(severity),
            reason: reason.into(),
            message: shorten(message),
            observed_generation: stamp.generation,
            last_transition_time: stamp.now,
        }
    }

    /// Results outrank work in progress, so that another try does not hide a failure.
    fn rank(&self) -> u8 {
        match (self.status, self.severity) {
            (ConditionStatus::Unknown, _) => 0,
            (_, Some(Severity::Info)) => 1,
            _ => 2,
        }
    }

    fn replaces(&self, stored: &Self) -> bool {
        let is_news = *stored != Self { last_transition_time: stored.last_transition_time, ..self.clone() };
        self.observed_generation != stored.observed_generation || (is_news && self.rank() >= stored.rank())
    }
}

impl Readiness {
    pub fn ready(&self) -> Option<&GradedCondition> {
        self.conditions.iter().find(|condition| condition.kind == READY)
    }

    /// Returns whether the condition took the place of the stored one.
    pub fn set(&mut self, condition: GradedCondition) -> bool {
        self.observed_generation = Some(condition.observed_generation);
        match self.conditions.iter_mut().find(|stored| stored.kind == condition.kind) {
            Some(stored) if condition.replaces(stored) => *stored = condition,
            Some(_) => return false,
            None => self.conditions.push(condition),
        }
        true
    }

    /// Drops `Ready` if it has one of these reasons, so that any other can follow it.
    pub fn withdraw(&mut self, reasons: &[&str]) {
        self.conditions.retain(|stored| stored.kind != READY || !reasons.contains(&stored.reason.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::Severity::{Error, Info, Warning};
    use super::*;

    fn at(generation: i64, second: i64) -> Stamp {
        Stamp { generation, now: Timestamp::from_second(second).unwrap().into() }
    }

    #[test]
    fn work_in_progress_hides_a_result_only_in_a_newer_generation() {
        let not_ready = |severity, stamp| GradedCondition::not_ready(severity, "Reason", "", stamp);
        for (stored, new, want) in [
            (not_ready(Warning, at(1, 0)), not_ready(Info, at(1, 1)), false),
            (GradedCondition::ready(at(1, 0)), not_ready(Info, at(1, 1)), false),
            (not_ready(Error, at(1, 0)), not_ready(Info, at(2, 1)), true),
            (not_ready(Error, at(1, 0)), not_ready(Warning, at(1, 1)), true),
            (not_ready(Error, at(1, 0)), GradedCondition::ready(at(1, 1)), true),
            (not_ready(Info, at(1, 0)), not_ready(Error, at(1, 1)), true),
            (not_ready(Error, at(1, 0)), not_ready(Error, at(1, 1)), false),
        ] {
            let mut readiness = Readiness { observed_generation: None, conditions: vec![stored.clone()] };
            assert_eq!(readiness.set(new.clone()), want, "{stored:?} then {new:?}");
            assert_eq!(readiness.conditions, [if want { new } else { stored }]);
        }
    }
}
