//! The controllers of `lockstep run`, in the sandbox's own process.
//!
//! Without `--fetch` none has a way out of the machine: no source controller runs, builds have no loader
//! for remote bases, the keyring asks no key service, and no other cluster is opened.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::plan::adjust::adjust;
use super::plan::{Plan, Planner, Supply};
use super::{ControlPlane, Error, builds};
use crate::api::conditions::{ConditionStatus, READY, RECONCILING, STALLED};
use crate::api::kustomization::{Kustomization, KustomizationSpec};
use crate::api::names::{KUSTOMIZE_GROUP, REQUESTED_AT};
use crate::cluster::{self, Cluster};
use crate::controllers::kustomization::Kustomizations;
use crate::controllers::{self, Name};
use crate::manager::{self, Controller, Manager, Next, Pass, Settings, Shard, Upstream};
use crate::manifest::ObjectId;
use crate::source::{ArtifactOptions, Artifacts, Storage};

/// On a source, `true` gives it to the source controllers.
pub const FETCH_LABEL: &str = "sandbox.lockstep.dev/fetch";

/// The reason of a Kustomization that is Ready only so that its dependants can run.
pub const NOT_CHECKED: &str = "NotCheckedHere";

/// How soon one that the controller does not run follows a new plan.
const EXCUSED_POLL: Duration = Duration::from_millis(200);

pub async fn connect(plane: &ControlPlane) -> Result<Cluster, Error> {
    Ok(Cluster::new(cluster::connect(plane.controller_config().await?)?))
}

pub async fn applying(
    plane: &ControlPlane,
    planner: &Planner,
    plan: watch::Receiver<Arc<Plan>>,
    (storage, events_url): (Storage, Url),
    stop: CancellationToken,
) -> Result<Manager, Error> {
    let always = [
        "lockstep",
        "--feature-gates=ExternalArtifact=true,ObjectLevelWorkloadIdentity=true",
        // A changed variable must take effect now, not at the next interval.
        "--watch-configs-label-selector=",
    ];
    let current = plan.borrow().clone();
    let flags = always.into_iter().chain(current.root.flags.iter().map(String::as_str));
    let options =
        controllers::Options::try_parse_from(flags).map_err(|error| Error::Flags(error.to_string()))?;
    let served = planner.served.clone();
    let renderer = builds::renderer(planner.settings.fetch && !current.root.refuses_remote_bases())
        .with_adjustment(Arc::new(move |objects| adjust(objects, &served)));
    let artifacts = Artifacts::new(ArtifactOptions { storage: Some(storage), ..Default::default() });
    let cluster = connect(plane).await?;
    let controller = Kustomizations::new(cluster.clone(), artifacts, renderer, options.kustomization)
        .confined(planner.builds.keyring());
    let mut manager =
        Manager::new(cluster, manager::Options { events_url: Some(events_url), ..Default::default() }, stop);
    manager.register(Ok::<_, Infallible>(Rehearsing { controller, plan }));
    Ok(manager)
}

/// They see only the sources with [`FETCH_LABEL`].
pub async fn fetching(plane: &ControlPlane, stop: CancellationToken) -> Result<Manager, Error> {
    let shard = Shard::new(format!("{FETCH_LABEL}=true").parse().map_err(Error::Flags)?);
    let mut manager =
        Manager::new(connect(plane).await?, manager::Options { shard, ..Default::default() }, stop);
    let mut options = controllers::Options::default();
    options.storage.storage_addr = "127.0.0.1:0".into();
    options.storage.storage_path = Some(plane.folder().join("fetched-artifacts"));
    options.controllers = vec![Name::GitRepository, Name::OciRepository];
    controllers::register(&mut manager, options).await;
    Ok(manager)
}

/// Keeps from the controller the Kustomizations that cannot run here, and the waits that would never end.
struct Rehearsing {
    controller: Kustomizations,
    plan: watch::Receiver<Arc<Plan>>,
}

impl Controller for Rehearsing {
    type Resource = Kustomization;
    type Memory = <Kustomizations as Controller>::Memory;

    const UPSTREAM: Upstream = Kustomizations::UPSTREAM;

    fn settings(&self) -> Settings {
        self.controller.settings()
    }

    async fn reconcile(
        &self,
        pass: &mut Pass<Kustomization>,
        memory: &mut Self::Memory,
    ) -> Result<Next, manager::Error> {
        let plan = self.plan.borrow().clone();
        let id = ObjectId::new(KUSTOMIZE_GROUP, "Kustomization", &pass.key().namespace, &pass.key().name);
        let Some(unit) = plan.units.get(&id) else { return self.controller.reconcile(pass, memory).await };
        let has_run = pass.status.conditions.get(READY).is_some_and(|ready| ready.reason != NOT_CHECKED);
        let supply = plan.source_of(&id, &pass.spec);
        match (&unit.excuse, supply) {
            // One that is suspended later keeps its last outcome.
            _ if pass.spec.suspend && has_run => {}
            (Some(excuse), _) => return Ok(answer(pass, ConditionStatus::True, excuse, supply)),
            (None, Some(Supply::Fetched(None) | Supply::Awaited)) => {
                return Ok(answer(pass, ConditionStatus::False, "its source has not been fetched", None));
            }
            (None, _) => {}
        }
        let rehearsed: Arc<KustomizationSpec> = unit.without_endless_waits(&id, &pass.spec).into();
        let declared = std::mem::replace(&mut pass.spec, rehearsed);
        let next = self.controller.reconcile(pass, memory).await;
        pass.spec = declared;
        next
    }

    async fn finalize(
        &self,
        pass: &mut Pass<Kustomization>,
        memory: &mut Self::Memory,
    ) -> Result<Next, manager::Error> {
        self.controller.finalize(pass, memory).await
    }
}

fn answer(
    pass: &mut Pass<Kustomization>,
    ready: ConditionStatus,
    why: &str,
    supply: Option<&Supply>,
) -> Next {
    let (stamp, request) = (pass.stamp(), pass.annotation(REQUESTED_AT).map(String::from));
    let status = &mut pass.status;
    status.conditions.set(READY, ready, NOT_CHECKED, why, stamp);
    [RECONCILING, STALLED].into_iter().for_each(|kind| status.conditions.remove(kind));
    (status.observed_generation, status.last_handled_reconcile_at) = (Some(stamp.generation), request);
    status.last_applied_revision = supply.and_then(Supply::revision).map(Into::into);
    // With none, the others would take it for one that fails to build, and hold their deletes.
    status.inventory.get_or_insert_default();
    Next::At(Instant::now() + EXCUSED_POLL)
}
