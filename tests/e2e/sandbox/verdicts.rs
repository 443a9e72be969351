//! What the sandbox stands in for, and what it must still find.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::{Sandbox, config_map, encrypt, folder, kustomization};

const CIPHERTEXT: &str = "ENC[AES256_GCM,data:AAAA,iv:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=,\
                          tag:AAAAAAAAAAAAAAAAAAAAAA==,type:str]";

pub fn deployment(name: &str) -> String {
    format!(
        "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
  namespace: default
spec:
  replicas: 1
  selector:
    matchLabels: {{app: web}}
  template:
    metadata:
      labels: {{app: web}}
    spec:
      containers:
        - name: first
          image: first
          imagePullPolicy: Always
        - name: second
          image: second
          imagePullPolicy: Never
"
    )
}

/// `key` is a name, or `namespace/name`. `rest` holds the other fields.
pub fn object(api_version: &str, kind: &str, key: &str, mut rest: Value) -> String {
    let (namespace, name) = key.split_once('/').unzip();
    rest["metadata"]["name"] = name.unwrap_or(key).into();
    namespace.into_iter().for_each(|namespace| rest["metadata"]["namespace"] = namespace.into());
    (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
    format!("{rest}\n---\n")
}

fn encrypted_secret(key: &str, vault: &str) -> String {
    let master =
        json!({"vault_address": vault, "engine_path": "transit", "key_name": "k", "enc": "vault:v1:x"});
    let sops = json!({"mac": CIPHERTEXT, "encrypted_regex": "^data$", "hc_vault": [master]});
    object("v1", "Secret", key, json!({"data": {"HOST": CIPHERTEXT}, "sops": sops}))
}

fn definition(kind: &str, schema: Value, conversion: Value) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let version = |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}});
    let spec = json!({
        "group": "a.test", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [version("v1"), version("v2")], "conversion": conversion,
    });
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.a.test"),
        json!({"spec": spec}),
    )
}

/// Expects each of these Kustomizations, and no other, to have this verdict, place and part of a cause.
fn expect_verdicts(sandbox: &Sandbox, expected: &[(&str, &str, &str, &str)]) {
    let findings = sandbox.findings();
    let outcomes = findings["kustomizations"].as_array().unwrap();
    let mut wrong = Vec::new();
    for outcome in outcomes {
        let (_, verdict, place, cause) =
            expected.iter().find(|it| outcome["name"] == it.0).unwrap_or(&("", "passed", "", ""));
        let found = &outcome["causes"][0];
        let found_place = found["file"].as_str().map(|file| format!("{file}:{}", found["line"]));
        if outcome["verdict"] != *verdict
            || found_place.unwrap_or_default() != *place
            || !found["cause"].as_str().unwrap_or_default().contains(cause)
        {
            wrong.push(format!("{}: {} {}", outcome["name"], outcome["verdict"], outcome["causes"]));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(expected.iter().all(|it| outcomes.iter().any(|outcome| outcome["name"] == it.0)), "{findings:#}");
}

#[tokio::test]
async fn planted_faults_each_fail_with_their_place() {
    let variables = json!({"postBuild": {"substitute": {"SET": "1"}}});
    let absent = json!({"apiVersion": "v1", "kind": "Secret", "namespace": "elsewhere", "name": "absent"});
    let specs = [
        ("misspelt", json!({})),
        ("mistyped", json!({})),
        ("patched", json!({})),
        ("file", json!({})),
        ("variable", variables),
        ("egg", json!({"dependsOn": [{"name": "hen"}]})),
        ("hen", json!({"dependsOn": [{"name": "egg"}]})),
        ("namespace", json!({})),
        ("removed", json!({})),
        ("locked", json!({})),
        ("schema", json!({})),
        ("health", json!({"healthChecks": [absent]})),
        ("expression", json!({"healthCheckExprs": [{"apiVersion": "a.test/v1", "current": "status."}]})),
        ("source", json!({"sourceRef": {"name": "flux-sytem"}})),
        ("pathless", json!({})),
        ("parent", json!({"dependsOn": [{"name": "child"}]})),
        ("beside-base", json!({})),
        ("unparsed", json!({})),
        ("unplaced", json!({"decryption": {"provider": "sops"}})),
    ];
    let root = specs.map(|(name, spec)| kustomization(name, spec) + "\n---\n").concat();
    let schema = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
    let patch = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: d, namespace: default}\nspec:\n  replicas: -1\n";
    let source = folder(&[
        ("root/all.yaml", root),
        (
            "misspelt/all.yaml",
            deployment("fine")
                + "---\n"
                + &deployment("a").replace("imagePullPolicy: Never", "imagePulPolicy: Never"),
        ),
        ("mistyped/all.yaml", deployment("b").replace("image: second", "image: [second]")),
        (
            "patched/kustomization.yaml",
            "namePrefix: x-\nresources: [base.yaml]\npatches: [{path: patch.yaml}]".into(),
        ),
        ("patched/base.yaml", deployment("d")),
        ("patched/patch.yaml", patch.into()),
        ("file/kustomization.yaml", "resources:\n- ../base\n".into()),
        ("base/kustomization.yaml", "resources:\n- here.yaml\n- gone.yaml\n".into()),
        ("base/here.yaml", config_map("default", "here")),
        ("variable/all.yaml", deployment("c").replace("image: second", "image: second:${TAG}")),
        ("namespace/all.yaml", deployment("e").replace("default", "nowhere")),
        ("removed/all.yaml", deployment("f").replace("apps/v1", "extensions/v1beta1")),
        ("locked/all.yaml", encrypted_secret("default/locked", "http://127.0.0.1:1")),
        (
            "schema/all.yaml",
            "apiVersion: a.test/v1\nkind: Real\nmetadata: {namespace: default, name: x}\nsize: large\n"
                .into(),
        ),
        ("crds/real.yaml", definition("Real", schema, json!({"strategy": "None"}))),
        ("health/all.yaml", config_map("default", "health")),
        ("parent/all.yaml", kustomization("child", json!({}))),
        ("beside-base/kustomization.yaml", "resources:\n- http://127.0.0.1:1/a.yaml\n- gone.yaml\n".into()),
        ("unparsed/kustomization.yaml", "resources: ['http://127.0.0.1:1/a.yaml', bad.yaml]".into()),
        ("unparsed/bad.yaml", "kind: [ConfigMap\n".into()),
        ("unplaced/all.yaml", encrypted_secret("unplaced", "http://127.0.0.1:1")),
    ]);
    let crds = source.path().join("crds");
    let mut sandbox = Sandbox::start(&source, &["-o", "json", "--crds", crds.to_str().unwrap()]);
    sandbox.expect_exit(1, &[]).await;
    let expected = [
        ("misspelt", "failed", "misspelt/all.yaml:41", "imagePulPolicy"),
        ("mistyped", "failed", "mistyped/all.yaml:19", "expected string"),
        ("patched", "failed", "patched/patch.yaml:5", "spec.replicas: Invalid value: -1"),
        ("file", "failed", "base/kustomization.yaml:3", "gone.yaml: no such file"),
        ("variable", "failed", "variable/all.yaml:19", "\"TAG\""),
        ("egg", "failed", "root/all.yaml:11", "cycle"),
        ("hen", "failed", "root/all.yaml:13", "cycle"),
        ("namespace", "failed", "namespace/all.yaml:5", "\"nowhere\" not found"),
        ("removed", "failed", "removed/all.yaml:2", "no matches for kind"),
        ("locked", "failed", "locked/all.yaml:1", "SOPS encrypted"),
        ("schema", "failed", "schema/all.yaml:4", "size"),
        ("health", "failed", "root/all.yaml:23", "which nothing creates"),
        ("expression", "failed", "root/all.yaml:25", "InvalidCELExpression"),
        ("source", "failed", "root/all.yaml:27", "\"flux-sytem\" not found"),
        ("pathless", "failed", "root/all.yaml:29", "path not found"),
        ("parent", "failed", "root/all.yaml:31", "cannot run before it"),
        ("beside-base", "failed", "beside-base/kustomization.yaml:3", "gone.yaml: no such file"),
        ("unparsed", "failed", "unparsed/bad.yaml:2", "did not find expected"),
        ("unplaced", "failed", "unplaced/all.yaml:1", "namespace not specified"),
        ("child", "notChecked", "", "waits for Kustomization/flux-system/parent"),
    ];
    expect_verdicts(&sandbox, &expected);
}

#[tokio::test]
async fn what_only_a_real_cluster_has_is_stood_in_for_and_disclosed() {
    let copy = json!({"from": "@repository/apps/**", "to": "@artifact/generated/"});
    let generator = json!({
        "sources": [{"alias": "repository", "kind": "GitRepository", "name": "flux-system"}],
        "artifacts": [{"name": "apps", "copy": [copy]}],
    });
    let from_secrets =
        json!([{"kind": "Secret", "name": "encrypted"}, {"kind": "Secret", "name": "of-the-cluster"}]);
    let chart = json!({
        "serviceAccountName": "kustomize-controller",
        "healthChecks": [{"kind": "Deployment", "namespace": "default", "name": "of-the-chart"}],
    });
    let generated = json!({
        "sourceRef": {"kind": "ExternalArtifact", "name": "apps"},
        "dependsOn": [{"name": "chart"}],
        "postBuild": {"substituteFrom": from_secrets},
        "wait": true,
        "healthCheckExprs": [{"apiVersion": "a.test/v1", "current": "status.phase == 'ready'"}],
    });
    let service = |spec| json!({"spec": {"ports": [{"port": 80}], "externalIPs": [spec]}});
    let tenant = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "flux-system", "name": "tenant"}],
    });
    let root = [
        object(
            "source.extensions.fluxcd.io/v1beta1",
            "ArtifactGenerator",
            "flux-system/all",
            json!({"spec": generator}),
        ),
        object(
            "source.toolkit.fluxcd.io/v1beta2",
            "OCIRepository",
            "default/old",
            json!({"spec": {"url": "oci://127.0.0.1:1/x"}}),
        ),
        object("rbac.authorization.k8s.io/v1", "RoleBinding", "default/tenant", tenant),
        encrypted_secret("flux-system/encrypted", "http://127.0.0.1:1"),
    ];
    let source = folder(&[
        ("clusters/one/flux-system/gotk-sync.yaml", String::new()),
        ("clusters/one/objects.yaml", root.concat()),
        ("clusters/one/chart.yaml", kustomization("chart", chart)),
        ("clusters/one/generated.yaml", kustomization("generated", generated)),
        ("clusters/one/tenant.yaml", kustomization("tenant", json!({"serviceAccountName": "tenant"}))),
        (
            "clusters/one/odd.yaml",
            kustomization("odd", json!({"postBuild": {"substituteFrom": from_secrets}})),
        ),
        (
            "chart/release.yaml",
            object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "default/chart", json!({})),
        ),
        (
            "apps/widget.yaml",
            object("a.test/v1", "Widget", "default/x", json!({"spec": {"host": "${HOST}"}})),
        ),
        ("apps/service.yaml", object("v1", "Service", "default/x", service("${PUBLIC_IP}"))),
        ("odd/service.yaml", object("v1", "Service", "default/odd", service("${WHO_KNOWS}"))),
        ("tenant/widget.yaml", object("a.test/v1", "Widget", "default/of-tenant", json!({}))),
    ]);
    let mut sandbox = Sandbox::start(&source, &["-o", "json"]);
    sandbox.expect_exit(0, &[]).await;
    expect_verdicts(
        &sandbox,
        &[("odd", "notChecked", "odd/service.yaml:1", "may accept this"), ("generated", "passed", "", "")],
    );
    let stand_ins = &sandbox.findings()["standIns"];
    for (stand_in, subject) in [
        ("artifact", "ExternalArtifact/flux-system/apps"),
        ("definition", "Widget.a.test"),
        ("version", "OCIRepository.source.toolkit.fluxcd.io/v1beta2"),
        ("sops", "Kustomization/flux-system/flux-system"),
        ("variables", "Secret/flux-system/of-the-cluster (PUBLIC_IP)"),
        ("health", "Deployment/default/of-the-chart"),
    ] {
        assert!(stand_ins[stand_in].as_array().unwrap().contains(&subject.into()), "{stand_ins:#}");
    }
}

#[tokio::test]
async fn an_age_key_opens_its_files_and_fails_those_of_another_recipient() {
    let source = folder(&[
        (
            "root/ours.yaml",
            kustomization("ours", json!({"decryption": {"provider": "sops", "secretRef": {"name": "keys"}}})),
        ),
        ("root/theirs.yaml", kustomization("theirs", json!({"decryption": {"provider": "sops"}}))),
        ("ours/secret.yaml", object("v1", "Secret", "default/ours", json!({"stringData": {"a": "b"}}))),
        ("theirs/secret.yaml", object("v1", "Secret", "default/theirs", json!({"stringData": {"a": "b"}}))),
    ]);
    for name in ["ours", "theirs"] {
        encrypt(&source.path().join(name).join("secret.yaml"), &source.path().join(format!("{name}.key")));
    }
    let key = source.path().join("ours.key");
    let mut sandbox = Sandbox::start(&source, &["-o", "json", "--age-key", key.to_str().unwrap()]);
    sandbox.expect_exit(1, &[]).await;
    expect_verdicts(
        &sandbox,
        &[("theirs", "failed", "theirs/secret.yaml:1", "no identity matches"), ("ours", "passed", "", "")],
    );
    assert!(sandbox.findings()["standIns"]["sops"].is_null());
}

#[tokio::test]
async fn a_run_that_checks_nothing_is_no_success() {
    let source = folder(&[("kustomization.yaml", "resources: ['http://127.0.0.1:1/a.yaml']".into())]);
    Sandbox::start(&source, &[]).expect_exit(1, &["0 passed, 0 failed", "nothing was checked"]).await;
}

/// Every address that a manifest can name is that of one listener here.
#[tokio::test]
async fn without_fetch_no_host_that_a_manifest_names_is_contacted_or_blocks_anything() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let (http, https) = (format!("http://{address}/x"), format!("https://{address}"));
    let source_of = |kind, url: &str| {
        let spec = json!({"spec": {"url": url, "interval": "1s"}});
        object("source.toolkit.fluxcd.io/v1", kind, "flux-system/outside", spec)
    };
    let kubeconfig = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": https}}], "users": [{"name": "u", "user": {"token": "t"}}],
    });
    let webhooks = json!({"webhooks": [{
        "name": "all.a.test", "clientConfig": {"url": https}, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}],
    }]});
    let api = json!({
        "group": "metrics.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "api", "port": address.port()},
    });
    let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"url": https}}});
    let hooks = [
        object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "all", webhooks.clone()),
        object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "all", webhooks),
        object(
            "v1",
            "Service",
            "default/api",
            json!({"spec": {"type": "ExternalName", "externalName": "localhost"}}),
        ),
        object("apiregistration.k8s.io/v1", "APIService", "v1.metrics.test", json!({"spec": api})),
        definition("Converted", json!({"type": "object"}), conversion),
    ];
    let generator =
        format!("configMapGenerator: [{{name: a, namespace: default, files: ['a={http}.json']}}]");
    let specs = [
        ("git", json!({"sourceRef": {"name": "outside"}})),
        ("oci", json!({"sourceRef": {"kind": "OCIRepository", "name": "outside"}})),
        ("base", json!({})),
        ("vault", json!({"decryption": {"provider": "sops"}})),
        ("remote", json!({"kubeConfig": {"secretRef": {"name": "remote"}}})),
        ("hooks", json!({"wait": true})),
        (
            "after",
            json!({"dependsOn": [{"name": "hooks"}, {"name": "git"}, {"name": "remote"}], "wait": true}),
        ),
    ];
    let source = folder(&[
        ("root/all.yaml", specs.map(|(name, spec)| kustomization(name, spec) + "\n---\n").concat()),
        (
            "root/sources.yaml",
            source_of("GitRepository", &http) + &source_of("OCIRepository", &format!("oci://{address}/x")),
        ),
        (
            "root/remote.yaml",
            object(
                "v1",
                "Secret",
                "flux-system/remote",
                json!({"stringData": {"value": kubeconfig.to_string()}}),
            ),
        ),
        (
            "base/kustomization.yaml",
            format!("resources: ['{http}.yaml', '{http}.git//base', local.yaml]\n{generator}"),
        ),
        ("base/local.yaml", config_map("default", "local")),
        ("vault/secret.yaml", encrypted_secret("default/vault", &http)),
        ("remote/settings.yaml", config_map("default", "remote")),
        ("hooks/all.yaml", hooks.concat()),
        ("after/all.yaml", object("a.test/v2", "Converted", "default/x", json!({}))),
    ]);
    let mut sandbox = Sandbox::start(&source, &["-o", "json"]);
    sandbox.expect_exit(0, &["created ConfigMap/default/local", "created Converted/default/x"]).await;
    let unchecked =
        [("git", "--fetch"), ("oci", "--fetch"), ("base", "--fetch"), ("remote", "another cluster")];
    expect_verdicts(&sandbox, &unchecked.map(|(name, why)| (name, "notChecked", "", why)));
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
