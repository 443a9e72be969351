//! `lockstep status` and `lockstep diff` beside the `flux` command, on a real API server.
//!
//! `cargo bench --bench cli -- --flux ../flux`. Needs the programs that `scripts/install-control-plane` provides.

#[path = "../build/measure.rs"]
#[expect(dead_code, reason = "the rest of it serves the build benchmark")]
mod measure;
#[path = "../sync/repository.rs"]
#[expect(dead_code, reason = "the rest of it serves the sync benchmark")]
mod repository;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use lockstep::api::crds;
use lockstep::sandbox::{ControlPlane, ControlPlaneOptions, FolderSource, KUSTOMIZE_API, Process, ROOT};
use repository::{KINDS, app_name};
use serde_json::{Value, json};

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const ROUNDS: usize = 3;

#[derive(Parser)]
struct Options {
    /// The program to measure.
    #[arg(long, default_value = env!("CARGO_BIN_EXE_lockstep"))]
    lockstep: PathBuf,
    /// The `flux` command to compare with.
    #[arg(long)]
    flux: Option<PathBuf>,
    /// Applications of ten objects each, all in the Kustomization that is compared.
    #[arg(long, default_value_t = 200)]
    apps: u32,
    /// Kustomizations to list.
    #[arg(long, default_value_t = 1000)]
    kustomizations: u32,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// The arguments of a run, with the status and a part of the output that it must end with.
struct Run<'a>(&'a [&'a str], i32, &'a str);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let options = Options::parse();
    let (plane, repository) =
        (ControlPlane::start(ControlPlaneOptions::default()).await?, repository::checkout(options.apps)?);
    plane.objects().install_crds(crds::all().iter().map(Value::to_string)).await?;
    plane.objects().create_namespace(ROOT).await?;
    let status = sync(&options, &plane, &repository).await?;
    println!(
        "| Command | Lockstep | its CPU | flux | its CPU | Times faster | Times less CPU |\n|---|---:|---:|---:|---:|---:|---:|"
    );

    repository::write(repository.path(), &repository::app(&app_name(0), 1, None))?;
    let (root, all) = (repository.path().to_string_lossy(), format!("{}/all", repository.path().display()));
    let ours = Run(&["diff", &root, "all"], 1, "app-0:v1");
    let theirs =
        Run(&["diff", "kustomization", "all", "--path", &all, "--progress-bar=false"], 1, "app-0:v1");
    compare(
        &options,
        &plane,
        &format!("diff of {} objects, one changed", options.apps as usize * KINDS.len()),
        [ours, theirs],
    )?;

    let objects = plane.objects();
    let create = |name: String| {
        let status = &status;
        async move {
            objects.apply(&kustomization(&name)).await?;
            objects.patch_status(KUSTOMIZE_API, "Kustomization", ROOT, &name, status).await.map(drop)
        }
    };
    stream::iter((1..options.kustomizations).map(app_name))
        .map(create)
        .buffer_unordered(8)
        .try_collect::<()>()
        .await?;
    let last = app_name(options.kustomizations.saturating_sub(1));
    let runs = [Run(&["status", "-A"], 0, &last), Run(&["get", "kustomizations", "-A"], 0, &last)];
    compare(&options, &plane, &format!("status of {} Kustomizations", options.kustomizations), runs)
}

fn kustomization(name: &str) -> Value {
    let spec = json!({"interval": "1h", "path": name, "prune": true, "sourceRef": {"kind": "GitRepository", "name": ROOT}});
    json!({"apiVersion": KUSTOMIZE_API, "kind": "Kustomization", "metadata": {"namespace": ROOT, "name": name}, "spec": spec})
}

/// Has a controller apply the repository. Gives the status, with the inventory of one application.
async fn sync(options: &Options, plane: &ControlPlane, repository: &tempfile::TempDir) -> Result<Value> {
    let mut source = FolderSource::new(plane, ROOT, repository.path()).await?;
    source.pack().await?;
    source.publish().await?;
    plane.objects().apply(&kustomization("all")).await?;
    let mut command = Command::new(&options.lockstep);
    command.args(["run", "--controllers=kustomization", "--metrics-addr=0", "--health-addr=0"]);
    command.env("KUBECONFIG", plane.controller_kubeconfig());
    let mut controller = Process::spawn(command, &plane.folder().join("controller.log"))?;
    for _ in 0..600 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        controller.ensure_running()?;
        let mut object =
            plane.objects().get(KUSTOMIZE_API, "Kustomization", ROOT, "all").await?.unwrap_or_default();
        if object["status"]["lastAppliedRevision"].is_string() {
            let entries = object["status"]["inventory"]["entries"].as_array_mut().ok_or("no inventory")?;
            entries.truncate(KINDS.len());
            return Ok(object["status"].take());
        }
    }
    Err(format!("the first sync did not end; the log ends:\n{}", controller.log_tail(15)).into())
}

/// The programs take turns, and the fastest run of each counts.
fn compare(options: &Options, plane: &ControlPlane, title: &str, runs: [Run; 2]) -> Result {
    let programs = Vec::from_iter([&options.lockstep].into_iter().chain(&options.flux));
    let mut best = vec![(f64::INFINITY, 0.0); programs.len()];
    for _ in 0..ROUNDS {
        for ((program, run), best) in programs.iter().zip(&runs).zip(&mut best) {
            let cost = seconds(program, plane, run)?;
            *best = if cost.0 < best.0 { cost } else { *best };
        }
    }
    print!("| {title} |");
    best.iter().for_each(|(time, cpu)| print!(" {time:.2} s | {cpu:.2} s |"));
    match best[..] {
        [ours, theirs] => println!(" {:.1} | {:.1} |", theirs.0 / ours.0, theirs.1 / ours.1),
        _ => println!(" | | | |"),
    }
    Ok(())
}

/// On the clock, and of CPU.
fn seconds(program: &Path, plane: &ControlPlane, Run(arguments, status, text): &Run) -> Result<(f64, f64)> {
    let (mut command, began) = (Command::new(program), Instant::now());
    command.args(*arguments).env_clear().env("KUBECONFIG", plane.kubeconfig()).env("HOME", plane.folder());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let output = std::io::read_to_string(child.stdout.take().ok_or("no output")?)?;
    let ((ended, usage), time) = (measure::wait(child.id())?, began.elapsed());
    if !libc::WIFEXITED(ended) || libc::WEXITSTATUS(ended) != *status || !output.contains(text) {
        return Err(format!("{} {arguments:?} went wrong:\n{output}", program.display()).into());
    }
    let cpu = [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
    Ok((time.as_secs_f64(), cpu.iter().sum()))
}
