//! The finalizer of RootSync and RepoSync: with the policy `Foreground`, an RSync takes its objects along.

mod conditions;
mod dependencies;
mod destroy;
mod dialect;
mod inventory;
mod syncers;

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use tokio::time::Instant;

pub(super) use dialect::CONFIG_SYNC;
pub use syncers::{Permit, Stop, Syncers};

use crate::api::conditions::Conditions;
use crate::api::config_sync::{self, DELETION_POLICY, INVENTORY_ID_LABEL, SYSTEM_NAMESPACE};
use crate::api::rsync::{Overrides, RSyncStatus, RepoSync, RepoSyncSpec, RootSync, RootSyncSpec};
use crate::api::{GoDuration, InvalidDuration, Time};
use crate::cluster::{self, Cluster, Followed, Key, Kind, Scope, Summary};
use crate::manager::{self, Backoff, Controller, Event, Managed, Manager, Next, Pass, Settings, Upstream};
use crate::sync::{self, Ledger};
use destroy::{Progress, warn_left_behind};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// For objects that are going where no watch shows them.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// No event tells of a right that was granted, or of a namespace that is deleted under a stuck RepoSync.
const RETRIES: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(60) };

pub fn register(manager: &mut Manager, options: &sync::Options, syncers: &Syncers) {
    fn register_kind<K: RSync>(manager: &mut Manager, options: sync::Options, syncers: Syncers) {
        let cluster = manager.cluster().clone();
        manager.register(Ok::<_, Infallible>(RSyncFinalizer::<K> {
            cluster,
            options,
            syncers,
            kind: PhantomData,
        }));
    }
    register_kind::<RootSync>(manager, options.clone(), syncers.clone());
    register_kind::<RepoSync>(manager, options.clone(), syncers.clone());
}

/// What differs between the two kinds.
trait RSync: Managed<Status = RSyncStatus> {
    const IS_ROOT: bool;

    /// Whether it acts as its ServiceAccount rather than as the controller.
    fn has_own_identity(spec: &Self::Spec) -> bool;

    fn overrides(spec: &Self::Spec) -> Option<&Overrides>;
}

impl RSync for RootSync {
    const IS_ROOT: bool = true;

    fn has_own_identity(spec: &RootSyncSpec) -> bool {
        spec.overrides.as_ref().is_some_and(|overrides| !overrides.role_refs.is_empty())
    }

    fn overrides(spec: &RootSyncSpec) -> Option<&Overrides> {
        spec.overrides.as_ref().map(|overrides| &overrides.common)
    }
}

impl RSync for RepoSync {
    const IS_ROOT: bool = false;

    fn has_own_identity(_: &RepoSyncSpec) -> bool {
        true
    }

    fn overrides(spec: &RepoSyncSpec) -> Option<&Overrides> {
        spec.overrides.as_ref()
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
enum Error {
    #[error(transparent)]
    Request(#[from] cluster::Error),
    #[error(
        "ResourceGroup {key} is not this inventory: its label {INVENTORY_ID_LABEL} is {id:?}, not {expected:?}"
    )]
    ForeignInventory { key: Key, id: String, expected: String },
    #[error("spec.override.reconcileTimeout: {0}")]
    Timeout(#[from] InvalidDuration),
    #[error("a RootSync must be in namespace {SYSTEM_NAMESPACE}, and a RepoSync must not")]
    Misplaced,
}

struct RSyncFinalizer<K> {
    cluster: Cluster,
    options: sync::Options,
    syncers: Syncers,
    kind: PhantomData<fn() -> K>,
}

#[derive(Default)]
struct Memory {
    /// Config Sync's own Deployment for this RSync.
    reconciler: Option<Followed<Summary>>,
    is_left_alone: bool,
    is_refused: bool,
    stop: Option<Stop>,
    ledger: Option<Ledger>,
    failed_attempts: u32,
    /// Only the conditions and the finalizer are left to remove.
    is_destroyed: bool,
}

impl<K: RSync> Controller for RSyncFinalizer<K> {
    type Resource = K;
    type Memory = Memory;

    const UPSTREAM: Upstream = Upstream::ConfigSync;
    const ANY_CHANGE_IS_A_TRIGGER: bool = true;
    const CHOOSES_WHEN_TO_FINALIZE: bool = true;

    fn settings(&self) -> Settings {
        Settings {
            name: if K::IS_ROOT { "rootsync" } else { "reposync" },
            component: "rsync-finalizer",
            field_manager: config_sync::FIELD_MANAGER,
            finalizer: Some(config_sync::FINALIZER),
            claim: None,
            trigger_annotations: &[DELETION_POLICY],
            workers: 8,
        }
    }

    async fn reconcile(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Result<Next, manager::Error> {
        if self.is_upstreams(pass, memory).await? {
            return Ok(Next::WhenWoken);
        }
        match pass.annotation(DELETION_POLICY) {
            Some("Foreground") if is_misplaced(pass) => {
                if !std::mem::replace(&mut memory.is_refused, true) {
                    tracing::warn!(error = %Error::Misplaced, "Not adding the finalizer");
                    pass.emit(Event::error("Validation", Error::Misplaced.to_string()));
                }
            }
            Some("Foreground") => pass.set_finalizer(true).await?,
            Some("Orphan") | None => pass.set_finalizer(false).await?,
            Some(policy) => {
                tracing::warn!(policy, "The annotation {DELETION_POLICY} must be Foreground or Orphan")
            }
        }
        Ok(Next::Done)
    }

    async fn finalize(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Result<Next, manager::Error> {
        if self.is_upstreams(pass, memory).await? {
            return Ok(Next::WhenWoken);
        }
        let waker = pass.waker();
        let stop =
            memory.stop.get_or_insert_with(|| self.syncers.stop(&pass.metadata().uid, move || waker.wake()));
        if !stop.is_complete() {
            return Ok(Next::WhenWoken);
        }
        let next = match pass.annotation(DELETION_POLICY) {
            Some("Foreground") if !memory.is_destroyed => self.delete_objects(pass, memory).await?,
            _ => Next::Done,
        };
        if next == Next::Done {
            memory.is_destroyed = true;
            conditions::end(&mut pass.status);
            pass.save().await?;
        }
        Ok(next)
    }
}

impl<K: RSync> RSyncFinalizer<K> {
    /// Config Sync's reconciler would fight over the finalizer, and go on applying during a destroy.
    async fn is_upstreams(&self, pass: &Pass<K>, memory: &mut Memory) -> Result<bool, cluster::Error> {
        let reconciler = memory.reconciler.get_or_insert_with(|| {
            let name = config_sync::reconciler_name(&pass.key().namespace, &pass.key().name);
            let watch =
                self.cluster.watches.of(&Arc::new(Kind::namespaced::<Deployment>()), Scope::Subscribed);
            let waker = pass.waker();
            Followed::new(&watch, Key::new(SYSTEM_NAMESPACE, &name), move |before, after| {
                if before.is_none() || after.is_none() {
                    waker.wake();
                }
            })
        });
        let exists = !is_misplaced(pass) && reconciler.read(&self.cluster.client).await?.is_some();
        if exists && !memory.is_left_alone {
            tracing::info!(deployment = %reconciler.key(), "Leaving it to Config Sync's reconciler");
        }
        memory.is_left_alone = exists;
        Ok(exists)
    }

    async fn delete_objects(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Result<Next, manager::Error> {
        let (now, timeout) = (Instant::now(), timeout::<K>(&pass.spec));
        conditions::begin(&mut pass.status, Time::now());
        // Saving may skip past a change of the policy. The next pass starts from what is stored.
        if pass.status != *pass.saved_status() {
            return Ok(Next::At(now));
        }
        let waiting = memory.ledger.as_ref().zip(timeout.as_ref().ok());
        if let Some(deadline) = waiting.and_then(|(ledger, timeout)| ledger.layer_deadline(*timeout)) {
            return Ok(Next::At(deadline));
        }
        if let Some(why) = reason_to_leave_everything(pass).await? {
            warn_left_behind(pass, [format!("what ResourceGroup {} still lists: {why}", pass.key())]);
            return Ok(Next::Done);
        }
        self.confirm_ours(pass, memory).await?;
        let waker = pass.waker();
        let ledger = memory.ledger.get_or_insert_with(|| Ledger::new(move || waker.wake()));
        let attempt = match timeout {
            _ if is_misplaced(pass) => Err(Error::Misplaced),
            Ok(timeout) => self.destroy(pass, ledger, timeout).await,
            Err(error) => Err(error.into()),
        };
        let progress = match attempt {
            Err(Error::Request(error)) if error.is_conflict() => return Err(manager::Error::Superseded),
            attempt => attempt
                .unwrap_or_else(|error| Progress { errors: vec![error.to_string()], ..Progress::default() }),
        };
        Ok(conclude(pass, memory, progress))
    }

    /// A cache is not enough to justify a delete.
    async fn confirm_ours(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Result<(), manager::Error> {
        pass.confirm_current().await?;
        if let Some(reconciler) = memory.reconciler.as_mut().filter(|_| !is_misplaced(pass))
            && reconciler.fetch(&self.cluster.client).await?.is_some()
        {
            return Err(manager::Error::Superseded);
        }
        Ok(())
    }
}

fn conclude<K: RSync>(
    pass: &mut Pass<K>,
    memory: &mut Memory,
    Progress { errors, is_waiting, awaits_others }: Progress,
) -> Next {
    conditions::set_errors(&mut pass.status, &errors, Time::now());
    if !errors.is_empty() && pass.status != *pass.saved_status() {
        tracing::error!(errors = errors.join("\n"), "Finalization failed, and will be tried again");
    }
    let delay = match (is_waiting, errors.is_empty() && !awaits_others) {
        (false, true) => return Next::Done,
        (true, _) => POLL_INTERVAL,
        (false, false) => RETRIES.after(memory.failed_attempts),
    };
    memory.failed_attempts = if is_waiting { 0 } else { memory.failed_attempts.saturating_add(1) };
    Next::At(Instant::now() + delay)
}

async fn reason_to_leave_everything<K: RSync>(
    pass: &Pass<K>,
) -> Result<Option<&'static str>, cluster::Error> {
    // Its rights and its objects go with the namespace, which would wait for it for ever.
    if pass.is_namespace_going().await? {
        return Ok(Some("the namespace is being deleted"));
    }
    // Uninstalling must not empty the cluster.
    Ok(pass.is_definition_going().await?.then_some("the CRD is being deleted"))
}

/// Anyone with a namespace could otherwise act with the rights of a RootSync.
fn is_misplaced<K: RSync>(pass: &Pass<K>) -> bool {
    K::IS_ROOT != (pass.key().namespace == SYSTEM_NAMESPACE)
}

fn timeout<K: RSync>(spec: &K::Spec) -> Result<Duration, InvalidDuration> {
    let text = K::overrides(spec).and_then(|overrides| overrides.reconcile_timeout.as_ref());
    text.map_or(Ok(DEFAULT_TIMEOUT), |text| text.parse().map(|GoDuration(timeout)| timeout))
}
