//! Artifacts that another controller serves over HTTP.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use axum::body::Body;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use lockstep::source::Algorithm;
use serde_json::{Value, json};

use super::rig::*;

fn tarball(files: &[(String, String)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in files {
        // The library's own setter refuses `..`.
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(text.len() as u64);
        header.set_cksum();
        archive.append(&header, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn manifest(folder: &str, name: &str, value: &str) -> (String, String) {
    (format!("{folder}/{name}.yaml"), config_map(name, value).to_string())
}

#[derive(Default)]
struct Served {
    downloads: AtomicUsize,
    is_cut: AtomicBool,
}

/// Serves the bytes from a new server, as a revision of GitRepository `served`.
async fn publish(rig: &Rig, revision: &str, bytes: Vec<u8>, is_cut: bool) -> Arc<Served> {
    let served = Arc::new(Served { is_cut: is_cut.into(), ..Served::default() });
    let (state, digest) = (served.clone(), Algorithm::Sha256.digest(&bytes[..]).unwrap().to_string());
    let answer = async move || {
        state.downloads.fetch_add(1, SeqCst);
        if !state.is_cut.load(SeqCst) {
            return Body::from(bytes);
        }
        let half = stream::iter([Ok(bytes[..bytes.len() / 2].to_vec())]);
        Body::from_stream(half.chain(stream::once(async {
            tokio::task::yield_now().await;
            Err(io::Error::other("cut"))
        })))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/a.tar.gz", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

    let spec = json!({"spec": {"url": rig.git.url(), "interval": "1h", "suspend": true}});
    let source = rig.cluster.apply(object(SOURCE_API, "GitRepository", "served", spec)).await;
    let metadata = json!({"org.opencontainers.image.revision": "origin"});
    let artifact = json!({"url": url, "path": "a.tar.gz", "revision": revision, "digest": digest, "metadata": metadata, "lastUpdateTime": "2020-01-01T00:00:00Z"});
    rig.patch_status(&source, json!({"artifact": artifact})).await;
    served
}

fn from_served() -> Value {
    json!({"sourceRef": {"name": "served"}})
}

#[tokio::test]
async fn a_cut_oversized_or_escaping_artifact_deletes_nothing_and_stops_nobody_else() {
    let rig = Rig::start_with(&["--max-artifact-bytes=100000", "--max-artifact-files=50"], false).await;
    let files = |value| vec![manifest("app", "a", value), manifest("app", "precious", "1")];
    publish(&rig, "first", tarball(&files("1")), false).await;
    let app = rig.create("app", from_served()).await;
    app.ready_at("first").await;
    let (uid, healthy) =
        (rig.uid(&config_map("precious", "")).await, rig.deploy("healthy", json!({}), &[]).await);

    let instead = |more: Vec<(String, String)>| tarball(&[&files("2")[..1], &more].concat());
    let whole = tarball(&files("2"));
    for (bytes, reason, complaint) in [
        (whole[..whole.len() - 20].to_vec(), "ArtifactFailed", "not a complete gzipped tarball"),
        (instead(vec![("big".into(), "0".repeat(100_001))]), "ArtifactFailed", "limit of 100000 bytes"),
        (
            instead((0..50).map(|n| (n.to_string(), "".into())).collect()),
            "ArtifactFailed",
            "limit of 50 files",
        ),
        (instead(vec![manifest("..", "b", "1")]), "ArtifactFailed", "has an invalid name"),
        (instead(vec![("app/deep.yaml".into(), "[".repeat(50_000))]), "BuildFailed", "deep.yaml"),
    ] {
        publish(&rig, "bad", bytes, false).await;
        app.failure(reason, complaint).await;
        healthy.update(&[config_map("healthy", complaint)]).await;
    }

    let served = publish(&rig, "second", whole, true).await;
    app.failure("ArtifactFailed", "cannot download artifact").await;
    assert_eq!(rig.live(&config_map("a", "")).await.unwrap()["data"]["k"], "1");
    served.is_cut.store(false, SeqCst);
    app.ready_at("second").await;
    assert_eq!(rig.uid(&config_map("precious", "")).await, uid);
}

#[tokio::test]
async fn many_kustomizations_share_one_download_and_each_reports_the_origin_revision() {
    let rig = Rig::start().await;
    let names = Vec::from_iter((0..20).map(|n| format!("app{n}")));
    for name in &names {
        rig.create(name, from_served()).await;
    }
    // The second revision makes each prune, and so build all the others.
    for revision in ["first", "second"] {
        let files = names.iter().map(|name| manifest(name, &format!("{name}-{revision}"), "1"));
        let served = publish(&rig, revision, tarball(&Vec::from_iter(files)), false).await;
        for name in &names {
            assert_eq!(inventory(&rig.app(name).ready_at(revision).await).len(), 1);
        }
        rig.app("app0").reconcile().await;
        assert_eq!(served.downloads.load(SeqCst), 1, "{revision}");
    }

    let app = rig.app("app0");
    let history = &app.status().await["history"][0];
    assert_eq!(history["metadata"], json!({"revision": "second", "originRevision": "origin"}));
    for text in ["app0-second created", "app0-first deleted", "Reconciliation finished"] {
        assert_eq!(
            app.event_saying(text).await["metadata"]["kustomize.toolkit.fluxcd.io/originRevision"],
            "origin"
        );
    }
}
