use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::Path;
use axum::response::IntoResponse;

use super::*;
use crate::manifest::FileTree;
use crate::source::unpack::tests::tarball;
use crate::source::{Algorithm, Retention};

fn content() -> Vec<u8> {
    tarball(&[("a.yaml", "a")])
}

fn digest() -> String {
    Algorithm::Sha256.digest(&content()[..]).unwrap().to_string()
}

/// Serves the artifact, or the fault that the path names.
struct Server {
    address: String,
    requests: Arc<AtomicUsize>,
}

impl Server {
    async fn start() -> Self {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        let answer = move |Path(name): Path<String>| async move {
            counter.fetch_add(1, Ordering::SeqCst);
            match name.as_str() {
                "hang" => std::future::pending().await,
                "other" => tarball(&[("b.yaml", "b")]).into_response(),
                "good" | "copy" => content().into_response(),
                status => status.parse::<StatusCode>().unwrap().into_response(),
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let router = axum::Router::new().route("/{name}", axum::routing::get(answer));
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { address, requests }
    }

    fn url(&self, name: &str) -> String {
        format!("http://{}/{name}", self.address)
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

async fn setup() -> (Server, Artifacts) {
    (Server::start().await, Artifacts::new(ArtifactOptions::default()))
}

#[tokio::test]
async fn a_file_too_large_for_a_build_is_refused_when_it_is_read() {
    let server = Server::start().await;
    let artifacts = Artifacts::new(ArtifactOptions { largest_read: 0, ..ArtifactOptions::default() });
    let tree = artifacts.tree(&server.url("good"), &digest()).await.unwrap();
    assert_eq!(tree.read("a.yaml").unwrap_err().to_string(), "the file exceeds the limit of 0 bytes read");
}

#[tokio::test]
async fn many_callers_share_one_download_until_the_last_lets_go() {
    let (server, artifacts) = setup().await;
    let (url, digest) = (server.url("good"), digest());
    let trees = futures::future::try_join_all((0..200).map(|_| artifacts.tree(&url, &digest))).await.unwrap();
    assert!(trees.iter().all(|tree| Arc::ptr_eq(tree, &trees[0])));
    assert_eq!(artifacts.tree(&url, &digest).await.unwrap().read("a.yaml").unwrap(), b"a");
    assert_eq!(server.requests(), 1);

    drop(trees);
    artifacts.tree(&url, &digest).await.unwrap();
    assert_eq!(server.requests(), 2);
}

#[tokio::test]
async fn a_cached_digest_is_given_only_to_a_url_that_delivers_it() {
    let (server, artifacts) = setup().await;
    let tree = artifacts.tree(&server.url("good"), &digest()).await.unwrap();
    let error = artifacts.tree(&server.url("other"), &digest()).await.unwrap_err();
    assert!(matches!(error, Error::DigestMismatch { .. }), "{error}");
    assert!(Arc::ptr_eq(&tree, &artifacts.tree(&server.url("copy"), &digest()).await.unwrap()));
}

#[tokio::test]
async fn a_new_digest_under_the_same_url_is_not_answered_with_the_old_tree() {
    let (server, artifacts) = setup().await;
    let _held = artifacts.tree(&server.url("good"), &digest()).await.unwrap();
    assert!(artifacts.tree(&server.url("good"), &"0".repeat(64)).await.is_err());
}

#[tokio::test]
async fn only_200_succeeds_and_failures_are_not_remembered() {
    let (server, artifacts) = setup().await;
    let cases = [("404", true, true), ("404", true, true), ("503", false, true), ("204", false, false)];
    for (status, not_found, transient) in cases {
        let error = artifacts.tree(&server.url(status), &digest()).await.unwrap_err();
        assert_eq!((error.is_not_found(), error.is_transient()), (not_found, transient), "{error}");
    }
    assert_eq!(server.requests(), cases.len());
}

#[tokio::test]
async fn a_silent_server_meets_the_deadline_and_no_credential_is_repeated() {
    let server = Server::start().await;
    let artifacts =
        Artifacts::new(ArtifactOptions { timeout: Duration::from_millis(20), ..Default::default() });
    let url = format!("http://user:hunter2@{}/hang?token=hunter2", server.address);
    let error = artifacts.tree(&url, &digest()).await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("timed out"), "{error}");
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_download_past_the_size_limit_is_refused() {
    let server = Server::start().await;
    let artifacts =
        Artifacts::new(ArtifactOptions { limits: Limits { bytes: 9, files: 9 }, ..Default::default() });
    assert!(matches!(artifacts.tree(&server.url("good"), &digest()).await, Err(Error::TooLarge { .. })));
}

#[tokio::test]
async fn our_own_artifacts_are_read_from_disk() {
    let server = Server::start().await;
    let storage = Storage::new(None, &server.address, Retention::default()).unwrap();
    let artifacts = Artifacts::new(ArtifactOptions { storage: Some(storage.clone()), ..Default::default() });
    let url = storage.url("kind/ns/name/1.tar.gz");
    assert!(artifacts.tree(&url, &digest()).await.unwrap_err().is_not_found());

    storage.store("kind/ns/name/1.tar.gz", |file| file.write_all(&content())).unwrap();
    assert_eq!(artifacts.tree(&url, &digest()).await.unwrap().read("a.yaml").unwrap(), b"a");
    assert_eq!(server.requests(), 0);
}

#[test]
fn each_host_override_applies_to_its_own_controller() {
    let options =
        ArtifactOptions { source_controller_host: Some("localhost:1".into()), ..Default::default() };
    let both = ArtifactOptions { source_watcher_host: Some("localhost:2".into()), ..options.clone() };
    for (url, options, expected) in [
        ("http://source-controller.svc.:80/a/b?c", &both, "http://localhost:1/a/b?c"),
        ("http://source-watcher.svc/a", &both, "http://localhost:2/a"),
        ("http://source-watcher.svc/a", &options, "http://source-watcher.svc/a"),
    ] {
        assert_eq!(download_url(url, options).unwrap().as_str(), expected);
    }
    assert!(matches!(download_url("file:///a.tar.gz", &options), Err(Error::InvalidUrl(_))));
}
