//! Objects that the server refuses as they are.

use serde_json::json;

use super::rig::*;
use crate::support::eventually;

#[tokio::test]
async fn fields_that_the_server_lacks_are_left_out_of_built_in_kinds_with_one_warning() {
    let rig = Rig::start().await;
    let mut web = with(deployment("web"), json!({"spec": {"replica": 3, "pause": true}}));
    web["spec"]["template"]["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "a.b": 1}]);
    let app = rig.deploy("app", json!({}), std::slice::from_ref(&web)).await;
    let message = app.event_saying("does not know:\nDeployment/default/web").await["message"].to_string();
    assert!(["spec.replica", "spec.pause", "].a.b"].iter().all(|field| message.contains(field)), "{message}");
    rig.delete(&web).await;
    rig.live_when(&web, |_| true).await;
    app.reconcile().await;
    assert_eq!(app.events_for("UnknownField"), 1);

    app.update(&[with(web.clone(), json!({"spec": {"pasued": true}}))]).await;
    app.event_saying("spec.pasued").await;

    // Flux does not drop these either.
    rig.commit_objects("app", &[object("rbac.authorization.k8s.io/v1", "Role", "r", json!({"rule": []}))])
        .await;
    app.failure("ReconciliationFailed", ".rule: field not declared in schema").await;
}

#[tokio::test]
async fn partial_mode_applies_what_passes_prunes_nothing_and_converges() {
    let rig = Rig::start().await;
    let app = rig.deploy("app", json!({}), &[config_map("old", "1")]).await;
    let invalid = with(namespace("invalid"), json!({"metadata": {"labels": {"a": "not valid"}}}));
    rig.commit_objects("app", &[invalid, deployment("operator"), widget("v1", "w")]).await;
    app.failure("ReconciliationFailed", "Namespace/invalid").await;
    assert!(rig.live(&deployment("operator")).await.is_none());

    app.patch(annotation("lockstep.dev/apply", "partial")).await;
    assert!(app.failure("ReconciliationFailed", "Widget/default/w").await.contains("Namespace/invalid"));
    assert_eq!(app.inventory().await, ["default_old__ConfigMap", "default_operator_apps_Deployment"]);
    assert!(rig.is_intact(&deployment("operator")).await && rig.is_intact(&config_map("old", "1")).await);

    let revision = rig.commit_objects("app", &[deployment("operator"), widget("v1", "w")]).await;
    rig.cluster.apply(widget_crd(&[("v1", true)])).await;
    app.ready_at(&revision).await;
    assert!(rig.live(&config_map("old", "1")).await.is_none());
}

#[tokio::test]
async fn managed_fields_of_a_version_that_is_no_longer_served_are_migrated_when_they_fail_an_apply() {
    let rig = Rig::start().await;
    let definition = |is_old_served: bool| {
        let mut definition = widget_crd(&[("v1", is_old_served), ("v2", true)]);
        let added = json!({"policy": {"type": "string", "default": "keep"}});
        for (index, more) in
            [json!({}), if is_old_served { json!({}) } else { added }].into_iter().enumerate()
        {
            let item =
                json!({"type": "object", "properties": with(json!({"name": {"type": "string"}}), more)});
            let fields = json!({"size": {"type": "integer"}, "parts": {"type": "array", "items": item}});
            let root =
                json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
            definition["spec"]["versions"][index]["schema"]["openAPIV3Schema"] = root;
        }
        definition
    };
    rig.cluster.apply(definition(true)).await;
    let with_parts = |object| with(object, json!({"spec": {"parts": [{"name": "a"}]}}));
    let app = rig.deploy("app", json!({}), &[with_parts(widget("v2", "w")), widget("v2", "calm")]).await;
    for name in ["w", "calm"] {
        rig.patch(&widget("v1", name), annotation("example.com/seen", "yes")).await;
    }
    rig.cluster.apply(definition(false)).await;
    let is_defaulted = |live: &serde_json::Value| live["spec"]["parts"][0]["policy"] == "keep";
    rig.live_when(&widget("v2", "w"), is_defaulted).await;
    eventually("the old version to go", async || {
        rig.cluster.kubectl(&["api-versions"]).matches("example.com/").count() == 1
    })
    .await;

    let resized = |object| with(object, json!({"spec": {"size": 2}}));
    app.update(&[resized(with_parts(widget("v2", "w"))), resized(widget("v2", "calm"))]).await;
    let names_old_version =
        async |name| rig.live(&widget("v2", name)).await.unwrap().to_string().contains("example.com/v1");
    assert_eq!([names_old_version("w").await, names_old_version("calm").await], [false, true]);
}
