//! `config/` and `lockstep install` on a real API server.

use std::fs;
use std::process::Command;

use lockstep::manifest::yaml::{self, Dialect, Limits};
use lockstep::sandbox::find_program;
use serde_json::{Value, json};

use crate::kustomization::rig::*;
use crate::support::{
    Cluster, ControlPlaneOptions, Controller, GitServer, LOCKSTEP, Registry, eventually, repository_path,
};

const NAMESPACE: &str = "lockstep-system";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn print_install(arguments: &[&str]) -> String {
    stdout(Command::new(LOCKSTEP).arg("install").args(arguments))
}

fn deployment_in(text: &str) -> Value {
    let objects = yaml::to_values(text.as_bytes(), Dialect::Resource, Limits::default()).unwrap();
    objects.into_iter().find(|object| object["kind"] == "Deployment").unwrap()
}

pub fn manager_container(deployment: &Value) -> &Value {
    let containers = deployment["spec"]["template"]["spec"]["containers"].as_array().unwrap();
    containers.iter().find(|container| container["name"] == "manager").unwrap()
}

/// Installs as the manual says, and returns the Deployment.
pub fn install(cluster: &Cluster, arguments: &[&str]) -> Value {
    let (text, file) = (print_install(arguments), cluster.plane.folder().join("install.yaml"));
    fs::write(&file, &text).unwrap();
    cluster.kubectl(&["apply", "--server-side", "--warnings-as-errors", "-f", file.to_str().unwrap()]);
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    deployment_in(&text)
}

/// Does a kubelet's work: runs the binary with the Pod's arguments and ServiceAccount, and probes it.
async fn run_pod(cluster: &Cluster, deployment: &Value) -> Controller {
    let namespace = deployment["metadata"]["namespace"].as_str().unwrap();
    let account = deployment["spec"]["template"]["spec"]["serviceAccountName"].as_str().unwrap();
    let mut kubeconfig: Value =
        serde_json::from_slice(&fs::read(cluster.plane.kubeconfig()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["token"] =
        cluster.kubectl(&["-n", namespace, "create", "token", account]).trim().into();
    let file = cluster.plane.folder().join("pod.kubeconfig");
    fs::write(&file, kubeconfig.to_string()).unwrap();

    let container = manager_container(deployment);
    let expand = |argument: &Value| argument.as_str().unwrap().replace("$(RUNTIME_NAMESPACE)", namespace);
    let mut arguments: Vec<_> = container["args"].as_array().unwrap().iter().map(expand).collect();
    assert_eq!(arguments[0], "run");
    arguments.extend(push_flags(cluster, deployment));
    let controller = Controller::start_with(cluster, |command| {
        command.args(&arguments[1..]).arg("--kubeconfig").arg(&file).env("RUNTIME_NAMESPACE", namespace)
    });
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for probe in ["livenessProbe", "readinessProbe"] {
        let path = container[probe]["httpGet"]["path"].as_str().unwrap();
        let url = format!("http://{}{path}", controller.health_address);
        eventually(probe, async || client.get(&url).send().await?.error_for_status()).await;
    }
    controller
}

/// Flags that stand in for the Pod's own network and for the volume of the webhooks' secret, if it has one.
fn push_flags(cluster: &Cluster, deployment: &Value) -> Vec<String> {
    let container = manager_container(deployment);
    let mut mounts = container["volumeMounts"].as_array().into_iter().flatten();
    let Some(mount) = mounts.find(|mount| mount["name"] == "push") else { return Vec::new() };
    let wanted = format!("--push-secret-file={}/token", mount["mountPath"].as_str().unwrap());
    assert!(container["args"].as_array().unwrap().contains(&wanted.into()));
    let file = cluster.plane.folder().join("token");
    fs::write(&file, "a-secret-that-is-long-enough").unwrap();
    vec!["--push-addr=127.0.0.1:0".into(), format!("--push-secret-file={}", file.display())]
}

/// The Namespace must enforce the restricted level.
async fn assert_admitted_as_restricted(cluster: &Cluster, deployment: &Value) {
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": deployment["spec"]["template"]["spec"]});
    pod["metadata"] = json!({"name": "pod", "namespace": deployment["metadata"]["namespace"]});
    let as_root = with(pod.clone(), json!({"spec": {"securityContext": {"runAsNonRoot": false}}}));
    let refusal = cluster.objects().apply(&as_root).await.unwrap_err().to_string();
    assert!(refusal.contains("PodSecurity"), "{refusal}");
    cluster.apply(pod).await;
}

fn may(cluster: &Cluster, account: &str, namespace: &str, verb: &str, resource: &str) -> bool {
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": format!("system:serviceaccount:{account}"),
        "resourceAttributes": {"namespace": namespace, "verb": verb, "resource": resource},
    }});
    let file = cluster.plane.folder().join("review.json");
    fs::write(&file, review.to_string()).unwrap();
    cluster.kubectl(&["create", "-f", file.to_str().unwrap(), "-o=jsonpath={.status.allowed}"]) == "true"
}

fn binding(kind: &str, name: &str, namespace: &str, account: &str) -> Value {
    object(
        RBAC,
        &format!("{kind}Binding"),
        name,
        json!({
            "metadata": {"namespace": namespace},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        }),
    )
}

/// A namespace whose default ServiceAccount may manage its ConfigMaps, and a repository that it syncs.
struct Tenant<'a> {
    cluster: &'a Cluster,
    git: GitServer,
}

impl<'a> Tenant<'a> {
    const NAMESPACE: &'static str = "team";

    async fn create(cluster: &'a Cluster) -> Self {
        let git = GitServer::start();
        git.commit(&[("app/kustomization.yaml", Some("resources: []"))]);
        let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]});
        let source = json!({"spec": {"url": git.url(), "interval": "1s", "ref": {"branch": "main"}}});
        for object in [
            object("v1", "ServiceAccount", "default", json!({})),
            object(RBAC, "Role", "deployer", rules),
            binding("Role", "deployer", Self::NAMESPACE, "default"),
            object(SOURCE_API, "GitRepository", "repo", source),
            kustomization("app", json!({"wait": true})),
        ] {
            cluster.apply(inside(Self::NAMESPACE, object)).await;
        }
        Self { cluster, git }
    }

    /// Commits one ConfigMap as the whole content, and returns the Ready condition for it.
    async fn sync(&self, namespace: &str, name: &str) -> Value {
        let text = inside(namespace, config_map(name, "1")).to_string();
        let commit = self
            .git
            .commit(&[("app/kustomization.yaml", Some("resources: [a.yaml]")), ("app/a.yaml", Some(&text))]);
        let is_settled = |app: &Value| {
            let (status, revision) = (&app["status"], format!("main@sha1:{commit}"));
            status["lastAppliedRevision"] == revision
                || (status["lastAttemptedRevision"] == revision
                    && condition(status, "Ready")["status"] == "False")
        };
        let app = self.cluster.wait_for(API, "Kustomization", Self::NAMESPACE, "app", is_settled).await;
        condition(&app["status"], "Ready").clone()
    }

    async fn has(&self, name: &str) -> bool {
        self.cluster.get("v1", "ConfigMap", Self::NAMESPACE, name).await.is_some()
    }

    async fn syncs_and_prunes_within_its_rights(&self) {
        assert_eq!(self.sync(Self::NAMESPACE, "first").await["status"], "True");
        assert!(self.has("first").await);
        assert_eq!(self.sync(Self::NAMESPACE, "second").await["status"], "True");
        assert!(self.has("second").await && !self.has("first").await);
        let refusal = self.sync("kube-system", "beyond").await["message"].to_string();
        assert!(refusal.contains("system:serviceaccount:team:default"), "{refusal}");
    }
}

#[test]
fn what_is_printed_is_what_kustomize_builds_from_the_folders() {
    for layout in ["standalone", "least-privilege", "namespaced", "rsync", "flux", "config-sync"] {
        let folder = repository_path("config").join(layout);
        let built = stdout(Command::new(find_program("kustomize").unwrap()).arg("build").arg(folder));
        assert_eq!(print_install(&[layout, "--no-crds"]), built, "{layout}");
    }
    let root = stdout(Command::new(LOCKSTEP).arg("build").arg(repository_path("config")));
    assert_eq!(print_install(&["--no-crds"]), root);
}

#[test]
fn an_image_always_has_a_tag_and_a_malformed_one_is_refused() {
    let version = env!("CARGO_PKG_VERSION");
    for (given, want) in [
        ("example.com:5000/lockstep", format!("example.com:5000/lockstep:{version}")),
        ("example.com/a/b:1.10", "example.com/a/b:1.10".into()),
        ("a:1@sha256:ab", "a:1@sha256:ab".into()),
    ] {
        let patch = deployment_in(&print_install(&["flux", "--image", given]));
        assert_eq!(manager_container(&patch)["image"], want);
    }
    for flag in ["--image=a b", "--image=a:", "--image=", "--namespace=A"] {
        let output = Command::new(LOCKSTEP).args(["install", flag]).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{flag}");
    }
}

#[tokio::test]
async fn the_standalone_installation_is_restricted_runs_every_controller_and_warns_of_helm_releases() {
    let cluster = Cluster::start_without_crds(ControlPlaneOptions::default()).await;
    let deployment = install(&cluster, &["--namespace=gitops", "--push"]);
    assert_admitted_as_restricted(&cluster, &deployment).await;
    assert!(may(&cluster, "gitops:lockstep", "", "*", "*"));
    assert!(cluster.get("v1", "Service", "gitops", "lockstep-push").await.is_some());
    let controller = run_pod(&cluster, &deployment).await;
    eventually("eight controllers", async || controller.log().matches("Starting controller").count() == 8)
        .await;

    let version = json!({"name": "v2", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({"spec": {
        "group": "helm.toolkit.fluxcd.io", "scope": "Namespaced", "versions": [version],
        "names": {"kind": "HelmRelease", "plural": "helmreleases"},
    }});
    let name = "helmreleases.helm.toolkit.fluxcd.io";
    cluster
        .apply(cluster_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, definition))
        .await;
    let release = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "chart", json!({}));
    eventually("the kind to be served", async || cluster.objects().apply(&release).await).await;
    controller.wait_for_log("No controller has picked up this HelmRelease").await;
}

#[tokio::test]
async fn the_rsync_installation_syncs_a_root_sync() {
    let Some(registry) = Registry::start().await else { return };
    let cluster = Cluster::start_without_crds(ControlPlaneOptions::default()).await;
    let _controller = run_pod(&cluster, &install(&cluster, &["rsync", "--push"])).await;
    registry.push("app", "v1", &[&[("a.yaml", &config_map("pulled", "1").to_string())]]).await;
    let image = json!({"image": format!("{}/app:v1", registry.address), "auth": "none"});
    let spec = json!({"spec": {"sourceType": "oci", "sourceFormat": "unstructured", "oci": image}});
    let root_sync = object("configsync.gke.io/v1beta1", "RootSync", "root-sync", spec);
    cluster.create_namespace("config-management-system").await;
    cluster.apply(inside("config-management-system", root_sync)).await;
    cluster.wait_for("v1", "ConfigMap", NS, "pulled", |_| true).await;
}

#[tokio::test]
async fn with_least_privilege_it_syncs_prunes_and_finalizes_by_impersonation_alone() {
    let cluster = Cluster::start_without_crds(ControlPlaneOptions::default()).await;
    let deployment = install(&cluster, &["least-privilege"]);
    assert_admitted_as_restricted(&cluster, &deployment).await;
    for verb in ["create", "patch", "delete"] {
        assert!(!may(&cluster, &format!("{NAMESPACE}:lockstep"), Tenant::NAMESPACE, verb, "configmaps"));
    }
    let controller = run_pod(&cluster, &deployment).await;
    cluster.create_namespace(Tenant::NAMESPACE).await;
    let tenant = Tenant::create(&cluster).await;
    tenant.syncs_and_prunes_within_its_rights().await;
    cluster.delete(API, "Kustomization", Tenant::NAMESPACE, "app").await;
    cluster.wait_until_gone(API, "Kustomization", Tenant::NAMESPACE, "app").await;
    assert!(!tenant.has("second").await);
    assert!(!controller.log().contains("system:serviceaccount:lockstep-system"), "{}", controller.log());
}

#[tokio::test]
async fn with_rights_in_one_namespace_it_serves_only_that_and_still_sees_its_crd_go() {
    let cluster = Cluster::start_without_crds(ControlPlaneOptions::default()).await;
    cluster
        .apply(with(
            namespace(Tenant::NAMESPACE),
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
        ))
        .await;
    let deployment = install(&cluster, &["namespaced", "--namespace", Tenant::NAMESPACE]);
    assert_admitted_as_restricted(&cluster, &deployment).await;
    assert!(!may(&cluster, "team:lockstep", NS, "get", "secrets"));
    cluster.apply(kustomization("elsewhere", json!({}))).await;
    let _controller = run_pod(&cluster, &deployment).await;
    let tenant = Tenant::create(&cluster).await;
    tenant.syncs_and_prunes_within_its_rights().await;
    let elsewhere = cluster.get(API, "Kustomization", NS, "elsewhere").await.unwrap();
    assert!(elsewhere["metadata"]["finalizers"].is_null());

    cluster.delete(API, "Kustomization", Tenant::NAMESPACE, "app").await;
    cluster.wait_until_gone("v1", "ConfigMap", Tenant::NAMESPACE, "second").await;
    cluster.wait_until_gone(API, "Kustomization", Tenant::NAMESPACE, "app").await;

    cluster.apply(inside(Tenant::NAMESPACE, kustomization("app", json!({})))).await;
    eventually("a sync", async || tenant.sync(Tenant::NAMESPACE, "kept").await["status"] == "True").await;
    cluster.kubectl(&["delete", "crd", "kustomizations.kustomize.toolkit.fluxcd.io", "--timeout=90s"]);
    assert!(tenant.has("kept").await);
}

#[tokio::test]
async fn the_config_sync_patch_runs_on_the_rights_of_the_controller_that_it_replaces() {
    const SYSTEM: &str = "resource-group-system";
    let cluster = Cluster::start().await;
    cluster.create_namespace(SYSTEM).await;
    let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let reading =
        [rule("*", "*", &["get", "list", "watch"]), rule("kpt.dev", "resourcegroups/status", &["patch"])];
    let containers = json!([
        {"name": "manager", "image": "upstream", "command": ["/resource-group"], "args": ["--enable-leader-election"]},
        {"name": "otel-agent", "image": "upstream"},
    ]);
    let pod = json!({"spec": {"template": {"spec": {"serviceAccountName": "resource-group-sa", "containers": containers}}}});
    for object in [
        object("v1", "ServiceAccount", "resource-group-sa", json!({})),
        object(RBAC, "ClusterRole", "reader", json!({"rules": reading})),
        object(RBAC, "Role", "leader", json!({"rules": [rule("coordination.k8s.io", "leases", &["*"])]})),
        binding("ClusterRole", "reader", SYSTEM, "resource-group-sa"),
        binding("Role", "leader", SYSTEM, "resource-group-sa"),
        with(deployment("resource-group-controller-manager"), pod),
    ] {
        cluster.apply(inside(SYSTEM, object)).await;
    }
    let patch = print_install(&["config-sync"]);
    let target = "deployment/resource-group-controller-manager";
    let patched: Value =
        serde_json::from_str(&cluster.kubectl(&["-n", SYSTEM, "patch", target, "-p", &patch, "-o=json"]))
            .unwrap();
    assert_eq!(patched["spec"]["template"]["spec"]["containers"], json!([manager_container(&patched)]));

    let _controller = run_pod(&cluster, &patched).await;
    let member = json!({"group": "", "kind": "Namespace", "namespace": "", "name": NS});
    let group = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "configmanagement.gke.io"}}, "spec": {"resources": [member]}});
    cluster.apply(object("kpt.dev/v1alpha1", "ResourceGroup", "group", group)).await;
    let is_current = |group: &Value| group["status"]["resourceStatuses"][0]["status"] == "Current";
    cluster.wait_for("kpt.dev/v1alpha1", "ResourceGroup", NS, "group", is_current).await;
    assert!(cluster.get("coordination.k8s.io/v1", "Lease", SYSTEM, "413d8c8e.gke.io").await.is_some());
}
