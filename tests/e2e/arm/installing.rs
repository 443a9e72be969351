//! The CRDs, `config/arm` and the example.

use std::process::Command;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lockstep::api::crds;
use lockstep::manifest::yaml::{self, Dialect, Limits};
use lockstep::sandbox::find_program;
use serde_json::{Value, json};

use super::fake::{ACCOUNT_KEY, Azure, Style};
use super::rig::{self, Rig, aim_at, cluster_with_crds, with};
use crate::kustomization::rig as flux;
use crate::support::{Controller, Fault, LOCKSTEP, Proxy, eventually, repository_path};

fn lockstep(arguments: &[&str]) -> Vec<u8> {
    let output = Command::new(LOCKSTEP).args(arguments).current_dir(repository_path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn parse(text: &[u8]) -> Vec<Value> {
    yaml::to_values(text, Dialect::Resource, Limits::default()).unwrap()
}

pub fn build(folder: &str) -> Vec<Value> {
    parse(&lockstep(&["build", folder]))
}

fn read(path: &str) -> String {
    std::fs::read_to_string(repository_path(path)).unwrap()
}

#[test]
fn the_crds_are_stored_as_printed_and_come_with_nothing_else() {
    let names = ["armresources.arm.lockstep.dev", "resourcegroups.resources.azure.com"];
    let stored = names.map(|name| read(&format!("crds/arm/{name}.yaml"))).join("---\n");
    let is_fresh = lockstep(&["crds", "--arm"]) == stored.as_bytes();
    assert!(is_fresh, "crds/arm is stale. Refresh it with: cargo run -- crds --arm --output crds/arm");
    let others = [&["crds"][..], &["install"], &["install", "arm"]].map(|it| parse(&lockstep(it))).concat();
    assert!(others.iter().all(|object| names.iter().all(|name| object["metadata"]["name"] != *name)));
}

#[tokio::test]
async fn another_operators_crd_is_not_replaced_and_its_objects_are_left_alone() {
    let mut definitions = crds::of_arm();
    let status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";
    definitions[1].pointer_mut(status).unwrap().as_object_mut().unwrap().remove("managedId");
    let mut rig = Rig::on(Arc::new(cluster_with_crds(definitions).await)).await;
    for arguments in [&["apply", "-f", "crds"][..], &["apply", "--server-side", "-f", "crds/arm"]] {
        let mut kubectl = Command::new(find_program("kubectl").unwrap());
        let kubectl = kubectl.args(arguments).env("KUBECONFIG", rig.cluster.plane.kubeconfig());
        let output =
            kubectl.env("KUBECACHEDIR", rig.cluster.plane.folder()).current_dir(repository_path("")).output();
        let complaint = String::from_utf8(output.unwrap().stderr).unwrap();
        assert_eq!(complaint.contains("conflict"), arguments.contains(&"crds/arm"), "{complaint}");
    }
    let theirs = rig.apply(rig::group("g")).await;
    rig.restart();
    rig.deploy(rig::account("a")).await;
    let log = rig.controller();
    eventually("a warning", async || log.log().contains("has no status.managedId")).await;
    assert_eq!(rig.get(&theirs).await.unwrap(), theirs);

    // Rights that do not reach the CRD leave only the stored status to tell.
    let proxy = Proxy::start(&rig.cluster.plane).await;
    proxy.set_rule(|request| (request.resource == "customresourcedefinitions").then_some(Fault::Refuse(403)));
    rig.environment.push(("KUBECONFIG", proxy.kubeconfig().display().to_string()));
    rig.restart();
    rig::assert_mentions(rig::ready(&rig.until(&theirs, "Failed").await), "status.managedId");
    assert!(rig.writes().iter().all(|write| write == "PUT a"));
}

/// The controller has only the rights, and runs with the arguments, that `config/arm` gives it.
#[tokio::test]
async fn the_example_waits_for_the_group_the_account_and_its_key_and_prunes_them() {
    let (flux, azure) = (flux::Rig::start().await, Azure::start().await);
    let cluster = &flux.cluster;
    cluster.objects().install_crds(crds::of_arm().iter().map(Value::to_string)).await.unwrap();
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "arm", "namespace": "lockstep-arm"}});
    let installation = [parse(&lockstep(&["install", "arm"])), build("config/arm-webhooks")].concat();
    for object in installation.into_iter().filter(|it| it["apiVersion"] != "cert-manager.io/v1") {
        if object["kind"] == "Deployment" {
            pod["spec"] = object["spec"]["template"]["spec"].clone();
        }
        // They would call a Service that has no Pod.
        if !object["webhooks"].is_array() {
            cluster.apply(object).await;
        }
    }
    let arguments: Vec<String> =
        serde_json::from_value(cluster.apply(pod).await["spec"]["containers"][0]["args"].take()).unwrap();
    let mut kubeconfig: Value =
        serde_json::from_slice(&std::fs::read(cluster.plane.controller_kubeconfig()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["as"] = "system:serviceaccount:lockstep-arm:lockstep".into();
    kubeconfig["contexts"][0]["context"]["namespace"] = "lockstep-arm".into();
    let path = cluster.plane.folder().join("arm.kubeconfig");
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    let mut controller = Controller::start_with(cluster, |command| {
        aim_at(&azure, command).args(&arguments[1..]).env("KUBECONFIG", &path)
    });

    const ACCOUNT: &str = "lockstepexampleuploads";
    azure.state().slow.insert(ACCOUNT.into(), Style::Location);
    let files = ["kustomization", "group", "account"].map(|name| format!("azure/storage/{name}.yaml"));
    let texts = files.clone().map(|file| read(&format!("examples/{file}")));
    let revision = flux
        .commit(&Vec::from_iter(files.iter().zip(&texts).map(|(file, text)| (&**file, Some(&**text)))))
        .await;
    let here = json!({"metadata": {"namespace": flux::NS}, "spec": {"sourceRef": {"name": "repo"}}});
    let sync = cluster.apply(with(parse(read("examples/azure/sync.yaml").as_bytes()).remove(0), here)).await;
    eventually("a poll", async || azure.state().requests.iter().any(|request| request.is_poll())).await;
    let app = flux.app("storage");
    assert_ne!(flux::condition(&app.status().await, "Ready")["status"], "True");
    azure.state().slow.clear();
    azure.state().finish(ACCOUNT, Ok(()));
    app.ready_at(&revision).await;
    let secret = cluster.get("v1", "Secret", "default", "uploads").await.unwrap();
    assert_eq!(secret["data"]["key"], BASE64_STANDARD.encode(ACCOUNT_KEY));

    flux.delete(&sync).await;
    eventually("Azure to be empty", async || azure.state().resources.is_empty()).await;
    assert!(controller.terminate().await.success());
    assert!(!controller.log().contains("forbidden"));
}
