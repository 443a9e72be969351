//! Bad input is named in Ready, deletes nothing, and affects no other Kustomization.

use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn broken_files_and_rejected_objects_are_named_and_delete_nothing() {
    let rig = Rig::start().await;
    let precious = config_map("precious", "1");
    let app = rig.deploy("app", json!({}), std::slice::from_ref(&precious)).await;
    let uid = rig.uid(&precious).await;

    rig.commit(&[("app/objects.yaml", Some("kind: [\n"))]).await;
    app.failure("BuildFailed", "app/kustomization.yaml: objects.yaml: line 2").await;
    rig.commit(&[("app/kustomization.yaml", None), ("app/objects.yaml", Some("replicas: 1\n"))]).await;
    app.failure("BuildFailed", "missing Resource metadata").await;
    rig.commit(&[("app/objects.yaml", None)]).await;
    app.failure("ArtifactFailed", "kustomization path not found").await;

    let bad = |name| with(deployment(name), json!({"spec": {"replicas": -1}}));
    let homeless = cluster_object("v1", "ConfigMap", "homeless", json!({}));
    // The refusal names the policy, and so repeats the Secret's value.
    let secret = object("v1", "Secret", "s", json!({"stringData": {"pin": "canary"}}));
    let is_refused = async || {
        let refused = rig.cluster.objects().apply(&object("v1", "Secret", "probe", json!({}))).await.is_err();
        rig.cluster.objects().delete("v1", "Secret", NS, "probe").await.ok();
        refused
    };
    forbid(&rig, "canary", json!({"resources": ["secrets"], "operations": ["CREATE"]}), "false", is_refused)
        .await;
    rig.commit_objects("app", &[bad("one"), bad("two"), config_map("good", "1"), homeless, secret]).await;
    let message =
        app.failure("ReconciliationFailed", "Deployment/default/one dry-run failed (Invalid)").await;
    for also in ["Deployment/default/two", "ConfigMap/homeless namespace not specified", "Secret/default/s"] {
        assert!(message.contains(also), "{message}");
    }
    assert!(rig.live(&config_map("good", "1")).await.is_none(), "a stage is applied whole or not at all");
    let event = app.event_saying("Secret/default/s").await.to_string();
    assert!([message, event, rig.controller.log()].iter().all(|text| !text.contains("canary")));

    assert_eq!(rig.uid(&precious).await, uid);
    assert_eq!(app.inventory().await, ["default_precious__ConfigMap"]);
}

#[tokio::test]
async fn any_kind_of_bad_source_is_an_error_and_never_an_empty_tree() {
    let rig = Rig::start().await;
    let precious = config_map("precious", "1");
    let app = rig.deploy("app", json!({}), std::slice::from_ref(&precious)).await;
    let good =
        rig.cluster.get(SOURCE_API, "GitRepository", NS, "repo").await.unwrap()["status"]["artifact"].take();
    app.patch(json!({"spec": {"sourceRef": {"name": "other"}}})).await;
    app.failure("ArtifactFailed", r#""other" not found"#).await;

    let spec = json!({"spec": {"url": rig.git.url(), "interval": "1h", "suspend": true}});
    let other = rig.cluster.apply(object(SOURCE_API, "GitRepository", "other", spec)).await;
    app.failure("ArtifactFailed", "Source artifact not found").await;
    let closed = format!("http://{}/a.tar.gz", lockstep::sandbox::free_address().unwrap());
    let missing = format!("http://{}/missing.tar.gz", rig.controller.storage_address);
    for (change, complaint) in [
        (json!({"digest": format!("sha256:{}", "0".repeat(64))}), "digest"),
        (json!({"url": closed}), &*closed),
        (json!({"url": missing}), "missing.tar.gz"),
    ] {
        rig.patch_status(&other, json!({"artifact": with(good.clone(), change)})).await;
        app.failure("ArtifactFailed", complaint).await;
        assert!(rig.live(&precious).await.is_some());
    }
    rig.patch_status(&other, json!({"artifact": good})).await;
    app.ready_at(good["revision"].as_str().unwrap()).await;

    // One revision can carry new content.
    rig.commit_objects("app", &[config_map("precious", "2")]).await;
    let newer =
        rig.cluster.get(SOURCE_API, "GitRepository", NS, "repo").await.unwrap()["status"]["artifact"].take();
    rig.patch_status(&other, json!({"artifact": with(newer, json!({"revision": good["revision"]}))})).await;
    rig.live_when(&precious, |live| live["data"]["k"] == "2").await;
}

#[tokio::test]
async fn a_spec_that_cannot_be_honoured_stalls_alone_and_by_name() {
    let rig = Rig::start_with(&["--no-cross-namespace-refs"], false).await;
    rig.commit_objects("app", &[config_map("a", "1")]).await;
    for (name, fields, reason, complaint) in [
        ("ignoring", json!({"ignore": [{"paths": ["spec"]}]}), "InvalidSpec", "spec.ignore[0]"),
        ("foreign", json!({"sourceRef": {"namespace": "other"}}), "AccessDenied", "cross-namespace"),
        ("external", json!({"sourceRef": {"kind": "ExternalArtifact"}}), "AccessDenied", "ExternalArtifact"),
        ("overlong", json!({"interval": "99999999999h"}), "InvalidSpec", "99999999999h"),
    ] {
        let app = rig.create(name, with(json!({"path": "app"}), fields)).await;
        app.failure(reason, complaint).await;
        assert_eq!(condition(&app.status().await, "Stalled")["reason"], reason);
        assert_eq!(app.event_saying(complaint).await["severity"], "error");
    }
    assert!(rig.live(&config_map("a", "1")).await.is_none());
    let log = rig.controller.log();
    let stall =
        log.lines().find(|line| line.contains("Reconciliation failed terminally due to configuration error"));
    let line: serde_json::Value = serde_json::from_str(stall.unwrap()).unwrap();
    assert_eq!(
        ["level", "controllerKind", "namespace", "name"].map(|key| &line[key]),
        ["error", "Kustomization", NS, "ignoring"]
    );

    let fixed = rig.app("overlong");
    fixed.patch(json!({"spec": {"interval": "1h"}})).await;
    assert!(condition(&fixed.ready_at(&rig.publish().await).await, "Stalled").is_null());
}

#[tokio::test]
async fn a_binding_that_needs_an_earlier_stage_and_a_malformed_cloud_credential_are_named() {
    let rig = Rig::start().await;
    let rules = json!([{"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles", "rolebindings"], "verbs": ["get", "create", "patch"]}]);
    let role = |name| object("rbac.authorization.k8s.io/v1", "Role", name, json!({"rules": rules}));
    let [account, admin] = tenant(NS);
    let binding = |name| {
        with(admin.clone(), json!({"metadata": {"name": name}, "roleRef": {"kind": "Role", "name": name}}))
    };
    for object in [account, role("granter"), binding("granter")] {
        rig.cluster.apply(object).await;
    }
    rig.commit_objects("app", &[role("new"), binding("new")]).await;
    let app = rig.create("app", json!({"serviceAccountName": "tenant"})).await;
    app.failure("ReconciliationFailed", "RoleBinding/default/new not found").await;
    assert!(rig.live(&role("new")).await.is_none());

    rig.cluster
        .apply(object(
            "v1",
            "Secret",
            "keys",
            json!({"stringData": {"sops.azure-kv": "clientSecret: [canary"}}),
        ))
        .await;
    app.patch(json!({"spec": {"decryption": {"provider": "sops", "secretRef": {"name": "keys"}}}})).await;
    assert!(!app.failure("BuildFailed", r#"cannot import "sops.azure-kv""#).await.contains("canary"));
}
