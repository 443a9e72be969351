//! A throwaway control plane, for users, tests and benchmarks alike, and the stand-ins for what it lacks.

mod audit;
mod builds;
mod console;
mod control_plane;
mod controllers;
mod credentials;
mod definitions;
mod excerpt;
mod findings;
mod folder_source;
mod inbox;
mod mirror;
mod objects;
mod placeholders;
mod plan;
mod process;
mod progress;
mod provider;
mod publisher;
mod repository;
mod session;
mod stage;
mod workloads;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde_json::Value;
use tokio::net::TcpListener;

use crate::manifest::{ObjectId, split_api_version};

pub use audit::{Audit, AuditLog, AuditedRequest};
pub use control_plane::{ControlPlane, ControlPlaneOptions, free_address};
pub use excerpt::Excerpt;
pub use findings::Format;
pub use folder_source::FolderSource;
pub use objects::Objects;
pub use process::{Process, find_program};
pub use repository::Source;
pub use session::{Session, SessionOptions};
pub use workloads::{roll_out_forever, rolled_out_status};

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
    #[error("cannot generate a token or a key: {0}")]
    Random(getrandom::Error),
    #[error("cannot load the sandbox's kubeconfig: {0}")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("a request to the sandbox's API server failed: {}", describe(.0))]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Controllers(#[from] crate::manager::RegistrationErrors),
    #[error("the repository holds several clusters; choose one:\n  --path {}", .0.join("\n  --path "))]
    SeveralClusters(Vec<String>),
    #[error("cannot read the repository at {0}: {1}")]
    Reference(String, String),
    #[error(transparent)]
    Pack(#[from] crate::source::PackError),
    #[error(transparent)]
    Dashboard(#[from] crate::dashboard::Error),
    #[error("cannot read or write an artifact: {0}")]
    Artifact(io::Error),
    #[error("cannot use --age-key: {0}")]
    AgeKey(String),
    #[error("cannot give the controller the repository's flags: {0}")]
    Flags(String),
    #[error("cannot install the CRD {0}: {1}")]
    Definition(String, String),
    #[error("the sandbox did not finish within {0}; --deadline allows more")]
    Deadline(crate::api::GoDuration),
    #[error("the sync has failed")]
    SyncFailed,
    #[error("nothing was checked: no Kustomization that holds an object has passed")]
    NothingChecked,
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

fn id_of(object: &Value) -> ObjectId {
    let (group, metadata) = (split_api_version(text(&object["apiVersion"])).0, &object["metadata"]);
    ObjectId::new(group, text(&object["kind"]), text(&metadata["namespace"]), text(&metadata["name"]))
}

/// Empty for anything else.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
