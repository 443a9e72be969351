//! Every Kustomization, as far as it matters to the others. A look costs only what has changed since the last.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::Deserialize;

use super::outline::hash;
use crate::api::kustomization::{KustomizationSpec, KustomizationStatus};
use crate::api::names::{CLUSTER, OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL};
use crate::cluster::{Key, Watch, Whole};
use crate::controllers::kustomization::dependencies;

#[derive(Default)]
pub struct Directory(Mutex<Register>);

#[derive(Default)]
struct Register {
    watch: Weak<Watch<Whole>>,
    changed: Arc<Mutex<HashSet<Key>>>,
    edition: u64,
    /// Each with the hashes of its links, sorted.
    all: BTreeMap<Arc<Key>, (Arc<Neighbour>, Vec<u64>)>,
    links: BTreeSet<(u64, Arc<Key>)>,
}

#[derive(Hash)]
pub enum Link<'a> {
    /// Its inventory has this id.
    Lists(&'a str),
    DependsOn(&'a Key),
}

#[derive(Deserialize)]
pub struct Declared {
    pub spec: Arc<KustomizationSpec>,
}

/// What an ordinary run leaves as it is.
#[derive(PartialEq)]
pub struct Neighbour {
    pub spec: Arc<KustomizationSpec>,
    /// The one that its labels name. Anyone can write those.
    pub parent: Option<Key>,
    pub deleted_at: Option<String>,
    /// The one that its inventory describes, if it has recorded that.
    pub cluster: Option<String>,
    pub has_inventory: bool,
    /// A hash of the Kustomizations in its inventory.
    children: u64,
}

impl Directory {
    /// False while their watch is down.
    pub fn catch_up(&self, watch: &Arc<Watch<Whole>>) -> bool {
        let mut register = self.0.lock();
        if !register.watch.ptr_eq(&Arc::downgrade(watch)) {
            let edition = register.edition + 1;
            *register = Register { watch: Arc::downgrade(watch), edition, ..Register::default() };
            let changed = register.changed.clone();
            watch.listen_while_it_runs(Arc::new(move |key: &Key, _, _| {
                changed.lock().insert(key.clone());
            }));
        }
        if !watch.is_up() {
            return false;
        }
        let changed = std::mem::take(&mut *register.changed.lock());
        for key in changed {
            let decoded = watch.last_shown(&key).and_then(|object| decode(&key, &object));
            register.replace(key, decoded);
        }
        true
    }

    /// Grows whenever a [`Neighbour`] comes, goes or changes.
    pub fn edition(&self) -> u64 {
        self.0.lock().edition
    }

    /// `None` also for one that cannot be decoded.
    pub fn get(&self, key: &Key) -> Option<Arc<Neighbour>> {
        self.0.lock().all.get(key).map(|(neighbour, _)| neighbour.clone())
    }

    pub fn all(&self) -> Vec<(Arc<Key>, Arc<Neighbour>)> {
        self.0.lock().all.iter().map(|(key, (neighbour, _))| (key.clone(), neighbour.clone())).collect()
    }

    pub fn has(&self, key: &Key, link: Link<'_>) -> bool {
        self.0.lock().all.get(key).is_some_and(|(_, links)| links.binary_search(&hash(link)).is_ok())
    }

    /// Sorted.
    pub fn all_with(&self, link: Link<'_>) -> Vec<Arc<Key>> {
        let (wanted, register) = (hash(link), self.0.lock());
        let from_first = register.links.range((wanted, Arc::new(Key::new("", "")))..);
        from_first.take_while(|(link, _)| *link == wanted).map(|(_, key)| key.clone()).collect()
    }
}

impl Register {
    fn replace(&mut self, key: Key, new: Option<(Neighbour, Vec<u64>)>) {
        let (key, old) = match self.all.remove_entry(&key) {
            Some((key, (neighbour, links))) => {
                for link in links {
                    self.links.remove(&(link, key.clone()));
                }
                (key, Some(neighbour))
            }
            None => (Arc::new(key), None),
        };
        let is_same = old.as_deref() == new.as_ref().map(|(neighbour, _)| neighbour);
        self.edition += u64::from(!is_same);
        if let Some((neighbour, links)) = new {
            self.links.extend(links.iter().map(|link| (*link, key.clone())));
            self.all.insert(key, (old.filter(|_| is_same).unwrap_or_else(|| neighbour.into()), links));
        }
    }
}

fn decode(key: &Key, object: &Whole) -> Option<(Neighbour, Vec<u64>)> {
    let (Declared { spec }, metadata) = (object.decode().ok()?, &object.metadata);
    let inventory = object.status::<KustomizationStatus>().ok().and_then(|status| status.inventory);
    let ids = inventory.iter().flat_map(|inventory| &inventory.entries).map(|entry| &*entry.id);
    let mut links = Vec::from_iter(ids.clone().map(|id| hash(Link::Lists(id))));
    links.extend(dependencies::keys(key, &spec.depends_on).iter().map(|it| hash(Link::DependsOn(it))));
    links.sort_unstable();
    let [namespace, name] = [OWNER_NAMESPACE_LABEL, OWNER_NAME_LABEL].map(|label| metadata.labels.get(label));
    let neighbour = Neighbour {
        spec,
        parent: namespace.zip(name).map(|(namespace, name)| Key::new(namespace, name)),
        deleted_at: metadata.deletion_timestamp.clone(),
        cluster: metadata.annotations.get(CLUSTER).cloned(),
        has_inventory: inventory.is_some(),
        children: hash(BTreeSet::from_iter(ids.filter(|id| id.ends_with("_Kustomization")))),
    };
    Some((neighbour, links))
}

impl Neighbour {
    pub fn is_being_deleted(&self) -> bool {
        self.deleted_at.is_some()
    }
}
