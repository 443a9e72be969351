//! When drift is repaired, if ever, and which fields are left to others.

use serde_json::{Value, json};

use super::rig::*;

const MODE: &str = "lockstep.dev/drift";

async fn value(rig: &Rig, name: &str) -> Value {
    rig.live(&config_map(name, "")).await.unwrap_or_default()["data"]["k"].clone()
}

#[tokio::test]
async fn interval_mode_repairs_only_on_a_scheduled_run_and_an_annotation_beats_the_flag() {
    let rig = Rig::start_with(&["--drift=interval"], false).await;
    let slow = rig.deploy("slow", json!({}), &[config_map("slow", "1")]).await;
    let fast = rig.deploy("fast", json!({}), &[config_map("fast", "1")]).await;
    fast.patch(annotation(MODE, "repair")).await;
    fast.reconcile().await;
    slow.reconcile().await;
    for name in ["slow", "fast"] {
        rig.patch(&config_map(name, ""), json!({"data": {"k": "edited"}})).await;
    }
    fast.metric_is("lockstep_drift_repairs_total", 1).await;
    assert_eq!([value(&rig, "slow").await, value(&rig, "fast").await], ["edited", "1"]);
    slow.reconcile().await;
    assert_eq!(value(&rig, "slow").await, "1");

    fast.patch(annotation(MODE, "reports")).await;
    fast.failure("InvalidSpec", r#"annotation lockstep.dev/drift is "reports""#).await;
}

#[tokio::test]
async fn report_mode_repairs_nothing_until_the_object_changes_in_git() {
    let mut rig = Rig::start_with(&["--drift=report"], false).await;
    let objects =
        |value| [config_map("edited", "1"), namespace("team"), config_map("changing", value), claim("data")];
    let app = rig.deploy("app", json!({}), &objects("1")).await;
    rig.cluster.kubectl(&["patch", "configmap/edited", "-p", r#"{"data": {"k": "mine"}}"#]);
    rig.patch(&claim("data"), released()).await;
    rig.delete(&claim("data")).await;
    rig.patch(&config_map("changing", ""), json!({"data": {"k": "mine"}})).await;
    app.metric_is("lockstep_drifted_objects", 3).await;
    app.condition_saying("Drifted", "ConfigMap/default/edited: drift in data.k, set by kubectl-patch").await;
    app.condition_saying("Drifted", "PersistentVolumeClaim/default/data: it was deleted").await;

    let history = json!([
        with(
            app.status().await["history"][0].clone(),
            json!({"lastReconciledStatus": "ReconciliationFailed"})
        ),
        app.status().await["history"][0]
    ]);
    rig.controller.kill();
    rig.patch_status(&kustomization("app", json!({})), json!({"history": history})).await;
    rig.restart();
    let app = rig.app("app");
    app.reconcile().await;
    app.ready_at(&rig.publish().await).await;
    assert_eq!(value(&rig, "changing").await, "mine");
    app.patch(json!({"spec": {"suspend": true}})).await;
    app.status_when(|status| status["observedGeneration"] == 2).await;
    let revision = rig.commit_objects("app", &objects("2")).await;
    app.patch(json!({"spec": {"suspend": false}})).await;
    app.ready_at(&revision).await;
    assert_eq!([value(&rig, "edited").await, value(&rig, "changing").await], ["mine", "2"]);
    assert!(rig.live(&claim("data")).await.is_none());

    app.patch(annotation(MODE, "repair")).await;
    app.until_without("Drifted").await;
    rig.live_when(&config_map("edited", ""), |live| live["data"]["k"] == "1").await;
    rig.live_when(&claim("data"), |_| true).await;
}

#[tokio::test]
async fn a_fight_with_an_autoscaler_names_the_rule_that_ends_it() {
    let rig = Rig::start().await;
    let web = deployment("web");
    let app = rig.deploy("app", json!({}), std::slice::from_ref(&web)).await;
    let scale = || {
        rig.cluster.kubectl(&[
            "patch",
            "deployment/web",
            "--field-manager=scaler",
            "-p",
            r#"{"spec": {"replicas": 7}}"#,
        ])
    };
    for _ in 0..3 {
        scale();
        app.reconcile().await;
    }
    let message = app.condition_saying("Drifted", "(drift in spec.replicas, set by scaler)").await;
    let rule: Value = serde_json::from_str(message.split_once("spec.ignore: ").unwrap().1).unwrap();
    scale();
    app.patch(json!({"spec": {"ignore": [rule]}})).await;
    app.until_without("Drifted").await;
    app.update(&[with(web.clone(), annotation("example.com/note", "new"))]).await;
    let live = rig.live(&web).await.unwrap();
    assert_eq!(
        (&live["spec"]["replicas"], &live["metadata"]["annotations"]["example.com/note"]),
        (&json!(7), &json!("new"))
    );

    app.patch(json!({"spec": {"ignore": null}})).await;
    rig.live_when(&web, |live| live["spec"]["replicas"] == 1).await;
}

#[tokio::test]
async fn an_ignored_path_is_set_at_creation_and_never_again() {
    let rig = Rig::start().await;
    let settings = |data| object("v1", "ConfigMap", "settings", json!({"data": data}));
    let frozen = |value| with(config_map("frozen", value), json!({"immutable": true}));
    let paths = ["/data/edited", "/data/removed", "/data/leaves", "/data/theirs", "/data/k"];
    let rules = json!({"force": true, "ignore": [{"paths": paths, "target": {"name": "settings|frozen"}}]});
    let first = json!({"edited": "git", "removed": "git", "leaves": "git", "theirs": "git", "other": "1"});
    let app =
        rig.deploy("app", rules, &[settings(first.clone()), frozen("1"), config_map("plain", "1")]).await;
    assert_eq!(rig.live(&settings(json!({}))).await.unwrap()["data"], first);
    let uid = rig.uid(&frozen("1")).await;
    rig.patch(&settings(json!({})), json!({"data": {"edited": "live", "removed": null}})).await;
    rig.cluster.apply(settings(json!({"theirs": "live"}))).await;
    rig.requests();
    app.reconcile().await;
    assert!(rig.object_requests().iter().all(|request| !request.starts_with("patch")));

    let second = json!({"edited": "new", "removed": "new", "theirs": "new", "other": "2"});
    app.update(&[settings(second), frozen("2"), config_map("plain", "2")]).await;
    let live = rig.live(&settings(json!({}))).await.unwrap();
    assert_eq!(live["data"], json!({"edited": "live", "leaves": "git", "theirs": "live", "other": "2"}));
    assert_eq!((rig.uid(&frozen("1")).await, value(&rig, "plain").await), (uid, json!("2")));
}
