//! Who we are to a Git server.

use reqwest::header::HeaderValue;
use zeroize::Zeroizing;

use super::{GitHubApp, InvalidRemote};
use crate::http_client;

pub type Secret = Zeroizing<Vec<u8>>;

#[derive(Clone, PartialEq, Eq)]
pub enum Login {
    /// Or with the user and password of the URL.
    Anonymous,
    Basic {
        username: Secret,
        password: Secret,
    },
    Bearer(Secret),
    /// A cookie file in the format of curl.
    Cookies(Secret),
    Ssh {
        identity: Secret,
        passphrase: Option<Secret>,
        known_hosts: Secret,
    },
    GitHubApp(GitHubApp),
}

impl Login {
    /// `None` for a login that has no such header, or must ask for it first.
    pub(super) fn authorization(&self) -> Result<Option<HeaderValue>, InvalidRemote> {
        match self {
            Self::Basic { username, .. } if username.is_empty() => {
                Err(InvalidRemote::PasswordWithoutUsername)
            }
            Self::Basic { username, password } => basic(username, password).map(Some),
            Self::Bearer(token) => sensitive(&[b"Bearer ", token.trim_ascii()].concat()).map(Some),
            Self::Anonymous | Self::Cookies(_) | Self::Ssh { .. } | Self::GitHubApp(_) => Ok(None),
        }
    }
}

pub(super) fn basic(username: &[u8], password: &[u8]) -> Result<HeaderValue, InvalidRemote> {
    sensitive(http_client::basic(username, password).as_bytes())
}

pub(super) fn sensitive(value: &[u8]) -> Result<HeaderValue, InvalidRemote> {
    http_client::sensitive(value).ok_or(InvalidRemote::Header)
}
