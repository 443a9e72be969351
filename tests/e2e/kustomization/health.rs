use serde_json::{Value, json};

use super::rig::*;
use crate::support::eventually;

fn is_waiting(status: &Value) -> bool {
    condition(status, "Healthy")["status"] == "Unknown"
}

#[tokio::test]
async fn a_wait_holds_no_worker_and_ends_with_the_rollout_or_a_new_revision() {
    let rig = Rig::start_with(&["--concurrent=1"], false).await;
    let web = deployment("web");
    rig.commit_objects("app", std::slice::from_ref(&web)).await;
    let app = rig.create("app", json!({"wait": true})).await;
    assert!(app.status_when(is_waiting).await["lastAppliedRevision"].is_null());
    rig.deploy("other", json!({}), &[config_map("other", "1")]).await;

    let stuck = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    rig.patch_status(&web, json!({"observedGeneration": 1, "conditions": [stuck]})).await;
    app.failure(
        "HealthCheckFailed",
        "failed early due to stalled resources: [Deployment/default/web status: 'Failed']",
    )
    .await;
    rig.roll_out(&web).await;
    let revision = rig.publish().await;
    app.ready_at(&revision).await;

    // Once Ready, only a scheduled run judges health. With nothing to apply it leaves Ready alone.
    rig.patch_status(&web, json!({"availableReplicas": 0, "readyReplicas": 0})).await;
    rig.commit(&[("README.md", Some("changed"))]).await;
    let status = app.status_when(is_waiting).await;
    assert_eq!(
        (&condition(&status, "Ready")["status"], &status["lastAppliedRevision"]),
        (&json!("True"), &json!(revision))
    );
    app.update(&[config_map("instead", "1")]).await;
}

#[tokio::test]
async fn health_checks_watch_objects_that_others_manage() {
    let rig = Rig::start().await;
    let revision = rig.commit_objects("app", &[config_map("a", "1")]).await;
    let checks = json!([{"kind": "Deployment", "name": "db", "namespace": NS}, {"apiVersion": "v1", "kind": "Namespace", "name": NS}]);
    let app = rig.create("app", json!({"healthChecks": checks})).await;
    app.status_when(is_waiting).await;
    rig.requests();
    rig.cluster.apply(deployment("db")).await;
    rig.roll_out(&deployment("db")).await;
    app.ready_at(&revision).await;
    assert!(rig.object_requests().len() <= 1, "only a look for the reason of a long wait may be sent");

    app.patch(json!({"spec": {"healthChecks": [{"kind": "Deployment", "name": "db"}]}})).await;
    app.failure("HealthCheckFailed", "names no namespace").await;
    app.patch(json!({"spec": {"healthChecks": null}})).await;
    assert!(condition(&app.ready_at(&revision).await, "Healthy").is_null());
}

#[tokio::test]
async fn a_job_may_clean_itself_up_and_a_crashing_pod_fails_its_stateful_set() {
    let rig = Rig::start().await;
    let pod_spec = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "job:1"}]});
    let job = object(
        "batch/v1",
        "Job",
        "once",
        json!({"spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": pod_spec}}}),
    );
    let database = with(deployment("db"), json!({"kind": "StatefulSet"}));
    let revision = rig.commit_objects("app", &[job.clone(), database.clone()]).await;
    let app = rig.create("app", json!({"wait": true})).await;
    app.status_when(is_waiting).await;
    rig.roll_out(&job).await;
    rig.delete(&job).await;

    rig.cluster.apply(object("v1", "ServiceAccount", "default", json!({}))).await;
    let pod = rig
        .cluster
        .apply(object("v1", "Pod", "db-0", json!({"metadata": {"labels": {"app": "db"}}, "spec": pod_spec})))
        .await;
    let container = json!({"name": "main", "image": "job:1", "imageID": "", "ready": false, "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    rig.patch_status(&pod, json!({"phase": "Running", "containerStatuses": [container]})).await;
    app.failure("HealthCheckFailed", "[StatefulSet/default/db status: 'Failed']").await;
    rig.roll_out(&database).await;
    app.ready_at(&revision).await;
    assert!(rig.live(&job).await.is_none(), "a finished Job must not run again at once");
}

#[tokio::test]
async fn a_waiting_parent_is_ready_only_when_its_children_are_at_its_revision() {
    let rig = Rig::start().await;
    rig.commit_objects("gate", &[]).await;
    rig.commit_objects("child", &[config_map("a", "1")]).await;
    let gate = rig.create("gate", json!({})).await;
    let child = kustomization("child", json!({"dependsOn": [{"name": "gate"}]}));
    let parent = rig.deploy("parent", json!({"wait": true}), &[child]).await;

    // The child stays Ready for a moment at the old revision, while it waits for its gate.
    gate.patch(json!({"spec": {"suspend": true}})).await;
    gate.status_when(|status| status["observedGeneration"] == 2).await;
    let revision = rig.commit_objects("child", &[config_map("a", "2")]).await;
    rig.app("child").failure("DependencyNotReady", "not up to date").await;
    assert_ne!(parent.status().await["lastAppliedRevision"], revision);

    // The parent leaves a request to its child in place.
    rig.cluster.kubectl(&["annotate", "kustomization/child", &format!("{REQUESTED_AT}=by-hand")]);
    gate.patch(json!({"spec": {"suspend": false}})).await;
    parent.ready_at(&revision).await;
    parent.reconcile().await;
    assert_eq!(rig.app("child").patch(json!({})).await["metadata"]["annotations"][REQUESTED_AT], "by-hand");
}

#[tokio::test]
async fn a_wait_outlasts_foreign_edits_and_suspension_and_a_repair_waits_only_for_itself() {
    let rig = Rig::start().await;
    let (web, a) = (switched(deployment("web"), "ssa", "IfNotPresent"), config_map("a", "1"));
    let revision = rig.commit_objects("app", &[web.clone(), a.clone()]).await;
    let app = rig.create("app", json!({"wait": true})).await;
    app.status_when(is_waiting).await;
    rig.patch(&web, annotation("deployment.kubernetes.io/revision", "1")).await;
    eventually("a second look", async || rig.object_requests().iter().any(|r| r == "get deployments/web"))
        .await;
    app.patch(json!({"spec": {"suspend": true}})).await;
    let status = app.status_when(|status| condition(status, "Healthy")["observedGeneration"] == 2).await;
    assert!(is_waiting(&status));
    rig.roll_out(&web).await;
    assert!(condition(&app.ready_at(&revision).await, "Reconciling").is_null());

    let revision = rig.commit_objects("other", &[deployment("db"), config_map("b", "1")]).await;
    let other = rig.create("other", json!({"wait": true})).await;
    rig.roll_out(&deployment("db")).await;
    other.ready_at(&revision).await;
    rig.patch_status(&deployment("db"), json!({"availableReplicas": 0, "readyReplicas": 0})).await;
    rig.delete(&config_map("b", "1")).await;
    other.status_when(|status| status["history"][0]["totalReconciliations"] == 2).await;
}
