//! A folder standing in for a GitRepository, with a revision whenever a test or a benchmark says so.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::publisher::{Shelf, announce, create};
use super::{ControlPlane, Error, Objects, ROOT, SOURCE_API};
use crate::api::names::SOURCE_GROUP;
use crate::api::{Artifact, Time};
use crate::manifest::ObjectId;
use crate::source::{self, PackError, PackOptions, Storage};

/// Keeps the status of the GitRepository `flux-system` of one namespace, and never reads its spec.
pub struct FolderSource {
    objects: Objects,
    id: ObjectId,
    folder: PathBuf,
    shelf: Shelf,
    tarballs: u64,
    artifact: Option<Artifact>,
}

impl FolderSource {
    /// Starts serving tarballs on the loopback interface. Nothing is published yet.
    pub async fn new(plane: &ControlPlane, namespace: &str, folder: &Path) -> Result<Self, Error> {
        Ok(Self {
            objects: plane.objects().clone(),
            id: ObjectId::new(SOURCE_GROUP, "GitRepository", namespace, ROOT),
            folder: folder.into(),
            shelf: Shelf::open(&plane.folder().join("folder-artifacts")).await?,
            tarballs: 0,
            artifact: None,
        })
    }

    /// Makes the folder's files the artifact that [`Self::publish`] announces.
    pub async fn pack(&mut self) -> Result<&Artifact, PackError> {
        self.tarballs += 1;
        let path = format!("gitrepository/{}/{ROOT}/{}.tar.gz", self.id.namespace, self.tarballs);
        let (storage, folder) = (self.shelf.storage.clone(), self.folder.clone());
        let previous = self.artifact.clone();
        let artifact = source::blocking(move || store(&storage, path, &folder, previous)).await?;
        Ok(self.artifact.insert(artifact))
    }

    /// Creates the GitRepository if it is missing.
    pub async fn publish(&self) -> Result<(), Error> {
        let repository = match self.objects.get(SOURCE_API, &self.id.kind, &self.id.namespace, ROOT).await? {
            Some(repository) => repository,
            None => create(&self.objects, &self.id).await?,
        };
        if let Some(artifact) = &self.artifact {
            announce(&self.objects, &self.id, &repository, artifact).await?;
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
