//! A real Vault server.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::Redirect;
use lockstep::sandbox::{Process, free_address};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::tools::{Tools, decrypting_with, live_value};
use crate::kustomization::rig::*;
use crate::substitution::{assert_never_said, secret};
use crate::support::{Controller, eventually};

const ROOT_TOKEN: &str = "canary-root";

async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

async fn post(address: &str, path: &str, body: Value) -> reqwest::Result<reqwest::Response> {
    let request =
        reqwest::Client::new().post(format!("{address}/v1/{path}")).header("X-Vault-Token", ROOT_TOKEN);
    request.json(&body).send().await?.error_for_status()
}

#[tokio::test]
async fn vault_is_asked_once_for_each_file_and_tokens_go_only_where_they_belong() {
    let (mut rig, mut tools) = (Rig::start().await, Tools::new());
    let listen = free_address().unwrap().to_string();
    let flags = [
        "server",
        "-dev",
        "-dev-no-store-token",
        "-dev-root-token-id",
        ROOT_TOKEN,
        "-dev-listen-address",
        &listen,
    ];
    let _server = Process::spawn(tools.command("vault", &flags), &tools.write("vault.log", "")).unwrap();
    let address = format!("http://{listen}");
    eventually("Vault to start", async || {
        post(&address, "sys/mounts/sops", json!({"type": "transit"})).await
    })
    .await;
    post(&address, "sops/keys/app", json!({})).await.unwrap();
    tools.environment.push(("VAULT_TOKEN", ROOT_TOKEN.into()));
    let key = format!("--hc-vault-transit={address}/v1/sops/keys/app");
    let file = tools.encrypted_secret("db", "canary-db", &[&key]);

    // This token ends after two uses, so a third request would fail the run.
    let issued = post(&address, "auth/token/create", json!({"num_uses": 2})).await.unwrap();
    let token = issued.json::<Value>().await.unwrap()["auth"]["client_token"].take();
    rig.cluster
        .apply(secret("keys", json!({"sops.vault-token": format!("{}\n", token.as_str().unwrap())})))
        .await;
    let revision = rig.commit(&[("app/db.yaml", Some(&file))]).await;
    let app = rig.create("app", decrypting_with("keys", json!({}))).await;
    app.ready_at(&revision).await;
    app.ready_at(
        &rig.commit(&[("app/second.yaml", Some(&tools.encrypted_secret("second", "x", &[&key])))]).await,
    )
    .await;
    app.ready_at(&rig.commit(&[("app/map.yaml", Some(&config_map("a", "1").to_string()))]).await).await;
    assert_eq!(condition(&app.reconcile().await, "Ready")["status"], "True");
    assert_eq!(live_value(&rig, "db").await.unwrap(), "canary-db");
    rig.create("twin", decrypting_with("keys", json!({"path": "app"})))
        .await
        .failure("BuildFailed", "403")
        .await;

    let reached = Arc::<Mutex<Vec<String>>>::default();
    let seen = reached.clone();
    let elsewhere = serve(
        Router::new().fallback(async move |request: Request| seen.lock().push(request.uri().to_string())),
    )
    .await;
    let target = elsewhere.clone();
    let redirecting = serve(Router::new().fallback(async move || Redirect::temporary(&target))).await;
    rig.commit(&[
        ("redirected/db.yaml", Some(&file.replace(&address, &redirecting))),
        ("elsewhere/db.yaml", Some(&file.replace(&address, &elsewhere))),
        ("own/db.yaml", Some(&tools.encrypted_secret("own", "canary-own", &[&key]))),
        ("login/db.yaml", Some(&tools.encrypted_secret("login", "canary-login", &[&key]))),
    ])
    .await;
    rig.create("redirected", decrypting_with("keys", json!({}))).await.failure("BuildFailed", "307").await;
    assert_never_said(&rig, "canary").await;

    let (controllers, keyless) =
        ("--controllers=kustomization,git-repository", json!({"decryption": {"provider": "sops"}}));
    rig.controller.kill();
    let environment = [("VAULT_TOKEN", ROOT_TOKEN), ("VAULT_ADDR", &address)];
    rig.controller =
        Controller::start_with(&rig.cluster, |command| command.arg(controllers).envs(environment));
    rig.create("own", keyless.clone()).await.ready_at(&rig.publish().await).await;
    assert_eq!(live_value(&rig, "own").await.unwrap(), "canary-own");
    rig.create("elsewhere", keyless.clone())
        .await
        .failure("BuildFailed", "goes only to its VAULT_ADDR")
        .await;

    let signing_keys = rig.cluster.kubectl(&["get", "--raw", "/openid/v1/jwks"]);
    let jwks_url = serve(Router::new().fallback(async move || signing_keys.clone())).await;
    let role = json!({"role_type": "jwt", "user_claim": "sub", "bound_audiences": [address], "token_policies": ["sops"]});
    for (path, body) in [
        (
            "sys/policies/acl/sops",
            json!({"policy": r#"path "sops/decrypt/app" { capabilities = ["update"] }"#}),
        ),
        ("sys/auth/cluster", json!({"type": "jwt"})),
        ("auth/cluster/config", json!({"jwks_url": jwks_url})),
        ("auth/cluster/role/default_decrypter", role),
    ] {
        post(&address, path, body).await.unwrap();
    }
    let config = json!({"instances": [{"address": address, "loginPath": "auth/cluster/login"}]}).to_string();
    rig.cluster.apply(object("v1", "ConfigMap", "vaults", json!({"data": {"config.yaml": config}}))).await;
    rig.cluster.apply(object("v1", "ServiceAccount", "decrypter", json!({}))).await;
    rig.controller.kill();
    let flags = [
        controllers,
        "--runtime-namespace=default",
        "--sops-vault-configmap=vaults",
        "--default-decryption-service-account=decrypter",
        "--feature-gates=ObjectLevelWorkloadIdentity=true",
    ];
    rig.controller = Controller::start(&rig.cluster, &flags);
    rig.create("login", keyless).await.ready_at(&rig.publish().await).await;
    assert_eq!(live_value(&rig, "login").await.unwrap(), "canary-login");
    rig.app("elsewhere").failure("BuildFailed", &format!("no loginPath for {elsewhere}")).await;
    assert_eq!(*reached.lock(), [""; 0]);
    assert_never_said(&rig, "canary").await;
}
