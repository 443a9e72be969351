//! Refusals, limits and options. What builds print is checked in `tests/corpus.rs`.

use std::io;

use parking_lot::Mutex;

use super::*;
use crate::manifest::{ContentHash, EntryKind, MemoryTree};

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

/// `app/kustomization.yaml` beside `app/a.yaml`, which holds the ConfigMap `a`.
fn app(kustomization: &str, more: &[(&str, &str)]) -> MemoryTree {
    let own = config_map("a");
    [("app/kustomization.yaml", kustomization), ("app/a.yaml", &own)]
        .into_iter()
        .chain(more.iter().copied())
        .collect()
}

fn run(tree: &dyn FileTree, options: &Options) -> Result<String, Error> {
    print(&build(tree, "app", options)?)
}

fn failure(tree: &MemoryTree, options: &Options) -> String {
    run(tree, options).unwrap_err().to_string()
}

fn unrestricted() -> Options {
    Options { load_restrictor: LoadRestrictor::None, ..Options::default() }
}

fn limited(limits: Limits) -> Options {
    Options { limits, ..Options::default() }
}

fn json_patch(operations: &str) -> String {
    format!("resources: [a.yaml]\npatches:\n- target: {{name: a}}\n  patch: |\n{operations}")
}

#[test]
fn an_error_names_the_chain_of_kustomizations_the_file_and_the_line() {
    let files =
        [("base/kustomization.yaml", "resources: [bad.yaml]"), ("base/bad.yaml", "kind: A\n\tb: 1\n")];
    let message = failure(&app("resources: [../base]", &files), &Options::default());
    assert!(
        message.starts_with("app/kustomization.yaml: base/kustomization.yaml: bad.yaml: line "),
        "{message}"
    );
}

#[test]
fn errors_name_the_setting_and_the_object() {
    for (kustomization, message) in [
        ("resources: [gone.yaml]", "gone.yaml: no such file or directory"),
        ("resource: [a.yaml]", "unknown key `resource`"),
        ("kind: Kustomization", "the file is empty"),
        (
            "images: [{name: a, newTag: 1.10}]",
            "images[0].newTag: expected a string in quotes, found a number",
        ),
        ("resources: [.]", ".: this is a cycle: the directory contains app/kustomization.yaml"),
        (
            "resources: [a.yaml, a.yaml]",
            "a.yaml: ConfigMap/a (app/a.yaml, line 1) has the same id as ConfigMap/a (app/a.yaml, line 1)",
        ),
        (
            &json_patch("    - {op: remove, path: /data}"),
            "patches[0]: ConfigMap/a (app/a.yaml, line 1): operation 0 (remove /data): there is no `data`",
        ),
        (
            "secretGenerator: [{name: s, literals: [hunter2]}]",
            "secretGenerator[0]: literals[0] is not key=value",
        ),
    ] {
        assert_eq!(
            failure(&app(kustomization, &[]), &Options::default()),
            format!("app/kustomization.yaml: {message}")
        );
    }
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let files = [
        ("app/exec.yaml", "apiVersion: example.com/v1\nkind: Run\nmetadata: {name: r}"),
        ("app/helm.yaml", "apiVersion: builtin\nkind: HelmChartInflationGenerator\nmetadata: {name: h}"),
        (
            "app/text.yaml",
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: t}\ndata: {f: \"a: &anchor 1\"}",
        ),
    ];
    for (kustomization, feature) in [
        ("components: ['git@example.com:org/repo']", "SSH"),
        ("resources: ['ssh://git:hunter2@example.com/org/repo']", "SSH"),
        ("resources: ['file:///org/repo']", "file://"),
        ("helmCharts: [{name: a}]", "Helm"),
        ("generators: [helm.yaml]", "Helm"),
        ("transformers: [exec.yaml]", "exec, container"),
        (
            "{resources: [text.yaml], replacements: [{sourceValue: '2', targets: [{select: {}, fieldPaths: [data.f.a]}]}]}",
            "has anchors",
        ),
    ] {
        let error = run(&app(kustomization, &files), &Options::default()).unwrap_err();
        assert!(matches!(error.cause(), Cause::Unsupported(name) if name.contains(feature)), "{error}");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn without_a_loader_every_url_is_an_error_that_holds_no_credential() {
    let url = "https://user:hunter2@example.invalid/org/repo/a.yaml?hunter2";
    for setting in [
        "resources: ['URL']",
        "resources: [github.com/org/repo/base]",
        "components: ['URL']",
        "patches: [path: 'URL']",
        "patchesStrategicMerge: ['URL']",
        "replacements: [path: 'URL']",
        "configMapGenerator: [{name: c, envs: ['URL']}]",
        "configMapGenerator: [{name: c, files: ['key=URL']}]",
        "configurations: ['URL']",
        "crds: ['URL']",
        "openapi: {path: 'URL'}",
        "transformers: ['URL']",
    ] {
        let message = failure(&app(&setting.replace("URL", url), &[]), &Options::default());
        assert!(message.ends_with("`--no-remote-bases`") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_patch_that_matches_nothing_lists_the_nearest_objects() {
    let more = [config_map("database"), config_map("website") + "  namespace: web\n", config_map("web-site")];
    let unrelated = "---\n{apiVersion: v1, kind: Service, metadata: {name: other}}";
    let files = [("app/b.yaml", &*(more.join("---\n") + unrelated)), ("app/p.yaml", &config_map("website"))];
    assert_eq!(
        failure(&app("{resources: [a.yaml, b.yaml], patches: [path: p.yaml]}", &files), &Options::default()),
        "app/kustomization.yaml: patches[0]: p.yaml: there is no v1 ConfigMap/website to patch; nearest: \
         v1 ConfigMap/web/website (app/b.yaml, line 6), v1 ConfigMap/web-site (app/b.yaml, line 12), \
         v1 ConfigMap/a (app/a.yaml, line 1)"
    );
}

#[test]
fn no_path_leaves_the_tree() {
    for kustomization in [
        "resources: [../../b.yaml]",
        "resources: [../../app/a.yaml]",
        "resources: [/app/a.yaml]",
        "components: [../..]",
        "configMapGenerator: [{name: c, files: [../../b.yaml]}]",
    ] {
        let message = failure(&app(kustomization, &[("b.yaml", &config_map("b"))]), &unrestricted());
        assert!(message.ends_with("outside the source"), "{message}");
    }
}

#[test]
fn files_above_the_kustomization_need_the_restrictor_off() {
    let tree = app("resources: [../app2/b.yaml]", &[("app2/b.yaml", &config_map("b"))]);
    assert!(failure(&tree, &Options::default()).contains("LoadRestrictionsNone"));
    assert_eq!(run(&tree, &unrestricted()).unwrap(), config_map("b"));
}

#[test]
fn a_given_root_file_replaces_the_one_in_the_tree_and_order_can_be_kept() {
    let root_kustomization = Some("resources: [b.yaml, a.yaml]".into());
    let options = Options { root_kustomization, default_order: Order::AsListed, ..Options::default() };
    let tree = app("not: read", &[("app/b.yaml", &config_map("b"))]);
    assert_eq!(run(&tree, &options).unwrap(), [config_map("b"), config_map("a")].join("---\n"));
    assert!(failure(&app("", &[("app/Kustomization", "")]), &options).contains("has both"));
}

#[test]
fn a_custom_schema_can_add_to_the_builtin_one_instead_of_replacing_it() {
    let with_finalizer = |name| format!("{}  finalizers: [{name}]\n", config_map("f"));
    let files = [
        ("app/f.yaml", &*with_finalizer("old")),
        ("app/p.yaml", &with_finalizer("new")),
        ("app/s.json", "{}"),
    ];
    let tree = app("{resources: [f.yaml], patches: [path: p.yaml], openapi: {path: s.json}}", &files);
    for extends in [false, true] {
        let text = run(&tree, &Options { openapi_extends_builtin: extends, ..Options::default() }).unwrap();
        assert_eq!(text.contains("- old"), extends);
    }
}

struct Recording(MemoryTree, Mutex<Vec<String>>);

impl FileTree for Recording {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.0.kind(path)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        self.1.lock().push(format!("read {path}"));
        self.0.read(path)
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        self.0.list(path)
    }

    fn content_hash(&self, path: &str) -> io::Result<ContentHash> {
        self.1.lock().push(format!("hash {path}"));
        self.0.content_hash(path)
    }
}

fn calls_for(path: &str, tree: MemoryTree, options: &Options) -> Vec<String> {
    let tree = Recording(tree, Mutex::default());
    run(&tree, options).unwrap();
    tree.1.into_inner().iter().filter_map(|call| Some(call.strip_suffix(path)?.trim().to_owned())).collect()
}

#[test]
fn a_base_that_overlays_share_is_read_once() {
    let files = [
        ("base/kustomization.yaml", "resources: [b.yaml]"),
        ("base/b.yaml", &config_map("b")),
        ("x/kustomization.yaml", "{resources: [../base], namePrefix: x-}"),
        ("y/kustomization.yaml", "{resources: [../base], namePrefix: y-}"),
    ];
    assert_eq!(
        calls_for("base/b.yaml", app("resources: [../x, ../y]", &files), &Options::default()),
        ["read"]
    );
}

/// Overlays `o0` to `o3` on `base`, which takes its object from `inner`.
fn four_overlays(more: &[(&str, &str)]) -> MemoryTree {
    let overlays = Vec::from_iter((0..4).map(|index| {
        (format!("o{index}/kustomization.yaml"), format!("{{resources: [../base], namePrefix: o{index}-}}"))
    }));
    let object = config_map("b");
    let mut files = vec![
        (
            "base/kustomization.yaml",
            "{resources: [../inner], configMapGenerator: [{name: c, envs: [c.env]}]}",
        ),
        ("base/c.env", "key=value"),
        ("inner/kustomization.yaml", "resources: [b.yaml]"),
        ("inner/b.yaml", &object),
    ];
    files.extend(overlays.iter().map(|(path, text)| (path.as_str(), text.as_str())));
    app("resources: [../o0, ../o1, ../o2, ../o3]", &[&files, more].concat())
}

#[test]
fn a_base_runs_twice_however_many_overlays_share_it() {
    assert_eq!(calls_for("base/c.env", four_overlays(&[]), &Options::default()), ["read", "read"]);
}

#[test]
fn a_copied_base_counts_towards_the_limits() {
    let tree = four_overlays(&[]);
    let within = |objects| run(&tree, &limited(Limits { objects, ..Limits::default() }));
    assert!(within(12).is_ok());
    assert!(within(11).unwrap_err().to_string().ends_with("limit of 11 kustomizations"));

    let size = |path: &str| tree.read(path).unwrap().len() as u64;
    let overlay = [
        "o0/kustomization.yaml",
        "base/kustomization.yaml",
        "base/c.env",
        "inner/kustomization.yaml",
        "inner/b.yaml",
    ];
    let all = size("app/kustomization.yaml") + 4 * overlay.into_iter().map(size).sum::<u64>();
    let within = |bytes_read| run(&tree, &limited(Limits { bytes_read, ..Limits::default() }));
    assert!(within(all).is_ok());
    assert!(within(all - 1).unwrap_err().to_string().ends_with("bytes read"));
}

#[test]
fn a_cycle_is_found_through_a_base_that_other_overlays_could_use() {
    let tree = four_overlays(&[
        ("o3/kustomization.yaml", "resources: [../inner/overlay]"),
        ("inner/overlay/kustomization.yaml", "resources: [../../base]"),
    ]);
    assert!(failure(&tree, &Options::default()).contains("this is a cycle"));
}

#[test]
fn a_cache_hit_still_asks_the_tree_and_the_cache_forgets() {
    let options = Options { cache: Some(Arc::new(ParseCache::new(1000))), ..Options::default() };
    let calls = |name: &str| {
        calls_for("app/b.yaml", app("resources: [b.yaml]", &[("app/b.yaml", &config_map(name))]), &options)
    };
    assert_eq!(calls("first"), ["hash", "read"]);
    assert_eq!(calls("first"), ["hash"]);
    (0..20).for_each(|index| assert_eq!(calls(&format!("other{index}")), ["hash", "read"]));
    assert_eq!(calls("first"), ["hash", "read"]);

    let sweep = || options.cache.as_ref().unwrap().forget_unused();
    sweep();
    assert_eq!(calls("first"), ["hash"]);
    (0..2).for_each(|_| sweep());
    assert_eq!(calls("first"), ["hash", "read"]);
}

#[test]
fn objects_and_bytes_are_limited() {
    let tree = app("{resources: [a.yaml], configMapGenerator: [name: b]}", &[]);
    assert!(run(&tree, &limited(Limits { objects: 2, ..Limits::default() })).is_ok());
    assert!(
        failure(&tree, &limited(Limits { objects: 1, ..Limits::default() })).ends_with("limit of 1 objects")
    );
    assert!(
        failure(&tree, &limited(Limits { bytes_read: 80, ..Limits::default() }))
            .ends_with("limit of 80 bytes read")
    );
}

#[test]
fn a_file_is_not_parsed_beyond_the_limit_of_objects() {
    let text = [config_map("b"), config_map("c"), "[".into()].join("---\n");
    let tree = app("resources: [b.yaml]", &[("app/b.yaml", &text)]);
    assert!(
        failure(&tree, &limited(Limits { objects: 1, ..Limits::default() })).ends_with("limit of 1 objects")
    );
}

#[test]
fn bases_that_double_at_each_level_hit_a_limit() {
    let level = |index: usize| {
        (format!("{index}/kustomization.yaml"), format!("resources: [../{0}, ../{0}]", index + 1))
    };
    let ends = [("60/kustomization.yaml", "resources: []"), ("app/kustomization.yaml", "resources: [../0]")];
    let tree = (0..60).map(level).chain(ends.map(|(path, text)| (path.into(), text.into()))).collect();
    assert!(
        failure(&tree, &limited(Limits { objects: 1000, ..Limits::default() }))
            .ends_with("limit of 1000 kustomizations")
    );
}

#[test]
fn edits_that_double_or_deepen_an_object_hit_a_limit() {
    let options = limited(Limits { bytes_read: 100_000, ..Limits::default() });
    let doubling =
        (0..60).map(|index| format!("    - {{op: copy, from: /metadata, path: /metadata/c{index}}}\n"));
    assert!(
        failure(&app(&json_patch(&doubling.collect::<String>()), &[]), &options)
            .ends_with("bytes added by edits")
    );
    let deepening = "- source: {name: a, fieldPath: metadata}\n  targets: [{select: {}, fieldPaths: [metadata.x], options: {create: true}}]\n";
    let tree = app(&format!("resources: [a.yaml]\nreplacements:\n{}", deepening.repeat(300)), &[]);
    assert!(failure(&tree, &Options::default()).ends_with("limit of 256 levels of nesting"));
}

#[test]
fn the_deepest_input_allowed_fits_a_small_stack() {
    let deep = format!("{}data: {}1{}", config_map("a"), "{k: ".repeat(255), "}".repeat(255));
    let innermost = json_patch("    - {op: add, path: /x, value: 1}\n")
        + "- path: a.yaml\nimages: [name: i]\ncommonLabels: {a: b}";
    let build_through = move |levels: usize| {
        let step =
            |index: usize| (format!("{index}/kustomization.yaml"), format!("resources: [../{}]", index - 1));
        let ends = [
            ("0/kustomization.yaml".into(), innermost.clone()),
            ("0/a.yaml".into(), deep.clone()),
            ("app/kustomization.yaml".into(), format!("resources: [../{}]", levels - 2)),
        ];
        let resources =
            build(&(1..levels).map(step).chain(ends).collect::<MemoryTree>(), "app", &Options::default())?;
        resources[0].to_value().and(resources[0].to_yaml())
    };
    let thread = std::thread::Builder::new()
        .stack_size(2 << 20)
        .spawn(move || (build_through(256), build_through(257)));
    let (deepest, too_deep) = thread.unwrap().join().unwrap();
    assert_eq!(deepest.unwrap().matches("k:").count(), 255);
    assert!(too_deep.unwrap_err().to_string().ends_with("limit of 256 nested kustomizations"));
}
