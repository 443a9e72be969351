//! One attempt at deleting an RSync's objects. All that it needs is in the API objects, so it can be
//! cut short anywhere.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::dialect::{CONFIG_SYNC, inventory_id};
use super::inventory::StoredInventory;
use super::{Error, RSync, RSyncFinalizer, conditions, dependencies};
use crate::api::config_sync::{SYSTEM_NAMESPACE, reconciler_name};
use crate::api::resource_group::{MemberReference, ResourceGroup};
use crate::cluster::{self, Kind, Propagation};
use crate::manager::{Event, Pass};
use crate::manifest::ObjectId;
use crate::sync::{Change, Inventory, Layering, Ledger, Owner, PruneRules, Target};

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
        let Some(stored) = StoredInventory::read(&self.cluster, pass.key()).await? else {
            return Ok(Progress::default());
        };
        let target = self.target(pass);
        let (members, outsiders) = self.split_by_reach(pass, &target.owner.id, stored.members()).await?;
        let layering = Some(Layering { read_dependencies: dependencies::read, timeout });
        let rules = PruneRules { propagation: Propagation::Foreground, layering, ..PruneRules::default() };
        let mut pruned = ledger.prune(&target, &members, rules).await;
        if !pruned.changes.is_empty() {
            let changes = Vec::from_iter(pruned.changes.iter().map(Change::to_string)).join("\n");
            tracing::info!(changes, "Changed the cluster");
        }
        // What a kept object needs leaves the inventory with it, or a later attempt would delete that.
        let held = pruned.held.take().map(|held| held.objects).unwrap_or_default();
        let left: HashSet<_> = held.iter().map(|(id, _)| inventory_id(id)).collect();
        pruned.survivors.retain(|id, _| !left.contains(id));
        let outside =
            outsiders.iter().map(|id| format!("{id}: it is outside namespace {}", pass.key().namespace));
        warn_left_behind(pass, held.iter().map(|(id, reason)| format!("{id}: {reason}")).chain(outside));
        stored.reduce_to(&self.cluster.client, pass.key(), &stored.survivors(&pruned)).await?;
        Ok(Progress {
            errors: pruned.setbacks.iter().map(conditions::describe).collect(),
            is_waiting: !pruned.terminating.is_empty(),
            awaits_others: !pruned.waiting.is_empty(),
        })
    }

    /// A tenant can edit its inventory, so the controller's own rights would let it delete anything.
    fn target(&self, pass: &Pass<K>) -> Target<'_> {
        let key = pass.key();
        let cluster = if K::has_own_identity(&pass.spec) {
            self.cluster.as_service_account(SYSTEM_NAMESPACE, &reconciler_name(&key.namespace, &key.name))
        } else {
            self.cluster.clone()
        };
        let owner = Owner { dialect: &CONFIG_SYNC, id: pass.siblings().kind().id(key) };
        Target { cluster, owner, home: None, policy: Default::default(), options: &self.options }
    }

    /// The members to delete, and those that a RepoSync may not touch whatever its rights. The RSync
    /// and its inventory are in neither: they go last.
    async fn split_by_reach(
        &self,
        pass: &Pass<K>,
        own_id: &ObjectId,
        members: &[MemberReference],
    ) -> Result<(Inventory, Vec<ObjectId>), cluster::Error> {
        let (since, group_id) = (Instant::now(), Kind::namespaced::<ResourceGroup>().id(pass.key()));
        let (mut within, mut outside, mut is_namespaced) = (Inventory::new(), Vec::new(), HashMap::new());
        for member in members {
            let (id, kind) = (member.id(), (&member.group, &member.kind));
            let is_local = id.namespace == own_id.namespace;
            // The server ignores the namespace of a cluster-scoped object.
            if !K::IS_ROOT && is_local && !is_namespaced.contains_key(&kind) {
                let scope = match self.cluster.discovery.find(&id.group, &id.kind, None, since).await {
                    Ok(served) => served.namespaced,
                    // Reading the member will tell whether it is gone.
                    Err(cluster::Error::NotServed { .. } | cluster::Error::GroupUnavailable(_)) => true,
                    Err(error) => return Err(error),
                };
                is_namespaced.insert(kind, scope);
            }
            if !(K::IS_ROOT || is_local && is_namespaced[&kind]) {
                outside.push(id);
            } else if id != *own_id && id != group_id {
                within.insert(inventory_id(&id), String::new());
            }
        }
        Ok((within, outside))
    }
}

pub fn warn_left_behind<K: RSync>(pass: &Pass<K>, lines: impl IntoIterator<Item = String>) {
    let lines = Vec::from_iter(lines);
    if !lines.is_empty() {
        let message = format!("Not deleted:\n{}", lines.join("\n"));
        tracing::warn!("{message}");
        pass.emit(Event::error("LeftBehind", message));
    }
}
