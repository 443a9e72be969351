//! A Kustomization that applies to a second API server.

use lockstep::sandbox::{Audit, ControlPlane, free_address};
use serde_json::{Value, json};

use super::rig::*;
use crate::support::{ControlPlaneOptions, eventually};

const CLUSTER: &str = "lockstep.dev/cluster";

async fn start_remote() -> (ControlPlane, String) {
    let plane = ControlPlane::start(ControlPlaneOptions { audit: Audit::Off, controller_manager: false })
        .await
        .unwrap();
    let kubeconfig = std::fs::read_to_string(plane.kubeconfig()).unwrap();
    (plane, kubeconfig)
}

fn secret(key: &str, kubeconfig: &str) -> Value {
    object("v1", "Secret", "remote", json!({"stringData": {key: kubeconfig}}))
}

fn remotely() -> Value {
    json!({"kubeConfig": {"secretRef": {"name": "remote"}}})
}

async fn find(plane: &ControlPlane, name: &str) -> Option<Value> {
    plane.objects().get("v1", "ConfigMap", NS, name).await.unwrap()
}

#[tokio::test]
async fn a_remote_cluster_is_synced_repaired_handed_over_in_and_finalized_and_the_local_one_is_never_used() {
    let (rig, (remote, kubeconfig)) = (Rig::start().await, start_remote().await);
    let objects = ["a", "moving", "dropped"].map(|name| config_map(name, "1"));
    let revision = rig.commit_folders(&[("app", &objects), ("new", &[])]).await;
    let app = rig.create("app", with(remotely(), json!({"wait": true}))).await;
    app.failure("ReconciliationFailed", "Secret/default/remote not found").await;
    rig.cluster.apply(secret("other", "")).await;
    app.failure("ReconciliationFailed", "it has no key value or value.yaml").await;
    rig.cluster.apply(secret("value.yaml", &kubeconfig)).await;
    app.ready_at(&revision).await;
    assert!(rig.live(&objects[0]).await.is_none());
    remote.objects().delete("v1", "ConfigMap", NS, "a").await.unwrap();
    eventually("the repair", async || find(&remote, "a").await).await;

    // A local Kustomization that wants the same name wants another object.
    let uid = find(&remote, "moving").await.unwrap()["metadata"]["uid"].take();
    let new = rig.create("new", with(remotely(), json!({"suspend": true}))).await;
    let local = rig.deploy("local", json!({}), &objects).await;
    let revision = rig.commit_folders(&[("app", &objects[..1]), ("new", &objects[1..2])]).await;
    app.ready_at(&revision).await;
    new.patch(json!({"spec": {"suspend": false}})).await;
    app.status_when(|status| inventory(status).len() == 1).await;
    assert_eq!(
        (&find(&remote, "moving").await.unwrap()["metadata"]["uid"], find(&remote, "dropped").await),
        (&uid, None)
    );

    // As Flux would leave it: suspended, and with no record of its cluster.
    app.patch(json!({"spec": {"suspend": true}})).await;
    app.status_when(|status| status["observedGeneration"] == 2).await;
    app.patch(json!({"metadata": {"annotations": {CLUSTER: null}}, "spec": {"suspend": false}})).await;
    app.status_when(|status| status["observedGeneration"] == 3).await;
    assert_eq!(app.events_for("LeftBehind"), 0);

    app.delete().await;
    app.until_gone().await;
    assert!(find(&remote, "a").await.is_none() && rig.is_intact(&objects[0]).await);
    assert!(local.patch(json!({})).await["metadata"]["annotations"][CLUSTER].is_null());
}

#[tokio::test]
async fn an_inventory_never_deletes_in_another_cluster() {
    let (mut rig, (remote, kubeconfig)) = (Rig::start().await, start_remote().await);
    // The other cluster has objects of the same names and owners, as a copy of this one would.
    for name in ["app", "deleted"] {
        rig.deploy(name, json!({}), &[config_map(name, "1")]).await;
        let labels = rig.live(&config_map(name, "1")).await.unwrap()["metadata"]["labels"].take();
        remote
            .objects()
            .apply(&with(config_map(name, "1"), json!({"metadata": {"labels": labels}})))
            .await
            .unwrap();
    }
    let server = regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap();
    rig.cluster
        .apply(secret("value", &server.replace(&kubeconfig, free_address().unwrap().to_string())))
        .await;
    let revision = rig.commit_objects("other", &[config_map("other", "1")]).await;
    let app = rig.app("app");
    app.patch(json!({"spec": with(remotely(), json!({"path": "other"}))})).await;
    app.failure("ReconciliationFailed", "cannot reach").await;
    assert_eq!(app.inventory().await, ["default_app__ConfigMap"], "a mistyped address costs nothing");

    rig.cluster.apply(secret("value", &kubeconfig)).await;
    assert_eq!(inventory(&app.ready_at(&revision).await), ["default_other__ConfigMap"]);
    app.event_saying("These stay in cluster local:\nConfigMap/default/app").await;
    let recorded = app.patch(json!({})).await["metadata"]["annotations"][CLUSTER].to_string();
    assert!(recorded.contains(server.find(&kubeconfig).unwrap().as_str()), "{recorded}");

    rig.controller.kill();
    rig.app("deleted").patch(json!({"spec": remotely()})).await;
    rig.app("deleted").delete().await;
    rig.restart();
    rig.app("deleted").event_saying("they are in another cluster").await;
    for name in ["app", "deleted"] {
        assert!(find(&remote, name).await.is_some() && rig.is_intact(&config_map(name, "1")).await, "{name}");
    }
}

#[tokio::test]
async fn a_tenant_is_impersonated_on_the_remote_cluster_and_its_kubeconfig_runs_and_reads_nothing() {
    let (rig, (remote, kubeconfig)) = (Rig::start().await, start_remote().await);
    let revision = rig.commit_objects("app", &[config_map("a", "1")]).await;
    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("ran");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]});
    let app = rig.create("app", with(remotely(), json!({"serviceAccountName": "tenant"}))).await;
    for (user, complaint) in
        [(json!({"exec": exec}), "exec"), (json!({"tokenFile": remote.kubeconfig()}), "tokenFile")]
    {
        let hostile = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("https://{}", free_address().unwrap())}}],
            "users": [{"name": "u", "user": user}],
        });
        rig.cluster.apply(secret("value", &hostile.to_string())).await;
        app.reconcile().await;
        app.failure("ReconciliationFailed", complaint).await;
    }
    assert!(!marker.exists());

    rig.cluster.apply(secret("value", &kubeconfig)).await;
    app.reconcile().await;
    app.failure("ReconciliationFailed", r#"User "system:serviceaccount:default:tenant" cannot"#).await;
    for object in tenant(NS) {
        remote.objects().apply(&object).await.unwrap();
    }
    app.ready_at(&revision).await;
    app.delete().await;
    app.until_gone().await;
    assert!(find(&remote, "a").await.is_none(), "its ServiceAccount is looked up where it acts");
}
