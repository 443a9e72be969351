use std::cell::Cell;

use super::*;
use crate::kustomization::rig::{NS, condition, config_map, deployment, namespace, widget, widget_crd};
use crate::support::{Cluster, ControlPlaneOptions, Controller};
use lockstep::sandbox::Audit;

async fn start() -> Rig {
    Rig::start_with(&[BOTH_CONTROLLERS], false).await
}

fn ready(status: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
}

fn status_writes(rig: &Rig) -> usize {
    let requests = rig.requests().into_iter();
    requests.filter(|it| it.resource == "resourcegroups" && it.verb == "patch" && it.code == 200).count()
}

/// As the API server counts them.
fn open_watches(rig: &Rig, resource: &str) -> u32 {
    let (metrics, resource) =
        (rig.cluster.kubectl(&["get", "--raw", "/metrics"]), format!("resource={resource:?}"));
    let series = metrics.lines().filter(|line| line.starts_with("apiserver_longrunning_requests{"));
    series
        .filter(|line| line.contains(&resource))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
        .sum()
}

#[tokio::test]
async fn a_group_follows_its_members_and_is_never_rewritten_while_quiet() {
    let mut rig = start().await;
    let members = [owned("app", deployment("web")), owned("other", config_map("a", "1")), namespace(NS)];
    for member in &members[..2] {
        rig.cluster.apply(member.clone()).await;
    }
    let app = rig.cluster.apply(group("app", &members)).await;
    let first = until_statuses(&rig, &app, &["InProgress", "Current", "Current"]).await;
    assert_eq!(first["status"]["observedGeneration"], 1);
    let managers = first["metadata"]["managedFields"].as_array().unwrap();
    let ours = managers.iter().find(|it| it["manager"] == "configsync.gke.io/resource-group-controller");
    assert_eq!(ours.unwrap()["subresource"], "status");

    rig.requests();
    rig.roll_out(&members[0]).await;
    until_statuses(&rig, &app, &["Current", "Current", "Current"]).await;
    rig.delete(&members[0]).await;
    let quiet = until_statuses(&rig, &app, &["NotFound", "Current", "Current"]).await;
    assert_eq!(rig.object_requests(), ["patch resourcegroups/app"; 2]);

    rig.restart();
    rig.controller.wait_for_log("Starting controller").await;
    rig.patch(&members[1], json!({"data": {"k": "2"}})).await;
    settle(&rig, &app).await;
    assert_eq!((status_writes(&rig), &rig.live(&app).await.unwrap()["status"]), (0, &quiet["status"]));

    let failed = json!({"conditions": [{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]});
    rig.patch_status(&rig.cluster.apply(members[0].clone()).await, failed).await;
    until_statuses(&rig, &app, &["Failed", "Current", "Current"]).await;
    let gauges = |values: [u8; 6]| {
        let [total, members, ready, namespaces, cluster_scoped, error] = values;
        let (group, sync) = (
            r#"{resourcegroup="default/app"}"#,
            r#"name="ns-reconciler-default-app-3",reconciler="repo-sync""#,
        );
        [
            format!("resource_group_total {total}"),
            format!("resource_count{group} {members}"),
            format!("ready_resource_count{group} {ready}"),
            format!("resource_ns_count{group} {namespaces}"),
            format!("cluster_scoped_resource_count{group} {cluster_scoped}"),
            format!("crd_count{group} 0"),
            format!("kcc_resource_count{group} 0"),
            format!(r#"pipeline_error_observed{{component="readiness",{sync}}} {error}"#),
        ]
    };
    let until_gauges = async |values| {
        eventually("the gauges", async || {
            let text = rig.metrics().await;
            gauges(values).into_iter().find(|want| !text.lines().any(|line| line == want)).map_or(Ok(()), Err)
        })
        .await
    };
    until_gauges([1, 3, 2, 2, 1, 1]).await;
    assert!(
        rig.metrics().await.contains(r#"rg_reconcile_duration_seconds_count{stallreason="ComponentFailed"}"#)
    );
    rig.patch(&app, lingering(json!({}))).await;
    rig.delete(&app).await;
    until_gauges([0; 6]).await;
}

#[tokio::test]
async fn labels_decide_which_groups_get_a_status_and_flags_what_they_may_see() {
    let flags = [BOTH_CONTROLLERS, "--resource-group-selector=tool=kpt", "--no-cross-namespace-refs"];
    let rig = Rig::start_with(&flags, false).await;
    rig.cluster.create_namespace(SYSTEM).await;
    let members = [config_map("a", "1"), inside("kube-public", config_map("b", "1"))];
    for member in &members {
        rig.cluster.apply(member.clone()).await;
    }
    let labelled = |name, labels: Value| {
        let mut group = group(name, &members);
        group["metadata"]["labels"] = labels;
        rig.cluster.apply(group)
    };
    until_statuses(&rig, &labelled("kpt", json!({"tool": "kpt"})).await, &["Current", "Unknown"]).await;
    assert!(rig.requests().iter().all(|request| request.namespace != "kube-public"));
    let privileged = rig.cluster.apply(inside(SYSTEM, group("root", &members))).await;
    until_statuses(&rig, &privileged, &["Current", "Current"]).await;

    let unselected = labelled("unselected", json!({"tool": "other"})).await;
    let synced = rig.cluster.apply(with_applier(group("synced", &members[..1]))).await;
    for waiting in [&unselected, &synced] {
        settle(&rig, waiting).await;
        assert_eq!(rig.live(waiting).await.unwrap()["status"], Value::Null);
    }
    rig.patch_status(&synced, json!({"observedGeneration": 1})).await;
    until_statuses(&rig, &synced, &["Current"]).await;
    rig.patch(&synced, json!({"spec": {"resources": []}})).await;
    settle(&rig, &synced).await;
    assert_eq!(until_statuses(&rig, &synced, &["Current"]).await["status"]["observedGeneration"], 1);
    rig.patch(&synced, annotation("configsync.gke.io/status", "disabled")).await;
    rig.live_when(&synced, |live| live["status"] == json!({"observedGeneration": 0})).await;

    let mut bare = group("bare", &[]);
    bare.as_object_mut().unwrap().remove("spec");
    rig.live_when(&rig.cluster.apply(bare).await, |live| live["status"]["observedGeneration"] == 1).await;
}

#[tokio::test]
async fn an_appliers_actuation_is_never_lost_and_a_flapping_member_is_paced() {
    let rig = start().await;
    install(&rig, &crd("example.com", "Widget")).await;
    let members = [config_map("a", "1"), widget("v1", "flapping")];
    for member in &members {
        rig.cluster.apply(member.clone()).await;
    }
    let app = rig.cluster.apply(with_applier(group("app", &members))).await;
    let flips = Cell::new(0);
    let flip = async || {
        flips.set(flips.get() + 1);
        rig.patch(&members[1], ready(["True", "False"][flips.get() % 2])).await
    };
    // Each round is a new generation, which is never paced, so the controller's writes race with these.
    for round in 1..=40 {
        let generation =
            &rig.patch(&app, json!({"spec": {"descriptor": {"revision": round.to_string()}}})).await;
        for step in 0..3 {
            let word = format!("Word{round}-{step}");
            let entry = with(
                reference(&members[0]),
                json!({"status": "Unknown", "strategy": "Apply", "actuation": word}),
            );
            let status = json!({"observedGeneration": generation["metadata"]["generation"], "resourceStatuses": [entry]});
            tokio::join!(flip(), rig.patch_status(&app, status));
            if step == 2 {
                let judged = rig.live_when(&app, |live| entries(live).len() == 2).await;
                assert_eq!(entries(&judged)[0]["actuation"], word);
            }
        }
    }
    let conflicts = rig.requests().into_iter().filter(|it| it.resource == "resourcegroups" && it.code == 409);
    assert!(conflicts.count() > 0, "the writes never raced");

    for _ in 0..300 {
        flip().await;
    }
    rig.delete(&members[1]).await;
    until_statuses(&rig, &app, &["Unknown", "NotFound"]).await;
    let writes = status_writes(&rig);
    assert!(writes < 60, "{writes} writes for 300 changes");
}

#[tokio::test]
async fn members_follow_their_crd_and_an_unavailable_api_affects_only_its_own() {
    let rig = start().await;
    let (definition, reading) =
        (crd("example.com", "Widget"), object("down.example.org/v1", "Reading", "r", json!({})));
    let members = [config_map("a", "1"), widget("v1", "w"), reading];
    rig.cluster.apply(members[0].clone()).await;
    let app = rig.cluster.apply(group("app", &members)).await;
    until_statuses(&rig, &app, &["Current", "NotFound", "NotFound"]).await;
    rig.controller.wait_for_log("the server has no such kind").await;

    // Its Service does not exist, so the API server has no address to call.
    let spec = json!({
        "group": "down.example.org", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": NS, "name": "missing"}, "insecureSkipTLSVerify": true,
    });
    let service = cluster_object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "v1.down.example.org",
        json!({"spec": spec}),
    );
    rig.cluster.apply(service.clone()).await;
    until_statuses(&rig, &app, &["Current", "NotFound", "Unknown"]).await;
    rig.controller.wait_for_log("it is unavailable").await;
    rig.delete(&service).await;

    for _ in 0..2 {
        install(&rig, &definition).await;
        eventually("the kind to be served", async || rig.cluster.objects().apply(&members[1]).await).await;
        until_statuses(&rig, &app, &["Current", "Current", "NotFound"]).await;
        rig.patch(&members[1], ready("False")).await;
        until_statuses(&rig, &app, &["Current", "InProgress", "NotFound"]).await;
        rig.delete(&definition).await;
        rig.until_gone(&definition).await;
        until_statuses(&rig, &app, &["Current", "NotFound", "NotFound"]).await;
    }
}

#[tokio::test]
async fn a_group_and_a_health_check_share_one_watch_until_both_are_gone() {
    let rig = Rig::start_with(&["--controllers=kustomization,git-repository,resource-group"], false).await;
    install(&rig, &crd("example.com", "Widget")).await;
    let widgets = Vec::from_iter((0..20).map(|index| widget("v1", &format!("w{index}"))));
    for widget in &widgets[1..] {
        rig.cluster.apply(widget.clone()).await;
    }
    let check = json!({"apiVersion": "example.com/v1", "kind": "Widget", "namespace": NS, "name": "w1"});
    for group_goes_first in [true, false] {
        let app = rig
            .deploy(
                "app",
                json!({"healthChecks": [check]}),
                &[config_map("a", &group_goes_first.to_string())],
            )
            .await;
        eventually("the watch", async || open_watches(&rig, "widgets") == 1).await;
        let group = rig.cluster.apply(group("group", &widgets)).await;
        until_statuses(&rig, &group, &[&["NotFound"][..], &["Current"; 19]].concat()).await;
        if group_goes_first {
            rig.delete(&group).await;
            eventually("the group to be forgotten", async || {
                rig.metrics().await.contains("resource_group_total 0")
            })
            .await;
        } else {
            app.delete().await;
            app.until_gone().await;
        }
        assert_eq!(open_watches(&rig, "widgets"), 1);
        // The members that the watch had passed over cost one list, and no request each.
        let verbs = rig
            .requests()
            .into_iter()
            .filter(|it| it.resource == "widgets" && it.name != "w1")
            .map(|it| it.verb);
        assert_eq!(Vec::from_iter(verbs), ["list", "watch", "list"]);
        if group_goes_first {
            app.delete().await
        } else {
            rig.delete(&group).await
        }
        app.until_gone().await;
        eventually("the watch to stop", async || open_watches(&rig, "widgets") == 0).await;
    }
}

#[tokio::test]
async fn members_that_never_answer_are_unknown_and_enough_of_them_time_the_group_out() {
    let rig = start().await;
    // Reading at the preferred version needs a conversion webhook, which accepts and says nothing.
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let definition = widget_crd(&[("v2", false), ("v1", true)]);
    install(&rig, &definition).await;
    let mut members = Vec::from_iter((0..120).map(|index| widget("v1", &format!("w{index}"))));
    members.insert(0, config_map("a", "1"));
    for member in &members {
        rig.cluster.apply(member.clone()).await;
    }
    let client = json!({"url": format!("https://{}/", silent.local_addr().unwrap())});
    let conversion = json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}});
    rig.patch(
        &definition,
        with(widget_crd(&[("v2", true), ("v1", true)]), json!({"spec": {"conversion": conversion}})),
    )
    .await;
    eventually("the new version", async || {
        rig.cluster.objects().api("example.com/v2", "Widget", NS).await.is_ok()
    })
    .await;

    let few = rig.cluster.apply(group("few", &members[..2])).await;
    let many = rig.cluster.apply(group("many", &members)).await;
    let started = rig.live_when(&many, |live| live["status"]["observedGeneration"] == 1).await;
    assert_eq!(condition(&started["status"], "Reconciling")["reason"], "StartReconciling");
    until_statuses(&rig, &few, &["Current", "Unknown"]).await;
    rig.controller.wait_for_log("Widget/default/w0").await;
    let late = rig.live_when(&many, |live| condition(&live["status"], "Stalled")["status"] == "True").await;
    assert_eq!(
        (&condition(&late["status"], "Stalled")["reason"], entries(&late).len()),
        (&"ExceedTimeout".into(), 0)
    );
}

#[tokio::test]
async fn the_examples_work_with_the_default_controllers() {
    let cluster =
        Cluster::start_with(ControlPlaneOptions { audit: Audit::Off, controller_manager: true }).await;
    let _controller = Controller::start(&cluster, &[]);
    cluster.kubectl(&["apply", "-f", "examples/config-sync"]);
    let wait = |condition: &str, object: &str, namespace: &str| {
        cluster.kubectl(&[
            "wait",
            &format!("--for=jsonpath={condition}"),
            object,
            "-n",
            namespace,
            "--timeout=90s",
        ])
    };
    wait("{.status.resourceStatuses[0].status}=Current", "resourcegroup/settings", NS);
    for (sync, namespace) in [("reposync/repo-sync", "shop"), ("rootsync/example", SYSTEM)] {
        wait("{.metadata.finalizers}", sync, namespace);
        cluster.kubectl(&["delete", sync, "-n", namespace, "--timeout=90s"]);
    }
    assert!(cluster.get("v1", "ConfigMap", "shop", "prices").await.is_none());
    assert!(cluster.get("v1", "ConfigMap", "shop", "orders").await.is_some());
    assert!(cluster.get("v1", "Namespace", "", "preview").await.is_none());
}
