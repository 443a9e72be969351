//! Tests of the `lockstep` binary against a real etcd and kube-apiserver, in one test program so
//! that the crate is linked once. `scripts/test` installs what they need.

pub mod support;

mod arm;
mod build;
mod canaries;
mod config_sync;
mod control_plane;
mod crds;
mod faults;
mod flux;
mod git;
mod git_repository;
mod healing;
mod install;
mod kustomization;
mod leases;
mod manager;
mod oci;
mod ownership;
mod push;
mod remote_bases;
mod remotes;
mod report;
mod sandbox;
mod shards;
mod sops;
mod substitution;
