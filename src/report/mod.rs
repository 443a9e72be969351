//! What is going on in a cluster, and what a change would do to it, as data for the terminal and the page.
//!
//! It reads only what Flux and Config Sync store too, and its client cannot write.

pub mod changes;
pub mod diff;
mod events;
mod hold;
mod origin;
mod overview;
mod reader;
pub mod text;
mod tree;
mod unit;
mod why;

pub use events::Event;
pub use hold::Hold;
pub use origin::Origin;
pub use overview::{Live, Overview};
pub use reader::Reader;
pub use tree::{Depth, Node};
pub use unit::{Role, State, Unit};
pub use why::{Explanation, Step};

use serde::Serialize;

use crate::api::kustomization::Snapshot;
use crate::cluster;
use crate::manifest::ObjectId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("cannot read {0}: {1}")]
    Unreadable(String, cluster::Error),
    #[error("{0} is not a NAME, KIND/NAME or KIND/NAMESPACE/NAME")]
    InvalidName(String),
    #[error("the cluster has no kind {0:?}")]
    UnknownKind(String),
    #[error("{name} was not found in {place}")]
    NotFound { name: String, place: String },
    #[error("{name} could be any of these, so name one in full: {candidates}")]
    Ambiguous { name: String, candidates: String },
}

/// All that is known of one unit.
#[derive(Serialize)]
pub struct Details {
    pub unit: Unit,
    pub why: Explanation,
    pub tree: Node,
    pub history: Vec<Snapshot>,
    pub events: Vec<Event>,
    /// Why events are missing.
    pub problem: Option<String>,
}

impl Reader {
    pub async fn details(&self, id: &ObjectId, depth: Depth) -> Result<Details, Error> {
        let object = self.existing(id).await?;
        let (tree, events) = futures::join!(self.tree(id, &object, depth), self.events(id));
        let unit = Unit::of(id.clone(), &object);
        Ok(Details {
            why: self.explain_unit(unit.clone(), Some(&tree)).await,
            unit,
            tree,
            history: serde::Deserialize::deserialize(&object["status"]["history"]).unwrap_or_default(),
            problem: events.as_ref().err().map(Error::to_string),
            events: events.unwrap_or_default(),
        })
    }
}

/// The empty string for anything else.
fn string(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
