//! The command line: a file per subcommand.

mod approve;
mod build;
mod completions;
mod connection;
mod crds;
mod dashboard;
mod diff;
mod install;
mod output;
mod reconcile;
mod resume;
mod run;
mod sandbox;
mod status;
mod steer;
mod suspend;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Keeps Kubernetes clusters equal to Git.
#[derive(Parser)]
#[command(version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

// A command's flags are set up only when it is chosen, so that `build` starts sooner.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    #[command(about = run::ABOUT)]
    Run(Box<run::Args>),
    /// Sync a folder or a Git URL into a throwaway API server
    Sandbox(sandbox::Args),
    /// Show every Kustomization, RootSync, RepoSync, HelmRelease and source, or the objects of one
    Status(status::Args),
    /// Find the root cause of a failure or a wait, or where an object comes from
    Why(why::Args),
    /// Show what merging a working tree would do to the cluster
    Diff(diff::Args),
    /// Show the deletions that are held, and release them
    Approve(approve::Args),
    /// Start a run now, and wait for its result
    Reconcile(reconcile::Args),
    /// Stop reconciling
    Suspend(suspend::Args),
    /// Reconcile again, and wait for the result
    Resume(resume::Args),
    /// Serve a live, read-only page on this machine
    Dashboard(dashboard::Args),
    /// Print the objects of a kustomization, as `kustomize build` does
    Build(build::Args),
    /// Print the CustomResourceDefinitions
    Crds(crds::Args),
    /// Print an installation, for `kubectl apply --server-side -f -`, or a patch for Flux or Config Sync
    Install(install::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    crate::source::http::install_tls_provider();
    let outcome = match CommandLine::parse_from(with_default_command(std::env::args_os().collect())).command {
        Command::Run(args) => run::run(*args),
        Command::Sandbox(args) => sandbox::run(args),
        Command::Build(args) => build::run(args),
        Command::Crds(args) => crds::run(args),
        Command::Install(args) => install::run(args),
        Command::Diff(args) => return diff::run(args),
        Command::Status(args) => status::run(args),
        Command::Why(args) => why::run(args),
        Command::Approve(args) => approve::run(args),
        Command::Reconcile(args) => reconcile::run(args),
        Command::Suspend(args) => suspend::run(args),
        Command::Resume(args) => resume::run(args),
        Command::Dashboard(args) => dashboard::run(args),
        Command::Completions(args) => completions::run(args),
    };
    outcome.map_or_else(|error| output::fail(&error, 1), |()| ExitCode::SUCCESS)
}

/// Flags with no subcommand mean `run`, as a Deployment written for kustomize-controller has them.
fn with_default_command(mut arguments: Vec<std::ffi::OsString>) -> Vec<std::ffi::OsString> {
    if let Some(position) = command_after_cluster_flags(&arguments) {
        arguments[1..=position].rotate_right(1);
    }
    let first = arguments.get(1).and_then(|first| first.to_str());
    if first.is_some_and(|first| first.starts_with("--") && first != "--help" && first != "--version") {
        arguments.insert(1, "run".into());
    }
    arguments
}

/// As with kubectl, the flags that choose a cluster and a namespace may come before the subcommand.
fn command_after_cluster_flags(arguments: &[std::ffi::OsString]) -> Option<usize> {
    let takes_value = |flag: &str| ["--kubeconfig", "--context", "--namespace", "-n"].contains(&flag);
    let mut position = 1;
    loop {
        position += match arguments.get(position)?.to_str()? {
            flag if takes_value(flag) => 2,
            "-A" | "--all-namespaces" => 1,
            flag if flag.split_once('=').is_some_and(|(flag, _)| takes_value(flag)) => 1,
            word => return (!word.starts_with('-')).then_some(position),
        };
    }
}

/// Fires on SIGTERM or SIGINT.
fn shutdown_signal() -> std::io::Result<tokio_util::sync::CancellationToken> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = tokio_util::sync::CancellationToken::new();
    let fire = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        fire.cancel();
    });
    Ok(shutdown)
}

/// Runs an async command, and does not wait for blocking work that it has abandoned.
fn block_on<T>(command: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    // Each thread keeps a heap of its own, and builds have other threads.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
    // Idle threads take turns, so regular builds would keep every thread of the largest burst alive.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_keep_alive(std::time::Duration::from_millis(250))
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}
