//! The webhooks of `config/arm-webhooks`, called by a real API server.

use std::net::SocketAddr;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Parser;
use lockstep::api::arm::ArmResource;
use lockstep::manager::webhooks::Webhooks;
use lockstep::sandbox::free_address;
use serde_json::{Value, json};

use super::installing::build;
use super::rig::*;
use crate::support::eventually;

/// Returns the certificate.
fn issue(folder: &Path) -> String {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(folder.join("tls.crt"), issued.cert.pem()).unwrap();
    std::fs::write(folder.join("tls.key"), issued.signing_key.serialize_pem()).unwrap();
    issued.cert.pem()
}

/// Points the shipped configurations at `address`, for the rig's namespace, and waits until both are in force.
async fn configure(rig: &Rig, address: SocketAddr, certificate: &str) {
    for mut configuration in build("config/arm-webhooks").into_iter().filter(|it| it["webhooks"].is_array()) {
        configuration["metadata"]["name"] = rig.namespace.as_str().into();
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            let url =
                format!("https://{address}{}", webhook["clientConfig"]["service"]["path"].as_str().unwrap());
            webhook["clientConfig"] = json!({"url": url, "caBundle": BASE64_STANDARD.encode(certificate)});
            webhook["namespaceSelector"] =
                json!({"matchLabels": {"kubernetes.io/metadata.name": rig.namespace}});
        }
        rig.objects.apply(&configuration).await.unwrap();
    }
    let api = rig.objects.api("arm.lockstep.dev/v1alpha1", "ArmResource", &rig.namespace).await.unwrap();
    let dry_run = async |object: Value| {
        let parameters = kube::api::PostParams { dry_run: true, ..Default::default() };
        api.create(&parameters, &serde_json::from_value(object).unwrap())
            .await
            .map_err(|error| error.to_string())
    };
    eventually("the webhooks", async || {
        let defaulted = dry_run(account("probe")).await?.data["spec"]["azureName"] == "probe";
        let invalid = dry_run(with(account("probe"), json!({"spec": {"azureName": ".."}}))).await;
        let denied = invalid.is_err_and(|error| error.contains("denied"));
        (defaulted && denied).then_some(()).ok_or("not in force".to_owned())
    })
    .await;
}

async fn serving(rig: &mut Rig, mode: &str, folder: &Path) -> SocketAddr {
    let (address, certificate) = (free_address().unwrap(), issue(folder));
    rig.arguments =
        vec![format!("--webhook-addr={address}"), format!("--webhook-cert-dir={}", folder.display())];
    rig.environment.push(("AZURE_OPERATOR_MODE", mode.into()));
    rig.restart();
    configure(rig, address, &certificate).await;
    address
}

fn assert_denied(result: kube::Result<Value>, mention: &str) {
    let refusal = result.unwrap_err().to_string();
    assert!(refusal.contains("denied the request") && refusal.contains(mention), "{refusal}");
}

#[tokio::test]
async fn names_are_defaulted_specs_checked_and_a_managed_id_is_fixed() {
    let (mut rig, folder) = (Rig::without_controller().await, tempfile::tempdir().unwrap());
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}, "spec": {"apiVersion": "invalid"}});
    let early = rig.apply(with(account("early"), held)).await;
    rig.restart();
    let owned_by = |group| json!({"spec": {"owner": {"armId": group_id(group)}}});
    let strayed = rig.deploy(account("strayed")).await;
    rig.patch(&strayed, owned_by("other")).await;
    serving(&mut rig, "both", folder.path()).await;
    assert_denied(rig.try_patch(&strayed, owned_by("third")).await, "spec.owner cannot change");
    rig.until(&rig.patch(&strayed, owned_by("existing")).await, "Succeeded").await;
    rig.patch(&early, json!({"metadata": {"finalizers": null}})).await;

    assert_denied(
        rig.try_apply(with(group("g"), json!({"spec": {"azureName": "a b"}}))).await,
        "spec.azureName",
    );
    let (group, waiting) = (rig.deploy(group("g")).await, resource(ACCOUNTS, "a", json!({"name": "absent"})));
    assert_eq!(group["spec"]["azureName"], "g");
    rig.refused(waiting.clone(), "WaitingForOwner").await;
    rig.patch(&waiting, json!({"spec": {"azureName": "b", "owner": {"name": "g"}}})).await;
    let object = rig.until(&waiting, "Succeeded").await;

    assert_denied(
        rig.try_patch(&group, json!({"spec": {"azureName": "h"}})).await,
        "azureName cannot change",
    );
    for (change, field) in [
        (json!({"azureName": null}), "azureName"),
        (json!({"type": NETWORKS}), "type"),
        (json!({"owner": {"name": "h"}}), "owner"),
    ] {
        assert_denied(
            rig.try_patch(&object, json!({"spec": change})).await,
            &format!("spec.{field} cannot change"),
        );
    }
    rig.patch(&object, json!({"spec": {"apiVersion": "2023-01-01", "owner": {"kind": "ResourceGroup"}}}))
        .await;
    rig.remove(&object).await;
}

#[tokio::test]
async fn a_process_for_webhooks_alone_reconciles_nothing_and_takes_up_a_new_certificate() {
    let (mut rig, folder) = (Rig::without_controller().await, tempfile::tempdir().unwrap());
    rig.environment.push(("AZURE_TARGET_NAMESPACES", String::new()));
    let address = serving(&mut rig, "webhooks", folder.path()).await;
    let object = rig.apply(account("a")).await;
    let old = std::fs::read_to_string(folder.path().join("tls.crt")).unwrap();
    let is_served = async |certificate: &str| {
        let root = reqwest::Certificate::from_pem(certificate.as_bytes()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
        client.get(format!("https://{address}/")).send().await.is_ok()
    };
    let _silent = tokio::net::TcpStream::connect(address).await.unwrap();
    std::fs::write(folder.path().join("tls.key"), rcgen::KeyPair::generate().unwrap().serialize_pem())
        .unwrap();
    assert!(is_served(&old).await, "half of a new pair has replaced the old one");
    let new = issue(folder.path());
    assert_eq!((is_served(&old).await, is_served(&new).await), (false, true));
    configure(&rig, address, &new).await;

    assert!(rig.controller().terminate().await.success());
    assert!(!rig.controller().log().contains("Starting controller"));
    assert_eq!(rig.get(&object).await.unwrap(), object);
}

#[tokio::test]
async fn every_failure_to_register_is_reported_together() {
    let (mut webhooks, empty) = (Webhooks::default(), tempfile::tempdir().unwrap());
    webhooks.register::<ArmResource>().register::<ArmResource>();
    let folder = format!("--webhook-cert-dir={}", empty.path().display());
    let options = lockstep::controllers::Options::parse_from(["run", "--webhook-addr=127.0.0.1:0", &folder]);
    let errors = webhooks.listen(&options.webhooks).await.err().unwrap();
    assert!(errors.contains("ArmResource already has webhooks") && errors.contains("tls.crt"), "{errors}");
}
