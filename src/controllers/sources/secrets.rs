//! The Secrets that a source names. They are always in its own namespace, and read at every pass.

use k8s_openapi::api::core::v1::Secret;

use super::Failure;
use crate::api::LocalReference;
use crate::cluster::{self, Client, Key, Kind};
use crate::credentials::Entries;
use crate::source::http::Proxy;

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("Secret '{0}' does not exist")]
    Missing(Key),
    #[error("cannot read Secret '{0}': {1}")]
    Unreadable(Key, cluster::Error),
}

impl From<SecretError> for Failure {
    fn from(error: SecretError) -> Self {
        Self::authentication(error)
    }
}

pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Entries, SecretError> {
    let key = Key::new(namespace, name);
    match client.get::<Secret>(&Kind::namespaced::<Secret>(), &key).await {
        Ok(Some(found)) => Ok(found.data.into_iter().flatten().map(|(key, it)| (key, it.0.into())).collect()),
        Ok(None) => Err(SecretError::Missing(key)),
        Err(cause) => Err(SecretError::Unreadable(key, cause)),
    }
}

/// What `spec.proxySecretRef` leads to.
pub async fn proxy(
    client: &Client,
    namespace: &str,
    reference: Option<&LocalReference>,
) -> Result<Option<Proxy>, Failure> {
    let Some(LocalReference { name }) = reference else { return Ok(None) };
    Proxy::from_secret(&read(client, namespace, name).await?).map(Some).map_err(|cause| {
        Failure::authentication(format!("cannot use the proxy of Secret '{namespace}/{name}': {cause}"))
    })
}
