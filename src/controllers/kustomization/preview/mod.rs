//! What the controller would do if some sources came to hold other files. It is the controller's own build,
//! checks and prune, on a client that cannot write.

mod inheritance;
mod roster;
mod run;
mod secrets;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::references::{Holder, Overrides};
pub use super::source::Name as SourceName;
use super::{Kustomizations, Options};
use crate::api::Artifact;
use crate::cluster::{Cluster, Key, Watch, Whole};
use crate::credentials::Entries;
use crate::manifest::ObjectId;
use crate::redact::Secrets;
use crate::render::Renderer;
use crate::source::Artifacts;
use crate::sync::{Foreseen, Pruned};
pub use inheritance::{Provider, inherited};
use roster::Roster;

const KUSTOMIZATIONS_AT_ONCE: usize = 8;

pub(super) struct Proposal {
    artifacts: HashMap<SourceName, Artifact>,
    variables: Mutex<Overrides>,
}

impl Proposal {
    /// Other sources serve their artifacts inside the cluster only. Their Kustomizations want what they have.
    pub fn artifact(&self, source: &SourceName) -> Option<Artifact> {
        self.artifacts.get(source).cloned()
    }

    pub fn variables(&self, holder: &Holder) -> Option<Arc<Entries>> {
        self.variables.lock().get(holder).cloned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Stays,
    IsCreated,
    IsDeleted,
}

/// What becomes of one Kustomization's objects. Nothing in it is masked yet.
pub struct Outlook {
    pub key: Key,
    pub fate: Fate,
    pub is_suspended: bool,
    pub applied: Vec<(ObjectId, Foreseen)>,
    /// Objects whose Namespace or CRD is new too, so that the server cannot check them.
    pub unchecked: HashSet<ObjectId>,
    pub pruned: Pruned,
    /// Objects that stay in the cluster and leave the inventory, each with the reason.
    pub abandoned: Vec<(ObjectId, String)>,
    /// Why it gets no further.
    pub problem: Option<String>,
    /// All that its objects hold now or will, as far as that can be told.
    pub secrets: Secrets,
    /// Whether a live object may hold a secret that `secrets` lacks: one decrypted from a file that is gone,
    /// reshaped by an expression that is gone, or since replaced in its Secret.
    pub has_unknown_secrets: bool,
    /// The objects of which the same is true because of the Kustomization that they come from.
    pub taken_with_unknown_secrets: HashSet<ObjectId>,
}

pub struct Preview {
    controller: Kustomizations,
    siblings: Arc<Watch<Whole>>,
    /// Makes requests as the caller, whatever ServiceAccount a Kustomization names.
    is_as_caller: bool,
}

/// The parts of a controller, and the artifacts that the sources are to hold.
pub struct Setting {
    pub artifacts: Artifacts,
    pub renderer: Renderer,
    pub options: Options,
    pub proposed: HashMap<SourceName, Artifact>,
    pub is_as_caller: bool,
}

impl Preview {
    /// `siblings` shows the Kustomizations, and has listed them.
    pub fn new(mut cluster: Cluster, siblings: Arc<Watch<Whole>>, setting: Setting) -> Self {
        cluster.client = cluster.client.rehearsing();
        let proposal = Proposal { artifacts: setting.proposed, variables: Mutex::default() };
        let mut controller =
            Kustomizations::new(cluster, setting.artifacts, setting.renderer, setting.options);
        controller.proposal = Some(proposal);
        Self { controller, siblings, is_as_caller: setting.is_as_caller }
    }

    /// For each wanted Kustomization that builds from the proposed sources, will do so, or is deleted by one
    /// that does, and for that one. `None` if the Kustomizations cannot be watched.
    pub async fn outlooks(&self, is_wanted: impl Fn(&Key) -> bool) -> Option<Vec<Outlook>> {
        let roster = Roster::gather(self, self.siblings.all()?, &is_wanted).await;
        let disowning: HashSet<_> =
            roster.live.keys().filter(|key| is_wanted(key)).flat_map(|key| roster.disowning(key)).collect();
        let wanted =
            stream::iter(roster.members.iter().filter(|(key, _)| is_wanted(key) || disowning.contains(key)));
        let runs = wanted.map(|(key, member)| self.foresee(&roster, key, member));
        let outlooks = runs.buffer_unordered(KUSTOMIZATIONS_AT_ONCE).map(|it| (it.key.clone(), it));
        let mut outlooks: BTreeMap<_, _> = outlooks.collect().await;
        let mut doomed = Vec::from_iter(outlooks.values().flat_map(|outlook| roster.deleted_by(outlook)));
        while let Some(key) = doomed.pop() {
            if outlooks.get(&key).is_none_or(|known| known.fate != Fate::IsDeleted) {
                let outlook = self.foresee_deletion(&roster, &key).await;
                doomed.extend(roster.deleted_by(&outlook));
                outlooks.insert(key, outlook);
            }
        }
        Some(outlooks.into_values().collect())
    }
}
