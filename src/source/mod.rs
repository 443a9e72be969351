//! Artifacts: fetching them for builds, and making them from Git or a folder.

mod artifacts;
mod digest;
mod download;
mod folder;
pub mod git;
mod glob;
pub mod http;
mod ignore;
mod layers;
mod layout;
mod limits;
pub mod oci;
mod pack;
mod remote_bases;
mod route;
mod scratch;
mod server;
mod storage;
mod tree;
mod unpack;
pub mod versions;

pub use artifacts::{ArtifactOptions, Artifacts, Error};
pub use digest::{Algorithm, Digest, InvalidDigest};
pub use folder::pack_folder;
pub use layout::{Include, Layout, LayoutError};
pub use limits::{LimitExceeded, Limits, MAX_PATH_BYTES};
pub use pack::{PackError, PackOptions, Packed};
pub use remote_bases::{BuildFetches, RemoteBases};
pub use server::serve;
pub use storage::{Retention, Storage};
pub use tree::ArtifactTree;
pub use unpack::UnpackError;

/// Runs blocking work off the async threads. A panic in it becomes the caller's.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that shuts down cancels the task, and it drops the caller next.
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}
