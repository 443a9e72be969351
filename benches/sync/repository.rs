//! The files of the monorepo: an overlay for each application, on one base of ten objects.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde_json::{Value, json};
use tempfile::TempDir;

/// What the base holds, each as API version and kind.
pub const KINDS: [(&str, &str); 10] = [
    ("v1", "Service"),
    ("networking.k8s.io/v1", "Ingress"),
    ("v1", "Namespace"),
    ("v1", "ServiceAccount"),
    ("rbac.authorization.k8s.io/v1", "Role"),
    ("rbac.authorization.k8s.io/v1", "RoleBinding"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("apps/v1", "Deployment"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
];

/// The file of the base that holds the first two of [`KINDS`].
pub const NETWORK_FILE: &str = "base/network.yaml";

/// The name of each namespaced object in the base.
pub const OBJECT_NAME: &str = "app";

/// By path.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn app_name(index: u32) -> String {
    format!("app-{index}")
}

pub fn file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Files {
    Files::from([(path.into(), content.into())])
}

pub fn write(folder: &Path, files: &Files) -> io::Result<()> {
    for (path, content) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, content)?;
    }
    Ok(())
}

/// A folder with the base, this many applications, and the folder `all` that lists them.
#[allow(dead_code, reason = "only other benchmarks use it")]
pub fn checkout(apps: u32) -> io::Result<TempDir> {
    let (folder, apps) = (tempfile::tempdir()?, Vec::from_iter((0..apps).map(app_name)));
    write(folder.path(), &base())?;
    write(folder.path(), &apps_in_one("all", &apps))?;
    Ok(folder)
}

pub fn base() -> Files {
    let files = [
        ("base/kustomization.yaml", include_str!("base/kustomization.yaml")),
        ("base/access.yaml", include_str!("base/access.yaml")),
        ("base/config.yaml", include_str!("base/config.yaml")),
        (NETWORK_FILE, include_str!("base/network.yaml")),
        ("base/workload.yaml", include_str!("base/workload.yaml")),
    ];
    files.into_iter().flat_map(|(path, content)| file(path, content)).collect()
}

/// An application is in the folder, and the namespace, of its name. `extra` is a further manifest.
pub fn app(name: &str, version: u32, extra: Option<&[u8]>) -> Files {
    let resources = if extra.is_some() { "../base, extra.yaml" } else { "../base" };
    let overlay = format!(
        "\
namespace: {name}
resources: [{resources}]
labels:
  - pairs:
      app.kubernetes.io/name: {name}
    includeSelectors: true
images:
  - name: example.com/app
    newName: example.com/{name}
    newTag: v{version}
patches:
  - target:
      kind: Ingress
    patch: |
      - op: replace
        path: /spec/rules/0/host
        value: {name}.example.com
"
    );
    let mut files = file(format!("{name}/kustomization.yaml"), overlay);
    files.extend(extra.map(|extra| (format!("{name}/extra.yaml"), extra.into())));
    files
}

/// These applications, and a folder that lists them.
pub fn apps_in_one(folder: &str, apps: &[String]) -> Files {
    let lines = String::from_iter(apps.iter().map(|app| format!("  - ../{app}\n")));
    let mut files = file(format!("{folder}/kustomization.yaml"), format!("resources:\n{lines}"));
    files.extend(apps.iter().flat_map(|name| app(name, 0, None)));
    files
}

/// A folder of plain manifests.
pub fn manifests(folder: &str, objects: impl IntoIterator<Item = Value>) -> Files {
    let documents = objects.into_iter().map(|object| format!("---\n{object}\n"));
    file(format!("{folder}/objects.yaml"), String::from_iter(documents))
}

/// One of the core group.
pub fn object(kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = ("v1".into(), kind.into());
    (fields["metadata"]["namespace"], fields["metadata"]["name"]) = (namespace.into(), name.into());
    fields
}

pub fn config_map(namespace: &str, name: &str) -> Value {
    object("ConfigMap", namespace, name, json!({"data": {"key": "value"}}))
}
