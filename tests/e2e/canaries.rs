//! Secret values, however they come in, get out by no log, event, status, metric or file.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::kustomization::rig::*;
use crate::sops::tools::{Tools, decrypting_with};
use crate::substitution::secret;
use crate::support::{Controller, eventually};

/// Starts every value that is encrypted, or comes from a Secret.
const CANARY: &str = "canary";
/// Starts the values that Git holds in plain, as the controller's copy of the artifact therefore does.
const IN_GIT: &str = "sparrow";

struct Cage {
    rig: Rig,
    tools: Tools,
    recipient: String,
}

impl Cage {
    async fn start(variables: Value) -> Self {
        let (rig, tools) = (Rig::start_with(&["--log-level=trace"], false).await, Tools::new());
        let key = tools.age_key(&[]);
        rig.cluster.apply(secret("keys", json!({"a.agekey": key.identity}))).await;
        rig.cluster.apply(secret("variables", variables)).await;
        Self { rig, tools, recipient: key.recipient }
    }

    fn encrypted(&self, manifest: &Value) -> String {
        let flags = ["--age", &self.recipient, "--encrypted-regex=^(data|stringData|replicas)$"];
        self.tools.encrypt("manifest.yaml", manifest.to_string(), &flags)
    }

    async fn create(&self, name: &str) -> App<'_> {
        let variables = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "variables"}]}});
        self.rig.create(name, decrypting_with("keys", variables)).await
    }

    /// Returns once both copies of an event with this text have arrived, and so those before it.
    async fn wait_for_event(&self, name: &str, text: &str) {
        self.rig.app(name).event_saying(text).await;
        let is_it = |event: &Value| {
            event["involvedObject"]["name"] == name && event["message"].as_str().unwrap().contains(text)
        };
        eventually("the Event", async || self.rig.cluster.list("v1", "Event", NS).await.iter().any(is_it))
            .await;
    }

    /// All that the controller has said, with the statuses as `status` trims them.
    async fn said(&self, status: fn(Value) -> Value) -> String {
        let mut said = self.rig.cluster.list("v1", "Event", NS).await;
        for mut object in self.rig.cluster.list(API, "Kustomization", NS).await {
            said.extend(self.rig.app(object["metadata"]["name"].as_str().unwrap()).events());
            said.push(status(object["status"].take()));
        }
        format!("{:#}\n{}\n{}", Value::from(said), self.rig.controller.log(), self.rig.metrics().await)
    }

    /// Every file under its `TMPDIR`, and every one that it holds open, unlinked ones too.
    fn files(&self) -> String {
        let controller = &self.rig.controller;
        let open = PathBuf::from(format!("/proc/{}/fd", controller.id()));
        let files = [controller.scratch(), &open].into_iter().flat_map(files_under);
        files
            .filter_map(|path| fs::read(path).ok())
            .map(|it| String::from_utf8_lossy(&it).into_owned())
            .collect()
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let below = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files_under(&entry.path()),
        _ => Vec::from_iter(Some(entry.path()).filter(|path| path.is_file())),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(below).collect()
}

/// The lines that hold `word` in any letter case, or in base64 at any offset.
fn leaks<'a>(text: &'a str, word: &str) -> Vec<&'a str> {
    let encoded = [0, 1, 2].map(|offset| {
        let encoded = STANDARD_NO_PAD.encode(format!("{}{word}", "x".repeat(offset)));
        encoded[(offset * 4).div_ceil(3)..(offset + word.len()) * 4 / 3].to_owned()
    });
    let holds =
        |line: &&str| line.to_lowercase().contains(word) || encoded.iter().any(|it| line.contains(it));
    text.lines().filter(holds).collect()
}

#[track_caller]
fn assert_free_of(word: &str, text: &str) {
    assert_eq!(leaks(text, word), [""; 0]);
}

#[test]
fn the_search_finds_a_canary_in_base64_at_any_offset() {
    for before in ["", "a", "ab", "abc"] {
        assert_eq!(leaks(&STANDARD_NO_PAD.encode(format!("{before}{CANARY}-1")), CANARY).len(), 1);
    }
}

#[tokio::test]
async fn secrets_from_sops_from_variables_and_in_malformed_manifests_never_get_out() {
    let cage =
        Cage::start(json!({"word": "canary-word", "phrase": "canary: [\"unclosed", "alias": "*canary"}))
            .await;
    let rig = &cage.rig;
    let of_type = |kind: &str, secret: Value| with(secret, json!({"type": kind}));
    let pull_secret = |value: &str| {
        of_type("kubernetes.io/dockerconfigjson", secret("s", json!({".dockerconfigjson": value})))
    };
    let replicas = |value: &str| with(deployment("d"), json!({"spec": {"replicas": value}}));
    let raw_secret = |rest: &str| {
        format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s, namespace: default}}\n{rest}\n")
    };
    let sealed = cage.encrypted(&secret("s", json!({"k": "canary-sealed"})));
    let failing = [
        cage.encrypted(&secret("s", json!({"k": ["canary-in-a-list"]}))),
        cage.encrypted(&object("v1", "Secret", "s", json!({"data": {"k": "canary, not base64"}}))),
        cage.encrypted(&pull_secret("canary-not-json")),
        cage.encrypted(&replicas("canary-for-a-number")),
        cage.encrypted(&secret("s", json!({"k": "canary-${canary}"}))),
        cage.encrypted(&secret("s", json!({"k": "canary-${"}))),
        sealed.replacen("    k:", "    moved:", 1),
        replicas("${word}").to_string(),
        with(config_map("m", ""), json!({"metadata": {"labels": {"l": "${word^^}!"}}})).to_string(),
        with(config_map("m", ""), json!({"metadata": {"name": "${word}_"}})).to_string(),
        with(config_map("m", ""), json!({"kind": "${word}"})).to_string(),
        config_map("m", "${phrase}").to_string(),
        config_map("m", "${alias}").to_string(),
        pull_secret("{\"auths\": ${word}}").to_string(),
        raw_secret("stringData: {k: {sparrow-key: sparrow-value}}"),
        raw_secret("stringData: sparrow-for-a-map"),
        raw_secret("data: {k: 'sparrow, not base64'}"),
        raw_secret("stringData:\n  k: \"sparrow-unclosed"),
        raw_secret("stringData:\n  k: sparrow: colon"),
        raw_secret("stringData:\n  k: *sparrow"),
        raw_secret("stringData:\n  k: !!int sparrow"),
        raw_secret("stringData:\n  k: sparrow-first\n  k: sparrow-second\n  j: [1]"),
    ];
    let settings = with(config_map("settings", "${word}"), json!({"data": {"${word}": "key"}})).to_string();
    let mut files =
        vec![("sound/secret.yaml".to_owned(), &sealed), ("sound/settings.yaml".into(), &settings)];
    files.extend(failing.iter().enumerate().map(|(at, text)| (format!("failing-{at}/manifest.yaml"), text)));
    let revision =
        rig.commit(&Vec::from_iter(files.iter().map(|(path, text)| (&**path, Some(&***text))))).await;

    cage.create("sound").await.ready_at(&revision).await;
    rig.patch(&secret("s", json!({})), json!({"stringData": {"k": "canary-edit"}})).await;
    cage.wait_for_event("sound", "Secret/default/s configured (drift in data.k").await;
    rig.patch(&config_map("settings", ""), json!({"data": {"canary-word": "edited"}})).await;
    cage.wait_for_event("sound", "ConfigMap/default/settings configured (drift in data.***").await;
    rig.app("sound").delete().await;
    rig.until_gone(&secret("s", json!({}))).await;
    for name in (0..failing.len()).map(|at| format!("failing-{at}")) {
        let has_ended =
            |status: &Value| matches!(condition(status, "Ready")["status"].as_str(), Some("True" | "False"));
        let status = cage.create(&name).await.status_when(has_ended).await;
        assert_eq!(condition(&status, "Ready")["status"], "False", "{name}");
        cage.wait_for_event(&name, "").await;
    }

    let (said, files) = (cage.said(|status| status).await, cage.files());
    assert!(
        said.contains("***") && files.contains("sparrow-for-a-map"),
        "the search looks in the wrong places"
    );
    assert_free_of(CANARY, &said);
    assert_free_of(IN_GIT, &said);
    assert_free_of(CANARY, &files);
    assert_free_of("age-secret-key", &(said + &files));
}

#[tokio::test]
async fn a_secret_in_a_name_shows_only_in_the_inventory() {
    let mut cage = Cage::start(json!({"domain": "canary.example", "user": "postgres"})).await;
    let held = with(config_map("held-${domain}", ""), annotation("lockstep.dev/prune", "confirm"));
    let plain = config_map("${app:=postgres}-users", "${user}");
    let objects = [config_map("tls-${domain/./-}", ""), held, plain.clone()];
    let revision = cage.rig.commit_objects("app", &objects).await;
    cage.create("app").await.ready_at(&revision).await;
    cage.wait_for_event("app", "ConfigMap/default/*** created").await;
    cage.wait_for_event("app", "ConfigMap/default/postgres-users created").await;

    let status = cage.rig.app("app").update(std::slice::from_ref(&plain)).await;
    assert_eq!(
        inventory(&status),
        ["default_postgres-users__ConfigMap", "default_held-canary.example__ConfigMap"]
    );
    cage.wait_for_event("app", "ConfigMap/default/*** deleted").await;
    let hold = condition(&status, "PruneHeld");
    assert!(hold["message"].as_str().unwrap().contains("ConfigMap/default/***"), "{hold}");
    assert_eq!(condition(&cage.rig.app("app").reconcile().await, "PruneHeld"), hold);
    cage.rig.app("app").update(&[plain, config_map("last", "")]).await;
    cage.wait_for_event("app", "ConfigMap/default/last created").await;
    let warnings = cage.rig.app("app").events().into_iter().filter(|event| event["reason"] == "PruneHeld");
    assert_eq!(warnings.count(), 1, "a masked message is not news each time");
    let without_inventory = |status| with(status, json!({"inventory": null}));
    assert_free_of(CANARY, &cage.said(without_inventory).await);

    cage.rig.commit_objects("app", &objects).await;
    cage.rig.live_when(&config_map("tls-canary-example", ""), |_| true).await;
    cage.rig.controller.kill();
    cage.rig.delete(&config_map("tls-canary-example", "")).await;
    let flags = ["--controllers=kustomization,git-repository", "--log-level=trace", "--log-encoding=console"];
    cage.rig.controller = Controller::start(&cage.rig.cluster, &flags);
    cage.rig.controller.wait_for_log("ConfigMap/default/*** created").await;
    assert_free_of(CANARY, &cage.said(without_inventory).await);
}

#[tokio::test]
async fn a_refusal_that_quotes_a_live_value_from_before_a_restart_is_masked() {
    let mut cage = Cage::start(json!({"word": "canary-old"})).await;
    let guarded = |object| with(object, json!({"metadata": {"labels": {"guarded": "yes"}}}));
    let sealed = |name, value: &str| cage.encrypted(&guarded(secret(name, json!({"k": value}))));
    let (old, new) = (sealed("sealed", "canary-first"), sealed("sealed", "canary-second"));
    let files = [
        ("substituted/a.yaml", guarded(config_map("map", "${word}")).to_string()),
        ("sealed/a.yaml", old),
        ("pruned/a.yaml", sealed("pruned", "canary-pruned")),
        ("pruned/b.yaml", config_map("stays", "").to_string()),
        ("finalized/a.yaml", sealed("finalized", "canary-finalized")),
    ];
    let revision = cage.rig.commit(&files.each_ref().map(|(path, text)| (*path, Some(&**text)))).await;
    let names = ["substituted", "sealed", "pruned", "finalized"];
    for name in names {
        cage.create(name).await.ready_at(&revision).await;
    }

    cage.rig.controller.kill();
    quote_live_values_of_guarded_objects(&cage.rig).await;
    cage.rig.cluster.apply(secret("variables", json!({"word": "canary-new"}))).await;
    cage.rig.app("finalized").delete().await;
    cage.rig.git.commit(&[("sealed/a.yaml", Some(&new)), ("pruned/a.yaml", None)]);
    cage.rig.restart();
    cage.rig.publish().await;
    for name in names {
        let is_refused =
            |status: &Value| condition(status, "Ready")["message"].to_string().contains("it holds");
        let status = cage.rig.app(name).status_when(is_refused).await;
        assert!(condition(&status, "Ready")["message"].to_string().contains("it holds ***"), "{status}");
    }
    cage.wait_for_event("pruned", "it holds").await;
    assert_free_of(CANARY, &(cage.said(|status| status).await + &cage.files()));
}

async fn quote_live_values_of_guarded_objects(rig: &Rig) {
    const ADMISSION: &str = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE", "DELETE"], "resources": ["secrets", "configmaps"]});
    let policy = json!({"spec": {
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {"guarded": "yes"}}},
        "validations": [{
            "expression": "object != null && object.data == oldObject.data",
            "messageExpression": "'it holds ' + string(oldObject.data.k)",
        }],
    }});
    let binding = json!({"spec": {"policyName": "quote", "validationActions": ["Deny"]}});
    rig.cluster.apply(cluster_object(ADMISSION, "ValidatingAdmissionPolicy", "quote", policy)).await;
    rig.cluster.apply(cluster_object(ADMISSION, "ValidatingAdmissionPolicyBinding", "quote", binding)).await;
    let maps = rig.cluster.objects().api("v1", "ConfigMap", NS).await.unwrap();
    let (dry_run, edit) = (PatchParams::default().dry_run(), Patch::Merge(json!({"data": {"k": "edit"}})));
    eventually("the policy to take effect", async || maps.patch("map", &dry_run, &edit).await.is_err()).await;
}
