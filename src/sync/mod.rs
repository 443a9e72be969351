//! Plan, apply, prune and wait for one owner's objects. Knows no CRD of ours: what marks an owner
//! and where its inventory is stored are arguments.

mod apply;
mod change;
mod check;
mod cleanup;
mod drift;
mod health;
mod ignore;
mod inventory;
mod item;
mod ledger;
mod migrate;
mod mutation;
mod order;
mod owner;
mod policy;
mod prerequisites;
mod preview;
mod progress;
mod prune;
mod recreate;
mod repair;
mod signals;
mod unknown_fields;
mod write;

use std::sync::Arc;

use futures::StreamExt;

pub use apply::{Applied, Journal, Stop};
pub use change::{Action, Change, Failure};
pub use cleanup::Cleanup;
pub use drift::Drift;
pub use health::{Health, Unhealthy, pods_of};
pub use ignore::IgnoreRules;
pub use inventory::Inventory;
pub use ledger::Ledger;
pub use mutation::Mutation;
pub use order::{Order, is_custom};
pub use owner::{Deletion, Dialect, Owner, Switches};
pub use policy::{DriftMode, Policy};
pub use prerequisites::Prerequisites;
pub use preview::Foreseen;
pub use progress::Progress;
pub use prune::{
    Dependencies, Held, HoldReason, Layering, Listed, Peers, PruneRules, Pruned, Setback, WaitReason,
};

use crate::cluster::Cluster;

/// Where, as whom and how one owner's objects are synced.
#[derive(Clone)]
pub struct Target<'a> {
    pub cluster: Cluster,
    /// Where owners are stored, if not in `cluster`.
    pub home: Option<Cluster>,
    pub owner: Owner,
    pub policy: Arc<Policy>,
    pub options: &'a Options,
}

/// What is the same for every owner.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Requests in flight for one owner.
    pub concurrency: usize,
    /// Where the controller itself runs.
    pub own_namespace: Option<String>,
    /// Groups and kinds that get a stage of their own, before the last.
    pub early_kinds: Vec<(String, String)>,
    /// Prefixes of further field managers whose fields are taken over.
    pub overridden_managers: Vec<String>,
    /// Holds no delete but of an object that asks for it.
    pub skips_holds: bool,
}

impl Target<'_> {
    /// Runs a bounded number of tasks at a time. The results keep the order of the items.
    fn concurrently<T: Send, F: Future<Output: Send> + Send>(
        &self,
        items: Vec<T>,
        mut task: impl FnMut(T) -> F + Send,
    ) -> impl Future<Output = Vec<F::Output>> + Send {
        let limit = self.options.concurrency.max(1);
        async move {
            let (mut running, mut results) = (futures::stream::FuturesUnordered::new(), Vec::new());
            for (index, item) in items.into_iter().enumerate() {
                if running.len() == limit {
                    results.extend(running.next().await);
                }
                let task = task(item);
                running.push(async move { (index, task.await) });
            }
            while let Some(result) = running.next().await {
                results.push(result);
            }
            results.sort_by_key(|(index, _)| *index);
            results.into_iter().map(|(_, result)| result).collect()
        }
    }
}
