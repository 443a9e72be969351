//! A throwaway control plane, for users, tests and benchmarks alike, and the stand-ins for what it lacks.

mod audit;
mod console;
mod control_plane;
mod controllers;
mod credentials;
mod folder_source;
mod inbox;
mod objects;
mod process;
mod progress;
mod session;
mod workloads;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use tokio::net::TcpListener;

pub use audit::{Audit, AuditLog, AuditedRequest};
pub use control_plane::{ControlPlane, ControlPlaneOptions, free_address};
pub use folder_source::FolderSource;
pub use objects::Objects;
pub use process::{Process, find_program};
pub use session::{Session, SessionOptions, Source};
pub use workloads::rolled_out_status;

/// The namespace and the name of the source and of the first Kustomization, as `flux bootstrap` has them.
pub const ROOT: &str = "flux-system";
pub const SOURCE_API: &str = "source.toolkit.fluxcd.io/v1";
pub const KUSTOMIZE_API: &str = "kustomize.toolkit.fluxcd.io/v1";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is in neither $KUBEBUILDER_ASSETS nor $PATH; \
         `export KUBEBUILDER_ASSETS=$(scripts/install-control-plane)` in Lockstep's repository provides it"
    )]
    ProgramMissing(String),
    #[error("cannot start {program}: {source}")]
    Spawn { program: String, source: io::Error },
    #[error("{program} stopped unexpectedly; its log ends:\n{log}")]
    Exited { program: String, log: String },
    #[error("timed out waiting for {0}")]
    TimedOut(String),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("cannot listen on the loopback interface: {0}")]
    Listen(io::Error),
    #[error("cannot generate keys: {0}")]
    Keys(#[from] rcgen::Error),
    #[error("cannot generate a token: {0}")]
    Random(getrandom::Error),
    #[error("cannot load the sandbox's kubeconfig: {0}")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("a request to the sandbox's API server failed: {}", describe(.0))]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Controllers(#[from] crate::manager::RegistrationErrors),
    #[error("the sync has failed")]
    SyncFailed,
    #[error("the sync made no progress for {0}; --timeout allows more")]
    NoProgress(crate::api::GoDuration),
}

impl Error {
    fn file(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { path: path.into(), source }
    }
}

/// kube's own text for a refusal says everything three times.
fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

async fn listen_on_loopback() -> Result<(TcpListener, SocketAddr), Error> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Error::Listen)?;
    let address = listener.local_addr().map_err(Error::Listen)?;
    Ok((listener, address))
}
