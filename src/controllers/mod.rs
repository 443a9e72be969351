//! A folder per kind: each turns its spec into calls of the layers below, and the results into
//! status. This file is the one place where they are registered.

pub mod arm;
mod config_sync;
pub mod git_repository;
mod helm_warning;
pub mod kustomization;
pub mod oci_repository;
pub mod push;
pub mod resource_group;
pub mod rsync;
pub mod rsync_finalizer;
pub mod sources;

use std::convert::Infallible;

use clap::Parser;

use crate::manager::Manager;
use crate::render::Renderer;
use crate::source::{ArtifactOptions, Artifacts};
use crate::{kustomize, manifest, source};
use git_repository::{Clouds, GitRepositories};
use kustomization::{Gate, Kustomizations};
use oci_repository::OciRepositories;
use resource_group::ResourceGroups;
use rsync_finalizer::Syncers;
use sources::{Shelf, StorageArgs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Name {
    Kustomization,
    ResourceGroup,
    RsyncFinalizer,
    Rsync,
    GitRepository,
    OciRepository,
    Arm,
}

/// The flags of `lockstep run` that concern the controllers.
#[derive(Clone, Debug, Parser)]
#[group(id = "controller-options")]
#[command(about = None, long_about = None, args_override_self = true)]
pub struct Options {
    /// The controllers to run. Leave git-repository and oci-repository out where Flux's source-controller runs
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        action = clap::ArgAction::Set,
        default_value = "kustomization,resource-group,rsync-finalizer"
    )]
    pub controllers: Vec<Name>,
    #[command(flatten, next_help_heading = "Kustomizations")]
    pub kustomization: kustomization::Options,
    #[command(flatten, next_help_heading = "ResourceGroups")]
    pub resource_group: resource_group::Options,
    #[command(flatten, next_help_heading = "RootSyncs and RepoSyncs")]
    pub rsync: rsync::Options,
    #[command(flatten, next_help_heading = "Limits")]
    pub limits: Limits,
    #[command(flatten, next_help_heading = "Artifact storage")]
    pub storage: StorageArgs,
    #[command(flatten, next_help_heading = "Push to deploy")]
    pub push: push::Options,
    #[command(flatten, next_help_heading = "Webhooks")]
    pub webhooks: crate::manager::webhooks::Options,
}

impl Default for Options {
    fn default() -> Self {
        Self::parse_from(["lockstep"])
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Limits {
    /// The size of an unpacked artifact
    #[arg(long, value_name = "BYTES", default_value_t = source::Limits::default().bytes)]
    max_artifact_bytes: u64,
    /// The files in an artifact
    #[arg(long, value_name = "COUNT", default_value_t = source::Limits::default().files)]
    max_artifact_files: u64,
    /// What one build may read
    #[arg(long, value_name = "BYTES", default_value_t = kustomize::Limits::default().bytes_read)]
    max_build_bytes: u64,
    /// The objects in one build
    #[arg(long, value_name = "COUNT", default_value_t = kustomize::Limits::default().objects)]
    max_build_objects: usize,
    /// Levels of YAML nesting. It can only be lowered: the stack is sized for the default
    #[arg(long, value_name = "LEVELS", default_value_t = manifest::yaml::Limits::default().nesting, value_parser = nesting())]
    max_yaml_nesting: usize,
    /// How many times its size a YAML document may become through aliases
    #[arg(long, value_name = "FACTOR", default_value_t = manifest::yaml::Limits::default().alias_expansion)]
    max_yaml_alias_expansion: usize,
}

fn nesting() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=manifest::yaml::Limits::default().nesting as u64).into()
}

impl Limits {
    pub fn of_artifacts(self) -> source::Limits {
        source::Limits { bytes: self.max_artifact_bytes, files: self.max_artifact_files }
    }

    pub fn of_builds(self) -> kustomize::Limits {
        let yaml = manifest::yaml::Limits {
            nesting: self.max_yaml_nesting,
            alias_expansion: self.max_yaml_alias_expansion,
        };
        kustomize::Limits { yaml, bytes_read: self.max_build_bytes, objects: self.max_build_objects }
    }
}

pub async fn register(manager: &mut Manager, options: Options) {
    let (cluster, limits) = (manager.cluster().clone(), options.limits);
    let mut storage = None;
    let needs_shelf = [Name::GitRepository, Name::OciRepository];
    if needs_shelf.iter().any(|name| options.controllers.contains(name)) {
        let shelf = Shelf::open(&options.storage, limits.of_artifacts()).await;
        storage = shelf.as_ref().ok().map(|shelf| shelf.storage().clone());
        if options.controllers.contains(&Name::GitRepository) {
            let clouds = Clouds {
                context: kustomization::credentials_context(&cluster.client, &options.kustomization),
                allows_service_accounts: options.kustomization.is_on(Gate::ObjectLevelWorkloadIdentity),
                default_service_account: options.kustomization.default_service_account.clone(),
            };
            let new = |shelf: Shelf| {
                shelf.controller(GitRepositories::new(cluster.client.clone(), shelf.clone(), clouds))
            };
            manager.register(shelf.clone().map(new));
        }
        if options.controllers.contains(&Name::OciRepository) {
            let new =
                |shelf: Shelf| shelf.controller(OciRepositories::new(cluster.client.clone(), shelf.clone()));
            manager.register(shelf.map(new));
        }
        manager.add_task("Helm warning", Ok::<_, Infallible>(helm_warning::run(cluster.clone())));
    }
    if let Some((address, secret_file)) = options.push.push_addr.zip(options.push.push_secret_file) {
        let wakes_rsyncs = options.controllers.contains(&Name::Rsync);
        manager.add_task("push endpoint", push::start(&cluster, &address, secret_file, wakes_rsyncs).await);
    }
    if options.controllers.contains(&Name::ResourceGroup) {
        let is_confined = options.kustomization.no_cross_namespace_refs;
        let controller = ResourceGroups::new(cluster.clone(), options.resource_group, is_confined);
        manager.register(Ok::<_, Infallible>(controller));
    }
    if options.controllers.contains(&Name::Arm) {
        arm::register(manager, &options.webhooks).await;
    }
    let no_remote_bases = options.kustomization.no_remote_bases;
    let renderer = std::cell::LazyCell::new(|| {
        let remote_bases = (!no_remote_bases).then(|| source::RemoteBases::new(limits.of_artifacts()));
        Renderer::new(limits.of_builds()).with_remote_bases(remote_bases)
    });
    let (syncers, syncs) = (Syncers::default(), options.controllers.contains(&Name::Rsync));
    if syncs || options.controllers.contains(&Name::RsyncFinalizer) {
        rsync_finalizer::register(manager, &options.kustomization, &syncers);
    }
    if syncs {
        rsync::register(manager, options.rsync, &options.kustomization, limits, renderer.clone(), syncers);
    }
    if options.controllers.contains(&Name::Kustomization) {
        let host = |variable| std::env::var(variable).ok().filter(|host| !host.is_empty());
        let artifacts = Artifacts::new(ArtifactOptions {
            limits: limits.of_artifacts(),
            largest_read: limits.of_builds().bytes_read,
            source_controller_host: host("SOURCE_CONTROLLER_LOCALHOST"),
            source_watcher_host: host("SOURCE_WATCHER_LOCALHOST"),
            storage,
            ..ArtifactOptions::default()
        });
        let controller = Kustomizations::new(cluster, artifacts, renderer.clone(), options.kustomization);
        manager.register(Ok::<_, Infallible>(controller));
    }
}
