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

const GENERATING: &str = "
namespace: default
resources: [db.yaml]
secretGenerator: [{name: generated, envs: [a.env], options: {disableNameSuffixHash: true}}]
";

async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

/// A development server behind TLS, with the transit key `sops/keys/app`.
struct Vault {
    _process: Process,
    address: String,
    authority: String,
}

impl Vault {
    async fn start(tools: &Tools) -> Self {
        let (listen, log) = (free_address().unwrap().to_string(), tools.write("vault.log", ""));
        let mut command =
            tools.command("vault", &["server", "-dev-tls", "-dev-tls-cert-dir=.", "-dev-no-store-token"]);
        command.args(["-dev-root-token-id", ROOT_TOKEN, "-dev-listen-address", &listen]);
        let process = Process::spawn(command, &log).unwrap();
        eventually("Vault to start", async || process.log().contains("Root Token")).await;
        let authority = log.with_file_name("vault-ca.pem").to_str().unwrap().into();
        let vault = Self { _process: process, address: format!("https://{listen}"), authority };
        vault.post("sys/mounts/sops", json!({"type": "transit"})).await;
        vault.post("sops/keys/app", json!({})).await;
        vault
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let authority = reqwest::Certificate::from_pem(&std::fs::read(&self.authority).unwrap()).unwrap();
        let client = reqwest::Client::builder().tls_certs_only([authority]).build().unwrap();
        let request = client.post(format!("{}/v1/{path}", self.address)).header("X-Vault-Token", ROOT_TOKEN);
        let response = request.json(&body).send().await.unwrap().error_for_status().unwrap();
        response.json().await.unwrap_or_default()
    }

    fn restart_controller(&self, rig: &mut Rig, flags: &[&str], environment: &[(&str, &str)]) {
        rig.controller.kill();
        rig.controller = Controller::start_with(&rig.cluster, |command| {
            command.args(["--controllers=kustomization,git-repository", "--log-level=trace"]).args(flags);
            command.env("VAULT_CACERT", &self.authority).envs(environment.to_vec())
        });
    }
}

#[tokio::test]
async fn vault_is_asked_once_for_each_file_and_tokens_go_only_where_they_belong() {
    let (mut rig, mut tools) = (Rig::start().await, Tools::new());
    let vault = Vault::start(&tools).await;
    let address = vault.address.clone();
    vault.restart_controller(&mut rig, &[], &[]);
    tools.environment.extend([("VAULT_TOKEN", ROOT_TOKEN.into()), ("VAULT_CACERT", vault.authority.clone())]);
    let key = format!("--hc-vault-transit={address}/v1/sops/keys/app");
    let file = tools.encrypted_secret("db", "canary-db", &[&key]);

    // This token ends after two uses, so a third request would fail the run.
    let token = vault.post("auth/token/create", json!({"num_uses": 2})).await["auth"]["client_token"].take();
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
    let age_keys = [tools.age_key(&[]), tools.age_key(&[])];
    rig.commit(&[
        ("redirected/db.yaml", Some(&file.replace(&address, &redirecting))),
        ("elsewhere/db.yaml", Some(&file.replace(&address, &elsewhere))),
        ("own/db.yaml", Some(&tools.encrypted_secret("own", "canary-own", &[&key]))),
        ("login/kustomization.yaml", Some(GENERATING)),
        ("login/a.env", Some(&tools.encrypt("a.env", "k=canary-generated\n", &[&key]))),
        ("aged/a.yaml", Some(&tools.encrypted_secret("a", "canary-a", &["--age", &age_keys[0].recipient]))),
        ("aged/b.yaml", Some(&tools.encrypted_secret("b", "canary-b", &["--age", &age_keys[1].recipient]))),
        ("login/db.yaml", Some(&tools.encrypted_secret("login", "canary-login", &[&key]))),
    ])
    .await;
    rig.create("redirected", decrypting_with("keys", json!({}))).await.failure("BuildFailed", "307").await;
    assert_never_said(&rig, "canary").await;

    let keyless = json!({"decryption": {"provider": "sops"}});
    let key_file = tools.write("keys.txt", &age_keys[1].identity);
    let environment = [
        ("VAULT_TOKEN", ROOT_TOKEN),
        ("VAULT_ADDR", &address),
        ("SOPS_AGE_KEY", &age_keys[0].identity),
        ("SOPS_AGE_KEY_FILE", key_file.to_str().unwrap()),
    ];
    vault.restart_controller(&mut rig, &[], &environment);
    rig.create("aged", keyless.clone()).await.ready_at(&rig.publish().await).await;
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
        vault.post(path, body).await;
    }
    let config = json!({"instances": [{"address": address, "loginPath": "auth/cluster/login"}]}).to_string();
    rig.cluster.apply(object("v1", "ConfigMap", "vaults", json!({"data": {"config.yaml": config}}))).await;
    rig.cluster.apply(object("v1", "ServiceAccount", "decrypter", json!({}))).await;
    let flags = [
        "--runtime-namespace=default",
        "--sops-vault-configmap=vaults",
        "--default-decryption-service-account=decrypter",
        "--feature-gates=ObjectLevelWorkloadIdentity=true",
    ];
    vault.restart_controller(
        &mut rig,
        &flags,
        &[("SOPS_HC_VAULT_ALLOWLIST", &format!("{address},{elsewhere}"))],
    );
    rig.create("login", keyless).await.ready_at(&rig.publish().await).await;
    assert_eq!(live_value(&rig, "login").await.unwrap(), "canary-login");
    assert_eq!(live_value(&rig, "generated").await.unwrap(), "canary-generated");
    rig.app("redirected").failure("BuildFailed", "is not in the controller's SOPS_HC_VAULT_ALLOWLIST").await;
    rig.app("elsewhere").failure("BuildFailed", &format!("no loginPath for {elsewhere}")).await;
    assert_eq!(*reached.lock(), [""; 0]);
    assert_never_said(&rig, "canary").await;
}
