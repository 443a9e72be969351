//! The custom resources that Lockstep serves or reads, and the names it leaves on a cluster.
//!
//! The schemas are those of Flux and Config Sync, so that either side's CRDs serve either
//! controller. Doc comments on fields become the descriptions in `crds/`.

pub mod arm;
mod common;
pub mod conditions;
pub mod config_sync;
pub mod crds;
mod duration;
pub mod git_repository;
pub mod kustomization;
pub mod names;
pub mod oci_repository;
pub mod readiness;
pub mod resource_group;
pub mod rsync;

pub use common::{Artifact, LocalReference, Time};
pub use duration::{GoDuration, InvalidDuration};
