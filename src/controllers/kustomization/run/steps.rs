//! The steps of an attempt. Each is cheap when it has nothing to do, so every pass takes them all.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Halt, Run};
use crate::api::conditions::{PROGRESSING, READY};
use crate::api::{Artifact, names};

use crate::controllers::kustomization::dialect::{store_inventory, stored_inventory};
use crate::controllers::kustomization::memory::{Build, CacheEntry, Cause};
use crate::controllers::kustomization::problem::{Phase, Problem};
use crate::controllers::kustomization::report::Report;
use crate::controllers::kustomization::{dependencies, peers, references};
use crate::manager;
use crate::render::Rendered;
use crate::sync::{Failure, Inventory, Journal, Peers, PruneRules, Stop};

/// A dependency that shares our source is usually a moment behind it. Saying so would only take Ready
/// down and up again on every commit.
const DEPENDENCY_GRACE: Duration = Duration::from_secs(1);

impl Run<'_> {
    pub(super) async fn steps(&mut self, artifact: &Artifact) -> Result<(), Halt> {
        self.admit(artifact).await?;
        let rendered = self.build(artifact).await?;
        self.attempt.digest = Some(rendered.digest.clone());
        let stored = self.apply(&rendered).await?;
        self.prune(artifact, &rendered, stored).await?;
        self.check_health().await
    }

    async fn admit(&mut self, artifact: &Artifact) -> Result<(), Halt> {
        if self.attempt.is_admitted {
            return Ok(());
        }
        let (client, pass) = (&self.controller.cluster.client, &*self.report.pass);
        let Err(problem) =
            dependencies::check(client, pass, &artifact.revision, &mut self.memory.blocker).await
        else {
            self.attempt.is_admitted = true;
            return Ok(());
        };
        let end_of_grace = self.attempt.began + DEPENDENCY_GRACE;
        let is_in_grace = pass.status.conditions.is_true(READY) && Instant::now() < end_of_grace;
        Err(if is_in_grace { Halt::Wait(end_of_grace) } else { problem.into() })
    }

    async fn build(&mut self, artifact: &Artifact) -> Result<Arc<Rendered>, Problem> {
        let (key, generation) = (self.report.pass.key().clone(), self.report.pass.metadata().generation);
        let has_references = self.spec.post_build.is_some() || self.spec.decryption.is_some();
        if std::mem::take(&mut self.memory.schedule.owes_references)
            && let Some(build) = &mut self.memory.build
            && (has_references || build.rendered.as_ref().is_some_and(|rendered| rendered.follows_remote))
        {
            // The renderer gives it back if the variables, keys and remote bases are as they were.
            build.rendered = None;
        }
        let last = self.memory.build.as_ref();
        let is_current = |build: &&Build| build.generation == generation && build.digest == artifact.digest;
        if let Some(rendered) = last.filter(is_current).and_then(|build| build.rendered.clone()) {
            self.report.pass.status.last_attempted_revision = Some(artifact.revision.clone());
            return Ok(rendered);
        }
        let tree = self
            .controller
            .artifacts
            .tree(&artifact.url, &artifact.digest)
            .await
            .map_err(Problem::Download)?;
        let renderer = &self.controller.renderer;
        let new_entry = || Arc::new(CacheEntry { renderer: renderer.clone(), key: key.to_string() });
        let cache_entry = last.map_or_else(new_entry, |build| build.cache_entry.clone());
        let outcome =
            match references::request(self.controller, &key, &self.spec, &mut self.memory.keys).await {
                Ok(request) => {
                    renderer.render(&cache_entry.key, tree.clone(), &request).await.map_err(Problem::Build)
                }
                Err(problem) => Err(problem),
            };
        let (digest, rendered) = (artifact.digest.clone(), outcome.as_ref().ok().cloned());
        self.memory.build = Some(Build { generation, digest, _tree: tree, rendered, cache_entry });
        if !matches!(&outcome, Err(Problem::Build(error)) if error.is_path_missing()) {
            self.report.pass.status.last_attempted_revision = Some(artifact.revision.clone());
        }
        outcome
    }

    /// Returns the inventory as it now stands, with all that may have been created.
    async fn apply(&mut self, rendered: &Arc<Rendered>) -> Result<Inventory, Halt> {
        self.take_desired(rendered);
        let (schedule, pass) = (&mut self.memory.schedule, &*self.report.pass);
        let ledger = self.memory.objects.ledger(pass.waker());
        if std::mem::take(&mut schedule.owes_scheduled_check) {
            ledger.doubt_unconfirmed();
        }
        if std::mem::take(&mut schedule.owes_verification) {
            ledger.doubt_confirmed();
            schedule.verify_at = pass.timer(self.controller.options.verify_interval.0);
        }
        let mut inventory = stored_inventory(&pass.status);
        let is_repair = self.attempt.cause == Cause::Woken || self.attempt.health_wait.is_some();
        let mut journal = StatusJournal { report: &mut self.report, is_repair };
        let applied = ledger.apply(&self.target, &mut inventory, &mut journal).await;
        schedule.next_repair = applied.next_repair;
        self.attempt.applied.extend(applied.changes.iter().map(|change| change.id.clone()));
        self.attempt.unreported.extend(applied.changes);
        let Some(stop) = applied.stopped else {
            self.report.changes(PROGRESSING, &std::mem::take(&mut self.attempt.unreported));
            return Ok(inventory);
        };
        if self.report.pass.status.inventory.is_some() {
            store_inventory(&mut self.report.pass.status, &inventory);
        }
        Err(match stop {
            Stop::Waiting(until) => {
                self.report.waiting(Phase::Applying);
                Halt::Wait(until)
            }
            Stop::Failed(failures) => Problem::Apply(failures).into(),
            Stop::NotRecorded(manager::Error::Failed(error)) => {
                let count = rendered.objects.len();
                let message = format!(
                    "cannot store the inventory of {count} objects, so they are not applied: {error}"
                );
                Problem::Apply(vec![Failure { message, transient: true }]).into()
            }
            Stop::NotRecorded(superseded) => Halt::Abort(superseded),
        })
    }

    fn take_desired(&mut self, rendered: &Arc<Rendered>) {
        let previous = self.memory.objects.replace_desired(Some(rendered.clone()));
        if previous.as_ref().is_some_and(|previous| Arc::ptr_eq(previous, rendered)) {
            return;
        }
        self.memory.objects.ledger(self.report.pass.waker()).set_desired(&rendered.objects, &self.target);
        let keys = &rendered.unknown_root_keys;
        if !keys.is_empty()
            && previous.is_none_or(|previous| previous.unknown_root_keys != *keys)
            && self.is_news()
        {
            let message =
                format!("The kustomization file has keys that kustomize does not know: {}", keys.join(", "));
            self.report.warn("UnknownKustomizationKey", message);
        }
    }

    async fn prune(
        &mut self,
        artifact: &Artifact,
        rendered: &Arc<Rendered>,
        mut stale: Inventory,
    ) -> Result<(), Halt> {
        let ledger = self.memory.objects.ledger(self.report.pass.waker());
        let mut inventory = ledger.inventory();
        stale.retain(|id, _| self.spec.prune && !inventory.contains_key(id));
        let mut peers = Peers::default();
        if ledger.has_prune_work(&stale) {
            peers =
                peers::survey(self.controller, self.report.pass, Some((artifact, rendered)), &stale).await?;
            self.report.pass.confirm_current().await.map_err(Halt::Abort)?;
        }
        self.memory.vigil.keep(self.report.pass, &peers);
        let build_is_suspect = !rendered.root_lists_resources
            && (rendered.objects.is_empty() || !rendered.unknown_root_keys.is_empty());
        let rules = PruneRules {
            build_is_suspect,
            approval: self.report.pass.annotation(names::APPROVE_PRUNE),
            peers: Some(&peers),
            ..PruneRules::default()
        };
        let pruned = ledger.prune(&self.target, &stale, rules).await;
        let failures = pruned.failures();
        inventory.extend(pruned.survivors);
        store_inventory(&mut self.report.pass.status, &inventory);
        self.attempt.has_pruned |= !pruned.changes.is_empty();
        self.attempt.held = pruned.held.as_ref().map_or(0, |held| held.objects.len());
        self.report.changes(PROGRESSING, &pruned.changes);
        self.report.held(pruned.held.as_ref());
        if self.attempt.health_wait.is_none() && self.is_news() {
            for (id, peer) in &pruned.moving {
                tracing::info!("{id} is kept for {peer}, which wants it");
            }
            pruned
                .unparsable
                .iter()
                .for_each(|entry| self.report.warn("InvalidInventory", format!("Kept: {entry}")));
        }
        if failures.is_empty() { Ok(()) } else { Err(Problem::Prune(failures).into()) }
    }
}

/// Stores the inventory in the Kustomization's status.
struct StatusJournal<'a, 'pass> {
    report: &'a mut Report<'pass>,
    /// A repair is over in milliseconds, and leaves the conditions alone.
    is_repair: bool,
}

impl Journal for StatusJournal<'_, '_> {
    type Error = manager::Error;

    async fn record(&mut self, inventory: &Inventory) -> Result<(), manager::Error> {
        if !self.is_repair {
            self.report.about_to_write();
        }
        store_inventory(&mut self.report.pass.status, inventory);
        self.report.pass.save_if_current().await
    }
}
