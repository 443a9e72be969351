//! Status says why something is not ready.

use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn a_wait_names_the_pod_and_a_blocked_dependant_the_first_failing_link() {
    let rig = Rig::start().await;
    rig.cluster.create_namespace("team").await;
    rig.commit_folders(&[("base", &[deployment("db")]), ("middle", &[]), ("top", &[])]).await;
    let base = rig.create("base", json!({"wait": true})).await;
    rig.create("middle", json!({"dependsOn": [{"name": "base"}]})).await;
    let top = rig.create("top", json!({"dependsOn": [{"name": "middle"}]})).await;
    base.condition_saying("Ready", "Deployment/default/db: 0 of 1 replicas are created").await;

    rig.cluster.apply(object("v1", "ServiceAccount", "default", json!({}))).await;
    let template = deployment("db")["spec"]["template"].take();
    let pod = rig.cluster.apply(object("v1", "Pod", "db-1", template)).await;
    let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such tag"}});
    let container = json!({"name": "main", "image": "web:1", "imageID": "", "ready": false, "restartCount": 0, "state": waiting});
    rig.patch_status(&pod, json!({"containerStatuses": [container]})).await;
    let cause = "Pod db-1: container main is waiting: ImagePullBackOff (no such tag)";
    base.condition_saying("Healthy", cause).await;
    let message = top.failure("DependencyNotReady", cause).await;
    assert!(
        message.starts_with("dependency 'default/middle' is not ready: it is blocked by 'default/base'"),
        "{message}"
    );

    rig.commit(&[("base/objects.yaml", Some("kind: ["))]).await;
    top.failure("DependencyNotReady", "blocked by 'default/base': BuildFailed: kustomize build failed").await;

    // A tenant learns nothing of another namespace's errors.
    let needs = json!([{"name": "base", "namespace": NS}]);
    let spec = json!({"serviceAccountName": "tenant", "sourceRef": {"namespace": NS}, "dependsOn": needs});
    let spy = rig.cluster.apply(inside("team", kustomization("spy", spec))).await;
    let spy = rig.live_when(&spy, |spy| condition(&spy["status"], "Ready").is_object()).await;
    assert_eq!(condition(&spy["status"], "Ready")["message"], "dependency 'default/base' is not ready");
    let probe = json!([{"name": "base", "namespace": NS, "readyExpr": "dep.metadata.name == 'base' && dep.spec.prune"}]);
    rig.patch(&spy, json!({"spec": {"dependsOn": probe}})).await;
    rig.live_when(&spy, |spy| spy["status"].to_string().contains("no such key: spec")).await;
}

#[tokio::test]
async fn a_new_custom_resource_gets_a_bounded_wait_for_its_first_status() {
    let rig = Rig::start().await;
    let mut definition = widget_crd(&[("v1", true)]);
    definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    let revision = rig.commit_objects("app", &[definition.clone(), widget("v1", "slow")]).await;
    let app = rig.create("app", json!({"wait": true})).await;
    app.condition_saying("Healthy", "Widget/default/slow: it has no status yet").await;
    let conditions =
        |status| json!({"conditions": [{"type": "Ready", "status": status, "message": "provisioning"}]});
    rig.patch_status(&widget("v1", "slow"), conditions("False")).await;
    app.condition_saying("Healthy", "Widget/default/slow: provisioning").await;
    rig.patch_status(&widget("v1", "slow"), conditions("True")).await;
    app.ready_at(&revision).await;

    app.update(&[definition, widget("v1", "never-seen")]).await;
}
