//! Fetches, verifies and unpacks artifacts, once for all who ask.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use reqwest::StatusCode;
use url::Url;

use super::digest::{Digest, InvalidDigest};
use super::download::{self, DownloadError};
use super::http::{Clients, Redirects};
use super::limits::{LimitExceeded, Limits};
use super::storage::Storage;
use super::tree::ArtifactTree;
use super::unpack::{UnpackError, unpack};
use super::{blocking, http, joined};
use crate::http_client::BodyError;

#[derive(Clone, Debug)]
pub struct ArtifactOptions {
    pub limits: Limits,
    /// A larger file may be in an artifact, but reading it fails.
    pub largest_read: u64,
    /// For one download, from connecting to the last byte.
    pub timeout: Duration,
    /// Replaces the host and port of artifact URLs: `SOURCE_CONTROLLER_LOCALHOST`.
    pub source_controller_host: Option<String>,
    /// Does so instead for URLs that contain `//source-watcher`: `SOURCE_WATCHER_LOCALHOST`.
    pub source_watcher_host: Option<String>,
    /// This process's own storage. Its artifacts are read from disk, so its address need not be reachable.
    pub storage: Option<Storage>,
}

impl Default for ArtifactOptions {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            largest_read: crate::kustomize::Limits::default().bytes_read,
            timeout: Duration::from_secs(120),
            source_controller_host: None,
            source_watcher_host: None,
            storage: None,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid artifact URL: {0}")]
    InvalidUrl(String),
    #[error("cannot verify the artifact: {0}")]
    InvalidDigest(#[from] InvalidDigest),
    #[error("cannot download artifact {url}: the server answered {status}")]
    Status { url: String, status: StatusCode },
    #[error("cannot download artifact {url}: {cause}")]
    Download { url: String, cause: String },
    #[error("cannot download artifact {url}: {cause}")]
    TooLarge { url: String, cause: LimitExceeded },
    #[error("artifact {url} is not in the storage")]
    NotStored { url: String },
    #[error("artifact {url} has digest {actual}, but its source promises {expected}")]
    DigestMismatch { url: String, expected: Digest, actual: Digest },
    #[error("cannot unpack artifact {url}: {cause}")]
    Unpack { url: String, cause: Arc<UnpackError> },
    #[error("cannot keep artifact {url} on the local disk: {cause}")]
    Disk { url: String, cause: Arc<io::Error> },
}

impl Error {
    /// The source names a file that its server does not have, as happens after that server restarts.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { status: StatusCode::NOT_FOUND, .. } | Self::NotStored { .. })
    }

    /// The same call may succeed in a moment. True for [`Self::is_not_found`] too.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status { status, .. } => {
                status.is_server_error() || matches!(status.as_u16(), 404 | 408 | 429)
            }
            Self::Download { .. } | Self::NotStored { .. } | Self::Disk { .. } => true,
            Self::Unpack { cause, .. } => matches!(**cause, UnpackError::Scratch(_)),
            // A file replaced under its URL mismatches only until the source's new digest triggers a run.
            Self::DigestMismatch { .. } => false,
            Self::InvalidUrl(_) | Self::InvalidDigest(_) | Self::TooLarge { .. } => false,
        }
    }

    fn disk(url: &str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Disk { url: url.to_owned(), cause: Arc::new(cause) }
    }
}

type Loaded = Result<Arc<ArtifactTree>, Error>;

enum Slot {
    Loading(Shared<BoxFuture<'static, Loaded>>),
    Loaded(Weak<ArtifactTree>),
}

/// The cache of unpacked artifacts. A tree stays in it for as long as some caller holds it.
///
/// A digest is no secret, so naming one does not earn its files: a tenant could otherwise read
/// another's artifact through a source of their own. Each URL has to deliver the bytes once. The
/// unpacked tree is then shared between all URLs that did.
#[derive(Clone)]
pub struct Artifacts(Arc<Inner>);

struct Inner {
    options: ArtifactOptions,
    clients: Clients,
    by_url: Mutex<HashMap<(String, Digest), Slot>>,
    /// The inner lock is held while unpacking.
    by_digest: Mutex<HashMap<Digest, Arc<Mutex<Weak<ArtifactTree>>>>>,
}

impl Artifacts {
    pub fn new(options: ArtifactOptions) -> Self {
        Self(Arc::new(Inner {
            options,
            clients: Clients::new(Redirects::Follow),
            by_url: Mutex::default(),
            by_digest: Mutex::default(),
        }))
    }

    /// Callers that ask at the same time share one attempt and its outcome. A failure is not
    /// remembered and not retried. Dropping the future does not disturb the other callers.
    pub async fn tree(&self, url: &str, digest: &str) -> Result<Arc<ArtifactTree>, Error> {
        let key = (url.to_owned(), digest.parse()?);
        let loading = {
            let mut slots = self.0.by_url.lock();
            if let Some(Slot::Loaded(tree)) = slots.get(&key)
                && let Some(tree) = tree.upgrade()
            {
                return Ok(tree);
            }
            if let Some(Slot::Loading(loading)) = slots.get(&key) {
                loading.clone()
            } else {
                slots.retain(|_, slot| !matches!(slot, Slot::Loaded(tree) if tree.strong_count() == 0));
                let loading = joined(tokio::spawn(self.0.clone().fill_slot(key.clone()))).boxed().shared();
                slots.insert(key, Slot::Loading(loading.clone()));
                loading
            }
        };
        loading.await
    }
}

impl Inner {
    async fn fill_slot(self: Arc<Self>, key: (String, Digest)) -> Loaded {
        let loaded = self.clone().load(&key.0, key.1.clone()).await;
        let tree = loaded.as_ref().map(Arc::downgrade).unwrap_or_default();
        self.by_url.lock().insert(key, Slot::Loaded(tree));
        loaded
    }

    async fn load(self: Arc<Self>, url: &str, digest: Digest) -> Loaded {
        if let Some(storage) = self.options.storage.clone()
            && let Some(path) = storage.path_of(url).map(str::to_owned)
        {
            let url = url.to_owned();
            return blocking(move || match storage.open(&path) {
                Ok(file) => self.verify_and_unpack(file, url, digest),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::NotStored { url }),
                Err(error) => Err(Error::disk(&url)(error)),
            })
            .await;
        }
        let target = download_url(url, &self.options)?;
        let url = http::public_url(&target).to_string();
        let file = self.download(target, &url).await?;
        blocking(move || self.verify_and_unpack(file, url, digest)).await
    }

    async fn download(&self, target: Url, url: &str) -> Result<File, Error> {
        let failed = |error| Error::Download { url: url.to_owned(), cause: http::describe(error) };
        let client = self.clients.shared(&target).await.map_err(failed)?;
        let response = client.get(target).timeout(self.options.timeout).send().await.map_err(failed)?;
        if response.status() != StatusCode::OK {
            return Err(Error::Status { url: url.to_owned(), status: response.status() });
        }
        let (limit, url) = (self.options.limits.bytes, url.to_owned());
        download::to_file(response, limit).await.map_err(|error| match error {
            DownloadError::Body(BodyError::TooLarge) => {
                Error::TooLarge { url, cause: LimitExceeded::Bytes(limit) }
            }
            DownloadError::Body(BodyError::Cut(cause)) => Error::Download { url, cause },
            DownloadError::Disk(cause) => Error::Disk { url, cause: cause.into() },
        })
    }

    fn verify_and_unpack(&self, mut file: File, url: String, expected: Digest) -> Loaded {
        let actual = expected.algorithm().digest(&file).map_err(Error::disk(&url))?;
        if actual != expected {
            return Err(Error::DigestMismatch { url, expected, actual });
        }
        let shared = self.shared_tree(actual);
        let mut shared = shared.lock();
        if let Some(tree) = shared.upgrade() {
            return Ok(tree);
        }
        file.rewind().map_err(Error::disk(&url))?;
        let tree =
            unpack(file, self.options.limits).map_err(|cause| Error::Unpack { url, cause: cause.into() })?;
        let tree = Arc::new(ArtifactTree { largest_read: self.options.largest_read, ..tree });
        *shared = Arc::downgrade(&tree);
        Ok(tree)
    }

    fn shared_tree(&self, digest: Digest) -> Arc<Mutex<Weak<ArtifactTree>>> {
        let mut trees = self.by_digest.lock();
        // An entry that only the map holds cannot be locked by anyone else.
        trees.retain(|_, tree| Arc::strong_count(tree) > 1 || tree.lock().strong_count() > 0);
        trees.entry(digest).or_default().clone()
    }
}

fn download_url(url: &str, options: &ArtifactOptions) -> Result<Url, Error> {
    let parse = |url: &str| Url::parse(url).map_err(|error| Error::InvalidUrl(error.to_string()));
    let parsed = parse(url)?;
    if !matches!(parsed.scheme(), "http" | "https") {
        return Err(Error::InvalidUrl("its scheme is neither http nor https".into()));
    }
    let host = if url.contains("//source-watcher") {
        &options.source_watcher_host
    } else {
        &options.source_controller_host
    };
    match host.as_deref() {
        None | Some("") => Ok(parsed),
        Some(host) => parse(&format!("{}://{host}{}", parsed.scheme(), &parsed[url::Position::BeforePath..])),
    }
}

#[cfg(test)]
mod tests;
