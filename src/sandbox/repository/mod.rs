//! The repository to rehearse: its revisions, their files, and where a cluster starts in them.

mod edits;
pub mod entry;
pub mod files;
mod history;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::Error;
use crate::source::git::{self, DEFAULT_TIMEOUT, Git, Kept, Reference, Remote, Request, Snapshot};
use crate::source::{Limits, PackOptions, blocking, pack_folder};
use files::Files;

const FETCH_INTERVAL: Duration = Duration::from_secs(10);

pub enum Source {
    Folder(PathBuf),
    Git { url: String, branch: String },
}

/// What manifests may call the repository.
#[derive(Clone, Default)]
pub struct Names {
    pub urls: Vec<String>,
    pub branch: Option<String>,
}

pub struct Repository {
    source: Source,
    git: Git,
    kept: Kept,
    /// Of the last revision: a folder's fingerprint, or a commit.
    fingerprint: u64,
    commit: Option<String>,
}

/// The repository at one moment.
pub struct Revision {
    /// As a source's status has it.
    pub name: String,
    origin: Origin,
    /// By a source's own ignore rules.
    packed: Mutex<HashMap<Option<String>, Arc<Files>>>,
}

enum Origin {
    Folder(PathBuf),
    Exported(TempDir),
    Fetched(Box<Mutex<Snapshot>>),
}

impl Repository {
    pub fn new(source: Source) -> Self {
        Self { source, git: Git::new(Limits::default()), kept: Kept::default(), fingerprint: 0, commit: None }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.source, Source::Folder(_))
    }

    pub async fn names(&self) -> Names {
        let (urls, branch) = match &self.source {
            Source::Git { url, branch } => (vec![url.clone()], Some(branch.clone())),
            Source::Folder(folder) => {
                let folder = folder.clone();
                blocking(move || history::remotes_and_branch(&folder)).await
            }
        };
        Names { urls, branch }
    }

    pub async fn current(&mut self) -> Result<Arc<Revision>, Error> {
        match &self.source {
            Source::Folder(folder) => {
                self.fingerprint = edits::fingerprint(folder).await;
                Revision::of(None, Origin::Folder(folder.clone())).await
            }
            Source::Git { .. } => self.next().await,
        }
    }

    /// Waits for an edit or a commit. After an error it can be called again.
    pub async fn next(&mut self) -> Result<Arc<Revision>, Error> {
        match &self.source {
            Source::Folder(folder) => {
                self.fingerprint = edits::next_change(folder, self.fingerprint).await;
                Revision::of(None, Origin::Folder(folder.clone())).await
            }
            Source::Git { url, branch } => loop {
                if self.commit.is_some() {
                    tokio::time::sleep(FETCH_INTERVAL).await;
                }
                let name = format!("refs/heads/{branch}");
                if let Some(snapshot) = self.fetch(url, &name, self.commit.clone()).await? {
                    self.commit = Some(snapshot.commit.clone());
                    return Revision::of_snapshot(branch, snapshot).await;
                }
            },
        }
    }

    pub async fn at(&self, reference: &str) -> Result<Arc<Revision>, Error> {
        let failed = |cause: &dyn ToString| Error::Reference(reference.into(), cause.to_string());
        match &self.source {
            Source::Git { url, .. } => match self.fetch(url, reference, None).await? {
                Some(snapshot) => Revision::of_snapshot(reference, snapshot).await,
                None => Err(failed(&git::Error::Empty)),
            },
            Source::Folder(folder) => {
                let (folder, name) = (folder.clone(), reference.to_owned());
                let export = move || {
                    let target = TempDir::with_prefix("lockstep-commit-")?;
                    io::Result::Ok((history::export(&folder, &name, target.path())?, target))
                };
                let (commit, target) = blocking(export).await.map_err(|error| failed(&error))?;
                Revision::of(Some(format!("sha1:{commit}")), Origin::Exported(target)).await
            }
        }
    }

    async fn fetch(&self, url: &str, name: &str, known: Option<String>) -> Result<Option<Snapshot>, Error> {
        let failed = |cause: &dyn ToString| Error::Reference(name.into(), cause.to_string());
        let remote = Remote::parse(url).and_then(|remote| remote.authenticated(&BTreeMap::new()));
        let remote = remote.map_err(|error| failed(&error))?;
        let (reference, timeout, kept) = (Reference::Any(name.into()), DEFAULT_TIMEOUT, self.kept.clone());
        let request = Request { remote, reference, submodules: false, known_revision: known, timeout, kept };
        self.git.fetch(request).await.map_err(|error| failed(&error))
    }
}

impl Revision {
    async fn of(name: Option<String>, origin: Origin) -> Result<Arc<Self>, Error> {
        blocking(move || {
            let mut revision = Self { name: String::new(), origin, packed: Mutex::default() };
            let files = revision.files(None)?;
            revision.name = name.unwrap_or_else(|| format!("folder@blake3:{}", files.hash));
            Ok(Arc::new(revision))
        })
        .await
    }

    async fn of_snapshot(label: &str, snapshot: Snapshot) -> Result<Arc<Self>, Error> {
        let name = format!("{label}@sha1:{}", snapshot.commit);
        Self::of(Some(name), Origin::Fetched(Box::new(snapshot.into()))).await
    }

    /// What a source with these rules in `spec.ignore` would publish. Blocks at the first call with new rules.
    pub fn files(&self, ignore: Option<&str>) -> Result<Arc<Files>, Error> {
        let ignore = ignore.map(String::from);
        let mut packed = self.packed.lock();
        if let Some(files) = packed.get(&ignore) {
            return Ok(files.clone());
        }
        let (options, mut tarball) =
            (PackOptions { ignore: ignore.clone(), ..Default::default() }, Vec::new());
        match &self.origin {
            Origin::Folder(folder) => pack_folder(folder, &options, &mut tarball),
            Origin::Exported(folder) => pack_folder(folder.path(), &options, &mut tarball),
            Origin::Fetched(snapshot) => snapshot.lock().pack(&options, DEFAULT_TIMEOUT, &mut tarball),
        }?;
        let files = Arc::new(Files::from_tarball(&tarball, true).map_err(Error::Artifact)?);
        packed.insert(ignore, files.clone());
        Ok(files)
    }
}

#[cfg(test)]
impl Revision {
    pub fn with_files(files: Files) -> Arc<Self> {
        let packed = Mutex::new([(None, Arc::new(files))].into());
        Arc::new(Self { name: "test".into(), origin: Origin::Folder(PathBuf::new()), packed })
    }
}
