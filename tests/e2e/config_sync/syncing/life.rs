use std::process::Command;

use tokio_util::sync::CancellationToken;

use super::*;
use crate::support::Fault;

/// What the real `nomos status` prints, if the test was given it.
fn nomos_status(rig: &Rig) -> Option<String> {
    let program = crate::flux::peer("LOCKSTEP_TEST_NOMOS")?;
    let mut command = Command::new(program);
    command
        .arg("status")
        .env("KUBECONFIG", rig.cluster.plane.kubeconfig())
        .env("HOME", rig.cluster.plane.folder());
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Some(Vec::from_iter(text.split_whitespace()).join(" "))
}

#[tokio::test]
async fn a_root_sync_goes_from_a_commit_to_current_members_and_to_foreground_deletion() {
    let mut rig = start(true).await;
    let [settings, other, web] = [config_map("settings", "1"), config_map("other", "1"), deployment("web")]
        .map(|it| inside("shop", it));
    let mut objects = vec![namespace("shop"), settings.clone(), other.clone(), web.clone()];
    let first = commit(&rig, &[("root-sync", &objects)]);
    let sync = Sync::start(&rig, SYSTEM, "root-sync", json!({})).await;
    sync.working_on(&first).await;
    rig.roll_out(&web).await;
    let status = sync.synced_at(&first).await;
    assert_eq!(status["reconciler"], "root-reconciler");
    assert_eq!(status["rendering"]["message"], "Rendering skipped");
    assert_eq!(
        status["sync"]["gitStatus"],
        json!({"repo": rig.git.url(), "branch": "main", "revision": "HEAD", "dir": "root-sync"})
    );
    let group = until_statuses(&rig, &sync.inventory, &["Current"; 4]).await;
    for entry in entries(&group) {
        assert_eq!(
            [&entry["strategy"], &entry["actuation"], &entry["reconcile"]],
            ["Apply", "Succeeded", "Succeeded"]
        );
        assert!(entry["sourceHash"] == first[..7] && entry["conditions"].is_null(), "{entry}");
    }
    let live = rig.live(&settings).await.unwrap();
    assert_eq!(live["metadata"]["managedFields"][0]["manager"], "configsync.gke.io");
    assert_eq!(annotation_of(&live, "configsync.gke.io/manager"), ":root");
    let apply_set = &rig.live(&sync.object).await.unwrap()["metadata"]["labels"]["applyset.kubernetes.io/id"];
    assert_eq!(live["metadata"]["labels"]["applyset.kubernetes.io/part-of"], *apply_set);
    if let Some(text) = nomos_status(&rig) {
        let wanted = ["<root>:root-sync", "SYNCED @", &first[..8], "shop deployment.apps/web Current"];
        assert!(wanted.iter().all(|it| text.contains(it)) && !text.contains("Error"), "{text}");
    }

    // A commit costs requests only for what it changes, and a restart writes nothing.
    rig.requests();
    objects[1] = with(settings.clone(), json!({"data": {"k": "2"}}));
    let second = sync.push(&objects).await;
    let status = sync.synced_at(&second).await;
    let touched = rig
        .requests()
        .into_iter()
        .filter(|it| ["configmaps", "deployments", "namespaces"].contains(&&*it.resource));
    assert!(touched.into_iter().all(|it| it.name == "settings" || it.name.is_empty()));
    assert_eq!(*annotation_of(&rig.live(&settings).await.unwrap(), TOKEN), second);
    assert_eq!(*annotation_of(&rig.live(&other).await.unwrap(), TOKEN), first);
    let proxy = rig.behind_proxy().await;
    let sync = Sync::of_folder(&rig, SYSTEM, "root-sync", json!({}));
    eventually("the last object to be checked", async || {
        rig.requests().iter().any(|it| it.dry_run && it.name == "web")
    })
    .await;
    settle(&rig, &sync.object).await;
    assert_eq!(rig.live(&sync.object).await.unwrap()["status"], status);
    assert_eq!(*annotation_of(&rig.live(&other).await.unwrap(), TOKEN), first);

    // Drift is repaired at once, and fields that the source lacks are left alone.
    rig.cluster.kubectl(&[
        "-n",
        "shop",
        "patch",
        "configmap",
        "other",
        "-p",
        r#"{"data": {"k": "x", "mine": "y"}}"#,
    ]);
    rig.live_when(&other, |live| live["data"] == json!({"k": "1", "mine": "y"})).await;
    rig.patch(&web, json!({"spec": {"replicas": 5}})).await;
    rig.live_when(&web, |live| live["spec"]["replicas"] == 1).await;
    rig.delete(&other).await;
    rig.live_when(&other, |_| true).await;

    objects.push(inside("shop", config_map("not valid", "1")));
    sync.push(&objects).await;
    sync.error("sync", 2009, "failed to apply ConfigMap, shop/not valid").await;
    if let Some(text) = nomos_status(&rig) {
        assert!(text.contains("ERROR") && text.contains("KNV2009"), "{text}");
    }

    // The finalizer waits for a write in flight, which the inventory already lists.
    let (late, release) = (inside("shop", config_map("late", "1")), CancellationToken::new());
    let in_flight = proxy.fail_once(Fault::HoldUntil(release.clone()), |it| it.name == "late" && it.writes());
    let slow =
        inside("shop", lingering(depending(config_map("slow", "1"), "/namespaces/shop/ConfigMap/other")));
    objects.splice(4.., [late.clone(), slow.clone()]);
    sync.push(&objects).await;
    in_flight.await.unwrap();
    assert!(sync.members().await.contains(&"late".into()) && rig.live(&late).await.is_none());
    rig.cluster.apply(owned(&format!("{SYSTEM}_root-sync"), slow.clone())).await;
    rig.patch(&settings, json!({"metadata": {"finalizers": ["example.com/wait"]}})).await;
    rig.requests();
    sync.delete().await;
    settle(&rig, &sync.object).await;
    assert!(rig.is_intact(&settings).await && rig.is_intact(&web).await);
    release.cancel();
    rig.live_when(&settings, |live| live["metadata"]["deletionTimestamp"].is_string()).await;
    for object in [&late, &web] {
        rig.until_gone(object).await;
    }
    sync.saying("ReconcilerFinalizing", "").await;
    sync.fetch().await;
    settle(&rig, &sync.object).await;
    rig.patch(&settings, released()).await;
    rig.patch(&slow, released()).await;
    sync.until_gone().await;
    assert!(rig.live(&objects[0]).await.is_none() && rig.live(&sync.inventory).await.is_none());
    let writes = writes(&rig);
    assert!(
        writes[0] == "patch configmaps/late" && writes[1..].iter().all(|it| it.starts_with("delete")),
        "{writes:?}"
    );
}
