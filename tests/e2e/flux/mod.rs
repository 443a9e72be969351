//! Lockstep among the real programs of Flux. A test runs when it is given the paths of those it needs.

mod cli;
mod git_sources;
mod oci;
mod report;
mod repository;
mod swap;

use std::path::PathBuf;
use std::process::Command;

use lockstep::sandbox::{Audit, Process, free_address, rolled_out_status};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::install::manager_container;
use crate::kustomization::rig::{API, REQUESTED_AT, SOURCE_API, annotation, condition};
use crate::support::{Cluster, ControlPlaneOptions, GitServer, LOCKSTEP, eventually, shared_path};

const SYSTEM: &str = "flux-system";

pub fn peer(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        eprintln!("skipped: {variable} is not set");
    }
    path
}

/// A controller with `flux-system` as its namespace, listening on loopback.
struct Pod {
    process: Process,
    _scratch: TempDir,
}

impl Pod {
    async fn start(cluster: &Cluster, mut command: Command) -> Self {
        let (scratch, health) = (tempfile::tempdir().unwrap(), free_address().unwrap());
        command
            .args([format!("--metrics-addr={}", free_address().unwrap()), format!("--health-addr={health}")]);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("KUBECONFIG", cluster.plane.controller_kubeconfig()).env("RUNTIME_NAMESPACE", SYSTEM);
        command.env("TMPDIR", scratch.path()).env("HOME", scratch.path());
        let process = Process::spawn(command, &scratch.path().join("log")).unwrap();
        let pod = Self { process, _scratch: scratch };
        let ready = async || reqwest::get(format!("http://{health}/readyz")).await?.error_for_status();
        eventually("the Pod to be ready", ready).await;
        pod
    }

    async fn stop(mut self) {
        self.process.signal(rustix::process::Signal::TERM);
        eventually("the Pod to stop", async || self.process.exit_status()).await;
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- end of a controller's log ---\n{}", self.process.log_tail(15));
        }
    }
}

/// A cluster as `flux bootstrap` leaves it, with no kustomize-controller running yet.
struct Bootstrapped {
    _source_controller: Pod,
    cluster: Cluster,
    git: GitServer,
}

impl Bootstrapped {
    /// Without Flux's source-controller, ours stands in.
    async fn start(source_controller: Option<PathBuf>) -> Option<Self> {
        let crds = shared_path("upstream-crds/flux")?;
        let options = ControlPlaneOptions { audit: Audit::Off, controller_manager: true };
        let (cluster, git) = (Cluster::start_without_crds(options).await, GitServer::start());
        repository::bootstrap(&cluster, &git, &crds).await;
        let mut command =
            Command::new(source_controller.as_ref().map_or(LOCKSTEP.as_ref(), PathBuf::as_path));
        command.args(source_controller.is_none().then_some("--controllers=git-repository"));
        let (address, folder) = (free_address().unwrap(), cluster.plane.folder().join("artifacts"));
        std::fs::create_dir(&folder).unwrap();
        command.args([format!("--storage-addr={address}"), format!("--storage-adv-addr={address}")]);
        command.arg("--storage-path").arg(folder);
        Some(Self { _source_controller: Pod::start(&cluster, command).await, cluster, git })
    }

    /// Waits until the Deployment names this image, and returns its arguments.
    async fn arguments_for(&self, image: &str) -> Vec<String> {
        let has_image = |deployment: &Value| manager_container(deployment)["image"] == image;
        let deployment =
            self.cluster.wait_for("apps/v1", "Deployment", SYSTEM, "kustomize-controller", has_image).await;
        serde_json::from_value(manager_container(&deployment)["args"].clone()).unwrap()
    }

    async fn start_lockstep(&self) -> Pod {
        let mut command = Command::new(LOCKSTEP);
        command.args(self.arguments_for(repository::LOCKSTEP_IMAGE).await);
        Pod::start(&self.cluster, command).await
    }

    async fn kustomizations(&self) -> Vec<Value> {
        self.cluster.list(API, "Kustomization", "").await
    }

    async fn fetch(&self) {
        let request = annotation(REQUESTED_AT, &fastrand::u64(..).to_string());
        self.cluster.patch(SOURCE_API, "GitRepository", SYSTEM, SYSTEM, request).await;
    }

    /// Waits until every Kustomization is Ready at the last commit.
    async fn until_synced(&self) {
        let revision = format!("main@sha1:{}", self.git.git(&["rev-parse", "HEAD"]));
        let is_synced = |status: &Value| {
            status["lastAppliedRevision"] == revision && condition(status, "Ready")["status"] == "True"
        };
        eventually("every Kustomization to be Ready", async || {
            let all = self.kustomizations().await;
            let behind = all.iter().filter(|it| !is_synced(&it["status"]));
            let behind = Vec::from_iter(
                behind.map(|it| json!([it["metadata"]["name"], it["status"]["conditions"]]).to_string()),
            );
            if behind.is_empty() && all.len() == repository::KUSTOMIZATIONS { Ok(()) } else { Err(behind) }
        })
        .await;
    }

    /// Commits a change, rolls it out as kubelets would, and waits until no delete is put off.
    async fn release_a_change(&self) {
        repository::commit_a_change(&self.git);
        self.fetch().await;
        self.until_synced().await;
        for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
            for workload in self.cluster.list("apps/v1", kind, "shop").await {
                let name = workload["metadata"]["name"].as_str().unwrap();
                self.cluster
                    .patch_status("apps/v1", kind, "shop", name, rolled_out_status(kind, &workload))
                    .await;
            }
        }
        let column = |name: &str| format!(r#"{name}:.status.conditions[?(@.type=="{name}")].status"#);
        let columns = format!("custom-columns={},{}", column("PruneHeld"), column("PruneWaiting"));
        let list = ["get", "kustomizations.kustomize.toolkit.fluxcd.io", "--all-namespaces", "-o", &columns];
        eventually("the deletes to settle", async || !self.cluster.kubectl(&list).contains("True")).await;
    }

    /// Every object in an inventory, by its id.
    async fn managed_objects(&self) -> std::collections::BTreeMap<String, Value> {
        let mut objects = std::collections::BTreeMap::new();
        for owner in self.kustomizations().await {
            for entry in owner["status"]["inventory"]["entries"].as_array().unwrap() {
                let (id, version) = (entry["id"].as_str().unwrap(), entry["v"].as_str().unwrap());
                let parsed = lockstep::manifest::ObjectId::from_inventory_id(id).unwrap();
                let api_version = format!("{}/{version}", parsed.group);
                let live = self.cluster.get(
                    api_version.trim_start_matches('/'),
                    &parsed.kind,
                    &parsed.namespace,
                    &parsed.name,
                );
                objects.insert(id.to_owned(), live.await.unwrap_or_else(|| panic!("{id} is missing")));
            }
        }
        objects
    }
}
