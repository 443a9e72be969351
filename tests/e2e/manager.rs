//! The process around the controllers, and the harness with a controller of the test's own.

use std::process::Command;
use std::sync::Arc;

use lockstep::api::git_repository::GitRepository;
use lockstep::manager::{self, Claim, Error, Manager, Next, Pass, Settings};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::kustomization::rig::{NS, SOURCE_API, annotation, condition, kustomization, object, with};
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
fn flags_alone_mean_run_and_one_that_is_not_implemented_is_refused_by_name() {
    for (flag, name) in
        [("--enable-leader-election", "--enable-leader-election"), ("--feature-gates=Other=true", "Other")]
    {
        let output = Command::new(LOCKSTEP).args(["--log-level=info", flag]).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && complaint.contains(name), "{complaint}");
    }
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
