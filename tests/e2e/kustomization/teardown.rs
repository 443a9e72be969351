//! The order of things when Kustomizations are deleted.

use std::slice::from_ref;

use serde_json::{Value, json};

use super::rig::*;

fn depending(name: &str, on: &str) -> Value {
    kustomization(name, json!({"dependsOn": [{"name": on}]}))
}

#[tokio::test]
async fn an_operator_stays_until_its_dependants_resources_have_gone() {
    let rig = Rig::start().await;
    let (operator, resource) = (deployment("operator"), lingering(config_map("resource", "1")));
    rig.commit_folders(&[("a-operator", from_ref(&operator)), ("link", &[]), ("app", from_ref(&resource))])
        .await;
    let children =
        [kustomization("a-operator", json!({})), depending("link", "a-operator"), depending("app", "link")];
    let root = rig.deploy("root", json!({}), &children).await;
    rig.app("app").ready_at(&rig.publish().await).await;

    rig.requests();
    root.update(&[]).await;
    let wait = "ConfigMap/default/resource: it is terminating, and has finalizers example.com/wait";
    rig.app("app").condition_saying("PruneWaiting", wait).await;
    rig.app("a-operator").condition_saying("PruneWaiting", "Kustomization/default/link depends on it").await;
    let deletes = rig
        .requests()
        .into_iter()
        .filter(|it| it.verb == "delete" && it.code != 409 && it.resource == "kustomizations");
    assert_eq!(Vec::from_iter(deletes.map(|it| it.name)), ["app", "link", "a-operator"]);
    assert!(rig.is_intact(&operator).await);

    rig.patch(&resource, released()).await;
    rig.until_gone(&operator).await;
    root.status_when(|status| inventory(status).is_empty() && condition(status, "PruneWaiting").is_null())
        .await;
}

#[tokio::test]
async fn a_parent_outlasts_a_child_that_depends_on_it_and_a_cycle_waits_for_nobody() {
    let rig = Rig::start().await;
    let (operator, resource) = (deployment("operator"), lingering(config_map("resource", "1")));
    rig.commit_objects("child", from_ref(&resource)).await;
    let parent = rig.deploy("parent", json!({}), &[operator.clone(), depending("child", "parent")]).await;
    rig.app("child").ready_at(&rig.publish().await).await;
    parent.delete().await;
    rig.app("child").condition_saying("PruneWaiting", "example.com/wait").await;
    parent.condition_saying("PruneWaiting", "Kustomization/default/child depends on it").await;
    assert!(rig.is_intact(&operator).await);
    rig.patch(&resource, released()).await;
    parent.until_gone().await;

    let mut rig = rig;
    for name in ["one", "two"] {
        rig.deploy(name, json!({}), &[config_map(name, "1")]).await;
    }
    rig.controller.kill();
    for (name, on) in [("one", "two"), ("two", "one")] {
        rig.cluster.apply(depending(name, on)).await;
        rig.app(name).delete().await;
    }
    rig.restart();
    for name in ["one", "two"] {
        rig.until_gone(&config_map(name, "1")).await;
    }
}

#[tokio::test]
async fn a_child_keeps_its_namespace_and_access_until_it_has_deleted_its_objects() {
    let rig = Rig::start().await;
    let (slow, [account, binding]) = (inside("team", lingering(config_map("slow", "1"))), tenant("team"));
    rig.commit_objects("child", from_ref(&slow)).await;
    let spec = json!({"serviceAccountName": "tenant", "deletionPolicy": "WaitForTermination", "sourceRef": {"namespace": NS}});
    let child = inside("team", kustomization("child", spec));
    let root = rig
        .deploy(
            "root",
            json!({"timeout": "30s"}),
            &[namespace("team"), account.clone(), binding.clone(), child],
        )
        .await;
    rig.live_when(&slow, |_| true).await;

    root.update(&[]).await;
    let waits = root
        .condition_saying("PruneWaiting", "Namespace/team: Kustomization/team/child has to go first")
        .await;
    assert!(
        waits.contains("ServiceAccount/team/tenant: Kustomization/team/child has to go first"),
        "{waits}"
    );
    rig.live_when(&slow, |live| live["metadata"]["deletionTimestamp"].is_string()).await;

    // A tenant cannot keep its access by never finishing.
    rig.until_gone(&binding).await;
    rig.patch(&slow, released()).await;
    rig.live_when(&namespace("team"), |live| live["metadata"]["deletionTimestamp"].is_string()).await;
}

#[tokio::test]
async fn a_renamed_kustomization_prunes_what_its_successor_never_took() {
    let rig = Rig::start().await;
    let kept = config_map("kept", "1");
    rig.commit_objects("app", &[kept.clone(), config_map("dropped", "1")]).await;
    let root = rig.deploy("root", json!({}), &[kustomization("app", json!({}))]).await;
    rig.app("app").ready_at(&rig.publish().await).await;
    let uid = rig.uid(&kept).await;

    let (successor, broken) =
        (kustomization("web", json!({"path": "app"})), inside("absent", config_map("a", "1")));
    let objects = [kept.clone(), config_map("dropped", "1"), broken];
    root.ready_at(&rig.commit_folders(&[("root", from_ref(&successor)), ("app", &objects)]).await).await;
    rig.app("app")
        .condition_saying("PruneWaiting", "ConfigMap/default/dropped: Kustomization/default/web wants it")
        .await;
    rig.commit_objects("app", from_ref(&kept)).await;
    rig.app("app").until_gone().await;
    assert!(rig.live(&config_map("dropped", "1")).await.is_none());
    assert_eq!((rig.uid(&kept).await, rig.app("app").events_for("LeftBehind")), (uid, 0));
}

#[tokio::test]
async fn a_namespace_waits_without_a_warning_for_a_peer_that_is_about_to_empty_it() {
    let rig = Rig::start().await;
    let platform = rig.deploy("platform", json!({}), &[namespace("team")]).await;
    let gate = rig.deploy("gate", json!({}), &[]).await;
    rig.deploy("app", json!({"dependsOn": [{"name": "gate"}]}), &[inside("team", config_map("a", "1"))])
        .await;
    gate.patch(json!({"spec": {"suspend": true}})).await;
    gate.status_when(|status| status["observedGeneration"] == 2).await;

    platform.ready_at(&rig.commit_folders(&[("platform", &[]), ("app", &[])]).await).await;
    platform.condition_saying("PruneWaiting", "Namespace/team: another owner has yet to empty it").await;
    gate.patch(json!({"spec": {"suspend": false}})).await;
    rig.live_when(&namespace("team"), |live| live["metadata"]["deletionTimestamp"].is_string()).await;
    assert_eq!(platform.events_for("PruneHeld"), 0);
}

#[tokio::test]
async fn reverting_a_rename_that_never_finished_keeps_the_data_and_a_delete_by_hand_does_not() {
    let mut rig = Rig::start().await;
    let (data, old) = (claim("data"), kustomization("app", json!({})));
    rig.commit_objects("app", from_ref(&data)).await;
    rig.deploy("root", json!({}), from_ref(&old)).await;
    rig.app("app").ready_at(&rig.publish().await).await;
    let uid = rig.uid(&data).await;

    let (successor, broken) =
        (kustomization("web", json!({"path": "web"})), inside("absent", config_map("a", "1")));
    rig.commit_folders(&[("root", &[successor]), ("web", &[data.clone(), broken])]).await;
    rig.app("app").condition_saying("PruneWaiting", "Kustomization/default/web wants it").await;
    let revision = rig.commit_folders(&[("root", from_ref(&old)), ("web", &[])]).await;
    rig.app("web").until_gone().await;
    rig.live_when(&old, |app| {
        app["metadata"]["deletionTimestamp"].is_null() && app["status"]["lastAppliedRevision"] == revision
    })
    .await;
    assert!(rig.uid(&data).await == uid && rig.is_intact(&data).await);

    // A dependant that somebody else's finalizer keeps is no reason to wait.
    let stuck = rig.cluster.apply(lingering(depending("stuck", "app"))).await;
    rig.controller.kill();
    rig.patch(&stuck, json!({"metadata": {"finalizers": ["example.com/wait"]}})).await;
    rig.delete(&stuck).await;
    rig.restart();
    rig.app("root").reconcile().await;
    rig.app("root").ready_at(&rig.publish().await).await;
    rig.delete(&old).await;
    rig.live_when(&data, |live| live["metadata"]["uid"] != uid).await;
}

#[tokio::test]
async fn an_object_that_is_only_ever_created_is_handed_over_by_its_labels() {
    let rig = Rig::start().await;
    let once = |value| switched(config_map("once", value), "ssa", "IfNotPresent");
    rig.commit_objects("app", &[once("1")]).await;
    let root = rig.deploy("root", json!({}), &[kustomization("app", json!({}))]).await;
    rig.app("app").ready_at(&rig.publish().await).await;
    let successor = kustomization("web", json!({"path": "app"}));
    root.ready_at(&rig.commit_folders(&[("root", &[successor]), ("app", &[once("2")])]).await).await;
    rig.app("app").until_gone().await;
    assert_eq!(rig.live(&once("")).await.unwrap()["data"]["k"], "1");
    rig.commit_objects("app", &[]).await;
    rig.until_gone(&once("")).await;
}
