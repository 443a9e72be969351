//! What a set of relatives want, indexed by object. Runs that would gather the same family share one, so a
//! commit that makes every Kustomization prune visits each once, not once for each of the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::builds::FRESH_FOR;
use super::directory::Link;
use super::outline::{self, HashedId, Outline};
use super::relatives::{self, Relative, Standpoint, Wish};
use super::upcoming::Stage;
use super::{Holder, Survey, grants_access};
use crate::api::Artifact;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::cluster::Key;
use crate::controllers::kustomization::source;
use crate::manifest::ObjectId;
use crate::sync::{Inventory, Peers};

/// Each run reads a family's ConfigMaps and Secrets of variables again, unless there are more than this.
const MOST_HOLDERS_CHECKED: usize = 8;
/// Runs may be at several commits, and have several parents.
const KEPT_FOR_EACH_VIEW: usize = 4;

/// By sources and cluster. Each list is locked while a family is gathered for it.
#[derive(Default)]
pub struct Families(Mutex<HashMap<(Vec<source::Name>, String), Shelf>>);

type Shelf = Arc<tokio::sync::Mutex<Vec<Kept>>>;

/// A family, and what it was gathered from.
struct Kept {
    family: Arc<Family>,
    parent: Option<Key>,
    edition: u64,
    artifacts: HashMap<source::Name, Option<Arc<Artifact>>>,
    variables: HashMap<Holder, Option<String>>,
    expiry: Instant,
}

#[derive(Default)]
pub struct Family {
    /// Sorted once it is gathered.
    pub members: IndexMap<Key, Relative>,
    /// The Kustomizations that a build holds.
    pub rendered: HashSet<Key>,
    /// The parents whose children would have gathered another family, as they have a sibling of another source.
    pub parents_that_count: HashSet<Arc<Key>>,
    /// The family again, after each change of variables that is yet to be applied. Any may come to pass.
    pub later_stages: Vec<Family>,
    /// The members that may want anything.
    failing: BTreeSet<Key>,
    first_close_and_failing: Option<Key>,
    /// Sorted, each with the position of the member that renders it.
    wanted: Vec<(HashedId, usize)>,
}

impl Families {
    fn shelf(&self, sources: &[source::Name], address: &str) -> Shelf {
        self.0.lock().entry((sources.to_vec(), address.to_owned())).or_default().clone()
    }

    pub(super) fn forget_unused(&self) {
        let now = Instant::now();
        let is_of_use = |shelf: &Shelf| shelf.try_lock().is_ok_and(|it| it.iter().any(|it| now < it.expiry));
        self.0.lock().retain(|_, shelf| Arc::strong_count(shelf) > 1 || is_of_use(shelf));
    }
}

impl Family {
    /// `is_leaving` tells the members that nothing is moving to.
    pub fn indexed(mut self, is_leaving: impl Fn(&Self, &Key) -> bool) -> Self {
        self.members.sort_unstable_keys();
        for (position, (key, member)) in self.members.iter().enumerate() {
            match &member.wish {
                _ if !member.is_for_our_cluster => {}
                Wish::Build(outline) => self.wanted.extend(outline.ids.iter().map(|id| (*id, position))),
                Wish::Failed | Wish::Unknown if !is_leaving(&self, key) => {
                    self.failing.insert(key.clone());
                }
                Wish::Failed | Wish::Unknown | Wish::Stored => {}
            }
        }
        self.wanted.sort_unstable();
        self.first_close_and_failing = self.failing.iter().find(|key| self.members[*key].is_close).cloned();
        self
    }

    fn stages(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.later_stages)
    }

    /// An ancestor that cannot be built may be about to create an object's next owner.
    fn failing_for(&self, lineage: &[Key]) -> Option<&Key> {
        let candidates = self.first_close_and_failing.iter().chain(lineage);
        candidates.filter_map(|key| self.failing.get(key)).min()
    }

    fn is_about_to_prune(&self, owner: &ObjectId, id: &ObjectId) -> bool {
        let member = self.members.get(&Key::new(&owner.namespace, &owner.name));
        member.filter(|_| owner.is(KUSTOMIZE_GROUP, "Kustomization")).is_some_and(|it| {
            let has_dropped_it = matches!(&it.wish, Wish::Build(outline) if !outline.contains(id));
            has_dropped_it && it.is_for_our_cluster && it.spec.prune && !it.spec.suspend
        })
    }
}

impl Survey<'_> {
    /// A shared family knows us only as the watch shows us. If that is not how we stand, we gather our own.
    pub(super) async fn family(&mut self, own_build: Option<Arc<Outline>>) -> Arc<Family> {
        let (key, spec) = (self.pass.key(), &self.pass.spec);
        let is_as_shown = (self.live.get(key))
            .is_some_and(|live| live.spec == *spec && live.is_being_deleted() == own_build.is_none());
        if is_as_shown {
            let shared = self.shared_family().await;
            let fits = match &own_build {
                None => !shared.stages().any(|stage| stage.rendered.contains(key)),
                Some(own) => shared.members.get(key).is_some_and(|us| {
                    let has_our_build =
                        matches!(&us.wish, Wish::Build(outline) if outline.wants_the_same_as(own));
                    us.spec != *spec || (has_our_build && us.is_for_our_cluster)
                }),
            };
            if fits || self.unanswered.is_some() {
                return shared;
            }
        }
        relatives::gather(self, Standpoint::Own(own_build)).await.into()
    }

    async fn shared_family(&mut self) -> Arc<Family> {
        let (began_at, parent) = (self.live.edition(), self.parent());
        let shelf = self.controller.peer_caches.families.shelf(&self.sources(), self.cluster.address());
        let mut shelf = shelf.lock().await;
        shelf.retain(|kept| Instant::now() < kept.expiry);
        for kept in shelf.iter().rev().filter(|kept| kept.edition >= began_at) {
            let counts = |parent: &Option<Key>| {
                parent
                    .iter()
                    .any(|it| kept.family.stages().any(|stage| stage.parents_that_count.contains(it)))
            };
            let suits_our_parent = kept.parent == parent || !(counts(&kept.parent) || counts(&parent));
            if suits_our_parent && self.still_stands(kept).await {
                return kept.family.clone();
            }
        }
        let edition = self.live.edition();
        let family = Arc::new(relatives::gather(self, Standpoint::Shared).await);
        if self.unanswered.is_none() {
            if shelf.len() == KEPT_FOR_EACH_VIEW {
                shelf.remove(0);
            }
            shelf.push(Kept {
                family: family.clone(),
                parent,
                edition,
                artifacts: self.artifacts.clone(),
                variables: self
                    .variables
                    .iter()
                    .map(|(holder, it)| (holder.clone(), it.version.clone()))
                    .collect(),
                expiry: Instant::now() + FRESH_FOR,
            });
        }
        family
    }

    /// Each run asks the server itself: what it depends on may have just applied a peer's variables or keys.
    async fn still_stands(&mut self, kept: &Kept) -> bool {
        for (name, artifact) in &kept.artifacts {
            if self.artifact(name).await != *artifact {
                return false;
            }
        }
        if kept.variables.len() <= MOST_HOLDERS_CHECKED {
            for (holder, version) in &kept.variables {
                if !self.version_of(holder).await.is_ok_and(|now| now == *version) {
                    return false;
                }
            }
        }
        for key in &kept.family.failing {
            let member = &kept.family.members[key];
            if matches!(member.wish, Wish::Failed)
                && self.build(key, &member.spec, &Stage::default()).await.is_some()
            {
                return false;
            }
        }
        true
    }

    /// What the family means for these entries.
    pub(super) fn consult(&self, family: &Arc<Family>, stale: &Inventory) -> Peers {
        let taker = |(entry, id): (&String, ObjectId)| {
            let rendering = family.stages().flat_map(|stage| {
                let wanted = outline::find(&stage.wanted, |(id, _)| id, &id).iter().rev();
                wanted.filter_map(|(_, position)| stage.members.get_index(*position))
            });
            let listing = self.live.all_with(Link::Lists(entry));
            let listing = listing.iter().filter_map(|key| family.members.get_key_value(&**key));
            let stored = listing.filter(|(_, it)| it.is_for_our_cluster && matches!(it.wish, Wish::Stored));
            let (key, _) = rendering.chain(stored).find(|(key, it)| {
                !grants_access(&id) || self.is_our_identity(key, &it.spec, it.identity.as_ref())
            })?;
            Some((id, self.id(key)))
        };
        let entries =
            stale.keys().filter_map(|entry| Some((entry, ObjectId::from_inventory_id(entry).ok()?)));
        let lineage = self.lineage(self.pass.key());
        let (failing, family) =
            (family.stages().find_map(|stage| stage.failing_for(&lineage)), family.clone());
        Peers {
            wanted: entries.filter_map(taker).collect(),
            failing: failing.map(|key| self.id(key)),
            is_about_to_prune: Some(Box::new(move |owner, id| {
                family.stages().all(|stage| stage.is_about_to_prune(owner, id))
            })),
            ..Peers::default()
        }
    }
}
