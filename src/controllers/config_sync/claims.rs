//! Whose wish for an object saves it from being deleted.

use std::collections::{HashMap, HashSet};

use crate::api::config_sync::{SYSTEM_NAMESPACE, reconciler_name};
use crate::cluster::Cluster;
use crate::manifest::ObjectId;
use crate::sync::{HoldReason, Peers};

/// Each RSync, with the objects that it wants.
pub type Claims<'a> = HashMap<ObjectId, HashSet<&'a ObjectId>>;

/// A RepoSync must not keep alive what it may not write. Its rights may be on their way, so data is
/// still held. Only administrators make RootSyncs, whose roles are bound once they run.
pub async fn weigh(cluster: &Cluster, claims: Claims<'_>) -> Peers {
    let mut peers = Peers::default();
    for (claimant, ids) in claims {
        let ids = Vec::from_iter(ids.into_iter().cloned());
        let (allowed, refused) = split_by_rights(cluster, &claimant, ids).await;
        peers.wanted.extend(allowed.into_iter().map(|id| (id, claimant.clone())));
        peers
            .in_doubt
            .extend(refused.into_iter().map(|id| (id, HoldReason::PeerLacksRights(claimant.clone()))));
    }
    peers
}

pub(super) async fn split_by_rights(
    cluster: &Cluster,
    rsync: &ObjectId,
    ids: Vec<ObjectId>,
) -> (Vec<ObjectId>, Vec<ObjectId>) {
    if rsync.kind == "RootSync" {
        return (ids, Vec::new());
    }
    let account = reconciler_name(&rsync.namespace, &rsync.name);
    cluster.as_service_account(SYSTEM_NAMESPACE, &account).split_by_rights(ids).await
}
