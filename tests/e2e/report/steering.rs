//! `reconcile`, `suspend`, `resume` and `approve`.

use serde_json::json;

use super::{command, lockstep, run};
use crate::kustomization::rig::*;

#[tokio::test]
async fn steering_waits_for_its_own_run_and_ends_with_the_cause_of_a_failure() {
    let mut rig = Rig::start().await;
    reconciling_suspending_and_resuming(&rig).await;
    approving(&rig).await;
    approving_more_than_a_condition_names(&rig).await;
    rig.controller.kill();
    lockstep(&rig.cluster, "reconcile app --timeout 300ms")
        .await
        .says(1, &["waiting for its controller", "within 300ms"]);
    lockstep(&rig.cluster, "reconcile app --timeout 0s").await.says(0, &["has the request"]);
}

async fn reconciling_suspending_and_resuming(rig: &Rig) {
    let (cluster, value) =
        (&rig.cluster, async || rig.live(&config_map("a", "")).await.unwrap()["data"]["k"].take());
    let app = rig.deploy("app", json!({}), &[config_map("a", "1")]).await;
    let commit = rig.git.commit(&[("app/objects.yaml", Some(&config_map("a", "2").to_string()))]);
    lockstep(cluster, "reconcile app --with-source")
        .await
        .says(0, &[&format!("Kustomization/default/app is Ready at main@sha1:{commit}")]);
    assert_eq!(value().await, "2");

    lockstep(cluster, "suspend ks/app").await.says(0, &["is suspended"]);
    rig.commit(&[("app/objects.yaml", Some("kind: ["))]).await;
    lockstep(cluster, "reconcile app").await.says(1, &["is suspended: lockstep resume app -n default"]);
    lockstep(cluster, "resume app --timeout 1h")
        .await
        .says(1, &["Cause: Kustomization/default/app: kustomize build failed", "has failed"]);
    rig.create("after", json!({"path": "app", "dependsOn": [{"name": "app"}]})).await;
    lockstep(cluster, "reconcile after --timeout 1h")
        .await
        .says(1, &["Cause: Kustomization/default/app: kustomize build failed"]);
    rig.app("after").delete().await;

    // The failure that stands is not the result of the new run.
    rig.git.commit(&[("app/objects.yaml", Some(&config_map("a", "3").to_string()))]);
    assert_eq!(
        lockstep(cluster, "reconcile app --with-source -o json").await.says(0, &[]).json()["state"],
        "Ready"
    );
    assert_eq!(value().await, "3");

    app.patch(json!({"spec": {"wait": true}})).await;
    rig.commit_objects("app", &[deployment("web")]).await;
    let rollout = async {
        let is_asked = |status: &serde_json::Value| condition(status, "Healthy")["status"] == "Unknown";
        app.status_when(is_asked).await;
        rig.roll_out(&deployment("web")).await;
    };
    tokio::join!(lockstep(cluster, "reconcile app"), rollout).0.says(0, &["is Ready"]);
    assert_eq!(condition(&app.status().await, "Healthy")["status"], "True");
}

async fn approving(rig: &Rig) {
    let precious = with(config_map("precious", "1"), annotation("lockstep.dev/prune", "confirm"));
    let app = rig.deploy("holding", json!({}), std::slice::from_ref(&precious)).await;
    let approve =
        async |answer| run(command(&rig.cluster.plane.kubeconfig(), "approve holding"), answer).await;
    approve("y\n").await.says(0, &["holds no deletion"]);
    app.update(&[]).await;
    for refusal in ["", "\n", "no\n"] {
        approve(refusal)
            .await
            .says(1, &["ConfigMap/default/precious", "Delete it? [y/N]", "nothing is deleted"]);
    }
    app.reconcile().await;
    assert!(rig.is_intact(&precious).await);
    approve("y\n").await.says(0, &["holds them no more"]);
    assert!(rig.live(&precious).await.is_none());
}

async fn approving_more_than_a_condition_names(rig: &Rig) {
    let names = Vec::from_iter((0..25).map(|index| format!("many-{index}")));
    let marked = |name: &String| with(config_map(name, "1"), annotation("lockstep.dev/prune", "confirm"));
    rig.deploy("many", json!({}), &Vec::from_iter(names.iter().map(marked))).await.update(&[]).await;
    let shown = lockstep(&rig.cluster, "approve many").await.says(1, &["among these 5", "Delete all 25?"]);
    assert!(names.iter().all(|name| shown.remarks.contains(&format!("/{name}\n"))), "{shown:?}");
}
