use super::*;
use crate::kustomization::rig::{widget, widget_crd};

const MUTATE: &str = "config.kubernetes.io/apply-time-mutation";

#[tokio::test]
async fn objects_are_applied_in_order_and_as_their_annotations_say() {
    let rig = start(false).await;
    an_object_waits_for_its_own_dependencies_only(&rig).await;
    a_mutation_copies_the_live_value_again_when_that_changes(&rig).await;
    an_existing_object_that_ignores_mutation_gets_only_the_marks(&rig).await;
    kustomize_definitions_and_selectors_decide_on_the_objects(&rig).await;
}

async fn an_object_waits_for_its_own_dependencies_only(rig: &Rig) {
    let (database, free) = (deployment("database"), config_map("free", "1"));
    let first = depending(config_map("first", "1"), "apps/namespaces/default/Deployment/database");
    let second = depending(config_map("second", "1"), "/namespaces/default/ConfigMap/first");
    let after_free = depending(config_map("after-free", "1"), "/namespaces/default/ConfigMap/free");
    let mut objects = vec![second.clone(), first.clone(), database.clone(), free, after_free.clone()];
    let head = commit(rig, &[("order", &objects)]);
    let sync = Sync::start(rig, SYSTEM, "order", json!({})).await;
    rig.live_when(&after_free, |_| true).await;
    sync.working_on(&head).await;
    assert!(rig.live(&first).await.is_none());
    rig.patch(&sync.object, json!({"spec": {"override": {"reconcileTimeout": "10ms"}}})).await;
    sync.error("sync", 2009, "Deployment/default/database did not become ready in time").await;
    sync.error("sync", 2009, "skipped apply of ConfigMap, default/second").await;
    rig.roll_out(&database).await;
    sync.synced_at(&head).await;
    assert!(rig.is_intact(&second).await);

    objects.push(depending(config_map("loop", "1"), "/namespaces/default/ConfigMap/loop"));
    objects.push(depending(config_map("stray", "1"), "/namespaces/default/ConfigMap/elsewhere"));
    sync.push(&objects).await;
    sync.error("sync", 2009, "form a cycle").await;
    sync.error("sync", 2009, "is not synced from this source").await;
    assert_eq!(sync.members().await, ["after-free", "database", "first", "free", "second"]);
    objects.retain(|object| object["metadata"]["name"] != "free");
    sync.push(&objects).await;
    sync.error(
        "sync",
        2009,
        "skipped delete of ConfigMap, default/free: ConfigMap/default/after-free depends on it",
    )
    .await;
}

async fn a_mutation_copies_the_live_value_again_when_that_changes(rig: &Rig) {
    let mutation = |path: &str| {
        let text = format!(
            "- {{sourceRef: {{kind: ConfigMap, name: from}}, sourcePath: $.data.k, targetPath: \"{path}\", token: X}}"
        );
        with(config_map("to", "is X"), annotation(MUTATE, &text))
    };
    let to = mutation("$.data.k");
    let sync = Sync::root(rig, "mutation", &[to.clone(), config_map("from", "1")]).await;
    assert_eq!(rig.live(&to).await.unwrap()["data"]["k"], "is 1");
    sync.update(&[to.clone(), config_map("from", "2")]).await;
    assert_eq!(rig.live(&to).await.unwrap()["data"]["k"], "is 2");
    rig.patch(&to, json!({"data": {"k": "edited"}})).await;
    rig.live_when(&to, |live| live["data"]["k"] == "is 2").await;
    sync.push(&[mutation("$.data.absent"), config_map("from", "2")]).await;
    sync.error("sync", 2009, "selects 0 fields").await;
}

async fn an_existing_object_that_ignores_mutation_gets_only_the_marks(rig: &Rig) {
    let ignoring = |name, value| {
        with(config_map(name, value), annotation("client.lifecycle.config.k8s.io/mutation", "ignore"))
    };
    let [old, new] = ["old", "new"].map(|name| ignoring(name, "git"));
    rig.cluster.apply(config_map("old", "live")).await;
    let sync = Sync::root(rig, "ignoring", &[old.clone(), new.clone()]).await;
    let live = rig.live(&old).await.unwrap();
    assert!(
        live["data"]["k"] == "live" && annotation_of(&live, OWNER) == "config-management-system_ignoring"
    );
    sync.update(&[ignoring("new", "later")]).await;
    assert!(rig.live(&old).await.is_none() && rig.live(&new).await.unwrap()["data"]["k"] == "git");
    let group = until_statuses(rig, &sync.inventory, &["Current"]).await;
    assert_eq!(entries(&group)[0]["actuation"], "Skipped");
}

async fn kustomize_definitions_and_selectors_decide_on_the_objects(rig: &Rig) {
    let selector = json!({"spec": {"mode": "dynamic", "selector": {"matchLabels": {"team": "a"}}}});
    let selector = cluster_object("configmanagement.gke.io/v1", "NamespaceSelector", "team", selector);
    let copied = cluster_object(
        "v1",
        "ConfigMap",
        "copied",
        annotation("configmanagement.gke.io/namespace-selector", "team"),
    );
    let [east, west] = ["east", "west"]
        .map(|it| with(config_map(it, "1"), annotation("configsync.gke.io/cluster-name-selector", it)));
    let objects = [
        inside("implied", widget("v1", "w")),
        widget_crd(&[("v1", true)]),
        selector,
        copied.clone(),
        east.clone(),
        west,
    ];
    rig.git.commit(&[(
        "built/kustomization.yaml",
        Some("resources: [objects.yaml]\ncommonAnnotations: {by: kustomize}"),
    )]);
    let sync = Sync::root(rig, "built", &objects).await;
    assert_eq!(sync.status_when(|_| true).await["rendering"]["message"], "Rendering succeeded");
    assert_eq!(sync.members().await, ["east", "implied", "w", "widgets.example.com"]);
    assert_eq!(annotation_of(&rig.live(&east).await.unwrap(), "by"), "kustomize");

    let (team, copy) = (namespace("team"), inside("team", copied));
    rig.cluster.apply(with(team.clone(), json!({"metadata": {"labels": {"team": "a"}}}))).await;
    rig.live_when(&copy, |_| true).await;
    rig.patch(&team, json!({"metadata": {"labels": {"team": "b"}}})).await;
    rig.until_gone(&copy).await;

    rig.patch(
        &sync.object,
        json!({"spec": {"override": {"statusMode": "disabled", "namespaceStrategy": "explicit"}}}),
    )
    .await;
    rig.live_when(&sync.inventory, |group| entries(group).is_empty()).await;
    sync.error("sync", 2009, "skipped delete of Namespace, /implied: Widget/implied/w is declared in it")
        .await;
}
