//! The dashboard, over HTTP and in Chromium.

use std::process::Command;

use lockstep::sandbox::{Audit, Process, find_program};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::why::{crash, ready};
use super::{command, run};
use crate::kustomization::rig::*;
use crate::support::{Cluster, ControlPlaneOptions, eventually};

/// Few kinds allow such a name.
const HOSTILE_NAME: &str = "<img src=x onerror=document.body.append('pwn'+'ed')>";
const HOSTILE_MESSAGE: &str =
    "</div><script>document.body.append('pwn'+'ed')</script><a href=\"javascript:1\">&amp;";

/// The document once its scripts have run, if Chromium is installed.
async fn rendered(url: &str) -> Option<String> {
    let Ok(chromium) = find_program("chromium") else {
        eprintln!("skipped: chromium is not on PATH");
        return None;
    };
    let (profile, mut command) = (tempfile::tempdir().unwrap(), Command::new(chromium));
    command
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update", "--virtual-time-budget=2500"])
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(["--dump-dom", url]);
    Some(run(command, "").await.says(0, &[]).out)
}

#[tokio::test]
async fn the_page_is_read_only_live_local_and_shows_hostile_text_as_text() {
    let cluster =
        Cluster::start_with(ControlPlaneOptions { audit: Audit::Settled, controller_manager: false }).await;
    let set =
        async |name: &str, status: Value| cluster.patch_status(API, "Kustomization", NS, name, status).await;
    cluster.apply(kustomization("base", json!({}))).await;
    cluster.apply(kustomization("app", json!({"dependsOn": [{"name": "base"}]}))).await;
    cluster
        .apply(cluster_object("rbac.authorization.k8s.io/v1", "ClusterRole", HOSTILE_NAME, json!({})))
        .await;
    cluster.apply(deployment("db")).await;
    crash(&cluster, "db").await;
    let about = json!({"kind": "Kustomization", "namespace": NS, "name": "base"});
    let event =
        json!({"involvedObject": about, "type": "Warning", "reason": "Hostile", "message": HOSTILE_MESSAGE});
    cluster.apply(object("v1", "Event", "base.1", event)).await;

    let (mut audit, log) = (cluster.plane.audit_log().unwrap(), cluster.plane.folder().join("dashboard.log"));
    let server = Process::spawn(command(&cluster.plane.controller_kubeconfig(), "dashboard"), &log).unwrap();
    let address =
        async || server.log().strip_suffix('\n')?.strip_prefix("The dashboard is at ").map(String::from);
    let url = eventually("the address", address).await;
    assert!(url.starts_with("http://127.0.0.1:"));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let status = async |method, path: &str, host: &str| {
        client.request(method, format!("{url}{path}")).header("host", host).send().await.unwrap().status()
    };
    for path in ["", "api/overview"] {
        for host in
            ["example.com", "127.0.0.1.example.com", "localhost.example.com:80", "example.com@localhost", ""]
        {
            assert_eq!(status(Method::GET, path, host).await, StatusCode::FORBIDDEN, "{host}");
        }
        assert_eq!(status(Method::GET, path, "localhost:9000").await, StatusCode::OK);
        assert_eq!(status(Method::POST, path, "localhost").await, StatusCode::METHOD_NOT_ALLOWED);
    }
    let other_kind = "api/unit?group=apps&kind=Deployment&namespace=default&name=db";
    assert_eq!(status(Method::GET, other_kind, "localhost").await, StatusCode::NOT_FOUND);

    let ids = [
        format!("_{HOSTILE_NAME}_rbac.authorization.k8s.io_ClusterRole"),
        "default_db_apps_Deployment".into(),
    ];
    let inventory = json!({"inventory": {"entries": ids.map(|id| json!({"id": id, "v": "v1"}))}});
    set("base", with(ready("False", "HealthCheckFailed", HOSTILE_MESSAGE), inventory)).await;
    set("app", ready("False", "DependencyNotReady", "dependency 'default/base' is not ready")).await;
    let overview =
        async || client.get(format!("{url}api/overview")).send().await.unwrap().text().await.unwrap();
    eventually("the change to show", async || overview().await.contains("Blocked")).await;
    let lists = |requests: Vec<lockstep::sandbox::AuditedRequest>| {
        assert!(requests.iter().all(|it| ["get", "list", "watch"].contains(&&*it.verb)));
        requests.iter().filter(|it| it.verb == "list").count()
    };
    // A watch may still be starting, with a list of its own.
    eventually("an overview that costs no list", async || {
        lists(audit.take().unwrap());
        overview().await;
        lists(audit.take().unwrap()) == 0
    })
    .await;

    let Some(page) = rendered(&format!("{url}#kustomize.toolkit.fluxcd.io/Kustomization/default/base")).await
    else {
        return;
    };
    let as_text = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let graph = [
        r#"class="card Failed applier""#,
        r#"class="card Blocked applier""#,
        r#"class="chosen trouble Failed""#,
    ];
    let panel = [&as_text(HOSTILE_NAME), &as_text(HOSTILE_MESSAGE), "CrashLoopBackOff", "--previous"];
    for part in graph.into_iter().chain(panel) {
        assert!(page.contains(part), "{part} is not in {page}");
    }
    assert!(
        !page.contains("pwned") && page.matches("<script").count() == 1 && page.matches("<img").count() == 1,
        "{page}"
    );
    lists(audit.take().unwrap());
}
