//! The finalizer of RootSync and RepoSync: with the policy `Foreground`, an RSync takes its objects along.

mod conditions;
mod destroy;
mod syncers;

use std::convert::Infallible;
use std::marker::PhantomData;
use std::time::Duration;

use tokio::time::Instant;

pub use syncers::{Permit, Stop, Syncers};

use super::config_sync::{Error, RSync, Reconciler, is_misplaced, live_rsyncs, timeout, warn_left_behind};
use super::kustomization;
use crate::api::Time;
use crate::api::config_sync::{self, DELETION_POLICY};
use crate::api::rsync::{RepoSync, RootSync};
use crate::cluster::{self, Cluster};
use crate::manager::{self, Backoff, Controller, Event, Manager, Next, Pass, Settings, Upstream};
use crate::sync::{self, Ledger};
use destroy::Progress;

/// For objects that are going where no watch shows them.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds the wait for others to read their sources. A tenant can make that last for ever.
const PATIENCE_WITH_OTHERS: Duration = Duration::from_secs(30);
/// No event tells of a right that was granted, or of a namespace that is deleted under a stuck RepoSync.
const RETRIES: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(60) };

/// `common` holds the flags that also count for RSyncs.
pub fn register(manager: &mut Manager, common: &kustomization::Options, syncers: &Syncers) {
    fn register_kind<K: RSync>(manager: &mut Manager, common: &kustomization::Options, syncers: &Syncers) {
        let cluster = manager.cluster().clone();
        manager.register(Ok::<_, Infallible>(RSyncFinalizer::<K> {
            cluster,
            options: common.for_sync(),
            default_service_account: common.default_service_account.clone(),
            syncers: syncers.clone(),
            kind: PhantomData,
        }));
    }
    register_kind::<RootSync>(manager, common, syncers);
    register_kind::<RepoSync>(manager, common, syncers);
}

struct RSyncFinalizer<K> {
    cluster: Cluster,
    options: sync::Options,
    /// Of Kustomizations.
    default_service_account: String,
    syncers: Syncers,
    kind: PhantomData<fn() -> K>,
}

#[derive(Default)]
struct Memory {
    reconciler: Reconciler,
    is_left_alone: bool,
    is_refused: bool,
    stop: Option<Stop>,
    ledger: Option<Ledger>,
    awaits_answers_until: Option<Instant>,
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
    async fn is_upstreams(&self, pass: &Pass<K>, memory: &mut Memory) -> Result<bool, cluster::Error> {
        let exists = memory.reconciler.exists(&self.cluster, pass).await?;
        if exists && !memory.is_left_alone {
            let deployment = config_sync::reconciler_name(&pass.key().namespace, &pass.key().name);
            tracing::info!(deployment, "Leaving it to Config Sync's reconciler");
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
            warn_left_behind(pass, [format!("what ResourceGroup {} still lists: {why}", pass.key())], &[]);
            return Ok(Next::Done);
        }
        if self.awaits_answers(memory).await? {
            return Ok(Next::At(now + POLL_INTERVAL));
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

    /// After a restart, and when a successor has just been created, others have yet to tell what they want.
    async fn awaits_answers(&self, memory: &mut Memory) -> Result<bool, cluster::Error> {
        let (directory, now) = (&self.syncers.directory, Instant::now());
        if !directory.expects_answers() || memory.awaits_answers_until.is_some_and(|until| until <= now) {
            return Ok(false);
        }
        let is_awaiting =
            !live_rsyncs(&self.cluster).await?.iter().all(|(it, _)| directory.has_answered(&it.id));
        if is_awaiting && memory.awaits_answers_until.is_none() {
            tracing::info!("Waiting for other RSyncs to read their sources");
            memory.awaits_answers_until = Some(now + PATIENCE_WITH_OTHERS);
        }
        Ok(is_awaiting)
    }

    /// A cache is not enough to justify a delete.
    async fn confirm_ours(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Result<(), manager::Error> {
        pass.confirm_current().await?;
        if memory.reconciler.has_appeared(&self.cluster.client).await? {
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
