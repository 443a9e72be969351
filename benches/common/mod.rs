//! What the benchmarks share: controllers take turns, are measured from outside, and meet in one table.

pub mod meter;
pub mod observer;
pub mod report;

use std::process::{Command, ExitCode};
use std::str::FromStr;
use std::time::{Duration, Instant};

use lockstep::sandbox::{ControlPlane, Process, free_address};

use meter::Meter;
use report::{Results, Work};

pub type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

#[derive(clap::Args)]
pub struct Comparison {
    /// `NAME=PROGRAM [ARGUMENT]...`, split at spaces. The program `lockstep` is the one just built.
    /// Repeat it to compare: ratios are relative to the first.
    #[arg(long = "controller", default_value = "Lockstep=lockstep")]
    controllers: Vec<Controller>,
    /// The controllers take turns, each time on a fresh control plane.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Samples of each latency per round.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    pub samples: u32,
    /// Seconds to wait for one reaction, and to spend on samples that are taken one by one.
    #[arg(long, default_value_t = 40)]
    patience: u64,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Comparison {
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.patience)
    }

    /// The numbers of the samples, for as long as there is time for them.
    pub fn turns(&self) -> impl Iterator<Item = u32> + use<> {
        let end = Instant::now() + self.patience();
        (0..self.samples).take_while(move |_| Instant::now() < end)
    }

    pub async fn run<W: Work, R: Copy + Ord>(
        &self,
        measure: impl AsyncFn(&Controller, &mut Results<W, R>) -> Result,
        work_title: impl Fn(W) -> String,
        reaction_title: impl Fn(R) -> &'static str,
    ) -> ExitCode {
        let mut results: Vec<_> = self.controllers.iter().map(|_| Results::new()).collect();
        for round in 1..=self.rounds {
            for (controller, results) in self.controllers.iter().zip(&mut results) {
                eprintln!("Round {round} of {}: {}", self.rounds, controller.name);
                if let Err(error) = measure(controller, results).await {
                    eprintln!("error: {error}");
                    return ExitCode::FAILURE;
                }
            }
        }
        report::print(self, &results, work_title, reaction_title);
        ExitCode::SUCCESS
    }
}

#[derive(Clone)]
pub struct Controller {
    name: String,
    program: String,
    arguments: Vec<String>,
}

impl FromStr for Controller {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, command) = text.split_once('=').ok_or("expected NAME=PROGRAM")?;
        let mut words = command.split_whitespace();
        let program = match words.next().ok_or("expected a program after '='")? {
            "lockstep" => env!("CARGO_BIN_EXE_lockstep"),
            path => path,
        };
        Ok(Self { name: name.into(), program: program.into(), arguments: words.map(Into::into).collect() })
    }
}

impl Controller {
    /// Whether it stands for a client inside the driver, which has no process to measure.
    pub fn is_bare(&self) -> bool {
        self.program == "bare"
    }

    /// The meter counts the requests to both clusters, and those for `managed_resources` apart.
    pub fn spawn(
        &self,
        plane: &ControlPlane,
        remote: Option<&ControlPlane>,
        managed_resources: Vec<String>,
        flags: &[String],
    ) -> Result<(Process, Meter)> {
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .args(flags)
            .env("KUBECONFIG", plane.controller_kubeconfig())
            .env("TMPDIR", plane.folder());
        // Config Sync would send its metrics to a sidecar, and has no health port.
        command.env("DISABLE_MONITORING", "true").arg(format!("--metrics-addr={}", free_address()?));
        if self.has_flag("health-addr")? {
            command.arg(format!("--health-addr={}", free_address()?));
        }
        let mut audits = Vec::new();
        for plane in remote.into_iter().chain([plane]) {
            // What it holds so far is from an earlier process.
            audits.push_mut(plane.audit_log()?).take()?;
        }
        let process = Process::spawn(command, &plane.folder().join("controller.log"))?;
        let meter = Meter::new(process.id(), audits, managed_resources);
        Ok((process, meter))
    }

    pub fn has_flag(&self, name: &str) -> Result<bool> {
        let help = Command::new(&self.program)
            .args(&self.arguments)
            .args(["--metrics-addr=127.0.0.1:0", "--help"])
            .output();
        let help = help.map_err(|error| format!("cannot start {}: {error}", self.program))?;
        Ok([help.stdout, help.stderr].iter().any(|text| String::from_utf8_lossy(text).contains(name)))
    }
}
