//! An object that stays in Git keeps its UID, however it moves between Kustomizations.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::{Fault, eventually};

pub async fn assert_untouched(rig: &Rig, object: &Value, uid: &Value) {
    let live = rig.live(object).await.expect("it was deleted");
    assert_eq!((&live["metadata"]["uid"], &live["metadata"]["deletionTimestamp"]), (uid, &Value::Null));
}

#[tokio::test]
async fn an_object_that_a_peer_wants_is_handed_over_however_late_that_peer_runs() {
    let rig = Rig::start().await;
    let moving = [claim("data"), namespace("team")];
    let account = object("v1", "ServiceAccount", "deployer", json!({}));
    let old = rig
        .deploy("old", json!({}), &[&moving[..], &[config_map("dropped", "1"), account.clone()]].concat())
        .await;
    let uids = [rig.uid(&moving[0]).await, rig.uid(&moving[1]).await];
    let new = rig.create("new", json!({"suspend": true})).await;
    rig.create("tenant", json!({"suspend": true, "serviceAccountName": "deployer"})).await;

    let spelt_with_namespace = with(namespace("team"), json!({"metadata": {"namespace": NS}}));
    let folders = [
        ("old", &[][..]),
        ("new", &[claim("data"), spelt_with_namespace]),
        ("tenant", std::slice::from_ref(&account)),
    ];
    let revision = rig.commit_folders(&folders).await;
    let status = old.ready_at(&revision).await;
    assert_eq!(inventory(&status), ["default_data__PersistentVolumeClaim", "_team__Namespace"]);
    assert!(condition(&status, "PruneHeld").is_null());
    assert!(rig.live(&config_map("dropped", "1")).await.is_none());
    assert!(rig.live(&account).await.is_none(), "a tenant cannot keep its own access alive");

    new.patch(json!({"spec": {"suspend": false}})).await;
    new.ready_at(&revision).await;
    old.status_when(|status| inventory(status).is_empty()).await;
    for (object, uid) in moving.iter().zip(&uids) {
        assert_untouched(&rig, object, uid).await;
    }
}

#[tokio::test]
async fn renaming_a_kustomization_or_moving_into_a_child_keeps_the_objects() {
    let rig = Rig::start().await;
    let data = claim("data");
    let blocked =
        |name, path: &str| kustomization(name, json!({"path": path, "dependsOn": [{"name": "never"}]}));
    rig.commit_folders(&[("app", &[data.clone(), config_map("dropped", "1")])]).await;
    let root = rig.deploy("root", json!({}), &[kustomization("app", json!({})), claim("roots")]).await;
    rig.app("app").ready_at(&rig.publish().await).await;
    let uids = [rig.uid(&data).await, rig.uid(&claim("roots")).await];

    let children = [blocked("web", "app"), blocked("child", "child")];
    let folders =
        [("root", &children[..]), ("app", std::slice::from_ref(&data)), ("child", &[claim("roots")])];
    root.ready_at(&rig.commit_folders(&folders).await).await;
    rig.app("app").until_gone().await;
    rig.app("app")
        .event_saying("PersistentVolumeClaim/default/data: Kustomization/default/web wants it")
        .await;
    assert!(rig.live(&config_map("dropped", "1")).await.is_none());
    assert_untouched(&rig, &data, &uids[0]).await;
    assert_untouched(&rig, &claim("roots"), &uids[1]).await;
}

#[tokio::test]
async fn a_peer_is_judged_by_the_spec_that_its_parent_is_about_to_give_it() {
    let rig = Rig::start().await;
    rig.commit_folders(&[("old", &[claim("data")]), ("new", &[])]).await;
    let root = rig
        .deploy("root", json!({}), &[kustomization("old", json!({})), kustomization("new", json!({}))])
        .await;
    rig.app("old").ready_at(&rig.publish().await).await;
    let uid = rig.uid(&claim("data")).await;
    root.patch(json!({"spec": {"suspend": true}})).await;
    root.status_when(|status| status["observedGeneration"] == 2).await;

    let children = [kustomization("old", json!({})), kustomization("new", json!({"path": "elsewhere"}))];
    let revision =
        rig.commit_folders(&[("root", &children), ("old", &[]), ("elsewhere", &[claim("data")])]).await;
    rig.app("old").ready_at(&revision).await;
    root.patch(json!({"spec": {"suspend": false}})).await;
    rig.app("old").status_when(|status| inventory(status).is_empty()).await;
    assert_untouched(&rig, &claim("data"), &uid).await;
}

#[tokio::test]
async fn data_is_held_while_a_peer_fails_to_build() {
    let rig = Rig::start().await;
    let secret = object("v1", "Secret", "key", json!({}));
    let old = rig.deploy("old", json!({}), &[secret.clone(), config_map("plain", "1")]).await;
    let new = rig.deploy("new", json!({}), &[]).await;
    let revision = rig.commit(&[("old/objects.yaml", Some("")), ("new/objects.yaml", Some("kind: ["))]).await;
    let held = condition(&old.ready_at(&revision).await, "PruneHeld")["message"].to_string();
    assert!(held.contains("Kustomization/default/new") && held.contains("Secret/default/key"), "{held}");
    assert!(rig.live(&secret).await.is_some() && rig.live(&config_map("plain", "1")).await.is_none());

    // The hold ends with its cause.
    new.delete().await;
    rig.until_gone(&secret).await;
}

#[tokio::test]
async fn only_real_relatives_keep_or_hold_objects() {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let rig = Rig::start().await;
    rig.cluster.create_namespace("team").await;
    let binding = |name: &str| {
        let role =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
        let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": NS}]);
        cluster_object(RBAC, "ClusterRoleBinding", name, json!({"roleRef": role, "subjects": subjects}))
    };
    let in_team = |object| with(object, json!({"metadata": {"namespace": "team"}}));
    let (secret, moving) = (object("v1", "Secret", "dropped", json!({})), claim("moving"));
    let nested = kustomization("nested", json!({}));
    rig.cluster.apply(binding("admin")).await;
    rig.commit_folders(&[
        ("nested", &[kustomization("leaf", json!({}))]),
        ("leaf", &[config_map("leaf", "1")]),
        ("app", &[secret.clone(), binding("revoked")]),
    ])
    .await;
    let app = kustomization("app", json!({}));
    let root = rig
        .deploy("root", json!({"serviceAccountName": "admin"}), &[app.clone(), nested, moving.clone()])
        .await;
    for name in ["app", "leaf"] {
        rig.app(name).ready_at(&rig.publish().await).await;
    }
    let uid = rig.uid(&moving).await;

    // A stranger claims our parent, and a tenant renders a child that it may not create.
    let labels =
        json!({"kustomize.toolkit.fluxcd.io/name": "root", "kustomize.toolkit.fluxcd.io/namespace": NS});
    rig.cluster
        .apply(in_team(with(kustomization("stranger", json!({})), json!({"metadata": {"labels": labels}}))))
        .await;
    rig.commit_folders(&[("tenant", &[kustomization("ghost", json!({}))]), ("ghost", &[binding("revoked")])])
        .await;
    rig.create("tenant", json!({"serviceAccountName": "nobody"}))
        .await
        .failure("ReconciliationFailed", "Forbidden")
        .await;
    assert_eq!(inventory(&rig.app("app").update(&[]).await), [""; 0]);
    assert!(rig.live(&secret).await.is_none() && rig.live(&binding("revoked")).await.is_none());

    // A nested application leaves with its folders, while an object moves to a child in another namespace.
    rig.git.git(&["rm", "-r", "nested", "leaf"]);
    let child = in_team(kustomization("child", json!({"suspend": true, "sourceRef": {"namespace": NS}})));
    root.ready_at(
        &rig.commit_folders(&[("root", &[app, child]), ("child", std::slice::from_ref(&moving))]).await,
    )
    .await;
    rig.until_gone(&config_map("leaf", "1")).await;
    assert_untouched(&rig, &moving, &uid).await;
}

#[tokio::test]
async fn a_misspelt_key_in_the_destination_holds_the_data_and_a_hold_names_its_worst_reason() {
    let rig = Rig::start().await;
    let protected = inside("team", switched(config_map("protected", "1"), "prune", "disabled"));
    let old = rig.deploy("old", json!({}), &[claim("data"), namespace("team"), protected]).await;
    rig.deploy("new", json!({}), &[]).await;
    let moved = claim("data").to_string();
    let misspelt = Some("resource: [objects.yaml]");
    rig.commit(&[
        ("old/objects.yaml", Some("")),
        ("new/objects.yaml", Some(&moved)),
        ("new/kustomization.yaml", misspelt),
    ])
    .await;
    let held = old.condition_saying("PruneHeld", "fails to build: PersistentVolumeClaim/default/data").await;
    assert!(held.contains("ConfigMap/team/protected, which is protected: Namespace/team"), "{held}");
}

#[tokio::test]
async fn a_failed_read_of_a_source_or_of_a_moving_object_deletes_nothing() {
    let mut rig = Rig::start().await;
    let proxy = rig.behind_proxy().await;
    let data = inside("team", claim("data"));
    let old = rig.deploy("old", json!({}), &[namespace("team"), data.clone()]).await;
    let new = rig.deploy("new", json!({}), &[]).await;
    let uid = rig.uid(&data).await;
    new.patch(json!({"spec": {"suspend": true}})).await;
    new.status_when(|status| status["observedGeneration"] == 2).await;
    let fail_reads_of = |resource: &'static str| {
        proxy.set_rule(move |it| (it.verb == "get" && it.resource == resource).then_some(Fault::Refuse(500)));
    };

    fail_reads_of("persistentvolumeclaims");
    rig.commit_folders(&[("old", &[]), ("new", std::slice::from_ref(&data))]).await;
    old.failure("PruneFailed", "PersistentVolumeClaim/team/data query failed").await;
    assert!(rig.is_intact(&namespace("team")).await);

    fail_reads_of("gitrepositories");
    old.delete().await;
    old.failure("PruneFailed", "cannot read GitRepository 'default/repo'").await;
    proxy.clear_rule();
    old.until_gone().await;
    assert_untouched(&rig, &data, &uid).await;
}

#[tokio::test]
async fn a_successor_is_found_under_another_parent_and_behind_a_changed_path() {
    let rig = Rig::start().await;
    rig.commit_objects("app", &[claim("renamed")]).await;
    rig.pin_source("app").await;
    let child = |name| kustomization(name, json!({"path": "app", "sourceRef": {"name": "app"}}));
    let apps = |path| kustomization("apps", json!({"path": path}));
    let taker = |path| kustomization("taker", json!({"path": path}));
    let first =
        [("one", &[child("old")][..]), ("two", &[]), ("v1", &[taker("two")]), ("giver", &[claim("moved")])];
    rig.commit_folders(&first).await;
    let root = rig.deploy("root", json!({}), &[apps("v1")]).await;
    let [one, two, giver] = ["one", "two", "giver"].map(|name| rig.create(name, json!({})));
    let (_, two, giver) = (one.await, two.await, giver.await);
    for object in [claim("renamed"), claim("moved"), taker("")] {
        rig.live_when(&object, |_| true).await;
    }
    let uids = [rig.uid(&claim("renamed")).await, rig.uid(&claim("moved")).await];
    for slow in [&root, &two] {
        slow.patch(json!({"spec": {"suspend": true}})).await;
    }
    rig.app("taker").patch(json!({"spec": {"suspend": true}})).await;
    eventually("the suspensions", async || {
        [root.status().await, two.status().await].iter().all(|status| status["observedGeneration"] == 2)
    })
    .await;

    let moved = [
        ("root", &[apps("v2")][..]),
        ("v2", &[taker("taker")]),
        ("taker", &[claim("moved")]),
        ("giver", &[]),
    ];
    let revision =
        rig.commit_folders(&[&moved[..], &[("one", &[]), ("two", &[child("new")])]].concat()).await;
    giver.ready_at(&revision).await;
    rig.app("old").condition_saying("PruneWaiting", "Kustomization/default/new wants it").await;
    assert_untouched(&rig, &claim("renamed"), &uids[0]).await;
    assert_untouched(&rig, &claim("moved"), &uids[1]).await;
}

#[tokio::test]
async fn a_failed_review_of_a_tenants_rights_deletes_nothing() {
    let mut rig = Rig::start().await;
    let proxy = rig.behind_proxy().await;
    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": NS}],
    });
    rig.cluster.apply(object(&format!("{rbac}/v1"), "RoleBinding", "tenant", binding)).await;
    let data = claim("data");
    let old = rig.deploy("old", json!({}), std::slice::from_ref(&data)).await;
    let uid = rig.uid(&data).await;
    // The tenant is about to take over a Kustomization, and to point it at the claim.
    rig.create("child", json!({"suspend": true, "path": "old"})).await;
    rig.create("tenant", json!({"suspend": true, "serviceAccountName": "tenant"})).await;

    proxy.set_rule(|it| (it.resource == "selfsubjectaccessreviews").then_some(Fault::Refuse(500)));
    let child = kustomization("child", json!({"path": "new"}));
    let folders = [("old", &[][..]), ("tenant", &[child]), ("new", std::slice::from_ref(&data))];
    let revision = rig.commit_folders(&folders).await;
    old.failure("PruneFailed", "cannot review the rights of ServiceAccount 'default/tenant'").await;
    proxy.clear_rule();
    assert_eq!(inventory(&old.ready_at(&revision).await), ["default_data__PersistentVolumeClaim"]);
    assert_untouched(&rig, &data, &uid).await;
}

#[tokio::test]
async fn an_ancestor_that_cannot_be_built_and_a_failed_read_of_variables_delete_nothing() {
    let mut rig = Rig::start().await;
    let proxy = rig.behind_proxy().await;
    let (data, moving) = (claim("data"), config_map("moving", "1"));
    let children = [kustomization("old", json!({}))];
    rig.commit_folders(&[("root", &children), ("old", &[data.clone(), moving.clone()]), ("new", &[])]).await;
    rig.pin_source("fleet").await;
    let root = rig.create("root", json!({"sourceRef": {"name": "fleet"}})).await;
    let old = rig.app("old");
    rig.live_when(&children[0], |_| true).await;
    old.ready_at(&rig.publish().await).await;

    root.patch(json!({"spec": {"path": "missing"}})).await;
    root.failure("ArtifactFailed", "missing").await;
    old.update(std::slice::from_ref(&moving)).await;
    old.condition_saying("PruneHeld", "Kustomization/default/root").await;

    let variables = json!({"substituteFrom": [{"kind": "Secret", "name": "variables", "optional": true}]});
    rig.create("new", json!({"suspend": true, "postBuild": variables})).await;
    proxy.set_rule(|it| (it.name == "variables").then_some(Fault::Refuse(500)));
    rig.commit_folders(&[("old", &[]), ("new", std::slice::from_ref(&moving))]).await;
    old.failure("PruneFailed", "cannot read the variables or keys of 'default/new'").await;
    assert!(rig.is_intact(&data).await && rig.is_intact(&moving).await);
}

#[tokio::test]
async fn runs_that_prune_together_share_one_look_at_their_peers_and_miss_no_change() {
    const APPS: usize = 12;
    let rig = Rig::start().await;
    let names = Vec::from_iter((0..APPS).map(|index| format!("app-{index}")));
    let objects = Vec::from_iter(names.iter().map(|name| [config_map(name, "1")]));
    let revision =
        rig.commit_folders(&Vec::from_iter(names.iter().zip(&objects).map(|(a, b)| (&**a, &b[..])))).await;
    for name in &names {
        rig.create(name, json!({})).await.ready_at(&revision).await;
    }
    let variables = json!({"substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]});
    rig.cluster.apply(config_map("variables", "app-0")).await;
    rig.commit_objects("taker", &[config_map("${k}", "1")]).await;
    rig.create("taker", json!({"suspend": true, "postBuild": variables})).await;
    // Each look at the peers reviews this one's right to create its child.
    rig.create("tenant", json!({"suspend": true, "serviceAccountName": "nobody"})).await;
    rig.commit_objects("tenant", &[kustomization("ghost", json!({"path": "app-1"}))]).await;

    rig.requests();
    let revision = rig.commit_folders(&Vec::from_iter(names.iter().map(|name| (&**name, &[][..])))).await;
    for (index, name) in names.iter().enumerate() {
        assert_eq!(inventory(&rig.app(name).ready_at(&revision).await).len(), usize::from(index == 0));
    }
    let looks = rig.requests().iter().filter(|it| it.resource == "selfsubjectaccessreviews").count();
    assert!((1..APPS).contains(&looks), "{looks}");

    rig.cluster.apply(config_map("variables", "other")).await;
    rig.app("taker").patch(json!({"spec": {"interval": "2h"}})).await;
    rig.until_gone(&objects[0][0]).await;
}
