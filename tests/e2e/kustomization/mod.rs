//! The Kustomization controller, between a real Git server and a real API server.

mod applying;
mod bad_input;
mod containers;
mod dependencies;
mod drift;
mod drift_modes;
mod expressions;
mod fields;
mod finalizing;
mod from_git;
mod health;
mod moving;
mod observed;
mod overlap;
mod pruning;
mod reasons;
mod remote_bases;
mod remote_clusters;
pub mod rig;
mod teardown;
mod tenants;
mod triggers;
