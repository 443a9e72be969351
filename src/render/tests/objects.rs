use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{config_map, failure, names, render, values};
use crate::api::names::{OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL};
use crate::render::objects::MAX_DEPTH;

const TOKEN: &str = "ENC[AES256_GCM,data:aGVsbG8=,iv:aXY=,tag:dGFn,type:str]";

/// An object named `x`, as a file.
fn manifest(api_version: &str, kind: &str, mut body: Value) -> String {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"]["name"] = "x".into();
    body.to_string()
}

/// What is sent of `body`, less the identity and metadata.
fn sent(api_version: &str, kind: &str, body: Value) -> Value {
    let mut object = values(&[("a.yaml", &manifest(api_version, kind, body))], json!({})).remove(0);
    object.as_object_mut().unwrap().retain(|key, _| !["apiVersion", "kind", "metadata"].contains(&&**key));
    object
}

fn refusal(api_version: &str, kind: &str, body: Value) -> String {
    failure(&[("a.yaml", &manifest(api_version, kind, body))], json!({}))
}

#[test]
fn the_digest_covers_the_build_in_its_own_order_before_any_labels() {
    let text = format!("{}---\n{}", config_map("b"), config_map("a"));
    let rendered = render(&[("a.yaml", &text)], json!({"commonMetadata": {"labels": {"a": "b"}}})).unwrap();
    assert_eq!(rendered.digest, format!("sha256:{}", hex::encode(Sha256::digest(&text))));
}

#[test]
fn owner_labels_win_over_common_metadata_which_wins_over_the_manifest() {
    let metadata = json!({
        "labels": {"own": null, "both": "file", OWNER_NAMESPACE_LABEL: "file"},
        "annotations": {"both": "file"},
        "creationTimestamp": "2020-01-01T00:00:00Z",
    });
    let file = manifest("v1", "ConfigMap", json!({"metadata": metadata}));
    let common =
        json!({"labels": {"both": "spec", OWNER_NAME_LABEL: "spec"}, "annotations": {"both": "spec"}});
    assert_eq!(
        values(&[("a.yaml", &file)], json!({"commonMetadata": common}))[0]["metadata"],
        json!({
            "name": "x",
            "labels": {"own": "", "both": "spec", OWNER_NAME_LABEL: "app", OWNER_NAMESPACE_LABEL: "team"},
            "annotations": {"both": "spec"},
        })
    );
}

#[test]
fn metadata_of_the_wrong_type_fails_by_name() {
    for (metadata, problem) in [
        (json!({"labels": {"version": 2}}), r#"metadata.labels entry "version" must be a string"#),
        (json!({"namespace": 7}), "metadata.namespace must be a string"),
    ] {
        assert_eq!(
            refusal("v1", "ConfigMap", json!({"metadata": metadata})),
            format!("ConfigMap/x: {problem}")
        );
    }
}

#[test]
fn an_incomplete_object_fails_instead_of_vanishing() {
    for (text, message) in [
        ("kind: Widget\nmetadata: {name: x}", "Widget/x: apiVersion is missing or is not a string"),
        (&config_map("404"), "ConfigMap/404: metadata.name is missing or is not a string"),
        (
            &manifest("a/v1", "Bag", json!({"items": ["apple"]})),
            "an entry of `items`: kind is missing or is not a string",
        ),
    ] {
        assert_eq!(failure(&[("a.yaml", text)], json!({})), message);
    }
}

#[test]
fn items_replace_their_holder_and_kustomization_files_are_dropped() {
    let item = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "inner"}});
    let files = [
        ("a.yaml", &*manifest("a/v1", "Bag", json!({"items": [item]}))),
        ("b.yaml", &manifest("kustomize.config.k8s.io/v1beta1", "Kustomization", json!({}))),
        ("c.yaml", &manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", json!({"items": 1}))),
    ];
    assert_eq!(names(&render(&files, json!({})).unwrap()), ["inner", "x"]);
}

#[test]
fn one_object_at_two_versions_fails() {
    let [first, second] = ["a/v1", "a/v2"].map(|version| manifest(version, "Widget", json!({})));
    let message = failure(&[("a.yaml", &first), ("b.yaml", &second)], json!({}));
    assert_eq!(message, "Widget/x: the build holds this object twice");
}

#[test]
fn an_object_is_accepted_only_as_deep_as_it_can_be_read_back() {
    let nested = |levels| json!({"spec": (1..levels).fold(json!(1), |inner, _| json!([inner]))});
    assert_eq!(sent("a/v1", "Widget", nested(MAX_DEPTH)), nested(MAX_DEPTH));
    let message = refusal("a/v1", "Widget", nested(MAX_DEPTH + 1));
    assert_eq!(message, "Widget/x: it is nested deeper than the limit of 127 levels");
}

#[test]
fn a_built_in_kind_is_sent_as_its_go_type_would_encode_it() {
    let ports = json!([{"containerPort": 80}]);
    let pod = json!({
        "hostNetwork": false, "automountServiceAccountToken": false, "nodeSelector": {}, "affinity": null,
        "volumes": [{"name": "v", "emptyDir": {}}],
        "initContainers": [{"name": "i", "ports": ports}],
        "containers": [{"name": "c", "args": [], "env": [{"name": "E", "value": ""}], "ports": ports}],
    });
    let spec = json!({"replicas": 0, "paused": false, "newerField": false, "template": {"spec": pod}});
    let expected_pod = json!({
        "automountServiceAccountToken": false,
        "volumes": [{"name": "v", "emptyDir": {}}],
        "initContainers": [{"name": "i", "ports": ports, "resources": {}}],
        "containers": [
            {"name": "c", "env": [{"name": "E"}], "ports": [{"containerPort": 80, "protocol": "TCP"}], "resources": {}},
        ],
    });
    assert_eq!(
        sent("apps/v1", "Deployment", json!({"spec": spec, "status": {"replicas": 9}})),
        json!({"spec": {
            "replicas": 0, "newerField": false, "selector": null, "strategy": {},
            "template": {"metadata": {}, "spec": expected_pod},
        }})
    );
    assert_eq!(
        sent("v1", "Service", json!({"spec": {"clusterIP": "", "ports": [{"port": 80, "nodePort": 0}]}})),
        json!({"spec": {"ports": [{"port": 80, "protocol": "TCP", "targetPort": 0}]}})
    );
    assert_eq!(
        sent("v1", "ConfigMap", json!({"data": {"a": null}, "binaryData": {}})),
        json!({"data": {"a": ""}})
    );
}

#[test]
fn a_zero_of_the_wrong_type_is_left_for_the_server_to_reject() {
    let env = json!([{"name": "DEBUG", "value": false}, {"name": "RETRIES", "value": 0}]);
    let pod = sent("v1", "Pod", json!({"spec": {"containers": [{"name": "c", "env": env}]}}));
    assert_eq!(pod["spec"]["containers"][0]["env"], env);
}

#[test]
fn other_kinds_keep_their_zeros_and_only_a_definition_keeps_its_status() {
    let spec = json!({"a": 0, "b": "", "c": [], "d": {}, "e": null});
    let body = json!({"spec": spec, "status": {"a": 1}});
    assert_eq!(sent("a/v1", "Deployment", body.clone()), json!({"spec": spec}));
    assert_eq!(sent("apiextensions.k8s.io/v1", "CustomResourceDefinition", body.clone()), body);
}

#[test]
fn rules_are_sent_unless_they_are_aggregated() {
    let role = |body| sent("rbac.authorization.k8s.io/v1", "ClusterRole", body);
    assert_eq!(role(json!({"rules": [], "status": {}})), json!({"rules": []}));
    assert_eq!(role(json!({"rules": [], "aggregationRule": {}})), json!({"aggregationRule": {}}));
}

#[test]
fn a_placeholder_never_wipes_an_injected_ca_bundle() {
    let webhooks = json!({"webhooks": [{"clientConfig": {"caBundle": ""}}]});
    let webhook = sent("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", webhooks);
    assert_eq!(webhook["webhooks"][0]["clientConfig"], json!({}));

    let service =
        |bundle: &str| sent("apiregistration.k8s.io/v1", "APIService", json!({"spec": {"caBundle": bundle}}));
    assert_eq!(service(""), json!({"spec": {}}));
    assert_eq!(service("Cg=="), json!({"spec": {"caBundle": "Cg=="}}));

    let is_kept = |bundle: &str| {
        let body = json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}});
        sent("apiextensions.k8s.io/v1", "CustomResourceDefinition", body.clone()) == body
    };
    let certificate = rcgen::generate_simple_self_signed(["webhook".into()]).unwrap().cert.pem();
    assert!(is_kept(&BASE64.encode(&certificate)));
    let hollow = BASE64.encode("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    for placeholder in ["", "Cg==", &certificate, &hollow] {
        assert!(!is_kept(placeholder), "{placeholder}");
    }
}

#[test]
fn string_data_is_folded_into_data() {
    let body = json!({"data": {"a": "b2xk", "b": "Yg\n==\n"}, "stringData": {"a": "new", "c": null}});
    assert_eq!(sent("v1", "Secret", body), json!({"data": {"a": "bmV3", "b": "Yg==", "c": ""}}));
    assert_eq!(sent("v1", "Secret", json!({"stringData": {}})), json!({}));
}

#[test]
fn ciphertext_is_refused_unless_decryption_is_switched_off() {
    for (kind, mut body) in [
        ("Secret", json!({"sops": {"mac": "x"}})),
        ("ConfigMap", json!({"sops": {"mac": "x"}})),
        ("Secret", json!({"stringData": {"a": TOKEN}})),
        ("Secret", json!({"data": {"a": TOKEN}})),
        ("Secret", json!({"data": {"a": BASE64.encode(TOKEN)}})),
    ] {
        assert!(
            refusal("v1", kind, body.clone()).starts_with(&format!("{kind}/x: it is SOPS encrypted")),
            "{body}"
        );
        body["metadata"] = json!({"annotations": {"kustomize.toolkit.fluxcd.io/decrypt": "Disabled"}});
        assert_eq!(sent("v1", kind, body).get("sops"), None);
    }
}

#[test]
fn a_value_that_only_resembles_ciphertext_is_applied() {
    for value in ["ENC[handle]".to_owned(), format!("key: {TOKEN}"), format!("{TOKEN} {TOKEN}")] {
        assert_eq!(
            sent("v1", "Secret", json!({"stringData": {"a": value}}))["data"]["a"],
            BASE64.encode(&value)
        );
    }
}

#[test]
fn an_error_never_quotes_the_value_of_a_secret() {
    let secret = |body: &str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: x}}\n{body}\n");
    let generator = |body: &str| format!("secretGenerator: [{{name: x, {body}}}]");
    let patch = |operation: &str| {
        format!("resources: [valid]\npatches: [{{target: {{kind: Secret}}, patch: '- {{{operation}}}'}}]")
    };
    for (file, text) in [
        ("a.yaml", secret("stringData: {pin: 31337}")),
        ("a.yaml", secret("data: {pin: [31337]}")),
        ("a.yaml", secret("stringData: '31337'")),
        ("a.yaml", secret("stringData: {pin: *31337}")),
        ("a.yaml", secret("stringData: {pin: !!int x31337}")),
        ("a.yaml", secret("stringData: {pin: \"31337}")),
        ("a.yaml", secret("stringData: {pin: '31337', pin: '31337'}")),
        ("a.yaml", "kind: Secret\nstringData: {pin: '31337'}".into()),
        ("a.yaml", "'31337'".into()),
        ("kustomization.yaml", generator("literals: [pin-31337]")),
        ("kustomization.yaml", generator("literals: [031337]")),
        ("kustomization.yaml", generator("literals: pin=31337")),
        ("kustomization.yaml", generator("literals: [pin=31337, pin=31337]")),
        ("kustomization.yaml", patch("op: test, path: /stringData/pin, value: other")),
        ("kustomization.yaml", patch("op: add, path: /absent/pin, value: x31337")),
    ] {
        let message = failure(&[(file, &text), ("valid", &secret("stringData: {pin: '31337'}"))], json!({}));
        assert!(!message.contains("31337"), "{message}");
    }
}
