//! Every Kustomization, decoded once for each of its versions however many others ask.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::api::kustomization::{KustomizationSpec, KustomizationStatus};
use crate::api::names::{OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL};
use crate::cluster::{Key, Whole};
use crate::controllers::kustomization::Pass;
use crate::controllers::kustomization::dialect::stored_inventory;
use crate::sync::Inventory;

#[derive(Default)]
pub struct Directory {
    hasher: RandomState,
    decoded: Mutex<HashMap<Key, Arc<Decoded>>>,
}

#[derive(Deserialize)]
pub struct Declared {
    pub spec: KustomizationSpec,
}

pub struct Decoded {
    version: String,
    pub spec: KustomizationSpec,
    /// Of the inventory's ids, sorted.
    hashes: Vec<u64>,
}

pub struct Neighbour {
    pub object: Arc<Whole>,
    decoded: Arc<Decoded>,
}

pub struct Neighbours<'a> {
    pub all: BTreeMap<Key, Neighbour>,
    hasher: &'a RandomState,
}

impl Directory {
    /// `None` while their watch is down. Leaves out those that cannot be decoded.
    pub fn read(&self, pass: &Pass) -> Option<Neighbours<'_>> {
        let (objects, mut known) = (pass.siblings().all()?, self.decoded.lock());
        known.retain(|key, it| {
            objects.get(key).is_some_and(|now| now.metadata.resource_version == it.version)
        });
        let all = objects.into_iter().filter_map(|(key, object)| {
            if !known.contains_key(&key) {
                known.insert(key.clone(), self.decode(&object)?.into());
            }
            let decoded = known[&key].clone();
            Some((key, Neighbour { object, decoded }))
        });
        Some(Neighbours { all: all.collect(), hasher: &self.hasher })
    }

    fn decode(&self, object: &Whole) -> Option<Decoded> {
        let ids = stored(object).unwrap_or_default().into_keys();
        let mut hashes = Vec::from_iter(ids.map(|id| self.hasher.hash_one(id)));
        hashes.sort_unstable();
        let Declared { spec } = object.decode().ok()?;
        Some(Decoded { version: object.metadata.resource_version.clone(), spec, hashes })
    }
}

impl Neighbours<'_> {
    pub fn get(&self, key: &Key) -> Option<&Neighbour> {
        self.all.get(key)
    }

    pub fn lists(&self, neighbour: &Neighbour, inventory_id: &str) -> bool {
        neighbour.decoded.hashes.binary_search(&self.hasher.hash_one(inventory_id)).is_ok()
    }

    /// Those whose inventories share an entry with this one.
    pub fn sharing(&self, inventory: &Inventory) -> Vec<Key> {
        let hashes: HashSet<_> = inventory.keys().map(|id| self.hasher.hash_one(id)).collect();
        let sharing =
            self.all.iter().filter(|(_, it)| it.decoded.hashes.iter().any(|hash| hashes.contains(hash)));
        sharing.map(|(key, _)| key.clone()).collect()
    }
}

impl Neighbour {
    pub fn spec(&self) -> &KustomizationSpec {
        &self.decoded.spec
    }

    pub fn is_being_deleted(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    /// The one that its labels name. Anyone can write those.
    pub fn parent(&self) -> Option<Key> {
        let label = |key| self.object.metadata.labels.get(key);
        Some(Key::new(label(OWNER_NAMESPACE_LABEL)?, label(OWNER_NAME_LABEL)?))
    }

    /// `None` if it has never stored one.
    pub fn inventory(&self) -> Option<Inventory> {
        stored(&self.object)
    }
}

fn stored(object: &Whole) -> Option<Inventory> {
    let status = object.status::<KustomizationStatus>().ok().filter(|status| status.inventory.is_some())?;
    Some(stored_inventory(&status))
}
