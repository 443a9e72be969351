//! The OCIRepository controller: publishes one layer as an artifact, in source-controller's place.

mod access;
mod pull;
mod spec;

use super::sources::{CommonSpec, CommonStatus, Failure, Shelf, Source, Stored};
use crate::api::Artifact;
use crate::api::conditions::Conditions;
use crate::api::names::ORIGIN_REVISION;
use crate::api::oci_repository::{LayerOperation, OciRepository, OciRepositorySpec, OciRepositoryStatus};
use crate::cluster::{Client, Key};
use crate::manager::{Managed, Pass};
use crate::source::blocking;
use crate::source::oci::{self, Oci};
use access::Secrets;
use pull::{LAYER_FAILED, Pull, Pulled};
use spec::Target;

const ORIGIN_SOURCE: &str = "org.opencontainers.image.source";

pub struct OciRepositories {
    client: Client,
    oci: Oci,
    shelf: Shelf,
}

impl Managed for OciRepository {
    fn conditions(status: &mut OciRepositoryStatus) -> Option<&mut Conditions> {
        Some(&mut status.conditions)
    }
}

impl Source for OciRepositories {
    type Resource = OciRepository;
    type Memory = ();

    const NAME: &str = "ocirepository";
    const REVISION_NOUN: &str = "digest";

    fn common_spec(spec: &OciRepositorySpec) -> CommonSpec {
        CommonSpec { interval: spec.interval.0, suspend: spec.suspend, verifies: spec.verify.is_some() }
    }

    fn common_status(status: &mut OciRepositoryStatus) -> CommonStatus<'_> {
        let OciRepositoryStatus {
            observed_generation, conditions, last_handled_reconcile_at, artifact, ..
        } = status;
        CommonStatus { observed_generation, conditions, last_handled_reconcile_at, artifact }
    }

    async fn refresh(
        &self,
        pass: &mut Pass<OciRepository>,
        known_revision: Option<String>,
        (): &mut (),
    ) -> Result<Option<Stored>, Failure> {
        let (spec, key) = (pass.spec.clone(), pass.key().clone());
        pass.status.url.take_if(|_| pass.status.artifact.is_none());
        let secrets = Secrets { client: &self.client, namespace: &key.namespace };
        let pull = Pull { oci: &self.oci, secrets, spec: &spec, target: Target::of(&spec)? };
        let stored = match pull.run(known_revision).await? {
            Some(pulled) => Some(self.store(&pull, &key, pulled).await?),
            None => None,
        };
        if let Some(current) = stored.as_ref().map(|new| &new.artifact).or(pass.status.artifact.as_ref()) {
            pass.status.url = self.mark_latest(current.path.clone()).await;
        }
        pass.status.observed_ignore = spec.ignore.clone();
        pass.status.observed_layer_selector = spec.layer_selector.clone();
        Ok(stored)
    }
}

impl OciRepositories {
    pub fn new(client: Client, shelf: Shelf) -> Self {
        Self { client, oci: Oci::new(shelf.limits()), shelf }
    }

    async fn store(&self, pull: &Pull<'_>, key: &Key, pulled: Pulled) -> Result<Stored, Failure> {
        let Pulled { revision, digest, annotations, layer } = pulled;
        let path = format!("{}/{digest}.tar.gz", Shelf::folder::<Self>(key));
        let (options, limits) = (self.shelf.pack_options(pull.spec.ignore.clone()), self.shelf.limits());
        let verified =
            pull.target.keys.as_ref().map(|_| format!("verified signature of revision {revision}"));
        let artifact = match pull.spec.layer_selector.as_ref().and_then(|it| it.operation).unwrap_or_default()
        {
            LayerOperation::Copy => {
                self.shelf.store(path, revision, move |out| layer.copy(options.algorithm, out)).await?
            }
            LayerOperation::Extract => {
                let tree = blocking(move || layer.unpack(limits)).await;
                let tree = tree.map_err(oci::Error::from).map_err(pull.failed(LAYER_FAILED))?;
                self.shelf.store(path, revision, move |out| tree.pack(&options, out)).await?
            }
        };
        let artifact = Artifact { metadata: annotations, ..artifact };
        Ok(Stored { announcement: announcement(&artifact, &pull.spec.url), artifact, verified })
    }

    /// The URL of the latest artifact. No controller reads it, so it is not worth failing for.
    async fn mark_latest(&self, path: String) -> Option<String> {
        let storage = self.shelf.storage().clone();
        let url = blocking(move || storage.mark_latest(&path).map(|latest| storage.url(&latest))).await;
        url.inspect_err(|error| tracing::warn!(%error, "Cannot link to the latest artifact")).ok()
    }
}

fn announcement(Artifact { revision, metadata, .. }: &Artifact, url: &str) -> String {
    let origin = metadata.get(ORIGIN_SOURCE).zip(metadata.get(ORIGIN_REVISION));
    let origin =
        origin.map(|(source, revision)| format!(", origin source '{source}', origin revision '{revision}'"));
    format!("stored artifact with revision '{revision}' from '{url}'{}", origin.unwrap_or_default())
}
