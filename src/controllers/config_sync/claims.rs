//! Whose wish for an object saves it from being deleted.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use crate::api::config_sync::{SYSTEM_NAMESPACE, reconciler_name};
use crate::cluster::{Cluster, Error};
use crate::manifest::ObjectId;
use crate::sync::{HoldReason, Peers};

/// Each RSync, with the objects that it wants.
pub type Claims<'a> = HashMap<ObjectId, HashSet<&'a ObjectId>>;

/// A RepoSync must not keep alive what it may not write. Its rights may be on their way, so data is
/// still held. Only administrators make RootSyncs, whose roles are bound once they run.
pub async fn weigh(cluster: &Cluster, claims: Claims<'_>) -> Peers {
    let (mut peers, since) = (Peers::default(), Instant::now());
    for (claimant, ids) in claims {
        let account = reconciler_name(&claimant.namespace, &claimant.name);
        let (tenant, mut by_kind) = (cluster.as_service_account(SYSTEM_NAMESPACE, &account), HashMap::new());
        for id in ids {
            let kind = (&id.group, &id.kind);
            let may_take_all = match by_kind.get(&kind) {
                Some(known) => *known,
                None => {
                    claimant.kind == "RootSync" || may_patch(&tenant, id, "", since).await.unwrap_or(false)
                }
            };
            by_kind.insert(kind, may_take_all);
            // No answer must not lead to a delete.
            if may_take_all || may_patch(&tenant, id, &id.name, since).await.unwrap_or(true) {
                peers.wanted.insert(id.clone(), claimant.clone());
            } else {
                peers.in_doubt.insert(id.clone(), HoldReason::PeerLacksRights(claimant.clone()));
            }
        }
    }
    peers
}

/// Of the kind and namespace of `id`. An empty `name` stands for all.
async fn may_patch(tenant: &Cluster, id: &ObjectId, name: &str, since: Instant) -> Result<bool, Error> {
    let kind = tenant.discovery.find(&id.group, &id.kind, None, since).await?;
    tenant.client.may_patch(&kind, &kind.key(&id.namespace, name)).await
}
