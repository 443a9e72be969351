//! Each way to log in to each cloud, against a mock.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::cloud_mock::{ARN, AWS_SECRET, Clouds};
use super::tools::{Tools, decrypting_with, live_value};
use crate::kustomization::rig::*;
use crate::substitution::{assert_never_said, secret};
use crate::support::Controller;

/// A Secret that `sops` encrypted, with its data key moved to the mock's key in that cloud.
fn encrypted(tools: &Tools, name: &str, cloud: &str, changes: Value) -> String {
    let key = tools.age_key(&[]);
    let file = tools.encrypted_secret(name, "canary", &["--age", &key.recipient, "--output-type=json"]);
    let mut file: Value = serde_json::from_str(&file).unwrap();
    let wrapped = file["sops"]["age"].take()[0]["enc"].take();
    let identity: age::x25519::Identity = key.identity.lines().last().unwrap().parse().unwrap();
    let mut data_key = age::decrypt(&identity, wrapped.as_str().unwrap().as_bytes()).unwrap();
    data_key.reverse();
    let enc = STANDARD.encode(&data_key);
    let entry = match cloud {
        "kms" => json!({"arn": ARN, "context": {"team": "a"}, "aws_profile": "", "enc": enc}),
        "gcp_kms" => json!({"resource_id": "projects/p/locations/l/keyRings/r/cryptoKeys/k", "enc": enc}),
        _ => {
            json!({"vault_url": "https://team.vault.azure.net", "name": "k", "version": "1", "enc": URL_SAFE_NO_PAD.encode(data_key)})
        }
    };
    file["sops"][cloud] = json!([with(entry, changes)]);
    file.to_string()
}

fn restart(rig: &mut Rig, clouds: &Clouds, environment: &[(&str, &str)]) {
    rig.controller.kill();
    let flags =
        ["--controllers=kustomization,git-repository", "--feature-gates=ObjectLevelWorkloadIdentity=true"];
    rig.controller =
        Controller::start_with(&rig.cluster, |it| clouds.confine(it).args(flags).envs(environment.to_vec()));
}

#[tokio::test]
async fn each_identity_reaches_each_cloud_and_no_token_goes_elsewhere() {
    let (mut rig, tools) = (Rig::start().await, Tools::new());
    let pem = tools
        .run("openssl", &["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=a", "-keyout", "-"]);
    let clouds = Clouds::start(&tools, &pem).await;
    let as_account =
        |name: &str| json!({"spec": {"decryption": {"secretRef": null, "serviceAccountName": name}}});
    let stalled =
        rig.create("gated", json!({"decryption": {"provider": "sops", "serviceAccountName": "a"}})).await;
    stalled.failure("FeatureGateDisabled", "ObjectLevelWorkloadIdentity").await;

    restart(&mut rig, &clouds, &[]);
    let revision = rig
        .commit(&[
            ("app/aws.yaml", Some(&encrypted(&tools, "aws", "kms", json!({})))),
            (
                "app/role.yaml",
                Some(&encrypted(&tools, "role", "kms", json!({"role": "arn:aws:iam::1:role/file"}))),
            ),
            ("app/azure.yaml", Some(&encrypted(&tools, "azure", "azure_kv", json!({})))),
            ("app/gcp.yaml", Some(&encrypted(&tools, "gcp", "gcp_kms", json!({})))),
            (
                "stray/a.yaml",
                Some(&encrypted(&tools, "stray", "azure_kv", json!({"vault_url": clouds.url()}))),
            ),
        ])
        .await;
    let expect = |[aws, azure, gcp]: [&str; 3]| {
        assert_eq!(clouds.callers(), [aws, &format!("{aws}-as-file"), azure, gcp])
    };
    let keys = |azure: Value, gcp: &Value| {
        let aws = format!("aws_access_key_id: aws-static\naws_secret_access_key: {AWS_SECRET}\n");
        secret(
            "keys",
            json!({"sops.aws-kms": aws, "sops.azure-kv": azure.to_string(), "sops.gcp-kms": gcp.to_string()}),
        )
    };
    let gcp_key = json!({"type": "service_account", "client_email": "robot@p", "private_key": pem});
    rig.cluster
        .apply(keys(
            json!({"tenantId": "tenant", "clientId": "client", "clientSecret": "canary&azure"}),
            &gcp_key,
        ))
        .await;
    let app = rig.create("app", decrypting_with("keys", json!({}))).await;
    app.ready_at(&revision).await;
    expect(["aws-static", "azure-secret", "gcp-key"]);
    for name in ["aws", "role", "azure", "gcp"] {
        assert_eq!(live_value(&rig, name).await.unwrap(), "canary");
    }
    app.ready_at(&rig.commit(&[("app/map.yaml", Some(&config_map("a", "1").to_string()))]).await).await;
    assert_eq!(clouds.callers(), [""; 0], "unchanged files cost no request");
    rig.create("stray", decrypting_with("keys", json!({})))
        .await
        .failure("BuildFailed", "is not an Azure vault")
        .await;

    let gcp_user = json!({"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "canary-refresh"});
    for (azure, want) in [
        (json!({"tenantId": "tenant", "clientId": "client", "clientCertificate": pem}), "azure-certificate"),
        (json!({"tenant": "tenant", "appId": "client", "password": "canary&azure"}), "azure-secret"),
        (json!({"clientId": "managed"}), "azure-managed"),
    ] {
        rig.cluster.apply(keys(azure, &gcp_user)).await;
        app.reconcile().await;
        expect(["aws-static", want, "gcp-user"]);
    }
    rig.cluster.apply(keys(json!({"clientId": "managed"}), &json!({"type": "external_account"}))).await;
    app.reconcile().await;
    app.failure("BuildFailed", "does not support credentials of type external_account").await;

    let both = json!({
        "eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/team",
        "azure.workload.identity/tenant-id": "tenant",
        "azure.workload.identity/client-id": "client",
    });
    for (name, gcp, want) in [
        ("a", json!({"iam.gke.io/gcp-service-account": "robot@p"}), "gcp-gke-a-as-robot"),
        (
            "b",
            json!({"gcp.auth.fluxcd.io/workload-identity-provider": "projects/1/providers/p"}),
            "gcp-pool-b",
        ),
    ] {
        rig.cluster
            .apply(object(
                "v1",
                "ServiceAccount",
                name,
                json!({"metadata": {"annotations": with(both.clone(), gcp)}}),
            ))
            .await;
        app.patch(as_account(name)).await;
        app.reconcile().await;
        expect([&format!("aws-{name}-as-team"), &format!("azure-{name}"), want]);
    }
    app.patch(as_account("absent")).await;
    app.failure("BuildFailed", "ServiceAccount/default/absent not found").await;
    assert_eq!(clouds.callers(), [""; 0], "the controller's identity never stands in for a tenant's");
    app.patch(as_account("")).await;
    app.reconcile().await;
    expect(["aws-node", "azure-node", "gcp-node"]);
    assert_never_said(&rig, "canary").await;

    let file = |name: &str, content: &str| tools.write(name, content).to_str().unwrap().to_owned();
    let token =
        |name, audience| file(name, &rig.cluster.kubectl(&["create", "token", "a", "--audience", audience]));
    let (aws_token, azure_token) =
        (token("aws", "sts.amazonaws.com"), token("azure", "api://AzureADTokenExchange"));
    let (agent, pod_token, gcp_file) =
        (clouds.url() + "/v1/credentials", file("pod", "pod"), file("gcp", &gcp_key.to_string()));
    let common = [
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
        ("GOOGLE_APPLICATION_CREDENTIALS", &gcp_file),
    ];
    for (own, want) in [
        (
            [
                ("AWS_WEB_IDENTITY_TOKEN_FILE", &*aws_token),
                ("AWS_ROLE_ARN", "role/own"),
                ("AZURE_FEDERATED_TOKEN_FILE", &azure_token),
            ],
            ["aws-a-as-own", "azure-a", "gcp-key"],
        ),
        (
            [
                ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent),
                ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &pod_token),
                ("AZURE_CLIENT_SECRET", "canary&azure"),
            ],
            ["aws-pod", "azure-secret", "gcp-key"],
        ),
        (
            [
                ("AWS_ACCESS_KEY_ID", "aws-static"),
                ("AWS_SECRET_ACCESS_KEY", AWS_SECRET),
                ("AZURE_CLIENT_CERTIFICATE_PATH", &file("pem", &pem)),
            ],
            ["aws-static", "azure-certificate", "gcp-key"],
        ),
    ] {
        restart(&mut rig, &clouds, &[own, common].concat());
        rig.app("app").ready_at(&rig.commit(&[("README.md", Some(want[0]))]).await).await;
        expect(want);
    }
}
