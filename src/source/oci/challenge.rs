//! What a registry asks for when it answers 401.

use std::net::IpAddr;

use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use url::{Host, Url};

use super::Error;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Challenge {
    Basic,
    /// A token from the service at `realm`.
    Bearer {
        realm: Url,
        service: Option<String>,
    },
}

impl Challenge {
    /// `registry` is the address that answered.
    pub fn of(headers: &HeaderMap, registry: &Url) -> Result<Self, Error> {
        let offers = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut offers = offers.flat_map(|value| http_auth::parse_challenges(value).unwrap_or_default());
        let Some(bearer) = offers.find(|offer| offer.scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(Self::Basic);
        };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let realm = realm.ok_or(Error::Misdirects("names no valid token service"))?;
        if realm.scheme() != "https" && realm.scheme() != registry.scheme() {
            return Err(Error::Misdirects("names an unencrypted token service"));
        }
        // The registry would be sent whatever token that address gives out, such as the node's.
        if realm.host() != registry.host() && is_internal(&realm) {
            return Err(Error::Misdirects("names a token service at another, internal address"));
        }
        Ok(Self::Bearer { realm, service: parameter("service") })
    }
}

fn is_internal(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::V4(address),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        Some(Host::Domain(name)) => return name == "localhost",
        None => return true,
    };
    let is_local = match address {
        IpAddr::V4(address) => address.is_private() || address.is_link_local(),
        IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local(),
    };
    is_local || address.is_loopback() || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn challenge(registry: &str, header: &str) -> Result<Challenge, Error> {
        let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, header.parse().unwrap())]);
        Challenge::of(&headers, &registry.parse().unwrap())
    }

    #[test]
    fn a_token_is_preferred_to_a_password() {
        let both = r#"Basic realm="x", Bearer realm="https://auth.test/t?a=1",service="r,test""#;
        let realm = "https://auth.test/t?a=1".parse().unwrap();
        let expected = Challenge::Bearer { realm, service: Some("r,test".into()) };
        assert_eq!(challenge("https://r.test", both).unwrap(), expected);
        assert_eq!(challenge("https://r.test", r#"Basic realm="x""#).unwrap(), Challenge::Basic);
    }

    #[test]
    fn a_token_service_may_be_neither_less_encrypted_nor_at_another_internal_address() {
        for (registry, realm, is_accepted) in [
            ("http://r.test", "http://auth.test", true),
            ("https://10.0.0.1", "https://10.0.0.1:5001", true),
            ("https://r.test", "http://r.test", false),
            ("https://r.test", "file:///token", false),
            ("http://r.test", "http://169.254.0.1", false),
            ("https://r.test", "https://[::ffff:10.0.0.1]", false),
            ("https://r.test", "https://localhost", false),
        ] {
            assert_eq!(
                challenge(registry, &format!(r#"Bearer realm="{realm}""#)).is_ok(),
                is_accepted,
                "{realm}"
            );
        }
    }
}
