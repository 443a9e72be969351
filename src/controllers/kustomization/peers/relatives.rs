//! Where an object may be moving to: the Kustomizations with the same source or the same parent,
//! suspended and blocked ones too, and every Kustomization that they or we render, with the rendered
//! spec in place of the live one.
//!
//! Those with the source of an ancestor are built too, since one may be about to create a relative.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use super::directory::Declared;
use super::{AWAITING_OTHER_OWNERS, Entries, Survey, grants_access, parsed};
use crate::api::conditions::{PRUNE_HELD, PRUNE_WAITING};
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
    /// If not, it only shares a source with an ancestor, and its failing to build holds nothing
    /// unless it is that ancestor.
    is_close: bool,
    wish: Wish,
}

enum Wish {
    Build(Arc<Rendered>),
    Stored(Vec<ObjectId>),
    Unknown,
}

struct Family<'s, 'a> {
    survey: &'s mut Survey<'a>,
    own_build: Option<&'s Arc<Rendered>>,
    /// Ours, and then those of our ancestors.
    sources: Vec<source::Name>,
    members: BTreeMap<Key, Relative>,
    /// The Kustomizations that a build holds.
    rendered: HashSet<Key>,
    /// Members whose builds have yet to be searched for Kustomizations.
    unread: VecDeque<Key>,
}

/// A member whose build holds a Kustomization.
struct Parent {
    key: Key,
    source: source::Name,
    tenant: Option<Key>,
    is_close: bool,
}

impl Survey<'_> {
    /// Also returns who was asked.
    pub(super) async fn ask_relatives(
        &mut self,
        own_build: Option<&Arc<Rendered>>,
        stale: &Inventory,
    ) -> (Peers, HashSet<Key>) {
        let (pass, live) = (self.pass, self.live.clone());
        let ancestors = self.lineage(pass.key()).into_iter().skip(1);
        let ancestors = ancestors.filter_map(|key| Some(source_of(&key, live.get(&key)?.spec())));
        let sources = [source_of(pass.key(), &pass.spec)].into_iter().chain(ancestors).collect();
        let (members, rendered, unread) = Default::default();
        let mut family = Family { survey: self, own_build, sources, members, rendered, unread };
        let mut seeds = Vec::from_iter(live.all.iter().map(|(key, it)| (key, it.spec())));
        seeds.retain(|(key, spec)| {
            *key != pass.key() && !family.is_being_deleted(key) && family.closeness(key, spec).is_some()
        });
        seeds.extend(own_build.map(|_| (pass.key(), &*pass.spec)));
        // Parents come first, or a spec that is about to be replaced would decide what the children are.
        seeds.sort_by_cached_key(|(key, _)| family.survey.lineage(key).len());
        for (key, spec) in seeds {
            if !family.members.contains_key(key) {
                let (identity, is_close) =
                    (family.survey.identity(key, spec), family.closeness(key, spec) == Some(true));
                family.add(key.clone(), spec.clone(), identity, is_close).await;
                family.add_rendered().await;
            }
        }
        (family.conclude(stale), family.members.into_keys().collect())
    }
}

fn source_of(key: &Key, spec: &KustomizationSpec) -> source::Name {
    source::name(&key.namespace, &spec.source_ref)
}

impl Family<'_, '_> {
    fn is_being_deleted(&self, key: &Key) -> bool {
        self.survey.live.get(key).is_some_and(|it| it.is_being_deleted())
    }

    /// Whether it is close, if it is related at all.
    fn closeness(&self, key: &Key, spec: &KustomizationSpec) -> Option<bool> {
        let (live, source) = (&self.survey.live, source_of(key, spec));
        // Anyone can write a parent's labels on a Kustomization, but not the parent's inventory.
        let parent = live.get(self.survey.pass.key()).and_then(|own| live.get(&own.parent()?));
        let is_close = self.sources.first() == Some(&source)
            || parent.is_some_and(|parent| live.lists(parent, &self.survey.id(key).to_inventory_id()));
        (is_close || self.sources.contains(&source)).then_some(is_close)
    }

    async fn add(&mut self, key: Key, spec: KustomizationSpec, identity: Option<Key>, is_close: bool) {
        if self.survey.is_refused(&key, &spec) {
            return;
        }
        let is_us = key == *self.survey.pass.key() && spec == *self.survey.pass.spec;
        let is_for_our_cluster = is_us || self.survey.applies_to_our_cluster(&key, &spec).await;
        if !is_for_our_cluster && spec.kube_config.is_some() {
            return;
        }
        let wish = if let Some(build) = self.own_build.filter(|_| is_us) {
            Wish::Build(build.clone())
        } else if self.survey.artifact(&key, &spec).await.is_some() {
            self.survey.build(&key, &spec).await.map_or(Wish::Unknown, Wish::Build)
        } else {
            let stored = self.survey.live.get(&key).and_then(|live| live.inventory());
            stored.map_or(Wish::Unknown, |inventory| Wish::Stored(parsed(&inventory).collect()))
        };
        self.insert(key, Relative { spec, identity, is_for_our_cluster, is_close, wish });
    }

    fn insert(&mut self, key: Key, relative: Relative) {
        // What a Kustomization renders into another cluster is not run here.
        self.unread.extend(relative.spec.kube_config.is_none().then(|| key.clone()));
        self.members.insert(key, relative);
    }

    /// Each Kustomization takes the first spec that is rendered for it, so this ends.
    async fn add_rendered(&mut self) {
        while let Some(key) = self.unread.pop_front() {
            let Some(Relative { spec, identity, is_close, wish: Wish::Build(build), .. }) =
                self.members.get(&key)
            else {
                continue;
            };
            let children =
                build.objects.iter().filter(|object| object.id.is(KUSTOMIZE_GROUP, "Kustomization"));
            let children = Vec::from_iter(children.filter_map(|child| {
                let Declared { spec } = serde_json::from_slice(&child.json).ok()?;
                Some((Key::new(&child.id.namespace, &child.id.name), spec))
            }));
            let parent =
                Parent { source: source_of(&key, spec), tenant: identity.clone(), is_close: *is_close, key };
            for (key, spec) in children {
                self.add_child(&parent, key, spec).await;
            }
        }
    }

    /// One that is being deleted counts too: its parent will create it again.
    ///
    /// A tenant's build may hold a child that it has no right to create. Such a child gets none of the
    /// powers that its spec claims, and replaces nobody.
    async fn add_child(&mut self, parent: &Parent, key: Key, spec: KustomizationSpec) {
        let (neighbours, own) = (self.survey.live.clone(), self.survey.pass.key());
        let Some(is_close) = parent.is_close.then_some(true).or_else(|| self.closeness(&key, &spec)) else {
            return;
        };
        let live = neighbours.get(&key);
        let own_live = live.filter(|live| live.parent().as_ref() == Some(&parent.key));
        let is_trusted = match &parent.tenant {
            Some(tenant) if own_live.is_none_or(|live| *live.spec() != spec) => {
                self.may_write(tenant, &key).await
            }
            _ => true,
        };
        let is_anothers = !is_trusted && live.is_some() && own_live.is_none();
        if is_anothers
            || (key == *own && self.own_build.is_none() && !self.was_brought_back(parent))
            || !self.rendered.insert(key.clone())
            || self.members.get(&key).is_some_and(|member| member.spec == spec && member.is_close >= is_close)
        {
            return;
        }
        let identity = match live {
            _ if is_trusted => self.survey.identity(&key, &spec),
            Some(live) => self.survey.identity(&key, live.spec()),
            None => parent.tenant.clone(),
        };
        // Which of its objects are then kept would tell the tenant what the build has read.
        let reads_its_namespace = spec.post_build.is_some()
            || spec.decryption.is_some()
            || spec.kube_config.is_some()
            || self.survey.controller.options.no_cross_namespace_refs;
        let is_foreign = parent.tenant.as_ref().is_some_and(|it| it.namespace != key.namespace);
        if !is_trusted && is_foreign && reads_its_namespace {
            let is_for_our_cluster =
                spec.kube_config.is_some() == self.survey.pass.spec.kube_config.is_some();
            return self
                .insert(key, Relative { spec, identity, is_for_our_cluster, is_close, wish: Wish::Unknown });
        }
        self.add(key, spec, identity, is_close).await;
    }

    /// We are being deleted, yet a parent renders us. Either someone has deleted us by hand, and means our
    /// objects to go, or the commit that removed us has since been reverted.
    fn was_brought_back(&self, parent: &Parent) -> bool {
        let (metadata, conditions) = (self.survey.pass.metadata(), &self.survey.pass.status.conditions);
        let waits = [
            conditions.get(PRUNE_HELD),
            conditions.get(PRUNE_WAITING).filter(|it| it.reason == AWAITING_OTHER_OWNERS),
        ];
        let has_waited =
            waits.into_iter().flatten().any(|it| it.observed_generation == Some(metadata.generation));
        let is_commit_later = || {
            let committed = self.survey.artifacts.get(&parent.source)?.as_ref()?.last_update_time;
            committed.until(metadata.deletion_timestamp.as_ref()?.parse().ok()?).filter(|gap| !gap.is_zero())
        };
        has_waited || is_commit_later().is_some()
    }

    async fn may_write(&mut self, tenant: &Key, child: &Key) -> bool {
        let cluster = self.survey.controller.cluster.as_service_account(&tenant.namespace, &tenant.name);
        let answer = cluster.client.may_patch(self.survey.pass.siblings().kind(), child).await;
        // A tenant that may not even ask has no such right. Any other failure says nothing.
        if let Some(error) = answer.as_ref().err().filter(|error| !error.is_forbidden()) {
            self.survey.unanswered.get_or_insert_with(|| {
                format!("cannot review the rights of ServiceAccount '{tenant}': {error}")
            });
        }
        answer.unwrap_or(false)
    }

    fn conclude(&self, stale: &Inventory) -> Peers {
        let (stale, mut peers) = (Entries::of(parsed(stale)), Peers::default());
        let lineage = self.survey.lineage(self.survey.pass.key());
        for (key, member) in self.members.iter().filter(|(_, member)| member.is_for_our_cluster) {
            let wanted: Vec<&ObjectId> = match &member.wish {
                Wish::Build(build) => {
                    if member.spec.prune && !member.spec.suspend {
                        peers.pruning.insert(self.survey.id(key), build.clone());
                    }
                    build.objects.iter().map(|object| &object.id).collect()
                }
                Wish::Stored(ids) => ids.iter().collect(),
                // An ancestor that cannot be built may be about to create the object's next owner.
                Wish::Unknown if !member.is_close && !lineage.contains(key) => continue,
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
        let lineage = self.survey.lineage(key);
        let mut ancestors = lineage.windows(2).take_while(|pair| !self.rendered.contains(&pair[0]));
        ancestors.any(|pair| {
            let ancestor = &pair[1];
            let has_dropped_it =
                |parent: &Relative| parent.spec.prune && matches!(parent.wish, Wish::Build(_));
            self.is_being_deleted(ancestor) || self.members.get(ancestor).is_some_and(has_dropped_it)
        })
    }
}
