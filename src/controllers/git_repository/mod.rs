//! The GitRepository controller: publishes a commit's files as an artifact, in source-controller's place.

mod spec;

use super::sources::{CommonSpec, CommonStatus, Failure, Shelf, Source, Stored, secrets};
use crate::api::conditions::Conditions;
use crate::api::git_repository::{GitRepository, GitRepositorySpec, GitRepositoryStatus};
use crate::cluster::Client;
use crate::credentials::Entries;
use crate::manager::{Managed, Pass};
use crate::source::git::{self, Git, Reference, Remote, Request};

const SUBJECT_CHARACTERS: usize = 50;

pub struct GitRepositories {
    client: Client,
    git: Git,
    shelf: Shelf,
}

impl Managed for GitRepository {
    fn conditions(status: &mut GitRepositoryStatus) -> Option<&mut Conditions> {
        Some(&mut status.conditions)
    }
}

impl Source for GitRepositories {
    type Resource = GitRepository;
    type Memory = ();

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
        _: &mut (),
    ) -> Result<Option<Stored>, Failure> {
        let (spec, key) = (pass.spec.clone(), pass.key().clone());
        let (remote, reference) = spec::target(&spec)?;
        let remote = self.authenticate(remote, &key.namespace, &spec).await?;
        let timeout = spec.timeout.map_or(git::DEFAULT_TIMEOUT, |timeout| timeout.0);
        let request = Request { remote, reference: reference.clone(), known_revision, timeout };
        let is_first = matches!(reference, Reference::Branch(_)) && pass.status.artifact.is_none();
        let fetched = self.git.fetch(request).await.map_err(|cause| match cause {
            git::Error::Empty if is_first => {
                Failure::fetch("EmptyGitRepository", "the Git repository is empty")
            }
            cause => Failure::fetch("GitOperationFailed", format!("cannot fetch {reference}: {cause}")),
        });
        let Some(snapshot) = fetched? else { return Ok(None) };
        let announcement = format!("stored artifact for commit '{}'", shorten(&snapshot.subject));
        let path = format!("{}/{}.tar.gz", Shelf::folder::<Self>(&key), snapshot.commit);
        let (revision, options) = (snapshot.revision.clone(), self.shelf.pack_options(spec.ignore.clone()));
        let artifact =
            self.shelf.store(path, revision, move |out| snapshot.pack(&options, timeout, out)).await?;
        pass.status.observed_ignore = spec.ignore.clone();
        Ok(Some(Stored { artifact, announcement, verified: None }))
    }
}

impl GitRepositories {
    pub fn new(client: Client, shelf: Shelf) -> Self {
        Self { client, git: Git::new(shelf.limits()), shelf }
    }

    async fn authenticate(
        &self,
        remote: Remote,
        namespace: &str,
        spec: &GitRepositorySpec,
    ) -> Result<Remote, Failure> {
        let (origin, data) = match &spec.secret_ref {
            Some(secret) => (
                format!("Secret '{namespace}/{}'", secret.name),
                secrets::read(&self.client, namespace, &secret.name).await?,
            ),
            None => ("spec.url".to_owned(), Entries::new()),
        };
        if data.get("githubAppID").is_some_and(|id| !id.is_empty()) {
            let message = format!("{origin} has key githubAppID, but GitHub Apps are not supported");
            return Err(Failure::fetch("InvalidProviderConfiguration", message));
        }
        let data = data.into_iter().map(|(key, value)| (key, value.to_vec())).collect();
        remote.authenticated(&data).map_err(|cause| {
            Failure::authentication(format!("cannot use the credentials of {origin}: {cause}"))
        })
    }
}

fn shorten(subject: &str) -> String {
    match subject.char_indices().nth(SUBJECT_CHARACTERS) {
        Some((end, _)) => format!("{}...", &subject[..end]),
        None => subject.to_owned(),
    }
}
