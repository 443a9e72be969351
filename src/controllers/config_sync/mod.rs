//! What the syncer and the finalizer of RootSyncs and RepoSyncs share.

pub mod claims;
pub mod conditions;
pub mod dependencies;
pub mod dialect;
mod directory;
pub mod inventory;
pub mod other_family;
mod reconciler;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

pub use dialect::CONFIG_SYNC;
pub use directory::{Answer, Directory, Peer, Post, Wanted};
pub use reconciler::Reconciler;

use crate::api::conditions::Conditions;
use crate::api::config_sync::{INVENTORY_ID_LABEL, SYSTEM_NAMESPACE, reconciler_name};
use crate::api::resource_group::ResourceGroup;
use crate::api::rsync::{
    CommonSpec, Overrides, RSyncStatus, RepoSync, RepoSyncSpec, RootOverrides, RootSync, RootSyncSpec,
};
use crate::api::{GoDuration, InvalidDuration};
use crate::cluster::{self, Cluster, Key, Kind};
use crate::manager::{Event, Managed, Pass};
use crate::manifest::ObjectId;
use crate::sync::{self, Change, Inventory, Owner, Policy, Target};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// The spec of either kind.
pub struct Spec<'a> {
    pub common: &'a CommonSpec,
    pub source_format: Option<&'a str>,
    pub overrides: Option<&'a Overrides>,
    pub root_overrides: Option<&'a RootOverrides>,
}

/// What differs between the two kinds.
pub trait RSync: Managed<Status = RSyncStatus> {
    const IS_ROOT: bool;

    fn view(spec: &Self::Spec) -> Spec<'_>;

    /// Whether it acts as its ServiceAccount rather than as the controller.
    fn has_own_identity(spec: &Self::Spec) -> bool {
        !Self::IS_ROOT || Self::view(spec).root_overrides.is_some_and(|it| !it.role_refs.is_empty())
    }
}

impl RSync for RootSync {
    const IS_ROOT: bool = true;

    fn view(spec: &RootSyncSpec) -> Spec<'_> {
        let (source_format, root_overrides) = (spec.source_format.as_deref(), spec.overrides.as_ref());
        Spec {
            common: &spec.common,
            source_format,
            overrides: root_overrides.map(|it| &it.common),
            root_overrides,
        }
    }
}

impl RSync for RepoSync {
    const IS_ROOT: bool = false;

    fn view(spec: &RepoSyncSpec) -> Spec<'_> {
        let (common, overrides) = (&spec.common, spec.overrides.as_ref());
        Spec { common, source_format: Some("unstructured"), overrides, root_overrides: None }
    }
}

impl Managed for RootSync {
    fn conditions(_: &mut RSyncStatus) -> Option<&mut Conditions> {
        None
    }
}

impl Managed for RepoSync {
    fn conditions(_: &mut RSyncStatus) -> Option<&mut Conditions> {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Request(#[from] cluster::Error),
    #[error(
        "ResourceGroup {key} is not this inventory: its label {INVENTORY_ID_LABEL} is {id:?}, not {expected:?}"
    )]
    ForeignInventory { key: Key, id: String, expected: String },
    #[error("ResourceGroup {0} was deleted as soon as it was made")]
    VanishingInventory(Key),
    #[error("spec.override.reconcileTimeout: {0}")]
    Timeout(#[from] InvalidDuration),
    #[error("a RootSync must be in namespace {SYSTEM_NAMESPACE}, and a RepoSync must not")]
    Misplaced,
}

pub fn id_of<K: RSync>(pass: &Pass<K>) -> ObjectId {
    pass.siblings().kind().id(pass.key())
}

/// The only kind of RSync that may be in a namespace.
pub fn kind_in(namespace: &str) -> Kind {
    if namespace == SYSTEM_NAMESPACE {
        Kind::namespaced::<RootSync>()
    } else {
        Kind::namespaced::<RepoSync>()
    }
}

/// Asks the server for every RSync that may sync.
pub async fn live_rsyncs(cluster: &Cluster) -> Result<Vec<(Peer, Value)>, cluster::Error> {
    let mut live = Vec::new();
    for kind in [Kind::namespaced::<RootSync>(), Kind::namespaced::<RepoSync>()] {
        match cluster.client.list::<Value>(&kind, "", "").await {
            Err(error) if error.is_unserved_path() => {}
            listed => {
                live.extend(listed?.into_iter().filter_map(|it| Some((Peer::of(&kind.name, &it)?, it))))
            }
        }
    }
    Ok(live)
}

/// Anyone with a namespace could otherwise act with the rights of a RootSync.
pub fn is_misplaced<K: RSync>(pass: &Pass<K>) -> bool {
    K::IS_ROOT != (pass.key().namespace == SYSTEM_NAMESPACE)
}

pub fn timeout<K: RSync>(spec: &K::Spec) -> Result<Duration, InvalidDuration> {
    let text = K::view(spec).overrides.and_then(|overrides| overrides.reconcile_timeout.as_ref());
    text.map_or(Ok(DEFAULT_TIMEOUT), |text| text.parse().map(|GoDuration(timeout)| timeout))
}

/// A tenant writes its source and can edit its inventory, so the controller's own rights would let it do anything.
pub fn target<'a, K: RSync>(
    cluster: &Cluster,
    pass: &Pass<K>,
    policy: Arc<Policy>,
    options: &'a sync::Options,
) -> Target<'a> {
    let key = pass.key();
    let cluster = if K::has_own_identity(&pass.spec) {
        cluster.as_service_account(SYSTEM_NAMESPACE, &reconciler_name(&key.namespace, &key.name))
    } else {
        cluster.clone()
    };
    Target { cluster, owner: Owner { dialect: &CONFIG_SYNC, id: id_of(pass) }, home: None, policy, options }
}

/// The members that may be deleted, and those that a RepoSync may not touch whatever its rights. The
/// RSync and its inventory are in neither.
pub async fn split_by_reach<K: RSync>(
    cluster: &Cluster,
    pass: &Pass<K>,
    members: Vec<ObjectId>,
) -> Result<(Inventory, Vec<ObjectId>), cluster::Error> {
    let (since, own_id, group_id) =
        (Instant::now(), id_of(pass), Kind::namespaced::<ResourceGroup>().id(pass.key()));
    let (mut within, mut outside, mut is_namespaced) = (Inventory::new(), Vec::new(), HashMap::new());
    for id in &members {
        let (kind, is_local) = ((&id.group, &id.kind), id.namespace == own_id.namespace);
        // The server ignores the namespace of a cluster-scoped object.
        if !K::IS_ROOT && is_local && !is_namespaced.contains_key(&kind) {
            let scope = match cluster.discovery.find(&id.group, &id.kind, None, since).await {
                Ok(served) => served.namespaced,
                // Reading the member will tell whether it is gone.
                Err(cluster::Error::NotServed { .. } | cluster::Error::GroupUnavailable(_)) => true,
                Err(error) => return Err(error),
            };
            is_namespaced.insert(kind, scope);
        }
        if !(K::IS_ROOT || is_local && is_namespaced[&kind]) {
            outside.push(id.clone());
        } else if *id != own_id && *id != group_id {
            within.insert(dialect::inventory_id(id), String::new());
        }
    }
    Ok((within, outside))
}

pub fn log_changes(changes: &[Change]) {
    if !changes.is_empty() {
        let changes = Vec::from_iter(changes.iter().map(Change::to_string)).join("\n");
        tracing::info!(changes, "Changed the cluster");
    }
}

/// `outsiders` are those of [`split_by_reach`].
pub fn warn_left_behind<K: RSync>(
    pass: &Pass<K>,
    lines: impl IntoIterator<Item = String>,
    outsiders: &[ObjectId],
) {
    let outside =
        outsiders.iter().map(|id| format!("{id}: it is outside namespace {}", pass.key().namespace));
    let lines = Vec::from_iter(lines.into_iter().chain(outside));
    if !lines.is_empty() {
        let message = format!("Not deleted:\n{}", lines.join("\n"));
        tracing::warn!("{message}");
        pass.emit(Event::error("LeftBehind", message));
    }
}
