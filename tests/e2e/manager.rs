//! The process around the controllers, and the harness with a controller of the test's own.

use std::process::Command;
use std::sync::Arc;

use lockstep::api::git_repository::GitRepository;
use lockstep::manager::{self, Claim, Error, Manager, Next, Pass, Settings};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::kustomization::rig::{
    NS, Rig, SOURCE_API, annotation, condition, config_map, kustomization, object, with,
};
use crate::support::{Cluster, ControlPlaneOptions, Controller, LOCKSTEP, eventually};

async fn status_of(url: String) -> Option<u16> {
    reqwest::get(url).await.ok().map(|answer| answer.status().as_u16())
}

#[tokio::test]
async fn it_is_ready_once_the_server_answers_starts_with_its_crd_and_stops_on_sigterm() {
    let mut cluster = Cluster::start_without_crds(ControlPlaneOptions::default()).await;
    cluster.plane.stop_api_server();
    let mut controller = Controller::start(&cluster, &["--log-encoding=console"]);
    let probe = |path: &str| status_of(format!("http://{}/{path}", controller.health_address));
    eventually("liveness", async || probe("healthz").await == Some(200)).await;
    assert_eq!(probe("readyz").await, Some(503));
    cluster.plane.restart_api_server().await.unwrap();
    eventually("readiness", async || probe("readyz").await == Some(200)).await;
    assert_eq!(status_of(format!("http://{}/debug/pprof/", controller.metrics_address)).await, Some(404));

    controller.wait_for_log("Waiting for the CRD").await;
    cluster.install_crds().await;
    let created = cluster.apply(kustomization("app", json!({}))).await;
    let api = created["apiVersion"].as_str().unwrap();
    cluster
        .wait_for(api, "Kustomization", NS, "app", |app| {
            condition(&app["status"], "Ready")["reason"] == "ArtifactFailed"
        })
        .await;
    assert!(controller.terminate().await.success());
    assert!(controller.log().lines().all(|line| !line.starts_with('{')));
}

#[test]
fn flags_alone_mean_run_and_one_that_cannot_be_honoured_is_refused_by_name() {
    for (flags, name) in [
        ("--enable-pprof", "--enable-pprof"),
        ("--feature-gates=Other=true", "Other"),
        ("--watch-label-selector=a=*", "--watch-label-selector"),
        ("--watch-all-namespaces=false --runtime-namespace=", "RUNTIME_NAMESPACE"),
        ("--enable-leader-election --leader-election-lease-duration=30s", "--leader-election-renew-deadline"),
    ] {
        let mut command = Command::new(LOCKSTEP);
        let output = command.arg("--kubeconfig=/nonexistent").args(flags.split(' ')).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && complaint.contains(name), "{complaint}");
    }
}

#[tokio::test]
async fn it_runs_on_every_flag_of_kustomize_controller_and_serves_the_series_of_its_dashboards() {
    let flags = "--log-level=debug --log-level info --log-encoding=json --concurrent 4 --concurrent-ssa=4 \
        --requeue-dependency=5s --http-retry=9 --min-retry-delay=750ms --max-retry-delay=15m \
        --interval-jitter-percentage=5 --kube-api-qps -1 --kube-api-burst=300 --watch-all-namespaces \
        --watch-label-selector= --watch-configs-label-selector=owner!=helm --no-cross-namespace-refs=true \
        --no-remote-bases=True --insecure-kubeconfig-exec=false --insecure-kubeconfig-tls=0 \
        --default-service-account= --default-decryption-service-account= --default-kubeconfig-service-account= \
        --sops-age-secret= --sops-vault-configmap= --token-cache-max-size=0 --token-cache-max-duration=1h \
        --override-manager=helm --override-manager=argo --custom-apply-stage-kinds=ServiceAccount \
        --enable-leader-election --leader-election-release-on-cancel=true --leader-election-lease-duration=35s \
        --leader-election-renew-deadline=30s --leader-election-retry-period=5s --health-addr=0 \
        --feature-gates=CacheSecretsAndConfigMaps=true,DisableStatusPollerCache=false \
        --feature-gates=CancelHealthCheckOnNewRevision=true";
    let rig = Rig::start_with(&Vec::from_iter(flags.split(' ')), false).await;
    rig.deploy("app", json!({}), &[config_map("a", "1"), config_map("b", "1")]).await;
    assert_eq!(status_of(format!("http://{}/healthz", rig.controller.health_address)).await, None);
    for series in [
        r#"gotk_reconcile_duration_seconds_sum{kind="Kustomization",name="app",namespace="default"}"#,
        r#"controller_runtime_reconcile_total{controller="kustomization",result="requeue_after"}"#,
        r#"controller_runtime_reconcile_time_seconds_count{controller="gitrepository"}"#,
        r#"controller_runtime_max_concurrent_reconciles{controller="kustomization"}"#,
        r#"workqueue_work_duration_seconds_count{controller="kustomization",name="kustomization"}"#,
        r#"rest_client_requests_total{code="200",method="PATCH"}"#,
        r#"lockstep_request_duration_seconds_count{method="PATCH"}"#,
        r#"lockstep_watches{kind="ConfigMap",state="up"}"#,
        r#"lockstep_cached_objects{kind="ConfigMap"}"#,
        "process_cpu_seconds_total",
        "process_resident_memory_bytes",
    ] {
        eventually(series, async || {
            let text = rig.metrics().await;
            let value = text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse::<f64>().ok());
            value.filter(|value| *value > 0.0)
        })
        .await;
    }
    assert!(rig.metrics().await.contains("workqueue_longest_running_processor_seconds{"));
}

#[tokio::test]
async fn removing_the_finalizer_and_then_deleting_leaves_the_objects() {
    let rig = Rig::start().await;
    let app = rig.deploy("app", json!({}), &[config_map("kept", "1")]).await;
    let remove_finalizer = async |times| {
        app.patch(json!({"metadata": {"finalizers": null}})).await;
        eventually("the pause", async || {
            rig.controller.log().matches("removed the finalizer").count() >= times
        })
        .await;
    };
    remove_finalizer(1).await;
    app.reconcile().await;
    let guarded = rig.live(&kustomization("app", json!({}))).await.unwrap();
    assert_eq!(guarded["metadata"]["finalizers"], json!(["finalizers.fluxcd.io"]));

    remove_finalizer(rig.controller.log().matches("removed the finalizer").count() + 1).await;
    app.delete().await;
    assert!(!app.exists().await && rig.is_intact(&config_map("kept", "1")).await);
}

const CLAIM: &str = "example.com/operator";
const FINALIZER: &str = "example.com/finalizer";

/// Records its steps, and fails or panics when an annotation says so.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<String>>>);

impl Recorder {
    fn step(&self, step: &str, pass: &Pass<GitRepository>) -> Result<Next, Error> {
        assert_eq!(
            (pass.annotation(CLAIM), &pass.metadata().finalizers[..]),
            (Some("us"), &[FINALIZER.to_owned()][..])
        );
        self.0.lock().push(format!("{step} {}", pass.key().name));
        match pass.annotation("behaviour") {
            Some("fail") => Err(Error::Failed("as asked".into())),
            Some("panic") => panic!("as asked"),
            _ => Ok(Next::Done),
        }
    }

    async fn until_seen(&self, step: &str, times: usize) {
        eventually(step, async || self.0.lock().iter().filter(|seen| *seen == step).count() >= times).await;
    }
}

impl manager::Controller for Recorder {
    type Resource = GitRepository;
    type Memory = ();

    fn settings(&self) -> Settings {
        Settings {
            name: "recorder",
            component: "recorder",
            field_manager: "recorder",
            finalizer: Some(FINALIZER),
            claim: Some(Claim { annotation: CLAIM, operator: "us".into() }),
            trigger_annotations: &["behaviour"],
            workers: 1,
        }
    }

    async fn reconcile(&self, pass: &mut Pass<GitRepository>, (): &mut ()) -> Result<Next, Error> {
        self.step("reconcile", pass)
    }

    async fn finalize(&self, pass: &mut Pass<GitRepository>, (): &mut ()) -> Result<Next, Error> {
        self.step("finalize", pass)
    }
}

#[tokio::test]
async fn the_harness_claims_retries_and_finalizes_and_leaves_foreign_objects_alone() {
    let cluster = Cluster::start().await;
    let new_manager = |shutdown| {
        Manager::new(
            lockstep::cluster::Cluster::new(cluster.objects().client()),
            Default::default(),
            shutdown,
        )
    };
    let (recorder, shutdown) = (Recorder::default(), CancellationToken::new());
    let mut doomed = new_manager(shutdown.clone());
    for controller in [Ok(recorder.clone()), Err("no port"), Ok(recorder.clone())] {
        doomed.register(controller);
    }
    let errors = doomed.run().await.unwrap_err().to_string();
    assert!(errors.contains("no port") && errors.contains("already has a controller"), "{errors}");

    let mut manager = new_manager(shutdown.clone());
    manager.register(Ok::<_, &str>(recorder.clone()));
    let running = tokio::spawn(manager.run());
    let source = |name, metadata| {
        with(
            object(
                SOURCE_API,
                "GitRepository",
                name,
                json!({"spec": {"url": "http://localhost", "interval": "1h"}}),
            ),
            metadata,
        )
    };
    cluster
        .apply(source(
            "foreign",
            json!({"metadata": {"annotations": {CLAIM: "them"}, "finalizers": [FINALIZER]}}),
        ))
        .await;
    cluster.delete(SOURCE_API, "GitRepository", NS, "foreign").await;
    cluster.apply(source("ours", annotation("behaviour", "panic"))).await;
    recorder.until_seen("reconcile ours", 2).await;
    cluster.patch(SOURCE_API, "GitRepository", NS, "ours", annotation("behaviour", "fail")).await;
    cluster
        .wait_for(SOURCE_API, "GitRepository", NS, "ours", |o| {
            condition(&o["status"], "Ready")["reason"] == "Failed"
        })
        .await;
    cluster.delete(SOURCE_API, "GitRepository", NS, "ours").await;
    recorder.until_seen("finalize ours", 1).await;
    cluster.patch(SOURCE_API, "GitRepository", NS, "ours", annotation("behaviour", "succeed")).await;
    cluster.wait_until_gone(SOURCE_API, "GitRepository", NS, "ours").await;

    shutdown.cancel();
    running.await.unwrap().unwrap();
    assert!(recorder.0.lock().iter().all(|step| !step.contains("foreign")));
    assert!(cluster.get(SOURCE_API, "GitRepository", NS, "foreign").await.is_some());
    assert!(cluster.list("v1", "Event", NS).await.iter().any(|event| event["reason"] == "Overlap"));
}
