//! Which credential an object uses, and where it is sent.

use http::Method;
use serde_json::{Value, json};

use super::fake::{Azure, Reply};
use super::rig::*;
use crate::support::{Fault, Proxy, eventually};

fn using(secret: &str, name: &str) -> Value {
    with(account(name), annotation("serviceoperator.azure.com/credential-from", secret))
}

fn token_of(rig: &Rig, name: &'static str) -> String {
    rig.requests(is(Method::PUT, name))[0].token.clone()
}

#[tokio::test]
async fn the_named_secret_beats_the_namespaces_which_beats_the_global_credential() {
    let (rig, other) = (Rig::start().await, Azure::start().await);
    rig.deploy(account("a")).await;
    let elsewhere = json!({"AZURE_AUTHORITY_HOST": other.url, "AZURE_RESOURCE_MANAGER_ENDPOINT": other.url});
    rig.apply(credential("aso-credential", "namespace", elsewhere)).await;
    rig.apply(credential("special", "named", json!({}))).await;
    for object in [account("b"), using("special", "c"), using("special", "d")] {
        rig.deploy(object).await;
    }
    let tokens = ["a", "b", "c", "d"].map(|name| token_of(&rig, name).replace("canary-token-", ""));
    assert_eq!(tokens, ["global", "namespace", "named", "named"]);
    assert!(other.is_untouched());

    let logins = rig.azure.state().logins.clone();
    assert_eq!(logins.len(), 3);
    assert_eq!(
        ["path", "grant_type", "scope"].map(|field| logins[0][field].as_str()),
        ["/tenant/oauth2/v2.0/token", "client_credentials", "https://management.core.windows.net//.default"]
    );

    rig.apply(using("special", "a")).await;
    let is_resent =
        async || rig.requests(is(Method::PUT, "a")).iter().any(|it| it.token == "canary-token-named");
    eventually("a write under the new credential", is_resent).await;
}

#[tokio::test]
async fn a_missing_broken_or_unsupported_credential_never_falls_through() {
    let rig = Rig::start().await;
    rig.refused(using("absent", "a"), "SecretNotFound").await;
    assert_mentions(&rig.refused(using("other/special", "b"), "SecretNotFound").await, "other/special");
    let without_secret = |fields| with(fields, json!({"stringData": {"AZURE_CLIENT_SECRET": null}}));
    for (name, secret, reason, mention) in [
        ("c", credential("c", "c", json!({"AZURE_TENANT_ID": null})), "SecretNotFound", "AZURE_TENANT_ID"),
        ("d", credential("d", "d", json!({"AZURE_TENANT_ID": "a/b"})), "SecretNotFound", "tenant"),
        (
            "e",
            without_secret(credential("e", "e", json!({"AZURE_CLIENT_CERTIFICATE": "x"}))),
            "CredentialNotSupported",
            "CERTIFICATE",
        ),
        (
            "f",
            without_secret(credential("f", "f", json!({"AUTH_MODE": "podidentity"}))),
            "CredentialNotSupported",
            "pod identity",
        ),
        (
            "g",
            without_secret(credential("g", "g", json!({}))),
            "CredentialNotSupported",
            "WORKLOAD_IDENTITY_NAMESPACES",
        ),
    ] {
        rig.apply(secret).await;
        assert_mentions(&rig.refused(using(name, name), reason).await, mention);
    }
    rig.apply(credential("aso-credential", "c", json!({"AZURE_CLIENT_SECRET": ""}))).await;
    rig.refused(account("h"), "SecretNotFound").await;
    assert!(rig.azure.is_untouched());
}

#[tokio::test]
async fn knowing_a_client_id_does_not_borrow_its_cached_token() {
    let mut rig = Rig::start().await;
    rig.apply(credential("real", "shared", json!({}))).await;
    rig.deploy(using("real", "a")).await;
    rig.apply(credential("forged", "shared", json!({"AZURE_CLIENT_SECRET": "canary-guess"}))).await;
    assert_mentions(&rig.refused(using("forged", "b"), "Failed").await, "AADSTS7000215");
    assert_eq!(rig.writes(), ["PUT a"]);

    rig.apply(credential("forged", "shared", json!({}))).await;
    rig.until(&account("b"), "Succeeded").await;
    rig.assert_nothing_leaked().await;
}

#[tokio::test]
async fn workload_identity_reads_its_token_file_for_each_login() {
    let mut rig = Rig::without_controller().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "first\n").unwrap();
    rig.environment.extend([
        ("AZURE_FEDERATED_TOKEN_FILE", file.path().display().to_string()),
        ("USE_WORKLOAD_IDENTITY_AUTH", "true".into()),
        ("AZURE_WORKLOAD_IDENTITY_NAMESPACES", rig.namespace.clone()),
    ]);
    rig.restart();
    rig.deploy(account("a")).await;
    std::fs::write(&file, "second").unwrap();
    rig.fail(is(Method::GET, "b"), Reply::error(401, "ExpiredAuthenticationToken", "log in again"));
    rig.refused(account("b"), "ExpiredAuthenticationToken").await;
    rig.heal();
    rig.until(&account("b"), "Succeeded").await;
    rig.apply(credential("federated", "tenants", json!({"AZURE_CLIENT_SECRET": null}))).await;
    rig.deploy(using("federated", "c")).await;

    let mut logins = rig.azure.state().logins.clone();
    logins.dedup();
    let sent = Vec::from_iter(
        logins.iter().map(|form| format!("{} {}", form["client_id"], form["client_assertion"])),
    );
    assert_eq!(sent, ["global first", "global second", "tenants second"]);
    assert_eq!(logins[0]["client_assertion_type"], "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
}

#[tokio::test]
async fn a_bad_setting_stops_the_controller_from_starting_and_is_named() {
    let mut rig = Rig::without_controller().await;
    let empty = tempfile::tempdir().unwrap();
    rig.arguments.push(format!("--webhook-cert-dir={}", empty.path().display()));
    // With this, the process stops before it has a controller, whatever else it makes of a setting.
    rig.environment.push(("AZURE_OPERATOR_MODE", "both".into()));
    for (name, value, complaint) in [
        ("AZURE_OPERATOR_MODE", "both", "tls.crt"),
        ("AZURE_OPERATOR_MODE", "webhooks", "AZURE_TARGET_NAMESPACES"),
        ("POD_NAMESPACE", "", "POD_NAMESPACE"),
        ("DEFAULT_RECONCILE_POLICY", "detach", "DEFAULT_RECONCILE_POLICY"),
        ("AZURE_SYNC_PERIOD", "1d", "AZURE_SYNC_PERIOD"),
        ("AZURE_RESOURCE_MANAGER_ENDPOINT", "ftp://127.0.0.1", "AZURE_RESOURCE_MANAGER_ENDPOINT"),
    ] {
        rig.environment.push((name, value.into()));
        rig.restart();
        rig.environment.pop();
        assert!(!rig.controller().wait_for_exit().await.success());
        assert!(rig.controller().log().contains(complaint), "{name}={value}");
    }
}

#[tokio::test]
async fn a_credential_or_a_namespace_that_cannot_be_read_does_not_fall_through() {
    let mut rig = Rig::without_controller().await;
    let proxy = Proxy::start(&rig.cluster.plane).await;
    rig.environment.push(("KUBECONFIG", proxy.kubeconfig().display().to_string()));
    proxy.set_rule(|request| (request.resource == "secrets").then_some(Fault::Refuse(403)));
    rig.restart();
    rig.apply(credential("aso-credential", "namespace", json!({}))).await;
    rig.refused(account("a"), "Failed").await;
    rig.kill();
    proxy.set_rule(|request| (request.resource == "namespaces").then_some(Fault::Refuse(403)));
    rig.restart();
    rig.until(&account("a"), "InvalidReconcilePolicy").await;
    assert!(rig.azure.is_untouched());
    proxy.clear_rule();
    rig.until(&account("a"), "Succeeded").await;
    assert_eq!(token_of(&rig, "a"), "canary-token-namespace");
}

#[tokio::test]
async fn a_copy_of_a_workload_identity_in_another_namespace_does_not_borrow_its_token() {
    let (mut rig, other) = (Rig::without_controller().await, Rig::without_controller().await);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "assertion").unwrap();
    rig.environment.extend([
        ("AZURE_FEDERATED_TOKEN_FILE", file.path().display().to_string()),
        ("AZURE_WORKLOAD_IDENTITY_NAMESPACES", rig.namespace.clone()),
        ("AZURE_TARGET_NAMESPACES", format!("{},{}", rig.namespace, other.namespace)),
    ]);
    rig.restart();
    for namespace in [&rig, &other] {
        namespace.apply(credential("aso-credential", "ids", json!({"AZURE_CLIENT_SECRET": null}))).await;
    }
    rig.deploy(account("a")).await;
    other.refused(account("b"), "CredentialNotSupported").await;
    assert_eq!(rig.writes(), ["PUT a"]);
}
