//! The credentials, certificates and keys that a spec names.

use k8s_openapi::api::core::v1::ServiceAccount;

use crate::api::oci_repository::OciRepositorySpec;
use crate::cluster::{Client, Key, Kind};
use crate::controllers::sources::{Failure, given, secrets};
use crate::source::http::Route;
use crate::source::oci::{Access, Keychain, PublicKey, Repository};

/// Reads from one object's own namespace.
pub(super) struct Secrets<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
}

impl Secrets<'_> {
    pub async fn access(&self, spec: &OciRepositorySpec, repository: &Repository) -> Result<Access, Failure> {
        let mut keychain = Keychain::default();
        let own = spec.secret_ref.iter().map(|secret| secret.name.clone());
        for name in
            own.chain(self.pull_secrets_of(given(&spec.service_account_name)).await?).collect::<Vec<_>>()
        {
            let entries = secrets::read(self.client, self.namespace, &name).await?;
            keychain.add(&entries).map_err(|cause| Failure::authentication(self.unusable(&name, cause)))?;
        }
        let mut route = Route::default();
        if let Some(secret) = spec.cert_secret_ref.as_ref().filter(|secret| !secret.name.is_empty()) {
            route = Route::from_secret(&secrets::read(self.client, self.namespace, &secret.name).await?)
                .map_err(|cause| Failure::authentication(self.unusable(&secret.name, cause)))?;
        }
        route.proxy = secrets::proxy(self.client, self.namespace, spec.proxy_secret_ref.as_ref()).await?;
        Ok(Access { login: keychain.login_for(repository), route, allows_http: spec.insecure })
    }

    /// At least one.
    pub async fn public_keys(&self, secret: &str) -> Result<Vec<PublicKey>, String> {
        let entries =
            secrets::read(self.client, self.namespace, secret).await.map_err(|it| it.to_string())?;
        let keys = entries.iter().filter(|(name, _)| name.ends_with(".pub")).map(|(name, pem)| {
            PublicKey::from_pem(pem).map_err(|cause| self.unusable(secret, format!("key '{name}': {cause}")))
        });
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        if keys.is_empty() { Err(self.unusable(secret, "no key's name ends in '.pub'")) } else { Ok(keys) }
    }

    async fn pull_secrets_of(&self, service_account: Option<&str>) -> Result<Vec<String>, Failure> {
        let Some(name) = service_account else { return Ok(Vec::new()) };
        let key = Key::new(self.namespace, name);
        match self.client.get::<ServiceAccount>(&Kind::namespaced::<ServiceAccount>(), &key).await {
            Ok(Some(found)) => Ok(found.image_pull_secrets.into_iter().flatten().map(|it| it.name).collect()),
            Ok(None) => Err(Failure::authentication(format!("ServiceAccount '{key}' does not exist"))),
            Err(cause) => {
                Err(Failure::authentication(format!("cannot read ServiceAccount '{key}': {cause}")))
            }
        }
    }

    fn unusable(&self, secret: &str, cause: impl std::fmt::Display) -> String {
        format!("cannot use Secret '{}/{secret}': {cause}", self.namespace)
    }
}
