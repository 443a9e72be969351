//! Parsed files that outlive a build.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::documents::Documents;
use crate::manifest::{ContentHash, yaml};

type Key = (ContentHash, yaml::Limits);

/// Parsed resource files by content hash. A hit still asks the tree for that hash.
#[derive(Debug)]
pub struct ParseCache {
    capacity: usize,
    generations: Mutex<Generations>,
}

/// A file that is used moves to `young`. When that is half the capacity, `old` is dropped.
#[derive(Debug, Default)]
struct Generations {
    young: HashMap<Key, Arc<Documents>>,
    young_bytes: usize,
    old: HashMap<Key, Arc<Documents>>,
}

impl Generations {
    fn age(&mut self) {
        (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
    }
}

impl ParseCache {
    /// Keeps recently used files whose text adds up to at most `capacity` bytes. Their trees take
    /// about three times as much memory.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, generations: Mutex::default() }
    }

    /// Drops the files that no build has used since the previous call.
    pub fn forget_unused(&self) {
        self.generations.lock().age();
    }

    pub(super) fn get(&self, key: &Key) -> Option<Arc<Documents>> {
        let mut generations = self.generations.lock();
        if let Some(documents) = generations.young.get(key) {
            return Some(documents.clone());
        }
        let documents = generations.old.remove(key)?;
        drop(generations);
        self.insert(*key, &documents);
        Some(documents)
    }

    pub(super) fn insert(&self, key: Key, documents: &Arc<Documents>) {
        let (bytes, room) = (documents.bytes + size_of::<Key>(), self.capacity / 2);
        if bytes > room {
            return;
        }
        let mut generations = self.generations.lock();
        if generations.young_bytes + bytes > room {
            generations.age();
        }
        generations.young_bytes += bytes;
        generations.young.insert(key, documents.clone());
    }
}
