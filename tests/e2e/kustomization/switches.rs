//! Switches on objects, and settings of the spec, over the life of an object.

use std::slice::from_ref;

use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn switches_decide_what_is_pruned_finalized_resumed_and_recreated() {
    let rig = Rig::start().await;
    let once = |name| switched(config_map(name, "1"), "ssa", "IfNotPresent");
    let staying = [once("once-finalized"), config_map("ignored-finalized", "1"), config_map("resumed", "1")];
    let leaving = [once("once-pruned"), config_map("ignored-pruned", "1")];
    let app = rig.deploy("app", json!({}), &[&staying[..], &leaving].concat()).await;
    for object in [&staying[1], &leaving[1]] {
        rig.patch(object, switched(json!({}), "ssa", "Ignore")).await;
    }
    rig.patch(&staying[2], switched(json!({"data": {"k": "mine"}}), "reconcile", "disabled")).await;
    app.reconcile().await;
    app.update(&staying).await;
    assert_eq!([rig.is_intact(&leaving[0]).await, rig.is_intact(&leaving[1]).await], [false, true]);
    assert_eq!(rig.live(&staying[2]).await.unwrap()["data"]["k"], "mine");
    rig.patch(&staying[2], switched(json!({}), "reconcile", "enabled")).await;
    rig.live_when(&staying[2], |live| live["data"]["k"] == "1").await;
    app.delete().await;
    app.until_gone().await;
    assert_eq!([rig.is_intact(&staying[0]).await, rig.is_intact(&staying[1]).await], [false, true]);

    let protected =
        |value| switched(with(config_map("frozen", value), json!({"immutable": true})), "prune", "disabled");
    let forced = rig.deploy("forced", json!({"force": true}), &[protected("1")]).await;
    let uid = rig.uid(&protected("1")).await;
    rig.commit_objects("forced", &[protected("2")]).await;
    forced.failure("ReconciliationFailed", "field is immutable").await;
    assert_eq!(rig.uid(&protected("1")).await, uid);
    let status = forced.update(&[switched(protected("2"), "force", "enabled")]).await;
    assert_ne!(rig.uid(&protected("2")).await, uid);
    crate::support::eventually("an event for the new object", async || {
        forced.events().iter().any(|event| {
            event["metadata"]["kustomize.toolkit.fluxcd.io/revision"] == status["lastAppliedRevision"]
                && event["message"].to_string().contains("ConfigMap/default/frozen")
        })
    })
    .await;
}

#[tokio::test]
async fn what_the_spec_adds_to_a_build_goes_when_the_spec_drops_it() {
    let rig = Rig::start().await;
    let maps = ["a", "b", "c", "kept"].map(|name| config_map(name, "${colour:=plain}"));
    let deleting = |index: usize| with(maps[index].clone(), json!({"$patch": "delete"})).to_string();
    let variables =
        rig.cluster.apply(object("v1", "ConfigMap", "vars", json!({"data": {"colour": "red"}}))).await;
    let spec = json!({
        "commonMetadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
        "buildMetadata": ["originAnnotations"],
        "patches": [{"patch": format!("---\n{}\n---\n{}", deleting(0), deleting(1))}, {"patch": deleting(2)}],
        "postBuild": {"substitute": {"x": "x"}, "substituteFrom": [{"kind": "ConfigMap", "name": "vars", "optional": true}]},
    });
    let app = rig.deploy("app", spec, &maps).await;
    assert_eq!(app.inventory().await, ["default_kept__ConfigMap"]);
    let additions = async || {
        let live = rig.live(&maps[3]).await.unwrap();
        let (labels, notes) = (&live["metadata"]["labels"], &live["metadata"]["annotations"]);
        json!([labels["team"], notes["note"], notes["config.kubernetes.io/origin"], live["data"]["k"]])
    };
    assert_eq!(additions().await, json!(["a", "b", "path: objects.yaml\n", "red"]));

    rig.delete(&variables).await;
    app.patch(json!({"spec": {"commonMetadata": null, "buildMetadata": null}})).await;
    app.status_when(|status| status["observedGeneration"] == 2).await;
    assert_eq!(additions().await, json!([null, null, null, "plain"]));

    // A value that breaks the YAML is named, since the text around it does not show in Git.
    app.patch(json!({"spec": {"postBuild": {"substitute": {"colour": "*red"}}}})).await;
    let message = app.failure("BuildFailed", "ConfigMap/default/kept").await;
    assert!(message.contains("substitution of [colour]"), "{message}");

    // One that is deleted before it was ever claimed gets no finalizer, and applies nothing.
    let mut rig = rig;
    rig.commit_objects("stillborn", &[config_map("unborn", "1")]).await;
    rig.controller.kill();
    let stillborn = rig.cluster.apply(lingering(kustomization("stillborn", json!({})))).await;
    rig.delete(&stillborn).await;
    rig.restart();
    rig.app("app").reconcile().await;
    assert_eq!(rig.live(&stillborn).await.unwrap()["metadata"]["finalizers"], json!(["example.com/wait"]));
    assert!(rig.live(&config_map("unborn", "1")).await.is_none());
}

#[tokio::test]
async fn a_custom_stage_lets_a_tenant_bind_a_role_of_the_same_build_and_a_named_key_holds_the_kubeconfig() {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let stage = "--custom-apply-stage-kinds=rbac.authorization.k8s.io/Role";
    let rig = Rig::start_with(&[stage, "--default-service-account=nobody"], false).await;
    let role = |name, verbs| {
        let rules = json!([{"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles", "rolebindings"], "verbs": verbs}]);
        object(RBAC, "Role", name, json!({"rules": rules}))
    };
    let [account, admin] = tenant(NS);
    let binding = |name: &str| {
        with(admin.clone(), json!({"metadata": {"name": name}, "roleRef": {"kind": "Role", "name": name}}))
    };
    // With no right to `bind`, the server has to find the Role even for a dry-run.
    for object in [account, role("granter", json!(["get", "create", "patch", "delete"])), binding("granter")]
    {
        rig.cluster.apply(object).await;
    }
    let reader = role("reader", json!(["get"]));
    let app = rig
        .deploy("app", json!({"serviceAccountName": "tenant"}), &[binding("reader"), reader.clone()])
        .await;

    let kubeconfig = std::fs::read_to_string(rig.cluster.plane.kubeconfig()).unwrap();
    let keys = json!({"stringData": {"value": "not a kubeconfig", "mine": kubeconfig}});
    rig.cluster.apply(object("v1", "Secret", "remote", keys)).await;
    let spec = json!({"serviceAccountName": "tenant", "kubeConfig": {"secretRef": {"name": "remote", "key": "mine"}}});
    rig.deploy("keyed", spec, from_ref(&role("keyed", json!(["get"])))).await;

    app.delete().await;
    app.until_gone().await;
    assert!(rig.live(&reader).await.is_none());
}
