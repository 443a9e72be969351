//! What other owners want, so that an object which moves to one is not deleted on the way. It builds
//! the other Kustomizations itself, and so waits for no other run.

mod builds;
mod departures;
mod directory;
mod family;
mod outline;
mod reading;
mod relatives;
mod rivals;
mod upcoming;
mod vigil;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use builds::{PeerBuilds, Recipe};
pub use departures::AWAITING_OTHER_OWNERS;
pub use directory::Directory;
use directory::Link;
use family::Families;
use outline::Outline;
use reading::Reading;
pub use rivals::Rival;
use upcoming::Stage;
pub use vigil::Vigil;

use super::problem::Problem;
use super::references::Holder;
use super::{Kustomizations, Pass, destination, references, source};
use crate::api::Artifact;
use crate::api::kustomization::KustomizationSpec;
use crate::cluster::{Cluster, Key, LOCAL};
use crate::manifest::ObjectId;
use crate::render::Rendered;
use crate::source::ArtifactTree;
use crate::sync::{Failure, Inventory, Peers};

/// How far up to look for an ancestor that is going. Parents may form a cycle.
const GENERATIONS: usize = 16;

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// What surveys leave for later ones.
#[derive(Default)]
pub struct Caches {
    builds: PeerBuilds,
    families: Families,
    swept_at: Mutex<Option<Instant>>,
}

impl Caches {
    /// They hold the text of ConfigMaps and Secrets, which must not wait for the next prune to be freed.
    pub fn sweep_if_due(&self, live: &Directory) {
        let mut swept_at = self.swept_at.lock();
        if swept_at.is_none_or(|at| at.elapsed() >= SWEEP_INTERVAL) {
            *swept_at = Some(Instant::now());
            self.families.forget_unused();
            self.builds.forget_unused(|key| live.get(key).is_some());
        }
    }
}

/// One look at the other Kustomizations, on behalf of one.
pub struct Survey<'a> {
    controller: &'a Kustomizations,
    pass: &'a Pass,
    /// The one that we apply to.
    cluster: &'a Cluster,
    live: &'a Directory,
    artifacts: HashMap<source::Name, Option<Arc<Artifact>>>,
    /// So that each is fetched, or fails, once.
    trees: HashMap<source::Name, Option<Arc<ArtifactTree>>>,
    /// Many Kustomizations name the same few, and each is read once.
    variables: HashMap<Holder, Reading>,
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
        let live = &controller.directory;
        if !live.catch_up(pass.siblings()) {
            return Err(cannot_tell("other Kustomizations", "their watch is down"));
        }
        // An object moves in one commit, so those of our source are built at ours, whatever has come since.
        let own = artifact.map(|it| (source_of(pass.key(), &pass.spec), Some(Arc::new(it.clone()))));
        let (artifacts, (trees, variables, unanswered)) = (own.into_iter().collect(), Default::default());
        Ok(Self { controller, pass, cluster, live, artifacts, trees, variables, unanswered })
    }

    /// What the others mean for entries that have left `build`.
    pub async fn peers(
        &mut self,
        build: Option<&Arc<Rendered>>,
        stale: &Inventory,
    ) -> Result<Peers, Problem> {
        let family = self.family(build.map(|build| Outline::of(build).into())).await;
        let mut peers = self.consult(&family, stale);
        for rival in self.rivals(stale, |key| !family.members.contains_key(key)).await {
            let is_same_identity = self.live.get(&rival.key).is_some_and(|it| {
                self.is_our_identity(&rival.key, &it.spec, self.identity(&rival.key, &it.spec).as_ref())
            });
            let wanted = rival.wanted.into_iter().filter(|id| is_same_identity || !grants_access(id));
            peers.wanted.extend(wanted.map(|id| (id, self.id(&rival.key))));
        }
        if let Some(cause) = &self.unanswered {
            return Err(cannot_tell("other Kustomizations", cause));
        }
        let stale = Vec::from_iter(parsed(stale));
        self.order_children(&stale, &mut peers);
        let reader = if self.cluster.address() == LOCAL { &self.controller.cluster } else { self.cluster };
        let listed = self.controller.rsync_inventories.listing(reader, &stale).await;
        peers.listed = listed.map_err(|error| cannot_tell("RootSyncs and RepoSyncs", &error.to_string()))?;
        Ok(peers)
    }

    fn id(&self, key: &Key) -> ObjectId {
        self.pass.siblings().kind().id(key)
    }

    /// The one that our labels name.
    fn parent(&self) -> Option<Key> {
        self.live.get(self.pass.key())?.parent.clone()
    }

    /// It and its ancestors. Anyone can write a parent's labels on a Kustomization, but not the parent's inventory.
    fn lineage(&self, key: &Key) -> Vec<Key> {
        let parent = |key: &Key| {
            let parent = self.live.get(key)?.parent.clone().filter(|parent| parent != key)?;
            self.live.has(&parent, Link::Lists(&self.id(key).to_inventory_id())).then_some(parent)
        };
        std::iter::successors(Some(key.clone()), parent).take(GENERATIONS).collect()
    }

    /// Ours, and then those of our ancestors.
    fn sources(&self) -> Vec<source::Name> {
        let ancestors = self.lineage(self.pass.key()).into_iter().skip(1);
        let mut sources = vec![source_of(self.pass.key(), &self.pass.spec)];
        sources.extend(ancestors.filter_map(|key| Some(source_of(&key, &self.live.get(&key)?.spec))));
        sources.dedup();
        sources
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
        let address = self.cluster.address();
        if spec.kube_config.is_none() || address == LOCAL {
            return spec.kube_config.is_none() && address == LOCAL;
        }
        let live = self.live.get(key).filter(|live| live.spec.kube_config == spec.kube_config);
        match live.as_ref().and_then(|live| live.cluster.as_deref()) {
            Some(recorded) if recorded != LOCAL => recorded == address,
            _ => (destination::connect(self.controller, key, spec).await.ok())
                .is_none_or(|cluster| cluster.address() == address),
        }
    }

    fn is_refused(&self, key: &Key, spec: &KustomizationSpec) -> bool {
        self.controller.options.no_cross_namespace_refs
            && source::key(&key.namespace, &spec.source_ref).namespace != key.namespace
    }

    async fn artifact(&mut self, name: &source::Name) -> Option<Arc<Artifact>> {
        if !self.artifacts.contains_key(name) {
            let answer = match &self.controller.proposal {
                Some(proposal) => Ok(proposal.artifact(name)),
                None => source::fetch_artifact(&self.controller.cluster, name).await,
            };
            if let Err(error) = &answer {
                let (kind, key) = (name.0.as_str(), &name.1);
                self.unanswered.get_or_insert_with(|| format!("cannot read {kind} '{key}': {error}"));
            }
            self.artifacts.insert(name.clone(), answer.unwrap_or_default().map(Arc::new));
        }
        self.artifacts[name].clone()
    }

    /// `None` if it has no artifact or fails to build, or if a misspelt key may have emptied its build.
    async fn build(
        &mut self,
        key: &Key,
        spec: &Arc<KustomizationSpec>,
        stage: &Stage,
    ) -> Option<Arc<Outline>> {
        let (controller, source) = (self.controller, source_of(key, spec));
        let artifact = self.artifact(&source).await?;
        if !self.trees.contains_key(&source) {
            let tree = controller.artifacts.tree(&artifact.url, &artifact.digest).await.ok();
            self.trees.insert(source.clone(), tree);
        }
        let tree = self.trees[&source].clone()?;
        let outcome = match self.variable_versions(key, spec).await {
            Ok(variables) => {
                let named = references::variable_sources(key, spec)
                    .into_iter()
                    .filter_map(|it| stage.overrides.get_key_value(&it));
                let overrides = named.map(|(holder, entries)| (holder.clone(), entries.clone())).collect();
                let recipe =
                    Recipe { spec: spec.clone(), digest: artifact.digest.clone(), variables, overrides };
                controller.peer_caches.builds.of(controller, key, recipe, stage.number, tree).await
            }
            Err(problem) => Err(problem),
        };
        if let Err(Problem::Reference { is_unanswered: true, .. }) = outcome {
            // Its own message would name an object of a namespace that may not be ours.
            self.unanswered.get_or_insert_with(|| format!("cannot read the variables or keys of '{key}'"));
        }
        outcome.ok().filter(|outline| !outline.is_doubtful)
    }

    async fn variable_versions(
        &mut self,
        key: &Key,
        spec: &KustomizationSpec,
    ) -> Result<Vec<Option<String>>, Problem> {
        let mut versions = Vec::new();
        for holder in references::variable_sources(key, spec) {
            versions.push(self.version_of(&holder).await?);
        }
        Ok(versions)
    }

    async fn version_of(&mut self, holder: &Holder) -> Result<Option<String>, Problem> {
        if !self.variables.contains_key(holder) {
            let object = references::fetch_holder(&self.controller.cluster.client, holder).await?;
            self.variables.insert(
                holder.clone(),
                Reading::of(&object, holder.0, &self.controller.sync.overridden_managers),
            );
        }
        Ok(self.variables[holder].version.clone())
    }
}

fn source_of(key: &Key, spec: &KustomizationSpec) -> source::Name {
    source::name(&key.namespace, &spec.source_ref)
}

fn cannot_tell(owners: &str, cause: &str) -> Problem {
    let message = format!("cannot tell what {owners} want: {cause}");
    Problem::Prune(vec![Failure { message, transient: true }])
}

/// These are never kept for another identity: a tenant must not be able to keep its own revoked access alive.
pub fn grants_access(id: &ObjectId) -> bool {
    id.is_rbac() || id.is("", "ServiceAccount")
}

pub fn parsed(inventory: &Inventory) -> impl Iterator<Item = ObjectId> {
    inventory.keys().filter_map(|id| ObjectId::from_inventory_id(id).ok())
}
