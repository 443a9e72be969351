//! The real `flux` command against Lockstep, which the real source-controller feeds.

use std::path::{Path, PathBuf};
use std::process::Command;

use lockstep::sandbox::rolled_out_status;
use serde_json::{Value, json};

use super::{Bootstrapped, SYSTEM, peer, repository};
use crate::kustomization::rig::{API, SOURCE_API, config_map, inside, kustomization, object};
use crate::support::{Cluster, ControlPlaneOptions, Controller, GitServer, eventually};

struct Flux<'a> {
    program: PathBuf,
    cluster: &'a Cluster,
    folder: &'a Path,
}

impl Flux<'_> {
    /// Both output streams, as the error if it fails.
    fn try_run(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(&self.program);
        command.args(line.split(' ')).arg("--timeout=90s").current_dir(self.folder).env_clear();
        command.env("KUBECONFIG", self.cluster.plane.kubeconfig()).env("HOME", self.cluster.plane.folder());
        // `flux check` asks the internet for a newer release. Loopback bypasses a proxy, and this one is closed.
        command.env("HTTPS_PROXY", format!("http://{}", lockstep::sandbox::free_address().unwrap()));
        let output = command.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    fn says(&self, line: &str, wanted: &[&str]) {
        let text = self.try_run(line).unwrap_or_else(|text| panic!("flux {line}: {text}"));
        eprintln!("$ flux {line}\n{text}");
        assert!(wanted.iter().all(|part| text.contains(part)), "flux {line} should say {wanted:?}");
    }

    async fn checks(&self, namespace: &str, name: &str) {
        let deployment = self.cluster.get("apps/v1", "Deployment", namespace, name).await.unwrap();
        let status = rolled_out_status("Deployment", &deployment);
        self.cluster.patch_status("apps/v1", "Deployment", namespace, name, status).await;
        self.says(
            &format!("check -n {namespace}"),
            &["lockstep:0.1.0", "kustomizations.kustomize", "all checks passed"],
        );
        self.says(&format!("version -n {namespace}"), &["lockstep: 0.1.0"]);
    }

    /// Returns once nothing is left that could be finalized.
    async fn uninstalls(&self, namespace: &str) {
        self.says(&format!("uninstall --silent -n {namespace}"), &["uninstall finished"]);
        let crd = "kustomizations.kustomize.toolkit.fluxcd.io";
        self.cluster.wait_until_gone("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", crd).await;
        self.cluster.wait_until_gone("v1", "Namespace", "", namespace).await;
    }
}

#[tokio::test]
async fn the_flux_command_sees_steers_and_uninstalls_lockstep() {
    let (Some(program), source_controller @ Some(_)) =
        (peer("LOCKSTEP_TEST_FLUX"), peer("LOCKSTEP_TEST_SOURCE_CONTROLLER"))
    else {
        return;
    };
    let Some(site) = Bootstrapped::start(source_controller).await else { return };
    let (cluster, folder) = (&site.cluster, &site.git.work_tree());
    repository::commit_the_swap(&site.git);
    cluster.kubectl(&[
        "apply",
        "--server-side",
        "--field-manager=flux",
        "-k",
        folder.join("cluster/flux-system").to_str().unwrap(),
    ]);
    let mut lockstep = site.start_lockstep().await;
    site.fetch().await;
    site.until_synced().await;
    let flux = Flux { program, cluster, folder };

    site.release_a_change().await;
    let commit = site.git.commit(&[]);
    let applied = format!("applied revision main@sha1:{commit}");
    flux.says("reconcile kustomization infrastructure --with-source", &[&applied]);
    site.until_synced().await;
    flux.says("reconcile kustomization shop", &[&applied]);
    flux.says(
        "get kustomizations",
        &["shop", "tenant", &format!("Applied revision: main@sha1:{}", &commit[..8])],
    );
    flux.says("suspend kustomization shop", &["suspended"]);
    assert!(flux.try_run("reconcile kustomization shop").unwrap_err().contains("suspended"));
    flux.says("resume kustomization shop", &[&applied]);
    flux.says(
        "tree kustomization flux-system",
        &["Kustomization/flux-system/shop", "Deployment/shop/web", "ClusterRole/shop:reader"],
    );
    flux.says("trace -n shop deployment web", &["Managed by Flux", "./shop/production", &commit]);
    eventually("the events", async || {
        flux.try_run("events --for Kustomization/tenant").is_ok_and(|it| it.contains("deleted"))
    })
    .await;
    flux.says(
        "events --for Kustomization/tenant",
        &["ConfigMap/tenant/our-added created", "ReconciliationSucceeded"],
    );
    flux.checks(SYSTEM, "kustomize-controller").await;

    let diff = |name: &str, path: &str| {
        flux.try_run(&format!("diff kustomization {name} --path {path} --progress-bar=false"))
    };
    for (name, path) in [
        (SYSTEM, "cluster"),
        ("infrastructure", "infrastructure"),
        ("shop", "shop/production"),
        ("secrets", "secrets"),
        ("tenant", "tenant"),
    ] {
        assert_eq!(diff(name, path), Ok(String::new()), "{name}");
    }
    std::fs::write(folder.join("shop/production/index.html"), "Not committed").unwrap();
    assert!(diff("shop", "shop/production").unwrap_err().contains("Deployment/shop/web drifted"));

    let mut workloads = site.managed_objects().await;
    workloads.retain(|id, _| !id.contains("flux"));
    assert!(workloads.len() > 20);
    flux.uninstalls(SYSTEM).await;
    for (id, before) in workloads {
        let text = |pointer| before.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let after = cluster
            .get(text("/apiVersion"), text("/kind"), text("/metadata/namespace"), text("/metadata/name"))
            .await;
        assert_eq!(after.as_ref(), Some(&before), "{id}");
    }
    assert!(lockstep.process.exit_status().is_none());
}

#[tokio::test]
async fn the_flux_command_finds_and_uninstalls_a_standalone_installation() {
    const OWN: &str = "lockstep-system";
    let Some(program) = peer("LOCKSTEP_TEST_FLUX") else { return };
    let options = ControlPlaneOptions { controller_manager: true, ..ControlPlaneOptions::default() };
    let (cluster, git) = (Cluster::start_without_crds(options).await, GitServer::start());
    crate::install::install(&cluster, &[]);
    let _controller = Controller::start(
        &cluster,
        &["--controllers=kustomization,git-repository", "--runtime-namespace", OWN],
    );
    git.commit(&[("app/a.yaml", Some(&config_map("workload", "1").to_string()))]);
    let source = json!({"spec": {"url": git.url(), "interval": "1h", "ref": {"branch": "main"}}});
    for object in [object(SOURCE_API, "GitRepository", "repo", source), kustomization("app", json!({}))] {
        cluster.apply(inside(OWN, object)).await;
    }
    cluster
        .wait_for(API, "Kustomization", OWN, "app", |app| app["status"]["lastAppliedRevision"].is_string())
        .await;
    let flux = Flux { program, cluster: &cluster, folder: &git.work_tree() };
    flux.checks(OWN, "lockstep").await;
    flux.uninstalls(OWN).await;
    assert!(cluster.get("v1", "ConfigMap", "default", "workload").await.is_some());
}
