//! Health and readiness by CEL.

use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn expressions_judge_health_and_an_unchanged_object_is_not_read_again() {
    let rig = Rig::start().await;
    let (w, phase) = (widget("v1", "w"), |phase| json!({"status": {"phase": phase}}));
    let revision = rig.commit_objects("app", &[widget_crd(&[("v1", true)]), w.clone()]).await;
    let rule = json!({"apiVersion": "example.com/v9", "failed": "status.phase == 'Broken'", "current": "status.phase == 'Up'"});
    let app = rig
        .create(
            "app",
            json!({"wait": true, "interval": "300ms", "retryInterval": "1h", "healthCheckExprs": [rule]}),
        )
        .await;
    app.condition_saying("Healthy", "no such attribute: status").await;
    rig.patch(&w, phase("Broken")).await;
    app.failure(
        "HealthCheckFailed",
        "[Widget/default/w status: 'Failed']: Widget/default/w: its `failed` expression",
    )
    .await;
    rig.patch(&w, phase("Up")).await;
    app.ready_at(&revision).await;

    app.wait_for_passes(2).await;
    rig.requests();
    app.wait_for_passes(3).await;
    assert_eq!(rig.object_requests(), [""; 0]);

    app.patch(json!({"spec": {"healthCheckExprs": [{"apiVersion": "v1", "current": "status."}]}})).await;
    app.failure("InvalidCELExpression", "spec.healthCheckExprs[0].current: failed to parse").await;
    let status = app.status().await;
    assert_eq!(
        (&condition(&status, "Stalled")["status"], &status["observedGeneration"]),
        (&json!("True"), &json!(2))
    );
}

#[tokio::test]
async fn a_ready_expression_replaces_the_built_in_test_unless_the_gate_adds_it() {
    for is_additive in [false, true] {
        let rig =
            Rig::start_with(&[&format!("--feature-gates=AdditiveCELDependencyCheck={is_additive}")], false)
                .await;
        let revision = rig.commit_objects("app", &[config_map("a", "1")]).await;
        let base = rig.create("base", json!({})).await;
        let expression = "dep.metadata.labels['version'] == self.spec.path";
        let app = rig.create("app", json!({"dependsOn": [{"name": "base", "readyExpr": expression}]})).await;
        app.failure("DependencyNotReady", "no such key: labels").await;
        base.patch(json!({"metadata": {"labels": {"version": "other"}}})).await;
        app.failure("DependencyNotReady", "is not ready according to readyExpr eval").await;
        base.patch(json!({"metadata": {"labels": {"version": "app"}}})).await;
        if is_additive {
            app.failure("DependencyNotReady", "'default/base' is not ready: ArtifactFailed").await;
            continue;
        }
        app.ready_at(&revision).await;
        app.patch(json!({"spec": {"dependsOn": [{"name": "base", "readyExpr": "dep.spec.prune"}]}})).await;
        app.failure("InvalidCELExpression", "its type is not bool").await;
    }
}
