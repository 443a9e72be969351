//! Processes that split the Kustomizations by label.

use std::collections::{BTreeMap, BTreeSet};

use lockstep::api::names::OWNER_NAME_LABEL;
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

fn start_shard(rig: &Rig, shard: &str, flags: &[&str]) -> Controller {
    let selection = ["--controllers=kustomization", &format!("--watch-label-selector={KEY}={shard}")];
    Controller::start(&rig.cluster, &[&ELECT, &selection, flags].concat())
}

fn on(shard: &str) -> Value {
    json!({"metadata": {"labels": {KEY: shard}}})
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
    rig.cluster.apply(with(kustomization("new", json!({"dependsOn": [{"name": "old"}]})), on("b"))).await;
    rig.git.commit(&[("new/data.yaml", Some(&claim("data").to_string()))]);
    let revision = rig.commit_objects("old", &[]).await;
    assert_eq!(inventory(&old.ready_at(&revision).await), ["default_data__PersistentVolumeClaim"]);
    assert!(rig.app("new").status().await["conditions"].is_null(), "its shard is not running yet");

    let _shard_b = start_shard(&rig, "b", &[]);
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
    app.patch(on("b")).await;
    until_forgotten(&rig, "app").await;
    release.cancel();
    other.reconcile().await;
    assert!(
        rig.live(&config_map("new", "1")).await.is_none() && rig.is_intact(&config_map("old", "1")).await
    );

    let mut shard_b = start_shard(&rig, "b", &[]);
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
    app.patch(on("b")).await;
    rig.commit_objects("app", &[]).await;
    eventually("the pass to give up", async || count().await != before).await;
    assert!(rig.is_intact(&config_map("old", "1")).await);
}

const APPS: [&str; 6] = ["a-0", "a-1", "b-0", "b-1", "c-0", "c-1"];

/// By name, each ConfigMap's Kustomization and value.
type Layout = BTreeMap<String, (String, String)>;

/// Each commit removes some, moves some, often to another shard, and adds twelve. No name comes back.
fn evolve(layout: &mut Layout, commit: u32, random: &mut fastrand::Rng) {
    layout.retain(|_, _| random.u8(..8) > 0);
    let mut place = || (APPS[random.usize(..APPS.len())].to_owned(), commit.to_string());
    layout.values_mut().skip(commit as usize % 3).step_by(3).for_each(|it| *it = place());
    layout.extend((0..12).map(|index| (format!("map-{commit}-{index}"), place())));
}

async fn commit_layout(rig: &Rig, layout: &Layout) -> String {
    let folders = APPS.map(|app| {
        let own = layout.iter().filter(|(_, (owner, _))| owner == app);
        (app, Vec::from_iter(own.map(|(name, (_, value))| config_map(name, value))))
    });
    rig.commit_folders(&Vec::from_iter(folders.iter().map(|(app, objects)| (*app, &objects[..])))).await
}

/// Fails if an object that Git has was deleted, or has another UID than when it was first seen.
async fn live_layout(rig: &Rig, git: &Layout, uids: &mut BTreeMap<String, String>) -> Layout {
    for request in rig.requests().iter().filter(|it| it.verb == "delete") {
        assert!(!git.contains_key(&request.name), "{} was deleted", request.name);
    }
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let entry = |live: &Value| {
        let [name, uid] = ["name", "uid"].map(|field| text(&live["metadata"][field]));
        let first = uids.entry(name.clone()).or_insert(uid.clone());
        assert!(*first == uid || !git.contains_key(&name), "{name} was replaced");
        (name, (text(&live["metadata"]["labels"][OWNER_NAME_LABEL]), text(&live["data"]["k"])))
    };
    rig.cluster.list("v1", "ConfigMap", NS).await.iter().map(entry).collect()
}

#[tokio::test]
async fn three_shards_and_a_killed_leader_lose_nothing_while_objects_move() {
    let rig = unlabelled_shard().await;
    let (mut git, mut uids, mut random) = (Layout::new(), BTreeMap::new(), fastrand::Rng::with_seed(1));
    let short_lease = ["--leader-election-lease-duration=4s", "--leader-election-renew-deadline=3s"];
    let replicas =
        || [("a", &[][..]), ("b", &short_lease), ("c", &[])].map(|(it, flags)| start_shard(&rig, it, flags));
    let mut leaders = replicas();
    evolve(&mut git, 0, &mut random);
    let mut revision = commit_layout(&rig, &git).await;
    for app in APPS {
        rig.cluster.apply(with(kustomization(app, json!({})), on(&app[..1]))).await;
        rig.app(app).ready_at(&revision).await;
    }
    let standbys = replicas();
    for standby in &standbys {
        standby.wait_for_log("Waiting for the Lease").await;
    }

    // None waits for the last to settle. Two land while shard b has no leader, and the rest around its standby's start.
    for commit in 1..=10 {
        live_layout(&rig, &git, &mut uids).await;
        evolve(&mut git, commit, &mut random);
        revision = commit_layout(&rig, &git).await;
        match commit {
            4 => leaders[1].kill(),
            6 => drop(rig.app("b-0").ready_at(&revision).await),
            _ => {}
        }
    }

    for app in APPS {
        rig.app(app).ready_at(&revision).await;
        let own = git.iter().filter(|(_, (owner, _))| owner == app);
        let mut entries = Vec::from_iter(own.map(|(name, _)| format!("{NS}_{name}__ConfigMap")));
        entries.sort();
        let is_exact = |status: &Value| BTreeSet::from_iter(inventory(status)).iter().eq(&entries);
        rig.app(app).status_when(is_exact).await;
    }
    eventually("the cluster to equal Git", async || {
        let live = live_layout(&rig, &git, &mut uids).await;
        if live == git { Ok(()) } else { Err((live, git.clone())) }
    })
    .await;
}
