//! Kustomizations whose inventories list objects of ours, whatever their source.

use tokio::time::Instant;

use super::directory::Neighbour;
use super::{Entries, Survey, parsed};
use crate::cluster::Key;
use crate::controllers::kustomization::destination;
use crate::manifest::ObjectId;
use crate::sync::Inventory;

pub struct Rival {
    pub key: Key,
    /// It renders these, or may: it cannot be built.
    pub wanted: Vec<ObjectId>,
    /// It only has yet to give these up.
    pub left: Vec<ObjectId>,
}

impl Survey<'_> {
    pub async fn rivals(&mut self, ours: &Inventory, is_asked: impl Fn(&Key) -> bool) -> Vec<Rival> {
        let (live, mut rivals) = (self.live.clone(), Vec::new());
        for key in live.sharing(ours).into_iter().filter(|key| key != self.pass.key() && is_asked(key)) {
            let Some(other) = live.get(&key) else { continue };
            if !self.applies_to_our_cluster(&key, other.spec()).await {
                continue;
            }
            let mut shared = other.inventory().unwrap_or_default();
            shared.retain(|id, _| ours.contains_key(id));
            let wanted = self.wanted_of(&key, other, Entries::of(parsed(&shared))).await;
            let wanted = self.within_its_rights(&key, other, wanted).await;
            let kept = Entries::of(wanted.iter().cloned());
            let left = parsed(&shared).filter(|id| !kept.ids.contains(id)).collect();
            rivals.push(Rival { key, wanted, left });
        }
        rivals
    }

    /// Sorted.
    async fn wanted_of(&mut self, key: &Key, other: &Neighbour, shared: Entries) -> Vec<ObjectId> {
        if other.is_being_deleted() || self.is_refused(key, other.spec()) {
            return Vec::new();
        }
        let mut wanted: Vec<_> = match self.build(key, other.spec()).await {
            Some(build) => {
                build.objects.iter().filter_map(|object| shared.find(&object.id)).cloned().collect()
            }
            None => shared.ids.into_iter().collect(),
        };
        wanted.sort();
        wanted
    }

    /// A tenant may be able to write its own inventory. That must give it no say over others' objects.
    async fn within_its_rights(&self, key: &Key, other: &Neighbour, ids: Vec<ObjectId>) -> Vec<ObjectId> {
        let (spec, identity) = (other.spec(), self.identity(key, other.spec()));
        let is_the_controller = identity.is_none() && spec.kube_config.is_none();
        if ids.is_empty() || is_the_controller || self.is_our_identity(key, spec, identity.as_ref()) {
            return ids;
        }
        let Ok(cluster) = destination::connect(self.controller, key, spec).await else { return ids };
        let (cluster, since, mut allowed) =
            (self.controller.as_identity(&cluster, key, spec), Instant::now(), Vec::new());
        for id in ids {
            let review = async {
                let kind = cluster.discovery.find(&id.group, &id.kind, None, since).await?;
                cluster.client.may_patch(&kind, &kind.key(&id.namespace, &id.name)).await
            };
            // No answer must not lead to a delete.
            if review.await.unwrap_or_else(|error| !error.has_code(401)) {
                allowed.push(id);
            }
        }
        allowed
    }
}
