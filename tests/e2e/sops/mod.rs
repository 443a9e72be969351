//! `spec.decryption`, on files that the real `sops` has encrypted.

mod cloud_mock;
mod clouds;
mod controller;
mod embedded;
mod formats;
pub mod tools;
mod vault;
