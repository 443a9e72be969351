//! The arm controller between a real API server and a fake Azure.

mod credentials;
mod deleting;
mod fake;
mod installing;
mod operations;
mod recordings;
mod rig;
mod values;
mod webhooks;
mod writing;
