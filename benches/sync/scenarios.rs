//! What is measured. Each scenario checks the cluster afterwards, so that doing less cannot win.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use lockstep::api::conditions::{ConditionStatus, HEALTHY, READY};
use lockstep::sandbox::{Process, rolled_out_status};
use serde_json::json;
use tokio::time::sleep;

use crate::common::meter::{Cost, Meter};
use crate::observed::Observer;
use crate::repository::{MANAGED_RESOURCES, OBJECT_NAME, Repository, app_name};
use crate::results::{Reaction, Results, Work};
use crate::rig::Rig;
use crate::{Controller, Options, Result, Scenario};

/// How often Flux polls for health. Rollouts finish at even steps across it.
const HEALTH_POLL: Duration = Duration::from_secs(5);

pub async fn run(options: &Options, controller: &Controller, results: &mut Results) -> Result {
    let wanted = |scenario| options.scenarios.contains(&scenario);
    let apps: Vec<_> = (0..options.apps).map(app_name).collect();

    let (mut run, cost) = Run::first_sync(options, controller, &apps).await?;
    results.add_cost(Work::FirstSync, cost);
    if wanted(Scenario::Commit) {
        results.add_cost(Work::Commit, run.commit().await?);
    }
    if wanted(Scenario::Latency) {
        run.deletions(results).await?;
        run.rollouts(results).await?;
    }
    if wanted(Scenario::Rest) {
        results.add_cost(Work::Rest, run.rest(&apps).await?);
    }
    drop(run);

    if wanted(Scenario::Large) {
        let (mut run, cost) = Run::first_sync(options, controller, &["all".into()]).await?;
        results.add_cost(Work::LargeFirstSync, cost);
        results.add_cost(Work::LargeCommit, run.commit().await?);
    }
    Ok(())
}

struct Run<'a> {
    options: &'a Options,
    controller: Process,
    meter: Meter,
    rig: Rig,
}

impl<'a> Run<'a> {
    /// From the start of the controller's process, with the Kustomizations and the artifact waiting.
    async fn first_sync(
        options: &'a Options,
        controller: &Controller,
        folders: &[String],
    ) -> Result<(Self, Cost)> {
        let repository = Repository::with_apps(options.apps)?;
        for sample in 0..options.comparison.samples {
            repository.write_app(&format!("rollout-{sample}"), "1.0.0")?;
            repository.write_config_map(&format!("dependant-{sample}"))?;
        }
        let rig = Rig::start(repository).await?;
        rig.apply_kustomizations(folders, json!({})).await?;

        let (mut controller, mut meter) = rig.spawn(controller)?;
        let cost = meter.finish(rig.all_ready(&mut controller).await?).await?;

        let expected = options.apps as usize * MANAGED_RESOURCES.len();
        if cost.managed_objects < expected {
            return Err(format!("Ready after touching {} of {expected} objects", cost.managed_objects).into());
        }
        let run = Self { options, controller, meter, rig };
        run.expect_version(&app_name(options.apps - 1), "1.0.0").await?;
        Ok((run, cost))
    }

    /// From announcing the new artifact until every Kustomization is Ready at it.
    async fn commit(&mut self) -> Result<Cost> {
        let app = app_name(self.options.apps / 2);
        self.rig.repository.write_app(&app, "1.0.1")?;
        self.rig.pack().await?;

        self.meter.restart()?;
        self.rig.source.publish().await?;
        let cost = self.meter.finish(self.rig.all_ready(&mut self.controller).await?).await?;

        self.expect_version(&app, "1.0.1").await?;
        Ok(cost)
    }

    async fn rest(&mut self, apps: &[String]) -> Result<Cost> {
        let interval = self.options.rest / 3;
        self.rig.apply_kustomizations(apps, json!({"interval": format!("{interval}s")})).await?;
        // A controller that cannot keep up is never Ready everywhere at once, so ask one by one.
        for app in apps {
            let ready = self
                .rig
                .kustomizations
                .until_one(self.patience() * 10, app, |k| k.has_applied(&self.rig.revision));
            ready.await.ok_or("the shorter interval was not taken up")?;
        }
        self.meter.requests_until_quiet().await?;
        self.meter.restart()?;
        sleep(Duration::from_secs(self.options.rest)).await;
        self.meter.cut_off()
    }

    /// From sending the delete until a watch shows the replacement.
    async fn deletions(&self, results: &mut Results) -> Result {
        let objects = self.rig.objects();
        for app in (0..self.options.comparison.samples.min(self.options.apps)).map(app_name) {
            let config_maps =
                Observer::start(objects.client(), format!("/api/v1/namespaces/{app}/configmaps"));
            config_maps.until_one(self.patience(), OBJECT_NAME, |_| true).await;
            let deleted = config_maps
                .current()
                .get(OBJECT_NAME)
                .cloned()
                .ok_or("an application lacks its ConfigMap")?;

            let start = Instant::now();
            objects.delete("v1", "ConfigMap", &app, OBJECT_NAME).await?;
            let back = config_maps
                .until_one(self.patience(), OBJECT_NAME, |new| new.metadata.uid != deleted.metadata.uid)
                .await;
            results.add_latency(Reaction::Restore, back.map(|back| back - start));
            if back.is_none() {
                // It waits for its interval, and would for the other samples too.
                break;
            }
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    /// The samples overlap, since a controller that polls takes half a minute for each.
    async fn rollouts(&self, results: &mut Results) -> Result {
        let dependants =
            Observer::start(self.rig.objects().client(), "/api/v1/namespaces/default/configmaps".into());
        let samples = (0..self.options.comparison.samples).map(|sample| self.rollout(sample, &dependants));
        for (ready, dependant) in try_join_all(samples).await? {
            results.add_latency(Reaction::Rollout, ready);
            results.add_latency(Reaction::Dependant, dependant);
        }
        Ok(())
    }

    /// From sending a Deployment's final status until its Kustomization is Ready, and from then
    /// until the dependant's object exists.
    async fn rollout(
        &self,
        sample: u32,
        dependants: &Observer,
    ) -> Result<(Option<Duration>, Option<Duration>)> {
        let (app, dependant) = (format!("rollout-{sample}"), format!("dependant-{sample}"));
        let Rig { kustomizations, revision, .. } = &self.rig;
        let (objects, patience) = (self.rig.objects(), self.patience());
        let step = HEALTH_POLL / self.options.comparison.samples;
        sleep(step * sample).await;

        self.rig.apply_kustomization(&dependant, json!({"dependsOn": [{"name": app}]})).await?;
        let blocked = kustomizations
            .until_one(patience, &dependant, |k| k.status.conditions.is(READY, ConditionStatus::False));
        blocked.await.ok_or("a dependant did not wait")?;
        self.rig.apply_kustomization(&app, json!({"wait": true})).await?;
        let waiting = kustomizations
            .until_one(patience, &app, |k| k.status.conditions.is(HEALTHY, ConditionStatus::Unknown));
        waiting.await.ok_or("a health check did not wait")?;
        let deployment =
            objects.get("apps/v1", "Deployment", &app, OBJECT_NAME).await?.ok_or("no Deployment")?;
        sleep(step * sample + step / 2).await;

        let start = Instant::now();
        objects
            .patch_status(
                "apps/v1",
                "Deployment",
                &app,
                OBJECT_NAME,
                &rolled_out_status("Deployment", &deployment),
            )
            .await?;
        let Some(ready) = kustomizations.until_one(patience, &app, |k| k.is_ready_at(revision)).await else {
            return Ok((None, None));
        };
        let started = dependants.until_one(patience, &dependant, |_| true).await;
        Ok((Some(ready - start), started.map(|started| started - ready)))
    }

    async fn expect_version(&self, app: &str, version: &str) -> Result {
        let deployment =
            self.rig.objects().get("apps/v1", "Deployment", app, OBJECT_NAME).await?.unwrap_or_default();
        let image = &deployment["spec"]["template"]["spec"]["containers"][0]["image"];
        if *image != format!("example.com/{app}:{version}") {
            return Err(format!("Ready, but {app} has image {image}").into());
        }
        Ok(())
    }

    fn patience(&self) -> Duration {
        self.options.comparison.patience()
    }
}
