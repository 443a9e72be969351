//! A control plane with the stand-ins of one plan at a time, and the progress of its sync.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::json;
use tokio::sync::watch;

use super::mirror::{Live, Mirror};
use super::plan::{Plan, Planner, Supply};
use super::progress::{Item, Next, Progress, State};
use super::provider::Provider;
use super::publisher::{Publisher, Shelf, new_downloads};
use super::repository::Revision;
use super::{ControlPlane, Error, KUSTOMIZE_API};
use crate::api::names::{KUSTOMIZE_GROUP, REQUESTED_AT};
use crate::manifest::ObjectId;
use crate::redact;

const SECOND_RUN: &str = "sandbox-second-run";

pub struct Stage {
    pub planner: Planner,
    pub plan: watch::Sender<Arc<Plan>>,
    pub mirror: Mirror,
    pub publisher: Publisher,
    provider: Provider,
    /// The Kustomizations that have yet to answer [`Self::run_again`].
    unconfirmed: BTreeSet<ObjectId>,
    /// Last, so that its folder outlives those who write there.
    pub plane: ControlPlane,
}

impl Stage {
    pub async fn set(plane: ControlPlane, planner: Planner, plan: Arc<Plan>) -> Result<Self, Error> {
        let mut provider = Provider::new(plane.objects());
        provider.prepare(&plan).await?;
        let publisher =
            Publisher::new(plane.objects(), Shelf::open(&plane.folder().join("artifacts")).await?);
        let mirror = Mirror::start(plane.objects()).await?;
        let (plan, unconfirmed) = (watch::Sender::new(plan), BTreeSet::new());
        Ok(Self { planner, plan, mirror, publisher, provider, unconfirmed, plane })
    }

    pub fn current(&self) -> Arc<Plan> {
        self.plan.borrow().clone()
    }

    /// The plan for a revision that follows the current one.
    pub async fn plan_next(&mut self, revision: Arc<Revision>) -> Result<Arc<Plan>, Error> {
        self.planner.remember(&self.current());
        self.planner.plan(revision).await
    }

    pub async fn adopt(&mut self, plan: Arc<Plan>) -> Result<(), Error> {
        redact::learn(&plan.secrets());
        self.provider.prepare(&plan).await?;
        self.plan.send_replace(plan);
        Ok(())
    }

    /// Has the next steps confirm every success. One may have come before the deletion of something that it needs.
    pub fn run_again(&mut self, progress: &Progress) {
        let is_success = |item: &&Item| item.id.group == KUSTOMIZE_GROUP && item.state == State::Ready;
        self.unconfirmed = progress.items.iter().filter(is_success).map(|item| item.id.clone()).collect();
    }

    /// Says whether all have answered.
    async fn confirm_successes(&mut self, progress: &Progress, live: &Live) -> kube::Result<bool> {
        let is_open = |item: &&Item| {
            self.unconfirmed.contains(&item.id)
                && matches!(item.state, State::Ready | State::InProgress)
                && live[&item.id]["status"]["lastHandledReconcileAt"] != SECOND_RUN
        };
        self.unconfirmed = progress.items.iter().filter(is_open).map(|item| item.id.clone()).collect();
        let unasked = self
            .unconfirmed
            .iter()
            .filter(|id| live[*id]["metadata"]["annotations"][REQUESTED_AT] != SECOND_RUN);
        try_join_all(unasked.map(|id| self.request_run(id, SECOND_RUN))).await?;
        Ok(self.unconfirmed.is_empty())
    }

    /// Does what the missing parts of a cluster would do now.
    pub async fn step(&mut self) -> Result<Progress, Error> {
        self.plane.ensure_running()?;
        let live = self.mirror.now();
        let downloads = new_downloads(&self.current(), &live).await?;
        if !downloads.is_empty() {
            self.planner.fetched.extend(downloads);
            let plan = self.planner.plan(self.current().revision.clone()).await?;
            self.adopt(plan).await?;
        }
        let plan = self.current();
        // Variables go first, so that a build of the new revision finds them.
        let was_provided = self.provider.keep_up(&plan, &live).await?;
        let was_published = self.publisher.keep_up(&plan, &live).await?;
        let mut progress = progress(&plan, &live);
        let was_confirmed = self.confirm_successes(&progress, &live).await?;
        if !(was_provided && was_published && was_confirmed) {
            progress.next = Next::Wait;
        }
        if let Next::Confirm { token, failed } = &progress.next {
            try_join_all(failed.iter().map(|id| self.request_run(id, token))).await?;
        }
        Ok(progress)
    }

    async fn request_run(&self, id: &ObjectId, token: &str) -> kube::Result<()> {
        let request = json!({"metadata": {"annotations": {REQUESTED_AT: token}}});
        match self.plane.objects().patch(KUSTOMIZE_API, &id.kind, &id.namespace, &id.name, &request).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

fn progress(plan: &Plan, live: &Live) -> Progress {
    let is_answered = |id| matches!(plan.sources.get(id), Some(Supply::Local { .. } | Supply::Fetched(_)));
    let sources = live.iter().filter(|(id, _)| is_answered(id)).map(|(_, object)| &**object);
    let kustomizations =
        live.iter().filter(|(id, _)| id.group == KUSTOMIZE_GROUP).map(|(_, object)| &**object);
    let hopeless_check = |id: &ObjectId| plan.units.get(id)?.hopeless_check.clone();
    Progress::of(&Vec::from_iter(sources), &Vec::from_iter(kustomizations), hopeless_check)
}
