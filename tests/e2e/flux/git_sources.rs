//! Our artifacts beside those of the real source-controller, and the real kustomize-controller on ours.

use std::collections::BTreeMap;
use std::fs;
use std::io::read_to_string;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use lockstep::sandbox::{Audit, free_address};
use serde_json::{Value, json};

use super::{Pod, peer};
use crate::git::signatures::{COMMIT, Signers};
use crate::git_repository::{Repository, condition};
use crate::support::{Cluster, ControlPlaneOptions, GitServer, LOCKSTEP, shared_path};

/// The revision, the other fields that say what it was made with, and each entry's mode and content.
type Published = (Value, BTreeMap<String, String>);

const CONFIG_MAP: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-submodule, namespace: default}}";

fn fill(git: &GitServer, library: &GitServer, signers: &Signers, key: &str) -> String {
    let inner = library.commit(&[("inner.yaml", Some("# inner"))]);
    library.commit(&[("base/map.yaml", Some(CONFIG_MAP)), ("base/logo.png", Some("")), ("inner.yaml", None)]);
    let pinned = library.link_submodule("nested", "../repository", &inner);
    library.commit(&[("later", Some("later"))]);

    let paths = "a/b/c.yaml a/d.md a/run.sh a.txt ab/e.yaml docs/f.md docs/keep/g.md .github/ci.yaml logo.png .gitignore";
    git.commit(&Vec::from_iter(paths.split(' ').map(|path| (path, Some(path)))));
    fs::set_permissions(git.work_tree().join("a/run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("../a.txt", git.work_tree().join("a/link")).unwrap();
    let old = git.commit(&[]);
    git.git(&["tag", "v1.2.0"]);
    git.link_submodule("vendor/library", &library.url(), &pinned);
    signers.sign(git, key, COMMIT);
    signers.sign(git, key, &["tag", "v1.10.0"]);
    git.git(&["switch", "--create", "rules"]);
    git.commit(&[(".sourceignore", Some("*.md\n!docs/keep/")), ("a/.sourceignore", Some("/b"))]);
    old
}

fn cases(old: &str) -> Vec<(&'static str, Value)> {
    let include = json!([
        {"repository": {"name": "plain"}, "fromPath": "a", "toPath": "x/y"},
        {"repository": {"name": "rules"}},
        {"repository": {"name": "plain"}, "fromPath": "./a.txt", "toPath": "../x/y/b/copy"},
    ]);
    vec![
        ("plain", json!({})),
        ("rules", json!({"ref": {"branch": "rules"}})),
        ("ignore", json!({"ref": {"branch": "rules"}, "ignore": "/*\n!/a\n!.gitmodules\nrun.*"})),
        ("submodules", json!({"recurseSubmodules": true})),
        ("sparse", json!({"sparseCheckout": ["a", "./docs/keep"]})),
        ("sparse-rules", json!({"ref": {"branch": "rules"}, "sparseCheckout": ["a/", "logo.png"]})),
        ("sparse-submodules", json!({"recurseSubmodules": true, "sparseCheckout": ["vendor"]})),
        ("include", json!({"include": include, "ignore": "x/**/d.md"})),
        (
            "semver",
            json!({"ref": {"semver": "^1"}, "verify": {"mode": "TagAndHEAD", "secretRef": {"name": "keys"}}}),
        ),
        ("name", json!({"ref": {"name": "refs/tags/v1.10.0^{}"}})),
        ("commit", json!({"ref": {"branch": "main", "commit": old}})),
    ]
}

async fn start_source(cluster: &Cluster, program: &Path, arguments: &[&str]) -> Pod {
    let address = free_address().unwrap();
    let folder = cluster.plane.folder().join(format!("artifacts-{}", address.port()));
    fs::create_dir(&folder).unwrap();
    let mut command = Command::new(program);
    command
        .args(arguments)
        .args([format!("--storage-addr={address}"), format!("--storage-adv-addr={address}")]);
    command.arg("--storage-path").arg(folder);
    Pod::start(cluster, command).await
}

async fn publish(cluster: &Cluster, git: &GitServer, old: &str) -> BTreeMap<&'static str, Published> {
    let mut published = BTreeMap::new();
    for (name, fields) in cases(old) {
        // source-controller writes its conditions and the rest of the status apart.
        let is_done = |it: &Value| it["artifact"].is_object() && condition(it, "Ready")["status"] == "True";
        let status = Repository::create(cluster, name, &git.url(), fields).await.status_when(is_done).await;
        let bytes =
            reqwest::get(status["artifact"]["url"].as_str().unwrap()).await.unwrap().bytes().await.unwrap();
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&bytes[..]));
        let entries = archive.entries().unwrap().map(Result::unwrap).map(|entry| {
            let (path, mode) = (entry.path().unwrap().display().to_string(), entry.header().mode().unwrap());
            (path, format!("{mode:o} {}", read_to_string(entry).unwrap()))
        });
        let entries = entries.filter(|(path, _)| !path.ends_with("/.git")).collect();
        let observed = [
            "observedIgnore",
            "observedInclude",
            "observedRecurseSubmodules",
            "observedSparseCheckout",
            "sourceVerificationMode",
        ];
        let verified = &condition(&status, "SourceVerified")["status"];
        let facts = json!([
            status["artifact"]["revision"],
            status["artifact"]["path"],
            observed.map(|it| &status[it]),
            verified
        ]);
        published.insert(name, (facts, entries));
    }
    published
}

#[tokio::test]
async fn git_artifacts_equal_those_of_source_controller_and_kustomize_controller_syncs_them() {
    let programs = peer("LOCKSTEP_TEST_SOURCE_CONTROLLER").zip(peer("LOCKSTEP_TEST_KUSTOMIZE_CONTROLLER"));
    let Some(((source, kustomize), crds)) = programs.zip(shared_path("upstream-crds/flux")) else { return };
    let cluster =
        Cluster::start_without_crds(ControlPlaneOptions { audit: Audit::Off, controller_manager: false })
            .await;
    cluster.install_crds_from(&crds).await;
    cluster.create_namespace(super::SYSTEM).await;
    let (git, library, signers) = (GitServer::start(), GitServer::start(), Signers::new());
    let key = signers.new_openpgp_key("a", "ed25519 sign");
    let (old, metadata) =
        (fill(&git, &library, &signers, &key), json!({"namespace": "default", "name": "keys"}));
    let keys = json!({"a.asc": signers.export(&key)});
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys}))
        .await;

    let real = start_source(&cluster, &source, &[]).await;
    let expected = publish(&cluster, &git, &old).await;
    cluster.kubectl(&["delete", "gitrepositories", "--all", "--namespace=default"]);
    real.stop().await;
    let _ours = start_source(&cluster, LOCKSTEP.as_ref(), &["--controllers=git-repository"]).await;
    for (name, actual) in publish(&cluster, &git, &old).await {
        assert_eq!(actual, expected[name], "{name}");
    }

    let _consumer = Pod::start(&cluster, Command::new(kustomize)).await;
    let source = json!({"kind": "GitRepository", "name": "submodules"});
    let spec = json!({"interval": "1h", "prune": true, "path": "vendor/library/base", "sourceRef": source});
    cluster
        .apply(json!({"apiVersion": super::API, "kind": "Kustomization", "metadata": metadata, "spec": spec}))
        .await;
    let is_applied = |object: &Value| object["status"]["lastAppliedRevision"] == expected["submodules"].0[0];
    cluster.wait_for(super::API, "Kustomization", "default", "keys", is_applied).await;
    assert!(cluster.get("v1", "ConfigMap", "default", "from-submodule").await.is_some());
}
