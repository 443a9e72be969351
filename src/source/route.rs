//! How to reach one server: whom to trust, which certificate to show, and through which proxy.

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use reqwest::{Certificate, Client, ClientBuilder, Identity};
use url::Url;
use zeroize::Zeroizing;

use super::http::Clients;
use crate::credentials::Entries;

/// No message holds a value of the Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRoute {
    #[error("the CA bundle holds no PEM certificate")]
    Authority,
    #[error("keys 'tls.crt' and 'tls.key' must hold a PEM certificate and its private key")]
    ClientCertificate,
    #[error("the address of the proxy must be a URL that starts with http://, https:// or socks5://")]
    Proxy,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Route {
    /// PEM certificates to trust beside the system's.
    pub authorities: Option<Vec<u8>>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<Zeroizing<Vec<u8>>>,
    /// Takes the place of the environment's, for every host.
    pub proxy: Option<Proxy>,
    /// Whether any certificate of the server is accepted.
    pub skips_verification: bool,
}

/// Without the byte order mark and final line break that an editor or `echo` adds. An empty value counts
/// as absent, as it does to Flux.
pub(super) fn given<'a>(secret: &'a Entries, key: &str) -> Option<&'a [u8]> {
    let value = secret.get(key)?.as_slice();
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    value.iter().rposition(|byte| !matches!(byte, b'\r' | b'\n')).map(|last| &value[..=last])
}

impl Route {
    /// Takes the certificates of a Secret in Flux's format, which may have none.
    pub fn from_secret(secret: &Entries) -> Result<Self, InvalidRoute> {
        let value = |key, legacy| given(secret, key).or_else(|| given(secret, legacy));
        let pair = [value("tls.crt", "certFile"), value("tls.key", "keyFile")];
        let route = Self {
            authorities: value("ca.crt", "caFile").map(<[u8]>::to_vec),
            identity: (pair != [None; 2]).then(|| pair.map(Option::unwrap_or_default).join(&b'\n').into()),
            ..Self::default()
        };
        route.check().map(|()| route)
    }

    pub fn check(&self) -> Result<(), InvalidRoute> {
        self.apply(Client::builder()).map(drop)
    }

    pub fn apply(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, InvalidRoute> {
        if let Some(pem) = &self.authorities {
            let found = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
            builder = builder.tls_certs_merge(found.ok_or(InvalidRoute::Authority)?);
        }
        if let Some(pem) = &self.identity {
            builder = builder.identity(Identity::from_pem(pem).map_err(|_| InvalidRoute::ClientCertificate)?);
        }
        if let Some(proxy) = &self.proxy {
            builder =
                builder.proxy(reqwest::Proxy::all(proxy.url().clone()).map_err(|_| InvalidRoute::Proxy)?);
        }
        Ok(builder.tls_danger_accept_invalid_certs(self.skips_verification))
    }

    /// A connection that one tenant's certificates or proxy opened is never lent to another.
    pub async fn client(&self, clients: &Clients, url: &Url) -> Result<Client, String> {
        let client = if *self == Self::default() {
            clients.shared(url).await
        } else {
            let builder = self.apply(clients.builder(url)).map_err(|error| error.to_string())?;
            super::blocking(move || builder.build()).await
        };
        client.map_err(super::http::describe)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Proxy(Url);

impl Proxy {
    pub fn parse(address: &str) -> Result<Self, InvalidRoute> {
        // Go leaves names to a SOCKS proxy to resolve, which other programs spell `socks5h`.
        let address = address.trim().replacen("socks5://", "socks5h://", 1);
        let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https" | "socks5h") && url.has_host();
        Url::parse(&address).ok().filter(is_usable).map(Self).ok_or(InvalidRoute::Proxy)
    }

    /// From the keys `address`, `username` and `password`.
    pub fn from_secret(secret: &Entries) -> Result<Self, InvalidRoute> {
        let Self(mut url) =
            Self::parse(&String::from_utf8_lossy(given(secret, "address").unwrap_or_default()))?;
        let encoded = |key| given(secret, key).map(|it| percent_encode(it, NON_ALPHANUMERIC).to_string());
        if let Some(username) = encoded("username") {
            let set = url.set_username(&username).and(url.set_password(encoded("password").as_deref()));
            set.map_err(|()| InvalidRoute::Proxy)?;
        }
        Ok(Self(url))
    }

    /// It holds the proxy's user and password.
    pub fn url(&self) -> &Url {
        &self.0
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn secret(entries: &[(&str, &str)]) -> Entries {
        entries.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec().into())).collect()
    }

    #[test]
    fn malformed_certificates_are_refused() {
        for (key, expected) in
            [("caFile", InvalidRoute::Authority), ("tls.key", InvalidRoute::ClientCertificate)]
        {
            assert_eq!(Route::from_secret(&secret(&[(key, "text")])).err(), Some(expected));
        }
    }

    #[test]
    fn the_login_of_a_proxy_stays_text_and_its_address_needs_a_scheme() {
        let login = [("address", "socks5://old@proxy.test:1\n"), ("username", "a@b"), ("password", "%41/")];
        let proxy = Proxy::from_secret(&secret(&login)).unwrap();
        assert_eq!(proxy.url().as_str(), "socks5h://a%40b:%2541%2F@proxy.test:1");
        for address in ["", "proxy.test:3128", "ftp://proxy.test"] {
            assert_eq!(Proxy::parse(address).err(), Some(InvalidRoute::Proxy));
        }
    }
}
