//! Encrypted files inside a plain Secret, and inside a component.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::tools::{Tools, decoded, decrypting_with, live_value};
use crate::kustomization::rig::*;
use crate::substitution::secret;

#[tokio::test]
async fn files_in_a_secrets_data_and_in_a_component_are_decrypted_and_not_written_twice() {
    let (rig, tools) = (Rig::start().await, Tools::new());
    let key = tools.age_key(&[]);
    let encrypt = |name, text| tools.encrypt(name, text, &["--age", &key.recipient]);
    let data = json!({
        "notes": STANDARD.encode(encrypt("a.bin", "any\ntext")),
        "values.yaml": STANDARD.encode(encrypt("a.yaml", "a: b\n")),
        ".dockerconfigjson": STANDARD.encode(encrypt("a.json", r#"{"auths": {"example.com": {"auth": "eA=="}}}"#)),
    });
    let files =
        object("v1", "Secret", "files", json!({"type": "kubernetes.io/dockerconfigjson", "data": data}));
    let generator = json!({"name": "part", "namespace": NS, "envs": ["a.env"], "options": {"disableNameSuffixHash": true}});
    let component = json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "secretGenerator": [generator]});
    rig.git.commit(&[
        ("part/kustomization.yaml", Some(&component.to_string())),
        ("part/a.env", Some(&encrypt("a.env", "k=inside\n"))),
    ]);
    rig.cluster.apply(secret("keys", json!({"a.agekey": key.identity}))).await;
    let spec = decrypting_with("keys", json!({"components": ["../part"]}));
    let app = rig.deploy("app", spec, std::slice::from_ref(&files)).await;

    assert_eq!(live_value(&rig, "part").await.unwrap(), "inside");
    let data = rig.live(&files).await.unwrap()["data"].take();
    assert_eq!([decoded(&data["notes"]), decoded(&data["values.yaml"])], ["any\ntext", "a: b\n"]);
    let login: Value = serde_json::from_str(&decoded(&data[".dockerconfigjson"])).unwrap();
    assert_eq!(login["auths"]["example.com"]["auth"], "eA==");

    rig.requests();
    app.ready_at(&rig.commit(&[("part/a.env", Some(&encrypt("a.env", "k=inside\n")))]).await).await;
    app.reconcile().await;
    assert!(rig.object_requests().iter().all(|request| !request.starts_with("patch")));

    // An encrypted input is looked for once in each folder, even if folders name each other.
    rig.commit(&[
        ("app/kustomization.yaml", Some("resources: [../loop]")),
        ("loop/kustomization.yaml", Some("resources: [../app]")),
    ])
    .await;
    app.failure("BuildFailed", "cycle").await;
}
