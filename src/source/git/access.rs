//! Opens connections, and keeps what was costly to prepare for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gix::protocol::transport::Protocol;
use gix::protocol::transport::client::blocking_io::{Transport, http};
use reqwest::Client;
use reqwest::header::HeaderValue;
use russh::keys::PrivateKey;
use url::{Origin, Url};

use super::known_hosts::KnownHosts;
use super::line::Line;
use super::transport::Connection;
use super::{Error, GitHubApp, InvalidRemote, Login, Remote, login, ssh};
use crate::source::http::Route;

const MOST_CLIENTS: usize = 8;

/// GitHub's tokens last an hour.
const LONGEST_TOKEN_USE: Duration = Duration::from_secs(50 * 60);

#[derive(Default)]
pub(super) struct Access {
    /// Making one reads the system's certificates.
    clients: Vec<(Origin, Route, Client)>,
    /// Deriving it from a passphrase is slow on purpose.
    key: Option<(Login, Arc<PrivateKey>)>,
    token: Option<(GitHubApp, HeaderValue, Instant)>,
}

impl Access {
    pub fn connect(&mut self, line: &Line, remote: &Remote) -> Result<Box<dyn Transport>, Error> {
        line.expect_listing();
        let authorization = match &remote.login {
            Login::Ssh { identity, passphrase, known_hosts } => {
                let key = match self.key.take().filter(|(login, _)| *login == remote.login) {
                    Some((_, key)) => key,
                    None => Arc::new(ssh::decode_key(identity, passphrase.as_ref())?),
                };
                self.key = Some((remote.login.clone(), key.clone()));
                return ssh::connect(line, remote, key, KnownHosts::parse(known_hosts, &remote.url)?);
            }
            _ if remote.is_ssh() => return Err(InvalidRemote::SshWithoutKey.into()),
            Login::GitHubApp(app) => Some(self.token(line, app, &remote.route)?),
            login => login.authorization()?,
        };
        let client = self.client(line, &remote.route, &remote.url)?;
        let connection = Connection::new(remote.clone(), authorization, client, line.clone());
        let url = gix::url::parse(remote.url.as_str())?;
        Ok(Box::new(http::Transport::new_http(connection, url, Protocol::V2, false)))
    }

    pub fn forget_token(&mut self) {
        self.token = None;
    }

    fn client(&mut self, line: &Line, route: &Route, url: &Url) -> Result<Client, Error> {
        let origin = url.origin();
        if let Some((.., client)) = self.clients.iter().find(|known| known.0 == origin && known.1 == *route) {
            return Ok(client.clone());
        }
        let client = line.wait(route.client(line.clients(), url))?.map_err(Error::Tls)?;
        self.clients.truncate(MOST_CLIENTS - 1);
        self.clients.insert(0, (origin, route.clone(), client.clone()));
        Ok(client)
    }

    fn token(&mut self, line: &Line, app: &GitHubApp, route: &Route) -> Result<HeaderValue, Error> {
        let now = Instant::now();
        if let Some((_, header, _)) = self.token.as_ref().filter(|(owner, _, end)| owner == app && now < *end)
        {
            return Ok(header.clone());
        }
        let client = self.client(line, route, &app.endpoint(&[]).map_err(Error::GitHubApp)?)?;
        let (token, lifetime) = line.wait(app.token(&client))?.map_err(Error::GitHubApp)?;
        let header = login::basic(b"x-access-token", &token)?;
        self.token = Some((app.clone(), header.clone(), now + LONGEST_TOKEN_USE.min(lifetime / 5 * 4)));
        Ok(header)
    }
}
