//! `config/` on a real API server.

use std::fs;

use lockstep::kustomize::{self, Options};
use lockstep::manifest::MemoryTree;
use lockstep::sandbox::Audit;
use serde_json::{Value, json};

use crate::support::{Cluster, ControlPlaneOptions, Controller, eventually, repository_path};

const NAMESPACE: &str = "lockstep-system";

fn build_config() -> Vec<Value> {
    let files = fs::read_dir(repository_path("config")).unwrap().map(Result::unwrap);
    let tree: MemoryTree =
        files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())).collect();
    let resources = kustomize::build(&tree, "", &Options::default()).unwrap();
    resources.iter().map(|resource| resource.to_value().unwrap()).collect()
}

fn pod_template(objects: &[Value]) -> &Value {
    &objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"]
}

#[tokio::test]
async fn the_server_accepts_the_installation_and_admits_its_pod_as_restricted() {
    let cluster =
        Cluster::start_without_crds(ControlPlaneOptions { audit: Audit::Off, controller_manager: false })
            .await;
    let objects = build_config();
    for object in &objects {
        cluster.apply(object.clone()).await;
    }
    let account = format!("--as=system:serviceaccount:{NAMESPACE}:lockstep");
    assert_eq!(cluster.kubectl(&["auth", "can-i", "*", "*", "--all-namespaces", &account]), "yes\n");

    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "lockstep", "namespace": NAMESPACE}});
    pod["spec"] = pod_template(&objects)["spec"].clone();
    let mut as_root = pod.clone();
    as_root["spec"]["securityContext"]["runAsNonRoot"] = false.into();
    let refusal = cluster.objects().apply(&as_root).await.unwrap_err().to_string();
    assert!(refusal.contains("PodSecurity"), "{refusal}");
    let admitted = cluster.apply(pod).await;
    assert_eq!(admitted["spec"]["containers"][0]["image"], concat!("lockstep:", env!("CARGO_PKG_VERSION")));
}

#[tokio::test]
async fn the_binary_takes_the_arguments_of_the_deployment_and_answers_its_probes() {
    let objects = build_config();
    let container = &pod_template(&objects)["spec"]["containers"][0];
    let expand = |argument: &Value| argument.as_str().unwrap().replace("$(RUNTIME_NAMESPACE)", NAMESPACE);
    let arguments: Vec<_> = container["args"].as_array().unwrap().iter().map(expand).collect();
    assert_eq!(arguments[0], "run");

    let cluster = Cluster::start().await;
    let controller = Controller::start_with(&cluster, |command| {
        command.args(&arguments[1..]).env("RUNTIME_NAMESPACE", NAMESPACE)
    });
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for probe in ["livenessProbe", "readinessProbe"] {
        let path = container[probe]["httpGet"]["path"].as_str().unwrap();
        let url = format!("http://{}{path}", controller.health_address);
        eventually(probe, async || client.get(&url).send().await?.error_for_status()).await;
    }
}
