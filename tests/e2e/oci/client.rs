use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use lockstep::manifest::FileTree;
use lockstep::source::Limits;
use lockstep::source::http::Route;
use lockstep::source::oci::{Access, Error, Image, Login, Oci, Pulled};
use serde_json::json;

use super::servers::{IDENTITY_TOKEN, layer_store, other_dialect, serve, with_token_service};
use crate::support::Registry;

const TIMEOUT: Duration = Duration::from_secs(60);

fn image(address: SocketAddr) -> Image {
    format!("{address}/app:v1").parse().unwrap()
}

async fn pull(address: SocketAddr, access: Access) -> Result<Pulled, Error> {
    Ok(Oci::new(Limits::default()).pull_image(&image(address), access, None, TIMEOUT).await?.unwrap())
}

async fn refusal(address: SocketAddr, access: Access) -> String {
    pull(address, access).await.err().expect("the pull should fail").to_string()
}

fn with_password(password: &str) -> Access {
    let login = Login::Password { username: Registry::USERNAME.into(), password: password.into() };
    Access { login: Some(login), ..Access::default() }
}

fn trusting(certificate: &str, access: Access) -> Access {
    Access { route: Route { authorities: Some(certificate.into()), ..Route::default() }, ..access }
}

async fn registry_with_an_image() -> Option<(Registry, String)> {
    let registry = Registry::start().await?;
    let digest = registry.push("app", "v1", &[&[("a", "1"), ("b", "1")], &[(".wh.a", ""), ("c", "2")]]).await;
    Some((registry, digest))
}

#[tokio::test]
async fn an_image_is_all_its_layers_also_behind_an_index_and_is_not_pulled_twice() {
    let Some((registry, digest)) = registry_with_an_image().await else { return };
    let Pulled { digest: pulled, tree } = pull(registry.address, Access::default()).await.unwrap();
    assert_eq!(pulled.to_string(), digest);
    assert_eq!(Vec::from_iter(tree.list("").unwrap().into_iter().map(|(name, _)| name)), ["b", "c"]);

    let (oci, image) = (Oci::new(Limits::default()), image(registry.address));
    let again = async || oci.pull_image(&image, Access::default(), Some(&pulled), TIMEOUT).await.unwrap();
    assert!(again().await.is_none());
    let size = fs::metadata(registry.stored(&digest)).unwrap().len();
    let child = json!({"mediaType": registry.manifest(&digest)["mediaType"], "digest": digest, "size": size});
    let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [child]});
    registry.push_manifest("app", "v1", &index).await;
    assert!(again().await.is_none());
    assert_eq!(pull(registry.address, Access::default()).await.unwrap().tree.read("c").unwrap(), b"2");
}

#[tokio::test]
async fn a_password_is_sent_only_over_verified_tls_even_if_plain_http_is_allowed() {
    let Some((registry, _)) = registry_with_an_image().await else { return };
    let (secured, certificate) = registry.secured().await;
    let right = with_password(Registry::PASSWORD);
    assert!(pull(secured.address, trusting(&certificate, right.clone())).await.is_ok());
    assert!(refusal(secured.address, Access { allows_http: true, ..right }).await.contains("certificate"));
    assert!(
        refusal(secured.address, trusting(&certificate, with_password("wrong")))
            .await
            .contains("refuses the cred")
    );
    assert!(
        refusal(secured.address, trusting(&certificate, Access::default()))
            .await
            .contains("needs credentials")
    );
}

#[tokio::test]
async fn a_client_certificate_is_shown() {
    let Some((registry, _)) = registry_with_an_image().await else { return };
    let (mut tls, certificate) = registry.tls();
    let client = rcgen::generate_simple_self_signed(["client".to_owned()]).unwrap();
    tls["clientcas"] = json!([registry.write(&client.cert.pem())]);
    let guarded = registry.twin(json!({"http": {"tls": tls}})).await;
    let mut access = trusting(&certificate, Access::default());
    assert!(pull(guarded.address, access.clone()).await.is_err());
    access.route.identity =
        Some((client.cert.pem() + &client.signing_key.serialize_pem()).into_bytes().into());
    pull(guarded.address, access).await.unwrap();
}

#[tokio::test]
async fn a_token_service_takes_a_password_or_an_identity_token() {
    let Some((registry, _)) = registry_with_an_image().await else { return };
    let guarded = with_token_service(&registry).await;
    let identity = Access { login: Some(Login::IdentityToken(IDENTITY_TOKEN.into())), ..Access::default() };
    for access in [with_password(Registry::PASSWORD), identity] {
        pull(guarded.address, access).await.unwrap();
    }
    assert!(refusal(guarded.address, with_password("wrong")).await.contains("refuses the credentials"));
}

#[tokio::test]
async fn a_redirect_carries_no_credential_and_may_not_drop_encryption() {
    let Some((registry, _)) = registry_with_an_image().await else { return };
    let ((middleware, requests), (tls, certificate)) = (layer_store(&registry).await, registry.tls());
    let sections =
        json!({"http": {"tls": tls}, "auth": registry.asking_for_password(), "middleware": middleware});
    let (redirecting, access) =
        (registry.twin(sections).await, trusting(&certificate, with_password(Registry::PASSWORD)));
    assert!(refusal(redirecting.address, access.clone()).await.contains("unencrypted"));
    assert!(requests.lock().is_empty());
    pull(redirecting.address, Access { allows_http: true, ..access }).await.unwrap();
    assert_eq!(Vec::from_iter(requests.lock().iter().map(|it| it.contains_key("authorization"))), [false; 2]);
}

#[tokio::test]
async fn content_that_is_altered_or_too_large_is_refused() {
    let Some((registry, digest)) = registry_with_an_image().await else { return };
    let small = Oci::new(Limits { bytes: 100, ..Limits::default() });
    let outcome = small.pull_image(&image(registry.address), Access::default(), None, TIMEOUT).await;
    assert!(matches!(outcome, Err(Error::TooLarge(_))));

    let manifest = registry.manifest(&digest);
    let layer = registry.stored(manifest["layers"][0]["digest"].as_str().unwrap());
    let size = manifest["layers"][0]["size"].as_u64().unwrap() as usize;
    for (file, content, expected) in [
        (&layer, "x".repeat(size), "in place of"),
        (&layer, "x".repeat(size + 1), "exceeds"),
        (&registry.stored(&digest), format!("{manifest} "), "in place of"),
    ] {
        fs::write(file, content).unwrap();
        let pinned = format!("{}/app@{digest}", registry.address).parse().unwrap();
        let outcome = Oci::new(Limits::default()).pull_image(&pinned, Access::default(), None, TIMEOUT).await;
        let error = outcome.err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn tags_are_read_to_the_last_page_and_a_tag_resolves_without_head() {
    let Some((registry, digest)) = registry_with_an_image().await else { return };
    registry.push("app", "v2", &[&[("a", "2")]]).await;
    let address = other_dialect(&registry).await;
    assert_eq!(pull(address, Access::default()).await.unwrap().digest.to_string(), digest);
    let mut opened =
        Oci::new(Limits::default()).open(&image(address).repository, Access::default()).await.unwrap();
    assert_eq!(opened.tags().await.unwrap(), ["v1", "v2"]);
}

#[tokio::test]
async fn an_enormous_manifest_is_not_read_to_its_end() {
    let server = serve(axum::Router::new().fallback(async || " ".repeat(5 << 20))).await;
    assert!(refusal(server, Access::default()).await.contains("exceeds 4194304 bytes"));
}

#[tokio::test]
async fn a_silent_registry_meets_the_timeout() {
    let silent = image(serve(axum::Router::new().fallback(std::future::pending::<()>)).await);
    let outcome = Oci::new(Limits::default())
        .pull_image(&silent, Access::default(), None, Duration::from_millis(50))
        .await;
    assert!(matches!(outcome, Err(Error::Timeout(_))));
}
