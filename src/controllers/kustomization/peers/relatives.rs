//! Where an object may be moving to: the Kustomizations with the same source or the same parent,
//! suspended and blocked ones too, and every Kustomization that they or we render, with the rendered
//! spec in place of the live one.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use super::directory::Declared;
use super::{Entries, GENERATIONS, Survey, grants_access, parsed};
use crate::api::kustomization::KustomizationSpec;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::cluster::Key;
use crate::controllers::kustomization::source;
use crate::manifest::ObjectId;
use crate::render::Rendered;
use crate::sync::{Inventory, Peers};

struct Relative {
    spec: KustomizationSpec,
    /// The ServiceAccount that it acts as, or that would have to create it.
    identity: Option<Key>,
    /// One for the local cluster matters even if ours is another, since it may render one for ours.
    is_for_our_cluster: bool,
    wish: Wish,
}

enum Wish {
    Build(Arc<Rendered>),
    Stored(Vec<ObjectId>),
    Unknown,
}

struct Family<'s, 'a> {
    survey: &'s mut Survey<'a>,
    members: BTreeMap<Key, Relative>,
    /// The Kustomizations that a build holds.
    rendered: HashSet<Key>,
    /// Members whose builds have yet to be searched for Kustomizations.
    unread: VecDeque<Key>,
}

impl Survey<'_> {
    /// Also returns who was asked.
    pub(super) async fn ask_relatives(
        &mut self,
        build: Option<&Arc<Rendered>>,
        stale: &Inventory,
    ) -> (Peers, HashSet<Key>) {
        let (pass, live) = (self.pass, self.live.clone());
        let (members, rendered, unread) = Default::default();
        let mut family = Family { survey: self, members, rendered, unread };
        if let Some(build) = build {
            let (spec, identity) = ((*pass.spec).clone(), family.survey.identity(pass.key(), &pass.spec));
            let wish = Wish::Build(build.clone());
            family.insert(pass.key().clone(), Relative { spec, identity, is_for_our_cluster: true, wish });
        }
        let own_source = source::name(&pass.key().namespace, &pass.spec.source_ref);
        // Anyone can write a parent's labels on a Kustomization, but not the parent's inventory.
        let parent = live.get(pass.key()).and_then(|own| live.get(&own.parent()?));
        for (key, other) in live.all.iter().filter(|(key, _)| *key != pass.key()) {
            let is_sibling =
                || parent.is_some_and(|it| live.lists(it, &family.survey.id(key).to_inventory_id()));
            if source::name(&key.namespace, &other.spec().source_ref) == own_source || is_sibling() {
                let identity = family.survey.identity(key, other.spec());
                family.add(key.clone(), other.spec().clone(), identity).await;
            }
        }
        family.add_rendered().await;
        (family.conclude(stale), family.members.into_keys().collect())
    }
}

impl Family<'_, '_> {
    fn is_being_deleted(&self, key: &Key) -> bool {
        self.survey.live.get(key).is_some_and(|it| it.is_being_deleted())
    }

    async fn add(&mut self, key: Key, spec: KustomizationSpec, identity: Option<Key>) {
        if self.survey.is_refused(&key, &spec) || self.is_being_deleted(&key) {
            return;
        }
        let is_for_our_cluster = self.survey.applies_to_our_cluster(&key, &spec).await;
        if !is_for_our_cluster && spec.kube_config.is_some() {
            return;
        }
        let wish = if self.survey.artifact(&key, &spec).await.is_some() {
            self.survey.build(&key, &spec).await.map_or(Wish::Unknown, Wish::Build)
        } else {
            let stored = self.survey.live.get(&key).and_then(|live| live.inventory());
            stored.map_or(Wish::Unknown, |inventory| Wish::Stored(parsed(&inventory).collect()))
        };
        self.insert(key, Relative { spec, identity, is_for_our_cluster, wish });
    }

    fn insert(&mut self, key: Key, relative: Relative) {
        // What a Kustomization renders into another cluster is not run here.
        self.unread.extend(relative.spec.kube_config.is_none().then(|| key.clone()));
        self.members.insert(key, relative);
    }

    /// Each Kustomization takes the first spec that is rendered for it, so this ends.
    async fn add_rendered(&mut self) {
        while let Some(parent) = self.unread.pop_front() {
            let Some(Relative { identity, wish: Wish::Build(build), .. }) = self.members.get(&parent) else {
                continue;
            };
            let (tenant, build) = (identity.clone(), build.clone());
            for child in build.objects.iter().filter(|object| object.id.is(KUSTOMIZE_GROUP, "Kustomization"))
            {
                let key = Key::new(&child.id.namespace, &child.id.name);
                if let Ok(Declared { spec }) = serde_json::from_slice(&child.json) {
                    self.add_child(&parent, tenant.as_ref(), key, spec).await;
                }
            }
        }
    }

    /// A tenant's build may hold a child that it has no right to create. Such a child gets none of the
    /// powers that its spec claims, and replaces nobody.
    async fn add_child(&mut self, parent: &Key, tenant: Option<&Key>, key: Key, spec: KustomizationSpec) {
        let neighbours = self.survey.live.clone();
        let (live, is_trusted) = (neighbours.get(&key), tenant.is_none() || parent == self.survey.pass.key());
        let is_anothers = !is_trusted && live.is_some_and(|live| live.parent().as_ref() != Some(parent));
        if is_anothers
            || !self.rendered.insert(key.clone())
            || self.members.get(&key).is_some_and(|member| member.spec == spec)
        {
            return;
        }
        let identity = match live {
            _ if is_trusted => self.survey.identity(&key, &spec),
            Some(live) => self.survey.identity(&key, live.spec()),
            None => tenant.cloned(),
        };
        let reads_secrets =
            spec.post_build.is_some() || spec.decryption.is_some() || spec.kube_config.is_some();
        if !is_trusted && live.is_none() && key.namespace != parent.namespace && reads_secrets {
            let is_for_our_cluster =
                spec.kube_config.is_some() == self.survey.pass.spec.kube_config.is_some();
            return self.insert(key, Relative { spec, identity, is_for_our_cluster, wish: Wish::Unknown });
        }
        self.add(key, spec, identity).await;
    }

    fn conclude(&self, stale: &Inventory) -> Peers {
        let (stale, mut peers) = (Entries::of(parsed(stale)), Peers::default());
        for (key, member) in self.members.iter().filter(|(_, member)| member.is_for_our_cluster) {
            let wanted: Vec<&ObjectId> = match &member.wish {
                Wish::Build(build) => {
                    if member.spec.prune && !member.spec.suspend {
                        peers.pruning.insert(self.survey.id(key), build.clone());
                    }
                    build.objects.iter().map(|object| &object.id).collect()
                }
                Wish::Stored(ids) => ids.iter().collect(),
                Wish::Unknown if self.is_about_to_be_pruned(key) => continue,
                Wish::Unknown => {
                    peers.failing.get_or_insert_with(|| self.survey.id(key));
                    continue;
                }
            };
            let is_same_identity = self.survey.is_our_identity(key, &member.spec, member.identity.as_ref());
            let wanted = wanted.into_iter().filter_map(|id| stale.find(id));
            let kept = wanted.filter(|id| is_same_identity || !grants_access(id));
            peers.wanted.extend(kept.map(|id| (id.clone(), self.survey.id(key))));
        }
        peers
    }

    /// One that is leaving Git, by itself or with an ancestor, has usually lost its folder too. Nothing
    /// is moving there.
    fn is_about_to_be_pruned(&self, key: &Key) -> bool {
        let lineage = std::iter::successors(Some(key.clone()), |key| {
            self.survey.live.get(key).filter(|_| !self.rendered.contains(key))?.parent()
        });
        lineage.skip(1).take(GENERATIONS).any(|ancestor| {
            let has_dropped_it =
                |parent: &Relative| parent.spec.prune && matches!(parent.wish, Wish::Build(_));
            self.is_being_deleted(&ancestor) || self.members.get(&ancestor).is_some_and(has_dropped_it)
        })
    }
}
