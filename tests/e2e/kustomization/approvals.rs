//! What is held, and what a Kustomization that is being deleted does about it.

use std::slice::from_ref;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::rig::*;
use crate::support::Fault;

fn asking(object: Value) -> Value {
    with(object, annotation("lockstep.dev/prune", "confirm"))
}

#[tokio::test]
async fn each_kind_of_data_is_held_for_a_broken_peer_and_finalization_waits_for_that_and_for_approval() {
    let rig = Rig::start().await;
    let storage = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}});
    let data = [
        namespace("team"),
        widget_crd(&[("v1", true)]),
        widget("v1", "w"),
        cluster_object("v1", "PersistentVolume", "volume", json!({"spec": storage})),
        claim("data"),
        with(deployment("db"), json!({"kind": "StatefulSet"})),
        object("v1", "Secret", "key", json!({})),
    ];
    let (plain, confirmed) = (deployment("plain"), asking(config_map("asks", "1")));
    let app = rig.deploy("app", json!({}), &[&data[..], &[plain.clone(), confirmed.clone()]].concat()).await;
    let peer = rig.create("peer", json!({})).await;
    peer.failure("ArtifactFailed", "path not found").await;
    let intact = async || futures::future::join_all(data.iter().map(|it| rig.is_intact(it))).await;

    app.delete().await;
    app.condition_saying("PruneHeld", "Kustomization/default/peer, which fails to build").await;
    assert_eq!((intact().await, rig.is_intact(&plain).await), (vec![true; 7], false));

    peer.update(&[]).await;
    let is_alone = |status: &Value| !condition(status, "PruneHeld").to_string().contains("fails to build");
    let status = app.status_when(is_alone).await;
    assert_eq!((intact().await, rig.is_intact(&confirmed).await), (vec![false; 7], true));
    let (_, token) = condition(&status, "PruneHeld")["message"].as_str().unwrap().rsplit_once('=').unwrap();
    app.patch(annotation("lockstep.dev/approve-prune", token)).await;
    app.until_gone().await;
    assert!(rig.live(&confirmed).await.is_none());
}

#[tokio::test]
async fn a_namespace_that_is_deleted_whole_waits_for_no_approval_and_borrows_no_rights() {
    let rig = Rig::start_with(&[], true).await;
    let [account, binding] = tenant("team");
    rig.cluster.apply(namespace("team")).await;
    // The tenant's rights outside its namespace outlast its ServiceAccount.
    for object in [account, binding.clone(), inside(NS, binding)] {
        rig.cluster.apply(object).await;
    }
    let (tenants, asks) = (asking(config_map("tenants", "1")), asking(config_map("asks", "1")));
    let own = [tenants.clone(), inside("team", config_map("own", "1"))];
    let revision = rig.commit_folders(&[("tenant", &own), ("asking", from_ref(&asks))]).await;
    for (name, account) in [("tenant", "tenant"), ("asking", "")] {
        let spec = json!({"serviceAccountName": account, "sourceRef": {"namespace": NS}});
        let app = rig.cluster.apply(inside("team", kustomization(name, spec))).await;
        rig.live_when(&app, |live| live["status"]["lastAppliedRevision"] == revision).await;
    }

    rig.requests();
    rig.delete(&namespace("team")).await;
    rig.until_gone(&namespace("team")).await;
    rig.app("asking").event_saying("nobody approved their deletion\nConfigMap/default/asks").await;
    rig.app("tenant").event_saying("ConfigMap/default/tenants").await;
    assert!(rig.is_intact(&asks).await && rig.is_intact(&tenants).await);
    let as_controller = rig.requests().into_iter().filter(|it| it.impersonated_user.is_none());
    assert_eq!(Vec::from_iter(as_controller.filter(|it| ["tenants", "own"].contains(&&*it.name))), []);
}

#[tokio::test]
async fn a_hold_delays_no_health_verdict_and_covers_the_namespace_unless_its_contents_cannot_be_listed() {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let rig = Rig::start().await;
    let asks = inside("team", asking(config_map("asks", "1")));
    let app = rig.deploy("app", json!({"wait": true}), &[namespace("team"), asks]).await;
    let status = app.update(&[config_map("new", "1")]).await;
    assert_eq!(condition(&status, "Healthy")["status"], "True");
    assert!(condition(&status, "Ready")["message"].as_str().unwrap().ends_with("held: 2"));
    assert!(rig.is_intact(&namespace("team")).await);

    let rules = json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["*"]}]);
    rig.cluster.apply(cluster_object(RBAC, "ClusterRole", "namespaces", json!({"rules": rules}))).await;
    let binding = json!({"kind": "ClusterRoleBinding", "metadata": {"namespace": null}, "roleRef": {"name": "namespaces"}});
    let [account, admin] = tenant(NS);
    rig.cluster.apply(account).await;
    rig.cluster.apply(with(admin, binding)).await;
    let blind = rig.deploy("blind", json!({"serviceAccountName": "tenant"}), &[namespace("dark")]).await;
    rig.cluster.apply(inside("dark", switched(config_map("unseen", "1"), "prune", "disabled"))).await;
    assert!(condition(&blind.update(&[]).await, "PruneHeld").is_null());
    assert!(!rig.is_intact(&namespace("dark")).await);
}

#[tokio::test]
async fn an_approval_that_is_withdrawn_during_a_run_deletes_nothing() {
    const APPROVE: &str = "lockstep.dev/approve-prune";
    let mut rig = Rig::start().await;
    let proxy = rig.behind_proxy().await;
    let asks = asking(config_map("asks", "1"));
    let app = rig.deploy("app", json!({}), &[asks.clone(), config_map("stays", "1")]).await;
    let status = app.update(&[config_map("stays", "1")]).await;
    let (_, token) = condition(&status, "PruneHeld")["message"].as_str().unwrap().rsplit_once('=').unwrap();

    let release = CancellationToken::new();
    let dry_run = proxy.fail_once(Fault::HoldUntil(release.clone()), |request| request.dry_run);
    let labelled = json!({"spec": {"commonMetadata": {"labels": {"changes": "stays"}}}});
    app.patch(with(annotation(APPROVE, token), labelled)).await;
    dry_run.await.unwrap();
    app.patch(json!({"metadata": {"annotations": {APPROVE: null}}})).await;
    release.cancel();
    app.status_when(|status| status["observedGeneration"] == 2).await;
    assert!(rig.is_intact(&asks).await);
}
