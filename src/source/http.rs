//! Connections for artifacts, Git and remote bases.

use reqwest::{Client, ClientBuilder};
use tokio::sync::OnceCell;
use url::{Host, Url};

use super::blocking;
pub use super::route::{InvalidRoute, Proxy, Route};
use crate::cause::root_cause;
use crate::http_client;
pub use crate::http_client::{Redirects, install_tls_provider};

/// Pools of connections, made on first use because making one reads the system's certificates.
#[derive(Debug)]
pub struct Clients {
    redirects: Redirects,
    direct: OnceCell<Client>,
    proxied: OnceCell<Client>,
}

impl Clients {
    pub fn new(redirects: Redirects) -> Self {
        Self { redirects, direct: OnceCell::new(), proxied: OnceCell::new() }
    }

    pub async fn shared(&self, url: &Url) -> reqwest::Result<Client> {
        let cell = if may_use_proxy(url) { &self.proxied } else { &self.direct };
        cell.get_or_try_init(|| self.custom(url, |builder| builder)).await.cloned()
    }

    /// A client that shares no connection with any other.
    pub async fn custom(
        &self,
        url: &Url,
        adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> reqwest::Result<Client> {
        let builder = adjust(self.builder(url));
        blocking(move || builder.build()).await
    }

    pub(super) fn builder(&self, url: &Url) -> ClientBuilder {
        let builder = http_client::builder(self.redirects);
        if may_use_proxy(url) { builder } else { builder.no_proxy() }
    }
}

/// `HTTP_PROXY` and `HTTPS_PROXY` do not apply to this machine, as in Go programs.
fn may_use_proxy(url: &Url) -> bool {
    url.has_host() && !is_this_machine(url)
}

pub fn is_this_machine(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

/// Without user, password, query and fragment, any of which may hold a credential.
pub fn public_url(url: &Url) -> Url {
    let mut url = url.clone();
    // These fail only on URLs that cannot have a user.
    let _ = url.set_password(None);
    let _ = url.set_username("");
    url.set_query(None);
    url.set_fragment(None);
    url
}

/// The innermost cause, which is the one that says what to fix. It names no URL.
pub(super) fn describe(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}
