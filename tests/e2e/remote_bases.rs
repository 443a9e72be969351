//! `lockstep build` on bases and files that servers on loopback hold.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use axum::http::{HeaderMap, header};
use axum::response::Redirect;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::support::GitServer;

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

/// What the program prints, or its complaint.
fn run(program: &str, kustomization: &str, flags: &[&str]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kustomization.yaml"), kustomization).unwrap();
    let mut command = Command::new(program);
    command
        .arg("build")
        .args(flags)
        .current_dir(&folder)
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap());
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn build(kustomization: &str, flags: &[&str]) -> Result<String, String> {
    run(env!("CARGO_BIN_EXE_lockstep"), kustomization, flags)
}

/// Also checks it against the `kustomize` on `PATH`, if there is one.
fn build_as_kustomize(kustomization: &str) -> Result<String, String> {
    let ours = build(kustomization, &[]);
    if Command::new("kustomize").arg("version").output().is_ok() {
        let theirs = run("kustomize", kustomization, &[]);
        assert_eq!(ours.as_ref().ok(), theirs.as_ref().ok(), "{kustomization}\n{ours:?}\n{theirs:?}");
    }
    ours
}

/// `base` holds the ConfigMap `name`.
fn commit_base(git: &GitServer, name: &str) -> String {
    git.commit(&[
        ("base/kustomization.yaml", Some("resources: [a.yaml]")),
        ("base/a.yaml", Some(&config_map(name))),
    ])
}

async fn serve(router: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

#[test]
fn a_ref_is_a_branch_a_tag_or_a_commit() {
    let git = GitServer::start();
    let first = commit_base(&git, "first");
    git.git(&["branch", "both"]);
    git.git(&["branch", "release/1"]);
    commit_base(&git, "second");
    git.git(&["tag", "--annotate", "--message=Tag", "both"]);
    commit_base(&git, "third");
    for (query, name) in [
        ("", "third"),
        ("?ref=HEAD", "third"),
        ("?ref=release/1", "first"),
        ("?version=both", "second"),
        ("?ref=refs/heads/both&timeout=1m", "first"),
        (&format!("?ref={first}"), "first"),
    ] {
        let printed = build_as_kustomize(&format!("resources: ['{}//base{query}']", git.url()));
        assert_eq!(printed, Ok(config_map(name)), "{query}");
    }
    let missing = build_as_kustomize(&format!("resources: ['{}//base?ref=gone']", git.url()));
    assert!(missing.unwrap_err().contains("no reference 'gone'"));
}

#[test]
fn overlays_components_links_and_origins_work_inside_a_repository() {
    let git = GitServer::start();
    commit_base(&git, "a");
    symlink("base", git.work_tree().join("link")).unwrap();
    git.commit(&[
        ("kustomization.yaml", Some("{resources: [base], nameSuffix: -root}")),
        (
            "overlay/kustomization.yaml",
            Some("{resources: [../link], namePrefix: o-, configMapGenerator: [name: g]}"),
        ),
        ("part/kustomization.yaml", Some("{kind: Component, namespace: moved}")),
    ]);
    let kustomization = "resources: ['URL//overlay?ref=main', 'URL//?ref=main']\n\
        components: ['URL//part?ref=main']\n\
        buildMetadata: [originAnnotations, transformerAnnotations]"
        .replace("URL", &git.url());
    assert!(build(&kustomization, &[]).unwrap().contains("name: o-a\n  namespace: moved"));
    assert_eq!(git.packs_requested(), 1);
    build_as_kustomize(&kustomization).unwrap();
}

#[test]
fn a_remote_base_reads_nothing_outside_its_directory_or_repository() {
    let (git, local) = (GitServer::start(), tempfile::tempdir().unwrap());
    let local_file = local.path().join("a.yaml");
    fs::write(&local_file, config_map("local")).unwrap();
    commit_base(&git, "a");
    symlink(&local_file, git.work_tree().join("base/out.yaml")).unwrap();
    symlink("loop", git.work_tree().join("base/loop")).unwrap();
    for (entry, problem) in [
        (local_file.to_str().unwrap(), "outside the repository"),
        ("../../other", "outside the repository"),
        ("out.yaml", "outside the repository"),
        ("loop", "too many links"),
        ("../b.yaml", "outside the kustomization's directory"),
        (&format!("{}//base", git.url()), "cycle"),
    ] {
        let inner = format!("resources: ['{entry}']");
        git.commit(&[("base/kustomization.yaml", Some(&inner)), ("b.yaml", Some(&config_map("b")))]);
        let outer = format!("resources: ['{}//base']", git.url());
        let message = build(&outer, &["--load-restrictor=LoadRestrictionsNone"]).unwrap_err();
        assert!(message.contains(problem), "{message}");
    }
}

#[test]
fn credentials_in_a_url_are_used_and_never_repeated() {
    let git = GitServer::start();
    commit_base(&git, "a");
    git.require_basic_auth("user", "hunter2");
    let with = |password: &str, dir: &str| {
        let url = git.url().replace("://", &format!("://user:{password}@"));
        build(&format!("{{resources: ['{url}//{dir}'], buildMetadata: [originAnnotations]}}"), &[])
    };
    for text in [
        with("hunter2", "base").unwrap(),
        with("hunter2", "gone").unwrap_err(),
        with("hunter3", "base").unwrap_err(),
    ] {
        assert!(text.contains(&git.url()) && !text.contains("hunter"), "{text}");
    }
}

#[test]
fn the_flag_stops_every_request() {
    let git = GitServer::start();
    commit_base(&git, "a");
    for setting in
        ["resources: ['URL//base']", "resources: ['git::URL//base']", "patches: [path: 'URL/p.yaml']"]
    {
        let message = build(&setting.replace("URL", &git.url()), &["--no-remote-bases"]).unwrap_err();
        assert!(message.contains("--no-remote-bases"), "{message}");
    }
    assert!(git.requests().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn any_file_may_be_a_url() {
    let router = axum::Router::new()
        .route("/o/r/main/a.yaml", get(async || config_map("a")))
        .route("/o/r/main/bad.yaml", get(async || "kind: A"))
        .route("/patch.yaml", get(async || config_map("a") + "data: {k: v}"))
        .route("/settings", get(async || "A=1\n"));
    let url = format!("http://{}", serve(router).await);
    let build = |kustomization: &str| build_as_kustomize(&kustomization.replace("URL", &url));
    let printed = build(
        "resources: [URL/o/r/main/a.yaml]\npatches: [path: URL/patch.yaml]\n\
         configMapGenerator: [{name: g, envs: [URL/settings], files: [URL/settings]}]\n\
         buildMetadata: [originAnnotations]",
    );
    assert!(printed.unwrap().contains("k: v"));
    assert!(build("resources: [URL/o/r/main/gone.yaml]").unwrap_err().contains("404"));
    assert!(build("resources: [URL/o/r/main/bad.yaml]").unwrap_err().contains("no `metadata.name`"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redirect_to_another_server_takes_no_credential_along() {
    let tell = async |headers: HeaderMap| {
        let is_told = [header::AUTHORIZATION, header::REFERER].iter().any(|name| headers.contains_key(name));
        config_map(if is_told { "told" } else { "untold" })
    };
    let other = format!("http://{}/", serve(axum::Router::new().fallback(tell)).await);
    let redirect = get(async move || Redirect::temporary(&other));
    let first = serve(axum::Router::new().route("/away", redirect).fallback(tell)).await;
    for (path, name) in [("here", "told"), ("away", "untold")] {
        let printed = build(&format!("resources: ['http://user:secret@{first}/{path}?token']"), &[]);
        assert_eq!(printed, Ok(config_map(name)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endless_file_and_a_silent_repository_end_the_build() {
    let endless = async || {
        let chunk = bytes::Bytes::from(vec![b'#'; 1 << 20]);
        axum::body::Body::from_stream(futures::stream::repeat(Ok::<_, std::convert::Infallible>(chunk)))
    };
    let router = axum::Router::new().route("/a.yaml", get(endless)).fallback(std::future::pending::<()>);
    let address = serve(router).await;
    for (setting, problem) in [
        (format!("resources: ['http://{address}/a.yaml']"), "limit of 268435456 bytes"),
        (format!("components: ['http://{address}/o/r?timeout=100ms']"), "timeout of 100ms"),
    ] {
        let message = build(&setting, &[]).unwrap_err();
        assert!(message.contains(problem), "{message}");
    }
}
