//! The credentials and the proxy that a spec names.

use std::sync::Arc;

use super::GitRepositories;

use crate::api::git_repository::{GitProvider, GitRepositorySpec};
use crate::controllers::sources::{Failure, given, secrets};
use crate::credentials::{Context, Credentials, Entries, ServiceAccount};
use crate::source::git::{GitHubApp, InvalidRemote, Login, Remote};
use crate::source::http::Route;

const MISCONFIGURED: &str = "InvalidProviderConfiguration";

/// What the providers `aws` and `azure` need.
pub struct Clouds {
    pub context: Arc<Context>,
    /// The feature gate `ObjectLevelWorkloadIdentity`.
    pub allows_service_accounts: bool,
    /// If not empty, it takes the place of the controller's own identity.
    pub default_service_account: String,
}

/// Its tokens are cached for as long as it lives.
pub(super) struct CloudIdentity {
    account: Option<ServiceAccount>,
    credentials: Credentials,
}

impl GitRepositories {
    pub(super) async fn log_in(
        &self,
        remote: Remote,
        namespace: &str,
        spec: &GitRepositorySpec,
        identity: &mut Option<CloudIdentity>,
    ) -> Result<Remote, Failure> {
        let (origin, secret) = match &spec.secret_ref {
            Some(it) => (
                format!("Secret '{namespace}/{}'", it.name),
                secrets::read(&self.client, namespace, &it.name).await?,
            ),
            None => ("spec.url".to_owned(), Entries::new()),
        };
        let unusable = |cause: InvalidRemote| {
            Failure::authentication(format!("cannot use the credentials of {origin}: {cause}"))
        };
        let issued = match (spec.provider.unwrap_or_default(), GitHubApp::from_secret(&secret)) {
            (GitProvider::Generic, None) => None,
            (GitProvider::Generic, Some(_)) => {
                let message = format!("{origin} has key githubAppID, but spec.provider is not github");
                return Err(Failure::fetch(MISCONFIGURED, message));
            }
            (GitProvider::Github, Some(app)) => Some(Login::GitHubApp(app.map_err(unusable)?)),
            (GitProvider::Github, None) => {
                let failure =
                    Failure::fetch(MISCONFIGURED, "provider github needs a secretRef with key githubAppID");
                return Err(if spec.secret_ref.is_none() { failure.stalling() } else { failure });
            }
            (GitProvider::Aws | GitProvider::Azure, _) => {
                Some(self.cloud_login(&remote, namespace, spec, &secret, identity).await?)
            }
        };
        let remote = match issued {
            Some(login) => {
                Route::from_secret(&secret).map_err(Into::into).and_then(|route| remote.with(login, route))
            }
            None => remote.authenticated(&secret),
        };
        let proxy = secrets::proxy(&self.client, namespace, spec.proxy_secret_ref.as_ref()).await?;
        Ok(remote.map_err(unusable)?.through(proxy))
    }

    async fn cloud_login(
        &self,
        remote: &Remote,
        namespace: &str,
        spec: &GitRepositorySpec,
        secret: &Entries,
        identity: &mut Option<CloudIdentity>,
    ) -> Result<Login, Failure> {
        let clouds = &self.clouds;
        let name = given(&spec.service_account_name).unwrap_or(&clouds.default_service_account);
        let account =
            (!name.is_empty()).then(|| ServiceAccount { namespace: namespace.into(), name: name.into() });
        if account.is_some() && !clouds.allows_service_accounts {
            let message = format!(
                "the identity of ServiceAccount '{name}' needs --feature-gates=ObjectLevelWorkloadIdentity=true"
            );
            return Err(Failure::fetch("FeatureGateDisabled", message).stalling());
        }
        if account.is_none() && could_be_overheard(spec, secret) {
            let message = "the controller's own identity is not sent through a proxy with a CA from the spec: set spec.serviceAccountName";
            return Err(Failure::fetch(MISCONFIGURED, message));
        }
        let failed =
            |cause| Failure::authentication(format!("cannot get credentials from the provider: {cause}"));
        let credentials = match identity.take().filter(|known| known.account == account) {
            Some(known) => known.credentials,
            None => Credentials::for_git(&clouds.context, account.clone()).map_err(failed)?,
        };
        let credentials = &identity.insert(CloudIdentity { account, credentials }).credentials;
        let bytes = |text: &str| text.as_bytes().to_vec().into();
        if spec.provider == Some(GitProvider::Azure) {
            return Ok(Login::Bearer(bytes(
                &credentials.azure_devops_token(remote.url()).await.map_err(failed)?,
            )));
        }
        let [username, password] = credentials.code_commit_login(remote.url()).await.map_err(failed)?;
        Ok(Login::Basic { username: bytes(&username), password: bytes(&password) })
    }
}

/// Whoever chooses both the proxy and the CA can read what is sent, and may be a tenant.
fn could_be_overheard(spec: &GitRepositorySpec, secret: &Entries) -> bool {
    spec.proxy_secret_ref.is_some()
        && Route::from_secret(secret).is_ok_and(|route| route.authorities.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tenant_cannot_listen_in_on_the_controllers_cloud_identity() {
        let pem = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.pem();
        let authority = Entries::from([("ca.crt".into(), pem.into_bytes().into())]);
        let spec = |proxy| {
            serde_json::from_value(json!({"url": "", "interval": "1m", "proxySecretRef": proxy})).unwrap()
        };
        let (proxied, direct) = (spec(json!({"name": "a"})), spec(json!(null)));
        assert!(could_be_overheard(&proxied, &authority));
        assert!(!could_be_overheard(&proxied, &Entries::new()) && !could_be_overheard(&direct, &authority));
    }
}
