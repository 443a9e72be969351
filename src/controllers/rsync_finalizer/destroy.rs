//! One attempt at deleting an RSync's objects. All that it needs is in the API objects, so it can be
//! cut short anywhere.

use std::collections::HashSet;
use std::time::Duration;

use super::RSyncFinalizer;
use crate::cluster::Propagation;
use crate::controllers::config_sync::dialect::inventory_id;
use crate::controllers::config_sync::inventory::{DELETE, Entry, StoredInventory, actuations};
use crate::controllers::config_sync::other_family::kustomizations_listing;
use crate::controllers::config_sync::{self, Error, RSync, claims, conditions, dependencies};
use crate::manager::Pass;
use crate::sync::{Layering, Ledger, PruneRules};

/// How far an attempt got.
#[derive(Default)]
pub struct Progress {
    pub errors: Vec<String>,
    /// Objects are on their way out.
    pub is_waiting: bool,
    /// Another owner has yet to empty a Namespace or CRD. Its going wakes the run.
    pub awaits_others: bool,
}

impl<K: RSync> RSyncFinalizer<K> {
    pub(super) async fn destroy(
        &self,
        pass: &Pass<K>,
        ledger: &mut Ledger,
        timeout: Duration,
    ) -> Result<Progress, Error> {
        let (client, key) = (&self.cluster.client, pass.key());
        let Some(mut stored) = StoredInventory::read(&self.cluster, key).await? else {
            return Ok(Progress::default());
        };
        let target = config_sync::target(&self.cluster, pass, Default::default(), &self.options);
        let listed = stored.members();
        let mut peers =
            claims::weigh(&self.cluster, self.syncers.directory.claims(&target.owner.id, &listed)).await;
        peers.listed = kustomizations_listing(&self.cluster, &self.default_service_account, &listed).await?;
        let (members, outsiders) = config_sync::split_by_reach(&self.cluster, pass, listed).await?;
        let rules = PruneRules {
            propagation: Propagation::Foreground,
            layering: Some(Layering { read_dependencies: dependencies::read, timeout }),
            peers: Some(&peers),
            ..PruneRules::default()
        };
        let pruned = ledger.prune(&target, &members, rules).await;
        config_sync::log_changes(&pruned.changes);
        // What a kept object needs leaves the inventory with it, or a later attempt would delete that.
        let held = pruned.held.iter().flat_map(|held| &held.objects).map(|(id, why)| (id, why.to_string()));
        let left = Vec::from_iter(
            held.chain(pruned.moving.iter().map(|(id, to)| (id, format!("{to} declares it")))),
        );
        config_sync::warn_left_behind(pass, left.iter().map(|(id, why)| format!("{id}: {why}")), &outsiders);
        let (left, actuations): (HashSet<_>, _) =
            (left.iter().map(|(id, _)| *id).collect(), actuations(&pruned));
        let survivors = (stored.members().into_iter())
            .filter(|id| pruned.survivors.contains_key(&inventory_id(id)) && !left.contains(id))
            .map(|id| Entry::new(id.clone(), DELETE, actuations.get(&id).unwrap_or(&"Pending")));
        match &Vec::from_iter(survivors)[..] {
            [] => stored.delete(client, key).await?,
            survivors => stored.store(client, key, survivors).await?,
        }
        if !pruned.moving.is_empty() {
            self.syncers.directory.wake_waiting(&target.owner.id);
        }
        Ok(Progress {
            errors: pruned.setbacks.iter().map(conditions::describe).collect(),
            is_waiting: !pruned.terminating.is_empty(),
            awaits_others: !pruned.waiting.is_empty(),
        })
    }
}
