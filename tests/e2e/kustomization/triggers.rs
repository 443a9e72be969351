//! ConfigMaps and Secrets whose changes start a run.

use serde_json::{Value, json};

use super::rig::*;

async fn deploy(rig: &Rig, labels: Value) -> (App<'_>, [Value; 2]) {
    let labelled = |object| with(object, json!({"metadata": {"labels": labels}}));
    let secret = object("v1", "Secret", "secret", json!({"stringData": {"s": "one"}}));
    let sources = [labelled(config_map("plain", "one")), labelled(secret)];
    for source in &sources {
        rig.cluster.apply(source.clone()).await;
    }
    let from = json!([{"kind": "ConfigMap", "name": "plain"}, {"kind": "Secret", "name": "secret"}]);
    (
        rig.deploy("app", json!({"postBuild": {"substituteFrom": from}}), &[config_map("a", "${k}-${s}")])
            .await,
        sources,
    )
}

#[tokio::test]
async fn a_change_to_a_watched_reference_starts_a_run() {
    let watch = json!({"reconcile.fluxcd.io/watch": "Enabled"});
    for (flags, labels) in [(&[][..], watch), (&["--watch-configs-label-selector="], json!({}))] {
        let rig = Rig::start_with(flags, false).await;
        let (app, [plain, secret]) = deploy(&rig, labels).await;
        rig.patch(&plain, json!({"data": {"k": "two"}})).await;
        rig.live_when(&config_map("a", ""), |live| live["data"]["k"] == "two-one").await;
        rig.patch(&secret, json!({"stringData": {"s": "three"}})).await;
        rig.live_when(&config_map("a", ""), |live| live["data"]["k"] == "two-three").await;
        rig.delete(&secret).await;
        app.failure("BuildFailed", "Secret/default/secret not found").await;
    }
}

#[tokio::test]
async fn gates_turn_the_watches_of_references_off_read_sources_directly_and_group_the_log() {
    let gates = "--feature-gates=DisableConfigWatchers=true,DirectSourceFetch=true,GroupChangeLog=true";
    let rig = Rig::start_with(&[gates], false).await;
    let (app, _) = deploy(&rig, json!({"reconcile.fluxcd.io/watch": "Enabled"})).await;
    assert!(rig.requests().iter().all(|request| !request.uri.contains("reconcile.fluxcd.io")));
    app.reconcile().await;
    assert!(
        rig.requests().iter().any(|request| request.verb == "get" && request.resource == "gitrepositories")
    );
    rig.controller.wait_for_log("created: ConfigMap/default/a").await;
}
