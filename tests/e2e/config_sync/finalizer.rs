use lockstep::controllers::rsync_finalizer::{self, Syncers};
use lockstep::manager::Manager;

use super::*;
use crate::kustomization::rig::{NS, condition, config_map, deployment, namespace, switched, widget};

async fn start() -> Rig {
    let rig = Rig::start_with(&[BOTH_CONTROLLERS], true).await;
    rig.cluster.create_namespace(SYSTEM).await;
    rig
}

fn deletes(rig: &Rig) -> Vec<String> {
    let requests = rig.requests().into_iter();
    requests
        .filter(|it| it.verb == "delete" && it.code < 300)
        .map(|it| format!("{}/{}", it.resource, it.name))
        .collect()
}

#[tokio::test]
async fn the_policy_decides_on_the_finalizer_and_only_foreground_destroys() {
    let rig = start().await;
    let member = [config_map("a", "1")];
    let sync = Sync::deploy(&rig, SYSTEM, "root-sync", json!({}), &member).await;
    rig.patch(&sync.object, json!({"metadata": {"finalizers": [FINALIZER, "example.com/other"]}})).await;
    for (policy, has_it) in [
        (json!("foreground"), true),
        (json!("Orphan"), false),
        (json!("Odd"), false),
        (json!("Foreground"), true),
        (json!(null), false),
    ] {
        rig.patch(&sync.object, json!({"metadata": {"annotations": {POLICY: policy}}})).await;
        settle(&rig, &sync.object).await;
        assert_eq!(has_finalizer(&rig.live(&sync.object).await.unwrap()), has_it, "{policy}");
    }

    // Config Sync's own reconciler puts the finalizer on an orphaning RSync too.
    let reconciler = rig.cluster.apply(inside(SYSTEM, deployment("root-reconciler"))).await;
    rig.controller.wait_for_log("Leaving it to Config Sync's reconciler").await;
    let metadata =
        json!({"finalizers": [FINALIZER, "example.com/other"], "annotations": {POLICY: "Foreground"}});
    rig.patch(&sync.object, json!({"metadata": metadata})).await;
    sync.delete().await;
    settle(&rig, &sync.object).await;
    let untouched = rig.patch(&sync.object, annotation(POLICY, "Orphan")).await;
    assert!(has_finalizer(&untouched) && untouched["status"].is_null());
    assert_eq!(rig.controller.log().matches("Leaving it to").count(), 1);
    rig.delete(&reconciler).await;
    rig.live_when(&sync.object, |live| live["metadata"]["finalizers"] == json!(["example.com/other"])).await;
    assert!(rig.is_intact(&member[0]).await && rig.is_intact(&sync.inventory).await);

    let foreign = Sync::deploy(&rig, SYSTEM, "foreign", json!({}), &member).await;
    rig.patch(
        &foreign.inventory,
        json!({"metadata": {"labels": {"cli-utils.sigs.k8s.io/inventory-id": "x"}}}),
    )
    .await;
    foreign.delete().await;
    foreign.failure("is not this inventory").await;
    rig.delete(&foreign.inventory).await;
    foreign.until_gone().await;

    let mut misplaced = Sync::describe(&rig, NS, "tenant", json!({}), &member);
    misplaced.object["kind"] = "RootSync".into();
    rig.cluster.apply(owned("default_tenant", member[0].clone())).await;
    rig.cluster.apply(misplaced.inventory.clone()).await;
    rig.cluster.apply(misplaced.object.clone()).await;
    misplaced.event_saying("a RootSync must be in namespace").await;
    assert!(!has_finalizer(&rig.live(&misplaced.object).await.unwrap()));
    rig.patch(&misplaced.object, json!({"metadata": {"finalizers": [FINALIZER]}})).await;
    misplaced.delete().await;
    misplaced.failure("a RootSync must be in namespace").await;

    let uninstalled = Sync::deploy(&rig, SYSTEM, "uninstalled", json!({}), &member).await;
    rig.cluster.kubectl(&["delete", "crd", "rootsyncs.configsync.gke.io", "--wait=false"]);
    uninstalled.event_saying("the CRD is being deleted").await;
    assert_eq!(deletes(&rig), [""; 0]);
}

#[tokio::test]
async fn objects_go_after_what_depends_on_them_and_a_late_one_holds_up_only_what_it_needs() {
    let rig = start().await;
    let in_shop = |object| inside("shop", object);
    let mutation =
        "- sourceRef: {kind: ConfigMap, name: source, namespace: shop}\n  sourcePath: $.a\n  targetPath: $.b";
    let members = [
        namespace("shop"),
        in_shop(config_map("source", "1")),
        in_shop(with(
            deployment("database"),
            annotation("config.kubernetes.io/apply-time-mutation", mutation),
        )),
        in_shop(lingering(depending(config_map("client", "1"), "apps/namespaces/shop/Deployment/database"))),
        depending(config_map("unrelated", "1"), "/namespaces/default/Secret/long-gone"),
        object("v1", "ServiceAccount", "unrelated", json!({})),
    ];
    let sync = Sync::deploy(&rig, SYSTEM, "shop", json!({}), &members).await;
    let earlier = json!({"lastSyncedCommit": "abc", "conditions": [{"type": "Syncing", "status": "False"}]});
    rig.patch_status(&sync.object, earlier).await;
    sync.delete().await;
    let inventory = until_statuses(
        &rig,
        &sync.inventory,
        &["Unknown", "Unknown", "Unknown", "Terminating", "Unknown", "Unknown"],
    )
    .await;
    assert_eq!(
        [&entries(&inventory)[3]["strategy"], &entries(&inventory)[3]["reconcile"]],
        ["Delete", "Pending"]
    );
    settle(&rig, &sync.object).await;
    assert_eq!(deletes(&rig), ["configmaps/client"]);

    rig.patch(&sync.object, json!({"spec": {"override": {"reconcileTimeout": "3s"}}})).await;
    let status = sync.failure("skipped delete of Namespace, /shop").await;
    rig.until_gone(&members[5]).await;
    assert_eq!(
        errors(&status)[..2],
        [
            "KNV2009: failed to wait for ConfigMap, shop/client: reconcile timeout",
            "KNV2009: skipped delete of Deployment.apps, shop/database: ConfigMap/shop/client depends on it, and is still there",
        ]
    );
    let words =
        |index: usize| ["type", "status", "reason", "message"].map(|it| &status["conditions"][index][it]);
    assert_eq!(
        words(1),
        ["ReconcilerFinalizing", "True", "ResourcesDeleting", "Deleting managed resource objects"]
    );
    assert_eq!(
        words(2),
        ["ReconcilerFinalizerFailure", "True", "DestroyFailure", "Failed to delete managed resource objects"]
    );
    assert_eq!([&status["lastSyncedCommit"], &condition(&status, "Syncing")["status"]], ["abc", "False"]);
    assert_eq!(deletes(&rig), ["configmaps/unrelated", "serviceaccounts/unrelated"]);

    rig.patch(&sync.object, json!({"spec": {"override": null}})).await;
    rig.patch(&members[3], json!({"metadata": {"finalizers": null}})).await;
    sync.until_gone().await;
    assert_eq!(
        deletes(&rig),
        ["deployments/database", "configmaps/source", "namespaces/shop", "resourcegroups/shop"]
    );
    assert!(rig.live(&members[0]).await.is_none());
}

#[tokio::test]
async fn a_kept_object_keeps_its_namespace_crd_and_dependencies_across_retries() {
    let mut rig = start().await;
    let definition = crd("example.com", "Widget");
    install(&rig, &definition).await;
    let kept = [
        namespace("shop"),
        inside("shop", detached(config_map("orders", "1"))),
        definition,
        with(widget("v1", "w"), annotation("cli-utils.sigs.k8s.io/on-remove", "keep")),
        config_map("needed-in-turn", "1"),
        depending(config_map("needed", "1"), "/namespaces/default/ConfigMap/needed-in-turn"),
        detached(depending(config_map("needy", "1"), "/namespaces/default/ConfigMap/needed")),
        namespace("kube-public"),
        owned("other_sync", config_map("theirs", "1")),
        owned("other_sync", detached(config_map("theirs-too", "1"))),
        namespace("stripped-long-ago"),
        namespace("shared"),
        namespace("flux"),
    ];
    let malformed = depending(config_map("malformed", "1"), "nonsense");
    let cycle = depending(config_map("cycle", "1"), "/namespaces/default/ConfigMap/cycle");
    let slow = lingering(depending(config_map("slow", "1"), "/namespaces/default/ConfigMap/needed"));
    let doomed =
        [inside("shop", config_map("prices", "1")), malformed, cycle, slow, config_map("unmarked", "1")];
    let members = [&kept[..], &doomed].concat();
    Sync::deploy(&rig, SYSTEM, "shop", json!({}), &members).await;
    rig.patch(&doomed[4], json!({"metadata": {"annotations": null, "labels": null}})).await;
    let unlisted = [
        inside("stripped-long-ago", detached(config_map("a", "1"))),
        inside("shared", owned("shared_repo-sync", config_map("a", "1"))),
        inside("flux", switched(config_map("a", "1"), "prune", "disabled")),
    ];
    for object in &unlisted {
        rig.cluster.apply(object.clone()).await;
    }

    let sync = Sync::describe(&rig, SYSTEM, "shop", json!({}), &members);
    sync.delete().await;
    rig.live_when(&sync.inventory, |live| !live["spec"].to_string().contains("needy")).await;
    sync.event_saying("ConfigMap/default/needed: ConfigMap/default/needy stays, and depends on it").await;
    sync.event_saying("Namespace/shared: it would take along ConfigMap/shared/a, which belongs to RepoSync/shared/repo-sync").await;
    rig.restart();
    rig.patch(&doomed[3], json!({"metadata": {"finalizers": null}})).await;
    let sync = Sync::describe(&rig, SYSTEM, "shop", json!({}), &members);
    sync.failure(r#"skipped delete of ConfigMap, default/malformed: in annotation config.kubernetes.io/depends-on, "nonsense""#).await;
    sync.failure("skipped delete of ConfigMap, default/cycle: its dependencies form a cycle").await;
    rig.until_gone(&doomed[4]).await;
    for object in &doomed[1..3] {
        rig.patch(object, json!({"metadata": {"annotations": {"config.kubernetes.io/depends-on": null}}}))
            .await;
    }
    sync.until_gone().await;

    for object in kept.iter().chain(&unlisted) {
        assert!(rig.is_intact(object).await, "{object}");
    }
    for object in doomed.iter().chain([&sync.inventory]) {
        assert!(rig.live(object).await.is_none(), "{object}");
    }
    let marks = async |index: usize| {
        let metadata = rig.live(&kept[index]).await.unwrap()["metadata"].take();
        [
            metadata["annotations"][OWNER].is_string(),
            metadata["labels"]["app.kubernetes.io/managed-by"].is_string(),
        ]
    };
    assert_eq!(
        [marks(1).await, marks(3).await, marks(7).await, marks(9).await],
        [[false; 2], [false; 2], [false; 2], [true; 2]]
    );
}

#[tokio::test]
async fn nothing_happens_until_whatever_syncs_has_stopped() {
    let rig = Rig::start_with(&[], true).await;
    rig.cluster.create_namespace(SYSTEM).await;
    let client = kube::Client::try_from(rig.cluster.plane.controller_config().await.unwrap()).unwrap();
    let mut manager =
        Manager::new(lockstep::cluster::Cluster::new(client), Default::default(), Default::default());
    let syncers = Syncers::default();
    rsync_finalizer::register(
        &mut manager,
        &lockstep::controllers::Options::default().kustomization,
        &syncers,
    );
    let _running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(manager.run()));

    let members = [config_map("early", "1"), config_map("late", "1")];
    let sync = Sync::deploy(&rig, SYSTEM, "root-sync", json!({}), &members[..1]).await;
    let uid = rig.uid(&sync.object).await;
    let permit = syncers.permit(uid.as_str().unwrap()).unwrap();
    sync.delete().await;
    permit.revoked().await;
    assert!(syncers.permit(uid.as_str().unwrap()).is_none());

    // The apply that was in flight.
    rig.cluster.apply(Sync::describe(&rig, SYSTEM, "root-sync", json!({}), &members).inventory).await;
    rig.cluster.apply(members[1].clone()).await;
    assert!(rig.is_intact(&members[0]).await && rig.live(&sync.object).await.unwrap()["status"].is_null());
    drop(permit);
    sync.until_gone().await;
    assert!(rig.live(&members[0]).await.is_none() && rig.live(&members[1]).await.is_none());
}

#[tokio::test]
async fn what_others_own_or_a_kept_object_needs_stays_and_an_impossible_member_blocks_nothing() {
    let rig = start().await;
    let kept = with(
        depending(config_map("kept", "1"), "/namespaces/default/ConfigMap/needed"),
        annotation("client.lifecycle.config.k8s.io/deletion", "detach"),
    );
    let needed = depending(config_map("needed", "1"), "/namespaces/default/ConfigMap/kept");
    let staying = [namespace(SYSTEM), kept, needed, config_map("flux", "1")];
    let sync = Sync::deploy(
        &rig,
        SYSTEM,
        "root-sync",
        json!({}),
        &[&staying[..], &[config_map("going", "1")]].concat(),
    )
    .await;
    let labels =
        json!({"kustomize.toolkit.fluxcd.io/name": "app", "kustomize.toolkit.fluxcd.io/namespace": NS});
    rig.patch(&staying[3], json!({"metadata": {"labels": labels, "annotations": null}})).await;
    let mut members = sync.inventory["spec"]["resources"].as_array().unwrap().clone();
    members.push(json!({"group": "", "kind": "ConfigMap", "namespace": NS, "name": "x/"}));
    rig.patch(&sync.inventory, json!({"spec": {"resources": members}})).await;
    sync.delete().await;
    sync.until_gone().await;
    assert_eq!(deletes(&rig), ["configmaps/going", "resourcegroups/root-sync"]);
}

#[tokio::test]
async fn a_namespace_that_waits_for_a_child_does_not_make_the_child_wait() {
    let rig = start().await;
    rig.cluster.create_namespace("shop").await;
    let child = Sync::deploy(&rig, SYSTEM, "child", json!({}), &[inside("shop", config_map("a", "1"))]).await;
    let shop = depending(namespace("shop"), &format!("configsync.gke.io/namespaces/{SYSTEM}/RootSync/child"));
    let parent = Sync::deploy(&rig, SYSTEM, "parent", json!({}), &[shop.clone(), child.object.clone()]).await;
    parent.delete().await;
    parent.until_gone().await;
    assert!(rig.live(&shop).await.is_none() && rig.live(&child.object).await.is_none());
}
