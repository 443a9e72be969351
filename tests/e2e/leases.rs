//! Leader election, and giving way to whoever holds a controller's Lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::kustomization::rig::*;
use crate::support::{Cluster, Controller, Fault, eventually};

pub const LEASE_API: &str = "coordination.k8s.io/v1";
pub const KUSTOMIZE_LEASE: &str = "kustomize-controller-leader-election";

/// Quick to ask, and as slow as ever to give up, so that a busy machine changes no leader.
pub const ELECT: [&str; 2] = ["--enable-leader-election", "--leader-election-retry-period=200ms"];

/// Its holder's clock is decades behind ours.
fn lease(namespace: &str, name: &str, seconds: u32) -> Value {
    let time = "1999-01-01T00:00:00.000000Z";
    let spec = json!({
        "holderIdentity": "upstream", "leaseDurationSeconds": seconds,
        "acquireTime": time, "renewTime": time, "leaseTransitions": 4,
    });
    inside(namespace, object(LEASE_API, "Lease", name, json!({"spec": spec})))
}

async fn stored_lease(rig: &Rig) -> Value {
    rig.cluster.wait_for(LEASE_API, "Lease", NS, KUSTOMIZE_LEASE, |_| true).await["spec"].take()
}

/// Creates a Kustomization, and checks that nothing touches it while the GitRepository controller of the
/// same process gets through a commit.
async fn create_unserved<'a>(rig: &'a Rig, name: &str) -> (App<'a>, String) {
    let app = rig.create(name, json!({})).await;
    let revision = rig.commit_objects(name, &[config_map(name, "1")]).await;
    let untouched = rig.live(&kustomization(name, json!({}))).await.unwrap();
    assert_eq!(
        (&untouched["metadata"]["finalizers"], &untouched["status"]["conditions"]),
        (&Value::Null, &Value::Null)
    );
    (app, revision)
}

#[tokio::test]
async fn a_held_lease_is_taken_only_when_it_runs_out_and_is_handed_on_at_shutdown() {
    let cluster = Cluster::start().await;
    cluster.apply(lease(NS, KUSTOMIZE_LEASE, 3600)).await;
    let mut rig = Rig::on(cluster, &ELECT).await;
    rig.controller.wait_for_log("Waiting for the Lease").await;
    let (app, revision) = create_unserved(&rig, "app").await;

    rig.cluster.apply(lease(NS, KUSTOMIZE_LEASE, 1)).await;
    app.ready_at(&revision).await;
    let first = stored_lease(&rig).await;
    assert_eq!((&first["leaseTransitions"], &first["leaseDurationSeconds"]), (&json!(5), &json!(35)));
    let renewed = rig
        .live_when(&lease(NS, KUSTOMIZE_LEASE, 0), |it| it["spec"]["renewTime"] != first["renewTime"])
        .await;
    assert_eq!(with(renewed["spec"].clone(), json!({"renewTime": first["renewTime"]})), first);
    assert!(
        rig.metrics()
            .await
            .contains(&format!("leader_election_master_status{{name=\"{KUSTOMIZE_LEASE}\"}} 1"))
    );

    let mut standby =
        Controller::start(&rig.cluster, &[&ELECT[..], &["--controllers=kustomization"]].concat());
    standby.wait_for_log("Waiting for the Lease").await;
    assert!(rig.controller.terminate().await.success());
    standby.wait_for_log("Starting controller").await;
    assert_eq!(stored_lease(&rig).await["leaseTransitions"], 6);
    assert!(standby.terminate().await.success());
    assert_eq!(stored_lease(&rig).await["holderIdentity"], "");

    let keeping =
        [&ELECT[..], &["--controllers=kustomization", "--leader-election-release-on-cancel=false"]].concat();
    let mut keeper = Controller::start(&rig.cluster, &keeping);
    keeper.wait_for_log("Starting controller").await;
    assert!(keeper.terminate().await.success());
    assert_ne!(stored_lease(&rig).await["holderIdentity"], "");
}

#[tokio::test]
async fn a_candidate_that_loses_the_race_for_a_vacant_lease_does_not_overwrite_the_winner() {
    let mut rig = Rig::start_with(&ELECT, false).await;
    let proxy = rig.behind_proxy().await;
    rig.cluster.apply(lease(NS, KUSTOMIZE_LEASE, 3600)).await;
    let release = CancellationToken::new();
    rig.controller.wait_for_log(r#""holder":"upstream""#).await;
    let claimed =
        proxy.fail_once(Fault::HoldUntil(release.clone()), |it| it.name == KUSTOMIZE_LEASE && it.writes());
    rig.patch(&lease(NS, KUSTOMIZE_LEASE, 0), json!({"spec": {"holderIdentity": ""}})).await;
    claimed.await.unwrap();
    rig.patch(&lease(NS, KUSTOMIZE_LEASE, 0), json!({"spec": {"holderIdentity": "winner"}})).await;
    release.cancel();
    rig.controller.wait_for_log(r#""holder":"winner""#).await;
    assert_eq!(stored_lease(&rig).await["holderIdentity"], "winner");
}

#[tokio::test]
async fn a_leader_that_cannot_renew_drops_its_pass_in_flight_and_resumes_when_it_can() {
    let timings = ["--leader-election-lease-duration=5s", "--leader-election-renew-deadline=4s"];
    let mut rig = Rig::start_with(&[ELECT, timings].concat(), false).await;
    let proxy = rig.behind_proxy().await;
    let app = rig.deploy("app", json!({}), &[config_map("old", "1")]).await;

    // From the dry-run of the new object on, the Lease is out of reach and all else still works.
    let (release, refusals) = (CancellationToken::new(), Arc::new(AtomicUsize::new(0)));
    let (held, refused, mut is_cut_off) = (release.clone(), refusals.clone(), false);
    proxy.set_rule(move |request| {
        if request.name == "new" && request.dry_run {
            is_cut_off = true;
            return Some(Fault::HoldUntil(held.clone()));
        }
        (is_cut_off && request.name == KUSTOMIZE_LEASE).then(|| {
            refused.fetch_add(1, Ordering::Relaxed);
            Fault::Refuse(500)
        })
    });
    let revision = rig.commit_objects("app", &[config_map("new", "1")]).await;
    rig.controller.wait_for_log("the Lease is no longer ours").await;
    release.cancel();
    let so_far = refusals.load(Ordering::Relaxed);
    eventually("more tries for the Lease", async || refusals.load(Ordering::Relaxed) > so_far + 5).await;
    assert!(
        rig.live(&config_map("new", "1")).await.is_none() && rig.is_intact(&config_map("old", "1")).await
    );

    proxy.clear_rule();
    app.ready_at(&revision).await;
    rig.until_gone(&config_map("old", "1")).await;
}

#[tokio::test]
async fn without_election_it_gives_way_to_flux_but_not_to_a_tenant() {
    let rig = Rig::start().await;
    for namespace in ["flux-system", "tenant"] {
        rig.cluster.create_namespace(namespace).await;
    }
    rig.cluster.apply(lease("tenant", KUSTOMIZE_LEASE, 3600)).await;
    rig.deploy("first", json!({}), &[config_map("first", "1")]).await;

    rig.cluster.apply(lease("flux-system", KUSTOMIZE_LEASE, 3600)).await;
    rig.controller.wait_for_log("another controller holds the Lease").await;
    rig.controller.wait_for_log("the Lease is no longer ours").await;
    let (app, revision) = create_unserved(&rig, "second").await;
    rig.cluster.apply(lease("flux-system", KUSTOMIZE_LEASE, 1)).await;
    app.ready_at(&revision).await;
    assert!(
        rig.requests()
            .iter()
            .all(|it| it.resource != "leases" || ["get", "list", "watch"].contains(&&*it.verb))
    );
}

#[tokio::test]
async fn config_syncs_lease_stops_its_controllers_and_no_others() {
    let cluster = Cluster::start().await;
    cluster.create_namespace("resource-group-system").await;
    let theirs = cluster.apply(lease("resource-group-system", "413d8c8e.gke.io", 3600)).await;
    let all = "--controllers=kustomization,git-repository,resource-group,rsync-finalizer";
    let rig = Rig::on(cluster, &[&ELECT[..], &[all]].concat()).await;
    rig.deploy("app", json!({}), &[config_map("app", "1")]).await;
    rig.controller.wait_for_log("resource-group-system/413d8c8e.gke.io").await;
    let started = || rig.controller.log().matches("Starting controller").count();
    assert_eq!(started(), 2);
    rig.delete(&theirs).await;
    eventually("the ResourceGroup, RootSync and RepoSync controllers", async || started() == 5).await;
}
