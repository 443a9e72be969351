//! How long a small application's commits take beside Kustomizations in trouble.
//!
//! All share one source, so each commit also wakes the neighbours.

use std::time::{Duration, Instant};

use lockstep::api::conditions::{ConditionStatus, READY};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::observed::Observed;
use crate::repository::{self, Files, KINDS, config_map};
use crate::results::{Reaction, Results};
use crate::rig::{Rig, SYNC_DEADLINE};
use crate::{Options, Result, Scenario};

/// The only neighbour, or the namespace of the objects of several.
const NEIGHBOUR: &str = "neighbour";
const PAUSE: Duration = Duration::from_millis(100);

pub async fn measure(
    options: &Options,
    scenario: Scenario,
    rig: &mut Rig<'_>,
    results: &mut Results,
) -> Result {
    let _webhook;
    let reaction = match scenario {
        Scenario::Huge => {
            let apps = Vec::from_iter((0..options.huge_apps).map(|index| format!("huge-{index}")));
            let files = repository::apps_in_one(NEIGHBOUR, &apps);
            rig.census.add(&KINDS, apps.len());
            return during_first_sync(options, rig, &files, Reaction::BesideHuge, results).await;
        }
        Scenario::SlowBuild => {
            let files = slow_build(options.patches);
            return during_first_sync(options, rig, &files, Reaction::BesideSlowBuild, results).await;
        }
        Scenario::Failing => {
            for name in add_many(options, rig).await? {
                let has_failed = |it: &Observed| it.status.conditions.is(READY, ConditionStatus::False);
                let failed = rig.kustomizations.until_one(SYNC_DEADLINE, &name, has_failed);
                failed.await.ok_or("objects without a namespace were not refused")?;
            }
            Reaction::BesideFailing
        }
        Scenario::Hanging => {
            _webhook = hang(options, rig).await?;
            Reaction::BesideHanging
        }
        _ => Reaction::Alone,
    };
    for _ in options.comparison.turns() {
        results.add_latency(reaction, sample(options, rig).await?);
    }
    Ok(())
}

/// From announcing a commit until the small Kustomization is Ready at it.
async fn sample(options: &Options, rig: &mut Rig<'_>) -> Result<Option<Duration>> {
    sleep(PAUSE).await;
    rig.commit_release().await?;
    let (start, app) = (Instant::now(), rig.workload.changing_app());
    rig.source.publish().await?;
    let ready =
        rig.kustomizations.until_one(options.comparison.patience(), &app, |it| it.is_ready_at(&rig.revision));
    let Some(ready) = ready.await else { return rig.ensure_running().map(|()| None) };
    rig.check_app().await?;
    Ok(Some(ready - start))
}

/// Samples until the neighbour is done, so that starving it cannot win.
async fn during_first_sync(
    options: &Options,
    rig: &mut Rig<'_>,
    files: &Files,
    reaction: Reaction,
    results: &mut Results,
) -> Result {
    rig.commit(files).await?;
    rig.source.publish().await?;
    rig.apply_kustomization(NEIGHBOUR, json!({})).await?;
    let start = Instant::now();
    loop {
        results.add_latency(reaction, sample(options, rig).await?);
        let status = rig.kustomizations.current()[NEIGHBOUR].status.clone();
        if !status.last_applied_revision.is_empty() {
            eprintln!("  The neighbour took {:.1?}", start.elapsed());
            return rig.check_cluster().await;
        }
        if status.conditions.is(READY, ConditionStatus::False) || start.elapsed() > SYNC_DEADLINE {
            return Err(format!("the neighbour did not sync: {:?}", status.conditions.get(READY)).into());
        }
    }
}

/// Its objects are local configuration, so that the build is all its work.
fn slow_build(size: u32) -> Files {
    let objects = (0..size).map(|index| {
        let mut object = config_map("default", &format!("slow-{index}"));
        object["metadata"]["annotations"] = json!({"config.kubernetes.io/local-config": "true"});
        object
    });
    let patches = (0..size).map(|index| {
        let patch = json!([{"op": "replace", "path": "/data/key", "value": format!("patch {index}")}]);
        json!({"target": {"kind": "ConfigMap"}, "patch": patch.to_string()})
    });
    let root = json!({"resources": ["objects.yaml"], "patches": Value::from_iter(patches)});
    let mut files = repository::manifests(NEIGHBOUR, objects);
    files.extend(repository::file(format!("{NEIGHBOUR}/kustomization.yaml"), root.to_string()));
    files
}

/// Kustomizations of 100 objects, all in the namespace [`NEIGHBOUR`]. Returns their names.
async fn add_many(options: &Options, rig: &mut Rig<'_>) -> Result<Vec<String>> {
    let names = Vec::from_iter((0..options.failing).map(|index| format!("{NEIGHBOUR}-{index}")));
    let folder = |name: &String| {
        repository::manifests(name, (0..100).map(|index| config_map(NEIGHBOUR, &format!("{name}-{index}"))))
    };
    rig.commit(&names.iter().flat_map(folder).collect()).await?;
    rig.source.publish().await?;
    rig.apply_kustomizations(names.iter().map(|name| (name.clone(), json!({})))).await?;
    Ok(names)
}

/// Adds Kustomizations whose every write waits 10 s, the default timeout, for the returned listener.
async fn hang(options: &Options, rig: &mut Rig<'_>) -> Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    rig.objects().create_namespace(NEIGHBOUR).await?;
    let webhook = json!({
        "name": "hanging.example.com",
        "clientConfig": {"url": format!("https://{}/", listener.local_addr()?)},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NEIGHBOUR}},
        "rules": [{"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": NEIGHBOUR},
        "webhooks": [webhook],
    });
    rig.objects().apply(&configuration).await?;
    add_many(options, rig).await?;
    let called = timeout(options.comparison.patience(), listener.accept()).await;
    called.map_err(|_| "the webhook was never called")??;
    Ok(listener)
}
