use super::*;
use crate::kustomization::rig::{widget, widget_crd};
use crate::support::Fault;

#[tokio::test]
async fn nothing_is_pruned_by_mistake() {
    let mut rig = start(true).await;
    a_commit_that_cannot_be_read_deletes_nothing_and_drift_is_still_repaired(&rig).await;
    what_is_detached_disabled_or_needed_stays(&rig).await;
    what_was_never_applied_is_not_ours_and_a_replacement_is_ready_first(&rig).await;
    an_existing_object_that_was_skipped_is_not_ours(&rig).await;
    dropped_fields_and_unselected_objects_go_and_a_copy_of_our_marks_stays(&rig).await;
    an_object_that_changes_its_group_keeps_its_uid(&rig).await;
    a_change_of_scope_deletes_nothing_and_works_once_the_definition_has_gone(&rig).await;
    a_deleted_namespace_comes_back_with_its_objects(&rig).await;
    losing_every_namespace_is_refused_even_after_a_restart(&mut rig).await;
    an_existing_object_whose_write_failed_is_not_ours(&mut rig).await;
    a_failed_request_never_means_absent(&mut rig).await;
}

async fn a_commit_that_cannot_be_read_deletes_nothing_and_drift_is_still_repaired(rig: &Rig) {
    let kept = config_map("kept", "1");
    let sync = Sync::root(rig, "broken", std::slice::from_ref(&kept)).await;
    let outside = rig.controller.scratch().join("outside.yaml");
    std::fs::write(&outside, config_map("outside", "1").to_string()).unwrap();
    let escaping = format!("resources: [{}]", outside.display());
    for (path, text, stage, code, words) in [
        ("broken/objects.yaml", Some("a: ["), "source", 2001, "broken/objects.yaml"),
        (
            "broken/objects.yaml",
            Some("{apiVersion: v1, kind: Secret, metadata: {name: a, uid: b}}"),
            "source",
            1045,
            "uid",
        ),
        ("broken/objects.yaml", None, "source", 2004, "has no folder"),
        ("broken/sub/kustomization.yaml", Some(""), "rendering", 1068, "broken/sub/kustomization.yaml"),
        ("broken/kustomization.yaml", Some(&escaping), "rendering", 1068, "kustomize build failed"),
    ] {
        rig.git.commit(&[(path, text)]);
        sync.fetch().await;
        sync.error(stage, code, words).await;
    }
    rig.patch(&kept, json!({"data": {"k": "edited"}})).await;
    rig.live_when(&kept, |live| live["data"]["k"] == "1").await;
    rig.patch(&sync.object, json!({"spec": {"git": {"branch": "absent"}}})).await;
    sync.error("source", 2004, "absent").await;
    assert!(!writes(rig).iter().any(|it| it.starts_with("delete")) && sync.members().await == ["kept"]);
}

async fn what_is_detached_disabled_or_needed_stays(rig: &Rig) {
    let disabled = |object| with(object, annotation("configmanagement.gke.io/managed", "disabled"));
    let [base, freed, gone] = ["base", "freed", "gone"].map(|name| config_map(name, "1"));
    let data = inside("store", detached(config_map("data", "1")));
    let user = detached(depending(config_map("user", "1"), "/namespaces/default/ConfigMap/base"));
    let (anchor, system) = (namespace("anchor"), namespace("kube-node-lease"));
    let all = [
        anchor.clone(),
        system.clone(),
        namespace("store"),
        data.clone(),
        base.clone(),
        user,
        freed.clone(),
        gone.clone(),
    ];
    let sync = Sync::root(rig, "keeping", &all).await;
    sync.update(&[anchor.clone(), disabled(freed.clone()), disabled(config_map("never", "1"))]).await;
    let held = sync.saying("PruneHeld", "Namespace/store: it would take along ConfigMap/store/data").await;
    assert_eq!(sync.members().await, ["anchor", "store"]);
    assert!(rig.live(&gone).await.is_none() && rig.live(&config_map("never", "1")).await.is_none());
    for stripped in [&data, &freed, &system] {
        assert!(annotation_of(&rig.live(stripped).await.unwrap(), OWNER).is_null(), "{stripped}");
    }
    sync.update(&[anchor]).await;
    assert!(rig.is_intact(&freed).await && rig.is_intact(&base).await && rig.is_intact(&all[2]).await);
    rig.patch(&sync.object, annotation("lockstep.dev/approve-prune", held.rsplit(' ').next().unwrap())).await;
    rig.until_gone(&all[2]).await;
}

async fn what_was_never_applied_is_not_ours_and_a_replacement_is_ready_first(rig: &Rig) {
    let (old, new, theirs) = (config_map("old", "1"), deployment("new"), config_map("theirs", "live"));
    rig.cluster.apply(with(theirs.clone(), json!({"immutable": true}))).await;
    let sync = Sync::root(rig, "replacing", std::slice::from_ref(&old)).await;
    let head = sync.push(&[new.clone(), config_map("theirs", "git")]).await;
    rig.live_when(&new, |_| true).await;
    sync.working_on(&head).await;
    settle(rig, &sync.object).await;
    assert!(rig.is_intact(&old).await);
    rig.roll_out(&new).await;
    sync.error("sync", 2009, "default/theirs").await;
    assert!(rig.live(&old).await.is_none(), "an error in applying does not stop the prune");
    sync.update(&[]).await;
    assert!(rig.is_intact(&theirs).await && rig.live(&new).await.is_none());
}

async fn an_existing_object_that_was_skipped_is_not_ours(rig: &Rig) {
    let (precious, new) = (config_map("precious", "live"), config_map("beside", "1"));
    rig.cluster.apply(precious.clone()).await;
    commit(rig, &[("skipping", &[new, depending(precious.clone(), "/namespaces/default/ConfigMap/typo")])]);
    let sync = Sync::start(rig, SYSTEM, "skipping", json!({})).await;
    sync.error("sync", 2009, "skipped apply of ConfigMap, default/precious").await;
    assert_eq!(sync.members().await, ["beside"]);
    sync.update(&[]).await;
    assert!(rig.is_intact(&precious).await);
}

async fn dropped_fields_and_unselected_objects_go_and_a_copy_of_our_marks_stays(rig: &Rig) {
    let on = |cluster| {
        with(config_map("selected", "1"), annotation("configsync.gke.io/cluster-name-selector", cluster))
    };
    let slim = config_map("slim", "1");
    let sync =
        Sync::root(rig, "marks", &[on("east"), with(slim.clone(), json!({"data": {"more": "1"}}))]).await;
    let metadata = rig.live(&on("east")).await.unwrap()["metadata"].take();
    let marks = json!({"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}});
    let copy = rig.cluster.apply(with(config_map("copy", "1"), marks)).await;
    sync.update(&[on("west"), slim.clone()]).await;
    assert!(rig.live(&on("east")).await.is_none() && rig.is_intact(&copy).await);
    assert_eq!(rig.live(&slim).await.unwrap()["data"], slim["data"]);
}

async fn an_object_that_changes_its_group_keeps_its_uid(rig: &Rig) {
    let subject = json!({"kind": "Pod", "namespace": "default", "name": "a"});
    let when = json!({"eventTime": "2021-01-01T00:00:00.000000Z", "reportingInstance": "a"});
    let common = with(when, json!({"type": "Normal", "reason": "Moved", "action": "Move"}));
    let [old, new] = [
        ("v1", json!({"involvedObject": subject, "reportingComponent": "test"})),
        ("events.k8s.io/v1", json!({"regarding": subject, "reportingController": "test"})),
    ]
    .map(|(version, own)| object(version, "Event", "regrouped", with(common.clone(), own)));
    let sync = Sync::root(rig, "regrouping", std::slice::from_ref(&old)).await;
    let uid = rig.uid(&old).await;
    sync.update(&[new]).await;
    assert_eq!((rig.uid(&old).await, sync.members().await), (uid, vec!["regrouped".into()]));
}

async fn an_existing_object_whose_write_failed_is_not_ours(rig: &mut Rig) {
    let [existing, absent] = ["existing", "absent"].map(|name| config_map(name, "1"));
    rig.cluster.apply(existing.clone()).await;
    let proxy = rig.behind_proxy().await;
    proxy.set_rule(|it| {
        let is_target = ["existing", "absent"].contains(&&*it.name);
        (is_target && it.verb == "patch" && !it.dry_run).then_some(Fault::Refuse(500))
    });
    commit(rig, &[("unwritten", &[existing.clone(), absent])]);
    let sync = Sync::start(rig, SYSTEM, "unwritten", json!({})).await;
    sync.error("sync", 2009, "failed to apply ConfigMap, default/existing").await;
    // A creation that fails may still have happened.
    sync.until_members(&["absent"]).await;
    sync.update(&[]).await;
    assert!(rig.is_intact(&existing).await);
}

async fn a_change_of_scope_deletes_nothing_and_works_once_the_definition_has_gone(rig: &Rig) {
    let definition = |scope| with(crd("scope.test", "Db"), json!({"spec": {"scope": scope}}));
    let database = cluster_object("scope.test/v1", "Db", "d", json!({}));
    let sync = Sync::root(rig, "scope", &[definition("Namespaced"), database.clone()]).await;
    let changed = [definition("Cluster"), database.clone()];
    sync.push(&changed).await;
    sync.error("sync", 2009, "immutable").await;
    assert!(rig.is_intact(&inside("default", database.clone())).await);
    sync.update(&[]).await;
    rig.until_gone(&changed[0]).await;
    sync.update(&changed).await;
    assert!(rig.is_intact(&database).await);
}

async fn a_deleted_namespace_comes_back_with_its_objects(rig: &Rig) {
    let objects = [namespace("phoenix"), inside("phoenix", config_map("a", "1"))];
    Sync::root(rig, "phoenix", &objects).await;
    let before = rig.uid(&objects[1]).await;
    rig.delete(&objects[0]).await;
    rig.live_when(&objects[1], |live| live["metadata"]["uid"] != before).await;
}

async fn losing_every_namespace_is_refused_even_after_a_restart(rig: &mut Rig) {
    let both = ["one", "two"].map(namespace);
    Sync::root(rig, "guarded", &both).await;
    commit(rig, &[("guarded", &[])]);
    rig.restart();
    Sync::of_folder(rig, SYSTEM, "guarded", json!({})).error("source", 2006, "one, two").await;
    assert!(rig.is_intact(&both[0]).await && rig.is_intact(&both[1]).await);
}

async fn a_failed_request_never_means_absent(rig: &mut Rig) {
    install(rig, &widget_crd(&[("v1", true)])).await;
    let (unread, unserved) = (config_map("unread", "1"), widget("v1", "unserved"));
    let proxy = rig.behind_proxy().await;
    let sync = Sync::root(rig, "faults", &[unread.clone(), unserved.clone()]).await;
    proxy.set_rule(|it| (it.name == "unread").then_some(Fault::Refuse(500)));
    sync.push(std::slice::from_ref(&unserved)).await;
    sync.error("sync", 2009, "failed to delete ConfigMap, default/unread").await;
    assert_eq!(sync.members().await, ["unread", "unserved"]);

    let unlisted = config_map("unlisted", "1");
    proxy.set_rule(|it| (it.resource == "resourcegroups" && it.writes()).then_some(Fault::Refuse(500)));
    let head = sync.push(&[unserved, unlisted.clone()]).await;
    sync.error("sync", 2009, "cannot store the inventory").await;
    assert!(rig.live(&unlisted).await.is_none(), "the inventory comes first");
    proxy.clear_rule();
    sync.fetch().await;
    sync.synced_at(&head).await;

    // The kind is served no more, and its object is still declared.
    rig.patch(&widget_crd(&[("v1", true)]), widget_crd(&[("v1", false)])).await;
    rig.restart();
    let sync = Sync::of_folder(rig, SYSTEM, "faults", json!({}));
    sync.push(&[widget("v1", "unserved")]).await;
    sync.error("source", 1021, "Widget").await;
    sync.until_members(&["unserved"]).await;
}
