//! Pulling from a real registry: the client alone, and the OCIRepository controller.

mod client;
pub mod controller;
pub mod cosign;
mod servers;
