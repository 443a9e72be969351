//! A repository's address and the credentials for it.

use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::{Login, Secret};
use crate::credentials::Entries;
use crate::source::http::{InvalidRoute, Proxy, Route, public_url};
use crate::source::route::given;

/// No message holds the URL or a value of the Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRemote {
    #[error("the URL is invalid: {0}")]
    Url(#[from] url::ParseError),
    #[error("the URL has a query or a fragment")]
    UrlSuffix,
    #[error("URLs of scheme '{0}' are not supported, only http, https and ssh")]
    Scheme(String),
    #[error("there is a password but no username")]
    PasswordWithoutUsername,
    #[error("a token or cookie holds a line break or another character that no HTTP header can carry")]
    Header,
    #[error("SSH needs a private key and known_hosts")]
    SshWithoutKey,
    #[error("a private key for SSH is of no use with an HTTP or HTTPS URL")]
    KeyWithoutSsh,
    #[error("the SSH identity {0}")]
    Identity(&'static str),
    #[error("line {0} of known_hosts revokes a key that cannot be read")]
    Revocation(usize),
    #[error("SSH can pass through a socks5:// or http:// proxy, but not through an https:// one")]
    SshProxy,
    #[error("a GitHub App needs {0}")]
    GitHubApp(&'static str),
    #[error(transparent)]
    Route(#[from] InvalidRoute),
}

#[derive(Clone)]
pub struct Remote {
    /// Without the credentials that it was given with.
    pub(super) url: Url,
    url_username: Secret,
    url_password: Secret,
    /// Whether the path starts in the user's home, as in `user@host:path`.
    is_relative: bool,
    pub(super) login: Login,
    pub(super) route: Route,
}

impl Remote {
    /// The user and password of the URL take effect with [`Self::with`] or [`Self::authenticated`].
    pub fn parse(url: &str) -> Result<Self, InvalidRemote> {
        let short_form =
            url.split_once(':').filter(|(host, path)| !host.contains('/') && !path.starts_with("//"));
        let url = match short_form {
            Some((host, path)) => {
                const SPECIAL: &percent_encoding::AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#');
                Url::parse(&format!(
                    "ssh://{host}/{}",
                    utf8_percent_encode(path.trim_start_matches('/'), SPECIAL)
                ))?
            }
            None => Url::parse(url)?,
        };
        if !matches!(url.scheme(), "http" | "https" | "ssh") {
            return Err(InvalidRemote::Scheme(url.scheme().to_owned()));
        }
        if url.host_str().is_none_or(str::is_empty) {
            return Err(url::ParseError::EmptyHost.into());
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(InvalidRemote::UrlSuffix);
        }
        let decoded = |text| Secret::new(percent_decode_str(text).collect());
        Ok(Self {
            url: public_url(&url),
            url_username: decoded(url.username()),
            url_password: decoded(url.password().unwrap_or_default()),
            is_relative: short_form.is_some_and(|(_, path)| !path.starts_with('/')),
            login: Login::Anonymous,
            route: Route::default(),
        })
    }

    pub fn with(self, login: Login, route: Route) -> Result<Self, InvalidRemote> {
        let has_user = !self.url_username.is_empty() || !self.url_password.is_empty();
        let login = match (self.is_ssh(), login) {
            (true, login @ Login::Ssh { .. }) => login,
            (true, _) => return Err(InvalidRemote::SshWithoutKey),
            (false, Login::Ssh { .. }) => return Err(InvalidRemote::KeyWithoutSsh),
            (false, Login::Anonymous) if has_user => {
                Login::Basic { username: self.url_username.clone(), password: self.url_password.clone() }
            }
            (false, login) => login,
        };
        login.authorization()?;
        route.check()?;
        Ok(Self { login, route, ..self })
    }

    /// Takes the data of a Secret in Flux's format, which may be empty. The URL fills what it lacks.
    pub fn authenticated(self, secret: &Entries) -> Result<Self, InvalidRemote> {
        let value = |key| given(secret, key).map(|value| Secret::new(value.to_vec()));
        let login = if self.is_ssh() {
            let (identity, known_hosts) =
                value("identity").zip(value("known_hosts")).ok_or(InvalidRemote::SshWithoutKey)?;
            Login::Ssh { identity, passphrase: value("password"), known_hosts }
        } else {
            match (value("bearerToken"), value("username"), value("password")) {
                (Some(token), ..) => Login::Bearer(token),
                (None, None, None) => Login::Anonymous,
                (None, username, password) => Login::Basic {
                    username: username.unwrap_or_else(|| self.url_username.clone()),
                    password: password.unwrap_or_else(|| self.url_password.clone()),
                },
            }
        };
        self.with(login, Route::from_secret(secret)?)
    }

    pub fn through(mut self, proxy: Option<Proxy>) -> Self {
        self.route.proxy = proxy;
        self
    }

    /// It holds no credential.
    pub fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn is_ssh(&self) -> bool {
        self.url.scheme() == "ssh"
    }

    pub(super) fn ssh_user(&self) -> String {
        if self.url_username.is_empty() {
            "git".into()
        } else {
            String::from_utf8_lossy(&self.url_username).into()
        }
    }

    /// As the server is to see it. One that looks like an option would be taken for one.
    pub(super) fn ssh_path(&self) -> String {
        let path = percent_decode_str(self.url.path()).decode_utf8_lossy();
        match path.strip_prefix('/') {
            Some(rest) if self.is_relative && rest.starts_with('-') => format!("./{rest}"),
            Some(rest) if self.is_relative || rest.starts_with('~') => rest.into(),
            _ => path.into(),
        }
    }

    /// Whoever can commit chooses this address, so it gets no password or client certificate unless it
    /// is on our own server. An SSH key is not given away by use, and cookies name their own hosts.
    pub(super) fn of_submodule(&self, address: &str) -> Result<Self, InvalidRemote> {
        if address.starts_with("./") || address.starts_with("../") {
            let folder = Url::parse(&format!("{}/", self.url.as_str().trim_end_matches('/')))?;
            let mut url = self.url.clone();
            url.set_path(folder.join(address)?.path());
            return Ok(Self { url, ..self.clone() });
        }
        let (other, route) = (Self::parse(address)?, self.route.clone());
        match &self.login {
            _ if other.is_ssh() => other.with(self.login.clone(), route),
            Login::Anonymous if self.is_same_server(&other.url) => other.with(Login::Anonymous, route),
            login if self.is_same_server(&other.url) => other.with(login.clone(), route),
            login @ Login::Cookies(_) => other.with(login.clone(), Route { identity: None, ..route }),
            _ => other.with(Login::Anonymous, Route { identity: None, ..route }),
        }
    }

    /// Why a redirect must not be followed, if it must not.
    pub(super) fn objection_to_redirect(&self, from: &Url, to: &Url) -> Option<&'static str> {
        if from.scheme() == "https" && to.scheme() != "https" {
            return Some("the server redirects from HTTPS to an unencrypted address");
        }
        (self.route.identity.is_some() && !self.is_same_server(to))
            .then_some("the server redirects to another host, which must not see the client certificate")
    }

    /// The same scheme, host and port, or the usual step up from port 80 to HTTPS. Credentials go only there.
    pub(super) fn is_same_server(&self, target: &Url) -> bool {
        let is_step_up = (self.url.scheme(), target.scheme()) == ("http", "https")
            && (self.url.port(), target.port()) == (None, None)
            && self.url.host() == target.host();
        self.url.origin() == target.origin() || is_step_up
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;

    use super::*;
    use crate::source::route::tests::secret;

    const SSH: [(&str, &str); 2] = [("identity", "key"), ("known_hosts", "hosts")];

    fn remote(url: &str, entries: &[(&str, &str)]) -> Result<Remote, InvalidRemote> {
        Remote::parse(url)?.authenticated(&secret(entries))
    }

    fn authorization(remote: &Remote) -> Option<String> {
        remote.login.authorization().unwrap().map(|header| header.to_str().unwrap().to_owned())
    }

    fn with_client_certificate() -> Remote {
        let issued = rcgen::generate_simple_self_signed(["client".to_owned()]).unwrap();
        let (certificate, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
        remote("https://u:p@git.test/team/a.git", &[("tls.crt", &certificate), ("tls.key", &key)]).unwrap()
    }

    #[test]
    fn a_token_wins_and_the_url_fills_what_the_secret_lacks() {
        let basic = |pair: &str| Some(format!("Basic {}", BASE64_STANDARD.encode(pair)));
        for (url, secret, expected) in [
            ("https://git.test/r", &[][..], None),
            ("https://u:p%40@git.test/r", &[], basic("u:p@")),
            ("https://u:p@git.test/r", &[("password", "s")], basic("u:s")),
            ("https://git.test/r", &[("username", "token")], basic("token:")),
            ("https://git.test/r", &[("username", "\u{feff}u\r\n"), ("password", " p \n")], basic("u: p ")),
            ("https://u:p@git.test/r", &[("username", "a"), ("bearerToken", "t\n")], Some("Bearer t".into())),
        ] {
            let remote = remote(url, secret).unwrap();
            assert_eq!(
                (remote.url.as_str(), authorization(&remote)),
                ("https://git.test/r", expected),
                "{url}"
            );
        }
    }

    #[test]
    fn malformed_secrets_are_refused() {
        for (url, key, value, expected) in [
            ("https://git.test/r", "password", "p", InvalidRemote::PasswordWithoutUsername),
            ("https://git.test/r", "bearerToken", "t\r\nHost: other", InvalidRemote::Header),
            ("ssh://git.test/r", "identity", "key", InvalidRemote::SshWithoutKey),
        ] {
            assert_eq!(remote(url, &[(key, value)]).err(), Some(expected));
        }
    }

    #[test]
    fn an_ssh_address_gives_the_user_and_the_path_that_git_would_send() {
        for (url, user, path) in [
            ("ssh://git.test:2222/team/a%20b.git", "git", "/team/a b.git"),
            ("ssh://me@git.test/~you/r", "me", "~you/r"),
            ("me@git.test:team/100%.git", "me", "team/100%.git"),
            ("git.test:/srv/r", "git", "/srv/r"),
            ("git.test:--help", "git", "./--help"),
        ] {
            let remote = remote(url, &SSH).unwrap();
            assert_eq!((remote.ssh_user().as_str(), remote.ssh_path().as_str()), (user, path));
        }
    }

    #[test]
    fn credentials_stay_with_their_server() {
        for (from, to, sent) in [
            ("https://git.test/a", "https://git.test/b", true),
            ("http://git.test/a", "https://git.test/a", true),
            ("https://git.test/a", "http://git.test/a", false),
            ("https://git.test/a", "https://git.test:444/a", false),
            ("https://git.test/a", "https://sub.git.test/a", false),
        ] {
            assert_eq!(remote(from, &[]).unwrap().is_same_server(&to.parse().unwrap()), sent, "{to}");
        }
    }

    #[test]
    fn a_submodule_elsewhere_gets_neither_password_nor_certificate() {
        for (address, url, is_trusted) in [
            ("../b.git", "https://git.test/team/b.git", true),
            ("./b", "https://git.test/team/a.git/b", true),
            ("../../../../other.test/b", "https://git.test/other.test/b", true),
            ("https://git.test/b", "https://git.test/b", true),
            ("http://git.test/b", "http://git.test/b", false),
            ("https://other.test/b", "https://other.test/b", false),
        ] {
            let other = with_client_certificate().of_submodule(address).unwrap();
            assert_eq!(other.url.as_str(), url);
            assert_eq!(
                [authorization(&other).is_some(), other.route.identity.is_some()],
                [is_trusted; 2],
                "{url}"
            );
        }
        for address in ["file:///etc", "/etc", "ext::sh -c x", "git@git.test:b"] {
            assert!(with_client_certificate().of_submodule(address).is_err(), "{address}");
        }
        let beside = remote("git@git.test:team/a", &SSH).unwrap().of_submodule("../b").unwrap();
        assert_eq!(beside.ssh_path(), "team/b");
    }

    #[test]
    fn no_redirect_drops_encryption_or_shows_the_client_certificate_to_another_host() {
        let follows = |remote: &Remote, to: &str| {
            remote.objection_to_redirect(&remote.url, &to.parse().unwrap()).is_none()
        };
        let (plain, certified) = (remote("https://git.test/a", &[]).unwrap(), with_client_certificate());
        assert!(follows(&plain, "https://other.test/a") && follows(&certified, "https://git.test/b"));
        assert!(!follows(&plain, "http://git.test/a") && !follows(&certified, "https://other.test/a"));
    }
}
