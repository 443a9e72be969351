//! Watches that fail and APIs that go away heal unaided, and delete nothing meanwhile.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::config_sync::{entries, group, install, settle, until_statuses, with_applier};
use crate::kustomization::rig::*;
use crate::support::{Fault, Proxy, Request, eventually};

const GROUPS_TOO: &str = "--controllers=kustomization,git-repository,resource-group";

async fn start(flags: &[&str]) -> (Rig, Proxy) {
    let mut rig = Rig::start_with(&[&[GROUPS_TOO], flags].concat(), false).await;
    let proxy = rig.behind_proxy().await;
    (rig, proxy)
}

/// Creates the members and their group, and waits until all are `Current`.
async fn healthy_group(rig: &Rig, members: &[Value]) -> Value {
    for member in members {
        rig.cluster.apply(member.clone()).await;
    }
    let group = rig.cluster.apply(group("group", members)).await;
    until_statuses(rig, &group, &vec!["Current"; members.len()]).await
}

fn of_config_maps(request: &Request) -> bool {
    request.resource == "configmaps"
}

/// One is of managed objects, and one of the members of groups.
async fn until_both_watches_are_open(proxy: &Proxy) {
    let open = async || proxy.open_watches().iter().filter(|watch| of_config_maps(watch)).count() >= 2;
    eventually("two watches of ConfigMaps", open).await;
}

/// Counts some of the controller's requests since the last call, and fails if any was a delete.
fn without_deletes(rig: &Rig, verb: &str, resource: &str) -> usize {
    let requests = rig.requests();
    let deleted = Vec::from_iter(requests.iter().filter(|it| it.verb == "delete").map(|it| &it.name));
    assert!(deleted.is_empty(), "{deleted:?}");
    requests.iter().filter(|it| it.verb == verb && it.resource == resource).count()
}

#[tokio::test]
async fn a_silent_watch_resumes_without_a_list_and_misses_nothing() {
    let (rig, proxy) = start(&["--watch-timeout=4s"]).await;
    let (objects, member) =
        ([config_map("deleted", "1"), config_map("edited", "1")], config_map("member", "1"));
    let app = rig.deploy("app", json!({}), &objects).await;
    let group = healthy_group(&rig, std::slice::from_ref(&member)).await;
    until_both_watches_are_open(&proxy).await;
    rig.requests();

    assert!(proxy.silence_watches(|_| true) > 2);
    rig.delete(&objects[0]).await;
    rig.patch(&objects[1], json!({"data": {"k": "2"}})).await;
    rig.delete(&member).await;
    for object in &objects {
        rig.live_when(object, |live| live["data"]["k"] == "1").await;
    }
    until_statuses(&rig, &group, &["NotFound"]).await;
    app.update(&[config_map("deleted", "3"), config_map("edited", "3")]).await;
    assert_eq!(without_deletes(&rig, "list", "configmaps"), 0);
}

#[tokio::test]
async fn what_a_silent_watch_still_shows_justifies_no_delete() {
    let (rig, proxy) = start(&["--watch-timeout=4m"]).await;
    let objects = [config_map("stays", "1"), config_map("protected", "1"), config_map("taken", "1")];
    let app = rig.deploy("app", json!({}), &objects).await;
    eventually("the watch to be open", async || proxy.silence_watches(of_config_maps) > 0).await;
    rig.patch(&objects[1], switched(json!({}), "prune", "disabled")).await;
    rig.patch(&objects[2], json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "other"}}}))
        .await;

    assert_eq!(inventory(&app.update(&objects[..1]).await), ["default_stays__ConfigMap"]);
    assert!(rig.is_intact(&objects[1]).await && rig.is_intact(&objects[2]).await);
}

#[tokio::test]
async fn a_deletion_behind_an_expired_resource_version_is_found_by_the_next_list() {
    let (rig, proxy) = start(&[]).await;
    let objects = [config_map("deleted", "1"), config_map("edited", "1"), config_map("untouched", "1")];
    let members = [config_map("gone", "1"), config_map("there", "1")];
    let app = rig.deploy("app", json!({}), &objects).await;
    let (group, untouched) = (healthy_group(&rig, &members).await, rig.live(&objects[2]).await);
    until_both_watches_are_open(&proxy).await;
    rig.requests();

    // No event will tell of these changes, and nothing but a list can.
    let outage = CancellationToken::new();
    let hold = Fault::HoldUntil(outage.clone());
    proxy.set_rule(move |request| of_config_maps(request).then(|| hold.clone()));
    assert!(proxy.expire_watches(|_| true) > 2);
    rig.delete(&objects[0]).await;
    rig.patch(&objects[1], json!({"data": {"k": "2"}})).await;
    rig.delete(&members[0]).await;
    outage.cancel();

    for object in &objects {
        rig.live_when(object, |live| live["data"]["k"] == "1").await;
    }
    until_statuses(&rig, &group, &["NotFound", "Current"]).await;
    assert_eq!((rig.live(&objects[2]).await, app.inventory().await.len()), (untouched, 3));
    assert!(without_deletes(&rig, "list", "configmaps") >= 2);

    // The new watches work.
    rig.delete(&objects[2]).await;
    rig.cluster.apply(members[0].clone()).await;
    rig.live_when(&objects[2], |_| true).await;
    until_statuses(&rig, &group, &["Current", "Current"]).await;
}

#[tokio::test]
async fn an_unavailable_aggregated_api_keeps_its_objects_and_holds_up_no_other() {
    let rig = Rig::start_with(&[GROUPS_TOO, "--watch-timeout=2s"], false).await;
    install(&rig, &widget_crd(&[("v1", true)])).await;
    let (stays, leaves, settings) =
        (widget("v1", "stays"), widget("v1", "leaves"), config_map("settings", "1"));
    let retrying = json!({"retryInterval": "2s"});
    let kept = rig.deploy("kept", retrying.clone(), std::slice::from_ref(&stays)).await;
    let shrinking = rig.deploy("shrinking", retrying, &[leaves.clone(), settings.clone()]).await;
    let bystander = rig.deploy("bystander", json!({}), &[config_map("other", "1")]).await;
    let group = healthy_group(&rig, &[widget("v1", "member"), config_map("member", "1")]).await;
    let uid = rig.uid(&stays).await;
    rig.requests();

    // The group passes to a Service that does not exist, so the API server has no address to call.
    let service = cluster_object("apiregistration.k8s.io/v1", "APIService", "v1.example.com", json!({}));
    let spec = json!({"service": {"namespace": NS, "name": "missing"}, "insecureSkipTLSVerify": true});
    let unmanaged = json!({"labels": {"kube-aggregator.kubernetes.io/automanaged": null}});
    rig.patch(&service, json!({"metadata": unmanaged, "spec": spec})).await;
    until_statuses(&rig, &group, &["Unknown", "Current"]).await;

    rig.commit_objects("shrinking", &[config_map("settings", "2")]).await;
    rig.live_when(&settings, |live| live["data"]["k"] == "2").await;
    shrinking.failure("PruneFailed", "Widget/default/leaves").await;
    assert_eq!(condition(&kept.reconcile().await, "Ready")["status"], "False");
    let revision = rig.commit_objects("bystander", &[config_map("other", "2")]).await;
    bystander.ready_at(&revision).await;
    assert_eq!(kept.inventory().await, ["default_stays_example.com_Widget"]);
    assert!(shrinking.inventory().await.contains(&"default_leaves_example.com_Widget".into()));
    without_deletes(&rig, "", "");

    // The API server then registers the group as its own again.
    rig.delete(&service).await;
    until_statuses(&rig, &group, &["Current", "Current"]).await;
    kept.ready_at(&revision).await;
    assert_eq!(inventory(&shrinking.ready_at(&revision).await), ["default_settings__ConfigMap"]);
    assert_eq!((rig.uid(&stays).await, rig.live(&leaves).await), (uid, None));
    rig.delete(&stays).await;
    rig.live_when(&stays, |_| true).await;
}

#[tokio::test]
async fn a_degraded_member_shows_even_if_the_applier_wins_the_race_to_write() {
    let (rig, proxy) = start(&[]).await;
    let member = rig.cluster.apply(config_map("member", "1")).await;
    let group = rig.cluster.apply(with_applier(group("group", std::slice::from_ref(&member)))).await;
    let applier_wrote = |strategy: &str| {
        let words = json!({"status": "Unknown", "strategy": strategy, "actuation": "Succeeded"});
        json!({"observedGeneration": 1, "resourceStatuses": [with(group["spec"]["resources"][0].clone(), words)]})
    };
    rig.patch_status(&group, applier_wrote("Apply")).await;
    until_statuses(&rig, &group, &["Current"]).await;

    let race = CancellationToken::new();
    let write =
        proxy.fail_once(Fault::HoldUntil(race.clone()), |it| it.writes() && it.resource == "resourcegroups");
    rig.delete(&member).await;
    write.await.unwrap();
    rig.patch_status(&group, applier_wrote("Delete")).await;
    race.cancel();

    // The write that was held would have said `Apply` and `Failed`.
    let healed = until_statuses(&rig, &group, &["NotFound"]).await;
    assert_eq!(
        [&entries(&healed)[0]["strategy"], &entries(&healed)[0]["reconcile"]],
        ["Delete", "Succeeded"]
    );
    rig.requests();
    settle(&rig, &group).await;
    assert_eq!(without_deletes(&rig, "patch", "resourcegroups"), 0);
}

async fn gauge(rig: &Rig, series: &str) -> u64 {
    let metrics = rig.metrics().await;
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
    value.unwrap_or_else(|| panic!("no {series} in {metrics}"))
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "the memory metric needs /proc")]
async fn memory_follows_our_objects_and_not_the_cluster_across_relists() {
    const STRANGERS: u64 = 1500;
    const BYTES_EACH: u64 = 16 << 10;
    let (rig, proxy) = start(&[]).await;
    let (managed, member) = (config_map("managed", "1"), config_map("member", "1"));
    rig.deploy("app", json!({}), std::slice::from_ref(&managed)).await;
    let group = healthy_group(&rig, std::slice::from_ref(&member)).await;
    let relist = async || {
        until_both_watches_are_open(&proxy).await;
        proxy.expire_watches(of_config_maps);
        until_both_watches_are_open(&proxy).await;
        gauge(&rig, "process_resident_memory_bytes").await
    };
    let before = relist().await;

    let content = "x".repeat(BYTES_EACH as usize);
    for batch in Vec::from_iter(0..STRANGERS).chunks(16) {
        let strangers = batch.iter().map(|index| config_map(&format!("stranger-{index}"), &content));
        futures::future::join_all(strangers.map(|stranger| rig.cluster.apply(stranger))).await;
    }
    for _ in 0..4 {
        let grown = relist().await.saturating_sub(before);
        assert!(grown < STRANGERS * BYTES_EACH / 2, "{grown} bytes more");
        assert_eq!(gauge(&rig, r#"lockstep_cached_objects{kind="ConfigMap"}"#).await, 2);
    }
    rig.delete(&managed).await;
    rig.delete(&member).await;
    rig.live_when(&managed, |_| true).await;
    until_statuses(&rig, &group, &["NotFound"]).await;
}
