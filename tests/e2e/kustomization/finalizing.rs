use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn the_deletion_policy_decides_what_goes_with_a_kustomization() {
    let rig = Rig::start().await;
    for (name, fields, last_edit, is_deleted) in [
        ("pruning", json!({}), json!({"sourceRef": {"name": "no-longer-there"}}), true),
        ("not-pruning", json!({"prune": false}), json!({}), false),
        ("deleting", json!({"prune": false, "deletionPolicy": "Delete"}), json!({}), true),
        ("orphaning", json!({"deletionPolicy": "Orphan"}), json!({}), false),
        ("suspended", json!({"deletionPolicy": "Delete"}), json!({"suspend": true}), false),
    ] {
        let protected = switched(config_map(&format!("{name}-protected"), "1"), "prune", "disabled");
        let app = rig.deploy(name, fields, &[config_map(name, "1"), protected.clone()]).await;
        app.patch(json!({"spec": last_edit})).await;
        app.delete().await;
        app.until_gone().await;
        assert_eq!(rig.live(&config_map(name, "1")).await.is_none(), is_deleted, "{name}");
        assert!(rig.live(&protected).await.is_some(), "{name}");
    }

    let lingering = lingering(config_map("lingering", "1"));
    let app = rig
        .deploy("waiting", json!({"deletionPolicy": "WaitForTermination"}), std::slice::from_ref(&lingering))
        .await;
    app.delete().await;
    app.event_saying("ConfigMap/default/lingering deleted").await;
    assert!(app.exists().await);
    rig.patch(&lingering, released()).await;
    app.until_gone().await;
}

#[tokio::test]
async fn objects_survive_a_shutdown_another_clusters_inventory_and_the_removal_of_our_crd() {
    let mut rig = Rig::start().await;
    rig.deploy("app", json!({}), &[config_map("a", "1")]).await;
    rig.deploy("remote", json!({}), &[config_map("b", "1")]).await;
    assert!(rig.controller.terminate().await.success());
    let stopped =
        rig.app("remote").patch(json!({"spec": {"kubeConfig": {"secretRef": {"name": "s"}}}})).await;
    assert_eq!(stopped["metadata"]["finalizers"], json!(["finalizers.fluxcd.io"]));
    rig.app("remote").delete().await;
    rig.restart();
    rig.app("remote").failure("ReconciliationFailed", "spec.kubeConfig: Secret/default/s not found").await;
    rig.app("remote").patch(json!({"spec": {"deletionPolicy": "Orphan"}})).await;
    rig.app("remote").until_gone().await;

    let name = "kustomizations.kustomize.toolkit.fluxcd.io";
    let crd = cluster_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, json!({}));
    rig.delete(&crd).await;
    rig.app("app").event_saying("the Kustomization CRD is being deleted\nConfigMap/default/a").await;
    rig.controller.wait_for_log("Stopped: its CRD is gone").await;
    assert!(
        rig.live(&config_map("a", "1")).await.is_some() && rig.live(&config_map("b", "1")).await.is_some()
    );

    rig.cluster.kubectl(&["apply", "-f", &format!("crds/{name}.yaml")]);
    rig.cluster.kubectl(&["wait", "--for=condition=Established", "crd", name]);
    rig.deploy("again", json!({}), &[config_map("c", "1")]).await;
}
