//! What is kept of a peer's build: hashes of its ids, and the objects that shape other builds. Two ids with
//! one hash could only keep an object from being deleted.

use std::hash::{BuildHasher, Hash};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use foldhash::quality::RandomState;
use serde::Deserialize;

use super::directory::Declared;
use crate::api::kustomization::KustomizationSpec;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::cluster::Key;
use crate::manifest::ObjectId;
use crate::render::Rendered;

/// A hash of the group, kind and name, and one of the namespace.
pub type HashedId = [u64; 2];

pub struct Outline {
    pub digest: String,
    /// Sorted.
    pub ids: Vec<HashedId>,
    pub children: Vec<(Key, Arc<KustomizationSpec>)>,
    /// Its ConfigMaps and Secrets, as JSON. Any may hold another's variables.
    pub holders: Vec<(HashedId, Bytes)>,
    /// A misspelt key may have emptied it.
    pub is_doubtful: bool,
}

impl Outline {
    pub fn of(build: &Rendered) -> Self {
        let mut ids = Vec::from_iter(build.objects.iter().map(|object| hashed(&object.id)));
        ids.sort_unstable();
        let children = build.objects.iter().filter(|object| object.id.is(KUSTOMIZE_GROUP, "Kustomization"));
        let children = children.filter_map(|child| {
            let Declared { spec } = Declared::deserialize(child.to_value()).ok()?;
            Some((Key::new(&child.id.namespace, &child.id.name), spec))
        });
        let is_doubtful = !build.root_lists_resources && !build.unknown_root_keys.is_empty();
        let holders = build.objects.iter().filter(|it| it.id.is("", "ConfigMap") || it.id.is("", "Secret"));
        let holders = holders.map(|holder| (hashed(&holder.id), holder.json.clone())).collect();
        Self { digest: build.digest.clone(), ids, children: children.collect(), holders, is_doubtful }
    }

    pub fn wants_the_same_as(&self, other: &Self) -> bool {
        (&self.ids, &self.children, self.is_doubtful) == (&other.ids, &other.children, other.is_doubtful)
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        !find(&self.ids, |it| it, id).is_empty()
    }
}

/// Those of the sorted manifests that stand for the object.
pub fn find<'a, T>(sorted: &'a [T], id_of: fn(&T) -> &HashedId, object: &ObjectId) -> &'a [T] {
    let (first, last) = spellings(object).into_inner();
    let from_first = &sorted[sorted.partition_point(|it| *id_of(it) < first)..];
    &from_first[..from_first.partition_point(|it| *id_of(it) <= last)]
}

/// A manifest may give a cluster-scoped object any namespace.
fn spellings(object: &ObjectId) -> RangeInclusive<HashedId> {
    let id @ [name, _] = hashed(object);
    if object.namespace.is_empty() { [name, 0]..=[name, u64::MAX] } else { id..=id }
}

pub fn hashed(ObjectId { group, kind, namespace, name }: &ObjectId) -> HashedId {
    [hash((group, kind, name)), hash(namespace)]
}

pub fn hash(value: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(value)
}
