//! How soon a controller reacts to something other than a commit.

use std::time::{Duration, Instant};

use lockstep::api::conditions::{ConditionStatus, HEALTHY, READY};
use lockstep::sandbox::rolled_out_status;
use serde_json::json;
use tokio::time::sleep;

use crate::Result;
use crate::common::Comparison;
use crate::observed::{Observed, Observer};
use crate::repository::{self, OBJECT_NAME, app_name, config_map};
use crate::results::{Reaction, Results};
use crate::rig::Rig;

const ROLLOUT: &str = "rollout";
/// So that one sample's trailing requests are not in the next.
const PAUSE: Duration = Duration::from_millis(30);
const AFTER_FIRST_POLL: Duration = Duration::from_millis(300);
/// The fractions of its multiples spread evenly, however few there are.
const GOLDEN_RATIO: f64 = 1.618_033_988_75;

pub async fn measure(options: &Comparison, rig: &mut Rig<'_>, results: &mut Results) -> Result {
    let links = Vec::from_iter((0..=options.samples).map(|index| format!("link-{index}")));
    let mut files = repository::app(ROLLOUT, 0, None);
    files.extend(links.iter().flat_map(|link| repository::manifests(link, [config_map("default", link)])));
    rig.commit(&files).await?;
    rig.source.publish().await?;
    rig.all_ready().await?;

    for turn in options.turns().take(rig.workload.apps as usize) {
        results.add_latency(Reaction::Restore, restore(options, rig, &app_name(turn)).await?);
        sleep(PAUSE).await;
    }
    // A rollout that ends just after the first poll waits nearly a whole period. The samples spread over that.
    let period = rollout(options, rig, 0, AFTER_FIRST_POLL).await?.ok_or("a rollout went unnoticed")?;
    for turn in options.turns().map(|turn| turn + 1) {
        let duration = PAUSE + period.mul_f64((f64::from(turn) * GOLDEN_RATIO).fract());
        results.add_latency(Reaction::Rollout, rollout(options, rig, turn, duration).await?);
    }
    chain(options, rig, &links, results).await
}

/// From sending the delete until a watch shows the replacement.
async fn restore(options: &Comparison, rig: &Rig<'_>, app: &str) -> Result<Option<Duration>> {
    let config_maps = Observer::start(rig.objects().client(), rig.collection("v1", "ConfigMap", app).await?);
    let exists = config_maps.until_one(options.patience(), OBJECT_NAME, |_| true);
    exists.await.ok_or("an application lacks its ConfigMap")?;
    // The watch has taken a connection. This read opens the one for the delete.
    let deleted = rig.objects().get("v1", "ConfigMap", app, OBJECT_NAME).await?.unwrap_or_default();

    let start = Instant::now();
    rig.objects().delete("v1", "ConfigMap", app, OBJECT_NAME).await?;
    let back = config_maps
        .until_one(options.patience(), OBJECT_NAME, |new| deleted["metadata"]["uid"] != new.metadata.uid);
    Ok(back.await.map(|back| back - start))
}

/// From sending a Deployment's final status until its Kustomization is Ready.
async fn rollout(
    options: &Comparison,
    rig: &Rig<'_>,
    version: u32,
    duration: Duration,
) -> Result<Option<Duration>> {
    let images = json!([{"name": format!("example.com/{ROLLOUT}"), "newTag": format!("v{version}")}]);
    rig.apply_kustomization(ROLLOUT, json!({"wait": true, "images": images})).await?;
    let is_waiting = |it: &Observed| it.status.conditions.is(HEALTHY, ConditionStatus::Unknown);
    let waiting = rig.kustomizations.until_one(options.patience(), ROLLOUT, is_waiting);
    waiting.await.ok_or("a health check did not wait")?;
    let (api_version, kind) = ("apps/v1", "Deployment");
    let deployment =
        rig.objects().get(api_version, kind, ROLLOUT, OBJECT_NAME).await?.ok_or("no Deployment")?;
    sleep(duration).await;
    if !is_waiting(&rig.kustomizations.current()[ROLLOUT]) {
        return Err("a health check ended before its rollout".into());
    }

    let (start, status) = (Instant::now(), rolled_out_status(kind, &deployment));
    rig.objects().patch_status(api_version, kind, ROLLOUT, OBJECT_NAME, &status).await?;
    let ready = rig.kustomizations.until_one(options.patience(), ROLLOUT, |it| it.is_ready_at(&rig.revision));
    Ok(ready.await.map(|ready| ready - start))
}

/// From one link being Ready until the next is. All wait for the first, which is created last.
async fn chain(options: &Comparison, rig: &Rig<'_>, links: &[String], results: &mut Results) -> Result {
    let specs = links.windows(2).map(|pair| (pair[1].clone(), json!({"dependsOn": [{"name": pair[0]}]})));
    rig.apply_kustomizations(specs).await?;
    for link in &links[1..] {
        let is_blocked = |it: &Observed| it.status.conditions.is(READY, ConditionStatus::False);
        rig.kustomizations
            .until_one(options.patience(), link, is_blocked)
            .await
            .ok_or("a link did not wait")?;
    }
    rig.apply_kustomization(&links[0], json!({})).await?;
    let ready =
        |link| rig.kustomizations.until_one(options.patience(), link, |it| it.is_ready_at(&rig.revision));
    let mut last = ready(&links[0]).await.ok_or("the first link is not Ready")?;
    let mut reached = 0;
    for (_, link) in options.turns().zip(&links[1..]) {
        let next = ready(link).await;
        results.add_latency(Reaction::Link, next.map(|next| next - last));
        let Some(next) = next else { break };
        (last, reached) = (next, reached + 1);
    }
    for link in &links[..=reached] {
        rig.objects()
            .get("v1", "ConfigMap", "default", link)
            .await?
            .ok_or("a link is Ready without its object")?;
    }
    Ok(())
}
