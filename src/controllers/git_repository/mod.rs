//! The GitRepository controller: publishes a commit's files as an artifact, in source-controller's place.

mod includes;
mod login;
mod spec;
mod verify;

use std::time::Duration;

use super::sources::{CommonSpec, CommonStatus, Failure, Shelf, Source, Stored};
use crate::api::Artifact;
use crate::api::conditions::Conditions;
use crate::api::git_repository::{GitRepository, GitRepositorySpec, GitRepositoryStatus};
use crate::cluster::{Client, Key};
use crate::manager::{Managed, Pass};
use crate::source::git::{self, Git, Kept, Reference, Request, Snapshot};
use crate::source::{ArtifactOptions, Artifacts, Layout, LayoutError, blocking};
use login::CloudIdentity;
pub use login::Clouds;

const SUBJECT_CHARACTERS: usize = 50;

pub struct GitRepositories {
    client: Client,
    git: Git,
    shelf: Shelf,
    /// For includes, which another shard may have stored.
    artifacts: Artifacts,
    clouds: Clouds,
}

#[derive(Default)]
pub struct Memory {
    kept: Kept,
    identity: Option<CloudIdentity>,
}

impl Managed for GitRepository {
    fn conditions(status: &mut GitRepositoryStatus) -> Option<&mut Conditions> {
        Some(&mut status.conditions)
    }
}

impl Source for GitRepositories {
    type Resource = GitRepository;
    type Memory = Memory;

    const NAME: &str = "gitrepository";
    const REVISION_NOUN: &str = "revision";

    fn common_spec(spec: &GitRepositorySpec) -> CommonSpec {
        CommonSpec { interval: spec.interval.0, suspend: spec.suspend, verifies: spec.verify.is_some() }
    }

    fn common_status(status: &mut GitRepositoryStatus) -> CommonStatus<'_> {
        let GitRepositoryStatus {
            observed_generation, conditions, last_handled_reconcile_at, artifact, ..
        } = status;
        CommonStatus { observed_generation, conditions, last_handled_reconcile_at, artifact }
    }

    async fn refresh(
        &self,
        pass: &mut Pass<GitRepository>,
        known_revision: Option<String>,
        memory: &mut Memory,
    ) -> Result<Option<Stored>, Failure> {
        let (spec, key, siblings) = (pass.spec.clone(), pass.key().clone(), pass.siblings().clone());
        let (remote, reference) = spec::target(&spec)?;
        let remote = self.log_in(remote, &key.namespace, &spec, &mut memory.identity).await?;
        let included = includes::published(&self.client, &siblings, &key, &spec.include).await?;
        let request = Request {
            remote,
            reference,
            // Flux fetches none in a sparse checkout, and other files would apply other objects.
            submodules: spec.recurse_submodules && spec.sparse_checkout.is_empty(),
            known_revision: known_revision
                .filter(|_| includes::are_same(&included, &pass.status.included_artifacts)),
            timeout: timeout_of(&spec),
            kept: memory.kept.clone(),
        };
        let Some(snapshot) = self.fetch(request, pass.status.artifact.is_some()).await? else {
            return Ok(None);
        };
        let (snapshot, verified) = verify::check(&self.client, &key.namespace, &spec, snapshot).await?;
        let announcement = format!("stored artifact for commit '{}'", shorten(&snapshot.subject));
        let artifact = self.store(snapshot, &key, &spec, &included).await?;
        observe(&mut pass.status, &spec, included);
        Ok(Some(Stored { artifact, announcement, verified }))
    }
}

impl GitRepositories {
    pub fn new(client: Client, shelf: Shelf, clouds: Clouds) -> Self {
        let (limits, storage) = (shelf.limits(), Some(shelf.storage().clone()));
        let artifacts = Artifacts::new(ArtifactOptions { limits, storage, ..ArtifactOptions::default() });
        Self { client, git: Git::new(limits), shelf, artifacts, clouds }
    }

    async fn fetch(&self, request: Request, has_artifact: bool) -> Result<Option<Snapshot>, Failure> {
        let reference = request.reference.clone();
        self.git.fetch(request).await.map_err(|cause| match cause {
            git::Error::Empty if matches!(reference, Reference::Branch(_)) && !has_artifact => {
                Failure::fetch("EmptyGitRepository", "the Git repository is empty")
            }
            git::Error::Unusable(_) | git::Error::GitHubApp(_) => {
                Failure::authentication(format!("cannot use the credentials: {cause}"))
            }
            cause => Failure::fetch("GitOperationFailed", format!("cannot fetch {reference}: {cause}")),
        })
    }

    async fn store(
        &self,
        mut snapshot: Snapshot,
        key: &Key,
        spec: &GitRepositorySpec,
        included: &[Artifact],
    ) -> Result<Artifact, Failure> {
        let includes = includes::load(&self.artifacts, &spec.include, included).await?;
        let layout = Layout { prefixes: spec.sparse_checkout.clone(), includes };
        let arranged = blocking(move || snapshot.arrange(layout).map(|()| snapshot)).await;
        let snapshot = arranged.map_err(|cause| match cause {
            LayoutError::Copy { .. } => Failure::storage(includes::COPY_FAILURE, cause),
            LayoutError::NoSuchPath(_) | LayoutError::Unreadable(_) => {
                Failure::fetch("GitOperationFailed", cause)
            }
        })?;
        let path = format!("{}/{}.tar.gz", Shelf::folder::<Self>(key), snapshot.commit);
        let (options, timeout) = (self.shelf.pack_options(spec.ignore.clone()), timeout_of(spec));
        self.shelf
            .store(path, snapshot.revision.clone(), move |out| snapshot.pack(&options, timeout, out))
            .await
    }
}

fn timeout_of(spec: &GitRepositorySpec) -> Duration {
    spec.timeout.map_or(git::DEFAULT_TIMEOUT, |timeout| timeout.0)
}

/// Records what the artifact was made with. source-controller reads it when it takes over.
fn observe(status: &mut GitRepositoryStatus, spec: &GitRepositorySpec, included: Vec<Artifact>) {
    status.included_artifacts = included;
    status.observed_ignore = spec.ignore.clone();
    status.observed_recurse_submodules = spec.recurse_submodules;
    status.observed_include = spec.include.clone();
    status.observed_sparse_checkout = spec.sparse_checkout.clone();
    status.source_verification_mode = spec.verify.as_ref().map(|verify| verify::name_of(verify.mode).into());
}

fn shorten(subject: &str) -> String {
    match subject.char_indices().nth(SUBJECT_CHARACTERS) {
        Some((end, _)) => format!("{}...", &subject[..end]),
        None => subject.to_owned(),
    }
}
