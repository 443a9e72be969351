//! The command line: a file per subcommand.

mod build;
mod crds;
mod install;
mod run;
mod sandbox;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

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
    /// Print the objects of a kustomization, as `kustomize build` does
    Build(build::Args),
    /// Print the CustomResourceDefinitions
    Crds(crds::Args),
    /// Print an installation, for `kubectl apply --server-side -f -`, or a patch for Flux or Config Sync
    Install(install::Args),
}

pub fn main() -> ExitCode {
    crate::source::http::install_tls_provider();
    let outcome = match CommandLine::parse_from(with_default_command(std::env::args_os().collect())).command {
        Command::Run(args) => run::run(*args),
        Command::Sandbox(args) => sandbox::run(args),
        Command::Build(args) => build::run(args),
        Command::Crds(args) => crds::run(args),
        Command::Install(args) => install::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Flags with no subcommand mean `run`, as a Deployment written for kustomize-controller has them.
fn with_default_command(mut arguments: Vec<std::ffi::OsString>) -> Vec<std::ffi::OsString> {
    let first = arguments.get(1).and_then(|first| first.to_str());
    if first.is_some_and(|first| first.starts_with("--") && first != "--help" && first != "--version") {
        arguments.insert(1, "run".into());
    }
    arguments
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
fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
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
