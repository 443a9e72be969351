use k8s_openapi::api::core::v1::ConfigMap;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::manifest::yaml;
use crate::render::Origins;

const ROOT: (&str, &str) = ("RootSync", SYSTEM_NAMESPACE);
const TENANT: (&str, &str) = ("RepoSync", "shop");
/// It is in a cluster that has no name.
const NAMELESS: (&str, &str) = ("RepoSync", "nameless");
const WIDGETS: &str =
    "CustomResourceDefinition {name: widgets.example.com}, spec: {group: example.com, names: {kind: Widget}}";

/// Each line is a kind, its metadata and any other fields.
fn run(
    (kind, namespace): (&str, &str),
    lines: &[&str],
    live: &[Value],
    previous: &[ObjectId],
) -> Checked<Declaration> {
    let group = |kind: &str| match kind {
        "ClusterSelector" | "NamespaceSelector" | "Repo" => "configmanagement.gke.io",
        "Cluster" => "clusterregistry.k8s.io",
        "CustomResourceDefinition" => "apiextensions.k8s.io",
        "RootSync" => GROUP,
        "Widget" | "Gadget" => "example.com",
        _ => "",
    };
    let object = |line: &&str| {
        let (kind, rest) = line.split_once(' ').unwrap();
        let api_version = format!("{}/v1", group(kind));
        let text = format!(
            "{{apiVersion: {}, kind: {kind}, metadata: {rest}}}",
            api_version.trim_start_matches('/')
        );
        Object::new(&yaml::to_values(text.as_bytes(), yaml::Dialect::Yaml11, Default::default()).unwrap()[0])
            .unwrap()
    };
    let origins = Origins { files: vec!["dir/a.yaml".into(); lines.len()], is_kustomized: false };
    let rendered = Rendered { objects: lines.iter().map(object).collect(), origins, ..Rendered::default() };
    let served = [
        ("ConfigMap", true),
        ("Namespace", false),
        ("CustomResourceDefinition", false),
        ("RootSync", true),
        ("Gadget", true),
    ];
    let kinds = served.map(|(name, namespaced)| {
        let (group, plural) = (group(name).to_owned(), format!("{}s", name.to_lowercase()));
        let kind = Kind {
            group: group.clone(),
            name: name.into(),
            plural,
            namespaced,
            ..Kind::namespaced::<ConfigMap>()
        };
        ((group, name.to_owned()), Ok(Arc::new(kind)))
    });
    let facts = Facts {
        kinds: kinds.into(),
        namespaces: live.to_vec(),
        previous: previous.iter().cloned().collect(),
    };
    let id = ObjectId::new(GROUP, kind, namespace, "main");
    declare(
        &rendered,
        &Subject {
            id,
            cluster_name: if (kind, namespace) == NAMELESS { "" } else { "east" }.into(),
            adds_namespaces: kind == "RootSync",
            most_objects: 50,
        },
        &facts,
    )
}

fn ids(lines: &[&str], live: &[Value]) -> Vec<String> {
    let live = [live, &[json!({"name": "default"})]].concat();
    run(ROOT, lines, &live, &[]).unwrap().objects.iter().map(|object| object.id.to_string()).collect()
}

fn codes(declared: Checked<Declaration>) -> Vec<String> {
    declared.err().unwrap_or_default().into_iter().map(|error| error.code).collect()
}

#[test]
fn objects_get_config_syncs_marks() {
    let declared =
        run(TENANT, &["ConfigMap {name: a, creationTimestamp: null, labels: {k: v}}, status: {}"], &[], &[]);
    let labels = json!({
        "k": "v",
        "app.kubernetes.io/managed-by": "configmanagement.gke.io",
        "configsync.gke.io/declared-version": "v1",
        "applyset.kubernetes.io/part-of": crate::controllers::config_sync::dialect::apply_set_id(&ObjectId::new(GROUP, "RepoSync", "shop", "main")),
    });
    let annotations = json!({
        "configmanagement.gke.io/managed": "enabled",
        "configmanagement.gke.io/source-path": "dir/a.yaml",
        "configmanagement.gke.io/cluster-name": "east",
        "config.k8s.io/owning-inventory": "shop_main",
        "configsync.gke.io/manager": "shop_main",
        "configsync.gke.io/resource-id": "_configmap_shop_a",
    });
    let metadata = json!({"name": "a", "namespace": "shop", "labels": labels, "annotations": annotations});
    assert_eq!(
        declared.unwrap().objects[0].to_value(),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    );
}

#[test]
fn each_mistake_stops_the_sync_with_its_code() {
    let selected = "ConfigMap {name: a, annotations: {configmanagement.gke.io/namespace-selector: s}}";
    let disabled = "Namespace {name: b, annotations: {configmanagement.gke.io/managed: disabled}}";
    let both = "ConfigMap {name: a, annotations: {configmanagement.gke.io/cluster-selector: s, configsync.gke.io/cluster-name-selector: s}}";
    for (owner, lines, want) in [
        (ROOT, &["ConfigMap {name: a, labels: {configsync.gke.io/a: b}}"][..], "1011"),
        (ROOT, &["ConfigMap {name: a, annotations: {configmanagement.gke.io/token: b}}"], "1010"),
        (ROOT, &["ConfigMap {name: a, annotations: {configmanagement.gke.io/managed: enabled}}"], "1005"),
        (ROOT, &["ConfigMap {name: a, annotations: {a: 1}}"], "1054"),
        (ROOT, &["ConfigMap {name: a, labels: [a]}"], "1054"),
        (ROOT, &["ConfigMap {name: a, uid: b}"], "1045"),
        (ROOT, &["ConfigMap {name: a}, status: {a: b}"], "1045"),
        (ROOT, &["ConfigMap {name: a}", "ConfigMap {name: a, namespace: default}"], "1029"),
        (ROOT, &["Namespace {name: a, namespace: b}"], "1052"),
        (ROOT, &["Namespace {name: config-management-system}"], "1034"),
        (ROOT, &["CustomResourceDefinition {name: rootsyncs.configsync.gke.io}"], "1043"),
        (ROOT, &["Repo {name: repo}"], "1032"),
        (ROOT, &["RootSync {name: main, namespace: config-management-system}"], "1069"),
        (ROOT, &[disabled, "ConfigMap {name: a, namespace: b}"], "1056"),
        (ROOT, &[selected], "1013"),
        (ROOT, &[selected, "NamespaceSelector {name: s}, spec: {selector: {}}"], "1014"),
        (ROOT, &[both], "1066"),
        (TENANT, &["Namespace {name: shop}"], "1058"),
        (TENANT, &["ConfigMap {name: a, namespace: other}"], "1058"),
        (TENANT, &["NamespaceSelector {name: s}"], "1058"),
    ] {
        assert_eq!(codes(run(owner, lines, &[], &[])), [want], "{lines:?}");
    }
}

#[test]
fn a_commit_may_remove_neither_every_namespace_nor_a_definition_in_use() {
    let two = ["a", "b"].map(namespace_id);
    assert_eq!(codes(run(ROOT, &[], &[], &two)), ["2006"]);
    assert!(run(ROOT, &[], &[], &two[..1]).is_ok() && run(ROOT, &["Namespace {name: c}"], &[], &two).is_ok());
    assert_eq!(
        codes(run(ROOT, &["Gadget {name: a}"], &[], &[definition_id("gadgets.example.com")])),
        ["1047"]
    );
}

#[test]
fn a_cluster_without_a_name_matches_no_name_and_prunes_nothing_for_that() {
    let lines = ["ConfigMap {name: a, annotations: {configsync.gke.io/cluster-name-selector: ''}}"];
    assert!(run(NAMELESS, &lines, &[], &[]).unwrap().objects.is_empty());
    let previous = |namespace| [ObjectId::new("", "ConfigMap", namespace, "a")];
    assert_eq!(codes(run(NAMELESS, &lines, &[], &previous("nameless"))), ["2006"]);
    assert!(run(TENANT, &lines, &[], &previous("shop")).is_ok());
}

#[test]
fn an_unknown_kind_is_left_out_but_stays_wanted_unless_the_source_defines_it() {
    let declared = run(TENANT, &["Widget {name: a}", "ConfigMap {name: a}"], &[], &[]).unwrap();
    assert_eq!((declared.objects.len(), &*declared.left_out[0].code), (1, "1021"));
    let widget = ObjectId::new("example.com", "Widget", "default", "a");
    assert!(declared.wanted.contains(&widget));
    let defined = run(ROOT, &["Widget {name: a}", WIDGETS], &[], &[]).unwrap();
    let needs = [namespace_id("default"), definition_id("widgets.example.com")];
    assert_eq!(defined.prerequisites[&widget].dependencies.targets, needs);
}

#[test]
fn no_definition_changes_the_scope_of_a_served_kind_and_a_tenants_defines_nothing() {
    let definition = |group: &str, kind: &str, scope: &str| {
        format!(
            "CustomResourceDefinition {{name: {kind}s.{group}}}, \
             spec: {{group: '{group}', names: {{kind: {kind}}}, scope: {scope}}}"
        )
    };
    let gadgets = definition("example.com", "Gadget", "Cluster");
    assert_eq!(ids(&["Gadget {name: a}", &gadgets], &[])[0], "Gadget/default/a");
    let lines = [
        &*definition("apiextensions.k8s.io", "CustomResourceDefinition", "Namespaced"),
        &definition("", "Namespace", "Namespaced"),
        "Namespace {name: a}",
    ];
    assert_eq!(codes(run(TENANT, &lines, &[], &[])), ["1058"; 3]);
}

#[test]
fn a_namespace_is_added_if_it_is_absent_or_ours_and_is_never_deleted() {
    let ours = json!({"name": "ours", "annotations": {"config.k8s.io/owning-inventory": "config-management-system_main"}});
    let lines = ["absent", "ours", "theirs", SYSTEM_NAMESPACE]
        .map(|it| format!("ConfigMap {{name: a, namespace: {it}}}"));
    let declared =
        run(ROOT, &lines.each_ref().map(|it| &**it), &[ours, json!({"name": "theirs"})], &[]).unwrap();
    let added = Vec::from_iter(declared.objects[4..].iter().map(Object::to_value));
    assert_eq!(Vec::from_iter(added.iter().map(|it| &it["metadata"]["name"])), ["absent", "ours"]);
    assert!(added.iter().all(|it| it["metadata"]["annotations"][DETACH.0] == "detach"));
    assert!(declared.needed.contains_key(&namespace_id("theirs")));
}

#[test]
fn selectors_choose_by_cluster_and_copy_by_namespace() {
    let by_cluster = [
        "Cluster {name: east, labels: {env: prod}}",
        "ClusterSelector {name: prod}, spec: {selector: {matchLabels: {env: prod}}}",
        "ConfigMap {name: a, annotations: {configmanagement.gke.io/cluster-selector: prod}}",
        "ConfigMap {name: b, annotations: {configsync.gke.io/cluster-name-selector: 'west, EAST'}}",
        "ConfigMap {name: b, annotations: {configsync.gke.io/cluster-name-selector: west}}",
        "Namespace {name: far, annotations: {configsync.gke.io/cluster-name-selector: west}}",
        "ConfigMap {name: c, namespace: far}",
    ];
    assert_eq!(ids(&by_cluster, &[]), ["ConfigMap/default/a", "ConfigMap/default/b"]);
    let live = [
        json!({"name": "live", "labels": {"k": "v"}}),
        json!({"name": "going", "labels": {"k": "v"}, "deletionTimestamp": "t"}),
    ];
    for (mode, more) in [("static", None), ("dynamic", Some("ConfigMap/live/a"))] {
        let lines = [
            &format!(
                "NamespaceSelector {{name: s}}, spec: {{mode: {mode}, selector: {{matchLabels: {{k: v}}}}}}"
            ),
            "Namespace {name: git, labels: {k: v}}",
            "ConfigMap {name: a, annotations: {configmanagement.gke.io/namespace-selector: s}}",
        ];
        assert_eq!(
            ids(&lines, &live),
            Vec::from_iter(["Namespace/git", "ConfigMap/git/a"].into_iter().chain(more))
        );
    }
}

#[test]
fn a_dependency_must_be_synced_from_the_same_source() {
    let mutation = "{config.kubernetes.io/apply-time-mutation: '[{sourceRef: {kind: Secret, name: s, namespace: other}}]'}";
    let declared =
        run(TENANT, &[&format!("ConfigMap {{name: a, annotations: {mutation}}}")], &[], &[]).unwrap();
    assert!(
        declared.prerequisites.values().all(|it| it
            .dependencies
            .problem
            .as_ref()
            .unwrap()
            .contains("Secret/other/s"))
    );
    assert!(declared.needed.contains_key(&ObjectId::new("", "Secret", "other", "s")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_tenant_declares_nothing_outside_its_namespace(
        parts in prop::collection::vec((
            prop::sample::select(vec!["ConfigMap", "ConfigMap", "ConfigMap", "Namespace", "Widget", "NamespaceSelector", "Cluster"]),
            prop::sample::select(vec!["shop", "''", "null", "other"]),
            prop::sample::select(vec!["null", "{}", "{configmanagement.gke.io/namespace-selector: n0}"]),
        ), 0..3)
    ) {
        let line = |(at, (kind, namespace, annotations))| format!("{kind} {{name: n{at}, namespace: {namespace}, annotations: {annotations}}}");
        let lines = Vec::from_iter(parts.into_iter().enumerate().map(line));
        let declared = run(TENANT, &Vec::from_iter(lines.iter().map(|it| &**it)), &[], &[]).unwrap_or_default();
        prop_assert!(declared.objects.iter().all(|object| object.id.namespace == "shop"));
    }
}
