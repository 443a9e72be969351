//! `--from`: what the working tree does to a cluster that an earlier commit has made.

use std::fs;

use serde_json::json;

use super::verdicts::{deployment, object};
use super::{Sandbox, config_map, kustomization};
use crate::support::GitServer;

#[tokio::test]
async fn a_change_is_reported_and_an_immutable_field_or_a_lost_volume_fails_it() {
    let settings = |name: &str, rest| object("v1", "ConfigMap", &format!("default/{name}"), rest);
    let plain = |name| settings(name, json!({}));
    let sized = |size: &str| settings("sized", json!({"data": {"size": size}}));
    let password =
        |text: &str| object("v1", "Secret", "default/login", json!({"stringData": {"password": text}}));
    let claim = |key, size: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        object("v1", "PersistentVolumeClaim", key, json!({"spec": spec}))
    };
    let guarded =
        settings("guarded", json!({"metadata": {"annotations": {"lockstep.dev/prune": "confirm"}}}));
    let root = ["app", "other", "web"].map(|name| kustomization(name, json!({})) + "\n---\n").concat();
    let before = [plain("same"), plain("old"), plain("moved"), guarded, sized("1"), password("first-canary")];
    let volumes = claim("default/data", "1Gi") + &claim("default/grown", "1Gi");
    let server = GitServer::start();
    server.commit(&[
        ("root/all.yaml", Some(&root)),
        ("app/all.yaml", Some(&(before.concat() + &volumes))),
        ("other/all.yaml", Some(&plain("other"))),
        ("web/all.yaml", Some(&deployment("web"))),
    ]);
    let after =
        [plain("same"), plain("new"), sized("2"), password("second-canary"), claim("default/grown", "2Gi")];
    for (path, content) in [
        ("app/all.yaml", after.concat()),
        ("other/all.yaml", plain("other") + &plain("moved")),
        ("web/all.yaml", deployment("web").replace("app: web", "app: shop")),
    ] {
        fs::write(server.work_tree().join(path), content).unwrap();
    }
    let mut sandbox = Sandbox::start(server.work_tree(), &["--from", "HEAD", "-o", "markdown"]);
    let texts = [
        "1 to create, 3 to change, 2 to prune, 1 to hand over, 1 to hold",
        "+ create ConfigMap/default/new",
        "~ change ConfigMap/default/sized\ndata.size\n- 1\n+ 2\n",
        "- prune ConfigMap/default/old",
        "> hand over ConfigMap/default/moved: to Kustomization/flux-system/other",
        "! hold ConfigMap/default/guarded: ",
        "FAILED Kustomization/flux-system/web\nweb/all.yaml:8: Deployment/default/web",
        "field is immutable",
        "FAILED PersistentVolumeClaim/default/data\napp/all.yaml:13: the change deletes it",
        "3 passed, 1 failed, 0 not checked here. Other failures: 1.",
    ];
    sandbox.expect_exit(1, &texts).await;
    assert!(!sandbox.output().contains("canary"));
}

#[tokio::test]
async fn a_change_fails_the_dependant_of_a_kustomization_that_it_removes() {
    let dependant = kustomization("app", json!({"dependsOn": [{"name": "base"}]}));
    let server = GitServer::start();
    server.commit(&[
        ("root/app.yaml", Some(&dependant)),
        ("root/base.yaml", Some(&kustomization("base", json!({})))),
        ("app/all.yaml", Some(&config_map("default", "app"))),
        ("base/all.yaml", Some(&config_map("default", "base"))),
    ]);
    fs::remove_file(server.work_tree().join("root/base.yaml")).unwrap();
    let texts =
        ["- prune Kustomization/flux-system/base", "FAILED Kustomization/flux-system/app\nroot/app.yaml:1: "];
    Sandbox::start(server.work_tree(), &["--from", "HEAD", "--path", "root"]).expect_exit(1, &texts).await;
}

#[tokio::test]
async fn a_kustomization_that_builds_only_with_fetch_hides_no_lost_volume() {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let overlay =
        "resources: ['http://127.0.0.1:1/a.yaml']\nconfigMapGenerator: [{name: remote, behavior: merge}]";
    let server = GitServer::start();
    server.commit(&[
        ("root/app.yaml", Some(&kustomization("app", json!({})))),
        ("root/overlay.yaml", Some(&kustomization("overlay", json!({})))),
        ("app/settings.yaml", Some(&config_map("default", "app"))),
        (
            "app/volume.yaml",
            Some(&object("v1", "PersistentVolumeClaim", "default/data", json!({"spec": spec}))),
        ),
        ("overlay/kustomization.yaml", Some(overlay)),
    ]);
    fs::remove_file(server.work_tree().join("app/volume.yaml")).unwrap();
    let texts = ["does not build without --fetch", "FAILED PersistentVolumeClaim/default/data"];
    Sandbox::start(server.work_tree(), &["--from", "HEAD", "--path", "root"]).expect_exit(1, &texts).await;
}
