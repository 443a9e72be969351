//! What one owner has chosen about how its objects are synced.

use std::time::Duration;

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
}
