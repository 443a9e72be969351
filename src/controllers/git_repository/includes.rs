//! The artifacts of other GitRepositories that `spec.include` copies from.

use std::sync::Arc;

use crate::api::Artifact;
use crate::api::git_repository::{GitInclude, GitRepositoryStatus};
use crate::cluster::{Client, Followed, Key, Watch, Whole};
use crate::controllers::sources::{Failure, given};
use crate::source::{Artifacts, Include};

pub(super) const COPY_FAILURE: &str = "CopyFailure";

/// One for each include, in order.
pub(super) async fn published(
    client: &Client,
    siblings: &Arc<Watch<Whole>>,
    own: &Key,
    includes: &[GitInclude],
) -> Result<Vec<Artifact>, Failure> {
    let mut artifacts = Vec::new();
    for name in includes.iter().map(|include| &include.repository.name) {
        let failed = |reason, cause: &str| {
            Failure::include(reason, format!("cannot include GitRepository '{name}': {cause}"))
        };
        if *name == own.name {
            return Err(failed("NoArtifact", "it is this one").stalling());
        }
        let no_trigger = |_: Option<&Whole>, _: Option<&Whole>| {};
        let found = Followed::new(siblings, Key::new(&own.namespace, name), no_trigger).read(client).await;
        let found = found.map_err(|cause| failed("NotFound", &cause.to_string()))?;
        let status =
            found.ok_or_else(|| failed("NotFound", "it does not exist"))?.status::<GitRepositoryStatus>();
        let artifact = status.map_err(|cause| failed("NoArtifact", &cause.to_string()))?.artifact;
        artifacts.push(artifact.ok_or_else(|| failed("NoArtifact", "it has no artifact"))?);
    }
    Ok(artifacts)
}

pub(super) fn are_same(now: &[Artifact], before: &[Artifact]) -> bool {
    let identity = |artifact: &Artifact| (artifact.revision.clone(), artifact.digest.clone());
    now.iter().map(identity).eq(before.iter().map(identity))
}

pub(super) async fn load(
    artifacts: &Artifacts,
    includes: &[GitInclude],
    published: &[Artifact],
) -> Result<Vec<Include>, Failure> {
    let mut loaded = Vec::new();
    for (GitInclude { repository, from_path, to_path }, Artifact { url, digest, .. }) in
        includes.iter().zip(published)
    {
        let name = repository.name.clone();
        let tree = artifacts.tree(url, digest).await.map_err(|cause| {
            Failure::storage(COPY_FAILURE, format!("cannot include GitRepository '{name}': {cause}"))
        })?;
        let (from, to) =
            (given(from_path).unwrap_or_default().into(), given(to_path).unwrap_or(&name).into());
        loaded.push(Include { name, tree, from, to });
    }
    Ok(loaded)
}
