//! Builds outside the controller, which also say what they read.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::repository::files::Files;
use super::{Error, placeholders};
use crate::kustomize::Limits;
use crate::manifest::{EntryKind, FileTree, Object};
use crate::redact::Secrets;
use crate::render::{Renderer, Request};
use crate::sops::Keyring;
use crate::source::{self, RemoteBases};

pub struct Build {
    /// Empty if it failed.
    pub objects: Vec<Object>,
    pub failure: Option<String>,
    pub secrets: Secrets,
    pub read: BTreeSet<String>,
    /// Whether it met SOPS values that it could not decrypt.
    pub has_placeholders: bool,
}

/// The builds of one folder.
type Variants = Vec<(Request, Arc<Build>)>;

pub struct Builds {
    renderer: Renderer,
    keyring: Arc<Keyring>,
    gave_placeholder: Arc<AtomicBool>,
    /// By the hash of the files and the path.
    known: HashMap<(String, String), Variants>,
}

/// Only with `fetch` does a build have a way to the network.
pub fn renderer(fetch: bool) -> Renderer {
    Renderer::new(Limits::default())
        .with_remote_bases(fetch.then(|| RemoteBases::new(source::Limits::default())))
}

impl Builds {
    pub fn new(age_identities: &[u8], fetch: bool) -> Result<Self, Error> {
        let gave_placeholder = Arc::<AtomicBool>::default();
        let keyring = placeholders::keyring(age_identities, gave_placeholder.clone())?;
        Ok(Self { renderer: renderer(fetch), keyring, gave_placeholder, known: HashMap::new() })
    }

    pub fn keyring(&self) -> Arc<Keyring> {
        self.keyring.clone()
    }

    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub async fn of(&mut self, files: &Arc<Files>, request: Request) -> Arc<Build> {
        let known = self.known.entry((files.hash.clone(), request.path.clone())).or_default();
        if let Some((_, build)) = known.iter().find(|(known, _)| *known == request) {
            return build.clone();
        }
        let tree = Arc::new(Noting { files: files.clone(), read: Mutex::default() });
        let outcome = self.renderer.render("", tree.clone(), &request).await;
        // The renderer's own cache would skip the reading.
        self.renderer.forget("");
        let build = Arc::new(Build {
            objects: outcome.as_ref().map(|rendered| rendered.objects.clone()).unwrap_or_default(),
            secrets: outcome.as_ref().map(|rendered| rendered.secrets.clone()).unwrap_or_default(),
            failure: outcome.err().map(|error| error.to_string()),
            read: std::mem::take(&mut tree.read.lock()),
            has_placeholders: self.gave_placeholder.swap(false, Ordering::Relaxed),
        });
        known.push((request, build.clone()));
        build
    }
}

struct Noting {
    files: Arc<Files>,
    read: Mutex<BTreeSet<String>>,
}

impl FileTree for Noting {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.files.kind(path)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        self.files.read(path).inspect(|_| _ = self.read.lock().insert(path.into()))
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        self.files.list(path)
    }
}
