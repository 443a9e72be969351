//! A Namespace or CRD is not deleted while it would take along what is not ours to delete.

use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn pruning_holds_a_namespace_or_crd_until_it_is_free_or_approved() {
    let rig = Rig::start_with(&["--runtime-namespace=home"], false).await;
    let names = ["free", "home", "protected", "shared", "wanted"];
    let containers = [&names.map(namespace)[..], &[widget_crd(&[("v1", true)])]].concat();
    let wanted = inside("wanted", config_map("a", "1"));
    let protected = inside("protected", switched(config_map("a", "1"), "prune", "disabled"));
    let contents = [wanted.clone(), protected, inside("free", config_map("a", "1"))];
    let app = rig.deploy("app", json!({}), &[&containers[..], &contents].concat()).await;
    let other =
        rig.deploy("other", json!({}), &[inside("shared", config_map("a", "1")), widget("v1", "w")]).await;
    let parent =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": rig.uid(&contents[2]).await});
    let copy = with(
        switched(config_map("copy", "1"), "prune", "disabled"),
        json!({"metadata": {"ownerReferences": [parent]}}),
    );
    rig.cluster.apply(inside("free", copy)).await;
    rig.cluster.apply(inside("free", config_map("unmanaged", "1"))).await;

    let status = app.update(std::slice::from_ref(&wanted)).await;
    let message = condition(&status, "PruneHeld")["message"].as_str().unwrap();
    for part in [
        "Lockstep runs there: Namespace/home.",
        "it would take along ConfigMap/wanted/a, which is still wanted: Namespace/wanted.",
        "it would take along ConfigMap/protected/a, which is protected: Namespace/protected.",
        "it would take along ConfigMap/shared/a, which belongs to Kustomization/default/other: Namespace/shared.",
        "Widget/default/w, which belongs to Kustomization/default/other: CustomResourceDefinition/widgets.example.com.",
    ] {
        assert!(message.contains(part), "{message}");
    }
    let intact = async || futures::future::join_all(containers.iter().map(|it| rig.is_intact(it))).await;
    app.reconcile().await;
    assert_eq!(intact().await, [false, true, true, true, true, true]);

    other.delete().await;
    other.until_gone().await;
    let status = app.reconcile().await;
    assert_eq!(intact().await[..5], [false, true, true, false, true]);
    rig.until_gone(&containers[5]).await;
    let (_, token) = condition(&status, "PruneHeld")["message"].as_str().unwrap().rsplit_once('=').unwrap();
    app.patch(annotation("lockstep.dev/approve-prune", token)).await;
    app.status_when(|status| condition(status, "PruneHeld").is_null()).await;
    assert_eq!(intact().await, [false; 6]);
}

#[tokio::test]
async fn finalizing_waits_for_a_child_to_empty_a_namespace_and_leaves_one_that_is_in_use() {
    let rig = Rig::start().await;
    rig.commit_objects("child", &[inside("childs", config_map("a", "1"))]).await;
    let objects = [namespace("childs"), namespace("shared"), kustomization("child", json!({}))];
    let parent = rig.deploy("parent", json!({}), &objects).await;
    rig.live_when(&inside("childs", config_map("a", "1")), |_| true).await;
    rig.deploy("other", json!({}), &[inside("shared", config_map("a", "1"))]).await;

    parent.delete().await;
    parent.until_gone().await;
    let event = parent.event_saying("Namespace/shared: it would take along ConfigMap/shared/a").await;
    assert_eq!(event["reason"], "LeftBehind");
    assert!(rig.is_intact(&objects[1]).await && !rig.is_intact(&objects[0]).await);
}

#[tokio::test]
async fn a_crd_that_serves_no_version_is_held() {
    let rig = Rig::start().await;
    let app = rig.deploy("app", json!({}), &[widget_crd(&[("v1", true)])]).await;
    rig.cluster.apply(switched(widget("v1", "w"), "prune", "disabled")).await;
    let unserved = widget_crd(&[("v1", false)]);
    app.update(std::slice::from_ref(&unserved)).await;
    app.update(&[]).await;
    app.condition_saying("PruneHeld", "it serves no version").await;
    assert!(rig.is_intact(&unserved).await);
}
