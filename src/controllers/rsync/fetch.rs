//! One fetch of an RSync's source, with the Secrets in Config Sync's format.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use zeroize::Zeroizing;

use super::settings::{Origin, Source};
use crate::api::rsync::GitAuth;
use crate::cluster::Client;
use crate::controllers::sources::secrets::{self, SecretError};
use crate::credentials::Entries;
use crate::manifest::FileTree;
use crate::source::git::{self, CommitFiles, Git, GitHubApp, Installation, Kept, Login, Reference, Remote};
use crate::source::http::{Proxy, Route};
use crate::source::oci::{self, Oci};
use crate::source::{Digest, Limits};

const TIMEOUT: Duration = Duration::from_secs(120);
/// Each takes a thread.
const FETCHES_AT_ONCE: usize = 64;

pub struct Commit {
    /// The hash of a commit, or the digest of an image without its algorithm.
    pub id: String,
    pub tree: Arc<dyn FileTree>,
}

impl PartialEq for Commit {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FetchError {
    /// The spec or a Secret has to be mended.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
}

impl From<SecretError> for FetchError {
    fn from(error: SecretError) -> Self {
        match error {
            SecretError::Missing(_) => Self::Invalid(error.to_string()),
            SecretError::Unreadable(..) => Self::Failed(error.to_string()),
        }
    }
}

/// What the last fetch left, which makes the next cheaper.
#[derive(Default)]
pub struct Known {
    commit: Option<Arc<Commit>>,
    revision: Option<String>,
    digest: Option<Digest>,
    kept: Kept,
}

pub struct Secrets {
    login: Entries,
    authorities: Option<Vec<u8>>,
}

#[derive(Clone)]
pub struct Fetcher {
    client: Client,
    git: Git,
    oci: Oci,
    turns: Arc<Semaphore>,
    largest_read: u64,
}

impl Fetcher {
    pub fn new(client: Client, limits: Limits, largest_read: u64) -> Self {
        Self {
            client,
            git: Git::new(limits),
            oci: Oci::new(limits),
            turns: Semaphore::new(FETCHES_AT_ONCE).into(),
            largest_read,
        }
    }

    /// They come from the RSync's own namespace, and no other.
    pub async fn secrets(&self, namespace: &str, source: &Source) -> Result<Secrets, FetchError> {
        let mut read = Secrets { login: Entries::new(), authorities: None };
        if let Some(name) = &source.secret {
            read.login = secrets::read(&self.client, namespace, name).await?;
        }
        if let Some(name) = &source.authority_secret {
            let entries = secrets::read(&self.client, namespace, name).await?;
            read.authorities = Some(required(&entries, "caCertSecretRef", "cert")?.to_vec());
        }
        Ok(read)
    }

    pub async fn fetch(
        &self,
        origin: &Origin,
        secrets: &Secrets,
        known: &mut Known,
    ) -> Result<Arc<Commit>, FetchError> {
        let _turn = self.turns.acquire().await;
        match origin {
            Origin::Git { url, reference, auth, proxy, skips_verification } => {
                let invalid =
                    |error: &dyn std::fmt::Display| FetchError::Invalid(format!("spec.git: {error}"));
                let in_secret = optional(&secrets.login, "https_proxy").map(text);
                let proxy = proxy.as_ref().or(in_secret.as_deref()).map(|it| Proxy::parse(it));
                let route = Route {
                    authorities: secrets.authorities.clone(),
                    proxy: proxy.transpose().map_err(|error| invalid(&error))?,
                    skips_verification: *skips_verification,
                    ..Route::default()
                };
                let login = git_login(*auth, &secrets.login)?;
                let remote = Remote::parse(url).and_then(|remote| remote.with(login, route));
                self.fetch_git(remote.map_err(|error| invalid(&error))?, reference, known).await?;
            }
            Origin::Oci { image, has_login } => self.pull(image, *has_login, secrets, known).await?,
        }
        known.commit.clone().ok_or_else(|| FetchError::Failed("the source gave no files".into()))
    }

    async fn fetch_git(
        &self,
        remote: Remote,
        reference: &Reference,
        known: &mut Known,
    ) -> Result<(), FetchError> {
        let request = git::Request {
            remote,
            reference: reference.clone(),
            submodules: true,
            known_revision: known.revision.clone(),
            timeout: TIMEOUT,
            kept: known.kept.clone(),
        };
        let fetched = self.git.fetch(request).await;
        if let Some(snapshot) =
            fetched.map_err(|error| FetchError::Failed(format!("cannot fetch {reference}: {error}")))?
        {
            known.revision = Some(snapshot.revision.clone());
            let id = snapshot.commit.clone();
            let files = CommitFiles::from(snapshot).with_largest_read(self.largest_read);
            known.commit = Some(Arc::new(Commit { id, tree: Arc::new(files) }));
        }
        Ok(())
    }

    async fn pull(
        &self,
        image: &str,
        has_login: bool,
        secrets: &Secrets,
        known: &mut Known,
    ) -> Result<(), FetchError> {
        let image = image.parse().map_err(|error| FetchError::Invalid(format!("spec.oci.image: {error}")))?;
        let key = |key| required(&secrets.login, "secretRef", key).map(|value| text(value).to_string());
        let login = match has_login {
            true => Some(oci::Login::Password { username: key("username")?, password: key("password")? }),
            false => None,
        };
        let route = Route { authorities: secrets.authorities.clone(), ..Route::default() };
        let access = oci::Access { login, route, allows_http: false };
        let pulled = self.oci.pull_image(&image, access, known.digest.as_ref(), TIMEOUT).await;
        if let Some(pulled) =
            pulled.map_err(|error| FetchError::Failed(format!("cannot pull the image: {error}")))?
        {
            let id = pulled.digest.to_string().rsplit(':').next().unwrap_or_default().to_owned();
            known.commit = Some(Arc::new(Commit {
                id,
                tree: Arc::new(pulled.tree.with_largest_read(self.largest_read)),
            }));
            known.digest = Some(pulled.digest);
        }
        Ok(())
    }
}

fn optional<'a>(secret: &'a Entries, key: &str) -> Option<&'a Zeroizing<Vec<u8>>> {
    secret.get(key).filter(|value| !value.is_empty())
}

fn required<'a>(secret: &'a Entries, field: &str, key: &str) -> Result<&'a Zeroizing<Vec<u8>>, FetchError> {
    optional(secret, key)
        .ok_or_else(|| FetchError::Invalid(format!("the Secret of {field} has no key {key:?}")))
}

fn text(value: &Zeroizing<Vec<u8>>) -> Zeroizing<String> {
    String::from_utf8_lossy(value).trim().to_owned().into()
}

fn git_login(auth: GitAuth, secret: &Entries) -> Result<Login, FetchError> {
    let key = |key| required(secret, "secretRef", key).cloned();
    Ok(match auth {
        GitAuth::Token => Login::Basic { username: key("username")?, password: key("token")? },
        GitAuth::CookieFile => Login::Cookies(key("cookie_file")?),
        // Without known hosts, anyone on the way could pass for the server and decide what is applied.
        GitAuth::Ssh => {
            Login::Ssh { identity: key("ssh")?, passphrase: None, known_hosts: key("known_hosts")? }
        }
        GitAuth::GithubApp => Login::GitHubApp(github_app(secret)?),
        GitAuth::None | GitAuth::GceNode | GitAuth::GcpServiceAccount => Login::Anonymous,
    })
}

fn github_app(secret: &Entries) -> Result<GitHubApp, FetchError> {
    let invalid = |problem| FetchError::Invalid(format!("the Secret of secretRef {problem}"));
    let [application, client, base_url] = ["application-id", "client-id", "base-url"]
        .map(|key| optional(secret, &format!("github-app-{key}")).map(|value| text(value).to_string()));
    let issuer = application.xor(client);
    let installation = text(required(secret, "secretRef", "github-app-installation-id")?).parse();
    Ok(GitHubApp {
        issuer: issuer
            .ok_or_else(|| invalid("must have one of github-app-application-id and github-app-client-id"))?,
        installation: Installation::Id(
            installation.map_err(|_| invalid("must have a number in github-app-installation-id"))?,
        ),
        private_key: required(secret, "secretRef", "github-app-private-key")?.clone(),
        base_url,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_names_the_key_that_its_secret_lacks() {
        let app = ["github-app-installation-id", "github-app-private-key", "github-app-client-id"];
        for (auth, keys, want) in [
            (GitAuth::Ssh, &["ssh"][..], "known_hosts"),
            (GitAuth::Ssh, &["ssh", "known_hosts"], ""),
            (GitAuth::Token, &["username", "password"], "\"token\""),
            (GitAuth::CookieFile, &[], "cookie_file"),
            (GitAuth::GithubApp, &app, ""),
            (GitAuth::GithubApp, &[&app[..], &["github-app-application-id"]].concat(), "one of"),
        ] {
            let secret = keys.iter().map(|key| (key.to_string(), b"1".to_vec().into())).collect();
            let error = git_login(auth, &secret).err().map(|error| error.to_string()).unwrap_or_default();
            assert!(error.contains(want) && error.is_empty() == want.is_empty(), "{keys:?}: {error}");
        }
    }
}
