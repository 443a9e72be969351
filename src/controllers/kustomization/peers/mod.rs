//! What neighbouring Kustomizations want, so that an object which moves between them is not deleted
//! on the way. It builds them itself, and so waits for no other run.
//!
//! Peers are those with the same source or the same parent, suspended and blocked ones too, and every
//! Kustomization that they or we render, with the rendered spec in place of the live one.

mod builds;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use serde::Deserialize;

pub use builds::PeerBuilds;

use super::dialect::stored_inventory;
use super::problem::Problem;
use super::{Kustomizations, Pass, source};
use crate::api::Artifact;
use crate::api::kustomization::{KustomizationSpec, KustomizationStatus};
use crate::api::names::{KUSTOMIZE_GROUP, OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL};
use crate::cluster::{Key, Subscription, Whole};
use crate::manifest::ObjectId;
use crate::render::Rendered;
use crate::source::ArtifactTree;
use crate::sync::{Failure, Inventory, Peers};

/// How far up to look for an ancestor that is going. Parents may form a cycle.
const GENERATIONS: usize = 16;

#[derive(Deserialize)]
struct Declared {
    #[serde(default)]
    metadata: Labelled,
    spec: KustomizationSpec,
}

#[derive(Default, Deserialize)]
struct Labelled {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

impl Declared {
    fn parent(&self) -> Option<Key> {
        let label = |key| self.metadata.labels.get(key);
        Some(Key::new(label(OWNER_NAMESPACE_LABEL)?, label(OWNER_NAME_LABEL)?))
    }
}

struct Peer {
    spec: KustomizationSpec,
    /// The ServiceAccount that it acts as, or that would have to create it.
    identity: Option<Key>,
    wish: Wish,
}

enum Wish {
    Build(Arc<Rendered>),
    Stored(Vec<ObjectId>),
    Unknown,
}

/// Wakes a Kustomization when one of the peers that it waits for changes.
#[derive(Default)]
pub struct Vigil(Option<(BTreeSet<Key>, Subscription<Whole>)>);

impl Vigil {
    /// A new subscription wakes once, which covers a change since the peers were read.
    pub fn keep(&mut self, pass: &Pass, peers: &Peers) {
        let awaited = peers.wanted.values().chain(&peers.failing).map(|id| Key::new(&id.namespace, &id.name));
        let keys: BTreeSet<_> = awaited.collect();
        self.0.take_if(|(known, _)| *known != keys);
        if self.0.is_none() && !keys.is_empty() {
            let (waker, awaited) = (pass.waker(), keys.clone());
            let listener = move |key: &Key, _: Option<&Whole>, _: Option<&Whole>| {
                if awaited.contains(key) {
                    waker.wake();
                }
            };
            self.0 = Some((keys, pass.siblings().subscribe_to_all(Arc::new(listener))));
        }
    }
}

/// `own` is the artifact and build that left these entries out. A Kustomization that is being deleted has none.
pub async fn survey(
    controller: &Kustomizations,
    pass: &Pass,
    own: Option<(&Artifact, &Arc<Rendered>)>,
    stale: &Inventory,
) -> Result<Peers, Problem> {
    let unknown = || Failure {
        message: "cannot tell what other Kustomizations want while their watch is down".into(),
        transient: true,
    };
    let live = pass.siblings().all().ok_or_else(|| Problem::Prune(vec![unknown()]))?;
    controller.peer_builds.forget_unused();
    let own_source = source::name(&pass.key().namespace, &pass.spec.source_ref);
    // An object moves in one commit, so peers of our source are built at ours, whatever has come since.
    let artifacts =
        own.map(|(artifact, _)| (own_source.clone(), Some(artifact.clone()))).into_iter().collect();
    let (trees, peers, rendered, unread) = Default::default();
    let mut survey =
        Survey { controller, own: pass.key(), live: &live, artifacts, trees, peers, rendered, unread };
    if let Some((_, build)) = own {
        let (spec, identity) = ((*pass.spec).clone(), survey.identity(pass.key(), &pass.spec));
        survey.insert(pass.key().clone(), Peer { spec, identity, wish: Wish::Build(build.clone()) });
    }
    // Anyone can write a parent's labels on a Kustomization, but not the parent's inventory.
    let parent = survey.declared(pass.key()).and_then(|own| live.get(&own.parent()?));
    let siblings: HashSet<_> = parent.and_then(|parent| stored_ids(parent)).into_iter().flatten().collect();
    for key in live.keys().filter(|key| *key != pass.key()) {
        let Some(Declared { spec, .. }) = survey.declared(key) else { continue };
        if source::name(&key.namespace, &spec.source_ref) == own_source
            || siblings.contains(&pass.siblings().kind().id(key))
        {
            let identity = survey.identity(key, &spec);
            survey.add(key.clone(), spec, identity).await;
        }
    }
    survey.add_rendered().await;
    Ok(survey.conclude(pass, stale))
}

struct Survey<'a> {
    controller: &'a Kustomizations,
    own: &'a Key,
    live: &'a HashMap<Key, Arc<Whole>>,
    artifacts: HashMap<source::Name, Option<Artifact>>,
    /// By URL and digest, so that each is fetched, or fails, once.
    trees: HashMap<[String; 2], Option<Arc<ArtifactTree>>>,
    peers: BTreeMap<Key, Peer>,
    /// The Kustomizations that a build holds.
    rendered: HashSet<Key>,
    /// Peers whose builds have yet to be searched for Kustomizations.
    unread: VecDeque<Key>,
}

impl Survey<'_> {
    fn declared(&self, key: &Key) -> Option<Declared> {
        self.live.get(key)?.decode().ok()
    }

    fn is_being_deleted(&self, key: &Key) -> bool {
        self.live.get(key).is_some_and(|object| object.metadata.deletion_timestamp.is_some())
    }

    fn identity(&self, key: &Key, spec: &KustomizationSpec) -> Option<Key> {
        self.controller.service_account(spec).map(|name| Key::new(&key.namespace, name))
    }

    async fn add(&mut self, key: Key, spec: KustomizationSpec, identity: Option<Key>) {
        let is_refused = self.controller.options.no_cross_namespace_refs
            && source::key(&key.namespace, &spec.source_ref).namespace != key.namespace;
        if is_refused || self.is_being_deleted(&key) || spec.kube_config.is_some() {
            return;
        }
        let live = self.live.get(&key);
        let wish = match (self.artifact(&key, &spec).await, live.and_then(|object| stored_ids(object))) {
            (Some(artifact), _) => {
                self.build(&key, &spec, &artifact).await.map_or(Wish::Unknown, Wish::Build)
            }
            (None, stored) => stored.map_or(Wish::Unknown, Wish::Stored),
        };
        self.insert(key, Peer { spec, identity, wish });
    }

    async fn build(
        &mut self,
        key: &Key,
        spec: &KustomizationSpec,
        artifact: &Artifact,
    ) -> Option<Arc<Rendered>> {
        let location = [&artifact.url, &artifact.digest].map(String::clone);
        if !self.trees.contains_key(&location) {
            let tree = self.controller.artifacts.tree(&artifact.url, &artifact.digest).await.ok();
            self.trees.insert(location.clone(), tree);
        }
        let tree = self.trees[&location].clone()?;
        self.controller.peer_builds.of(self.controller, key, spec, &artifact.digest, tree).await
    }

    fn insert(&mut self, key: Key, peer: Peer) {
        self.unread.push_back(key.clone());
        self.peers.insert(key, peer);
    }

    /// Each Kustomization takes the first spec that is rendered for it, so this ends.
    async fn add_rendered(&mut self) {
        while let Some(parent) = self.unread.pop_front() {
            let Some(Peer { identity, wish: Wish::Build(build), .. }) = self.peers.get(&parent) else {
                continue;
            };
            let (tenant, build) = (identity.clone(), build.clone());
            for child in build.objects.iter().filter(|object| object.id.is(KUSTOMIZE_GROUP, "Kustomization"))
            {
                let key = Key::new(&child.id.namespace, &child.id.name);
                if let Ok(Declared { spec, .. }) = serde_json::from_slice(&child.json) {
                    self.add_child(&parent, tenant.as_ref(), key, spec).await;
                }
            }
        }
    }

    /// A tenant's build may hold a child that it has no right to create. Such a child gets none of the
    /// powers that its spec claims, and replaces nobody.
    async fn add_child(&mut self, parent: &Key, tenant: Option<&Key>, key: Key, spec: KustomizationSpec) {
        let live = self.declared(&key);
        let is_trusted = tenant.is_none() || parent == self.own;
        let is_anothers =
            !is_trusted && live.as_ref().is_some_and(|live| live.parent().as_ref() != Some(parent));
        if is_anothers
            || !self.rendered.insert(key.clone())
            || self.peers.get(&key).is_some_and(|peer| peer.spec == spec)
        {
            return;
        }
        let identity = match &live {
            _ if is_trusted => self.identity(&key, &spec),
            Some(live) => self.identity(&key, &live.spec),
            None => tenant.cloned(),
        };
        let reads_secrets = spec.post_build.is_some() || spec.decryption.is_some();
        if !is_trusted && live.is_none() && key.namespace != parent.namespace && reads_secrets {
            return self.insert(key, Peer { spec, identity, wish: Wish::Unknown });
        }
        self.add(key, spec, identity).await;
    }

    async fn artifact(&mut self, key: &Key, spec: &KustomizationSpec) -> Option<Artifact> {
        let name = source::name(&key.namespace, &spec.source_ref);

        if !self.artifacts.contains_key(&name) {
            self.artifacts
                .insert(name.clone(), source::fetch_artifact(&self.controller.cluster, &name).await);
        }
        self.artifacts[&name].clone()
    }

    fn conclude(&self, pass: &Pass, stale: &Inventory) -> Peers {
        let stale: HashSet<_> = stale.keys().filter_map(|id| ObjectId::from_inventory_id(id).ok()).collect();
        let names: HashSet<_> = stale.iter().map(|id| &id.name).collect();
        let (own_identity, kind) = (self.identity(pass.key(), &pass.spec), pass.siblings().kind());
        let mut peers = Peers::default();
        for (key, peer) in &self.peers {
            let wanted: Vec<&ObjectId> = match &peer.wish {
                Wish::Build(build) => build.objects.iter().map(|object| &object.id).collect(),
                Wish::Stored(ids) => ids.iter().collect(),
                Wish::Unknown if self.is_about_to_be_pruned(key) => continue,
                Wish::Unknown => {
                    peers.failing.get_or_insert_with(|| kind.id(key));
                    continue;
                }
            };
            let is_same_identity = peer.identity == own_identity;
            // A tenant must not be able to keep its own revoked access alive.
            let may_keep = |id: &ObjectId| is_same_identity || !(id.is_rbac() || id.is("", "ServiceAccount"));
            for id in wanted.into_iter().filter(|id| names.contains(&id.name) && may_keep(id)) {
                // A manifest may give a cluster-scoped object a namespace.
                let spellings = [id.clone(), ObjectId { namespace: String::new(), ..id.clone() }];
                peers
                    .wanted
                    .extend(spellings.into_iter().find(|id| stale.contains(id)).map(|id| (id, kind.id(key))));
            }
        }
        peers
    }

    /// One that is leaving Git, by itself or with an ancestor, has usually lost its folder too. Nothing
    /// is moving there.
    fn is_about_to_be_pruned(&self, key: &Key) -> bool {
        let lineage = std::iter::successors(Some(key.clone()), |key| {
            self.declared(key).filter(|_| !self.rendered.contains(key))?.parent()
        });
        lineage.skip(1).take(GENERATIONS).any(|ancestor| {
            let has_dropped_it = |parent: &Peer| parent.spec.prune && matches!(parent.wish, Wish::Build(_));
            self.is_being_deleted(&ancestor) || self.peers.get(&ancestor).is_some_and(has_dropped_it)
        })
    }
}

fn stored_ids(object: &Whole) -> Option<Vec<ObjectId>> {
    let status = object.status::<KustomizationStatus>().ok().filter(|status| status.inventory.is_some())?;
    Some(stored_inventory(&status).keys().filter_map(|id| ObjectId::from_inventory_id(id).ok()).collect())
}
