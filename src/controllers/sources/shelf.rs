//! The artifacts of all source kinds: one storage, and one server for it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::SystemTime;

use tokio_util::task::AbortOnDropHandle;

use super::{Failure, Source, SourceController, StorageArgs};
use crate::api::{Artifact, Time};
use crate::cluster::Key;
use crate::source::{self, Algorithm, Digest, Limits, PackOptions, Packed, Storage, blocking};

#[derive(Clone)]
pub struct Shelf {
    storage: Storage,
    limits: Limits,
    algorithm: Algorithm,
    _server: Arc<AbortOnDropHandle<io::Result<()>>>,
}

impl Shelf {
    /// Opens the storage, and serves it for as long as a clone lives.
    pub async fn open(args: &StorageArgs, limits: Limits) -> Result<Self, Arc<io::Error>> {
        let (storage, listener) = args.open().await?;
        let server = AbortOnDropHandle::new(tokio::spawn(source::serve(storage.clone(), listener)));
        Ok(Self { storage, limits, algorithm: args.artifact_digest_algo, _server: server.into() })
    }

    pub fn controller<S: Source>(&self, source: S) -> SourceController<S> {
        SourceController { source, shelf: self.clone() }
    }

    /// For consumers in this process.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn pack_options(&self, ignore: Option<String>) -> PackOptions {
        PackOptions { ignore, limits: self.limits, algorithm: self.algorithm }
    }

    /// Where one object's artifacts are.
    pub fn folder<S: Source>(key: &Key) -> String {
        format!("{}/{}/{}", S::NAME, key.namespace, key.name)
    }

    /// `write` may block. The file appears under `path` only once it has succeeded.
    pub async fn store<E: Display + From<io::Error> + Send + 'static>(
        &self,
        path: String,
        revision: String,
        write: impl FnOnce(&mut dyn Write) -> Result<Packed, E> + Send + 'static,
    ) -> Result<Artifact, Failure> {
        let (storage, target) = (self.storage.clone(), path.clone());
        match blocking(move || storage.store(&target, |file| write(file))).await {
            Ok(Packed { digest, size }) => Ok(Artifact {
                url: self.storage.url(&path),
                revision,
                digest: digest.to_string(),
                path,
                last_update_time: Time::now(),
                size: size.try_into().ok(),
                metadata: BTreeMap::new(),
            }),
            Err(cause) => Err(Failure::unstored(revision, cause)),
        }
    }

    /// Whether the published artifact is there and intact. If so, brings its URL up to date and removes
    /// outdated ones. Doing that a pass late gives consumers time to finish with them.
    pub(super) async fn tend(&self, folder: &str, artifact: Option<&mut Artifact>) -> bool {
        // A status copied from another object, as by a restore, must not lead into that one's folder.
        let is_own = |path: &str| path.rsplit_once('/').is_some_and(|(parent, _)| parent == folder);
        let Some(artifact) = artifact.filter(|artifact| is_own(&artifact.path)) else { return false };
        artifact.url = self.storage.url(&artifact.path);
        let digest =
            artifact.digest.parse().ok().filter(|digest: &Digest| digest.algorithm() == self.algorithm);
        let (storage, path) = (self.storage.clone(), artifact.path.clone());
        blocking(move || {
            let intact = digest.is_some_and(|digest| storage.holds(&path, &digest));
            if intact && let Err(error) = storage.remove_outdated(&path, SystemTime::now()) {
                tracing::warn!(%error, path, "Cannot remove outdated artifacts");
            }
            intact
        })
        .await
    }

    pub(super) async fn remove(&self, folder: String) -> io::Result<()> {
        let storage = self.storage.clone();
        blocking(move || storage.remove_folder(&folder)).await
    }
}
