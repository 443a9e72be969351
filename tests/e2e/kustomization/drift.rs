//! Every interval here is an hour, so whatever is repaired was repaired by an event.

use serde_json::json;

use super::rig::*;

/// Returns once the controller has dealt with every earlier change to the Kustomization's objects.
async fn settle(rig: &Rig, app: &App<'_>, sentinel: &str) {
    let sentinel = config_map(sentinel, "1");
    rig.patch(&sentinel, json!({"data": {"k": "drifted"}})).await;
    rig.live_when(&sentinel, |live| live["data"]["k"] == "1").await;
    app.event_saying(&format!("{} configured", sentinel["metadata"]["name"].as_str().unwrap())).await;
}

#[tokio::test]
async fn edits_and_deletions_are_repaired_and_named() {
    let rig = Rig::start().await;
    let (a, web) = (config_map("a", "1"), deployment("web"));
    let app = rig.deploy("app", json!({}), &[a.clone(), web.clone(), config_map("sentinel", "1")]).await;
    let ready = condition(&app.status().await, "Ready").clone();
    rig.delete(&a).await;
    rig.live_when(&a, |_| true).await;
    rig.cluster.kubectl(&["set", "image", "deployment/web", "main=web:edited"]);
    app.event_saying("Deployment/default/web configured (drift in spec.template.spec.containers[0].image, set by kubectl-set)").await;
    rig.cluster.kubectl(&["patch", "configmap/a", "-p", r#"{"data": {"extra": "x"}}"#]);
    rig.live_when(&a, |live| live["data"] == json!({"k": "1"})).await;
    assert_eq!(*condition(&app.status().await, "Ready"), ready);

    // Restarts and switches are the user's to set.
    rig.cluster.kubectl(&["rollout", "restart", "deployment/web"]);
    rig.cluster.kubectl(&[
        "annotate",
        "deployment/web",
        "kustomize.toolkit.fluxcd.io/prune=disabled",
        "stray=1",
    ]);
    settle(&rig, &app, "sentinel").await;
    app.reconcile().await;
    let live = rig.live(&web).await.unwrap();
    assert!(
        live["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string()
    );
    assert_eq!(live["metadata"]["annotations"], json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"}));
    rig.requests();
    app.reconcile().await;
    assert!(rig.object_requests().iter().all(|request| !request.starts_with("patch")));
}

#[tokio::test]
async fn drift_that_may_be_deliberate_waits_for_a_scheduled_run() {
    let rig = Rig::start_with(&["--runtime-namespace=own"], true).await;
    let inside = |namespace, name| with(config_map(name, "1"), json!({"metadata": {"namespace": namespace}}));
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
        "subjects": [{"kind": "ServiceAccount", "name": "lockstep", "namespace": "own"}],
    });
    let binding = cluster_object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "own", binding);
    let deleted =
        [claim("data"), inside("own", "settings"), binding, namespace("doomed"), widget_crd(&[("v1", true)])];
    let moved = config_map("moved", "1");
    let others = [
        namespace("own"),
        inside("doomed", "c"),
        deployment("web"),
        moved.clone(),
        config_map("sentinel", "1"),
    ];
    let widgets: Vec<_> = (0..20).map(|n| widget("v1", &format!("w{n}"))).collect();
    let app = rig.deploy("app", json!({}), &[&deleted[..], &others, &widgets].concat()).await;

    rig.patch(&deployment("web"), json!({"spec": {"replicas": 5}})).await;
    rig.patch(&deployment("web"), annotation("example.com/note", "harmless")).await;
    rig.patch(&moved, json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "successor"}}}))
        .await;
    rig.patch(&claim("data"), json!({"metadata": {"finalizers": null}})).await;
    for object in &deleted {
        rig.delete(object).await;
        rig.until_gone(object).await;
    }
    settle(&rig, &app, "sentinel").await;
    for object in &deleted {
        assert!(rig.live(object).await.is_none(), "{object}");
    }
    assert_eq!(rig.live(&deployment("web")).await.unwrap()["spec"]["replicas"], 5);
    assert_eq!(
        rig.live(&moved).await.unwrap()["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"],
        "successor"
    );
    assert!(app.events().iter().all(|event| event["severity"] == "info"), "{:?}", app.events());

    app.reconcile().await;
    for object in deleted.iter().chain(&others) {
        assert!(rig.live(object).await.is_some(), "{object}");
    }
    assert_eq!(rig.live(&deployment("web")).await.unwrap()["spec"]["replicas"], 1);
}

#[tokio::test]
async fn a_fight_is_reported_and_a_new_revision_still_applies() {
    let rig = Rig::start().await;
    let a = config_map("a", "1");
    let app = rig.deploy("app", json!({}), std::slice::from_ref(&a)).await;
    for _ in 0..4 {
        rig.patch(&a, json!({"data": {"k": "mine"}})).await;
        rig.live_when(&a, |live| live["data"]["k"] == "1").await;
    }
    assert_eq!(
        app.event_saying("keeps changing after each repair (drift in data.k").await["reason"],
        "DriftFight"
    );
    app.condition_saying("Drifted", r#""paths":["/data/k"]"#).await;
    rig.patch(&a, json!({"data": {"k": "mine"}})).await;
    assert!(condition(&app.update(&[config_map("a", "2")]).await, "Drifted").is_null());
    assert_eq!(rig.live(&a).await.unwrap()["data"]["k"], "2");
}

#[tokio::test]
async fn watches_heal_after_the_api_server_restarts() {
    let mut rig = Rig::start().await;
    let a = config_map("a", "1");
    rig.deploy("app", json!({}), std::slice::from_ref(&a)).await;
    rig.cluster.plane.restart_api_server().await.unwrap();
    rig.delete(&a).await;
    rig.live_when(&a, |_| true).await;
    rig.app("app").update(&[config_map("a", "2")]).await;
}

#[tokio::test]
async fn a_deleted_volume_and_a_deleted_pod_that_had_finished_wait_for_a_scheduled_run() {
    let rig = Rig::start().await;
    rig.cluster.apply(object("v1", "ServiceAccount", "default", json!({}))).await;
    let deleted =
        [volume("/data"), object("v1", "Pod", "once", deployment("once")["spec"]["template"].take())];
    let app = rig.deploy("app", json!({}), &[&deleted[..], &[config_map("sentinel", "1")]].concat()).await;
    rig.patch_status(&deleted[1], json!({"phase": "Succeeded"})).await;
    for object in &deleted {
        rig.patch(object, released()).await;
        rig.delete(object).await;
        rig.until_gone(object).await;
    }
    settle(&rig, &app, "sentinel").await;
    assert!(rig.live(&deleted[0]).await.is_none() && rig.live(&deleted[1]).await.is_none());
    app.reconcile().await;
    assert!(rig.is_intact(&deleted[0]).await && rig.is_intact(&deleted[1]).await);
}
