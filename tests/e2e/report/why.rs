//! `why` and `status`. No kubelet or helm-controller runs, so the tests write those statuses.

use serde_json::{Value, json};

use super::{command, lockstep, run};
use crate::kustomization::rig::*;
use crate::support::{Cluster, eventually};

const HELM_API: &str = "helm.toolkit.fluxcd.io/v2";

pub async fn crash(cluster: &Cluster, workload: &str) {
    let name = format!("{workload}-1");
    cluster.apply(object("v1", "Pod", &name, deployment(workload)["spec"]["template"].take())).await;
    let container = json!({
        "name": "main", "image": "web:1", "imageID": "", "ready": false, "restartCount": 7,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
    });
    cluster
        .patch_status("v1", "Pod", NS, &name, json!({"phase": "Running", "containerStatuses": [container]}))
        .await;
}

pub fn ready(status: &str, reason: &str, message: &str) -> Value {
    let time = "2026-01-01T00:00:00Z";
    json!({"conditions": [{"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": time}]})
}

async fn install_helm_kinds(cluster: &Cluster) {
    let kinds = [
        (HELM_API, "HelmRelease", "helmreleases"),
        (SOURCE_API, "HelmChart", "helmcharts"),
        (SOURCE_API, "HelmRepository", "helmrepositories"),
    ];
    let definitions = kinds.map(|(api, kind, plural)| {
        let (group, version) = api.split_once('/').unwrap();
        let mut crd = widget_crd(&[(version, true)]);
        crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        let names = json!({"kind": kind, "plural": plural, "shortNames": if api == HELM_API { vec!["hr"] } else { vec![] }});
        with(crd, json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": {"group": group, "names": names}})).to_string()
    });
    cluster.objects().install_crds(definitions).await.unwrap();
}

/// One control plane serves every case, each with Kustomizations of its own.
#[tokio::test]
async fn why_names_the_root_cause_and_the_next_step() {
    let rig = Rig::start().await;
    a_broken_build(&rig).await;
    a_denied_apply(&rig).await;
    a_crash_looping_pod_three_dependencies_away(&rig).await;
    a_cycle_and_a_missing_dependency(&rig).await;
    a_held_prune(&rig).await;
    a_failed_helm_release(&rig).await;
    an_unreachable_source(&rig).await;
    a_root_sync(&rig).await;
    what_may_not_be_read_is_not_taken_for_healthy_or_absent(&rig).await;
    status_lists_them_all_and_follows_changes(&rig).await;
}

async fn a_broken_build(rig: &Rig) {
    rig.commit(&[("broken/kustomization.yaml", Some("resources: [lost.yaml]"))]).await;
    rig.create("broken", json!({})).await.failure("BuildFailed", "").await;
    let parts = [
        "Kustomization/default/broken  Failed (BuildFailed)",
        "lost.yaml",
        "lockstep diff . broken -n default",
    ];
    lockstep(&rig.cluster, "why broken").await.says(0, &parts);
}

async fn a_denied_apply(rig: &Rig) {
    let (banned, rule) =
        (config_map("banned", "1"), json!({"operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]}));
    let probe = async || {
        rig.cluster.objects().apply(&config_map("banned", &fastrand::u64(..).to_string())).await.is_err()
    };
    forbid(rig, "no-banned-names", rule, "object.metadata.name != 'banned'", probe).await;
    rig.commit_objects("denied", &[banned]).await;
    rig.create("denied", json!({})).await.failure("ReconciliationFailed", "").await;
    let parts =
        ["ConfigMap/default/banned dry-run failed", "no-banned-names", "the policy or rights that refuse it"];
    lockstep(&rig.cluster, "why denied").await.says(0, &parts);
}

async fn a_crash_looping_pod_three_dependencies_away(rig: &Rig) {
    let base = Vec::from_iter(
        (0..9).map(|index| config_map(&format!("setting-{index}"), "1")).chain([deployment("db")]),
    );
    let revision =
        rig.commit_folders(&[("base", &base), ("first", &[]), ("second", &[]), ("third", &[])]).await;
    rig.create("base", json!({"wait": true})).await.condition_saying("Ready", "Deployment/default/db").await;
    for (name, needed) in [("first", "base"), ("second", "first"), ("third", "second")] {
        rig.create(name, json!({"dependsOn": [{"name": needed}]}))
            .await
            .failure("DependencyNotReady", "")
            .await;
    }
    crash(&rig.cluster, "db").await;
    let why = lockstep(&rig.cluster, "why third -o json").await.json();
    let steps =
        Vec::from_iter(why["steps"].as_array().unwrap().iter().map(|step| step["name"].as_str().unwrap()));
    assert_eq!(steps, ["third", "second", "first", "base", "db", "db-1"]);
    assert_eq!(
        why["cause"],
        "Pod/default/db-1: container main is waiting: CrashLoopBackOff (exit code 137, OOMKilled)"
    );
    assert_eq!(why["next"], "kubectl -n default logs db-1 -c main --previous");

    let tree = [
        "├─ ConfigMap/default/setting-8  Ready",
        "└─ Deployment/default/db  Progressing",
        "   └─ Pod/default/db-1  Failed",
    ];
    lockstep(&rig.cluster, "status base").await.says(0, &tree);

    let uid = rig.uid(&deployment("db")).await;
    let owners = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "db", "uid": uid, "controller": true}]);
    rig.cluster.patch("v1", "Pod", NS, "db-1", json!({"metadata": {"ownerReferences": owners}})).await;
    let origin = [
        "Owner:      Deployment/default/db",
        "Owner:      Kustomization/default/base",
        &rig.git.url(),
        "Path:     base",
    ];
    lockstep(&rig.cluster, "why po/db-1").await.says(0, &origin);
    let done = rig.deploy("done", json!({}), &[config_map("mine", "1")]).await.status().await;
    let applied = done["lastAppliedRevision"].as_str().unwrap();
    assert_ne!(applied, revision);
    lockstep(&rig.cluster, "why ConfigMap/default/mine")
        .await
        .says(0, &[applied, "GitRepository/default/repo"]);
    lockstep(&rig.cluster, "why namespaces/default").await.says(0, &["no Kustomization, RootSync"]);
}

async fn a_cycle_and_a_missing_dependency(rig: &Rig) {
    for (name, needed) in [("hen", "egg"), ("egg", "hen"), ("lonely", "nobody")] {
        rig.create(name, json!({"dependsOn": [{"name": needed}]}))
            .await
            .failure("DependencyNotReady", "")
            .await;
    }
    lockstep(&rig.cluster, "why hen").await.says(0, &["egg waits for Kustomization/default/hen in a cycle"]);
    rig.commit_folders(&[
        ("parent", &[kustomization("child", json!({"dependsOn": [{"name": "parent"}]})), deployment("slow")]),
        ("child", &[]),
    ])
    .await;
    let checks = json!([{"kind": "Deployment", "namespace": NS, "name": "slow"}]);
    rig.create("parent", json!({"healthChecks": checks})).await.condition_saying("Healthy", "slow").await;
    rig.app("child").failure("DependencyNotReady", "").await;
    lockstep(&rig.cluster, "why parent").await.says(0, &["Cause: Deployment/default/slow"]);
    lockstep(&rig.cluster, "why lonely").await.says(0, &["Kustomization/default/nobody: it does not exist"]);
}

async fn a_held_prune(rig: &Rig) {
    let precious = with(config_map("precious", "1"), annotation("lockstep.dev/prune", "confirm"));
    rig.deploy("holding", json!({}), &[precious]).await.update(&[deployment("rolling")]).await;
    let parts = [
        "Cause: Kustomization/default/holding holds the deletion of ConfigMap/default/precious",
        "lockstep approve holding",
    ];
    lockstep(&rig.cluster, "why holding").await.says(0, &parts);
}

async fn a_failed_helm_release(rig: &Rig) {
    install_helm_kinds(&rig.cluster).await;
    let from = json!({"kind": "HelmRepository", "name": "charts"});
    let repository = object(
        SOURCE_API,
        "HelmRepository",
        "charts",
        json!({"spec": {"url": "https://charts.example.com"}}),
    );
    let release = object(
        HELM_API,
        "HelmRelease",
        "shop",
        json!({"spec": {"chart": {"spec": {"chart": "shop", "sourceRef": from}}}}),
    );
    let chart = object(
        SOURCE_API,
        "HelmChart",
        "default-shop",
        json!({"spec": {"chart": "shop", "sourceRef": from}}),
    );
    rig.deploy("releases", json!({}), &[repository.clone(), release.clone()]).await;
    rig.cluster.apply(chart.clone()).await;
    let set = async |object: &Value, status, reason, message| {
        rig.patch_status(
            object,
            with(
                ready(status, reason, message),
                json!({"helmChart": (*object == release).then_some("default/default-shop")}),
            ),
        )
        .await
    };

    set(&repository, "False", "Failed", "failed to fetch the index: 401 Unauthorized").await;
    set(&chart, "False", "NoSourceArtifact", "no artifact available").await;
    set(&release, "False", "SourceNotReady", "HelmChart 'default/default-shop' is not ready").await;
    let parts = [
        "HelmChart/default/default-shop",
        "Cause: HelmRepository/default/charts: failed to fetch the index",
        "charts.example.com",
    ];
    lockstep(&rig.cluster, "why releases").await.says(0, &parts);

    set(&repository, "True", "Succeeded", "").await;
    set(&chart, "True", "Succeeded", "").await;
    set(&release, "False", "InstallFailed", "Helm install failed: \x1b[2Jcontext deadline exceeded").await;
    let why = lockstep(&rig.cluster, "why releases").await;
    why.says(
        0,
        &["Cause: HelmRelease/default/shop: Helm install failed: \\u{1b}[2Jcontext deadline exceeded"],
    );

    let labels = json!({"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": NS});
    rig.cluster.apply(with(deployment("cart"), json!({"metadata": {"labels": labels}}))).await;
    crash(&rig.cluster, "cart").await;
    lockstep(&rig.cluster, "why hr/shop")
        .await
        .says(0, &["(InstallFailed)", "context deadline exceeded", "Cause: Pod/default/cart-1"]);
    lockstep(&rig.cluster, "status releases")
        .await
        .says(0, &["└─ HelmRepository/default/charts", "└─ Pod/default/cart-1  Failed"]);
    lockstep(&rig.cluster, "why deploy/cart")
        .await
        .says(0, &["HelmRelease/default/shop", "Chart:    shop", "Path:     releases"]);
}

async fn an_unreachable_source(rig: &Rig) {
    let url = format!("http://user:hunter2@{}/fleet", lockstep::sandbox::free_address().unwrap());
    let source = rig
        .cluster
        .apply(object(SOURCE_API, "GitRepository", "away", json!({"spec": {"url": url, "interval": "1h"}})))
        .await;
    rig.live_when(&source, |live| condition(&live["status"], "Ready")["status"] == "False").await;
    rig.create("cut-off", json!({"sourceRef": {"name": "away"}})).await.failure("ArtifactFailed", "").await;
    let parts = [
        "Cause: GitRepository/default/away",
        "refused",
        "/fleet, then: lockstep reconcile GitRepository/away -n default",
    ];
    let why = lockstep(&rig.cluster, "why cut-off").await.says(0, &parts);
    assert!(!why.out.contains("hunter2"));
}

async fn a_root_sync(rig: &Rig) {
    const SYSTEM: &str = "config-management-system";
    rig.cluster.create_namespace(SYSTEM).await;
    let git = json!({"repo": "https://example.com/fleet", "dir": "prod", "auth": "none"});
    let sync = inside(
        SYSTEM,
        object("configsync.gke.io/v1beta1", "RootSync", "root-sync", json!({"spec": {"git": git}})),
    );
    rig.cluster.apply(sync.clone()).await;
    rig.patch_status(
        &sync,
        json!({"lastSyncedCommit": "abc123", "conditions": [{"type": "Syncing", "status": "False"}]}),
    )
    .await;
    let members = json!([{"group": "apps", "kind": "Deployment", "namespace": NS, "name": "cart"}]);
    rig.cluster
        .apply(inside(
            SYSTEM,
            object("kpt.dev/v1alpha1", "ResourceGroup", "root-sync", json!({"spec": {"resources": members}})),
        ))
        .await;
    lockstep(&rig.cluster, "status root-sync")
        .await
        .says(0, &["abc123", "prod", "Cause: Pod/default/cart-1"]);
    let hold = "Not deleted:\nNamespace/a: Lockstep runs there\n\
        To delete them, set annotation lockstep.dev/approve-prune to 0a1b";
    let conditions = json!([
        {"type": "Syncing", "status": "False"},
        {"type": "PruneHeld", "status": "True", "message": hold},
    ]);
    rig.patch_status(&sync, json!({"conditions": conditions})).await;
    lockstep(&rig.cluster, "approve root-sync --yes --timeout 0s").await.says(0, &["  Namespace/a\n"]);
    assert_eq!(
        rig.live(&sync).await.unwrap()["metadata"]["annotations"]["lockstep.dev/approve-prune"],
        "0a1b"
    );
    lockstep(&rig.cluster, "suspend root-sync").await.says(1, &["its kind has no field for that"]);
}

async fn what_may_not_be_read_is_not_taken_for_healthy_or_absent(rig: &Rig) {
    let calm = rig.cluster.apply(object(HELM_API, "HelmRelease", "calm", json!({"spec": {}}))).await;
    rig.patch_status(&calm, ready("True", "InstallSucceeded", "")).await;
    let groups = ["kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"];
    let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]}]);
    rig.cluster
        .apply(object("rbac.authorization.k8s.io/v1", "Role", "viewer", json!({"rules": rules})))
        .await;
    let [_, binding] = tenant(NS);
    rig.cluster.apply(with(binding, json!({"roleRef": {"kind": "Role", "name": "viewer"}}))).await;
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(rig.cluster.plane.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = "system:serviceaccount:default:tenant".into();
    let path = rig.cluster.plane.folder().join("viewer.kubeconfig");
    std::fs::write(&path, config.to_string()).unwrap();
    let as_viewer = async |line| run(command(&path, line), "").await;
    eventually("the role to take effect", async || !as_viewer("status -n default").await.out.is_empty())
        .await;
    as_viewer("status -n default").await.says(1, &["warning: cannot read gitrepositories", "holding"]);
    as_viewer("why hr/calm -n default").await.says(0, &["Cannot find the objects of", "forbidden"]);
    as_viewer("status").await.says(1, &["forbidden"]);
    as_viewer("why base -n default")
        .await
        .says(0, &["Cannot judge 10 of the objects", "cannot read GitRepository/default/repo"]);
}

async fn status_lists_them_all_and_follows_changes(rig: &Rig) {
    let (cluster, kubeconfig) = (&rig.cluster, rig.cluster.plane.kubeconfig());
    let table = lockstep(cluster, "status").await.says(0, &["RootSync", "HelmRelease", "GitRepository"]).out;
    let row = Vec::from_iter(table.lines().find(|row| row.contains(" holding ")).unwrap().split_whitespace());
    assert_eq!((row[3], row[4].len(), row[7]), ("Ready", "main@sha1:".len() + 8, "1"), "{table}");
    assert!(!table.contains('\x1b') && !table.contains("HelmChart  "), "{table}");
    for (no_colour, has_colour) in [("", true), ("1", false)] {
        let mut forced = command(&kubeconfig, "status");
        forced.envs([("CLICOLOR_FORCE", "1"), ("NO_COLOR", no_colour)]);
        assert_eq!(run(forced, "").await.out.contains("\x1b[31m"), has_colour);
    }
    let own = lockstep(cluster, "--context lockstep-sandbox -n config-management-system status -o json")
        .await
        .json();
    assert_eq!(own["units"].as_array().unwrap().len(), 1);
    lockstep(cluster, "status broken -o yaml").await.says(0, &["reason: BuildFailed"]);
    lockstep(cluster, "status --context other").await.says(1, &["other"]);
    lockstep(cluster, "why nothing -n default")
        .await
        .says(1, &["nothing was not found in namespace default"]);

    let log = cluster.plane.folder().join("watch.log");
    let watch = lockstep::sandbox::Process::spawn(command(&kubeconfig, "status --watch"), &log).unwrap();
    eventually("the table", async || watch.log().contains("holding")).await;
    cluster
        .apply(inside("config-management-system", kustomization("broken", json!({"suspend": true}))))
        .await;
    eventually("the new row", async || watch.log().contains("Suspended")).await;
    assert_eq!(watch.log().matches("root-sync").count(), 1);
    lockstep(cluster, "why broken")
        .await
        .says(1, &["Kustomization/config-management-system/broken, Kustomization/default/broken"]);
}
