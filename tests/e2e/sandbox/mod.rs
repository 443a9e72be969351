mod changes;
#[cfg(target_os = "linux")]
mod secrets;
mod verdicts;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use kube::config::Kubeconfig;
use lockstep::api::names::REQUESTED_AT;
use lockstep::sandbox::{KUSTOMIZE_API, Objects, Process, ROOT, SOURCE_API, find_program};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{GitServer, LOCKSTEP, Registry, eventually, repository_path, shared_path};

/// A running `lockstep sandbox`, with a `TMPDIR` of its own.
struct Sandbox {
    process: Process,
    scratch: TempDir,
}

impl Sandbox {
    fn start(source: impl AsRef<Path>, arguments: &[&str]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        fs::create_dir(scratch.path().join("tmp")).unwrap();
        let mut command = Command::new(LOCKSTEP);
        command.arg("sandbox").arg(source.as_ref()).args(arguments).env("TMPDIR", scratch.path().join("tmp"));
        Self { process: Process::spawn(command, &scratch.path().join("output")).unwrap(), scratch }
    }

    /// With runs of spaces closed up, so that tests do not depend on the layout.
    fn output(&self) -> String {
        self.process
            .log()
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n")
            .collect()
    }

    async fn wait_for(&self, text: &str) {
        eventually(text, async || if self.output().contains(text) { Ok(()) } else { Err(self.output()) })
            .await;
    }

    async fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the sandbox to exit", async || self.process.exit_status().ok_or_else(|| self.output()))
            .await
    }

    /// Expects this exit code, these texts in the output, and no file left behind.
    async fn expect_exit(&mut self, code: i32, texts: &[&str]) {
        let status = self.wait_for_exit().await;
        let output = self.output();
        assert_eq!(status.code(), Some(code), "{output}");
        for text in texts {
            assert!(output.contains(text), "no {text:?} in:\n{output}");
        }
        assert_eq!(fs::read_dir(self.scratch.path().join("tmp")).unwrap().count(), 0);
    }

    /// What `-o json` has printed.
    fn findings(&self) -> Value {
        let log = self.process.log();
        let start = log.find("\n{\n").unwrap_or_else(|| panic!("no JSON in:\n{log}"));
        serde_json::Deserializer::from_str(&log[start..]).into_iter().next().unwrap().unwrap()
    }

    /// Through the kubeconfig whose path it prints.
    async fn connect(&self) -> Objects {
        self.wait_for("There is no kubelet").await;
        let output = self.output();
        let path = output.lines().find_map(|line| Some(line.split_once("KUBECONFIG=")?.1)).unwrap();
        Objects::new(Kubeconfig::read_from(path).unwrap().try_into().unwrap())
    }

    /// The processes that work in its `TMPDIR`.
    #[cfg(target_os = "linux")]
    fn children(&self) -> Vec<PathBuf> {
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        processes
            .filter(|p| p.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(self.scratch.path())))
            .collect()
    }
}

fn folder(files: &[(&str, String)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// Encrypts the `stringData` of a Secret in place, for a new age identity that goes into the file `key`.
fn encrypt(file: &Path, key: &Path) {
    let run = |program: &str, arguments: &[&str], path: &Path| {
        let output = Command::new(find_program(program).unwrap()).args(arguments).arg(path).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    fs::write(file, fs::read_to_string(file).unwrap().replace("---\n", "")).unwrap();
    run("age-keygen", &["-o"], key);
    let recipient = run("age-keygen", &["-y"], key);
    run("sops", &["encrypt", "-i", "--encrypted-regex=^stringData$", "--age", recipient.trim()], file);
}

fn config_map(namespace: &str, name: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}})
        .to_string()
}

/// For the folder of its name. `spec` adds fields.
fn kustomization(name: &str, mut spec: Value) -> String {
    spec["path"] = name.into();
    spec["interval"] = "1h".into();
    spec["prune"] = true.into();
    for (field, default) in [("kind", "GitRepository"), ("name", ROOT)] {
        spec["sourceRef"][field] = spec["sourceRef"][field].as_str().unwrap_or(default).into();
    }
    let metadata = json!({"namespace": ROOT, "name": name});
    json!({"apiVersion": KUSTOMIZE_API, "kind": "Kustomization", "metadata": metadata, "spec": spec})
        .to_string()
}

/// As `flux bootstrap` commits it.
fn own_git_repository() -> String {
    let spec = json!({"url": "ssh://git@127.0.0.1:1/fleet", "interval": "1m", "secretRef": {"name": ROOT}});
    let metadata = json!({"namespace": ROOT, "name": ROOT});
    json!({"apiVersion": SOURCE_API, "kind": "GitRepository", "metadata": metadata, "spec": spec}).to_string()
}

#[tokio::test]
async fn the_examples_become_ready_in_the_order_of_their_dependency() {
    let mut sandbox = Sandbox::start(repository_path("examples"), &["--path", "clusters/demo"]);
    let ready = [
        "passed Kustomization/flux-system/flux-system (2 objects)",
        "passed Kustomization/flux-system/staging (4 objects)",
        "passed Kustomization/flux-system/production (5 objects)",
        "workloads are marked as rolled out",
    ];
    sandbox.expect_exit(0, &ready).await;
    let output = sandbox.output();
    let created = |namespace| output.find(&format!("created Deployment/{namespace}/web")).unwrap();
    assert!(created("staging") < created("production"), "{output}");
}

#[tokio::test]
async fn real_applications_become_ready() {
    let Some(corpus) = shared_path("corpus/real-repos.tar.gz") else { return };
    let applications = [("stefanprodan+podinfo", 3), ("GoogleCloudPlatform+microservices-demo", 35)];
    let unpacked = tempfile::tempdir().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(fs::File::open(corpus).unwrap()))
        .unpack(&unpacked)
        .unwrap();
    for (name, objects) in applications {
        let arguments = ["--path", "kustomize", "--target-namespace", "shop", "--once"];
        let mut sandbox = Sandbox::start(unpacked.path().join(name).join("in"), &arguments);
        let ready = format!("passed Kustomization/flux-system/flux-system ({objects} objects)");
        sandbox.expect_exit(0, &[&ready, "created Deployment/shop/"]).await;
    }
}

#[tokio::test]
async fn every_kind_of_workload_passes_its_health_check() {
    let pod = json!({"containers": [{"name": "app", "image": "app"}]});
    let labels = json!({"app": "app"});
    let replicated = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let job = json!({"template": {"spec": {"restartPolicy": "Never", "containers": pod["containers"]}}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let workloads = [
        ("apps/v1", "Deployment", &replicated),
        ("apps/v1", "StatefulSet", &replicated),
        ("apps/v1", "DaemonSet", &replicated),
        ("apps/v1", "ReplicaSet", &replicated),
        ("batch/v1", "Job", &job),
        ("v1", "Pod", &pod),
        ("v1", "PersistentVolumeClaim", &claim),
    ];
    let documents = workloads.map(|(api_version, kind, spec)| {
        format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: app, namespace: default}}\nspec: {spec}\n")
    });
    let source = folder(&[
        ("root/app.yaml", kustomization("app", json!({"wait": true}))),
        ("app/all.yaml", documents.join("---\n")),
    ]);
    Sandbox::start(&source, &["--path", "root"])
        .expect_exit(0, &["passed Kustomization/flux-system/app (7 objects)"])
        .await;
}

#[tokio::test]
async fn failures_end_it_with_their_causes_while_a_passing_one_is_retried() {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "late"}});
    let source = folder(&[
        ("root/parent.yaml", kustomization("parent", json!({"wait": true}))),
        ("parent/broken.yaml", kustomization("broken", json!({}))),
        ("broken/typo.yaml", "kind: [ConfigMap\n".into()),
        ("root/dependant.yaml", kustomization("dependant", json!({"dependsOn": [{"name": "broken"}]}))),
        ("root/cycle.yaml", kustomization("cycle", json!({"dependsOn": [{"name": "cycle"}]}))),
        // `early` fails first, because its namespace comes two Kustomizations later.
        ("root/early.yaml", kustomization("early", json!({}))),
        ("early/settings.yaml", config_map("late", "settings")),
        ("root/middle.yaml", kustomization("middle", json!({}))),
        ("middle/late.yaml", kustomization("late", json!({}))),
        ("late/namespace.yaml", namespace.to_string()),
    ]);
    let texts = [
        "FAILED Kustomization/flux-system/broken\nbroken/typo.yaml:2: ",
        "FAILED Kustomization/flux-system/parent\nroot/parent.yaml:1: it waits for Kustomization/flux-system/broken",
        "not checked Kustomization/flux-system/dependant\nit waits for Kustomization/flux-system/broken",
        "FAILED Kustomization/flux-system/cycle\n",
        "passed Kustomization/flux-system/early",
    ];
    Sandbox::start(&source, &["--path", "root"]).expect_exit(1, &texts).await;
}

#[tokio::test]
async fn it_gives_up_on_a_wait_that_nothing_will_end() {
    let waiting_for = |name| json!({"healthChecks": [{"apiVersion": KUSTOMIZE_API, "kind": "Kustomization", "namespace": ROOT, "name": name}]});
    let source = folder(&[
        ("root/a.yaml", kustomization("a", waiting_for("b"))),
        ("root/b.yaml", kustomization("b", waiting_for("a"))),
        ("a/settings.yaml", config_map("default", "a")),
        ("b/settings.yaml", config_map("default", "b")),
    ]);
    let mut sandbox = Sandbox::start(&source, &["--timeout", "15s"]);
    let texts =
        ["FAILED Kustomization/flux-system/a\nroot/a.yaml:1: it did not finish", "no progress for 15s"];
    sandbox.expect_exit(1, &texts).await;
    let mut sandbox = Sandbox::start(&source, &["--deadline", "1s"]);
    sandbox.expect_exit(1, &["did not finish within 1s"]).await;
}

#[tokio::test]
async fn saving_a_file_is_a_revision_whatever_spec_the_repository_gives_its_source() {
    let source =
        folder(&[("source.yaml", own_git_repository()), ("first.yaml", config_map("default", "first"))]);
    let mut sandbox = Sandbox::start(&source, &["--watch"]);
    let objects = sandbox.connect().await;
    sandbox.wait_for("Dashboard: http://127.0.0.1:").await;
    sandbox.wait_for("Save a file").await;

    fs::write(source.path().join("first.yaml"), config_map("default", "second")).unwrap();
    sandbox.wait_for("created ConfigMap/default/second").await;
    sandbox.wait_for("deleted ConfigMap/default/first").await;

    let edit = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": null}}});
    objects.patch("v1", "ConfigMap", "default", "second", &edit).await.unwrap();
    sandbox.wait_for("configured ConfigMap/default/second (drift in metadata.labels").await;

    let request = json!({"metadata": {"annotations": {REQUESTED_AT: "now"}}});
    objects.patch(SOURCE_API, "GitRepository", ROOT, ROOT, &request).await.unwrap();
    let repository = eventually("the request to be answered", async || {
        let repository = objects.get(SOURCE_API, "GitRepository", ROOT, ROOT).await.unwrap();
        repository.filter(|repository| repository["status"]["lastHandledReconcileAt"] == "now")
    })
    .await;
    assert_eq!(repository["spec"]["secretRef"]["name"], ROOT);
    assert_eq!(repository["status"]["observedGeneration"], repository["metadata"]["generation"]);
    assert_eq!(repository["status"]["conditions"][0]["status"], "True");

    sandbox.process.signal(Signal::INT);
    sandbox.expect_exit(0, &[]).await;
}

#[tokio::test]
async fn a_git_url_is_followed_on_its_default_branch_unless_another_is_named() {
    let server = GitServer::start();
    server.commit(&[("app.yaml", Some(&config_map("default", "main")))]);
    server.git(&["checkout", "-b", "trunk"]);
    server.commit(&[
        ("app.yaml", Some(&config_map("default", "trunk"))),
        ("source.yaml", Some(&own_git_repository())),
    ]);

    Sandbox::start(server.url(), &[])
        .expect_exit(0, &["is at trunk@sha1:", "created ConfigMap/default/trunk"])
        .await;
    Sandbox::start(server.url(), &["--branch", "main"])
        .expect_exit(0, &["created ConfigMap/default/main"])
        .await;
    let failed = ["the repository has no reference 'refs/heads/absent'"];
    Sandbox::start(server.url(), &["--branch", "absent"]).expect_exit(1, &failed).await;
}

#[tokio::test]
async fn with_fetch_the_sources_and_bases_that_a_folder_names_are_fetched() {
    let server = GitServer::start();
    let custom = "apiVersion: a.test/v1\nkind: Widget\nmetadata: {namespace: default, name: of-git}";
    let base = config_map("default", "of-base");
    server.commit(&[
        ("app/widget.yaml", Some(custom)),
        ("base/kustomization.yaml", Some("resources: [settings.yaml]")),
        ("base/settings.yaml", Some(&base)),
    ]);
    let source = |kind: &str, name: &str, mut spec: Value| {
        spec["interval"] = "1h".into();
        let metadata = json!({"namespace": ROOT, "name": name});
        json!({"apiVersion": SOURCE_API, "kind": kind, "metadata": metadata, "spec": spec}).to_string()
    };
    let git =
        |name, branch| source("GitRepository", name, json!({"url": server.url(), "ref": {"branch": branch}}));
    let mut files = vec![
        ("root/git.yaml", git("git", "main")),
        ("root/unused.yaml", git("unused", "absent")),
        ("root/app.yaml", kustomization("app", json!({"sourceRef": {"name": "git"}, "wait": true}))),
        ("root/overlay.yaml", kustomization("overlay", json!({}))),
        ("overlay/kustomization.yaml", format!("resources: ['{}//base?ref=main']", server.url())),
    ];
    let mut texts =
        vec!["created Widget/default/of-git", "created ConfigMap/default/of-base", "0 not checked"];
    let registry = Registry::start().await;
    if let Some(registry) = &registry {
        registry
            .push("packed", "latest", &[&[("packed/settings.yaml", &config_map("default", "of-oci"))]])
            .await;
        let spec = json!({"url": format!("oci://{}/packed", registry.address), "insecure": true});
        files.push(("root/oci.yaml", source("OCIRepository", "oci", spec)));
        let reference = json!({"sourceRef": {"kind": "OCIRepository", "name": "oci"}});
        files.push(("root/packed.yaml", kustomization("packed", reference)));
        texts.push("created ConfigMap/default/of-oci");
    }
    let source = folder(&files);
    Sandbox::start(&source, &["--fetch"]).expect_exit(0, &texts).await;
}

#[tokio::test]
async fn a_wrong_source_is_refused_before_anything_starts() {
    let source = folder(&[]);
    let (absent, empty) = (source.path().join("absent"), GitServer::start());
    for (source, arguments, cause) in [
        (absent.as_path(), &[][..], "absent is neither a folder nor an HTTP(S) URL"),
        (source.path(), &["--branch", "main"], "--branch needs a Git URL"),
        (source.path(), &["--from", "main"], "cannot read the repository at main"),
        (source.path(), &["--crds", "absent"], "absent: No such file"),
        (Path::new(&empty.url()), &[], "cannot find the default branch"),
    ] {
        let mut sandbox = Sandbox::start(source, arguments);
        sandbox.expect_exit(1, &[cause]).await;
        assert!(!sandbox.output().contains("Starting"));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn no_process_survives_even_sigkill() {
    let mut sandbox = Sandbox::start(repository_path("examples"), &["--path", "clusters/demo", "--watch"]);
    sandbox.connect().await;
    assert_eq!(sandbox.children().len(), 3);
    sandbox.process.kill();
    eventually("its children to end", async || sandbox.children().is_empty()).await;
}
