//! A repository of constant size in which no name lasts, so that a cache which never forgets grows.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::time::{Duration, Instant};

use lockstep::api::names::OWNER_NAME_LABEL;
use lockstep::sandbox::{ControlPlane, FolderSource, KUSTOMIZE_API, Objects, Process, ROOT};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;

const MAPS_PER_APP: usize = 4;
const COMMITS_PER_NEW_APP: usize = 4;
/// The watch of a kind starts with its first object and stops with its last.
const COMMITS_PER_VISIT_OF_A_KIND: usize = 10;
const SYNC_DEADLINE: Duration = Duration::from_secs(180);

struct App {
    name: String,
    maps: VecDeque<String>,
    secret: String,
}

pub struct Fleet {
    objects: Objects,
    checkout: TempDir,
    source: FolderSource,
    revision: String,
    /// The oldest first.
    apps: VecDeque<App>,
    commits: usize,
    names_used: usize,
}

impl Fleet {
    pub async fn start(plane: &ControlPlane, apps: u32) -> Result<Self> {
        let (objects, checkout) = (plane.objects().clone(), tempfile::tempdir()?);
        objects.create_namespace(ROOT).await?;
        objects.apply(&kustomization("root")).await?;
        let source = FolderSource::new(plane, ROOT, checkout.path()).await?;
        let (revision, commits, names_used) = Default::default();
        let mut fleet =
            Self { objects, checkout, source, revision, apps: VecDeque::new(), commits, names_used };
        fleet.apps = (0..apps).map(|_| fleet.new_app()).collect();
        fleet.commit().await?;
        Ok(fleet)
    }

    pub fn names_used(&self) -> usize {
        self.names_used
    }

    /// Replaces an object and rotates a secret variable. Some commits also replace or rename a Kustomization.
    pub async fn commit(&mut self) -> Result {
        self.commits += 1;
        let (map, turn) = (self.new_name("map"), self.commits % self.apps.len());
        self.apps[turn].maps.pop_front();
        self.apps[turn].maps.push_back(map);
        if self.commits.is_multiple_of(COMMITS_PER_NEW_APP) {
            let successor = match self.apps.pop_front() {
                Some(old) if self.commits.is_multiple_of(2 * COMMITS_PER_NEW_APP) => {
                    App { name: self.new_name("app"), ..old }
                }
                _ => self.new_app(),
            };
            self.apps.push_back(successor);
            let password = json!({"stringData": {"password": format!("password-{}", self.commits)}});
            self.objects.apply(&object("Secret", "variables", password)).await?;
        }
        self.write()?;
        self.revision = self.source.pack().await?.revision.clone();
        Ok(self.source.publish().await?)
    }

    /// Waits until the cluster holds exactly the Kustomizations and ConfigMaps of the last commit.
    pub async fn until_synced(&self, controller: &mut Process) -> Result {
        let wanted = self.apps.iter().flat_map(|app| app.maps.iter().chain([&app.name]).cloned());
        let (wanted, began) = (BTreeSet::from_iter(wanted), Instant::now());
        loop {
            controller.ensure_running()?;
            let mut live = self.objects.list(KUSTOMIZE_API, "Kustomization", ROOT).await?;
            let is_applied = live.iter().all(|it| it["status"]["lastAppliedRevision"] == self.revision);
            live.extend(self.objects.list("v1", "ConfigMap", ROOT).await?);
            live.retain(|it| it["metadata"]["labels"][OWNER_NAME_LABEL].is_string());
            let names = BTreeSet::from_iter(
                live.iter().filter_map(|it| it["metadata"]["name"].as_str().map(Into::into)),
            );
            if is_applied && names == wanted {
                return Ok(());
            }
            if began.elapsed() > SYNC_DEADLINE {
                let (differing, log) = (&names ^ &wanted, controller.log_tail(15));
                return Err(format!("not synced, with {differing:?} differing; the log ends:\n{log}").into());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn new_name(&mut self, word: &str) -> String {
        self.names_used += 1;
        format!("{word}-{}", self.names_used)
    }

    fn new_app(&mut self) -> App {
        let maps = (0..MAPS_PER_APP).map(|_| self.new_name("map")).collect();
        App { name: self.new_name("app"), maps, secret: self.new_name("secret") }
    }

    fn write(&self) -> Result {
        fs::remove_dir_all(self.checkout.path())?;
        let mut of_root = Vec::from_iter(self.apps.iter().map(|app| kustomization(&app.name)));
        if (self.commits / COMMITS_PER_VISIT_OF_A_KIND).is_multiple_of(2) {
            of_root.push(object("ServiceAccount", "visitor", json!({})));
        }
        self.write_folder("root", &of_root)?;
        for App { name, maps, secret } in &self.apps {
            let data = json!({"data": {"text": format!("{name} ").repeat(100)}});
            let mut objects = Vec::from_iter(maps.iter().map(|map| object("ConfigMap", map, data.clone())));
            objects.push(object("Secret", secret, json!({"stringData": {"password": "${password:=none}"}})));
            self.write_folder(name, &objects)?;
        }
        Ok(())
    }

    fn write_folder(&self, name: &str, objects: &[Value]) -> Result {
        let folder = self.checkout.path().join(name);
        fs::create_dir_all(&folder)?;
        let text: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
        Ok(fs::write(folder.join("objects.yaml"), text)?)
    }
}

fn object(kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = if kind == "Kustomization" { KUSTOMIZE_API } else { "v1" }.into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({"namespace": ROOT, "name": name});
    fields
}

fn kustomization(name: &str) -> Value {
    let mut spec = json!({
        "path": name, "interval": "1m", "prune": true, "sourceRef": {"kind": "GitRepository", "name": ROOT},
    });
    // A third of them, since each reads its variables at every commit.
    if name.rsplit('-').next().and_then(|number| number.parse::<u32>().ok()).is_some_and(|n| n % 3 == 0) {
        spec["postBuild"] =
            json!({"substituteFrom": [{"kind": "Secret", "name": "variables", "optional": true}]});
    }
    object("Kustomization", name, json!({"spec": spec}))
}
