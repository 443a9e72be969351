//! What the HTTP requests for artifacts and for Git have in common.

use std::error::Error;

use url::{Host, Url};

pub(super) fn client_builder(use_proxy: bool) -> reqwest::ClientBuilder {
    // reqwest panics without a default provider. An error here means that there is one already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that kube uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().user_agent(concat!("lockstep/", env!("CARGO_PKG_VERSION")));
    if use_proxy { builder } else { builder.no_proxy() }
}

/// `HTTP_PROXY` and `HTTPS_PROXY` do not apply to this machine, as in Go programs.
pub(super) fn may_use_proxy(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => !address.is_loopback(),
        Some(Host::Ipv6(address)) => !address.is_loopback(),
        Some(Host::Domain(name)) => name != "localhost",
        None => false,
    }
}

/// Without user, password, query and fragment, any of which may hold a credential.
pub(super) fn public_url(url: &Url) -> Url {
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

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
