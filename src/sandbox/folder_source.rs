//! A folder standing in for a GitRepository: what source-controller does for a commit, this does
//! for the files as they are now.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{ControlPlane, Error, Objects, ROOT, SOURCE_API, listen_on_loopback};
use crate::api::conditions::{ConditionStatus, READY, SUCCEEDED, Stamp};
use crate::api::git_repository::GitRepositoryStatus;
use crate::api::names::REQUESTED_AT;
use crate::api::{Artifact, Time};
use crate::source::{self, PackError, PackOptions, Retention, Storage};

const SCAN_INTERVAL: Duration = Duration::from_millis(150);

/// Keeps the status of the GitRepository `flux-system` of one namespace, and never reads its spec.
pub struct FolderSource {
    objects: Objects,
    namespace: String,
    folder: PathBuf,
    storage: Storage,
    tarballs: u64,
    /// Outlives a failure to pack, as a real source's does.
    artifact: Option<Artifact>,
    failure: Option<PackError>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl FolderSource {
    /// Starts serving tarballs on the loopback interface. Nothing is published yet.
    pub async fn new(plane: &ControlPlane, namespace: &str, folder: &Path) -> Result<Self, Error> {
        let (listener, address) = listen_on_loopback().await?;
        let root = plane.folder().join("folder-artifacts");
        let storage = Storage::new(Some(&root), &address.to_string(), Retention::default())
            .map_err(Error::file(root))?;
        let server = AbortOnDropHandle::new(tokio::spawn(source::serve(storage.clone(), listener)));
        Ok(Self {
            objects: plane.objects().clone(),
            namespace: namespace.into(),
            folder: folder.into(),
            storage,
            tarballs: 0,
            artifact: None,
            failure: None,
            _server: server,
        })
    }

    /// Makes the folder's files the artifact that [`Self::publish`] announces.
    pub async fn pack(&mut self) -> Result<&Artifact, PackError> {
        self.tarballs += 1;
        let path = format!("gitrepository/{}/{ROOT}/{}.tar.gz", self.namespace, self.tarballs);
        let (storage, folder) = (self.storage.clone(), self.folder.clone());
        let previous = self.artifact.clone();
        let artifact = source::blocking(move || store(&storage, path, &folder, previous)).await?;
        Ok(self.artifact.insert(artifact))
    }

    pub async fn publish(&self) -> Result<(), Error> {
        self.answer(&self.repository().await?).await
    }

    /// Publishes the folder, then each change to it, and answers requests to reconcile.
    pub(super) async fn follow(mut self) -> Error {
        let mut edits = pin!(self.objects.changes(SOURCE_API, "GitRepository"));
        let mut packed = None;
        loop {
            let step = async {
                // Read before the scan, so that a request is answered with files at least as new as itself.
                let repository = self.repository().await?;
                let files = Some(quiet_fingerprint(&self.folder, packed).await);
                if files != packed {
                    self.failure = self.pack().await.err();
                    packed = files;
                }
                self.answer(&repository).await
            };
            match step.await {
                // The object was edited or deleted meanwhile.
                Err(Error::Api(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => continue,
                Err(error) => return error,
                Ok(()) => {}
            }
            tokio::select! {
                _ = edits.next() => {}
                () = next_change(&self.folder, packed) => {}
            }
        }
    }

    /// Creates the object if it is missing.
    async fn repository(&self) -> Result<Value, Error> {
        if let Some(repository) = self.objects.get(SOURCE_API, "GitRepository", &self.namespace, ROOT).await?
        {
            return Ok(repository);
        }
        let repository = json!({
            "apiVersion": SOURCE_API,
            "kind": "GitRepository",
            "metadata": {"namespace": self.namespace, "name": ROOT},
            "spec": {"url": "https://folder.invalid", "interval": "1m"},
        });
        Ok(self.objects.apply(&repository).await?)
    }

    async fn answer(&self, repository: &Value) -> Result<(), Error> {
        let current = GitRepositoryStatus::deserialize(&repository["status"]).unwrap_or_default();
        let metadata = &repository["metadata"];
        let stamp =
            Stamp { generation: metadata["generation"].as_i64().unwrap_or_default(), now: Time::now() };
        let mut status = GitRepositoryStatus {
            observed_generation: Some(stamp.generation),
            last_handled_reconcile_at: metadata["annotations"][REQUESTED_AT].as_str().map(Into::into),
            artifact: self.artifact.clone(),
            ..current.clone()
        };
        if let Some(failure) = &self.failure {
            status.conditions.set(
                READY,
                ConditionStatus::False,
                "ArchiveOperationFailed",
                &failure.to_string(),
                stamp,
            );
        } else if let Some(Artifact { revision, .. }) = &self.artifact {
            let message = format!("stored artifact for revision '{revision}'");
            status.conditions.set(READY, ConditionStatus::True, SUCCEEDED, &message, stamp);
        }
        if status != current {
            self.objects
                .patch_status(SOURCE_API, "GitRepository", &self.namespace, ROOT, &json!(status))
                .await?;
        }
        Ok(())
    }
}

/// Returns `previous` if the files are the same, so that touching one makes no revision.
fn store(
    storage: &Storage,
    path: String,
    folder: &Path,
    previous: Option<Artifact>,
) -> Result<Artifact, PackError> {
    let packed = storage.store(&path, |out| source::pack_folder(folder, &PackOptions::default(), out))?;
    let digest = packed.digest.to_string();
    let artifact = previous.filter(|previous| previous.digest == digest).unwrap_or_else(|| Artifact {
        url: storage.url(&path),
        revision: format!("folder@{digest}"),
        digest,
        path,
        last_update_time: Time::now(),
        size: packed.size.try_into().ok(),
        ..Artifact::default()
    });
    storage.remove_outdated(&artifact.path, SystemTime::now())?;
    Ok(artifact)
}

/// Polls, which unlike file events works on every file system and with any number of folders.
async fn next_change(folder: &Path, known: Option<u64>) {
    loop {
        let start = Instant::now();
        if Some(fingerprint(folder).await) != known {
            return;
        }
        // A huge folder gets a tenth of a core at most.
        tokio::time::sleep(SCAN_INTERVAL.max(start.elapsed() * 9)).await;
    }
}

/// Gives a save or a checkout a moment to finish, since half of one would prune objects.
async fn quiet_fingerprint(folder: &Path, mut last: Option<u64>) -> u64 {
    // Bounded, because a log file in the folder may never rest.
    for _ in 0..10 {
        let now = fingerprint(folder).await;
        if last.replace(now) == Some(now) {
            return now;
        }
        tokio::time::sleep(SCAN_INTERVAL).await;
    }
    fingerprint(folder).await
}

async fn fingerprint(folder: &Path) -> u64 {
    let mut pending = vec![folder.to_owned()];
    source::blocking(move || {
        let mut hasher = DefaultHasher::new();
        while let Some(directory) = pending.pop() {
            // Packing reports what cannot be read.
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                match entry.metadata() {
                    Ok(found) if found.is_dir() && entry.file_name() == ".git" => {}
                    Ok(found) if found.is_dir() => pending.push(entry.path()),
                    Ok(found) => {
                        (entry.path(), found.len(), found.ctime(), found.ctime_nsec()).hash(&mut hasher)
                    }
                    Err(_) => {}
                }
            }
        }
        hasher.finish()
    })
    .await
}
