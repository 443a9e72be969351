//! Talking to an API server: requests under an identity, discovery, and the shared watch cache.

mod client;
mod connection;
mod discovery;
mod error;
mod followed;
mod kind;
mod member;
pub mod remote;
mod rights;
mod summary;
mod watch;
mod whole;

use std::sync::Arc;

pub use client::{Client, Patch, Preconditions, Propagation};
pub use connection::connect;
pub use discovery::Discovery;
pub use error::Error;
pub use followed::{Cached, Followed};
pub use kind::{Key, Kind};
pub use member::MemberFacts;
pub use summary::{Fingerprint, Summary, comparable_fields};
pub use watch::{Listener, Scope, Subscription, View, Watch, WatchTimeout, Watches};
pub use whole::{Metadata, Whole};

/// The address of the controller's own cluster.
pub const LOCAL: &str = "local";

/// One API server, as the controller's own identity sees it. Clones share everything.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub discovery: Discovery,
    pub watches: Watches,
    address: Arc<str>,
    /// Keeps a remote cluster in its pool.
    pooled: Option<Arc<Cluster>>,
}

impl Cluster {
    pub fn new(kube: kube::Client) -> Self {
        let client = Client::new(kube.clone());
        let (discovery, watches) = (Discovery::new(client.clone()), Watches::new(kube));
        Self { client, discovery, watches, address: LOCAL.into(), pooled: None }
    }

    /// `local` for the controller's own cluster, and otherwise the server's URL, without credentials.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether both reach one server with the same credentials, whomever they impersonate there.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.pooled.as_ref().map(Arc::as_ptr) == other.pooled.as_ref().map(Arc::as_ptr)
    }

    /// The same cluster, with every request for an object made as a ServiceAccount. Discovery and
    /// watches stay shared; [`Followed`] keeps the tenant from learning through them.
    pub fn as_service_account(&self, namespace: &str, name: &str) -> Self {
        Self { client: self.client.as_service_account(namespace, name), ..self.clone() }
    }
}
