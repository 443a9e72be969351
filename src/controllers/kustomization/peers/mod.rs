//! What other Kustomizations want, so that an object which moves between them is not deleted on the
//! way. It builds them itself, and so waits for no other run.

mod builds;
mod departures;
mod directory;
mod relatives;
mod rivals;
mod vigil;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use builds::PeerBuilds;
pub use departures::AWAITING_OTHER_OWNERS;
pub use directory::Directory;
use directory::Neighbours;
pub use rivals::Rival;
pub use vigil::Vigil;

use super::problem::Problem;
use super::{Kustomizations, Pass, destination, source};
use crate::api::kustomization::KustomizationSpec;
use crate::api::{Artifact, names};
use crate::cluster::{Cluster, Key, LOCAL};
use crate::manifest::ObjectId;
use crate::render::Rendered;
use crate::source::ArtifactTree;
use crate::sync::{Failure, Inventory, Peers};

/// How far up to look for an ancestor that is going. Parents may form a cycle.
const GENERATIONS: usize = 16;

/// One look at the other Kustomizations, on behalf of one.
pub struct Survey<'a> {
    controller: &'a Kustomizations,
    pass: &'a Pass,
    /// Of the cluster that we apply to.
    address: &'a str,
    live: Arc<Neighbours<'a>>,
    artifacts: HashMap<source::Name, Option<Artifact>>,
    /// By URL and digest, so that each is fetched, or fails, once.
    trees: HashMap<[String; 2], Option<Arc<ArtifactTree>>>,
    /// Why a source, a reference or a right could not be read. That is not the same as its absence.
    unanswered: Option<String>,
}

impl<'a> Survey<'a> {
    /// `artifact` is the one that we have built. A Kustomization that is being deleted has none.
    pub fn begin(
        controller: &'a Kustomizations,
        pass: &'a Pass,
        cluster: &'a Cluster,
        artifact: Option<&Artifact>,
    ) -> Result<Self, Problem> {
        let live =
            Arc::new(controller.directory.read(pass).ok_or_else(|| cannot_tell("their watch is down"))?);
        controller.peer_builds.forget_unused(|key| live.get(key).is_some());
        // An object moves in one commit, so those of our source are built at ours, whatever has come since.
        let own_source = source::name(&pass.key().namespace, &pass.spec.source_ref);
        let artifacts = artifact.map(|artifact| (own_source, Some(artifact.clone()))).into_iter().collect();
        Ok(Self {
            controller,
            pass,
            address: cluster.address(),
            live,
            artifacts,
            trees: HashMap::new(),
            unanswered: None,
        })
    }

    /// What the others mean for entries that have left `build`.
    pub async fn peers(
        &mut self,
        build: Option<&Arc<Rendered>>,
        stale: &Inventory,
    ) -> Result<Peers, Problem> {
        let (mut peers, relatives) = self.ask_relatives(build, stale).await;
        for rival in self.rivals(stale, |key| !relatives.contains(key)).await {
            let is_same_identity = self.live.get(&rival.key).is_some_and(|it| {
                self.is_our_identity(&rival.key, it.spec(), self.identity(&rival.key, it.spec()).as_ref())
            });
            let wanted = rival.wanted.into_iter().filter(|id| is_same_identity || !grants_access(id));
            peers.wanted.extend(wanted.map(|id| (id, self.id(&rival.key))));
        }
        self.order_children(stale, &mut peers);
        self.unanswered.as_ref().map_or(Ok(peers), |cause| Err(cannot_tell(cause)))
    }

    fn id(&self, key: &Key) -> ObjectId {
        self.pass.siblings().kind().id(key)
    }

    /// It and its ancestors. Anyone can write a parent's labels on a Kustomization, but not the parent's inventory.
    fn lineage(&self, key: &Key) -> Vec<Key> {
        let parent = |key: &Key| {
            let parent = self.live.get(key)?.parent().filter(|parent| parent != key)?;
            self.live.lists(self.live.get(&parent)?, &self.id(key).to_inventory_id()).then_some(parent)
        };
        std::iter::successors(Some(key.clone()), parent).take(GENERATIONS).collect()
    }

    /// The ServiceAccount that it acts as.
    fn identity(&self, key: &Key, spec: &KustomizationSpec) -> Option<Key> {
        self.controller.service_account(spec).map(|name| Key::new(&key.namespace, name))
    }

    fn is_our_identity(&self, key: &Key, spec: &KustomizationSpec, identity: Option<&Key>) -> bool {
        let (own_key, own_spec) = (self.pass.key(), &self.pass.spec);
        let has_our_login = spec.kube_config == own_spec.kube_config
            && (spec.kube_config.is_none() || key.namespace == own_key.namespace);
        has_our_login && identity == self.identity(own_key, own_spec).as_ref()
    }

    /// One whose cluster cannot be told counts, if ours is remote too.
    async fn applies_to_our_cluster(&self, key: &Key, spec: &KustomizationSpec) -> bool {
        if spec.kube_config.is_none() || self.address == LOCAL {
            return spec.kube_config.is_none() && self.address == LOCAL;
        }
        let live = self.live.get(key).filter(|live| live.spec().kube_config == spec.kube_config);
        match live.and_then(|live| live.object.metadata.annotations.get(names::CLUSTER)) {
            Some(recorded) if recorded != LOCAL => recorded == self.address,
            _ => (destination::connect(self.controller, key, spec).await.ok())
                .is_none_or(|cluster| cluster.address() == self.address),
        }
    }

    fn is_refused(&self, key: &Key, spec: &KustomizationSpec) -> bool {
        self.controller.options.no_cross_namespace_refs
            && source::key(&key.namespace, &spec.source_ref).namespace != key.namespace
    }

    async fn artifact(&mut self, key: &Key, spec: &KustomizationSpec) -> Option<Artifact> {
        let name = source::name(&key.namespace, &spec.source_ref);
        if let Some(proposal) = &self.controller.proposal {
            return proposal.artifact(&name);
        }
        if !self.artifacts.contains_key(&name) {
            let answer = source::fetch_artifact(&self.controller.cluster, &name).await;
            let failure = answer
                .as_ref()
                .err()
                .map(|error| format!("cannot read {} '{}': {error}", name.0.as_str(), name.1));
            self.unanswered = self.unanswered.take().or(failure);
            self.artifacts.insert(name.clone(), answer.unwrap_or_default());
        }
        self.artifacts[&name].clone()
    }

    /// `None` if it has no artifact or fails to build, or if a misspelt key may have emptied its build.
    async fn build(&mut self, key: &Key, spec: &KustomizationSpec) -> Option<Arc<Rendered>> {
        let artifact = self.artifact(key, spec).await?;
        let location = [&artifact.url, &artifact.digest].map(String::clone);
        if !self.trees.contains_key(&location) {
            let tree = self.controller.artifacts.tree(&artifact.url, &artifact.digest).await.ok();
            self.trees.insert(location.clone(), tree);
        }
        let tree = self.trees[&location].clone()?;
        let outcome =
            self.controller.peer_builds.of(self.controller, key, spec, &artifact.digest, tree).await;
        if let Err(Problem::Unanswered(_)) = outcome {
            // Its own message would name an object of a namespace that may not be ours.
            self.unanswered.get_or_insert_with(|| format!("cannot read the variables or keys of '{key}'"));
        }
        let build = outcome.ok()?;
        (build.root_lists_resources || build.unknown_root_keys.is_empty()).then_some(build)
    }
}

fn cannot_tell(cause: &str) -> Problem {
    let message = format!("cannot tell what other Kustomizations want: {cause}");
    Problem::Prune(vec![Failure { message, transient: true }])
}

/// These are never kept for another identity: a tenant must not be able to keep its own revoked access alive.
pub fn grants_access(id: &ObjectId) -> bool {
    id.is_rbac() || id.is("", "ServiceAccount")
}

fn parsed(inventory: &Inventory) -> impl Iterator<Item = ObjectId> {
    inventory.keys().filter_map(|id| ObjectId::from_inventory_id(id).ok())
}

/// The ids of an inventory, to be found by those of manifests.
struct Entries {
    ids: HashSet<ObjectId>,
    names: HashSet<String>,
}

impl Entries {
    fn of(ids: impl Iterator<Item = ObjectId>) -> Self {
        let ids: HashSet<_> = ids.collect();
        Self { names: ids.iter().map(|id| id.name.clone()).collect(), ids }
    }

    /// A manifest may give a cluster-scoped object a namespace.
    fn find(&self, id: &ObjectId) -> Option<&ObjectId> {
        let cluster_scoped = || self.ids.get(&ObjectId { namespace: String::new(), ..id.clone() });
        self.names.contains(&id.name).then(|| self.ids.get(id).or_else(cluster_scoped))?
    }
}
