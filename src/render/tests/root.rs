use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{config_map, failure, names, render, values};

const POD: &str = "apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers: [{name: a, image: a}, {name: b, image: b}, {name: c, image: c}]
";

const COMPONENT: &str = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nnameSuffix: -extra\n";

fn pod_with(root: &str, spec: Value) -> Value {
    let root = format!("resources: [pod.yaml]\n{root}");
    let files = [("kustomization.yaml", &*root), ("pod.yaml", POD), ("extra/kustomization.yaml", COMPONENT)];
    values(&files, spec).remove(0)
}

fn images(pod: &Value) -> Vec<&str> {
    pod["spec"]["containers"].as_array().unwrap().iter().map(|it| it["image"].as_str().unwrap()).collect()
}

#[test]
fn a_folder_without_a_root_file_is_walked_depth_first() {
    let files = [
        ("app/.hidden/a.yaml", &*config_map("hidden")),
        ("app/b/deep/a.yml", &config_map("deep")),
        ("app/b.yaml", &config_map("b")),
        ("app/c.json", &config_map("json")),
        ("app/d/Kustomization", "resources: [listed.yaml]"),
        ("app/d/listed.yaml", &config_map("listed")),
        ("app/d/unlisted.yaml", "not an object"),
        ("app/empty.yaml", "# nothing\n---\nnull\n---\n{}\n"),
        ("other.yaml", &config_map("other")),
    ];
    let rendered = render(&files, json!({"path": "./app/"})).unwrap();
    assert_eq!(names(&rendered), ["hidden", "deep", "b", "listed"]);
    assert!(!rendered.is_suspect());
}

#[test]
fn a_found_file_that_is_not_a_manifest_fails_the_build_by_name() {
    for text in ["replicas: 1\n", "a: [\n"] {
        let message = failure(&[("good.yaml", &config_map("good")), ("values.yaml", text)], json!({}));
        assert!(message.contains("values.yaml"), "{message}");
    }
}

#[test]
fn a_missing_path_is_an_error_of_its_own_and_never_an_empty_render() {
    let files = [("app/a.yaml", &*config_map("a"))];
    let missing = render(&files, json!({"path": "./ap"})).unwrap_err();
    assert!(missing.is_path_missing() && !missing.is_transient());
    assert_eq!(missing.to_string(), r#"kustomization path not found: "./ap" is not in the source"#);
    assert!(!render(&files, json!({"path": "app/a.yaml"})).unwrap_err().is_path_missing());
}

#[test]
fn the_path_cannot_leave_the_source() {
    let files = [("app/a.yaml", &*config_map("a")), ("b.yaml", &config_map("b"))];
    for path in ["/app", "../../app", "app/../../app/."] {
        assert_eq!(names(&render(&files, json!({"path": path})).unwrap()), ["a"], "{path}");
    }
}

#[test]
fn a_build_may_read_anywhere_in_the_source_but_not_outside() {
    let with_root = |root: &str| {
        let files = [("app/kustomization.yaml", root), ("a.yaml", &config_map("a"))];
        render(&files, json!({"path": "app"}))
    };
    assert_eq!(names(&with_root("resources: [../a.yaml]").unwrap()), ["a"]);
    assert!(with_root("resources: [../../a.yaml]").is_err());
}

#[test]
fn two_root_files_fail() {
    let files = [("kustomization.yaml", "resources: []"), ("kustomization.yml", "resources: []")];
    assert!(render(&files[1..], json!({})).is_ok());
    assert!(render(&files, json!({})).is_err());
}

#[test]
fn a_root_that_renders_nothing_tells_whether_it_meant_to() {
    for (file, text, lists_resources, unknown) in [
        ("README.md", "", false, &[][..]),
        ("kustomization.yaml", "", false, &[]),
        ("kustomization.yaml", "resource: [a.yaml]", false, &["resource"]),
        ("kustomization.yaml", "resources: []", true, &[]),
        ("kustomization.yaml", "\u{feff}Resources:\r\n", true, &[]),
        ("kustomization.yaml", "bases: []\nimages: [{name: a, tag: b}]", true, &["images[0].tag"]),
    ] {
        let rendered = render(&[(file, text)], json!({})).unwrap();
        assert!(rendered.objects.is_empty());
        assert_eq!(rendered.root_lists_resources, lists_resources, "{text}");
        assert_eq!(rendered.unknown_root_keys, unknown, "{text}");
    }
}

#[test]
fn a_root_without_resources_gets_origin_annotations_unless_the_spec_says_otherwise() {
    let origin = |root: &str, spec| {
        let files = [("kustomization.yaml", root), ("a.yaml", &config_map("a"))];
        values(&files, spec)[0]["metadata"]["annotations"]["config.kubernetes.io/origin"].clone()
    };
    assert_eq!(origin("bases: [a.yaml]", json!({})), "path: a.yaml\n");
    assert_eq!(origin("resources: [a.yaml]", json!({})), Value::Null);
    assert_eq!(
        origin("resources: [a.yaml]", json!({"buildMetadata": ["originAnnotations"]})),
        "path: a.yaml\n"
    );
}

#[test]
fn namespace_prefix_and_suffix_replace_those_of_the_file() {
    let root = "namespace: old\nnamePrefix: old-\nnameSuffix: -old";
    let pod = pod_with(root, json!({"targetNamespace": "new", "namePrefix": "new-"}));
    assert_eq!(pod["metadata"]["namespace"], "new");
    assert_eq!(pod["metadata"]["name"], "new-web-old");
}

#[test]
fn patches_of_the_spec_run_after_those_of_the_file() {
    let patch = |host| json!({"target": {"kind": "Pod"}, "patch": format!("- {{op: add, path: /spec/hostname, value: {host}}}")});
    let pod = pod_with(&format!("patches: [{}]", patch("file")), json!({"patches": [patch("spec")]}));
    assert_eq!(pod["spec"]["hostname"], "spec");
}

#[test]
fn images_merge_by_name_with_tag_and_digest_as_a_pair() {
    let root = "images: [{name: a, newName: x, digest: 'sha256:1'}, {name: b, newTag: old}]";
    let changes =
        json!([{"name": "a", "newTag": "2"}, {"name": "b", "newName": "y"}, {"name": "c", "newTag": "3"}]);
    assert_eq!(images(&pod_with(root, json!({"images": changes}))), ["x:2", "y:old", "c:3"]);
}

#[test]
fn only_missing_components_of_the_spec_can_be_ignored() {
    let spec =
        |ignore| json!({"components": ["absent", "../extra", "extra"], "ignoreMissingComponents": ignore});
    assert_eq!(pod_with("", spec(true))["metadata"]["name"], "web-extra");
    assert!(failure(&[("pod.yaml", POD)], spec(false)).contains("absent"));
    assert!(failure(&[("kustomization.yaml", "components: [gone]")], spec(true)).contains("gone"));
}

#[test]
fn a_component_of_the_spec_must_be_local() {
    for entry in
        ["/extra", "HTTPS://example.invalid/a", "git@example.invalid:a", "github.com/a/b", "file:///a"]
    {
        assert_eq!(
            failure(&[("pod.yaml", POD)], json!({"components": [entry], "ignoreMissingComponents": true})),
            format!("spec.components entry {entry:?} must be a relative path inside the source")
        );
    }
}

#[test]
fn a_number_stands_for_text_only_if_it_keeps_its_spelling() {
    let root = |tag| format!("images: [{{name: a, newTag: {tag}}}]");
    for (written, read) in [("7", "a:7"), ("1.25", "a:1.25"), ("yes", "a:true"), ("'1.10'", "a:1.10")] {
        assert_eq!(images(&pod_with(&root(written), json!({})))[0], read);
    }
    for written in ["1.10", "1.0", "010", "1e3", "1_000", "20240101.1"] {
        assert_eq!(
            failure(&[("kustomization.yaml", &root(written))], json!({})),
            "kustomization.yaml: images[0].newTag is a number that would lose its spelling: put it in quotes"
        );
    }
}

#[test]
fn a_malformed_root_file_is_named_with_the_field() {
    for (text, problem) in [
        ("- a", "the file must be a map"),
        ("resources: a.yaml", "resources must be a list"),
        ("commonLabels: [a]", "commonLabels must be a map"),
        ("patches: [a.yaml]", "patches[0] must be a map"),
        ("namespace: [a]", "namespace must be a string"),
    ] {
        let message = failure(&[("app/kustomization.yml", text)], json!({"path": "app"}));
        assert_eq!(message, format!("app/kustomization.yml: {problem}"));
    }
}

fn any_root_file() -> impl Strategy<Value = Value> {
    let key = "resources|images|patches|components|name|Name|newTag|target|patch|labels|pairs|other";
    let leaf =
        prop_oneof![Just(Value::Null), any::<i8>().prop_map(Value::from), "[ab.]{0,2}".prop_map(Value::from)];
    let map = move |inner| prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter);
    map(leaf
        .prop_recursive(3, 16, 3, move |inner| {
            prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), map(inner)]
        })
        .boxed())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_root_file_of_any_shape_reads_the_same_with_crlf_and_a_bom(root in any_root_file()) {
        let spec = json!({"images": [{"name": "a", "newTag": "1"}], "targetNamespace": "n"});
        let outcome = |text: &str| {
            render(&[("kustomization.yaml", text), ("a", POD)], spec.clone()).map_err(|error| error.to_string())
        };
        let text = format!("{root:#}");
        prop_assert_eq!(outcome(&text), outcome(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    }
}
