use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn a_dependant_starts_when_its_dependency_is_ready_at_the_same_revision() {
    // With one worker and no polling to speak of, only watches can make this work.
    let rig = Rig::start_with(&["--concurrent=1", "--requeue-dependency=1h"], false).await;
    rig.commit_objects("base", &[deployment("db")]).await;
    let revision = rig.commit_objects("app", &[config_map("a", "1")]).await;
    let app = rig.create("app", json!({"dependsOn": [{"name": "base"}]})).await;
    app.failure("DependencyNotReady", "dependency 'default/base' not found").await;
    rig.create("base", json!({"wait": true})).await;
    app.failure("DependencyNotReady", "dependency 'default/base' is not ready").await;
    assert!(rig.live(&config_map("a", "1")).await.is_none());
    rig.roll_out(&deployment("db")).await;
    app.ready_at(&revision).await;

    rig.app("base").patch(json!({"spec": {"suspend": true}})).await;
    rig.app("base").status_when(|status| status["observedGeneration"] == 2).await;
    let revision = rig.commit_objects("app", &[config_map("a", "2")]).await;
    app.failure("DependencyNotReady", "revision is not up to date").await;
    assert_eq!(rig.live(&config_map("a", "1")).await.unwrap()["data"]["k"], "1");
    rig.app("base").patch(json!({"spec": {"suspend": false}})).await;
    app.ready_at(&revision).await;

    let first = rig.create("first", json!({"dependsOn": [{"name": "second"}]})).await;
    rig.create("second", json!({"dependsOn": [{"name": "first"}]})).await;
    first.failure("DependencyNotReady", "cycle: default/first -> default/second -> default/first").await;
    app.update(&[config_map("a", "3")]).await;
}
