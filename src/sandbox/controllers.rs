//! The controllers of `lockstep run`, in the sandbox's own process.

use tokio_util::sync::CancellationToken;
use url::Url;

use super::{ControlPlane, Error, ROOT};
use crate::api::git_repository::GitRepository;
use crate::cluster::{Cluster, Key};
use crate::controllers::git_repository::GitRepositories;
use crate::controllers::sources::{Shelf, SourceController};
use crate::controllers::{self, Name};
use crate::manager::{self, Controller, Manager, Next, Pass, Settings};

pub async fn manager(
    plane: &ControlPlane,
    events_url: Url,
    has_stand_in: bool,
    stop: CancellationToken,
) -> Result<Manager, Error> {
    let client = crate::cluster::connect(plane.controller_config().await?)?;
    let options = manager::Options { events_url: Some(events_url), ..Default::default() };
    let mut manager = Manager::new(Cluster::new(client), options, stop);
    let mut options = controllers::Options::default();
    options.storage.storage_addr = "127.0.0.1:0".into();
    options.storage.storage_path = Some(plane.folder().join("git-artifacts"));
    options.controllers = vec![Name::Kustomization];
    if has_stand_in {
        let client = manager.cluster().client.clone();
        let shelf = Shelf::open(&options.storage, options.limits.of_artifacts()).await;
        let new = |shelf: Shelf| shelf.controller(GitRepositories::new(client, shelf.clone()));
        manager.register(shelf.map(new).map(ExceptStandIn));
    } else {
        options.controllers.push(Name::GitRepository);
    }
    controllers::register(&mut manager, options).await;
    Ok(manager)
}

/// Serves the GitRepositories that a folder declares, and leaves alone the one that is the folder.
struct ExceptStandIn(SourceController<GitRepositories>);

impl Controller for ExceptStandIn {
    type Resource = GitRepository;
    type Memory = <SourceController<GitRepositories> as Controller>::Memory;

    fn settings(&self) -> Settings {
        self.0.settings()
    }

    async fn reconcile(
        &self,
        pass: &mut Pass<GitRepository>,
        memory: &mut Self::Memory,
    ) -> Result<Next, manager::Error> {
        if *pass.key() == Key::new(ROOT, ROOT) {
            Ok(Next::Done)
        } else {
            self.0.reconcile(pass, memory).await
        }
    }

    async fn finalize(
        &self,
        pass: &mut Pass<GitRepository>,
        memory: &mut Self::Memory,
    ) -> Result<Next, manager::Error> {
        self.0.finalize(pass, memory).await
    }
}
