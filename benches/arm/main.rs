//! Times how long the arm controller takes to create many resources, against a fake Azure on
//! loopback that enforces ARM's request limits, and compares that with the least time they allow.
//!
//! ```text
//! cargo bench --bench arm -- [--program PATH] [--resources 1000] [--polled]
//! ```
//!
//! Needs Linux, for `/proc`, and the programs that `scripts/install-control-plane` provides.

#[path = "../../tests/e2e/arm/fake.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod fake;
#[path = "../common/meter.rs"]
#[expect(dead_code, reason = "other benchmarks use the rest")]
mod meter;
#[path = "../common/observer.rs"]
#[expect(dead_code, reason = "other benchmarks use the rest")]
mod observer;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use lockstep::api::arm::ArmResource;
use lockstep::api::conditions::ConditionStatus;
use lockstep::api::crds;
use lockstep::sandbox::{Audit, ControlPlane, ControlPlaneOptions, Process, free_address};
use serde_json::{Value, json};

use fake::{Azure, SUBSCRIPTION};
use meter::Meter;
use observer::{Named, Observer};

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

#[derive(Parser)]
struct Options {
    /// The `lockstep` to measure. The default is the one just built.
    #[arg(long, default_value = env!("CARGO_BIN_EXE_lockstep"))]
    program: PathBuf,
    /// Storage accounts, in one group that exists.
    #[arg(long, default_value_t = 1000)]
    resources: u32,
    /// Make each PUT an operation that takes one poll.
    #[arg(long)]
    polled: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Named for ArmResource {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

fn is_ready(resource: &ArmResource) -> bool {
    let ready = resource.status.as_ref().and_then(|status| status.tracking.readiness.ready());
    ready.is_some_and(|ready| ready.status == ConditionStatus::True)
}

/// Each resource needs a GET before its PUT, the PUT, any poll, and a GET after it.
fn least_seconds(options: &Options) -> f64 {
    let time_for = |method, each: u32| {
        let (size, rate) = fake::limit(&method);
        (f64::from(options.resources * each) - size).max(0.0) / rate
    };
    time_for(Method::PUT, 1).max(time_for(Method::GET, 2 + u32::from(options.polled)))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let options = Options::parse();
    let plane =
        ControlPlane::start(ControlPlaneOptions { audit: Audit::Settled, controller_manager: false }).await?;
    let (objects, azure) = (plane.objects(), Azure::start().await);
    let group = format!("/subscriptions/{SUBSCRIPTION}/resourcegroups/bench");
    azure.state().resources.insert(group.clone(), json!({}));
    azure.state().buckets = Some(Default::default());
    azure.state().always_polled = options.polled;
    objects.install_crds(crds::of_arm().iter().map(Value::to_string)).await?;
    let accounts = (0..options.resources).map(|index| {
        json!({
            "apiVersion": "arm.lockstep.dev/v1alpha1", "kind": "ArmResource",
            "metadata": {"namespace": "default", "name": format!("account{index}")},
            "spec": {
                "type": "Microsoft.Storage/storageAccounts", "apiVersion": "2021-04-01", "owner": {"armId": group},
                "body": {"location": "westus2", "kind": "StorageV2", "sku": {"name": "Standard_LRS"}},
            },
        })
    });
    let applied = stream::iter(accounts).map(async |account| objects.apply(&account).await.map(drop));
    applied.buffer_unordered(8).try_collect::<()>().await?;
    let observer = Observer::<ArmResource>::start(
        objects.client(),
        "/apis/arm.lockstep.dev/v1alpha1/armresources".into(),
    );

    let mut command = Command::new(&options.program);
    command.env_clear().envs(azure.environment()).env("KUBECONFIG", plane.controller_kubeconfig());
    command.args(["run", "--controllers=arm"]);
    command
        .args([format!("--metrics-addr={}", free_address()?), format!("--health-addr={}", free_address()?)]);
    let process = Process::spawn(command, &plane.folder().join("controller.log"))?;
    let mut meter = Meter::new(process.id(), vec![plane.audit_log()?], Vec::new());
    let (count, least) = (options.resources as usize, least_seconds(&options));
    let patience = Duration::from_secs_f64(60.0 + 5.0 * least);
    let done = observer.until(patience, |all| all.len() == count && all.values().all(is_ready)).await;
    let cost =
        meter.finish(done.ok_or_else(|| format!("it did not converge:\n{}", process.log_tail(20)))?).await?;

    let (state, seconds) = (azure.state(), cost.time.as_secs_f64());
    let sent = |method: Method| state.requests.iter().filter(|request| request.method == method).count();
    println!(
        "{count} resources Ready in {seconds:.1} s; the limits allow {least:.1} s; ratio {:.3}",
        seconds / least
    );
    println!(
        "Azure: {} PUTs, {} GETs, {} answered with 429",
        sent(Method::PUT),
        sent(Method::GET),
        state.throttled
    );
    let (cpu, memory) = (cost.cpu.as_secs_f64(), cost.peak_memory_kib / 1024);
    println!(
        "Controller: {cpu:.1} s of CPU, {memory} MiB at most, {} requests to the API server",
        cost.requests()
    );
    Ok(())
}
