//! What the driver reads of Kustomizations and of their objects.

use lockstep::api::conditions::{Conditions, READY};
use serde::Deserialize;

use crate::common::observer::{self, Named};

pub type Observer = observer::Observer<Observed>;

#[derive(Clone, Deserialize)]
pub struct Observed {
    pub metadata: Metadata,
    #[serde(default)]
    pub status: Status,
}

#[derive(Clone, Deserialize)]
pub struct Metadata {
    name: String,
    pub uid: String,
    pub generation: Option<i64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: Option<i64>,
    pub last_applied_revision: String,
    pub conditions: Conditions,
}

impl Observed {
    pub fn has_applied(&self, revision: &str) -> bool {
        self.status.last_applied_revision == revision
            && self.status.observed_generation == self.metadata.generation
    }

    pub fn is_ready_at(&self, revision: &str) -> bool {
        self.has_applied(revision) && self.status.conditions.is_true(READY)
    }
}

impl Named for Observed {
    fn name(&self) -> &str {
        &self.metadata.name
    }
}
