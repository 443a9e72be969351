//! Credentials for a registry, and finding them in image pull Secrets.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::Deserialize;

use super::name::{Repository, canonical_registry};
use crate::credentials::Entries;
use crate::source::glob::Glob;

#[derive(Clone, PartialEq, Eq)]
pub enum Login {
    Password {
        username: String,
        password: String,
    },
    /// To be exchanged at the registry's token service, as after `az acr login`.
    IdentityToken(String),
    /// To be shown to the registry as it is.
    RegistryToken(String),
}

/// No message holds a value of the Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPullSecret {
    #[error("key '{0}' does not hold a Docker configuration in JSON")]
    Malformed(&'static str),
    #[error("an 'auth' field is not 'username:password' in base64")]
    Auth,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(alias = "Auths", default)]
    auths: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    username: Option<String>,
    password: Option<String>,
    auth: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

/// The entries of any number of pull Secrets.
#[derive(Default)]
pub struct Keychain {
    /// By `<host pattern>[:<port>][/<start of the path>]`.
    logins: BTreeMap<String, Login>,
}

impl Keychain {
    /// An earlier Secret wins over a later one for the same address.
    pub fn add(&mut self, secret: &Entries) -> Result<(), InvalidPullSecret> {
        let entries = match (secret.get(".dockerconfigjson"), secret.get(".dockercfg")) {
            (Some(json), _) => decode::<Configuration>(json, ".dockerconfigjson")?.auths,
            (None, Some(json)) => decode(json, ".dockercfg")?,
            (None, None) => BTreeMap::new(),
        };
        for (address, entry) in entries {
            if let Some(login) = entry.into_login()? {
                self.logins.entry(scope_of(&address)).or_insert(login);
            }
        }
        Ok(())
    }

    /// As in the kubelet, the last in lexical order wins: a longer path over a shorter, a name over `*`.
    pub fn login_for(&self, repository: &Repository) -> Option<Login> {
        self.logins.iter().rev().find(|(scope, _)| covers(scope, repository)).map(|(_, login)| login.clone())
    }
}

fn decode<T: serde::de::DeserializeOwned>(json: &[u8], key: &'static str) -> Result<T, InvalidPullSecret> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(|_| InvalidPullSecret::Malformed(key))
}

impl Entry {
    fn into_login(self) -> Result<Option<Login>, InvalidPullSecret> {
        let given = |field: Option<String>| field.filter(|value| !value.is_empty());
        let pair = match given(self.auth) {
            Some(auth) => Some(split_auth(&auth).ok_or(InvalidPullSecret::Auth)?),
            None => given(self.username).zip(self.password),
        };
        Ok((given(self.registrytoken).map(Login::RegistryToken))
            .or(given(self.identitytoken).map(Login::IdentityToken))
            .or(pair.map(|(username, password)| Login::Password { username, password })))
    }
}

/// `base64` breaks long lines, and its padding is often dropped.
fn split_auth(auth: &str) -> Option<(String, String)> {
    let pair = BASE64_STANDARD_NO_PAD.decode(auth.replace(['\r', '\n', '='], "")).ok()?;
    let (username, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
    Some((username.into(), password.into()))
}

/// `docker login` writes addresses such as `https://index.docker.io/v1/`.
fn scope_of(address: &str) -> String {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (registry, path) = address.split_once('/').unwrap_or((address, ""));
    let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
    format!("{}/{path}", canonical_registry(registry))
}

/// A `*` stands for one label of the host, and the port must be the same.
fn covers(scope: &str, repository: &Repository) -> bool {
    let (registry, path) = scope.split_once('/').unwrap_or((scope, ""));
    let split = |name| str::rsplit_once(name, ':').unwrap_or((name, ""));
    let ((pattern, wanted_port), (host, port)) = (split(registry), split(&repository.registry));
    let fits = |(pattern, label)| Glob::parse(pattern).is_some_and(|glob| glob.matches(label));
    let is_like = pattern.matches('.').count() == host.matches('.').count()
        && pattern.split('.').zip(host.split('.')).all(fits);
    (pattern == host || is_like) && wanted_port == port && repository.path.starts_with(path)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::source::route::tests::secret;

    fn keychain(secrets: &[(&str, Value)]) -> Result<Keychain, InvalidPullSecret> {
        let mut keychain = Keychain::default();
        for (key, json) in secrets {
            keychain.add(&secret(&[(key, &json.to_string())]))?;
        }
        Ok(keychain)
    }

    fn user_for(keychain: &Keychain, repository: &str) -> Option<String> {
        keychain.login_for(&repository.parse().unwrap()).map(|login| match login {
            Login::Password { username, .. } => username,
            Login::IdentityToken(token) | Login::RegistryToken(token) => token,
        })
    }

    #[test]
    fn a_login_goes_only_to_the_host_port_and_path_that_it_names() {
        let user = |name: &str| json!({"username": name, "password": "p"});
        let first = json!({"auths": {
            "r.test": user("host"), "r.test/team": user("team"), "*.r.test": user("any"),
            "r.test:5000": {"auth": "cG9ydDpwOnE"}, "https://index.docker.io/v1/": user("hub"),
            "[::1]:5000": {"auth": "MDA6", "identitytoken": "token"},
        }});
        let second = json!({"r.test": user("later"), "old.test": user("old")});
        let keychain = keychain(&[(".dockerconfigjson", first), (".dockercfg", second)]).unwrap();
        for (repository, expected) in [
            ("r.test/app", Some("host")),
            ("r.test/team/app", Some("team")),
            ("eu.r.test/app", Some("any")),
            ("r.test:5000/app", Some("port")),
            ("docker.io/app", Some("hub")),
            ("[::1]:5000/app", Some("token")),
            ("old.test/app", Some("old")),
            ("r.test:5001/app", None),
            ("a.eu.r.test/app", None),
            ("r.test.other.test/app", None),
        ] {
            assert_eq!(user_for(&keychain, repository).as_deref(), expected, "{repository}");
        }
    }

    #[test]
    fn a_malformed_secret_is_refused_and_not_quoted() {
        for json in [json!({"auths": "hunter2"}), json!({"auths": {"r.test": {"auth": "hunter2"}}})] {
            let error = keychain(&[(".dockerconfigjson", json)]).err().unwrap();
            assert!(!error.to_string().contains("hunter2"));
        }
    }
}
