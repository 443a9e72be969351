//! What `--age-key` decrypts shows nowhere, and stays nowhere.

use std::fs;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::verdicts::{deployment, object};
use super::{Sandbox, config_map, encrypt, folder, kustomization};
use crate::support::{GitServer, eventually};

#[tokio::test]
async fn no_decrypted_value_is_in_the_output_or_in_the_folder_that_outlives_sigkill() {
    let values = json!({"stringData": {"NAME": "name-canary", "TOKEN": "token-canary", "PIN": "47114711"}});
    let private = folder(&[("secret.yaml", object("v1", "Secret", "flux-system/variables", values))]);
    let (secret, key) = (private.path().join("secret.yaml"), private.path().join("age.key"));
    encrypt(&secret, &key);
    let from_secret = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "variables"}]}});
    let heir = kustomization("heir", json!({"postBuild": {"substitute": {"GIVEN": "${TOKEN}"}}}));
    let settings = |name: &str, value: &str| {
        object("v1", "ConfigMap", &format!("default/{name}"), json!({"data": {"k": value}}))
    };
    let server = GitServer::start();
    server.commit(&[
        ("root/secret.yaml", Some(&fs::read_to_string(secret).unwrap())),
        ("root/app.yaml", Some(&kustomization("app", from_secret.clone()))),
        ("root/refused.yaml", Some(&kustomization("refused", from_secret))),
        ("app/heir.yaml", Some(&heir)),
        ("app/named.yaml", Some(&config_map("default", "old-${NAME}"))),
        ("app/pin.yaml", Some(&deployment("pin").replace("replicas: 1", "replicas: ${PIN}"))),
        ("heir/all.yaml", Some(&settings("heir", "plain"))),
        // The API server logs this refusal, with the value.
        ("refused/all.yaml", Some(&deployment("refused").replace("image: second", "image: ['${TOKEN}']"))),
    ]);
    for (path, content) in [
        ("app/named.yaml", config_map("default", "new-${NAME}")),
        ("app/pin.yaml", deployment("pin")),
        ("heir/all.yaml", settings("heir", "${GIVEN}")),
    ] {
        fs::write(server.work_tree().join(path), content).unwrap();
    }
    let arguments = ["--path", "root", "--from", "HEAD", "--watch", "--age-key", key.to_str().unwrap()];
    let mut sandbox = Sandbox::start(server.work_tree(), &arguments);
    sandbox.wait_for("Save a file").await;
    sandbox.process.kill();
    eventually("its children to end", async || sandbox.children().is_empty()).await;

    let output = sandbox.output();
    for text in [
        "+ create ConfigMap/default/***",
        "- prune ConfigMap/default/***",
        "~ change ConfigMap/default/heir\ndata.k\n- ***\n+ ***\n",
        "spec.replicas\n- ***\n",
        "FAILED Kustomization/flux-system/refused",
    ] {
        assert!(output.contains(text), "no {text:?} in:\n{output}");
    }
    assert!(!output.contains("canary") && !output.contains("47114711"), "{output}");
    let files_with = |text: &str| {
        let mut grep = Command::new("grep");
        grep.args(["-rlF", text]).arg(sandbox.scratch.path().join("tmp"));
        String::from_utf8(grep.output().unwrap().stdout).unwrap()
    };
    assert_ne!(files_with("/registry/secrets/flux-system/variables"), "");
    assert_eq!([files_with("token-canary"), files_with(&BASE64_STANDARD.encode("token-canary"))], ["", ""]);
}
