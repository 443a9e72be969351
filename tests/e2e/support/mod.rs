//! What the end-to-end tests share. Every helper panics on failure.

mod cluster;
mod controller;
mod git;
pub mod proxy;
mod registry;
mod ssh;
mod tunnel;
mod wait;

use std::path::{Path, PathBuf};

pub use cluster::Cluster;
pub use controller::{Controller, unused_address};
pub use git::GitServer;
pub use lockstep::sandbox::ControlPlaneOptions;
pub use proxy::{Fault, Proxy, Request};
pub use registry::Registry;
pub use ssh::{SshServer, ssh_keygen};
pub use tunnel::Tunnel;
pub use wait::eventually;

pub const LOCKSTEP: &str = env!("CARGO_BIN_EXE_lockstep");

pub fn repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Test data from other projects lives beside the repository. Without it, the test should return.
pub fn shared_path(path: &str) -> Option<PathBuf> {
    let path = repository_path("../shared").join(path);
    if !path.exists() {
        eprintln!("skipped: {} is missing", path.display());
        return None;
    }
    Some(path)
}
