//! Lockstep keeps Kubernetes clusters equal to Git.
//!
//! Modules are declared from the bottom layer up, and each imports only from those declared
//! before it. `docs/architecture.md` describes them.

pub mod backoff;

pub mod bucket;

pub mod cause;

pub mod http_client;

pub mod listing;

pub mod manifest;

pub mod api;

pub mod kustomize;

pub mod health;

pub mod redact;

pub mod metrics;

pub mod credentials;

pub mod sops;

pub mod source;

pub mod render;

pub mod cluster;

pub mod sync;

pub mod azure;

pub mod manager;

pub mod controllers;

pub mod report;

pub mod dashboard;

pub mod sandbox;

pub mod cli;
