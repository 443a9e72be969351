//! Talking to an API server: requests under an identity, discovery, and the shared watch cache.

mod client;
mod discovery;
mod error;
mod followed;
mod kind;
mod member;
mod summary;
mod watch;
mod whole;

pub use client::{Client, Patch, Preconditions, Propagation};
pub use discovery::Discovery;
pub use error::Error;
pub use followed::{Cached, Followed};
pub use kind::{Key, Kind};
pub use member::MemberFacts;
pub use summary::{Fingerprint, Summary, comparable_fields};
pub use watch::{Listener, Scope, Subscription, View, Watch, Watches};
pub use whole::{Metadata, Whole};

/// One API server, as the controller's own identity sees it. Clones share everything.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub discovery: Discovery,
    pub watches: Watches,
}

impl Cluster {
    pub fn new(kube: kube::Client) -> Self {
        let client = Client::new(kube.clone());
        Self { discovery: Discovery::new(client.clone()), watches: Watches::new(kube), client }
    }

    /// The same cluster, with every request for an object made as a ServiceAccount. Discovery and
    /// watches stay shared; [`Followed`] keeps the tenant from learning through them.
    pub fn as_service_account(&self, namespace: &str, name: &str) -> Self {
        Self { client: self.client.as_service_account(namespace, name), ..self.clone() }
    }
}
