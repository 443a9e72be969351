//! The Kustomization controller, between a real Git server and a real API server.

mod applying;
mod bad_input;
mod containers;
mod dependencies;
mod drift;
mod finalizing;
mod from_git;
mod health;
mod moving;
mod observed;
mod pruning;
mod remote_bases;
pub mod rig;
mod tenants;
