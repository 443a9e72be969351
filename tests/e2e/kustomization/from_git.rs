//! The main job, and what it costs.

use lockstep::sandbox::Audit;
use serde_json::json;

use super::rig::*;
use crate::support::{Cluster, ControlPlaneOptions};

#[tokio::test]
async fn commits_to_git_create_change_and_prune_objects() {
    let cluster =
        Cluster::start_without_crds(ControlPlaneOptions { audit: Audit::Settled, controller_manager: false })
            .await;
    cluster.kubectl(&["apply", "-f", &std::env::var("LOCKSTEP_TEST_CRDS").unwrap_or("crds".into())]);
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    let rig = Rig::on(cluster, &[]).await;
    let (a, b, web) = (config_map("a", "1"), config_map("b", "1"), deployment("web"));
    let app = rig.deploy("app", json!({}), &[web.clone(), b.clone(), a.clone()]).await;
    assert_eq!(
        app.inventory().await,
        ["default_a__ConfigMap", "default_b__ConfigMap", "default_web_apps_Deployment"]
    );
    let created = rig.live(&a).await.unwrap();
    assert_eq!(created["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"], "app");
    assert_eq!(created["metadata"]["managedFields"][0]["manager"], "kustomize-controller");
    let managers = app.patch(json!({})).await["metadata"]["managedFields"].to_string();
    assert!(
        managers.contains(r#""manager":"gotk-kustomize-controller""#)
            && !managers.contains(r#""manager":"kustomize-"#)
    );

    app.update(&[config_map("a", "2"), web]).await;
    let changed = rig.live(&a).await.unwrap();
    assert_eq!(
        (&changed["data"]["k"], &changed["metadata"]["uid"]),
        (&json!("2"), &created["metadata"]["uid"])
    );
    assert!(rig.live(&b).await.is_none());
    assert_eq!(app.inventory().await, ["default_a__ConfigMap", "default_web_apps_Deployment"]);
    app.event_saying("ConfigMap/default/b deleted").await;
}

#[tokio::test]
async fn requests_follow_what_changed_in_git() {
    let mut rig = Rig::start().await;
    let objects = |value| [config_map("a", value), config_map("b", "1"), deployment("web")];
    let app = rig.deploy("app", json!({"interval": "200ms"}), &objects("1")).await;
    let bystander = rig.deploy("bystander", json!({}), &[config_map("c", "1")]).await;
    app.wait_for_passes(3).await;

    rig.requests();
    let (version, events) =
        (app.patch(json!({})).await["metadata"]["resourceVersion"].take(), app.events().len());
    app.wait_for_passes(5).await;
    let at_rest: Vec<_> = rig.requests().into_iter().filter(|request| request.resource != "events").collect();
    assert_eq!(at_rest, [], "a timer that finds nothing to do asks nothing");
    assert_eq!(
        (app.patch(json!({})).await["metadata"]["resourceVersion"].take(), app.events().len()),
        (version, events)
    );

    app.patch(json!({"spec": {"interval": "1h"}})).await;
    app.status_when(|status| status["observedGeneration"] == 2).await;
    let revision = rig.commit_objects("app", &objects("2")).await;
    app.ready_at(&revision).await;
    bystander.ready_at(&revision).await;
    assert_eq!(rig.object_requests(), ["dry-run configmaps/a", "get configmaps/a", "patch configmaps/a"]);

    app.reconcile().await;
    let dry_runs = |requests: Vec<String>| {
        requests.into_iter().filter(|line| !line.starts_with("get")).collect::<Vec<_>>()
    };
    assert_eq!(
        dry_runs(rig.object_requests()),
        ["dry-run configmaps/a", "dry-run configmaps/b", "dry-run deployments/web"]
    );

    // A restart verifies everything and rewrites nothing.
    rig.restart();
    let mut seen = Vec::new();
    crate::support::eventually("every object to be verified", async || {
        seen.extend(dry_runs(rig.object_requests()));
        seen.len() >= 4
    })
    .await;
    rig.app("app").reconcile().await;
    seen.extend(dry_runs(rig.object_requests()));
    assert!(seen.iter().all(|line| line.starts_with("dry-run")), "{seen:?}");
}

#[tokio::test]
async fn unchanged_objects_are_verified_at_their_own_interval() {
    let rig = Rig::start_with(&["--verify-interval=200ms"], false).await;
    let app = rig.deploy("app", json!({}), &[config_map("a", "1")]).await;
    rig.requests();
    app.wait_for_passes(4).await;
    assert!(rig.object_requests().contains(&"dry-run configmaps/a".into()));
    assert_eq!(app.status().await["history"][0]["totalReconciliations"], 1);
}

#[tokio::test]
async fn a_suspended_kustomization_follows_neither_git_nor_drift() {
    let rig = Rig::start().await;
    let app = rig.deploy("app", json!({}), &[config_map("a", "1"), config_map("b", "1")]).await;
    app.patch(json!({"spec": {"suspend": true}})).await;
    app.status_when(|status| status["observedGeneration"] == 2).await;
    rig.delete(&config_map("b", "1")).await;
    let revision = rig.commit_objects("app", &[config_map("a", "2"), config_map("b", "1")]).await;
    rig.requests();
    app.reconcile().await;
    assert_eq!(rig.object_requests(), [""; 0]);
    app.patch(json!({"spec": {"suspend": false}})).await;
    app.ready_at(&revision).await;
    assert!(rig.live(&config_map("b", "1")).await.is_some());
}

#[tokio::test]
async fn a_burst_of_commits_collapses_to_the_newest() {
    let mut rig = Rig::start().await;
    let proxy = rig.behind_proxy().await;
    let app = rig.deploy("app", json!({}), &[config_map("a", "0")]).await;
    let release = tokio_util::sync::CancellationToken::new();
    let gate = release.clone();
    proxy.set_rule(move |request| request.dry_run.then(|| crate::support::Fault::HoldUntil(gate.clone())));
    rig.requests();
    let mut revision = String::new();
    for value in ["1", "2", "3", "4", "5"] {
        revision = rig.commit_objects("app", &[config_map("a", value)]).await;
    }
    release.cancel();
    app.ready_at(&revision).await;
    let writes = rig.object_requests().into_iter().filter(|request| request.starts_with("patch")).count();
    assert!((1..=3).contains(&writes), "{writes} writes");
}
