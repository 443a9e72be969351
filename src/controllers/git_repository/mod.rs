//! The GitRepository controller: publishes a commit's files as an artifact, in source-controller's place.

mod args;
mod failure;
mod spec;
mod status;

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

pub use args::StorageArgs;

use crate::api::conditions::Conditions;
use crate::api::git_repository::{GitRepository, GitRepositorySpec, GitRepositoryStatus};
use crate::api::names::{FINALIZER, REQUESTED_AT};
use crate::api::{Artifact, Time};
use crate::cluster::{Client, Key, Kind};
use crate::manager::{Backoff, Controller, Error, Event, Managed, Next, Pass, STALL_LOG, Settings, Upstream};
use crate::source::git::{self, Git, Reference, Remote, Request, Snapshot};
use crate::source::{self, Algorithm, Digest, Limits, PackOptions, Storage, blocking};
use failure::Failure;
use status::Stored;

const RETRIES: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(5 * 60) };

/// A pass mostly waits for its server, and a few silent servers must not hold up all other repositories.
const WORKERS: usize = 16;

pub struct GitRepositories {
    client: Client,
    git: Git,
    storage: Storage,
    limits: Limits,
    algorithm: Algorithm,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Managed for GitRepository {
    fn conditions(status: &mut GitRepositoryStatus) -> Option<&mut Conditions> {
        Some(&mut status.conditions)
    }
}

impl Controller for GitRepositories {
    type Resource = GitRepository;
    /// Failed passes in a row.
    type Memory = u32;

    const UPSTREAM: Upstream = Upstream::Flux;

    fn settings(&self) -> Settings {
        Settings {
            name: "gitrepository",
            component: "source-controller",
            field_manager: "source-controller",
            finalizer: Some(FINALIZER),
            claim: None,
            trigger_annotations: &[REQUESTED_AT],
            workers: WORKERS,
        }
    }

    async fn reconcile(&self, pass: &mut Pass<GitRepository>, failures: &mut u32) -> Result<Next, Error> {
        let next = if pass.spec.suspend {
            pass.status.observed_generation = Some(pass.metadata().generation);
            Next::WhenWoken
        } else {
            self.refresh(pass, failures).await?
        };
        // Only now, since whoever asked takes this to mean that the result is in.
        if let Some(request) = pass.annotation(REQUESTED_AT) {
            pass.status.last_handled_reconcile_at = Some(request.to_owned());
        }
        Ok(next)
    }

    async fn finalize(&self, pass: &mut Pass<GitRepository>, _: &mut u32) -> Result<Next, Error> {
        let (storage, folder) = (self.storage.clone(), folder_of(pass.key()));
        let removed = blocking(move || storage.remove_folder(&folder)).await;
        removed
            .map_err(|error| Error::Failed(format!("cannot remove the stored artifacts: {error}").into()))?;
        Ok(Next::Done)
    }
}

impl GitRepositories {
    /// Opens the storage and serves it for as long as the controller lives.
    pub async fn start(client: Client, args: &StorageArgs, limits: Limits) -> io::Result<Self> {
        let (storage, listener) = args.open().await?;
        let _server = AbortOnDropHandle::new(tokio::spawn(source::serve(storage.clone(), listener)));
        Ok(Self {
            client,
            git: Git::new(limits),
            storage,
            limits,
            algorithm: args.artifact_digest_algo,
            _server,
        })
    }

    /// For consumers in this process.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    async fn refresh(&self, pass: &mut Pass<GitRepository>, failures: &mut u32) -> Result<Next, Error> {
        let before = pass.status.clone();
        if !self.tend_storage(folder_of(pass.key()), &mut pass.status).await {
            let stamp = pass.stamp();
            status::mark_building(&mut pass.status, stamp);
            pass.save().await?;
        }
        let known_revision = status::known_revision(&pass.status, pass.metadata().generation);
        let outcome = self.fetch_and_store(pass.key(), &pass.spec, &pass.status, known_revision).await;
        let (stamp, interval) = (pass.stamp(), pass.timer(pass.spec.interval.0));
        match outcome {
            Ok(stored) => {
                *failures = 0;
                status::mark_succeeded(&mut pass.status, &pass.spec, stored.as_ref(), stamp);
                if let Some(event) = status::success_event(&before, &pass.status, stored.as_ref()) {
                    tracing::info!("{}", event.message);
                    pass.emit(event);
                }
                Ok(Next::earliest([interval]))
            }
            Err(failure) => {
                status::mark_failed(&mut pass.status, &failure, stamp);
                pass.emit(Event::error(failure.reason(), failure.to_string()));
                if failure.stalls() {
                    tracing::error!(error = %failure, "{STALL_LOG}");
                    return Ok(Next::WhenWoken);
                }
                tracing::error!(error = %failure, "Reconciliation failed, and will be tried again");
                let retry = Instant::now() + RETRIES.after(*failures);
                *failures = failures.saturating_add(1);
                Ok(Next::earliest([interval, Some(retry)]))
            }
        }
    }

    /// Whether the published artifact is there and intact. If so, brings its URL up to date and removes
    /// outdated ones. Doing that a pass late gives consumers time to finish with them.
    async fn tend_storage(&self, folder: String, status: &mut GitRepositoryStatus) -> bool {
        // A status copied from another object, as by a restore, must not lead into that one's folder.
        let is_own = |path: &str| path.rsplit_once('/').is_some_and(|(parent, _)| parent == folder);
        let Some(artifact) = status.artifact.as_mut().filter(|artifact| is_own(&artifact.path)) else {
            return false;
        };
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

    async fn fetch_and_store(
        &self,
        key: &Key,
        spec: &GitRepositorySpec,
        status: &GitRepositoryStatus,
        known_revision: Option<String>,
    ) -> Result<Option<Stored>, Failure> {
        let (remote, reference) = spec::target(spec)?;
        let remote = self.authenticate(remote, &key.namespace, spec).await?;
        let timeout = spec.timeout.map_or(git::DEFAULT_TIMEOUT, |timeout| timeout.0);
        let request = Request { remote, reference: reference.clone(), known_revision, timeout };
        let snapshot = match self.git.fetch(request).await {
            Ok(Some(snapshot)) => snapshot,
            Ok(None) => return Ok(None),
            Err(git::Error::Empty)
                if matches!(reference, Reference::Branch(_)) && status.artifact.is_none() =>
            {
                return Err(Failure::EmptyRepository);
            }
            Err(cause) => return Err(Failure::Fetch { reference, cause }),
        };
        let options =
            PackOptions { ignore: spec.ignore.clone(), limits: self.limits, algorithm: self.algorithm };
        let (storage, folder) = (self.storage.clone(), folder_of(key));
        blocking(move || store(&storage, &folder, snapshot, &options, timeout)).await.map(Some)
    }

    async fn authenticate(
        &self,
        remote: Remote,
        namespace: &str,
        spec: &GitRepositorySpec,
    ) -> Result<Remote, Failure> {
        let (origin, data) = match &spec.secret_ref {
            Some(secret) => {
                (format!("Secret '{namespace}/{}'", secret.name), self.secret(namespace, &secret.name).await?)
            }
            None => ("spec.url".to_owned(), BTreeMap::new()),
        };
        remote.authenticated(&data).map_err(|cause| Failure::Credentials { origin, cause })
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<BTreeMap<String, Vec<u8>>, Failure> {
        let secret = format!("{namespace}/{name}");
        let data = match self
            .client
            .get::<Secret>(&Kind::namespaced::<Secret>(), &Key::new(namespace, name))
            .await
        {
            Ok(Some(found)) => found.data.unwrap_or_default(),
            Ok(None) => return Err(Failure::SecretMissing(secret)),
            Err(cause) => return Err(Failure::SecretUnreadable { secret, cause }),
        };
        if data.get("githubAppID").is_some_and(|id| !id.0.is_empty()) {
            return Err(Failure::GitHubApp(secret));
        }
        Ok(data.into_iter().map(|(key, value)| (key, value.0)).collect())
    }
}

fn folder_of(key: &Key) -> String {
    format!("gitrepository/{}/{}", key.namespace, key.name)
}

fn store(
    storage: &Storage,
    folder: &str,
    snapshot: Snapshot,
    options: &PackOptions,
    timeout: Duration,
) -> Result<Stored, Failure> {
    let (path, revision) = (format!("{folder}/{}.tar.gz", snapshot.commit), snapshot.revision.clone());
    let packed = match storage.store(&path, |file| snapshot.pack(options, timeout, file)) {
        Ok(packed) => packed,
        Err(cause) => return Err(Failure::Store { revision, cause }),
    };
    let artifact = Artifact {
        url: storage.url(&path),
        revision,
        digest: packed.digest.to_string(),
        path,
        last_update_time: Time::now(),
        size: packed.size.try_into().ok(),
        metadata: BTreeMap::new(),
    };
    Ok(Stored { artifact, subject: snapshot.subject })
}
