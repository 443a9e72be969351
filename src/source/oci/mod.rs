//! Pulls from OCI registries.
//!
//! The few requests are made here, since the `oci-client` crate reads manifests, tag lists and tokens
//! without a bound, and shows no client certificate.

mod challenge;
mod cosign;
mod error;
mod key;
mod layer;
mod login;
mod manifest;
mod name;
mod registry;
mod session;

use std::sync::Arc;
use std::time::Duration;

pub use cosign::Unverified;
pub use error::Error;
pub use key::{InvalidKey, PublicKey};
pub use layer::Layer;
pub use login::{InvalidPullSecret, Keychain, Login};
pub use manifest::{Descriptor, Manifest};
pub use name::{Image, InvalidName, Reference, Repository, Tag};
pub use registry::Registry;

use super::http::{Clients, Redirects, Route};
use super::{ArtifactTree, Digest, Limits, blocking, layers};
use session::Session;

/// Each holds a file open. Container runtimes take no more either.
const MOST_LAYERS: usize = 128;

#[derive(Clone, Default)]
pub struct Access {
    pub login: Option<Login>,
    pub route: Route,
    /// Whether to use plain HTTP if HTTPS fails. On this machine that is always allowed.
    pub allows_http: bool,
}

pub struct Pulled {
    /// Of the image's manifest, and not of an index that led to it.
    pub digest: Digest,
    pub tree: ArtifactTree,
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Oci {
    clients: Arc<Clients>,
    limits: Limits,
}

impl Oci {
    pub fn new(limits: Limits) -> Self {
        Self { clients: Clients::new(Redirects::Return).into(), limits }
    }

    /// Neither this nor the registry's methods have a deadline: put [`within`] around them.
    pub async fn open(&self, repository: &Repository, access: Access) -> Result<Registry, Error> {
        let session = Session::open(self.clients.clone(), repository, access).await?;
        Ok(Registry { session, limits: self.limits })
    }

    /// The files of all layers, merged, with no ignore rules. `None` if the image is still `known`.
    pub async fn pull_image(
        &self,
        image: &Image,
        access: Access,
        known: Option<&Digest>,
        timeout: Duration,
    ) -> Result<Option<Pulled>, Error> {
        let Some((digest, files)) = within(timeout, self.download(image, access, known)).await?? else {
            return Ok(None);
        };
        let limits = self.limits;
        Ok(Some(Pulled { digest, tree: blocking(move || layers::flatten(files, limits)).await? }))
    }

    async fn download(
        &self,
        image: &Image,
        access: Access,
        known: Option<&Digest>,
    ) -> Result<Option<(Digest, Vec<std::fs::File>)>, Error> {
        let mut registry = self.open(&image.repository, access).await?;
        let digest = registry.resolve(&image.reference).await?;
        if known == Some(&digest) {
            return Ok(None);
        }
        let (digest, manifest) = registry.image_manifest(&digest).await?;
        if known == Some(&digest) {
            return Ok(None);
        }
        match manifest.layers.len() {
            0 => return Err(Error::NoLayers),
            1..=MOST_LAYERS => {}
            _ => return Err(Error::Malformed(format!("image: it has more than {MOST_LAYERS} layers"))),
        }
        self.limits
            .check_bytes(manifest.layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add))?;
        let mut files = Vec::new();
        for layer in &manifest.layers {
            files.push(registry.layer(layer).await?.0);
        }
        Ok(Some((digest, files)))
    }
}

pub async fn within<T>(timeout: Duration, work: impl Future<Output = T>) -> Result<T, Error> {
    tokio::time::timeout(timeout, work).await.map_err(|_| Error::Timeout(timeout))
}
