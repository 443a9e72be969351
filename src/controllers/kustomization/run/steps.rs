//! The steps of an attempt. Each is cheap when it has nothing to do, so every pass takes them all.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Halt, Run};
use crate::api::conditions::READY;
use crate::api::{Artifact, names};
use crate::cluster::{Cluster, LOCAL};
use crate::controllers::kustomization::dialect::stored_inventory;
use crate::controllers::kustomization::memory::{Build, CacheEntry};
use crate::controllers::kustomization::notices::describe_inventory;
use crate::controllers::kustomization::problem::Problem;
use crate::controllers::kustomization::{dependencies, destination, references};
use crate::render::Rendered;
use crate::sync::Target;

/// A dependency that shares our source is usually a moment behind it. Saying so would only take Ready
/// down and up again on every commit.
const DEPENDENCY_GRACE: Duration = Duration::from_secs(1);

impl<'a> Run<'a> {
    pub(super) async fn steps(&mut self, artifact: &Artifact) -> Result<(), Halt> {
        self.admit(artifact).await?;
        let rendered = self.build(artifact).await?;
        self.attempt.digest = Some(rendered.digest.clone());
        let target = self.connect().await?;
        let stored = self.apply(&target, &rendered).await?;
        self.check_overlap(&target, artifact).await;
        self.prune(&target, artifact, &rendered, stored).await?;
        self.check_health(&target).await
    }

    async fn connect(&mut self) -> Result<Target<'a>, Halt> {
        let cluster = match self.memory.objects.cluster.clone().filter(|_| self.attempt.is_connected) {
            Some(cluster) => cluster,
            None => {
                let cluster =
                    destination::connect(self.controller, self.report.pass.key(), &self.spec).await?;
                self.memory.objects.use_identity(&cluster, self.controller.service_account(&self.spec));
                self.record_cluster(&cluster).await?;
                cluster
            }
        };
        self.attempt.is_connected = true;
        Ok(self.controller.target(self.report.pass, &cluster, self.choices.policy.clone()))
    }

    /// An inventory of one cluster must never cause a delete in another, so it is emptied first.
    async fn record_cluster(&mut self, cluster: &Cluster) -> Result<(), Halt> {
        let (pass, address) = (&mut *self.report.pass, cluster.address());
        let is_listing = pass.status.inventory.as_ref().is_some_and(|it| !it.entries.is_empty());
        let unknown =
            |error| Problem::Client(format!("cannot tell which cluster the inventory describes: {error}"));
        if is_listing
            && !destination::is_described_by_inventory(self.controller, pass, cluster)
                .await
                .map_err(unknown)?
        {
            // A mistyped address must not cost the inventory.
            cluster.client.ping().await.map_err(|error| Problem::Client(format!("{address}: {error}")))?;
            let left = describe_inventory(&stored_inventory(&pass.status));
            let before = pass.annotation(names::CLUSTER).unwrap_or(LOCAL).to_owned();
            pass.status.inventory = Some(Default::default());
            pass.save_if_current().await.map_err(Halt::Abort)?;
            let message =
                format!("Now applying to cluster {address}. These stay in cluster {before}:\n{left}");
            self.report.warn("LeftBehind", message);
        }
        if self.report.pass.annotation(names::CLUSTER).unwrap_or(LOCAL) != address {
            self.report.pass.annotate(names::CLUSTER, address).await.map_err(Halt::Abort)?;
        }
        Ok(())
    }

    async fn admit(&mut self, artifact: &Artifact) -> Result<(), Halt> {
        if self.attempt.is_admitted {
            return Ok(());
        }
        let (pass, expressions) = (&*self.report.pass, &self.choices.ready_expressions);
        let Err(problem) = dependencies::check(
            self.controller,
            pass,
            expressions,
            &artifact.revision,
            &mut self.memory.blocker,
        )
        .await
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
        let (overrides, keys) = (references::Overrides::new(), &mut self.memory.keys);
        let outcome = match references::request(self.controller, &key, &self.spec, &overrides, keys).await {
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
}
