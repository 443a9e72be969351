//! An object keeps its UID when it is only through changed variables that a build names it.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::moving::assert_untouched;
use super::rig::*;
use crate::support::{Fault, Proxy};

fn taking_variables_from(names: &[String]) -> Value {
    let holder = |name: &String| json!({"kind": "ConfigMap", "optional": name != "variables", "name": name});
    // Without any variable, nothing would be substituted.
    json!({"postBuild": {"substitute": {"unused": "1"}, "substituteFrom": Vec::from_iter(names.iter().map(holder))}})
}

fn suspended() -> Value {
    json!({"suspend": true})
}

/// Writes of the object with this name wait for the token.
fn gate(proxy: &Proxy, name: &'static str) -> CancellationToken {
    let gate = CancellationToken::new();
    let held = gate.clone();
    proxy.set_rule(move |it| (it.verb != "get" && it.name == name).then(|| Fault::HoldUntil(held.clone())));
    gate
}

#[tokio::test]
async fn a_prune_foresees_the_variables_that_its_commit_changes() {
    let rig = Rig::start().await;
    let moving = claim("data");
    let old = rig.deploy("old", json!({}), &[moving.clone(), config_map("dropped", "1")]).await;
    let uid = rig.uid(&moving).await;
    let first = rig.deploy("first", json!({}), &[config_map("base", "other")]).await;
    let from_base = taking_variables_from(&["base".into()]);
    let second = rig.deploy("second", from_base, &[config_map("variables", "${k}")]).await;
    rig.create("taker", with(taking_variables_from(&["variables".into()]), suspended())).await;
    for app in [&first, &second] {
        app.patch(json!({"spec": suspended()})).await;
    }

    let folders = [("first", &[config_map("base", "data")][..]), ("taker", &[claim("${k}")]), ("old", &[])];
    let revision = rig.commit_folders(&folders).await;
    old.ready_at(&revision).await;
    assert_untouched(&rig, &moving, &uid).await;
    assert!(rig.live(&config_map("dropped", "1")).await.is_none());

    for name in ["first", "second", "taker"] {
        rig.app(name).patch(json!({"spec": {"suspend": false}})).await;
        rig.app(name).ready_at(&revision).await;
    }
    old.status_when(|status| inventory(status).is_empty()).await;
    assert_untouched(&rig, &moving, &uid).await;
}

#[tokio::test]
async fn a_prune_foresees_that_variables_are_removed() {
    let rig = Rig::start().await;
    let old = rig.deploy("old", json!({}), &[claim("data")]).await;
    let uid = rig.uid(&claim("data")).await;
    rig.cluster.apply(config_map("variables", "data")).await;
    let settings = rig.deploy("settings", json!({}), &[config_map("overrides", "other")]).await;
    settings.patch(json!({"spec": suspended()})).await;
    let variables = taking_variables_from(&["variables".into(), "overrides".into()]);
    rig.create("taker", with(variables, suspended())).await;
    old.ready_at(&rig.commit_folders(&[("settings", &[]), ("taker", &[claim("${k}")]), ("old", &[])]).await)
        .await;
    assert_untouched(&rig, &claim("data"), &uid).await;
}

#[tokio::test]
async fn a_secret_of_variables_does_not_hold_itself_and_copied_owner_labels_keep_nothing() {
    let rig = Rig::start().await;
    let (secret, dropped) =
        (object("v1", "Secret", "needed", json!({"stringData": {"k": "a"}})), config_map("dropped", "1"));
    let old = rig.deploy("old", json!({}), &[secret.clone(), dropped.clone()]).await;
    let from_secret = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "needed"}]}});
    rig.deploy("user", with(taking_variables_from(&[]), from_secret), &[config_map("of-user", "${k}")]).await;
    let labels = &rig.live(&secret).await.unwrap()["metadata"]["labels"];
    rig.cluster.apply(with(config_map("variables", "other"), json!({"metadata": {"labels": labels}}))).await;
    rig.deploy("taker", taking_variables_from(&["variables".into()]), &[config_map("${k:=dropped}", "1")])
        .await;

    old.update(std::slice::from_ref(&secret)).await;
    assert!(rig.live(&dropped).await.is_none());
    old.update(&[]).await;
    assert!(rig.live(&secret).await.is_none());
}

#[tokio::test]
async fn variables_that_an_applied_build_has_left_alone_keep_nothing() {
    let rig = Rig::start().await;
    let dropped = config_map("dropped", "1");
    let old = rig.deploy("old", json!({}), std::slice::from_ref(&dropped)).await;
    let ignoring = json!({"ignore": [{"paths": ["/data/k"]}]});
    let settings = rig.deploy("settings", ignoring, &[config_map("variables", "dropped")]).await;
    rig.patch(&config_map("variables", ""), json!({"data": {"k": "other"}})).await;
    settings.reconcile().await;
    rig.create("taker", with(taking_variables_from(&["variables".into()]), suspended())).await;
    old.ready_at(&rig.commit_folders(&[("taker", &[config_map("${k}", "1")]), ("old", &[])]).await).await;
    assert!(rig.live(&dropped).await.is_none());
}

#[tokio::test]
async fn variables_that_a_tenant_may_not_write_keep_nothing() {
    let rig = Rig::start().await;
    let dropped = config_map("dropped", "1");
    let old = rig.deploy("old", json!({}), std::slice::from_ref(&dropped)).await;
    rig.cluster.apply(config_map("variables", "other")).await;
    rig.create("taker", with(taking_variables_from(&["variables".into()]), suspended())).await;
    rig.create("tenant", json!({"suspend": true, "serviceAccountName": "nobody"})).await;
    let folders = [
        ("tenant", &[config_map("variables", "dropped")][..]),
        ("taker", &[config_map("${k}", "1")]),
        ("old", &[]),
    ];
    old.ready_at(&rig.commit_folders(&folders).await).await;
    assert!(rig.live(&dropped).await.is_none());
}

#[tokio::test]
async fn a_prune_keeps_what_its_own_build_names_with_variables_that_have_changed_since() {
    let mut rig = Rig::start().await;
    let proxy = rig.behind_proxy().await;
    rig.cluster.apply(config_map("variables", "other")).await;
    let app = rig.deploy("app", taking_variables_from(&["variables".into()]), &[claim("data")]).await;
    let uid = rig.uid(&claim("data")).await;

    let gate = gate(&proxy, "late");
    let revision =
        rig.commit_objects("app", &[namespace("early"), claim("${k}"), config_map("late", "1")]).await;
    rig.live_when(&namespace("early"), |_| true).await;
    rig.cluster.apply(config_map("variables", "data")).await;
    gate.cancel();
    app.ready_at(&revision).await;
    assert_untouched(&rig, &claim("data"), &uid).await;

    app.reconcile().await;
    assert_untouched(&rig, &claim("data"), &uid).await;
    app.status_when(|status| {
        condition(status, "PruneWaiting")["message"].as_str().is_none_or(|it| !it.contains("data"))
    })
    .await;
}

/// A commit moves an object to `taker`, whose variables come to name it from outside Git. `early` prunes before
/// that, and `old` after. `taker` also names `spare` ConfigMaps that do not exist.
async fn move_behind_variables(before: Option<Value>, spare: usize) {
    let mut rig = Rig::start().await;
    let proxy = rig.behind_proxy().await;
    let moving = config_map("moving", "1");
    if let Some(variables) = before {
        rig.cluster.apply(variables).await;
    }
    let early = rig.deploy("early", json!({}), &[config_map("dropped", "1")]).await;
    let old = rig.deploy("old", json!({}), std::slice::from_ref(&moving)).await;
    let uid = rig.uid(&moving).await;
    let names = Vec::from_iter((0..spare).map(|index| format!("spare-{index}")).chain(["variables".into()]));
    rig.create("taker", with(taking_variables_from(&names), suspended())).await;

    let gate = gate(&proxy, "late");
    let folders =
        [("taker", &[config_map("${k}", "1")][..]), ("early", &[]), ("old", &[config_map("late", "1")])];
    let revision = rig.commit_folders(&folders).await;
    early.ready_at(&revision).await;
    rig.cluster.apply(config_map("variables", "moving")).await;
    gate.cancel();
    old.ready_at(&revision).await;
    assert_untouched(&rig, &moving, &uid).await;
}

#[tokio::test]
async fn a_prune_sees_the_variables_that_have_just_changed_for_a_peer() {
    move_behind_variables(Some(config_map("variables", "other")), 0).await;
}

#[tokio::test]
async fn a_prune_builds_a_peer_again_that_has_just_failed_for_another() {
    move_behind_variables(None, 20).await;
}
