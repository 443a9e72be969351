//! What all HTTP clients but those for an API server have in common.

mod body;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::HeaderValue;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};

pub use body::{BodyError, Bounded, to_memory};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redirects {
    Follow,
    Return,
}

/// Building a client reads the system's certificates, so do it on first use.
pub fn builder(redirects: Redirects) -> ClientBuilder {
    install_tls_provider();
    Client::builder()
        .user_agent(concat!("lockstep/", env!("CARGO_PKG_VERSION")))
        // The query of a URL may hold a credential.
        .referer(false)
        .redirect(if redirects == Redirects::Follow { Policy::default() } else { Policy::none() })
}

/// reqwest panics without one.
pub fn install_tls_provider() {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it is the provider that kube uses"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // The first is offered at once. ring's own first choice, P-384, takes milliseconds for each connection.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    // An error means that there is one already.
    let _ = provider.install_default();
}

/// The value of an `Authorization` header.
pub fn basic(username: &[u8], password: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode([username, password].join(&b':')))
}

/// A header's value that no log shows. `None` if it holds what no header can carry.
pub fn sensitive(value: &[u8]) -> Option<HeaderValue> {
    let mut header = HeaderValue::from_bytes(value).ok()?;
    header.set_sensitive(true);
    Some(header)
}
