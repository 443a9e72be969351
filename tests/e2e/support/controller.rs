use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering};

use lockstep::sandbox::Process;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Cluster, LOCKSTEP, eventually};

/// A running `lockstep run`. It is killed when dropped, and a failing test shows its log.
pub struct Controller {
    process: Process,
    scratch: TempDir,
    pub metrics_address: SocketAddr,
    pub health_address: SocketAddr,
    pub storage_address: SocketAddr,
}

/// Below the ports that the kernel hands out, which a connection could take before the controller listens.
pub fn unused_address() -> SocketAddr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset =
            std::process::id().wrapping_mul(1009).wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed));
        let address = SocketAddr::from(([127, 0, 0, 1], 10_000 + (offset % 20_000) as u16));
        if TcpListener::bind(address).is_ok() {
            return address;
        }
    }
}

impl Controller {
    /// Runs as the user `controller`, with `arguments` after the address flags.
    pub fn start(cluster: &Cluster, arguments: &[&str]) -> Self {
        Self::start_with(cluster, |command| command.args(arguments))
    }

    /// For a test that also sets the environment.
    pub fn start_with(cluster: &Cluster, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let [metrics_address, health_address, storage_address] = [(); 3].map(|()| unused_address());
        let scratch = tempfile::tempdir().unwrap();
        let mut command = Command::new(LOCKSTEP);
        command
            .arg("run")
            .arg(format!("--metrics-addr={metrics_address}"))
            .arg(format!("--health-addr={health_address}"))
            .arg(format!("--storage-addr={storage_address}"))
            .env("KUBECONFIG", cluster.plane.controller_kubeconfig())
            .env("TMPDIR", scratch.path());
        adjust(&mut command);
        let process = Process::spawn(command, &scratch.path().join("lockstep.log")).unwrap();
        Self { process, scratch, metrics_address, health_address, storage_address }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Its `TMPDIR`.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Both output streams, so far.
    pub fn log(&self) -> String {
        self.process.log()
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(&format!("the controller to log {text:?}"), async || self.log().contains(text)).await;
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the controller to exit", async || self.process.exit_status()).await
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.wait_for_exit().await
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&mut self) {
        self.process.kill();
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- end of the controller's log ---\n{}", self.process.log_tail(200));
        }
    }
}
