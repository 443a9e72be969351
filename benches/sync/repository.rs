//! The monorepo: an overlay for each application, on one base of ten objects.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::Result;

pub const OBJECTS_PER_APP: u32 = 10;

/// What the base holds, as the API's paths name it.
pub const MANAGED_RESOURCES: [&str; OBJECTS_PER_APP as usize] = [
    "namespaces",
    "serviceaccounts",
    "roles",
    "rolebindings",
    "configmaps",
    "secrets",
    "services",
    "ingresses",
    "deployments",
    "horizontalpodautoscalers",
];

/// The name of each namespaced object in the base.
pub const OBJECT_NAME: &str = "app";

pub fn app_name(index: u32) -> String {
    format!("app-{index}")
}

pub struct Repository(TempDir);

impl Repository {
    /// Each application is in the folder, and the namespace, of its name. The folder `all` lists them.
    pub fn with_apps(count: u32) -> Result<Self> {
        let repository = Self(tempfile::tempdir()?);
        for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/sync/base"))? {
            let file = file?;
            repository.write(
                "base",
                &file.file_name().to_string_lossy(),
                &fs::read_to_string(file.path())?,
            )?;
        }
        let mut all = String::from("resources:\n");
        for app in (0..count).map(app_name) {
            repository.write_app(&app, "1.0.0")?;
            all += &format!("  - ../{app}\n");
        }
        repository.write("all", "kustomization.yaml", &all)?;
        Ok(repository)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write_app(&self, name: &str, version: &str) -> Result {
        let overlay = format!(
            "\
namespace: {name}
resources:
  - ../base
labels:
  - pairs:
      app.kubernetes.io/name: {name}
    includeSelectors: true
images:
  - name: example.com/app
    newName: example.com/{name}
    newTag: {version}
patches:
  - target:
      kind: Ingress
    patch: |
      - op: replace
        path: /spec/rules/0/host
        value: {name}.example.com
"
        );
        self.write(name, "kustomization.yaml", &overlay)
    }

    /// A folder with one ConfigMap of the same name, in the namespace `default`.
    pub fn write_config_map(&self, name: &str) -> Result {
        let manifest =
            format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  namespace: default\n  name: {name}\n");
        self.write(name, "config-map.yaml", &manifest)
    }

    fn write(&self, folder: &str, file: &str, content: &str) -> Result {
        let folder = self.path().join(folder);
        fs::create_dir_all(&folder)?;
        Ok(fs::write(folder.join(file), content)?)
    }
}
