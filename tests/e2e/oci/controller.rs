use lockstep::manifest::FileTree;
use lockstep::source::{ArtifactOptions, Artifacts};
use rcgen::KeyPair;
use serde_json::{Value, json};

use super::cosign::{Form, Signer};
use crate::kustomization::rig::{NS, REQUESTED_AT, SOURCE_API, annotation, condition, object, with};
use crate::support::{Cluster, Controller, Registry, eventually};

const KIND: &str = "OCIRepository";

pub struct Repository<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a str,
}

impl<'a> Repository<'a> {
    /// Follows repository `app`, with an interval that no test waits for.
    async fn create(cluster: &'a Cluster, name: &'a str, registry: &Registry, fields: Value) -> Self {
        let spec = with(json!({"url": format!("oci://{}/app", registry.address), "interval": "1h"}), fields);
        cluster.apply(object(SOURCE_API, KIND, name, json!({"spec": spec}))).await;
        Self { cluster, name }
    }

    /// Changes the spec, asks for a pass, and returns the status that it leaves.
    pub async fn after(&self, change: Value) -> Value {
        let token = fastrand::u64(..).to_string();
        let mut patch = annotation(REQUESTED_AT, &token);
        patch["spec"] = change;
        self.cluster.patch(SOURCE_API, KIND, NS, self.name, patch).await;
        // Flux's controller also answers a request with the pass that only adds its finalizer.
        let is_handled = |object: &Value| {
            let ready = condition(&object["status"], "Ready")["status"].as_str();
            object["status"]["lastHandledReconcileAt"] == token && matches!(ready, Some("True" | "False"))
        };
        self.cluster.wait_for(SOURCE_API, KIND, NS, self.name, is_handled).await["status"].take()
    }

    async fn reconciled(&self) -> Value {
        self.after(json!({})).await
    }
}

async fn files(status: &Value) -> Vec<String> {
    let [url, digest] = ["url", "digest"].map(|field| status["artifact"][field].as_str().unwrap());
    let tree = Artifacts::new(ArtifactOptions::default()).tree(url, digest).await.unwrap();
    tree.list("").unwrap().into_iter().map(|(name, _)| name).collect()
}

async fn download(url: &Value) -> Vec<u8> {
    reqwest::get(url.as_str().unwrap())
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
        .bytes()
        .await
        .unwrap()
        .into()
}

#[track_caller]
fn assert_ready(status: &Value, revision: &str) {
    assert_eq!(condition(status, "Ready")["message"], format!("stored artifact for digest '{revision}'"));
    assert_eq!(status["artifact"]["revision"], revision);
}

#[track_caller]
fn assert_failed(status: &Value, reason: &str, cause: &str) {
    let ready = condition(status, "Ready");
    assert!(ready["reason"] == reason && ready["message"].as_str().unwrap().contains(cause), "{ready}");
}

async fn put_secret(cluster: &Cluster, name: &str, entries: Value) {
    cluster.apply(object("v1", "Secret", name, json!({"stringData": entries}))).await;
}

/// The cases share one control plane.
#[tokio::test]
async fn an_oci_repository_publishes_what_its_spec_selects_and_keeps_it_through_failures() {
    let Some(registry) = Registry::start().await else { return };
    let cluster = Cluster::start().await;
    let controller =
        Controller::start(&cluster, &["--controllers=oci-repository", "--max-artifact-bytes=100000"]);
    follows_tags_digests_and_ranges(&cluster, &registry).await;
    selects_and_copies_layers(&cluster, &registry).await;
    keeps_the_last_artifact_when_a_pull_fails(&cluster, &registry).await;
    logs_in_with_pull_secrets(&cluster, &registry).await;
    uses_a_proxy_and_plain_http_only_when_told_to(&cluster, &registry).await;
    publishes_only_what_is_signed(&cluster, &registry).await;
    assert!(!controller.log().contains(Registry::PASSWORD));
}

async fn follows_tags_digests_and_ranges(cluster: &Cluster, registry: &Registry) {
    let first = registry.push("app", "latest", &[&[("a.yaml", "1"), ("logo.png", "")]]).await;
    let repository = Repository::create(cluster, "tags", registry, json!({})).await;
    let status = repository.reconciled().await;
    assert_ready(&status, &format!("latest@{first}"));
    assert_eq!(status["artifact"]["path"], format!("ocirepository/default/tags/{first}.tar.gz"));
    assert_eq!(files(&status).await, ["a.yaml"]);
    assert!(status["url"].as_str().unwrap().ends_with("/tags/latest.tar.gz"));

    let layer = registry.stored(registry.manifest(&first)["layers"][0]["digest"].as_str().unwrap());
    let content = std::fs::read(&layer).unwrap();
    std::fs::write(&layer, "an unchanged revision is not pulled again").unwrap();
    assert_ready(&repository.reconciled().await, &format!("latest@{first}"));
    std::fs::write(&layer, content).unwrap();

    let status = repository.after(json!({"ignore": "a.yaml"})).await;
    assert_eq!(
        (files(&status).await, &status["observedIgnore"]),
        (vec!["logo.png".into()], &json!("a.yaml"))
    );
    let second = registry.push("app", "latest", &[&[("b.yaml", "2")]]).await;
    let status = repository.reconciled().await;
    assert_ready(&status, &format!("latest@{second}"));
    assert_eq!(download(&status["url"]).await, download(&status["artifact"]["url"]).await);

    let mut digests = Vec::new();
    for tag in ["1.9.0", "v1.10.0", "2.0.0"] {
        digests.push(registry.push("app", tag, &[&[("version", tag)]]).await);
    }
    assert_ready(
        &repository.after(json!({"ref": {"semver": "1.x"}})).await,
        &format!("v1.10.0@{}", digests[1]),
    );
    let status = repository.after(json!({"ref": {"digest": first}})).await;
    assert_ready(&status, &first);

    cluster.delete(SOURCE_API, KIND, NS, "tags").await;
    cluster.wait_until_gone(SOURCE_API, KIND, NS, "tags").await;
    assert_eq!(reqwest::get(status["url"].as_str().unwrap()).await.unwrap().status(), 404);
}

async fn selects_and_copies_layers(cluster: &Cluster, registry: &Registry) {
    let (chart, annotations) =
        (Registry::tarball(&[("chart", ""), ("logo.png", "")]), json!({"made": "today"}));
    let layers = [
        registry.push_blob("app", "example/first", Registry::tarball(&[("first", "")])).await,
        registry.push_blob("app", "example/chart", chart.clone()).await,
    ];
    registry.push_image("app", "two", json!({"layers": layers, "annotations": annotations})).await;
    let repository = Repository::create(cluster, "layers", registry, json!({"ref": {"tag": "two"}})).await;
    let status = repository.reconciled().await;
    assert_eq!((files(&status).await, &status["artifact"]["metadata"]), (vec!["first".into()], &annotations));
    assert_eq!(
        files(&repository.after(json!({"layerSelector": {"mediaType": "example/chart"}})).await).await,
        ["chart"]
    );
    let status = repository.after(json!({"layerSelector": {"operation": "copy"}})).await;
    assert_eq!(download(&status["artifact"]["url"]).await, chart);
    assert_eq!(status["artifact"]["digest"], layers[1]["digest"]);
    assert_eq!(status["observedLayerSelector"], json!({"mediaType": "example/chart", "operation": "copy"}));
}

async fn keeps_the_last_artifact_when_a_pull_fails(cluster: &Cluster, registry: &Registry) {
    const LAYER_FAILED: &str = "OCIArtifactLayerOperationFailed";
    registry.push("app", "good", &[&[("good", "")]]).await;
    registry.push("app", "large", &[&[("large", &"x".repeat(100_001))]]).await;
    let text = registry.push_blob("app", "text/plain", b"no tarball".into()).await;
    registry.push_image("app", "text", json!({"layers": [text]})).await;
    let repository = Repository::create(cluster, "failing", registry, json!({"ref": {"tag": "good"}})).await;
    let good = repository.reconciled().await["artifact"].take();
    for (change, reason, cause) in [
        (json!({"ref": {"tag": "absent"}}), "OCIArtifactPullFailed", "no manifest 'absent'"),
        (json!({"ref": {"tag": "large"}}), LAYER_FAILED, "size limit of 100000 bytes"),
        (json!({"ref": {"tag": "text"}}), LAYER_FAILED, "not a complete gzipped tarball"),
        (json!({"layerSelector": {"mediaType": "absent"}}), LAYER_FAILED, "no layer of media type 'absent'"),
        (json!({"ref": {"semver": "9.x"}}), "ReadOperationFailed", "no tag matches semver '9.x'"),
        (json!({"secretRef": {"name": "absent"}}), "AuthenticationFailed", "'default/absent' does not exist"),
        (json!({"url": format!("oci://{}/app:good", registry.address)}), "URLInvalid", "no tag"),
    ] {
        let status = repository.after(change).await;
        assert_failed(&status, reason, cause);
        assert_eq!((&status["artifact"], files(&status).await), (&good, vec!["good".into()]));
    }
}

async fn logs_in_with_pull_secrets(cluster: &Cluster, registry: &Registry) {
    let digest = registry.push("app", "private", &[&[("private", "")]]).await;
    let (secured, certificate) = registry.secured().await;
    put_secret(cluster, "authority", json!({"ca.crt": certificate})).await;
    for (name, address, password) in [
        ("right", secured.address, Registry::PASSWORD),
        ("wrong", secured.address, "wrong"),
        ("for-another", registry.address, Registry::PASSWORD),
    ] {
        let auths =
            json!({"auths": {address.to_string(): {"username": Registry::USERNAME, "password": password}}});
        put_secret(cluster, name, json!({".dockerconfigjson": auths.to_string()})).await;
    }
    cluster
        .apply(object("v1", "ServiceAccount", "puller", json!({"imagePullSecrets": [{"name": "right"}]})))
        .await;

    let fields = json!({"ref": {"tag": "private"}, "insecure": true, "secretRef": {"name": "wrong"}});
    let repository = Repository::create(cluster, "private", &secured, fields).await;
    for (change, cause) in [
        (json!({}), "certificate"),
        (json!({"certSecretRef": {"name": "authority"}}), "refuses the credentials"),
        (json!({"secretRef": {"name": "for-another"}}), "needs credentials"),
    ] {
        assert_failed(&repository.after(change).await, "OCIArtifactPullFailed", cause);
    }
    for change in [
        json!({"serviceAccountName": "puller"}),
        json!({"serviceAccountName": null, "secretRef": {"name": "right"}}),
    ] {
        assert_ready(&repository.after(change).await, &format!("private@{digest}"));
    }
}

/// The registry answers for any host, so it can play a proxy that has only plain HTTP behind it.
async fn uses_a_proxy_and_plain_http_only_when_told_to(cluster: &Cluster, registry: &Registry) {
    let digest = registry.push("app", "proxied", &[&[("proxied", "")]]).await;
    put_secret(cluster, "proxy", json!({"address": format!("http://{}", registry.address)})).await;
    let fields = json!({"url": "oci://registry.test/app", "ref": {"tag": "proxied"}, "proxySecretRef": {"name": "proxy"}});
    let repository = Repository::create(cluster, "proxied", registry, fields).await;
    assert_failed(&repository.reconciled().await, "OCIArtifactPullFailed", "cannot reach the registry");
    assert_ready(&repository.after(json!({"insecure": true})).await, &format!("proxied@{digest}"));
}

async fn publishes_only_what_is_signed(cluster: &Cluster, registry: &Registry) {
    let Some(signer) = Signer::new() else { return };
    let stranger = KeyPair::generate().unwrap().public_key_pem();
    put_secret(
        cluster,
        "keys",
        json!({"old.pub": stranger, "new.pub": signer.public_key(), "notes": "no key"}),
    )
    .await;
    put_secret(cluster, "no-keys", json!({"cosign.pem": signer.public_key()})).await;
    let signed = registry.push("app", "release", &[&[("signed", "")]]).await;
    let fields = json!({"ref": {"tag": "release"}, "verify": {"secretRef": {"name": "keys"}}});
    let repository = Repository::create(cluster, "signed", registry, fields).await;
    let status = repository.reconciled().await;
    assert_failed(&status, "VerificationError", "matches a trusted key");
    assert!(status["artifact"].is_null());

    signer.sign(registry, &signed, Form::Bundle);
    let (status, revision) = (repository.reconciled().await, format!("release@{signed}"));
    assert_ready(&status, &revision);
    assert_eq!(
        condition(&status, "SourceVerified")["message"],
        format!("verified signature of revision {revision}")
    );
    let announced =
        format!("stored artifact with revision '{revision}' from 'oci://{}/app'", registry.address);
    let is_announced =
        async || cluster.list("v1", "Event", NS).await.iter().any(|it| it["message"] == announced);
    eventually("the event", is_announced).await;

    registry.push("app", "release", &[&[("unsigned", "")]]).await;
    for (change, reason, cause) in [
        (json!({}), "VerificationError", "matches a trusted key"),
        (json!({"verify": {"secretRef": {"name": "no-keys"}}}), "VerificationError", "'.pub'"),
        (json!({"verify": {"secretRef": null}}), "UnsupportedField", "keyless"),
    ] {
        let status = repository.after(change).await;
        assert_failed(&status, reason, cause);
        assert_eq!(condition(&status, "SourceVerified")["status"], "False");
        assert_eq!(files(&status).await, ["signed"]);
    }
}
