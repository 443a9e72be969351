//! What one owner has chosen about how its objects are synced.

use std::time::Duration;

use serde_json::Value;

use super::IgnoreRules;
use crate::health::CustomRules;

#[derive(Debug, Default)]
pub struct Policy {
    /// Whether to recreate objects whose immutable fields change.
    pub force: bool,
    /// Whether to apply the objects that pass their dry-run when others do not.
    pub is_partial: bool,
    pub drift: DriftMode,
    /// The longest that back-off may delay a repair.
    pub longest_repair_delay: Duration,
    pub ignore: IgnoreRules,
    pub health: CustomRules,
    /// If set, each object waits this long for its own dependencies, and none waits for a whole stage.
    pub dependency_timeout: Option<Duration>,
    /// Whether an object that names another owner is left with that, unless it is inherited.
    pub defers_to_owners: bool,
    /// Annotations that every write sets. That they are out of date is no reason for one.
    pub stamps: Vec<(&'static str, String)>,
}

impl Policy {
    pub(super) fn stamp(&self, object: &mut Value) {
        for (key, value) in &self.stamps {
            object["metadata"]["annotations"][key] = value.as_str().into();
        }
    }

    /// Gives an object the stamps that the live one has.
    pub(super) fn hide_stamps(&self, object: &mut Value, live: &Value) {
        for (key, _) in &self.stamps {
            if let Some(old) = live["metadata"]["annotations"][key].as_str() {
                object["metadata"]["annotations"][key] = old.into();
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum DriftMode {
    /// At once
    #[default]
    Repair,
    /// At the next scheduled run, as Flux does
    Interval,
    /// Only when the object changes in the source. Until then a condition lists it
    Report,
    /// At once, even a change of scale or the deletion of what holds data, as Config Sync does.
    #[value(skip)]
    Strict,
}
