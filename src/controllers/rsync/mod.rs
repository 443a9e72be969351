//! The syncer of RootSync and RepoSync: fetch, render, declare, apply, wait, prune.
//!
//! As for a Kustomization there is one path, which finds more or less to do. The finalizer is a
//! controller of its own, which stops this one first.

mod bindings;
mod declare;
mod fetch;
mod knv;
mod memory;
mod peers;
mod poller;
mod reader;
mod run;
mod settings;
mod status;

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::config_sync::{self, Answer, RSync, Reconciler};
use super::rsync_finalizer::Syncers;
use super::{Limits, kustomization};
use crate::api::config_sync::{DELETION_POLICY, FIELD_MANAGER, FINALIZER};
use crate::api::rsync::{RepoSync, RootSync};
use crate::api::{Time, names};
use crate::cluster::Cluster;
use crate::manager::{self, Controller, Event, Manager, Next, Pass, Upstream};
use crate::render::Renderer;
use crate::sync;
use fetch::Fetcher;
use memory::Syncing;
use settings::Settings;
use status::SetUp;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "rsync-options")]
pub struct Options {
    /// This cluster's name, for the cluster selectors of RootSyncs and RepoSyncs
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    cluster_name: String,
}

/// What the controllers of both kinds share.
struct Shared {
    cluster: Cluster,
    fetcher: Fetcher,
    renderer: Renderer,
    syncers: Syncers,
    sync: sync::Options,
    cluster_name: String,
    /// Of Kustomizations.
    default_service_account: String,
    most_objects: usize,
    verify_interval: Duration,
    workers: usize,
}

/// `common` holds the flags that also count for RSyncs.
pub fn register(
    manager: &mut Manager,
    options: Options,
    common: &kustomization::Options,
    limits: Limits,
    renderer: Renderer,
    syncers: Syncers,
) {
    let cluster = manager.cluster().clone();
    syncers.directory.expect_answers();
    let shared = Arc::new(Shared {
        fetcher: Fetcher::new(cluster.client.clone(), limits.of_artifacts(), limits.of_builds().bytes_read),
        cluster,
        renderer,
        syncers,
        sync: common.for_sync(),
        cluster_name: options.cluster_name,
        default_service_account: common.default_service_account.clone(),
        most_objects: limits.of_builds().objects,
        verify_interval: common.verify_interval.0,
        workers: common.concurrent.get(),
    });
    manager.register(Ok::<_, Infallible>(Syncer::<RootSync>(shared.clone(), PhantomData)));
    manager.register(Ok::<_, Infallible>(Syncer::<RepoSync>(shared, PhantomData)));
}

struct Syncer<K>(Arc<Shared>, PhantomData<fn() -> K>);

#[derive(Default)]
struct Memory {
    reconciler: Reconciler,
    /// Dropping it ends polling and drift repair.
    syncing: Option<Syncing>,
    answer: Option<Answer>,
}

impl<K: RSync> Controller for Syncer<K> {
    type Resource = K;
    type Memory = Memory;

    const UPSTREAM: Upstream = Upstream::ConfigSync;

    // The coming and going of the other controller's finalizer are waited for.
    const ANY_CHANGE_IS_A_TRIGGER: bool = true;
    const CHOOSES_WHEN_TO_FINALIZE: bool = true;

    fn settings(&self) -> manager::Settings {
        manager::Settings {
            name: if K::IS_ROOT { "rootsync-syncer" } else { "reposync-syncer" },
            component: "rsync",
            field_manager: FIELD_MANAGER,
            finalizer: K::IS_ROOT.then_some(bindings::FINALIZER),
            claim: None,
            trigger_annotations: &[DELETION_POLICY, names::REQUESTED_AT, names::APPROVE_PRUNE],
            workers: self.0.workers,
        }
    }

    async fn reconcile(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Result<Next, manager::Error> {
        let shared = &*self.0;
        let permit = shared.syncers.permit(&pass.metadata().uid);
        let is_upstreams = memory.reconciler.exists(&shared.cluster, pass).await?;
        let Some(permit) = permit.filter(|_| !is_upstreams) else {
            memory.syncing = None;
            memory.answer.get_or_insert_with(|| shared.syncers.directory.answer(config_sync::id_of(pass)));
            if is_upstreams {
                pass.set_finalizer(false).await?;
            }
            return Ok(Next::WhenWoken);
        };
        let policy = pass.annotation(DELETION_POLICY);
        let settings = match config_sync::is_misplaced(pass) {
            true => Err(config_sync::Error::Misplaced.to_string()),
            false => Settings::read::<K>(pass.key(), &pass.spec, policy),
        };
        // What was applied before the finalizer is stored could outlive the RSync.
        let awaits_finalizer = policy == Some("Foreground") && !has_finalizer(pass);
        let next = match settings {
            Err(refusal) => {
                memory.syncing = None;
                stall(pass, "Validation", &refusal);
                Next::WhenWoken
            }
            Ok(_) if awaits_finalizer => return Ok(Next::WhenWoken),
            Ok(settings) => run::run(shared, pass, memory, &settings, &permit).await?,
        };
        if memory.syncing.as_ref().is_none_or(|syncing| !syncing.awaits_source) {
            memory.answer.get_or_insert_with(|| shared.syncers.directory.answer(config_sync::id_of(pass)));
        }
        // The finalizer writes the status too, once the permit is dropped.
        pass.save().await.map(|()| next)
    }

    /// Revokes a RootSync's roles, once the other controller no longer needs them to delete its objects.
    async fn finalize(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Result<Next, manager::Error> {
        memory.syncing = None;
        if has_finalizer(pass) {
            return Ok(Next::WhenWoken);
        }
        if !config_sync::is_misplaced(pass) {
            bindings::bind(&self.0.cluster.client, pass.key(), &[]).await?;
        }
        Ok(Next::Done)
    }
}

/// The one that deletes its objects.
fn has_finalizer<K: RSync>(pass: &Pass<K>) -> bool {
    pass.metadata().finalizers.iter().any(|it| it == FINALIZER)
}

fn report_set_up<K: RSync>(pass: &mut Pass<K>, state: SetUp<'_>) {
    let (key, generation) = (pass.key().clone(), pass.metadata().generation);
    status::set_up(&mut pass.status, &key, generation, state, Time::now());
}

fn stall<K: RSync>(pass: &mut Pass<K>, reason: &str, message: &str) {
    report_set_up(pass, SetUp::Stalled(reason, message));
    if pass.status != *pass.saved_status() {
        tracing::error!(error = message, "{}", manager::STALL_LOG);
        pass.emit(Event::error(reason, message));
    }
}
