use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::rig::*;
use crate::support::Fault;

#[tokio::test]
async fn definitions_are_ready_before_the_objects_that_need_them() {
    let rig = Rig::start().await;
    let inside = with(widget("v1", "w"), json!({"metadata": {"namespace": "team"}}));
    // The namespace of a cluster-scoped object must not reach the inventory.
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "system:team", json!({}));
    let app =
        rig.deploy("app", json!({}), &[inside, role, namespace("team"), widget_crd(&[("v1", true)])]).await;
    let want = [
        "_widgets.example.com_apiextensions.k8s.io_CustomResourceDefinition",
        "_team__Namespace",
        "_system__team_rbac.authorization.k8s.io_ClusterRole",
        "team_w_example.com_Widget",
    ];
    assert_eq!(app.inventory().await, want);
    app.event_saying("Reconciliation finished").await;
    assert!(app.events().iter().all(|event| event["severity"] == "info"), "{:?}", app.events());
}

#[tokio::test]
async fn a_kind_that_is_installed_later_is_retried_long_before_the_interval() {
    let rig = Rig::start().await;
    let revision = rig.commit_objects("app", &[widget("v1", "w")]).await;
    let app = rig.create("app", json!({})).await;
    app.failure("ReconciliationFailed", r#"Widget/default/w dry-run failed: no matches for kind "Widget""#)
        .await;
    rig.cluster.apply(widget_crd(&[("v1", true)])).await;
    app.ready_at(&revision).await;
}

#[tokio::test]
async fn nothing_is_created_that_the_inventory_does_not_list() {
    let mut rig = Rig::start().await;
    let app = rig.deploy("app", json!({}), &[config_map("a", "1")]).await;
    let probe = rig.create("probe", json!({"suspend": true, "sourceRef": {"name": "none"}})).await;
    probe.reconcile().await;
    let entries = json!({"inventory": {"entries": [{"id": "x", "v": "v1"}, {"id": "y", "v": "v1"}]}});
    let is_refused = async || {
        rig.cluster.objects().patch_status(API, "Kustomization", NS, "probe", &entries).await.is_err()
    };
    let rule = json!({"resources": ["kustomizations/status"], "operations": ["UPDATE"]});
    let small = "!has(object.status.inventory) || size(object.status.inventory.entries) < 2";
    let limit = forbid(&rig, "too-large", rule, small, is_refused).await;
    let revision = rig.commit_objects("app", &[config_map("a", "2"), config_map("b", "1")]).await;
    app.failure("ReconciliationFailed", "cannot store the inventory of 2 objects").await;
    assert!(rig.live(&config_map("b", "1")).await.is_none());
    assert_eq!(rig.live(&config_map("a", "1")).await.unwrap()["data"]["k"], "1");
    rig.delete(&limit).await;
    app.ready_at(&revision).await;

    // What a failed apply created is pruned later, even by another process. What it only recorded is not.
    let theirs = rig.cluster.apply(config_map("theirs", "live")).await;
    let broken = with(deployment("bad"), json!({"spec": {"replicas": -1}}));
    rig.commit_objects("app", &[namespace("half"), broken, config_map("theirs", "git")]).await;
    app.failure("ReconciliationFailed", "Namespace/half created").await;
    rig.restart();
    rig.app("app").update(&[config_map("a", "2")]).await;
    assert!(rig.live(&namespace("half")).await.unwrap()["metadata"]["deletionTimestamp"].is_string());
    assert!(rig.is_intact(&theirs).await);
}

#[tokio::test]
async fn switches_keep_objects_from_being_written() {
    let rig = Rig::start().await;
    let objects = |value| {
        [
            switched(config_map("ignored", value), "ssa", "ignore"),
            switched(config_map("once", value), "ssa", "IfNotPresent"),
            config_map("frozen", value),
            switched(widget("v1", "unserved"), "reconcile", "disabled"),
        ]
    };
    let app = rig.deploy("app", json!({"wait": true}), &objects("1")).await;
    rig.patch(
        &config_map("frozen", ""),
        json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/reconcile": "Disabled"}}}),
    )
    .await;
    app.update(&objects("2")).await;
    assert!(rig.live(&config_map("ignored", "")).await.is_none());
    for name in ["once", "frozen"] {
        assert_eq!(rig.live(&config_map(name, "")).await.unwrap()["data"]["k"], "1", "{name}");
    }
    assert_eq!(app.inventory().await.len(), 4);
}

#[tokio::test]
async fn force_recreates_only_for_an_immutable_field_and_a_valid_replacement() {
    let rig = Rig::start().await;
    let frozen = |value| with(config_map("frozen", value), json!({"immutable": true}));
    let app = rig.deploy("app", json!({}), &[frozen("1"), claim("data")]).await;
    let (first, data) = (rig.uid(&frozen("1")).await, rig.uid(&claim("data")).await);
    let revision = rig.commit_objects("app", &[frozen("2"), claim("data")]).await;
    app.failure("ReconciliationFailed", "immutable").await;
    app.patch(json!({"spec": {"force": true}})).await;
    app.ready_at(&revision).await;
    let second = rig.uid(&frozen("2")).await;
    assert_ne!(first, second);

    let typo = |object: Value| with(object, json!({"metadata": {"labels": {"tier": "not valid"}}}));
    let resized = with(claim("data"), json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    for (objects, complaint) in [
        ([typo(frozen("3")), claim("data")], "not valid"),
        ([switched(frozen("3"), "force", "disabled"), claim("data")], "field is immutable"),
        ([frozen("3"), resized], "PersistentVolumeClaim/default/data dry-run failed"),
    ] {
        rig.commit_objects("app", &objects).await;
        app.failure("ReconciliationFailed", complaint).await;
        assert_eq!(rig.uid(&frozen("2")).await, second);
        let claim = rig.live(&claim("data")).await.unwrap();
        assert!(claim["metadata"]["uid"] == data && claim["metadata"]["deletionTimestamp"].is_null());
    }
}

#[tokio::test]
async fn a_key_that_leaves_string_data_leaves_the_secret() {
    let rig = Rig::start().await;
    let secret = |data| object("v1", "Secret", "s", json!({"stringData": data}));
    let app = rig.deploy("app", json!({}), &[secret(json!({"a": "1", "b": "2"}))]).await;
    app.update(&[secret(json!({"a": "1"}))]).await;
    assert_eq!(rig.live(&secret(json!({}))).await.unwrap()["data"], json!({"a": "MQ=="}));
}

#[tokio::test]
async fn an_artifact_is_taken_from_any_kind_of_source() {
    take_artifacts_from_each_kind("--feature-gates=ExternalArtifact=true").await;
}

#[tokio::test]
async fn any_kind_of_source_can_be_read_directly() {
    take_artifacts_from_each_kind("--feature-gates=ExternalArtifact=true,DirectSourceFetch=true").await;
}

async fn take_artifacts_from_each_kind(gates: &str) {
    let rig = Rig::start_with(&[gates], false).await;
    rig.create("lost", json!({"sourceRef": {"name": "lost"}}))
        .await
        .failure("ArtifactFailed", r#""lost" not found"#)
        .await;
    let revision = rig.commit_objects("image", &[config_map("image", "1")]).await;
    let app = rig.create("image", json!({"sourceRef": {"kind": "OCIRepository"}})).await;
    let spec = json!({"spec": {"url": "oci://registry.test/app", "interval": "1h"}});
    rig.cluster.apply(object(SOURCE_API, "OCIRepository", "repo", spec)).await;
    let repository = rig.cluster.get(SOURCE_API, "GitRepository", NS, "repo").await.unwrap();
    let status = json!({"artifact": repository["status"]["artifact"]});
    rig.cluster.patch_status(SOURCE_API, "OCIRepository", NS, "repo", status).await;
    app.ready_at(&revision).await;

    for (kind, plural) in [("Bucket", "buckets"), ("ExternalArtifact", "externalartifacts")] {
        let revision = rig.commit_objects(plural, &[config_map(plural, "1")]).await;
        let app = rig.create(plural, json!({"sourceRef": {"kind": kind}})).await;
        app.failure("ArtifactFailed", "no matches for kind").await;
        let group = "source.toolkit.fluxcd.io";
        let renamed = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "names": {"kind": kind, "plural": plural}},
        });
        rig.cluster
            .objects()
            .install_crds([with(widget_crd(&[("v1", true)]), renamed).to_string()])
            .await
            .unwrap();
        let published =
            rig.cluster.get(SOURCE_API, "GitRepository", NS, "repo").await.unwrap()["status"]["artifact"]
                .take();
        let artifact = with(published, json!({"metadata": {"org.opencontainers.image.revision": "origin"}}));
        let source = object(SOURCE_API, kind, "repo", json!({"status": {"artifact": artifact}}));
        crate::support::eventually("the kind to be served", async || {
            rig.cluster.objects().apply(&source).await
        })
        .await;
        assert_eq!(app.ready_at(&revision).await["lastAppliedOriginRevision"], "origin");
    }
}

#[tokio::test]
async fn volumes_and_definitions_survive_force_and_a_folder_that_has_lost_its_manifests() {
    let rig = Rig::start().await;
    let definition = widget_crd(&[("v1", true)]);
    let app = rig.deploy("app", json!({"force": true}), &[definition.clone(), volume("/one")]).await;
    let uids = [rig.uid(&definition).await, rig.uid(&volume("")).await];
    let rescoped = with(definition.clone(), json!({"spec": {"scope": "Cluster"}}));
    for (objects, kind) in [
        ([rescoped, volume("/one")], "CustomResourceDefinition/"),
        ([definition.clone(), volume("/two")], "PersistentVolume/"),
    ] {
        rig.commit_objects("app", &objects).await;
        assert!(app.failure("ReconciliationFailed", kind).await.contains("immutable"));
    }
    rig.commit(&[
        ("app/objects.yaml", None),
        ("app/kustomization.yaml", None),
        ("app/README.md", Some("Empty")),
    ])
    .await;
    app.condition_saying("PruneHeld", "lists no resources").await;
    assert_eq!([rig.uid(&definition).await, rig.uid(&volume("")).await], uids);
    assert!(rig.is_intact(&definition).await && rig.is_intact(&volume("")).await);
}

#[tokio::test]
async fn kustomizations_that_keep_failing_leave_workers_for_the_others() {
    let mut rig = Rig::start_with(&["--concurrent=2"], false).await;
    let proxy = rig.behind_proxy().await;
    let healthy = rig.deploy("healthy", json!({}), &[config_map("healthy", "1")]).await;
    for name in ["one", "two"] {
        rig.commit_objects(name, &[inside("missing", config_map(name, "1"))]).await;
        rig.create(name, json!({})).await.failure("ReconciliationFailed", "not found").await;
    }
    let (never, (arrival, mut hanging)) = (CancellationToken::new(), tokio::sync::mpsc::unbounded_channel());
    proxy.set_rule(move |request| {
        (request.namespace == "missing" && arrival.send(()).is_ok()).then(|| Fault::HoldUntil(never.clone()))
    });
    // The first revision has both try again, and the second comes after them.
    healthy.update(&[config_map("healthy", "2")]).await;
    hanging.recv().await;
    healthy.update(&[config_map("healthy", "3")]).await;
    assert!(hanging.is_empty(), "both workers were taken");
}
