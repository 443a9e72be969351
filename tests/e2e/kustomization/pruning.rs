use serde_json::{Value, json};

use super::rig::*;

const APPROVE: &str = "lockstep.dev/approve-prune";

#[tokio::test]
async fn only_unprotected_objects_that_are_still_ours_are_deleted() {
    let rig = Rig::start().await;
    let spared = ["kept", "frozen", "taken"].map(|name| config_map(name, "1"));
    let lingering = lingering(config_map("lingering", "1"));
    let app = rig
        .deploy(
            "app",
            json!({}),
            &[&spared[..], &[config_map("plain", "1"), lingering.clone(), deployment("web")]].concat(),
        )
        .await;
    rig.patch(&spared[0], switched(json!({}), "prune", "disabled")).await;
    rig.patch(&spared[1], switched(json!({}), "reconcile", "disabled")).await;
    rig.patch(
        &spared[2],
        json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/namespace": "elsewhere"}}}),
    )
    .await;
    app.event_saying("Reconciliation finished").await;
    let labels =
        json!({"kustomize.toolkit.fluxcd.io/name": "app", "kustomize.toolkit.fluxcd.io/namespace": NS});
    let look_alike =
        rig.cluster.apply(with(config_map("look-alike", "1"), json!({"metadata": {"labels": labels}}))).await;

    rig.requests();
    let status = app.update(&[]).await;
    for object in spared.iter().chain([&look_alike]) {
        assert!(rig.live(object).await.is_some(), "{object}");
    }
    let deleted: Vec<_> =
        rig.requests().into_iter().filter(|request| request.verb == "delete").map(|r| r.name).collect();
    assert_eq!((deleted.len(), &*deleted[0]), (3, "web"), "workloads go before their configuration");
    assert_eq!(
        inventory(&status),
        ["default_lingering__ConfigMap"],
        "an entry stays until its object has gone"
    );
    rig.patch(&lingering, released()).await;
    app.status_when(|status| status["inventory"]["entries"] == json!([])).await;

    let unpruned = rig.deploy("unpruned", json!({"prune": false}), &[config_map("stays", "1")]).await;
    assert_eq!(inventory(&unpruned.update(&[]).await), [""; 0]);
    assert!(rig.live(&config_map("stays", "1")).await.is_some());
}

#[tokio::test]
async fn a_delete_names_the_version_that_was_read_and_a_refused_one_is_retried() {
    let rig = Rig::start().await;
    let app = rig.deploy("app", json!({}), &["guarded", "free"].map(|name| config_map(name, "1"))).await;
    let is_refused = async || {
        rig.cluster.apply(config_map("probe", "1")).await;
        rig.cluster.objects().delete("v1", "ConfigMap", NS, "probe").await.is_err()
    };
    let rule = json!({"resources": ["configmaps"], "operations": ["DELETE"]});
    let exact = "has(request.options.preconditions) && request.options.preconditions.uid == oldObject.metadata.uid \
        && request.options.preconditions.resourceVersion == oldObject.metadata.resourceVersion";
    forbid(&rig, "needs-preconditions", rule.clone(), exact, is_refused).await;
    let is_guarded = async || {
        let is_denied = |error: kube::Error| error.to_string().contains("a-guard");
        rig.cluster.apply(object("v1", "Secret", "guarded", json!({}))).await;
        rig.cluster.objects().delete("v1", "Secret", NS, "guarded").await.is_err_and(is_denied)
    };
    let rule = with(rule, json!({"resources": ["configmaps", "secrets"]}));
    let guard = forbid(&rig, "a-guard", rule, "oldObject.metadata.name != 'guarded'", is_guarded).await;

    let revision = rig.commit_objects("app", &[]).await;
    app.failure("PruneFailed", "delete failed, errors: ConfigMap/default/guarded delete failed:").await;
    assert_eq!(app.inventory().await, ["default_guarded__ConfigMap"]);
    rig.delete(&guard).await;
    assert_eq!(inventory(&app.ready_at(&revision).await), [""; 0]);
    assert!(rig.live(&config_map("guarded", "1")).await.is_none());
}

#[tokio::test]
async fn an_entry_is_forgotten_only_when_its_object_is_proven_gone() {
    let rig = Rig::start().await;
    rig.cluster.apply(widget_crd(&[("v1", true), ("v2", true)])).await;
    let app = rig.deploy("app", json!({}), &["moved", "old", "hidden"].map(|name| widget("v1", name))).await;
    let moved = rig.uid(&widget("v2", "moved")).await;
    app.update(&[widget("v2", "moved"), widget("v1", "old"), widget("v2", "hidden")]).await;
    assert_eq!(rig.uid(&widget("v2", "moved")).await, moved);

    let stops_serving = async |versions: &[(&str, bool)], version: &str| {
        rig.cluster.apply(widget_crd(versions)).await;
        let path = format!("/apis/example.com/{version}/widgets");
        let request = || http::Request::get(&path).body(vec![]).unwrap();
        let client = rig.cluster.objects().client();
        crate::support::eventually("the version to go", async || {
            client.request_text(request()).await.is_err()
        })
        .await;
    };
    stops_serving(&[("v1", false), ("v2", true)], "v1").await;
    app.update(&[widget("v2", "moved"), widget("v2", "hidden")]).await;
    assert!(rig.live(&widget("v2", "old")).await.is_none(), "it is pruned at a version that is served");

    stops_serving(&[("v1", false), ("v2", false)], "v2").await;
    let revision = rig.commit_objects("app", &[]).await;
    app.failure("PruneFailed", "Widget/default/hidden query failed").await;
    assert_eq!(app.inventory().await.len(), 2);
    rig.cluster.apply(widget_crd(&[("v1", false), ("v2", true)])).await;
    app.ready_at(&revision).await;

    // Another name for a desired object, a kind that is gone, and an entry that means nothing.
    app.update(&[namespace("team")]).await;
    let ids =
        ["_team__Namespace", "default_team__Namespace", "default_x_gone.example.com_Gadget", "nonsense"];
    let entries: Vec<_> = ids.iter().map(|id| json!({"id": id, "v": "v1"})).collect();
    rig.patch_status(&kustomization("app", json!({})), json!({"inventory": {"entries": entries}})).await;
    assert_eq!(inventory(&app.reconcile().await), ["_team__Namespace", "nonsense"]);
    assert!(rig.live(&namespace("team")).await.unwrap()["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(app.event_saying("nonsense").await["severity"], "error");
}

fn approval_token(status: &Value) -> String {
    condition(status, "PruneHeld")["message"].as_str().unwrap().rsplit('=').next().unwrap().into()
}

#[tokio::test]
async fn a_build_that_looks_like_a_mistake_deletes_nothing_until_approved() {
    let rig = Rig::start().await;
    let objects =
        [config_map("a", "1"), with(config_map("b", "1"), annotation("lockstep.dev/prune", "confirm"))];
    let app = rig.deploy("app", json!({}), &objects).await;
    let mut token = String::new();
    for root in ["", "resource: [objects.yaml]\n"] {
        let status = app.ready_at(&rig.commit(&[("app/kustomization.yaml", Some(root))]).await).await;
        assert!(condition(&status, "Ready")["message"].as_str().unwrap().ends_with("held: 2"));
        assert_eq!(inventory(&status).len(), 2);
        token = approval_token(&status);
    }
    app.event_saying("keys that kustomize does not know: resource").await;
    assert_eq!(app.events().iter().filter(|event| event["reason"] == "PruneHeld").count(), 1);
    let only_an_empty_manifest = [("app/kustomization.yaml", None), ("app/objects.yaml", Some(""))];
    assert_eq!(inventory(&app.ready_at(&rig.commit(&only_an_empty_manifest).await).await).len(), 2);
    assert!(condition(&app.update(&objects).await, "PruneHeld").is_null(), "a hold ends with its cause");

    // An empty list is taken at its word, and the token of another set releases nothing.
    app.patch(annotation(APPROVE, &token)).await;
    let status =
        app.ready_at(&rig.commit(&[("app/kustomization.yaml", Some("resources: []\n"))]).await).await;
    assert!(rig.live(&objects[0]).await.is_none() && rig.live(&objects[1]).await.is_some());
    app.patch(annotation(APPROVE, &approval_token(&status))).await;
    rig.until_gone(&objects[1]).await;
    app.status_when(|status| condition(status, "PruneHeld").is_null() && inventory(status).is_empty()).await;
}

#[tokio::test]
async fn generated_configuration_stays_until_the_workloads_have_rolled_out() {
    let rig = Rig::start().await;
    let mut web = deployment("web");
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "settings"}}]);
    let commit = async |value: &str, other: &[Value]| {
        let generator = json!([{"name": "settings", "namespace": NS, "literals": [format!("k={value}")]}]);
        let root = json!({"resources": ["objects.yaml"], "configMapGenerator": generator}).to_string();
        let objects: String = other.iter().chain([&web]).map(|object| format!("---\n{object}\n")).collect();
        rig.commit(&[("app/kustomization.yaml", Some(&root)), ("app/objects.yaml", Some(&objects))]).await
    };
    let revision = commit("1", &[config_map("plain-name", "1")]).await;
    let app = rig.create("app", json!({})).await;
    let first = inventory(&app.ready_at(&revision).await).remove(1);
    let old = config_map(first.split('_').nth(1).unwrap(), "");
    rig.roll_out(&web).await;

    let status = app.ready_at(&commit("2", &[]).await).await;
    assert!(inventory(&status).contains(&first) && rig.live(&old).await.is_some());
    assert!(rig.live(&config_map("plain-name", "1")).await.is_none());
    app.condition_saying("PruneWaiting", "Deployment/default/web has yet to roll out").await;
    rig.roll_out(&web).await;
    rig.until_gone(&old).await;
    app.until_without("PruneWaiting").await;
    assert!(app.events().iter().all(|event| event["severity"] == "info"), "{:?}", app.events());
}

#[tokio::test]
async fn with_holds_turned_off_only_an_object_that_asks_is_held() {
    let rig = Rig::start_with(&["--prune-holds=false"], false).await;
    let asks = with(config_map("asks", "1"), annotation("lockstep.dev/prune", "confirm"));
    let app = rig.deploy("app", json!({}), &[asks, namespace("shared"), claim("data")]).await;
    rig.deploy("other", json!({}), &[inside("shared", config_map("a", "1"))]).await;
    let files = [("app/kustomization.yaml", Some("")), ("other/objects.yaml", Some("kind: ["))];
    let status = app.ready_at(&rig.commit(&files).await).await;
    assert!(condition(&status, "Ready")["message"].as_str().unwrap().ends_with("held: 1"));
    assert!(!rig.is_intact(&namespace("shared")).await && !rig.is_intact(&claim("data")).await);
    app.metric_is("lockstep_held_objects", 1).await;
}

#[tokio::test]
async fn a_large_inventory_is_measured_and_warned_of_before_it_is_too_large() {
    let rig = Rig::start().await;
    let app = rig.deploy("app", json!({}), &[config_map("a", "1")]).await;
    app.metric_is("lockstep_inventory_bytes", r#"{"id":"default_a__ConfigMap","v":"v1"},"#.len()).await;
    // Entries that cannot be parsed stay, and cost no request.
    let entries =
        Vec::from_iter((0..11).map(|n| json!({"id": format!("{n}{}", "x".repeat(100_000)), "v": "v1"})));
    rig.patch_status(&kustomization("app", json!({})), json!({"inventory": {"entries": entries}})).await;
    app.reconcile().await;
    assert_eq!(app.event_saying("The inventory takes 1074 KiB").await["reason"], "LargeInventory");
}
