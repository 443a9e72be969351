//! Two processes that split the Kustomizations by label.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::kustomization::rig::*;
use crate::leases::{ELECT, KUSTOMIZE_LEASE, LEASE_API};
use crate::support::{Controller, Fault, eventually};

const KEY: &str = "sharding.fluxcd.io/key";

/// The rig's own controller takes what has no label, its GitRepository included.
async fn unlabelled_shard() -> Rig {
    Rig::start_with(&[&ELECT[..], &[&format!("--watch-label-selector=!{KEY}")]].concat(), false).await
}

fn start_shard_b(rig: &Rig) -> Controller {
    let flags = ["--controllers=kustomization", &format!("--watch-label-selector={KEY}=b")];
    Controller::start(&rig.cluster, &[ELECT, flags].concat())
}

fn on_b() -> Value {
    json!({"metadata": {"labels": {KEY: "b"}}})
}

async fn until_forgotten(rig: &Rig, name: &str) {
    let series = format!(r#"name="{name}",namespace"#);
    eventually("its series to go", async || !rig.metrics().await.contains(&series)).await;
}

#[tokio::test]
async fn dependencies_and_hand_over_reach_across_shards() {
    let rig = unlabelled_shard().await;
    let old = rig.deploy("old", json!({}), &[claim("data")]).await;
    let uid = rig.uid(&claim("data")).await;
    rig.cluster.apply(with(kustomization("new", json!({"dependsOn": [{"name": "old"}]})), on_b())).await;
    rig.git.commit(&[("new/data.yaml", Some(&claim("data").to_string()))]);
    let revision = rig.commit_objects("old", &[]).await;
    assert_eq!(inventory(&old.ready_at(&revision).await), ["default_data__PersistentVolumeClaim"]);
    assert!(rig.app("new").status().await["conditions"].is_null(), "its shard is not running yet");

    let _shard_b = start_shard_b(&rig);
    rig.app("new").ready_at(&revision).await;
    old.status_when(|status| inventory(status).is_empty()).await;
    assert!(rig.is_intact(&claim("data")).await && rig.uid(&claim("data")).await == uid);
    let leases = rig.cluster.list(LEASE_API, "Lease", NS).await;
    let of_shards = |lease: &&Value| {
        lease["metadata"]["name"].as_str().unwrap().starts_with(&format!("{KUSTOMIZE_LEASE}-"))
    };
    assert_eq!(leases.iter().filter(of_shards).count(), 2);
}

#[tokio::test]
async fn one_that_moves_is_dropped_in_mid_pass_and_finalized_only_by_its_new_shard() {
    let mut rig = unlabelled_shard().await;
    let proxy = rig.behind_proxy().await;
    let app = rig.deploy("app", json!({}), &[config_map("old", "1")]).await;
    let other = rig.deploy("other", json!({}), &[]).await;

    // The Namespace comes in an earlier stage, after the last write to the status before the ConfigMap's.
    let release = CancellationToken::new();
    let applying = proxy.fail_once(Fault::HoldUntil(release.clone()), |it| it.name == "team" && it.writes());
    let revision = rig.commit_objects("app", &[namespace("team"), config_map("new", "1")]).await;
    applying.await.unwrap();
    app.patch(on_b()).await;
    until_forgotten(&rig, "app").await;
    release.cancel();
    other.reconcile().await;
    assert!(
        rig.live(&config_map("new", "1")).await.is_none() && rig.is_intact(&config_map("old", "1")).await
    );

    let mut shard_b = start_shard_b(&rig);
    app.ready_at(&revision).await;
    rig.until_gone(&config_map("old", "1")).await;
    shard_b.terminate().await;
    app.delete().await;
    other.reconcile().await;
    assert!(app.exists().await && rig.is_intact(&config_map("new", "1")).await);

    app.patch(json!({"metadata": {"labels": null}})).await;
    app.until_gone().await;
    rig.until_gone(&config_map("new", "1")).await;
}

#[tokio::test]
async fn a_move_that_the_watch_has_not_shown_still_stops_the_prune() {
    let mut rig = unlabelled_shard().await;
    let proxy = rig.behind_proxy().await;
    let app = rig.deploy("app", json!({}), &[config_map("old", "1")]).await;
    let superseded = r#"controller_runtime_reconcile_total{controller="kustomization",result="requeue"} "#;
    let count =
        async || rig.metrics().await.lines().find_map(|line| line.strip_prefix(superseded).map(String::from));
    let before = count().await;

    assert!(proxy.silence_watches(|watch| watch.resource == "kustomizations") > 0);
    app.patch(on_b()).await;
    rig.commit_objects("app", &[]).await;
    eventually("the pass to give up", async || count().await != before).await;
    assert!(rig.is_intact(&config_map("old", "1")).await);
}
