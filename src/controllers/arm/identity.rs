//! Which credential an object uses.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::blueprint::{self, Store};
use super::failure::Reason;
use super::reader::{Reader, Stored};
use super::settings::{Settings, WORKLOAD_IDENTITY_NAMESPACES};
use crate::api::arm::{CREDENTIAL_FROM, NAMESPACE_CREDENTIAL};
use crate::azure::{Client, Cloud};
use crate::credentials::{AzurePrincipal, Environment};
use crate::manager::mirror::Failure;

const SUBSCRIPTION: &str = "AZURE_SUBSCRIPTION_ID";
const CLIENT_SECRET: &str = "AZURE_CLIENT_SECRET";
const CERTIFICATE: &str = "AZURE_CLIENT_CERTIFICATE";

#[derive(Clone)]
pub struct Identity {
    pub client: Arc<Client>,
    /// Changes with the Secret that it came from.
    pub version: String,
}

pub struct Identities {
    cloud: Arc<Cloud>,
    global: Result<Arc<Client>, Failure>,
    /// By a hash of the Secret's namespace, name and data, so that a token serves only those who
    /// hold what it was issued for. The objects that use a client keep it alive.
    of_secrets: Mutex<HashMap<blake3::Hash, Weak<Client>>>,
}

enum Proof<'a> {
    Secret(Zeroizing<String>),
    TokenFile(&'a str),
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<Zeroizing<String>>;

impl Identities {
    pub fn new(cloud: Arc<Cloud>, environment: &Environment, settings: &Settings) -> Self {
        let global = global(&cloud, environment, settings).map(Arc::new);
        Self { cloud, global, of_secrets: Mutex::default() }
    }

    /// `named` is the annotation that names a Secret. Only an absent `aso-credential` falls through.
    pub async fn resolve(
        &self,
        named: Option<&str>,
        reader: &mut Reader<'_>,
        settings: &Settings,
    ) -> Result<Identity, Failure> {
        let name = blueprint::object_name(named.unwrap_or(NAMESPACE_CREDENTIAL)).map_err(|fault| {
            Reason::SecretNotFound.because(format!("annotation {CREDENTIAL_FROM}: {fault}"))
        })?;
        let store = Store { is_secret: true, name };
        match (reader.store(&store).await?, named) {
            (Some(secret), _) => {
                let client = self.of_secret(reader.namespace, &store, &secret, settings)?;
                Ok(Identity { client, version: secret.version().into() })
            }
            (None, Some(_)) => {
                Err(Reason::SecretNotFound.because(format!("the credential, {store}, does not exist")))
            }
            (None, None) => Ok(Identity { client: self.global.clone()?, version: String::new() }),
        }
    }

    fn of_secret(
        &self,
        namespace: &str,
        store: &Store,
        secret: &Stored,
        settings: &Settings,
    ) -> Result<Arc<Client>, Failure> {
        let content = Zeroizing::new(format!("{namespace}/{}/{}", store.name, secret.object["data"]));
        let (key, mut clients) = (blake3::hash(content.as_bytes()), self.of_secrets.lock());
        if let Some(client) = clients.get(&key).and_then(Weak::upgrade) {
            return Ok(client);
        }
        let origin = store.to_string();
        let proof = proof_in(secret, namespace, settings).map_err(|it| unsupported(&origin, &it))?;
        let client = Arc::new(connect(&self.cloud, &origin, &|key| secret.text(key), proof)?);
        clients.retain(|_, client| client.strong_count() > 0);
        clients.insert(key, Arc::downgrade(&client));
        Ok(client)
    }
}

fn proof_in<'a>(secret: &Stored, namespace: &str, settings: &'a Settings) -> Result<Proof<'a>, String> {
    let has = |key| secret.object["data"].get(key).is_some();
    let mode = secret.text("AUTH_MODE").map(|mode| mode.trim().to_lowercase()).unwrap_or_default();
    if has(CLIENT_SECRET) {
        Ok(Proof::Secret(secret.text(CLIENT_SECRET).unwrap_or_default()))
    } else if has(CERTIFICATE) {
        Err(format!("{CERTIFICATE} is not supported"))
    } else if !matches!(mode.as_str(), "" | "workloadidentity") {
        Err("pod identity is not supported, nor is any AUTH_MODE but workloadidentity".into())
    } else if settings.workload_identity_namespaces.matches(namespace) {
        Ok(Proof::TokenFile(&settings.token_file))
    } else {
        // Its ids are public, so anyone could write such a Secret and borrow the identity.
        Err(format!(
            "it has no {CLIENT_SECRET}, and {WORKLOAD_IDENTITY_NAMESPACES} does not list {namespace}"
        ))
    }
}

fn global(cloud: &Arc<Cloud>, environment: &Environment, settings: &Settings) -> Result<Client, Failure> {
    const ORIGIN: &str = "the controller's environment";
    let lookup = |key: &str| environment.get(key).map(|value| Zeroizing::new(value.to_owned()));
    if lookup(SUBSCRIPTION).is_none() {
        let message = format!(
            "the namespace has no Secret {NAMESPACE_CREDENTIAL}, and the controller has no credential"
        );
        return Err(Reason::SecretNotFound.because(message));
    }
    let is_federated =
        environment.get("USE_WORKLOAD_IDENTITY_AUTH").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let proof = if is_federated {
        Some(Proof::TokenFile(&settings.token_file))
    } else {
        lookup(CLIENT_SECRET).map(Proof::Secret)
    };
    let neither =
        || unsupported(ORIGIN, &format!("it needs {CLIENT_SECRET} or USE_WORKLOAD_IDENTITY_AUTH=true"));
    connect(cloud, ORIGIN, &lookup, proof.ok_or_else(neither)?)
}

fn unsupported(origin: &str, fault: &str) -> Failure {
    Reason::CredentialNotSupported.because(format!("the credential in {origin}: {fault}"))
}

/// No error quotes a value: the wrong one may have been pasted into any key.
fn connect(
    cloud: &Arc<Cloud>,
    origin: &str,
    lookup: Lookup<'_>,
    proof: Proof<'_>,
) -> Result<Client, Failure> {
    let broken = |fault: &str| Reason::SecretNotFound.because(format!("the credential in {origin}: {fault}"));
    let required = |key: &str| {
        let value = lookup(key).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        value.ok_or_else(|| broken(&format!("{key} is missing or empty")))
    };
    let subscription =
        required(SUBSCRIPTION)?.parse().map_err(|_| broken(&format!("{SUBSCRIPTION} is not an id")))?;
    let (tenant, client) = (required("AZURE_TENANT_ID")?, required("AZURE_CLIENT_ID")?);
    let principal = match proof {
        Proof::Secret(secret) if secret.trim().is_empty() => {
            return Err(broken(&format!("{CLIENT_SECRET} is empty")));
        }
        Proof::Secret(secret) => AzurePrincipal::with_secret(&tenant, &client, secret.trim()),
        Proof::TokenFile(path) => AzurePrincipal::with_token_file(&tenant, &client, path),
    };
    Ok(Client::new(cloud.clone(), subscription, principal.map_err(|error| broken(&error.0))?))
}
