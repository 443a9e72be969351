use serde_json::json;

use super::tools::{Tools, decoded, decrypting_with, live_value};
use crate::kustomization::rig::*;
use crate::substitution::{assert_never_said, secret};

const BASE: &str = "
namespace: default
resources: [secret.yaml, map.yaml]
patches: [{path: patch.yaml}]
secretGenerator:
- {name: generated, envs: [settings], files: [values.yaml=../values.enc]}
- {name: converted, files: [config.json=settings-too], options: {disableNameSuffixHash: true}}
";

#[tokio::test]
async fn objects_generators_and_patches_are_decrypted_with_their_own_keys_only() {
    let (rig, tools) = (
        Rig::start_with(&["--sops-age-secret=shared", "--runtime-namespace=system"], false).await,
        Tools::new(),
    );
    let (key, other_key) = (tools.age_key(&[]), tools.age_key(&[]));
    let age = ["--age", &key.recipient];
    let (settings, values) = ("USER=canary-user\n", "# kept\nnested:\n    key: canary-file\n");
    let patch = |value: &str| {
        let patch = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map", "labels": {"k": value}}});
        tools.encrypt("patch.yaml", patch.to_string(), &[age[0], age[1], "--encrypted-regex=labels"])
    };
    let encrypted_settings = tools.encrypt("a.env", settings, &age);
    let revision = rig
        .commit(&[
            ("app/kustomization.yaml", Some("resources: [../base]")),
            ("base/kustomization.yaml", Some(BASE)),
            ("base/secret.yaml", Some(&tools.encrypted_secret("db", "canary-${word}", &age))),
            ("base/map.yaml", Some("{apiVersion: v1, kind: ConfigMap, metadata: {name: map}}")),
            ("base/patch.yaml", Some(&patch("canary-patch"))),
            ("base/settings", Some(&encrypted_settings)),
            ("base/settings-too", Some(&encrypted_settings)),
            ("values.enc", Some(&tools.encrypt("a.yaml", values, &age))),
        ])
        .await;
    let app = rig
        .create("app", decrypting_with("keys", json!({"postBuild": {"substitute": {"word": "db"}}})))
        .await;
    app.failure("BuildFailed", "Secret/default/keys not found").await;
    rig.cluster.apply(secret("keys", json!({"a.agekey": key.identity, "README": "ignored"}))).await;
    app.ready_at(&revision).await;
    assert_eq!(live_value(&rig, "db").await.unwrap(), "canary-db");
    assert_eq!(rig.live(&config_map("map", "")).await.unwrap()["metadata"]["labels"]["k"], "canary-patch");
    let converted = rig.live(&secret("converted", json!({}))).await.unwrap();
    assert_eq!(decoded(&converted["data"]["config.json"]), "{\n\t\"USER\": \"canary-user\"\n}\n");

    tools.write("settings", settings);
    tools.write("values.yaml", values);
    tools.write(
        "kustomization.yaml",
        "secretGenerator: [{name: generated, envs: [settings], files: [values.yaml]}]",
    );
    let built = tools.run("kustomize", &["build"]);
    let name = built.lines().find_map(|line| line.strip_prefix("  name: ")).unwrap();
    assert!(rig.live(&secret(name, json!({}))).await.is_some(), "the name's hash covers the plaintext");

    // The same files, while their data keys are in memory, and with the controller's own key at hand.
    rig.cluster.create_namespace("system").await;
    let shared = secret("shared", json!({"a.agekey": key.identity}));
    rig.cluster.apply(with(shared, json!({"metadata": {"namespace": "system"}}))).await;
    rig.cluster.apply(secret("other-keys", json!({"a.agekey": other_key.identity}))).await;
    let stranger = rig.create("stranger", decrypting_with("other-keys", json!({"path": "app"}))).await;
    stranger.failure("BuildFailed", &format!("age recipient {}: no identity matches", key.recipient)).await;
    rig.create("keyless", json!({"path": "base"})).await.failure("BuildFailed", "SOPS encrypted").await;

    let skipped = tools.encrypted_secret("skipped", "x", &age);
    let switch = "metadata:\n    annotations: {kustomize.toolkit.fluxcd.io/decrypt: Disabled}\n";
    let revision = rig
        .commit(&[
            ("fallback/a.yaml", Some(&tools.encrypted_secret("fallback", "canary-shared", &age))),
            ("fallback/b.yaml", Some(&skipped.replacen("metadata:\n", switch, 1))),
            ("base/patch.yaml", Some(&patch("canary, which no label may hold"))),
        ])
        .await;
    rig.create("fallback", json!({"decryption": {"provider": "sops"}})).await.ready_at(&revision).await;
    assert_eq!(live_value(&rig, "fallback").await.unwrap(), "canary-shared");
    assert!(live_value(&rig, "skipped").await.unwrap().starts_with("ENC["));
    app.failure("ReconciliationFailed", r#"Invalid value: "***""#).await;

    let added = tools.encrypted_secret("db", "x", &age).replacen(
        "stringData:\n",
        "stringData:\n    pin: canary\n",
        1,
    );
    rig.commit(&[("base/secret.yaml", Some(&added))]).await;
    app.failure("BuildFailed", "Secret/default/db: stringData.pin is not encrypted").await;

    rig.cluster.apply(secret("keys", json!({"a.agekey": other_key.identity}))).await;
    app.reconcile().await;
    app.failure("BuildFailed", "no identity matches").await;
    rig.commit(&[("values.enc", Some(&"#\n".repeat(3 << 20)))]).await;
    app.failure("BuildFailed", "values.enc: it is larger than the limit").await;
    assert_never_said(&rig, "canary").await;
    assert_never_said(&rig, "age-secret-key").await;
}
