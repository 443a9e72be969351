//! What a ResourceGroup reports of an object. It is part of every summary, so that groups and health
//! checks can share one watch.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::Kind;
use crate::api::conditions::{RECONCILING, STALLED};
use crate::api::config_sync::{MUTATION, OWNING_INVENTORY, SOURCE_TOKEN, is_config_connector};
use crate::api::resource_group::Condition;
use crate::health::{self, Status, Verdict};

const SOURCE_HASH_LENGTH: usize = 7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberFacts {
    /// The id of the inventory that it names as its owner. Empty for none.
    pub owner: Box<str>,
    pub source_hash: Box<str>,
    pub ignores_mutation: bool,
    state: MemberState,
    /// For an object whose state changes as time passes.
    later: Option<Box<(Timestamp, MemberState)>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberState {
    pub status: Status,
    pub conditions: Box<[Condition]>,
}

impl MemberFacts {
    pub(super) fn of(kind: &Kind, object: &Value, now: Timestamp) -> Self {
        let annotation = |key: &str| object["metadata"]["annotations"][key].as_str().unwrap_or_default();
        let state_at =
            |time| MemberState::of(kind, object, health::kstatus(&kind.group, &kind.name, object, time));
        let change = health::changes_at(&kind.group, &kind.name, object).filter(|time| now < *time);
        Self {
            owner: annotation(OWNING_INVENTORY).into(),
            source_hash: annotation(SOURCE_TOKEN).chars().take(SOURCE_HASH_LENGTH).collect(),
            ignores_mutation: annotation(MUTATION) == "ignore",
            state: state_at(now),
            later: change.map(|time| Box::new((time, state_at(time)))),
        }
    }

    pub fn at(&self, now: Timestamp) -> &MemberState {
        self.later.as_deref().filter(|(time, _)| *time <= now).map_or(&self.state, |(_, state)| state)
    }

    /// How long after `now` its state changes by itself, if it does.
    pub fn changes_in(&self, now: Timestamp) -> Option<Duration> {
        let (time, _) = self.later.as_deref().filter(|(time, _)| now < *time)?;
        time.duration_since(now).try_into().ok()
    }
}

impl MemberState {
    fn of(kind: &Kind, object: &Value, Verdict { status, cause, .. }: Verdict) -> Self {
        let from_cause =
            |kind| cause.iter().map(|it| Condition::new(kind, "True", &it.reason, &it.message)).collect();
        let conditions = match status {
            Status::Failed => from_cause(STALLED),
            // Config Connector never sets `Stalled`, so its own conditions are all that tells of an error.
            Status::InProgress | Status::Terminating if is_config_connector(&kind.group) => {
                match object["status"]["conditions"].as_array() {
                    Some(own) => own.iter().map(copy).collect(),
                    None => from_cause(RECONCILING),
                }
            }
            _ => Box::default(),
        };
        Self { status, conditions }
    }
}

/// A time that the server would refuse is left out, since it would fail the whole group's write.
fn copy(condition: &Value) -> Condition {
    let text = |field: &str| condition[field].as_str().unwrap_or_default();
    let time =
        text("lastTransitionTime").parse::<Timestamp>().ok().filter(|time| *time >= Timestamp::UNIX_EPOCH);
    Condition {
        last_transition_time: time.map(Into::into),
        ..Condition::new(text("type"), text("status"), text("reason"), text("message"))
    }
}
