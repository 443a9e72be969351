//! What the inventories of Kustomizations mean for an RSync's deletes, and the reverse. The other family may
//! be run by another process, so the server is asked. One that is not installed, or that we may not read,
//! lists nothing. Any other failure stops the delete.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::dialect::owning_inventory;
use super::{Peer, claims, kind_in};
use crate::api::config_sync::INVENTORY_ID_LABEL;
use crate::api::kustomization::{Inventory, Kustomization};
use crate::api::names::CLUSTER;
use crate::api::resource_group::{MemberReference, ResourceGroup, ResourceGroupSpec};
use crate::cluster::{Cluster, Error, Key, Kind, LOCAL};
use crate::controllers::kustomization::grants_access;
use crate::manifest::ObjectId;
use crate::sync::Listed;

/// The parts of a Kustomization that matter here.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lister {
    metadata: ListerMetadata,
    spec: ListerSpec,
    status: ListerStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListerMetadata {
    namespace: String,
    name: String,
    deletion_timestamp: Option<String>,
    annotations: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListerSpec {
    kube_config: Option<Value>,
    service_account_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListerStatus {
    inventory: Inventory,
}

/// `default_account` is what a Kustomization acts as if it names no ServiceAccount.
pub async fn kustomizations_listing(
    cluster: &Cluster,
    default_account: &str,
    ids: &[ObjectId],
) -> Result<Listed, Error> {
    let (kind, mut listed) = (Kind::namespaced::<Kustomization>(), Listed::new());
    let by_entry: HashMap<_, _> = ids.iter().map(|id| (id.to_inventory_id(), id)).collect();
    for Lister { metadata, spec, status } in or_nothing(cluster.client.list(&kind, "", "").await)? {
        let is_local =
            spec.kube_config.is_none() && metadata.annotations.get(CLUSTER).is_none_or(|it| it == LOCAL);
        if !is_local || metadata.deletion_timestamp.is_some() {
            continue;
        }
        let shared = status.inventory.entries.iter().filter_map(|entry| by_entry.get(&entry.id).copied());
        let mut shared = Vec::from_iter(shared.cloned());
        // A tenant may be able to write its own inventory.
        if let Some(account) = [&*spec.service_account_name, default_account].iter().find(|it| !it.is_empty())
        {
            shared.retain(|id| !grants_access(id));
            shared = cluster.as_service_account(&metadata.namespace, account).split_by_rights(shared).await.0;
        }
        note(&mut listed, shared, &kind.id(&Key::new(&metadata.namespace, &metadata.name)));
    }
    Ok(listed)
}

/// The members of each RSync's inventory, by cluster and then by UID and generation. When thousands of
/// Kustomizations prune, each only has the server confirm that those are current.
#[derive(Default)]
pub struct Inventories(Mutex<HashMap<String, MembersByVersion>>);

type MembersByVersion = HashMap<String, Arc<HashSet<ObjectId>>>;

/// Without its status. A tenant could write one that cannot be decoded, and so stop everybody's deletes.
#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    spec: ResourceGroupSpec,
}

impl Inventories {
    pub async fn listing(&self, cluster: &Cluster, ids: &[ObjectId]) -> Result<Listed, Error> {
        let mut listed = Listed::new();
        for (key, members) in self.read(cluster).await? {
            let mut shared = Vec::from_iter(ids.iter().filter(|id| members.contains(id)).cloned());
            if shared.is_empty() {
                continue;
            }
            let kind = kind_in(&key.namespace);
            let rsync = or_nothing(cluster.client.get::<Value>(&kind, &key).await)?;
            let Some(peer) = rsync.and_then(|rsync| Peer::of(&kind.name, &rsync)) else { continue };
            shared.retain(|id| peer.may_keep(id));
            note(&mut listed, claims::split_by_rights(cluster, &peer.id, shared).await.0, &peer.id);
        }
        Ok(listed)
    }

    async fn read(&self, cluster: &Cluster) -> Result<Vec<(Key, Arc<HashSet<ObjectId>>)>, Error> {
        let (client, kind) = (&cluster.client, Kind::namespaced::<ResourceGroup>());
        let groups = or_nothing(client.list_metadata(&kind, "").await)?;
        let known = self.0.lock().get(cluster.address()).cloned().unwrap_or_default();
        let (mut current, mut read) = (MembersByVersion::new(), Vec::new());
        for group in &groups {
            let metadata = &group["metadata"];
            let [namespace, name] = ["namespace", "name"].map(|it| metadata[it].as_str().unwrap_or_default());
            if metadata["labels"][INVENTORY_ID_LABEL] != owning_inventory(namespace, name) {
                continue;
            }
            let (key, version) =
                (Key::new(namespace, name), format!("{} {}", metadata["uid"], metadata["generation"]));
            let members = match known.get(&version) {
                Some(members) => members.clone(),
                None => match or_nothing(client.get::<Group>(&kind, &key).await)? {
                    Some(Group { spec }) => {
                        Arc::new(spec.resources.iter().map(MemberReference::id).collect())
                    }
                    None => continue,
                },
            };
            current.insert(version, members.clone());
            read.push((key, members));
        }
        if !(current.is_empty() && known.is_empty()) {
            self.0.lock().insert(cluster.address().into(), current);
        }
        Ok(read)
    }
}

fn or_nothing<T: Default>(answer: Result<T, Error>) -> Result<T, Error> {
    match answer {
        Err(error) if error.is_unserved_path() || error.is_forbidden() => Ok(T::default()),
        answer => answer,
    }
}

fn note(listed: &mut Listed, ids: Vec<ObjectId>, owner: &ObjectId) {
    ids.into_iter().for_each(|id| listed.entry(id).or_default().push(owner.clone()));
}
