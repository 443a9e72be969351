//! The Kustomization controller: artifact, build, apply, prune, health.
//!
//! There is one path. A new revision, a timer, drift, a finished rollout and a ready dependency all
//! start the same run, which finds more or less to do.

mod choices;
mod dependencies;
mod destination;
mod dialect;
mod finalize;
mod history;
mod memory;
mod notices;
mod options;
mod peers;
pub mod preview;
mod problem;
mod references;
mod refusal;
mod report;
mod run;
mod source;
mod triggers;

use std::sync::Arc;
use std::time::Duration;

pub use dialect::FLUX;
pub(super) use memory::CacheEntry;
pub use options::{Gate, Options};
pub(super) use peers::grants_access;
pub use references::credentials_context;

use crate::api::conditions::Conditions;
use crate::api::kustomization::{Kustomization, KustomizationSpec, KustomizationStatus};
use crate::api::names;
use crate::cluster::remote::Remotes;
use crate::cluster::{Cluster, Key, LOCAL};
use crate::credentials;
use crate::manager::{self, Controller, Managed, Next, Settings, Upstream};
use crate::render::Renderer;
use crate::sops::Keyring;
use crate::source::Artifacts;
use crate::sync::{self, Policy, Target};

type Pass = manager::Pass<Kustomization>;

/// Bounds back-off for a Kustomization whose own intervals are zero.
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

pub struct Kustomizations {
    cluster: Cluster,
    artifacts: Artifacts,
    renderer: Renderer,
    peer_caches: peers::Caches,
    directory: peers::Directory,
    rsync_inventories: super::config_sync::other_family::Inventories,
    credentials: Arc<credentials::Context>,
    remotes: Remotes,
    /// See [`Self::confined`].
    only_keyring: Option<Arc<Keyring>>,
    triggers: triggers::Watched,
    options: Options,
    sync: sync::Options,
    remote_sync: sync::Options,
    /// What stands in for sources and variables, in a preview.
    proposal: Option<preview::Proposal>,
}

impl Kustomizations {
    pub fn new(cluster: Cluster, artifacts: Artifacts, renderer: Renderer, options: Options) -> Self {
        let credentials = references::credentials_context(&cluster.client, &options);
        Self {
            remotes: destination::remotes(&options, &credentials, &cluster),
            cluster,
            artifacts,
            renderer,
            peer_caches: Default::default(),
            directory: Default::default(),
            rsync_inventories: Default::default(),
            only_keyring: None,
            credentials,
            triggers: triggers::Watched::new(&options),
            sync: options.for_sync(),
            remote_sync: sync::Options { own_namespace: None, ..options.for_sync() },
            options,
            proposal: None,
        }
    }

    /// Uses no credential that a Kustomization names: it decrypts with this keyring alone, and opens no
    /// other cluster.
    pub fn confined(self, keyring: Arc<Keyring>) -> Self {
        Self { only_keyring: Some(keyring), ..self }
    }

    /// The ServiceAccount to act as, if not the controller's own identity.
    fn service_account<'a>(&'a self, spec: &'a KustomizationSpec) -> Option<&'a str> {
        let named = [spec.service_account_name.as_deref(), Some(&self.options.default_service_account)];
        named.into_iter().flatten().find(|name| !name.is_empty())
    }

    fn as_identity(&self, cluster: &Cluster, key: &Key, spec: &KustomizationSpec) -> Cluster {
        let name = self.service_account(spec);
        name.map_or_else(|| cluster.clone(), |name| cluster.as_service_account(&key.namespace, name))
    }

    /// `destination` is what [`destination::connect`] gave.
    fn target(&self, pass: &Pass, destination: &Cluster, policy: Arc<Policy>) -> Target<'_> {
        let (key, spec, is_remote) = (pass.key(), &*pass.spec, destination.address() != LOCAL);
        Target {
            cluster: self.as_identity(destination, key, spec),
            home: is_remote.then(|| self.as_identity(&self.cluster, key, spec)),
            owner: dialect::owner(key),
            policy,
            options: if is_remote { &self.remote_sync } else { &self.sync },
        }
    }
}

fn nonzero_delay(interval: Duration) -> Duration {
    if interval.is_zero() { LONGEST_DELAY } else { interval }
}

impl Managed for Kustomization {
    fn conditions(status: &mut KustomizationStatus) -> Option<&mut Conditions> {
        Some(&mut status.conditions)
    }
}

impl Controller for Kustomizations {
    type Resource = Kustomization;
    type Memory = memory::Memory;

    const UPSTREAM: Upstream = Upstream::Flux;

    fn settings(&self) -> Settings {
        Settings {
            name: "kustomization",
            component: "kustomize-controller",
            field_manager: names::STATUS_MANAGER,
            finalizer: Some(names::FINALIZER),
            claim: None,
            trigger_annotations: &[
                names::REQUESTED_AT,
                names::APPROVE_PRUNE,
                names::DRIFT_MODE,
                names::APPLY_MODE,
            ],
            workers: self.options.concurrent.get(),
        }
    }

    fn is_failing(memory: &Self::Memory) -> bool {
        memory.schedule.streak.as_ref().is_some_and(|streak| streak.last.paces_wakeups)
    }

    async fn reconcile(&self, pass: &mut Pass, memory: &mut Self::Memory) -> Result<Next, manager::Error> {
        self.peer_caches.sweep_if_due(&self.directory);
        let outcome = run::reconcile(self, pass, memory).await;
        if outcome.is_err() {
            memory.start_over();
        }
        outcome
    }

    async fn finalize(&self, pass: &mut Pass, memory: &mut Self::Memory) -> Result<Next, manager::Error> {
        self.peer_caches.sweep_if_due(&self.directory);
        finalize::finalize(self, pass, memory).await
    }
}
