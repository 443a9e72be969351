//! What stands around a registry: a token service, a store for layers, and features that ours lacks.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};

use crate::support::Registry;

type Fields = std::collections::HashMap<String, String>;

pub const IDENTITY_TOKEN: &str = "a token & more";

/// It ends with the test's runtime.
pub async fn serve(router: Router) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

/// A twin that takes only the tokens of a service, which gives them for the password or the identity token.
pub async fn with_token_service(registry: &Registry) -> Registry {
    let signing_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let cert = rcgen::CertificateParams::default().self_signed(&signing_key).unwrap();
    let issued = Arc::new(rcgen::CertifiedKey { cert, signing_key });
    let bundle = registry.write(&issued.cert.pem());
    let issue = async move |headers: HeaderMap, Query(query): Query<Fields>, body: String| {
        let form = url::form_urlencoded::parse(body.as_bytes()).into_owned();
        let fields: Fields = query.into_iter().chain(form).collect();
        let pair = BASE64_STANDARD.encode(format!("{}:{}", Registry::USERNAME, Registry::PASSWORD));
        let has_password =
            headers.get(header::AUTHORIZATION).is_some_and(|it| *it == format!("Basic {pair}"));
        if !has_password && fields.get("refresh_token").is_none_or(|token| token != IDENTITY_TOKEN) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let scope = Vec::from_iter(fields["scope"].split(':'));
        let access = json!([{"type": scope[0], "name": scope[1], "actions": [scope[2]]}]);
        let claims = json!({"iss": "test", "aud": fields["service"], "exp": u32::MAX, "access": access});
        Ok(axum::Json(json!({"token": sign(&issued, &claims)})))
    };
    let service = serve(Router::new().fallback(issue)).await;
    let token = json!({"realm": format!("http://{service}"), "service": "a b", "issuer": "test", "rootcertbundle": bundle});
    registry.twin(json!({"auth": {"token": token}})).await
}

fn sign(issued: &rcgen::CertifiedKey<rcgen::KeyPair>, claims: &Value) -> String {
    let head = json!({"typ": "JWT", "alg": "ES256", "x5c": [BASE64_STANDARD.encode(issued.cert.der())]});
    let text = [&head, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let (random, der) = (SystemRandom::new(), issued.signing_key.serialize_der());
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &der, &random).unwrap();
    format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(key.sign(&random, text.as_bytes()).unwrap()))
}

/// The `middleware` of a registry that redirects to another server for layers, and what that one is sent.
pub async fn layer_store(registry: &Registry) -> (Value, Arc<Mutex<Vec<HeaderMap>>>) {
    let (folder, requests) = (registry.folder().to_owned(), Arc::new(Mutex::new(Vec::new())));
    let seen = requests.clone();
    let read = async move |Path(path): Path<String>, headers: HeaderMap| {
        seen.lock().push(headers);
        std::fs::read(folder.join(path)).unwrap()
    };
    let store = serve(Router::new().route("/{*path}", get(read))).await;
    (json!({"storage": [{"name": "redirect", "options": {"baseurl": format!("http://{store}")}}]}), requests)
}

/// Shows repository `app` as other registries would: one tag to a page, no answer to HEAD, and referrers
/// through their own API only.
pub async fn other_dialect(registry: &Registry) -> SocketAddr {
    let behind = registry.url("app/");
    let answer = async move |method: Method, uri: Uri, Query(query): Query<Fields>| -> Response {
        let Some(path) = uri.path().strip_prefix("/v2/app/") else { return StatusCode::OK.into_response() };
        let is_index_of_referrers = path.starts_with("manifests/sha256-") && !path.ends_with(".sig");
        if method == Method::HEAD || is_index_of_referrers {
            return StatusCode::NOT_FOUND.into_response();
        }
        let request =
            reqwest::Client::new().get(behind + &path.replace("referrers/sha256:", "manifests/sha256-"));
        let types = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json";
        let response = request.header(header::ACCEPT, types).send().await.unwrap();
        if path != "tags/list" {
            return (response.status(), response.bytes().await.unwrap()).into_response();
        }
        let mut tags: Vec<String> =
            serde_json::from_value(response.json::<Value>().await.unwrap()["tags"].take()).unwrap();
        tags.retain(|tag| Some(tag) > query.get("last"));
        let next = tags
            .iter()
            .min()
            .map(|tag| [(header::LINK, format!(r#"</v2/app/tags/list?last={tag}>; rel="next""#))]);
        (next, axum::Json(json!({"tags": tags.iter().min().map(|tag| [tag])}))).into_response()
    };
    serve(Router::new().fallback(answer)).await
}
