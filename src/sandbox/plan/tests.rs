//! What a plan stands in for, and what it leaves to fail.

use super::*;
use crate::sandbox::{KUSTOMIZE_API, ROOT};

pub fn builds() -> Builds {
    Builds::new(b"", false).unwrap()
}

/// `spec` holds the entries of a flow map. Its source is `flux-system`, unless it names another.
pub fn kustomization(name: &str, spec: &str) -> String {
    let source =
        if spec.contains("sourceRef") { "" } else { "sourceRef: {kind: GitRepository, name: flux-system}, " };
    let spec = format!("spec: {{interval: 1h, prune: true, {source}{spec}}}");
    manifest(KUSTOMIZE_API, "Kustomization", &format!("{ROOT}/{name}"), &spec)
}

fn manifest(api_version: &str, kind: &str, key: &str, rest: &str) -> String {
    let metadata = key
        .split_once('/')
        .map_or(format!("name: {key}"), |(namespace, name)| format!("namespace: {namespace}, name: {name}"));
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{{metadata}}}\n{rest}\n---\n")
}

fn planner() -> Planner {
    let names = Names { urls: vec!["git@host.test:me/fleet.git".into()], branch: None };
    let settings =
        Settings { entry: "root".into(), target_namespace: None, namespaces: vec![], names, fetch: false };
    let served = Arc::new(Served([ObjectId::new("apps", "Deployment", "", "")].into()));
    let (definitions, fetched, defined_before) = Default::default();
    Planner { settings, builds: builds(), served, definitions, fetched, defined_before }
}

/// `root` goes into the entry folder, and `app` into the folder `app`.
async fn plan_with(planner: &mut Planner, root: &[String], app: &[String]) -> Arc<Plan> {
    let files = Files::of(&[("root/all.yaml", &root.concat()), ("app/all.yaml", &app.concat())]);
    planner.plan(Revision::with_files(files)).await.unwrap()
}

async fn plan(root: &[String], app: &[String]) -> Arc<Plan> {
    plan_with(&mut planner(), root, app).await
}

fn unit<'a>(plan: &'a Plan, name: &str) -> &'a Unit {
    plan.units.iter().find(|(id, _)| id.name == name).unwrap().1
}

fn failure(plan: &Plan) -> &str {
    unit(plan, "app").built.as_ref().unwrap().1.failure.as_deref().unwrap_or_default()
}

fn stood_in_kinds(plan: &Plan) -> Vec<String> {
    let others = plan
        .definitions
        .iter()
        .filter(|it| !["source", "kustomize"].iter().any(|own| text(&it["spec"]["group"]).starts_with(own)));
    others.map(|it| format!("{} {}", text(&it["metadata"]["name"]), text(&it["spec"]["scope"]))).collect()
}

#[tokio::test]
async fn only_a_kind_that_nothing_defines_and_nobody_misspelt_gets_a_crd() {
    let definition = "spec: {group: a.test, names: {kind: Defined}}";
    let root = [
        kustomization("app", "path: app"),
        manifest("a.test/v1", "Defined", "n/x", ""),
        manifest("a.test/v1", "Defnied", "n/x", ""),
        manifest("a.test/v1", "Policy", "n/x", ""),
        manifest("a.test/v1", "Global", "x", ""),
        manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "x", ""),
        manifest("helm.toolkit.fluxcd.io/v2", "HelmRelese", "n/x", ""),
        manifest("apps/v1", "Deploymnet", "n/x", ""),
    ];
    let plan =
        plan(&root, &[manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "d", definition)])
            .await;
    let expected = [
        "globals.a.test Cluster",
        "policies.a.test Namespaced",
        "helmreleases.helm.toolkit.fluxcd.io Namespaced",
    ];
    assert_eq!(stood_in_kinds(&plan), expected);
}

#[tokio::test]
async fn a_source_is_the_working_tree_only_at_its_url_and_branch() {
    for (spec, is_local) in [
        ("url: 'https://host.test/me/fleet', ref: {branch: main}", true),
        ("url: 'https://host.test/me/fleet', ref: {tag: v1}", false),
        ("url: 'https://host.test/me/fleet', ref: {branch: team}", false),
        ("url: 'https://host.test/forked/fleet'", true),
        ("url: 'https://host.test/me/charts'", false),
    ] {
        let root = [
            manifest(
                "source.toolkit.fluxcd.io/v1",
                "GitRepository",
                "flux-system/other",
                &format!("spec: {{{spec}}}"),
            ),
            kustomization("app", "path: app, sourceRef: {kind: GitRepository, name: other}"),
        ];
        assert_eq!(unit(&*plan(&root, &[]).await, "app").excuse.is_none(), is_local, "{spec}");
    }
}

#[tokio::test]
async fn placeholders_hide_no_variable_that_the_manifests_prove_unset() {
    let app = [manifest("v1", "ConfigMap", "default/x", "data: {a: '${A}', b: '${B:=b}'}")];
    let known = manifest("v1", "ConfigMap", "flux-system/settings", "data: {C: c}");
    let external = manifest(
        "external-secrets.io/v1",
        "ExternalSecret",
        "flux-system/vault",
        "spec: {data: [{secretKey: C}]}",
    );
    for (sources, builds) in [
        ("{kind: Secret, name: cluster}", true),
        ("{kind: ConfigMap, name: settings}, {kind: Secret, name: cluster}", true),
        ("{kind: ConfigMap, name: settings}", false),
        ("{kind: ConfigMap, name: settings}, {kind: Secret, name: cluster, optional: true}", false),
        ("{kind: Secret, name: vault}", false),
    ] {
        let spec = format!("path: app, postBuild: {{substituteFrom: [{sources}]}}");
        let plan = plan(&[kustomization("app", &spec), known.clone(), external.clone()], &app).await;
        assert_eq!(failure(&plan).is_empty(), builds, "{sources}: {}", failure(&plan));
        assert!(plan.variables.values().all(|object| object["data"]["B"].is_null()));
    }
}

#[tokio::test]
async fn variables_that_are_misspelt_or_that_a_change_removes_get_no_stand_in() {
    let user = |name| {
        kustomization(
            "app",
            &format!("path: app, postBuild: {{substituteFrom: [{{kind: ConfigMap, name: {name}}}]}}"),
        )
    };
    let (settings, mut planner) = (manifest("v1", "ConfigMap", "flux-system/settings", ""), planner());
    let first = plan_with(&mut planner, &[user("setings"), settings], &[]).await;
    assert!(first.variables.is_empty());
    assert_eq!(plan_with(&mut planner, &[user("settings")], &[]).await.variables.len(), 1);
    planner.remember(&first);
    assert!(plan_with(&mut planner, &[user("settings")], &[]).await.variables.is_empty());
}

#[tokio::test]
async fn a_namespace_is_made_only_if_a_chart_or_an_unread_dependency_may_make_it() {
    let release = "spec: {targetNamespace: charted, install: {createNamespace: true}}";
    let mut root = vec![
        manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "flux-system/x", release),
        manifest(
            "source.toolkit.fluxcd.io/v1",
            "OCIRepository",
            "flux-system/far",
            "spec: {url: 'oci://far.test/x'}",
        ),
        kustomization("far", "sourceRef: {kind: OCIRepository, name: far}"),
        kustomization("app", "path: app"),
    ];
    let app = ["charted/x", "absent/x"].map(|key| manifest("v1", "ConfigMap", key, ""));
    assert_eq!(Vec::from_iter(&plan(&root, &app).await.namespaces), ["charted", ROOT]);
    root[3] = kustomization("app", "path: app, dependsOn: [{name: far}]");
    let plan = plan(&root, &app).await;
    assert!(plan.namespaces.contains("absent") && unit(&plan, "app").doubts[0].contains("Namespace/absent"));
}

#[tokio::test]
async fn a_health_check_is_waived_unless_nothing_could_create_its_object() {
    let release = [
        manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "shop/web", ""),
        manifest("apps/v1", "Deployment", "shop/cache", ""),
        manifest("a.test/v1", "Database", "shop/orders", ""),
    ];
    for (check, app, is_hopeless) in [
        ("apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: web", &release[..], false),
        ("apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: wbe", &release, true),
        ("kind: Deployment, name: web", &release, false),
        ("kind: Deployment, name: web-worker", &release, false),
        ("kind: Deployment, name: wbe", &release, true),
        ("kind: Deployment, name: cahce", &release, true),
        ("kind: Deploy, name: web", &release, true),
        ("kind: Deployment, name: web, namespace: shpo", &release, true),
        ("apiVersion: a.test/v1, kind: Databse, name: orders", &release, true),
        ("apiVersion: a.test/v1, kind: Database, name: order", &release, true),
        ("kind: Deployment, name: web", &[], true),
    ] {
        let namespace = if check.contains("namespace") { "" } else { "namespace: shop, " };
        let spec = format!("path: app, healthChecks: [{{{namespace}{check}}}]");
        let plan = plan(&[kustomization("app", &spec)], app).await;
        let unit = unit(&plan, "app");
        assert_eq!(
            (unit.hopeless_check.is_some(), unit.waived.is_empty()),
            (is_hopeless, is_hopeless),
            "{check}"
        );
    }
}

#[tokio::test]
async fn a_secret_stays_one_in_each_field_of_a_spec_that_hands_it_on() {
    let secret = manifest("v1", "Secret", "flux-system/variables", "stringData: {X: canary}");
    let parent =
        kustomization("app", "path: app, postBuild: {substituteFrom: [{kind: Secret, name: variables}]}");
    for (field, is_handed_on) in [
        ("postBuild: {substitute: {Y: '${X}'}}", true),
        ("images: [{name: a, newName: '${X}'}]", true),
        ("targetNamespace: '${X}'", true),
        ("targetNamespace: plain", false),
    ] {
        let child = kustomization("heir", &format!("path: absent, {field}"));
        let plan = plan(&[secret.clone(), parent.clone()], &[child]).await;
        let heir = plan.units.keys().find(|id| id.name == "heir").unwrap();
        assert_eq!(plan.secrets_of(heir).mask("canary") != "canary", is_handed_on, "{field}");
    }
}

#[tokio::test]
async fn an_excuse_hides_no_dependency_that_is_missing_or_in_a_cycle() {
    let far = manifest(
        "source.toolkit.fluxcd.io/v1",
        "OCIRepository",
        "flux-system/far",
        "spec: {url: 'oci://far.test/x'}",
    );
    for (dependency, is_a_fault) in [("app", true), ("absent", true), (ROOT, false)] {
        let spec =
            format!("sourceRef: {{kind: OCIRepository, name: far}}, dependsOn: [{{name: {dependency}}}]");
        let root = [
            far.clone(),
            kustomization("far", &spec),
            kustomization("app", "path: app, dependsOn: [{name: far}]"),
        ];
        assert_eq!(
            unit(&*plan(&root, &[]).await, "far").dependency_fault.is_some(),
            is_a_fault,
            "{dependency}"
        );
    }
}

#[tokio::test]
async fn the_first_kustomization_gets_what_only_it_and_its_children_create() {
    let root = [
        kustomization(ROOT, "path: root, postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]}"),
        manifest("v1", "ConfigMap", "flux-system/settings", "data: {FOLDER: app}"),
        manifest("v1", "Secret", "vault/token", ""),
        kustomization("app", "path: '${FOLDER}'"),
    ];
    let plan = plan(&root, &[manifest("v1", "Namespace", "vault", "")]).await;
    assert_eq!(Vec::from_iter(plan.seeds.keys().map(|id| &id.name)), ["settings"]);
    assert!(plan.namespaces.contains("vault") && plan.variables.is_empty());
}

#[tokio::test]
async fn a_built_in_kind_in_the_wrong_group_gets_no_crd() {
    let mut planner = planner();
    planner.served = Arc::new(Served([ObjectId::new("rbac.authorization.k8s.io", "Role", "", "")].into()));
    let root = ["rbac.k8s.io/v1", "iam.test/v1"].map(|api| manifest(api, "Role", "n/x", ""));
    assert_eq!(stood_in_kinds(&*plan_with(&mut planner, &root, &[]).await), ["roles.iam.test Namespaced"]);
}
