//! Artifacts of the real `flux push artifact`, and running beside a source-controller that is kept to Helm.

use std::io::Read;
use std::path::Path;
use std::process::Command;

use lockstep::sandbox::{Audit, free_address};
use serde_json::{Value, json};

use super::{Pod, SYSTEM, peer};
use crate::kustomization::rig::*;
use crate::oci::controller::Repository;
use crate::oci::cosign::{Form, Signer};
use crate::support::{Cluster, ControlPlaneOptions, Controller, Registry, shared_path};

const SHARD_LABEL: &str = "sharding.fluxcd.io/key";

fn push_artifact(flux: &Path, registry: &Registry, tag: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let manifest = config_map("pushed", "1").to_string();
    for (path, text) in [("app/a.yaml", &*manifest), ("run.sh", tag), ("logo.png", ""), ("docs/a.md", "")] {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    std::fs::set_permissions(
        folder.path().join("run.sh"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let mut command = Command::new(flux);
    command.args([
        "push",
        "artifact",
        &format!("oci://{}/app:{tag}", registry.address),
        "--path=.",
        "--output=json",
    ]);
    command.args(["--source=https://git.test/app", "--revision=main@sha1:abc"]);
    let output = command.current_dir(&folder).env_clear().env("HOME", registry.folder()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["digest"].as_str().unwrap().into()
}

/// All that both controllers must agree on. Their tarballs are compressed differently.
async fn outline(status: &Value) -> Value {
    let artifact = &status["artifact"];
    assert!(artifact.is_object(), "{status}");
    let tarball = reqwest::get(artifact["url"].as_str().unwrap()).await.unwrap().bytes().await.unwrap();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&tarball[..]));
    let entries = Vec::from_iter(archive.entries().unwrap().map(|entry| {
        let (mut entry, mut content) = (entry.unwrap(), String::new());
        entry.read_to_string(&mut content).unwrap();
        json!([entry.path().unwrap(), entry.header().mode().unwrap(), content])
    }));
    let conditions = ["Ready", "ArtifactInStorage", "SourceVerified"]
        .map(|kind| ["status", "reason", "message"].map(|field| &condition(status, kind)[field]));
    json!([artifact["revision"], artifact["metadata"], status["observedIgnore"], conditions, entries])
}

#[tokio::test]
async fn a_pushed_artifact_syncs_and_is_what_a_source_controller_beside_us_makes_of_it() {
    let (Some(flux), Some(source_controller), Some(crds), Some(registry), Some(signer)) = (
        peer("LOCKSTEP_TEST_FLUX"),
        peer("LOCKSTEP_TEST_SOURCE_CONTROLLER"),
        shared_path("upstream-crds/flux"),
        Registry::start().await,
        Signer::new(),
    ) else {
        return;
    };
    let cluster =
        Cluster::start_without_crds(ControlPlaneOptions { audit: Audit::Off, controller_manager: false })
            .await;
    cluster.kubectl(&["apply", "--server-side", "-f", crds.to_str().unwrap()]);
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    cluster.create_namespace(SYSTEM).await;
    let (mut command, address) = (Command::new(source_controller), free_address().unwrap());
    command.args([format!("--storage-addr={address}"), format!("--storage-adv-addr={address}")]);
    command
        .arg(format!("--watch-label-selector={SHARD_LABEL}=helm"))
        .arg("--storage-path")
        .arg(registry.folder());
    let _flux = Pod::start(&cluster, command).await;
    let selector = format!("--watch-label-selector=!{SHARD_LABEL}");
    let lockstep = Controller::start(&cluster, &["--controllers=kustomization,oci-repository", &selector]);

    let digests = ["1.0.0", "1.1.0"].map(|tag| push_artifact(&flux, &registry, tag));
    signer.sign(&registry, &digests[0], Form::Tag);
    signer.sign(&registry, &digests[1], Form::Bundle);
    cluster
        .apply(object("v1", "Secret", "keys", json!({"stringData": {"cosign.pub": signer.public_key()}})))
        .await;
    let spec =
        json!({"url": format!("oci://{}/app", registry.address), "interval": "1h", "ref": {"tag": "1.0.0"}});
    let labelled = json!({"metadata": {"labels": {SHARD_LABEL: "helm"}}, "spec": spec});
    cluster.apply(object(SOURCE_API, "OCIRepository", "theirs", labelled)).await;
    cluster.apply(object(SOURCE_API, "OCIRepository", "ours", json!({"spec": spec}))).await;
    let [ours, theirs] = ["ours", "theirs"].map(|name| Repository { cluster: &cluster, name });
    for change in [
        json!({}),
        json!({"verify": {"secretRef": {"name": "keys"}}}),
        json!({"ref": {"semver": "1.x"}, "ignore": "docs/"}),
        json!({"ref": {"digest": digests[0]}, "layerSelector": {"operation": "copy"}}),
    ] {
        let (ours, theirs) = (ours.after(change.clone()).await, theirs.after(change.clone()).await);
        assert_eq!(outline(&ours).await, outline(&theirs).await, "{change}");
        assert!(ours["url"].as_str().unwrap().contains(&lockstep.storage_address.to_string()));
    }

    cluster
        .apply(kustomization("app", json!({"sourceRef": {"kind": "OCIRepository", "name": "ours"}})))
        .await;
    let is_synced = |app: &Value| app["status"]["lastAppliedOriginRevision"] == "main@sha1:abc";
    cluster.wait_for(API, "Kustomization", NS, "app", is_synced).await;
    assert!(cluster.get("v1", "ConfigMap", NS, "pushed").await.is_some());

    let index = json!({"spec": {"url": format!("http://{}", registry.address), "interval": "1h"}});
    let served = with(index.clone(), json!({"metadata": {"labels": {SHARD_LABEL: "helm"}}}));
    cluster.apply(object(SOURCE_API, "HelmRepository", "served", served)).await;
    cluster.apply(object(SOURCE_API, "HelmRepository", "unlabelled", index)).await;
    lockstep.wait_for_log(r#""unlabelled""#).await;
    assert!(!lockstep.log().contains(r#""served""#));
}
