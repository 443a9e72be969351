//! From a spec to a verified layer.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use super::access::Secrets;
use super::spec::{Target, Wanted, media_type};
use crate::api::oci_repository::OciRepositorySpec;
use crate::controllers::sources::Failure;
use crate::source::Digest;
use crate::source::oci::{Layer, Oci, Reference, Registry, within};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

const PULL_FAILED: &str = "OCIArtifactPullFailed";
pub(super) const LAYER_FAILED: &str = "OCIArtifactLayerOperationFailed";

pub(super) struct Pulled {
    pub revision: String,
    /// Of the manifest.
    pub digest: Digest,
    pub annotations: BTreeMap<String, String>,
    pub layer: Layer,
}

pub(super) struct Pull<'a> {
    pub oci: &'a Oci,
    pub secrets: Secrets<'a>,
    pub spec: &'a OciRepositorySpec,
    pub target: Target,
}

impl Pull<'_> {
    /// `None` if the reference still leads to `known_revision`.
    pub async fn run(&self, known_revision: Option<String>) -> Result<Option<Pulled>, Failure> {
        let timeout = self.spec.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0);
        within(timeout, self.steps(known_revision)).await.map_err(self.failed(PULL_FAILED))?
    }

    async fn steps(&self, known_revision: Option<String>) -> Result<Option<Pulled>, Failure> {
        let access = self.secrets.access(self.spec, &self.target.repository).await?;
        let mut registry =
            self.oci.open(&self.target.repository, access).await.map_err(self.failed(PULL_FAILED))?;
        let reference = self.reference(&mut registry).await?;
        let digest = registry.resolve(&reference).await.map_err(self.failed(PULL_FAILED))?;
        let revision = match reference {
            Reference::Tag(tag) => format!("{tag}@{digest}"),
            Reference::Digest(_) => digest.to_string(),
        };
        if known_revision.as_ref() == Some(&revision) {
            return Ok(None);
        }
        self.verify(&mut registry, &digest).await.map_err(|cause| {
            Failure::verification(
                "VerificationError",
                format!("cannot verify revision '{revision}': {cause}"),
            )
        })?;
        let (_, manifest) = registry.image_manifest(&digest).await.map_err(self.failed(PULL_FAILED))?;
        let selected = manifest.layer(media_type(self.spec)).map_err(self.failed(LAYER_FAILED))?;
        let layer = registry.layer(selected).await.map_err(self.failed(LAYER_FAILED))?;
        Ok(Some(Pulled { revision, digest, annotations: manifest.annotations, layer }))
    }

    async fn reference(&self, registry: &mut Registry) -> Result<Reference, Failure> {
        const READ_FAILED: &str = "ReadOperationFailed";
        match &self.target.wanted {
            Wanted::Exactly(reference) => Ok(reference.clone()),
            Wanted::Highest(versions) => {
                let tag = versions.highest(&registry.tags().await.map_err(self.failed(READ_FAILED))?);
                let tag = tag.ok_or_else(|| format!("no tag matches semver '{}'", versions.range));
                tag.map(Reference::Tag).map_err(self.failed(READ_FAILED))
            }
        }
    }

    async fn verify(&self, registry: &mut Registry, digest: &Digest) -> Result<(), String> {
        let Some(secret) = &self.target.keys else { return Ok(()) };
        let keys = self.secrets.public_keys(secret).await?;
        registry.verify(digest, &keys).await.map_err(|cause| cause.to_string())
    }

    pub fn failed<E: Display>(&self, reason: &'static str) -> impl Fn(E) -> Failure {
        move |cause| Failure::fetch(reason, format!("cannot pull from '{}': {cause}", self.target.repository))
    }
}
