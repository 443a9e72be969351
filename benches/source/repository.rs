//! A repository of applications on a Git server, and a developer's clone of it.

use std::fs;

use tempfile::TempDir;

use crate::Result;
use crate::git::GitServer;

/// The application that a Kustomization applies, and its ConfigMap that commits change.
pub const APPLIED_PATH: &str = "apps/app-0";
pub const CHANGED_OBJECT: &str = "app-0-release";

pub struct Repository {
    server: GitServer,
    clone: TempDir,
    pub commit: String,
    pub release: u32,
}

impl Repository {
    pub fn new(files: u32) -> Result<Self> {
        let (server, mut random) = (GitServer::start(), fastrand::Rng::with_seed(1));
        for app in (0..files / 10).map(|number| format!("app-{number}")) {
            let folder = server.work_tree().join("apps").join(&app);
            fs::create_dir_all(&folder)?;
            fs::write(folder.join("release.yaml"), release(&app, 0))?;
            for part in 1..10 {
                let setting =
                    |number| format!("  setting-{number}: service-{:x}.example.com\n", random.u32(..));
                let text = config_map(&format!("{app}-{part}"), &String::from_iter((0..20).map(setting)));
                fs::write(folder.join(format!("part-{part}.yaml")), text)?;
            }
        }
        let (commit, clone) = (server.commit(&[]), tempfile::tempdir()?);
        // Hosts keep their repositories packed.
        server.git(&["gc", "--quiet"]);
        server.git(&["config", "http.receivePack", "true"]);
        server.git(&["config", "receive.denyCurrentBranch", "ignore"]);
        server.git(&["clone", "--quiet", &server.url(), &clone.path().to_string_lossy()]);
        Ok(Self { server, clone, commit, release: 0 })
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    fn git(&self, arguments: &[&str]) -> String {
        self.server.git(&[&["-C", &*self.clone.path().to_string_lossy()], arguments].concat())
    }

    pub fn commit(&mut self) {
        self.release += 1;
        let file = self.clone.path().join(APPLIED_PATH).join("release.yaml");
        fs::write(file, release("app-0", self.release)).expect("the clone is writable");
        self.git(&["commit", "--all", "--message=Release"]);
        self.commit = self.git(&["rev-parse", "HEAD"]);
    }

    pub fn push(&self) {
        self.git(&["push", "--quiet"]);
    }
}

fn release(app: &str, number: u32) -> String {
    config_map(&format!("{app}-release"), &format!("  release: \"{number}\"\n"))
}

fn config_map(name: &str, data: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n  namespace: default\ndata:\n{data}")
}
