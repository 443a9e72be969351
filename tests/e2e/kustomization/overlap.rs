//! Two Kustomizations that render one object.

use std::slice::from_ref;

use serde_json::{Value, json};

use super::rig::*;

#[tokio::test]
async fn both_owners_report_an_overlap_and_neither_deletes_the_object() {
    let rig = Rig::start().await;
    let shared = |value| config_map("shared", value);
    rig.commit_objects("far", &[shared("far")]).await;
    let revision = rig.pin_source("elsewhere").await;
    let far = rig.create("far", json!({"sourceRef": {"name": "elsewhere"}})).await;
    far.ready_at(&revision).await;
    let uid = rig.uid(&shared("")).await;
    let near = rig.deploy("near", json!({}), &[shared("near"), config_map("sentinel", "1")]).await;
    far.condition_saying("Overlap", "Kustomization/default/near also renders ConfigMap/default/shared").await;
    near.condition_saying("Overlap", "Kustomization/default/far also renders ConfigMap/default/shared").await;

    rig.patch(&shared(""), json!({"data": {"k": "edited"}})).await;
    rig.delete(&config_map("sentinel", "1")).await;
    rig.live_when(&config_map("sentinel", "1"), |_| true).await;
    assert_eq!(rig.live(&shared("")).await.unwrap()["data"]["k"], "edited", "a repair would start a fight");
    near.reconcile().await;
    assert_eq!([far.events_for("Overlap"), near.events_for("Overlap")], [1, 1]);

    // It carries the labels of the one that drops it, and the other has another source.
    near.update(&[]).await;
    rig.live_when(&shared(""), |live| live["data"]["k"] == "far").await;
    near.status_when(|status| inventory(status).is_empty() && condition(status, "Overlap").is_null()).await;
    far.until_without("Overlap").await;
    assert_eq!(rig.uid(&shared("")).await, uid);
}

#[tokio::test]
async fn a_move_is_no_overlap_and_what_the_old_owner_relabels_late_is_taken_back() {
    let rig = Rig::start().await;
    let data = claim("data");
    let old = rig.deploy("old", json!({}), from_ref(&data)).await;
    let new = rig.deploy("new", json!({}), &[]).await;
    old.patch(json!({"spec": {"suspend": true}})).await;
    old.status_when(|status| status["observedGeneration"] == 2).await;
    new.ready_at(&rig.commit_folders(&[("old", &[]), ("new", from_ref(&data))]).await).await;

    let owner = "kustomize.toolkit.fluxcd.io/name";
    rig.patch(&data, json!({"metadata": {"labels": {owner: "old"}}})).await;
    rig.live_when(&data, |live| live["metadata"]["labels"][owner] == "new").await;
    assert_eq!([old.events_for("Overlap"), new.events_for("Overlap")], [0, 0]);
}

#[tokio::test]
async fn a_tenant_cannot_keep_anothers_object_alive_with_a_forged_inventory() {
    let rig = Rig::start().await;
    let (victim, own) = (config_map("victim", "1"), inside("team", config_map("own", "1")));
    rig.commit_objects("forger", &[victim.clone(), own.clone()]).await;
    rig.pin_source("elsewhere").await;
    let app = rig.deploy("app", json!({}), &[&tenant("team")[..], &[namespace("team")]].concat()).await;
    let other = rig.deploy("other", json!({}), &[victim.clone(), own.clone()]).await;
    let spec = json!({"suspend": true, "serviceAccountName": "tenant", "sourceRef": {"name": "elsewhere", "namespace": NS}});
    let forger = rig.cluster.apply(inside("team", kustomization("forger", spec))).await;
    let entries = ["default_victim__ConfigMap", "team_own__ConfigMap"].map(|id| json!({"id": id, "v": "v1"}));
    rig.patch_status(&forger, json!({"inventory": {"entries": entries}})).await;
    app.reconcile().await;

    assert_eq!(inventory(&other.update(&[]).await), ["team_own__ConfigMap"]);
    assert!(rig.live(&victim).await.is_none() && rig.live(&own).await.is_some());
}

#[tokio::test]
async fn overlapping_kustomizations_come_to_rest() {
    let rig = Rig::start().await;
    let settings = with(
        config_map("settings", "1"),
        json!({"metadata": {"labels": {"reconcile.fluxcd.io/watch": "Enabled"}}}),
    );
    let objects = [settings.clone(), switched(config_map("absent", "1"), "reconcile", "disabled")];
    rig.commit_folders(&[("a", &objects), ("b", &objects), ("c", &objects), ("left", &objects)]).await;
    let left = rig.deploy("left", json!({}), &objects).await;
    left.patch(json!({"spec": {"suspend": true}})).await;
    left.status_when(|status| status["observedGeneration"] == 2).await;
    rig.commit_objects("left", &[]).await;
    let spec = json!({
        "postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]},
        "healthChecks": [{"kind": "Deployment", "name": "has-no-namespace"}],
    });
    for name in ["a", "b", "c"] {
        rig.create(name, spec.clone()).await;
    }
    for name in ["a", "b", "c"] {
        rig.app(name).condition_saying("Overlap", "ConfigMap/default/settings").await;
    }
    let clock = rig.deploy("clock", json!({"interval": "200ms"}), &[]).await;
    crate::support::eventually("the requests to end", async || {
        rig.requests();
        clock.wait_for_passes(5).await;
        Some(rig.requests()).filter(|requests| !requests.is_empty()).map_or(Ok(()), Err)
    })
    .await;
}

#[tokio::test]
async fn a_rival_whose_token_has_expired_still_wants_its_objects() {
    let (rig, data) = (Rig::start().await, claim("data"));
    let mut kubeconfig: Value =
        serde_json::from_slice(&std::fs::read(rig.cluster.plane.kubeconfig()).unwrap()).unwrap();
    let store = async |name, kubeconfig: &Value| {
        let fields = json!({"stringData": {"value": kubeconfig.to_string()}});
        rig.cluster.apply(object("v1", "Secret", name, fields)).await;
        json!({"kubeConfig": {"secretRef": {"name": name}}})
    };
    rig.commit_objects("far", from_ref(&data)).await;
    let revision = rig.pin_source("elsewhere").await;
    let spec = with(store("far", &kubeconfig).await, json!({"sourceRef": {"name": "elsewhere"}}));
    let far = rig.create("far", spec).await;
    far.ready_at(&revision).await;
    far.patch(json!({"spec": {"suspend": true}})).await;
    let near = rig.deploy("near", store("near", &kubeconfig).await, from_ref(&data)).await;

    kubeconfig["users"][0]["user"]["token"] = "expired".into();
    store("far", &kubeconfig).await;
    assert_eq!(inventory(&near.update(&[]).await), ["default_data__PersistentVolumeClaim"]);
    assert!(rig.is_intact(&data).await);
}
