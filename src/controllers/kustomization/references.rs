//! The ConfigMaps, Secrets and ServiceAccount that a build depends on. They are read as the
//! controller, and a Kustomization can name only those of its own namespace.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use super::options::Gate;
use super::problem::Problem;
use super::{Kustomizations, Options};
use crate::api::kustomization::{
    Decryption, KustomizationSpec, PostBuild, SubstituteStrategy, VariableSource, VariableSourceKind,
};
use crate::cluster::{Client, Key, Kind};
use crate::credentials::{self, Context, Credentials, Entries, Environment, Kubernetes, ServiceAccount};
use crate::render::{Request, Variables};
use crate::sops::Keyring;

/// A ConfigMap, or if so marked a Secret, that builds take variables from.
pub type Holder = (bool, Key);

/// Entries to build with, in place of those that the cluster has.
pub type Overrides = BTreeMap<Holder, Arc<Entries>>;

/// A keyring, and what it was made from.
pub struct Keys {
    entries: Entries,
    account: Option<ServiceAccount>,
    keyring: Arc<Keyring>,
}

/// What to render for a Kustomization, with its variables and keys as they are now.
pub async fn request(
    controller: &Kustomizations,
    key: &Key,
    spec: &KustomizationSpec,
    overrides: &Overrides,
    known_keys: &mut Option<Keys>,
) -> Result<Request, Problem> {
    let mut request = Request::for_kustomization(&key.namespace, &key.name, spec);
    if let Some(post_build) = &spec.post_build {
        request.variables = Some(variables(controller, &key.namespace, post_build, overrides).await?);
    }
    match &spec.decryption {
        Some(decryption) => {
            request.keyring = Some(keyring(controller, &key.namespace, decryption, known_keys).await?)
        }
        None => *known_keys = None,
    }
    Ok(request)
}

async fn variables(
    controller: &Kustomizations,
    namespace: &str,
    spec: &PostBuild,
    overrides: &Overrides,
) -> Result<Variables, Problem> {
    let mut variables = Variables::default();
    variables.always = spec.substitute_strategy == Some(SubstituteStrategy::Always);
    variables.lenient = !controller.options.is_on(Gate::StrictPostBuildSubstitutions);
    let reads = spec.substitute_from.iter().map(|source| {
        let holder = holder_of(namespace, source);
        let given =
            overrides.get(&holder).cloned().or_else(|| controller.proposal.as_ref()?.variables(&holder));
        let (is_secret, key) = holder;
        async move {
            match given {
                Some(entries) => (is_secret, Ok(entries)),
                None => (
                    is_secret,
                    read(&controller.cluster.client, is_secret, &key, source.optional).await.map(Arc::new),
                ),
            }
        }
    });
    for (is_secret, entries) in join_all(reads.collect::<Vec<_>>()).await {
        for (name, value) in &*entries.map_err(|unread| unread.in_field("spec.postBuild.substituteFrom"))? {
            variables.define(name, value, is_secret);
        }
    }
    for (name, value) in &spec.substitute {
        variables.define(name, value.as_bytes(), false);
    }
    Ok(variables)
}

/// Gives the keyring of `known`, with the data keys that it has opened, while the keys are the same.
async fn keyring(
    controller: &Kustomizations,
    namespace: &str,
    spec: &Decryption,
    known: &mut Option<Keys>,
) -> Result<Arc<Keyring>, Problem> {
    if let Some(keyring) = &controller.only_keyring {
        return Ok(keyring.clone());
    }
    let (client, options) = (&controller.cluster.client, &controller.options);
    let unread = |unread: Unread| unread.in_field("spec.decryption");
    let failed = |error: credentials::Error| Problem::Reference {
        message: format!("spec.decryption: {error}"),
        is_unanswered: false,
    };
    let entries = match (&spec.secret_ref, options.own_object(&options.sops_age_secret)) {
        (Some(secret), _) => {
            read(client, true, &Key::new(namespace, &secret.name), false).await.map_err(unread)?
        }
        (None, Some(shared)) => {
            let entries = read(client, true, &shared, false).await.map_err(unread)?;
            entries.into_iter().filter(|(name, _)| name.ends_with(".agekey")).collect()
        }
        (None, None) => Entries::new(),
    };
    let names = [spec.service_account_name.as_deref(), Some(&options.default_decryption_service_account)];
    let name = names.into_iter().flatten().find(|name| !name.is_empty());
    let account = name.map(|name| ServiceAccount { namespace: namespace.into(), name: name.into() });
    let keys = match known.take().filter(|keys| keys.entries == entries && keys.account == account) {
        Some(keys) => keys,
        None => {
            let credentials =
                Credentials::new(&controller.credentials, &entries, account.clone()).map_err(failed)?;
            let keyring = Keyring::new(&entries, credentials)
                .map_err(|it| failed(credentials::Error(it.to_string())))?;
            Keys { entries, account, keyring: Arc::new(keyring) }
        }
    };
    Ok(known.insert(keys).keyring.clone())
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Unread {
    message: String,
    /// The request failed, so the object may be there and in order.
    is_unanswered: bool,
}

impl Unread {
    fn in_field(self, field: &str) -> Problem {
        Problem::Reference { message: format!("{field}: {self}"), is_unanswered: self.is_unanswered }
    }
}

impl From<Unread> for credentials::Error {
    fn from(unread: Unread) -> Self {
        Self(unread.message)
    }
}

/// The `data` of a Secret or a ConfigMap. Only one that is proven absent can be `optional`.
pub async fn read(client: &Client, is_secret: bool, key: &Key, optional: bool) -> Result<Entries, Unread> {
    Ok(entries_of(&get(client, &holder_kind(is_secret), key, optional).await?, is_secret))
}

/// Null if it is absent, or not for us to read.
pub async fn fetch_holder(client: &Client, (is_secret, key): &Holder) -> Result<Value, Problem> {
    match get(client, &holder_kind(*is_secret), key, true).await {
        Err(unread) if unread.is_unanswered => Err(unread.in_field("spec.postBuild.substituteFrom")),
        answer => Ok(answer.unwrap_or_default()),
    }
}

pub fn variable_sources(key: &Key, spec: &KustomizationSpec) -> Vec<Holder> {
    let sources = spec.post_build.iter().flat_map(|post_build| &post_build.substitute_from);
    sources.map(|source| holder_of(&key.namespace, source)).collect()
}

fn holder_of(namespace: &str, source: &VariableSource) -> Holder {
    (source.kind == VariableSourceKind::Secret, Key::new(namespace, &source.name))
}

pub fn holder_kind(is_secret: bool) -> Kind {
    if is_secret { Kind::namespaced::<core::Secret>() } else { Kind::namespaced::<core::ConfigMap>() }
}

pub fn entries_of(object: &Value, is_secret: bool) -> Entries {
    let entries = object["data"].as_object().into_iter().flatten().map(|(name, value)| {
        let text = value.as_str().unwrap_or_default();
        let bytes = if is_secret { BASE64.decode(text).unwrap_or_default() } else { text.into() };
        (name.clone(), bytes.into())
    });
    entries.collect()
}

async fn get(client: &Client, kind: &Kind, key: &Key, optional: bool) -> Result<Value, Unread> {
    match client.get(kind, key).await {
        Ok(None) if !optional => {
            Err(Unread { message: format!("{} not found", kind.id(key)), is_unanswered: false })
        }
        Ok(object) => Ok(object.unwrap_or_default()),
        Err(error) => Err(Unread {
            message: format!("cannot read {}: {error}", kind.id(key)),
            is_unanswered: error.is_transient() && !error.is_forbidden(),
        }),
    }
}

pub fn credentials_context(client: &Client, options: &Options) -> Arc<Context> {
    let cluster = LocalCluster {
        client: client.clone(),
        vault_config: options.own_object(&options.sops_vault_configmap),
    };
    Context::new(
        Environment::of_process(),
        cluster,
        options.token_cache_max_size,
        options.token_cache_max_duration.0,
    )
}

struct LocalCluster {
    client: Client,
    vault_config: Option<Key>,
}

impl Kubernetes for LocalCluster {
    fn annotations<'a>(&'a self, account: &'a ServiceAccount) -> BoxFuture<'a, credentials::Result<Value>> {
        let (kind, key) =
            (Kind::namespaced::<core::ServiceAccount>(), Key::new(&account.namespace, &account.name));
        async move { Ok(get(&self.client, &kind, &key, false).await?["metadata"]["annotations"].clone()) }
            .boxed()
    }

    fn token<'a>(
        &'a self,
        account: &'a ServiceAccount,
        audiences: &'a [&'a str],
    ) -> BoxFuture<'a, credentials::Result<String>> {
        async move {
            let key = Key::new(&account.namespace, &account.name);
            let failed =
                |error| credentials::Error(format!("cannot get a token for ServiceAccount {key}: {error}"));
            self.client.service_account_token(&key, audiences).await.map_err(failed)
        }
        .boxed()
    }

    fn vault_config(&self) -> BoxFuture<'_, credentials::Result<Option<Vec<u8>>>> {
        async move {
            let Some(key) = &self.vault_config else { return Ok(None) };
            let config = read(&self.client, false, key, false).await?.remove("config.yaml");
            let missing = || credentials::Error(format!("ConfigMap {key} has no key config.yaml"));
            config.map(|config| Some(config.to_vec())).ok_or_else(missing)
        }
        .boxed()
    }
}
