use serde_json::{Value, json};

use super::rig::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Lets ServiceAccount `tenant` manage ConfigMaps, and nothing else.
async fn admit_tenant(rig: &Rig) -> [Value; 2] {
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "create", "patch", "delete"]}]);
    rig.cluster.apply(object(RBAC, "Role", "tenant", json!({"rules": rules}))).await;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "tenant"},
        "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": NS}],
    });
    let account = rig.cluster.apply(object("v1", "ServiceAccount", "tenant", json!({}))).await;
    [account, rig.cluster.apply(object(RBAC, "RoleBinding", "tenant", binding)).await]
}

#[tokio::test]
async fn a_tenant_acts_and_learns_only_as_its_service_account() {
    let rig = Rig::start_with(&["--default-service-account=tenant"], false).await;
    let [account, _] = admit_tenant(&rig).await;
    let app = rig.deploy("app", json!({"wait": true}), &[config_map("a", "1"), config_map("b", "1")]).await;
    rig.delete(&config_map("a", "1")).await;
    rig.live_when(&config_map("a", "1"), |_| true).await;
    app.update(&[config_map("a", "1")]).await;
    let requests: Vec<_> =
        rig.requests().into_iter().filter(|r| r.resource == "configmaps" && !r.name.is_empty()).collect();
    assert!(requests.iter().any(|request| request.verb == "delete"));
    assert!(
        requests
            .iter()
            .all(|r| r.impersonated_user.as_deref() == Some("system:serviceaccount:default:tenant"))
    );

    rig.commit_objects("app", &[config_map("a", "1"), namespace("grab")]).await;
    app.failure("ReconciliationFailed", "Namespace/grab dry-run failed (Forbidden)").await;

    // The controller's watch knows that this is healthy. The tenant may not.
    rig.cluster.apply(deployment("hidden")).await;
    rig.roll_out(&deployment("hidden")).await;
    rig.commit_objects("spy", &[]).await;
    let spy = rig
        .create("spy", json!({"healthChecks": [{"kind": "Deployment", "name": "hidden", "namespace": NS}]}))
        .await;
    spy.status_when(|status| condition(status, "Healthy")["status"] == "Unknown").await;
    rig.patch_status(&deployment("hidden"), json!({"collisionCount": 1})).await;
    spy.wait_for_passes(2).await;
    assert_eq!(condition(&spy.status().await, "Ready")["status"], "Unknown");

    rig.delete(&account).await;
    app.delete().await;
    app.until_gone().await;
    app.event_saying("unable to prune objects: ServiceAccount default/tenant is gone\nConfigMap/default/a")
        .await;
    assert!(rig.live(&config_map("a", "1")).await.is_some());
}

#[tokio::test]
async fn finalization_gives_up_on_a_tenant_that_stays_refused() {
    let rig = Rig::start().await;
    let [_, binding] = admit_tenant(&rig).await;
    let app = rig
        .deploy("app", json!({"serviceAccountName": "tenant", "timeout": "30s"}), &[config_map("a", "1")])
        .await;
    rig.delete(&binding).await;
    crate::support::eventually("the right to be gone", async || {
        condition(&app.reconcile().await, "Ready")["status"] == "False"
    })
    .await;
    app.delete().await;
    app.failure("PruneFailed", "ConfigMap/default/a query failed").await;
    app.until_gone().await;
    app.event_saying("its ServiceAccount may not delete them").await;
    assert!(rig.live(&config_map("a", "1")).await.is_some());
}
