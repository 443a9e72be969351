//! Kustomizations whose inventories list objects of ours, whatever their source.

use std::collections::BTreeMap;

use super::Survey;
use super::directory::{Link, Neighbour};
use super::upcoming::Stage;
use crate::cluster::Key;
use crate::controllers::kustomization::destination;
use crate::manifest::ObjectId;
use crate::sync::Inventory;

pub struct Rival {
    pub key: Key,
    /// It renders these, or may: it cannot be built. Sorted.
    pub wanted: Vec<ObjectId>,
    /// It only has yet to give these up.
    pub left: Vec<ObjectId>,
}

impl Survey<'_> {
    pub async fn rivals(&mut self, ours: &Inventory, is_asked: impl Fn(&Key) -> bool) -> Vec<Rival> {
        let (mut sharing, mut rivals) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for entry in ours.keys() {
            for key in self.live.all_with(Link::Lists(entry)) {
                if *key != *self.pass.key() && is_asked(&key) {
                    sharing.entry(Key::clone(&key)).or_default().extend(ObjectId::from_inventory_id(entry));
                }
            }
        }
        for (key, mut shared) in sharing {
            let Some(other) = self.live.get(&key) else { continue };
            if !self.applies_to_our_cluster(&key, &other.spec).await {
                continue;
            }
            shared.sort();
            let wanted = self.wanted_of(&key, &other, &shared).await;
            let wanted = self.within_its_rights(&key, &other, wanted).await;
            shared.retain(|id| wanted.binary_search(id).is_err());
            rivals.push(Rival { key, wanted, left: shared });
        }
        rivals
    }

    async fn wanted_of(&mut self, key: &Key, other: &Neighbour, shared: &[ObjectId]) -> Vec<ObjectId> {
        if other.is_being_deleted() || self.is_refused(key, &other.spec) {
            return Vec::new();
        }
        let build = self.build(key, &other.spec, &Stage::default()).await;
        shared.iter().filter(|id| build.as_ref().is_none_or(|build| build.contains(id))).cloned().collect()
    }

    /// A tenant may be able to write its own inventory. That must give it no say over others' objects.
    async fn within_its_rights(&self, key: &Key, other: &Neighbour, ids: Vec<ObjectId>) -> Vec<ObjectId> {
        let (spec, identity) = (&*other.spec, self.identity(key, &other.spec));
        let is_the_controller = identity.is_none() && spec.kube_config.is_none();
        if ids.is_empty() || is_the_controller || self.is_our_identity(key, spec, identity.as_ref()) {
            return ids;
        }
        let Ok(cluster) = destination::connect(self.controller, key, spec).await else { return ids };
        self.controller.as_identity(&cluster, key, spec).split_by_rights(ids).await.0
    }
}
