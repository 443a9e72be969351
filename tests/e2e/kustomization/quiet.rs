//! What must not be written, and what must not be waited for.

use futures::{StreamExt, TryStreamExt};
use kube::api::{WatchEvent, WatchParams};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::rig::*;
use crate::support::Fault;

/// The server defaults, respells or reorders something in each.
fn normalised_objects() -> Vec<Value> {
    let mut web = deployment("web");
    let more = json!({"ports": [{"containerPort": 80}], "env": [{"name": "A", "value": ""}], "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}});
    let container = &mut web["spec"]["template"]["spec"]["containers"][0];
    *container = with(container.take(), more);
    let claims = json!([{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]);
    let metrics = json!([
        {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}}},
        {"type": "Pods", "pods": {"metric": {"name": "jobs"}, "target": {"type": "AverageValue", "averageValue": "2000"}}},
    ]);
    let scaling = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3, "metrics": metrics});
    let [_, mut binding] = tenant(NS);
    binding["subjects"] = json!([{"kind": "Group", "name": "team"}]);
    vec![
        with(web.clone(), json!({"kind": "StatefulSet", "spec": {"volumeClaimTemplates": claims}})),
        web,
        binding,
        object("v1", "Service", "web", json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}})),
        object("v1", "Secret", "web", json!({"stringData": {"a": "1", "empty": ""}})),
        object("autoscaling/v2", "HorizontalPodAutoscaler", "web", json!({"spec": scaling})),
        widget_crd(&[("v1", true)]),
        namespace("team"),
    ]
}

#[tokio::test]
async fn routine_runs_rewrite_no_defaulted_object_and_keep_a_chain_of_dependants_ready() {
    let rig = Rig::start_with(&["--requeue-dependency=1h"], false).await;
    let names = ["a", "b", "c", "d", "e"];
    let first = rig.deploy("a", json!({}), &normalised_objects()).await;
    let revision = rig.commit_folders(&names.map(|name| (name, &[][..]))[1..]).await;
    for pair in names.windows(2).rev() {
        rig.create(pair[1], json!({"dependsOn": [{"name": pair[0]}]})).await;
    }
    rig.app("e").ready_at(&revision).await;
    let revision = rig.commit_objects("e", &[config_map("last", "1")]).await;
    rig.app("e").ready_at(&revision).await;

    let api = rig.cluster.objects().api(API, "Kustomization", NS).await.unwrap();
    let since = api.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
    rig.requests();
    futures::future::join_all(names.map(async |name| rig.app(name).reconcile().await)).await;
    let requests = rig.object_requests();
    assert!(requests.contains(&"dry-run statefulsets/web".into()), "{requests:?}");
    assert!(requests.iter().all(|it| it.starts_with("get") || it.starts_with("dry-run")), "{requests:?}");
    assert!(!json!(first.events()).to_string().contains("configured"));

    let end = first.patch(annotation("example.com/end", "1")).await["metadata"]["resourceVersion"].take();
    let mut versions = api.watch(&WatchParams::default(), &since).await.unwrap().boxed();
    while let Some(event) = versions.try_next().await.unwrap() {
        let WatchEvent::Modified(version) = event else { continue };
        assert_eq!(condition(&version.data["status"], "Ready")["status"], "True", "{version:?}");
        if json!(version.metadata.resource_version) == end {
            break;
        }
    }
}

#[tokio::test]
async fn a_spec_edit_or_a_deletion_ends_a_health_wait() {
    let rig = Rig::start().await;
    let revision = rig
        .commit_folders(&[("edited", &[deployment("edited")]), ("deleted", &[deployment("deleted")])])
        .await;
    for name in ["edited", "deleted"] {
        rig.create(name, json!({"wait": true})).await.condition_saying("Healthy", "0 of 1 replicas").await;
    }
    rig.app("edited").patch(json!({"spec": {"wait": false}})).await;
    rig.app("edited").ready_at(&revision).await;
    rig.app("deleted").delete().await;
    rig.until_gone(&deployment("deleted")).await;
}

#[tokio::test]
async fn a_brake_a_deleted_stateful_set_and_marks_set_during_a_clean_up_are_left_alone() {
    let mut rig = Rig::start().await;
    let proxy = rig.behind_proxy().await;
    let template =
        with(deployment("job")["spec"]["template"].take(), json!({"spec": {"restartPolicy": "Never"}}));
    let schedule =
        json!({"schedule": "0 0 * * *", "suspend": false, "jobTemplate": {"spec": {"template": template}}});
    let (job, database, a) = (
        object("batch/v1", "CronJob", "job", json!({"spec": schedule})),
        with(deployment("db"), json!({"kind": "StatefulSet"})),
        config_map("a", "1"),
    );
    let app = rig.deploy("app", json!({}), &[job.clone(), database.clone(), a.clone()]).await;
    rig.patch(&job, json!({"spec": {"suspend": true}})).await;
    rig.delete(&database).await;

    // The clean-up replaces the whole list of managers, from a read that the second edit outdates.
    let release = CancellationToken::new();
    let cleaning = proxy.fail_once(Fault::HoldUntil(release.clone()), |it| it.name == "a" && it.writes());
    rig.cluster.kubectl(&["annotate", "configmap/a", "lockstep.dev/prune=confirm", "stray=1"]);
    cleaning.await.unwrap();
    rig.cluster.kubectl(&["annotate", "configmap/a", "--field-manager=other", "theirs=1"]);
    release.cancel();
    let live = rig.live_when(&a, |live| live["metadata"]["annotations"]["stray"].is_null()).await;
    assert_eq!(live["metadata"]["annotations"], json!({"lockstep.dev/prune": "confirm", "theirs": "1"}));
    assert!(live["metadata"]["managedFields"].to_string().contains(r#""manager":"other""#), "{live}");

    let state =
        async || (rig.live(&job).await.unwrap()["spec"]["suspend"].take(), rig.is_intact(&database).await);
    assert_eq!(state().await, (json!(true), false));
    app.reconcile().await;
    assert_eq!(state().await, (json!(false), true));
}
