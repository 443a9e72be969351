//! The objects that an owner may delete.

use indexmap::IndexMap;

/// API versions by inventory id, in stored order. Ids stay text, so one that cannot be parsed is
/// kept as it is.
pub type Inventory = IndexMap<String, String>;
