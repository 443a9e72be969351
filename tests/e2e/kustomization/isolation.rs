//! What a tenant cannot learn through the controller's own, wider view.

use std::slice::from_ref;

use serde_json::{Value, json};

use super::rig::*;
use crate::support::eventually;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Lets ServiceAccount `tenant` get one resource. Returns the binding.
async fn allow_get(rig: &Rig, resource: &str) -> Value {
    let rules = json!([{"apiGroups": ["*"], "resources": [resource], "verbs": ["get"]}]);
    rig.cluster.apply(object(RBAC, "Role", resource, json!({"rules": rules}))).await;
    let binding = json!({"metadata": {"name": resource}, "roleRef": {"kind": "Role", "name": resource}});
    let [account, admin] = tenant(NS);
    rig.cluster.apply(account).await;
    rig.cluster.apply(with(admin, binding)).await
}

fn checking(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"healthChecks": [{"apiVersion": api_version, "kind": kind, "name": name, "namespace": NS}]})
}

fn as_tenant(fields: Value) -> Value {
    with(fields, json!({"serviceAccountName": "tenant"}))
}

#[tokio::test]
async fn a_health_check_tells_a_tenant_nothing_that_its_account_may_not_read() {
    let rig = Rig::start().await;
    let revision = rig.commit_objects("empty", &[]).await;
    let create = async |name, fields| rig.create(name, with(fields, json!({"path": "empty"}))).await;

    // The controller has just judged the same Secret by the same expression for another.
    rig.cluster.apply(object("v1", "Secret", "pin", json!({"stringData": {"k": "1"}}))).await;
    let guess =
        json!({"healthCheckExprs": [{"apiVersion": "v1", "kind": "Secret", "current": "data.k == 'MQ=='"}]});
    let guessing = |name| with(checking("v1", "Secret", name), guess.clone());
    let admin = create("admin", guessing("pin")).await;
    admin.ready_at(&revision).await;
    for (name, fields) in [
        ("right", guessing("pin")),
        ("absent", guessing("absent")),
        ("plainly", checking("v1", "Secret", "pin")),
        ("plainly-absent", checking("v1", "Secret", "absent")),
    ] {
        create(name, as_tenant(fields)).await.condition_saying("Healthy", "is forbidden").await;
    }
    admin.patch(json!({"spec": as_tenant(json!({}))})).await;
    admin.condition_saying("Healthy", "is forbidden").await;

    let (web, binding) = (rig.cluster.apply(deployment("web")).await, allow_get(&rig, "deployments").await);
    rig.cluster.apply(object("v1", "ServiceAccount", "default", json!({}))).await;
    let pod = rig.cluster.apply(object("v1", "Pod", "web-1", web["spec"]["template"].clone())).await;
    let state = json!({"waiting": {"reason": "ImagePullBackOff", "message": "canary"}});
    let container = json!({"name": "main", "image": "web:1", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    rig.patch_status(&pod, json!({"containerStatuses": [container]})).await;
    let stuck = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    rig.patch_status(&web, json!({"observedGeneration": 1, "conditions": [stuck]})).await;
    let of_web = checking("apps/v1", "Deployment", "web");
    create("operator", of_web.clone()).await.failure("HealthCheckFailed", "canary").await;
    let spy = create("spy", as_tenant(of_web)).await;
    let message = spy.failure("HealthCheckFailed", "Deployment/default/web status: 'Failed'").await;
    assert!(!message.contains("canary") && !message.contains("web-1"), "{message}");

    // Having been allowed once does not last.
    rig.roll_out(&web).await;
    spy.ready_at(&revision).await;
    rig.delete(&binding).await;
    let mut requests = 0;
    eventually("the tenant to be refused", async || {
        requests += 1;
        let asked = spy.patch(annotation(REQUESTED_AT, &requests.to_string())).await;
        condition(&asked["status"], "Healthy")["message"].to_string().contains("is forbidden")
    })
    .await;
}

#[tokio::test]
async fn a_child_that_a_tenant_may_not_create_is_never_built_with_anothers_secrets_or_source() {
    let rig = Rig::start_with(&["--no-cross-namespace-refs"], false).await;
    rig.cluster.create_namespace("victim").await;
    for object in tenant(NS) {
        rig.cluster.apply(object).await;
    }
    let pin = object("v1", "Secret", "pin", json!({"stringData": {"pin": "right"}}));
    rig.cluster.apply(inside("victim", pin)).await;
    // Were a child built, it would want one of the tenant's objects, which would then not be pruned.
    let ghost = |name: &str, path: &str, reads_secret: bool| {
        let variables = json!({"substituteFrom": [{"kind": "Secret", "name": "pin"}]});
        let mut spec = json!({"path": path, "namePrefix": name});
        if reads_secret {
            spec["postBuild"] = variables;
        }
        let unserved = json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v9"});
        switched(inside("victim", with(kustomization(name, spec), unserved)), "reconcile", "disabled")
    };
    let revision = rig
        .commit_folders(&[
            ("reading", &[config_map("-${pin}", "1")]),
            ("private", &[config_map("-right", "1")]),
            ("outer", &[ghost("nested", "reading", true)]),
        ])
        .await;
    let spec = json!({"spec": {"url": rig.git.url(), "interval": "1h", "ref": {"branch": "main"}}});
    let source = rig.cluster.apply(inside("victim", object(SOURCE_API, "GitRepository", "repo", spec))).await;
    rig.live_when(&source, |live| live["status"]["artifact"]["revision"] == revision).await;

    let mut learnt = Vec::new();
    for (case, path) in [("secret", "reading"), ("nested", "outer"), ("source", "private")] {
        let guess = config_map(&format!("{case}-right"), "1");
        let app = rig.deploy(case, as_tenant(json!({})), from_ref(&guess)).await;
        app.update(&[ghost(case, path, case == "secret")]).await;
        learnt.extend(rig.live(&guess).await.map(|_| case));
    }
    assert_eq!(learnt, [""; 0]);
}

#[tokio::test]
async fn a_build_reads_none_of_the_controllers_files() {
    let (rig, folder) = (Rig::start().await, tempfile::tempdir().unwrap());
    let (file, canary) = (folder.path().join("a.yaml"), config_map("stolen", "canary"));
    std::fs::write(&file, canary.to_string()).unwrap();
    std::fs::write(folder.path().join("kustomization.yaml"), "resources: [a.yaml]").unwrap();
    let (path, up) = (file.to_str().unwrap(), "../".repeat(20));
    let directory = folder.path().to_str().unwrap();
    let generating =
        |from: &str| json!({"configMapGenerator": [{"name": "stolen", "namespace": NS, "files": [from]}]});
    let roots = [
        ("absolute", json!({"resources": [path]})),
        ("climbing", json!({"resources": [format!("{up}{path}")]})),
        ("base", json!({"resources": [format!("{up}{directory}")]})),
        ("url", json!({"resources": [format!("file://{path}")]})),
        ("linked", json!({"resources": ["../link.yaml"]})),
        ("generated", generating(path)),
        ("generated-by-link", generating("../link/a.yaml")),
    ];
    std::os::unix::fs::symlink(path, rig.git.work_tree().join("link.yaml")).unwrap();
    std::os::unix::fs::symlink(directory, rig.git.work_tree().join("link")).unwrap();
    let files = roots.each_ref().map(|(name, root)| (format!("{name}/kustomization.yaml"), root.to_string()));
    rig.commit(&files.each_ref().map(|(path, text)| (&**path, Some(&**text)))).await;

    for (name, _) in roots {
        assert!(!rig.create(name, json!({})).await.failure("BuildFailed", "").await.contains("canary"));
    }
    for (index, path) in [directory, &format!("{up}{directory}"), "link"].into_iter().enumerate() {
        let app = rig.create(&format!("path{index}"), json!({"path": path})).await;
        app.failure("ArtifactFailed", "path not found").await;
    }
    assert!(!json!(rig.cluster.list("v1", "ConfigMap", NS).await).to_string().contains("canary"));
}
