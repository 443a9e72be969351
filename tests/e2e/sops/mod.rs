//! `spec.decryption`, on files that the real `sops` has encrypted.

mod cloud_mock;
mod clouds;
mod controller;
mod formats;
mod tools;
mod vault;
