//! The Git client against a real Git server.

mod increments;
mod logins;
pub mod signatures;

use std::fs;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

use lockstep::credentials::Entries;
use lockstep::manifest::FileTree;
use lockstep::source::git::{CommitFiles, Error, Git, Kept, Reference, Remote, Request, Snapshot};
use lockstep::source::{LimitExceeded, Limits, PackOptions, pack_folder};
use tokio::io::AsyncReadExt;

use crate::support::GitServer;

const TIMEOUT: Duration = Duration::from_secs(90);

fn main_branch() -> Reference {
    Reference::Branch("main".into())
}

fn pinned(hash: &str, branch: Option<&str>) -> Reference {
    Reference::Commit { hash: hash.into(), branch: branch.map(Into::into), label: None }
}

fn entries(secret: &[(&str, &str)]) -> Entries {
    secret.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec().into())).collect()
}

/// As Notepad saves it.
fn from_windows(text: &str) -> String {
    format!("\u{feff}{}\r\n", text.trim_end().replace('\n', "\r\n"))
}

fn request(url: &str, secret: &[(&str, &str)], reference: Reference) -> Request {
    let remote = Remote::parse(url).unwrap().authenticated(&entries(secret)).unwrap();
    Request {
        remote,
        reference,
        submodules: false,
        known_revision: None,
        timeout: TIMEOUT,
        kept: Kept::default(),
    }
}

async fn send(request: Request) -> Result<Option<Snapshot>, Error> {
    Git::new(Limits::default()).fetch(request).await
}

async fn fetch(server: &GitServer, reference: Reference) -> Result<Snapshot, Error> {
    send(request(&server.url(), &[], reference)).await.map(Option::unwrap)
}

async fn failure(request: Request) -> String {
    send(request).await.err().expect("the fetch should fail").to_string()
}

fn tarball(snapshot: &Snapshot) -> Vec<u8> {
    let mut bytes = Vec::new();
    snapshot.pack(&PackOptions::default(), TIMEOUT, &mut bytes).unwrap();
    bytes
}

/// The contents of all files, joined.
fn text(snapshot: &Snapshot) -> String {
    let (bytes, mut text) = (tarball(snapshot), String::new());
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&bytes[..])).entries().unwrap() {
        entry.unwrap().read_to_string(&mut text).unwrap();
    }
    text
}

fn both_protocols() -> [GitServer; 2] {
    let servers = [GitServer::start(), GitServer::start()];
    servers[1].use_old_protocol();
    servers
}

#[tokio::test]
async fn each_kind_of_reference_gives_its_files_and_the_revision_that_flux_writes() {
    for server in both_protocols() {
        let old = server.commit(&[("a", Some("old"))]);
        server.git(&["tag", "light"]);
        server.git(&["tag", "--annotate", "--message=Release", "v1"]);
        server.git(&["update-ref", "refs/pull/1/head", &old]);
        server.git(&["branch", "main-old"]);
        let new = server.commit(&[("a", Some("new"))]);
        let labelled = Reference::Commit { hash: old.clone(), branch: None, label: Some("refs/x".into()) };
        for (reference, revision, content) in [
            (main_branch(), format!("main@sha1:{new}"), "new"),
            (Reference::Tag("light".into()), format!("light@sha1:{old}"), "old"),
            (Reference::Tag("v1".into()), format!("v1@sha1:{old}"), "old"),
            (Reference::Name("refs/tags/v1^{}".into()), format!("refs/tags/v1^{{}}@sha1:{old}"), "old"),
            (Reference::Name("refs/pull/1/head".into()), format!("refs/pull/1/head@sha1:{old}"), "old"),
            (pinned(&new, None), format!("sha1:{new}"), "new"),
            (pinned(&old, Some("main")), format!("main@sha1:{old}"), "old"),
            (labelled, format!("refs/x@sha1:{old}"), "old"),
        ] {
            let snapshot = fetch(&server, reference).await.unwrap();
            assert_eq!((&snapshot.revision, text(&snapshot).as_str()), (&revision, content));
            assert_eq!(snapshot.subject, "Change the files");
        }
    }
}

#[tokio::test]
async fn a_commit_gives_the_same_tarball_as_its_checkout() {
    let server = GitServer::start();
    let common: String = (0..200).map(|line| format!("line: {line}\n")).collect();
    for number in 0..60 {
        fs::write(server.work_tree().join(format!("similar-{number}")), format!("{common}{number}")).unwrap();
    }
    fs::write(server.work_tree().join("a.sh"), "").unwrap();
    fs::set_permissions(server.work_tree().join("a.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("a.sh", server.work_tree().join("link")).unwrap();
    let first =
        server.commit(&[("a/b", Some("b")), ("a/.sourceignore", Some("*.md")), ("a/c.md", Some("c"))]);
    server.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{first},module")]);
    server.git(&["commit", "--message=Add a submodule"]);
    fs::create_dir(server.work_tree().join("module")).unwrap();

    let mut expected = Vec::new();
    pack_folder(&server.work_tree(), &PackOptions::default(), &mut expected).unwrap();
    let snapshot = fetch(&server, main_branch()).await.unwrap();
    assert_eq!(tarball(&snapshot), expected);
    let late = snapshot.pack(&PackOptions::default(), Duration::ZERO, Vec::new()).unwrap_err();
    assert!(late.to_string().contains("timeout"), "{late}");
}

#[tokio::test]
async fn a_known_revision_costs_no_pack_and_a_known_commit_no_request() {
    let server = GitServer::start();
    let commit = server.commit(&[]);
    let knowing = |reference| Request {
        known_revision: Some(format!("main@sha1:{commit}")),
        ..request(&server.url(), &[], reference)
    };
    assert!(send(knowing(pinned(&commit, Some("main")))).await.unwrap().is_none());
    assert_eq!(server.requests().len(), 0);
    assert!(send(knowing(main_branch())).await.unwrap().is_none());
    assert_eq!(server.packs_requested(), 0);
    server.commit(&[]);
    assert!(send(knowing(main_branch())).await.unwrap().is_some());
}

#[tokio::test]
async fn a_commit_must_be_in_the_history_of_its_branch() {
    let server = GitServer::start();
    server.commit(&[]);
    server.git(&["switch", "--create", "side"]);
    let on_side = server.commit(&[("a", Some("side"))]);
    server.commit(&[]);
    server.git(&["switch", "--detach"]);
    let from_fork = server.commit(&[("a", Some("fork"))]);
    server.git(&["update-ref", "refs/pull/1/head", &from_fork]);

    assert_eq!(text(&fetch(&server, pinned(&on_side, None)).await.unwrap()), "side");
    for reference in [pinned(&on_side, Some("main")), pinned(&from_fork, None)] {
        assert!(matches!(fetch(&server, reference).await, Err(Error::NotInHistory(_))));
    }
}

#[tokio::test]
async fn the_default_branch_is_the_one_that_head_names() {
    for server in both_protocols() {
        server.commit(&[]);
        server.git(&["switch", "--create", "trunk"]);
        let remote = Remote::parse(&server.url()).unwrap();
        assert_eq!(Git::new(Limits::default()).default_branch(remote).await.unwrap(), "trunk");
    }
}

#[tokio::test]
async fn what_is_missing_is_named() {
    for server in both_protocols() {
        assert_eq!(failure(request(&server.url(), &[], main_branch())).await, "the repository is empty");
        server.commit(&[]);
        let prefix = request(&server.url(), &[], Reference::Branch("mai".into()));
        assert_eq!(failure(prefix).await, "the repository has no reference 'refs/heads/mai'");
        let elsewhere = request(&format!("{}-other", server.url()), &[], main_branch());
        assert_eq!(failure(elsewhere).await, "the server answered 404 Not Found");
    }
}

#[tokio::test]
async fn a_pack_that_is_cut_short_is_an_error() {
    for server in both_protocols() {
        server.commit(&[("a", Some("a"))]);
        server.cut_packs();
        assert!(matches!(fetch(&server, main_branch()).await, Err(Error::Transfer(_))));
    }
}

#[tokio::test]
async fn a_pack_past_the_limits_is_refused_but_history_is_not_fetched() {
    let server = GitServer::start();
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(50_000).collect();
    let within = async |bytes, files| {
        Git::new(Limits { bytes, files }).fetch(request(&server.url(), &[], main_branch())).await
    };
    server.commit(&[("large", Some(&noise))]);
    assert!(matches!(within(10_000, 9).await, Err(Error::TooLarge(LimitExceeded::Bytes(10_000)))));
    server.commit(&[("large", None)]);
    assert!(within(10_000, 9).await.is_ok());

    let names: Vec<_> = (0..30).map(|number| number.to_string()).collect();
    server.commit(&names.iter().map(|name| (name.as_str(), Some(name.as_str()))).collect::<Vec<_>>());
    assert!(matches!(within(10_000, 2).await, Err(Error::TooLarge(LimitExceeded::Files(2)))));
}

#[tokio::test]
async fn a_refused_password_is_not_repeated() {
    let server = GitServer::start();
    server.commit(&[]);
    server.require_basic_auth("user", "right");
    let url = server.url().replace("://", "://user:hunter2@");
    let message = failure(request(&url, &[], main_branch())).await;
    assert!(message.contains("401") && !message.contains("hunter2"), "{message}");
    assert!(send(request(&url, &[("password", "right")], main_branch())).await.is_ok());
}

#[tokio::test]
async fn a_redirect_to_another_server_is_followed_without_credentials() {
    let (old, new) = (GitServer::start(), GitServer::start());
    let commit = new.commit(&[]);
    old.require_basic_auth("user", "secret");
    old.redirect_to(&new);
    let secret = [("username", "user"), ("password", "secret")];
    assert_eq!(send(request(&old.url(), &secret, main_branch())).await.unwrap().unwrap().commit, commit);
    assert!(new.requests().iter().all(|request| request.authorization.is_none()));

    new.redirect_to(&old);
    assert!(failure(request(&old.url(), &secret, main_branch())).await.contains("redirects more than"));
}

#[tokio::test]
async fn https_needs_a_trusted_certificate() {
    let (server, certificate) = GitServer::start_with_tls();
    server.commit(&[]);
    assert!(send(request(&server.url(), &[("ca.crt", &certificate)], main_branch())).await.is_ok());
    let message = failure(request(&server.url(), &[], main_branch())).await;
    assert!(message.contains("certificate"), "{message}");
}

#[tokio::test]
async fn a_timeout_or_a_dropped_fetch_closes_the_connection() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/repository", silent.local_addr().unwrap());
    let closes = async |mut stream: tokio::net::TcpStream| {
        assert!(tokio::time::timeout(TIMEOUT, stream.read_to_end(&mut Vec::new())).await.is_ok());
    };

    let hurried = Request { timeout: Duration::from_millis(500), ..request(&url, &[], main_branch()) };
    assert!(matches!(send(hurried).await, Err(Error::Timeout(_))));
    closes(silent.accept().await.unwrap().0).await;

    let identity = fs::read_to_string(signatures::Signers::new().new_ssh_key("a", "ed25519").0);
    let secret = [("identity", &*identity.unwrap()), ("known_hosts", "#")];
    let over_ssh = request(&url.replace("http", "ssh"), &secret, main_branch());
    assert!(matches!(
        send(Request { timeout: Duration::from_millis(500), ..over_ssh }).await,
        Err(Error::Timeout(_))
    ));
    closes(silent.accept().await.unwrap().0).await;

    let accepted = tokio::select! {
        _ = send(request(&url, &[], main_branch())) => panic!("the server never answers"),
        accepted = silent.accept() => accepted.unwrap().0,
    };
    closes(accepted).await;
}
