//! A repository's address and the credentials for it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderValue;
use reqwest::{Certificate, Client, Identity};
use url::Url;

use crate::source::http::{Clients, public_url};

/// No message holds the URL or a value of the Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRemote {
    #[error("the URL is invalid: {0}")]
    Url(#[from] url::ParseError),
    #[error("the URL has a query or a fragment")]
    UrlSuffix,
    #[error("URLs of scheme '{0}' are not supported, only http and https")]
    Scheme(String),
    #[error("there is a password but no username")]
    PasswordWithoutUsername,
    #[error("key 'bearerToken' holds a line break or another character that no HTTP header can carry")]
    BearerToken,
    #[error("key '{0}' holds no PEM certificate")]
    Authority(&'static str),
    #[error("keys 'tls.crt' and 'tls.key' must hold a PEM certificate and its private key")]
    ClientCertificate,
}

pub struct Remote {
    /// Without the credentials that it was given with.
    pub(super) url: Url,
    url_username: Vec<u8>,
    url_password: Vec<u8>,
    authorization: Option<HeaderValue>,
    authorities: Vec<Certificate>,
    identity: Option<Identity>,
}

impl Remote {
    /// The user and password of the URL take effect with [`Self::authenticated`].
    pub fn parse(url: &str) -> Result<Self, InvalidRemote> {
        let url = Url::parse(url)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(InvalidRemote::Scheme(url.scheme().to_owned()));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(InvalidRemote::UrlSuffix);
        }
        Ok(Self {
            url: public_url(&url),
            url_username: percent_decode_str(url.username()).collect(),
            url_password: percent_decode_str(url.password().unwrap_or_default()).collect(),
            authorization: None,
            authorities: Vec::new(),
            identity: None,
        })
    }

    /// Takes the data of a Secret in Flux's format, which may be empty. The URL fills what it lacks.
    pub fn authenticated(mut self, secret: &BTreeMap<String, Vec<u8>>) -> Result<Self, InvalidRemote> {
        let value = |key: &str| secret.get(key).map(Vec::as_slice).filter(|value| !value.is_empty());
        let username = value("username").unwrap_or(&self.url_username);
        let password = value("password").unwrap_or(&self.url_password);
        let header = match value("bearerToken") {
            Some(token) => Some([b"Bearer ", token].concat()),
            None if !username.is_empty() => Some(
                format!("Basic {}", BASE64_STANDARD.encode([username, password].join(&b':'))).into_bytes(),
            ),
            None if !password.is_empty() => return Err(InvalidRemote::PasswordWithoutUsername),
            None => None,
        };
        if let Some(header) = header {
            let mut header = HeaderValue::from_bytes(&header).map_err(|_| InvalidRemote::BearerToken)?;
            header.set_sensitive(true);
            self.authorization = Some(header);
        }
        if let Some((key, pem)) = ["ca.crt", "caFile"].into_iter().find_map(|key| Some((key, value(key)?))) {
            let certificates = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
            self.authorities = certificates.ok_or(InvalidRemote::Authority(key))?;
        }
        if value("tls.crt").is_some() || value("tls.key").is_some() {
            let pem = ["tls.crt", "tls.key"].map(|key| value(key).unwrap_or_default()).join(&b'\n');
            self.identity = Some(Identity::from_pem(&pem).map_err(|_| InvalidRemote::ClientCertificate)?);
        }
        Ok(self)
    }

    /// A connection that one tenant's certificates opened is never lent to another.
    pub(super) async fn client(&self, clients: &Clients) -> reqwest::Result<Client> {
        if self.authorities.is_empty() && self.identity.is_none() {
            return clients.shared(&self.url).await;
        }
        let adjust = |builder: reqwest::ClientBuilder| {
            let builder = builder.tls_certs_merge(self.authorities.clone());
            self.identity.iter().cloned().fold(builder, reqwest::ClientBuilder::identity)
        };
        clients.custom(&self.url, adjust).await
    }

    /// Credentials go only to the server that they were given for.
    pub(super) fn authorization_for(&self, target: &Url) -> Option<HeaderValue> {
        self.authorization.clone().filter(|_| self.is_same_server(target))
    }

    /// Why a redirect must not be followed, if it must not.
    pub(super) fn objection_to_redirect(&self, from: &Url, to: &Url) -> Option<&'static str> {
        if from.scheme() == "https" && to.scheme() != "https" {
            return Some("the server redirects from HTTPS to an unencrypted address");
        }
        (self.identity.is_some() && !self.is_same_server(to))
            .then_some("the server redirects to another host, which must not see the client certificate")
    }

    /// The same scheme, host and port, or the usual step up from port 80 to HTTPS.
    fn is_same_server(&self, target: &Url) -> bool {
        let usual_ports = self.url.port().is_none() && target.port().is_none();
        self.url.origin() == target.origin()
            || (usual_ports && target.scheme() == "https" && self.url.host() == target.host())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remote(url: &str, secret: &[(&str, &str)]) -> Result<Remote, InvalidRemote> {
        let secret = secret.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec()));
        Remote::parse(url)?.authenticated(&secret.collect())
    }

    #[test]
    fn a_token_wins_and_the_url_fills_what_the_secret_lacks() {
        let basic = |pair: &str| Some(format!("Basic {}", BASE64_STANDARD.encode(pair)));
        for (url, secret, expected) in [
            ("https://git.test/r", &[][..], None),
            ("https://u:p%40@git.test/r", &[], basic("u:p@")),
            ("https://u:p@git.test/r", &[("password", "s")], basic("u:s")),
            ("https://git.test/r", &[("username", "token")], basic("token:")),
            ("https://u:p@git.test/r", &[("username", "a"), ("bearerToken", "t")], Some("Bearer t".into())),
        ] {
            let remote = remote(url, secret).unwrap();
            assert_eq!(remote.url.as_str(), "https://git.test/r");
            let header = remote.authorization_for(&remote.url);
            assert_eq!(header.map(|header| header.to_str().unwrap().to_owned()), expected, "{url}");
        }
    }

    #[test]
    fn malformed_secrets_are_refused() {
        for (key, value, expected) in [
            ("password", "p", InvalidRemote::PasswordWithoutUsername),
            ("bearerToken", "t\r\nHost: other", InvalidRemote::BearerToken),
            ("caFile", "text", InvalidRemote::Authority("caFile")),
            ("tls.key", "text", InvalidRemote::ClientCertificate),
        ] {
            assert_eq!(remote("https://git.test/r", &[(key, value)]).err(), Some(expected));
        }
    }

    #[test]
    fn credentials_stay_with_their_server() {
        for (from, to, sent) in [
            ("https://u:p@git.test/a", "https://git.test/b", true),
            ("http://u:p@git.test/a", "https://git.test/a", true),
            ("https://u:p@git.test/a", "http://git.test/a", false),
            ("https://u:p@git.test/a", "https://git.test:444/a", false),
            ("https://u:p@git.test/a", "https://sub.git.test/a", false),
        ] {
            assert_eq!(
                remote(from, &[]).unwrap().authorization_for(&to.parse().unwrap()).is_some(),
                sent,
                "{to}"
            );
        }
    }

    #[test]
    fn no_redirect_drops_encryption_or_shows_the_client_certificate_to_another_host() {
        let issued = rcgen::generate_simple_self_signed(["client".to_owned()]).unwrap();
        let secret = [("tls.crt", &*issued.cert.pem()), ("tls.key", &*issued.signing_key.serialize_pem())];
        let follows = |secret, to: &str| {
            let remote = remote("https://git.test/a", secret).unwrap();
            remote.objection_to_redirect(&remote.url, &to.parse().unwrap()).is_none()
        };
        assert!(follows(&[], "https://other.test/a") && follows(&secret, "https://git.test/b"));
        assert!(!follows(&[], "http://git.test/a") && !follows(&secret, "https://other.test/a"));
    }
}
