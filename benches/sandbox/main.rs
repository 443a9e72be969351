//! How much longer `lockstep sandbox` takes on a repository than its control plane takes to start.
//!
//! `cargo bench --bench sandbox`. Needs the programs that `scripts/install-control-plane` provides.

#[path = "../sync/repository.rs"]
#[expect(dead_code, reason = "the rest of it serves the sync benchmark")]
mod repository;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use clap::Parser;
use lockstep::sandbox::{ControlPlane, ControlPlaneOptions, KUSTOMIZE_API, ROOT};
use repository::{KINDS, app_name};
use serde_json::json;

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// Every tenth application starts a chain of dependencies this long.
const CHAIN: u32 = 4;

#[derive(Parser)]
struct Options {
    /// The program to measure.
    #[arg(long, default_value = env!("CARGO_BIN_EXE_lockstep"))]
    lockstep: PathBuf,
    /// Kustomizations, of ten objects each.
    #[arg(long, default_value_t = 100)]
    apps: u32,
    #[arg(long, default_value_t = 3)]
    rounds: u32,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result {
    lockstep::source::http::install_tls_provider();
    let options = Options::parse();
    let repository = repository::checkout(options.apps)?;
    let cluster = repository.path().join("clusters/bench");
    fs::create_dir_all(&cluster)?;
    fs::write(cluster.join("apps.yaml"), String::from_iter((0..options.apps).map(kustomization)))?;
    println!("{} Kustomizations of {} objects\n", options.apps, KINDS.len());
    println!("| Control plane's start, s | Sandbox, s | Difference, s |\n|---|---|---|");
    for _ in 0..options.rounds {
        let began = Instant::now();
        let plane =
            ControlPlane::start(ControlPlaneOptions { controller_manager: true, ..Default::default() })
                .await?;
        let start = began.elapsed().as_secs_f64();
        drop(plane);
        let began = Instant::now();
        let output = Command::new(&options.lockstep).arg("sandbox").arg(repository.path()).output()?;
        let total = began.elapsed().as_secs_f64();
        let printed = String::from_utf8_lossy(&output.stdout);
        if !printed.contains(&format!(": {} passed, 0 failed", options.apps + 1)) {
            return Err(
                format!("not all passed:\n{printed}{}", String::from_utf8_lossy(&output.stderr)).into()
            );
        }
        println!("| {start:.1} | {total:.1} | {:.1} |", total - start);
    }
    Ok(())
}

fn kustomization(index: u32) -> String {
    let before = index.checked_sub(1).filter(|_| (1..CHAIN).contains(&(index % 10)));
    let spec = json!({
        "interval": "10m",
        "path": app_name(index),
        "prune": true,
        "wait": true,
        "sourceRef": {"kind": "GitRepository", "name": ROOT},
        "dependsOn": Vec::from_iter(before.map(|before| json!({"name": app_name(before)}))),
    });
    let metadata = json!({"namespace": ROOT, "name": app_name(index)});
    format!(
        "---\n{}\n",
        json!({"apiVersion": KUSTOMIZE_API, "kind": "Kustomization", "metadata": metadata, "spec": spec})
    )
}
