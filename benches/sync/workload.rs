//! The inputs: what the repository and the cluster hold at the start, and what a sync must add.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use lockstep::sandbox::{Excerpt, ROOT, find_program};
use serde_json::{Value, json};

use crate::repository::{self, Files, KINDS, app_name, object};
use crate::results::{Step, Work};
use crate::{Input, Options, Result};

/// The name of the object that an input adds to each application, and of those that its spec refers to.
pub const EXTRA: &str = "extra";
/// What the key `value` of that object holds in the cluster.
pub const EXTRA_VALUE: &str = "open in eu-west-1";

/// How many objects there are of each API version and kind.
#[derive(Clone, Default)]
pub struct Census(pub BTreeMap<(String, String), usize>);

impl Census {
    pub fn add(&mut self, kinds: &[(&str, &str)], count: usize) {
        for &(api_version, kind) in kinds {
            *self.0.entry((api_version.into(), kind.into())).or_default() += count;
        }
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }
}

pub struct Workload {
    position: usize,
    pub input: Input,
    pub apps: u32,
    pub files: Files,
    /// By name, the fields of each spec that differ from the usual.
    pub kustomizations: BTreeMap<String, Value>,
    /// What the cluster has beforehand.
    pub definitions: Vec<Value>,
    pub namespaces: Vec<String>,
    pub prerequisites: Vec<Value>,
    pub census: Census,
}

impl Workload {
    pub async fn all(options: &Options) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for &input in &options.inputs {
            let is_given = matches!(input, Input::Crds | Input::Repository);
            for &apps in if is_given { &[1] } else { &options.apps[..] } {
                let (kustomizations, definitions, namespaces, prerequisites, census) = Default::default();
                let (position, files) = (all.len(), repository::base());
                let mut workload = Self {
                    position,
                    input,
                    apps,
                    files,
                    kustomizations,
                    definitions,
                    namespaces,
                    prerequisites,
                    census,
                };
                workload.fill(options).await?;
                all.push(workload);
            }
        }
        Ok(all)
    }

    pub fn work(&self, step: Step) -> Work {
        Work { workload: self.position, step }
    }

    pub fn title(&self) -> String {
        let kind = match self.input {
            Input::Apps | Input::Large => "",
            Input::Sops => ", with SOPS",
            Input::Substitution => ", with substitution",
            Input::Wait => ", with `wait`",
            Input::Impersonation => ", impersonated",
            Input::Remote => ", in a remote cluster",
            Input::Crds => ", with large CRDs",
            Input::Repository => ", from a real repository",
        };
        format!("{} objects in {} Kustomization(s){kind}", self.census.total(), self.kustomizations.len())
    }

    /// The one that commits change.
    pub fn changing_app(&self) -> String {
        app_name(self.apps / 2)
    }

    /// The kind of the object [`EXTRA`] in each application.
    pub fn extra_kind(&self) -> Option<&'static str> {
        match self.input {
            Input::Sops => Some("Secret"),
            Input::Substitution => Some("ConfigMap"),
            _ => None,
        }
    }

    async fn fill(&mut self, options: &Options) -> Result {
        let (mut spec, mut extras) = (json!({}), Vec::new());
        match self.input {
            Input::Apps | Input::Large => {}
            Input::Sops => {
                extras = self.encrypt_secrets()?;
                spec["decryption"] = json!({"provider": "sops", "secretRef": {"name": EXTRA}});
            }
            Input::Substitution => {
                let data = json!({"data": {"value": "${STATE} in ${REGION}", "tier": "${TIER:=web}"}});
                extras = vec![object("ConfigMap", ROOT, EXTRA, data).to_string().into(); self.apps as usize];
                self.prerequisites.push(object(
                    "ConfigMap",
                    ROOT,
                    EXTRA,
                    json!({"data": {"REGION": "eu-west-1"}}),
                ));
                let from = json!([{"kind": "ConfigMap", "name": EXTRA}]);
                spec["postBuild"] = json!({"substitute": {"STATE": "open"}, "substituteFrom": from});
            }
            Input::Wait => spec["wait"] = true.into(),
            Input::Impersonation => {
                self.prerequisites.extend(administrator());
                spec["serviceAccountName"] = EXTRA.into();
            }
            Input::Remote => spec["kubeConfig"] = json!({"secretRef": {"name": EXTRA}}),
            Input::Crds => self.add_crds(options.crds.as_ref().ok_or("the input crds needs --crds")?)?,
            Input::Repository => {
                let folder = options.repository.as_ref().ok_or("the input repository needs --repository")?;
                self.add_excerpt(Excerpt::of(folder, options.path.as_deref()).await?);
            }
        }
        let apps = Vec::from_iter((0..self.apps).map(app_name));
        for (index, app) in apps.iter().enumerate() {
            self.files.extend(repository::app(app, 0, extras.get(index).map(Vec::as_slice)));
        }
        self.census.add(&KINDS, apps.len());
        self.census.add(self.extra_kind().map(|kind| ("v1", kind)).as_slice(), apps.len());
        if self.input == Input::Large {
            self.files.extend(repository::apps_in_one("all", &apps));
            self.kustomizations.insert("all".into(), spec);
        } else {
            self.kustomizations.extend(apps.into_iter().map(|app| (app, spec.clone())));
        }
        Ok(())
    }

    /// A file for each application, each with a data key of its own.
    fn encrypt_secrets(&mut self) -> Result<Vec<Vec<u8>>> {
        let identity = output(&mut Command::new(find_program("age-keygen")?))?;
        let recipient =
            identity.split_whitespace().find(|word| word.starts_with("age1")).ok_or("no age key")?;
        self.prerequisites.push(object(
            "Secret",
            ROOT,
            EXTRA,
            json!({"stringData": {"bench.agekey": identity}}),
        ));
        let plain = tempfile::Builder::new().suffix(".yaml").tempfile()?;
        let data = json!({"stringData": {"value": EXTRA_VALUE, "user": "app", "token": "0123456789abcdef"}});
        fs::write(&plain, object("Secret", ROOT, EXTRA, data).to_string())?;
        let mut sops = Command::new(find_program("sops")?);
        sops.args(["--encrypt", "--encrypted-regex=^stringData$", "--age", recipient]).arg(plain.path());
        (0..self.apps).map(|_| Ok(output(&mut sops)?.into())).collect()
    }

    fn add_crds(&mut self, folder: &Path) -> Result {
        for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(|path| path.is_file()) {
            let text = fs::read_to_string(path)?;
            let count = text.lines().filter(|line| *line == "kind: CustomResourceDefinition").count();
            if count > 0 {
                let name = format!("crds-{}", self.kustomizations.len());
                self.files.insert(format!("{name}/crds.yaml"), text.into());
                self.kustomizations.insert(name, json!({}));
                self.census.add(&[("apiextensions.k8s.io/v1", "CustomResourceDefinition")], count);
            }
        }
        if self.kustomizations.is_empty() { Err("no file of --crds holds a CRD".into()) } else { Ok(()) }
    }

    fn add_excerpt(&mut self, excerpt: Excerpt) {
        eprintln!("{} of the repository's Kustomizations cannot run on their own.", excerpt.left_out);
        self.files
            .extend(excerpt.files.into_iter().map(|(path, file)| (format!("real/{path}"), file.into())));
        for (name, mut spec) in excerpt.kustomizations {
            spec["path"] = format!("real/{}", spec["path"].as_str().unwrap_or_default()).into();
            self.kustomizations.insert(name, spec);
        }
        for object in &excerpt.objects {
            let api_version = format!("{}/{}", object.id.group, object.version);
            self.census.add(&[(api_version.trim_start_matches('/'), &object.id.kind)], 1);
        }
        self.namespaces.extend(excerpt.namespaces);
        (self.definitions, self.prerequisites) = (excerpt.definitions, excerpt.variables);
    }
}

fn administrator() -> [Value; 2] {
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": EXTRA},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": ROOT, "name": EXTRA}],
    });
    [object("ServiceAccount", ROOT, EXTRA, json!({})), binding]
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
