//! Tokens for Vault and the clouds: from a Secret, else from a ServiceAccount, else the
//! controller's own.

mod aws;
mod azure;
mod cache;
mod clusters;
mod environment;
mod gcp;
mod git;
mod http;
mod jwt;
mod vault;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::Value;
use zeroize::Zeroizing;

pub use aws::Region;
pub use azure::AzurePrincipal;
pub use clusters::{ClusterLogin, Provider, server_url};
pub use environment::Environment;
pub use http::{Answer, Http, url, with_form};
pub use jwt::Signer;

use crate::manifest::yaml;
use cache::{Owner, Token, TokenCache};

const OWN_TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// The entries of a Secret.
pub type Entries = BTreeMap<String, Zeroizing<Vec<u8>>>;

/// Says what failed in words that hold no credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

/// What workload identity needs from the local cluster.
pub trait Kubernetes: Send + Sync {
    fn annotations<'a>(&'a self, account: &'a ServiceAccount) -> BoxFuture<'a, Result<Value>>;

    fn token<'a>(
        &'a self,
        account: &'a ServiceAccount,
        audiences: &'a [&'a str],
    ) -> BoxFuture<'a, Result<String>>;

    /// The list of Vault servers that may be logged in to, if the controller was given one.
    fn vault_config(&self) -> BoxFuture<'_, Result<Option<Vec<u8>>>>;
}

/// What all identities share.
pub struct Context {
    environment: Environment,
    kubernetes: Box<dyn Kubernetes>,
    http: Http,
    tokens: TokenCache,
}

impl Context {
    /// At most `cached_tokens` are kept, each for at most `cached_for`.
    pub fn new(
        environment: Environment,
        kubernetes: impl Kubernetes + 'static,
        cached_tokens: usize,
        cached_for: Duration,
    ) -> Arc<Self> {
        let (http, tokens) = (Http::new(environment.clone()), TokenCache::new(cached_tokens, cached_for));
        Arc::new(Self { environment, kubernetes: Box::new(kubernetes), http, tokens })
    }
}

/// One identity. Its tokens serve no other.
pub struct Credentials {
    context: Arc<Context>,
    owner: Owner,
    account: Option<ServiceAccount>,
    /// What the account's tokens are for, if not the service that is asked.
    audiences: Vec<String>,
    /// For metrics: what its tokens are for, if not decryption.
    operation: Option<&'static str>,
    vault_token: Option<Zeroizing<String>>,
    aws: Option<aws::Keys>,
    azure: Option<azure::Login>,
    gcp: Option<gcp::Login>,
}

impl Credentials {
    pub fn new(context: &Arc<Context>, entries: &Entries, account: Option<ServiceAccount>) -> Result<Self> {
        fn import<T>(entries: &Entries, name: &str, parse: fn(&Value) -> Result<T>) -> Result<Option<T>> {
            let parsed = entries.get(name).map(|content| parse(&document(content)?));
            parsed.transpose().map_err(|cause| Error(format!("cannot import {name:?}: {cause}")))
        }
        let vault_token =
            entries.get("sops.vault-token").map(|it| String::from_utf8_lossy(it).trim().to_owned());
        Ok(Self {
            context: context.clone(),
            owner: Owner::new(),
            account,
            audiences: Vec::new(),
            operation: None,
            vault_token: vault_token.filter(|token| !token.is_empty()).map(Zeroizing::new),
            aws: import(entries, "sops.aws-kms", aws::Keys::from_secret)?,
            azure: import(entries, "sops.azure-kv", azure::Login::from_secret)?,
            gcp: import(entries, "sops.gcp-kms", gcp::Login::from_file)?,
        })
    }

    pub fn environment(&self) -> &Environment {
        &self.context.environment
    }

    pub fn http(&self) -> &Http {
        &self.context.http
    }

    pub fn forget_tokens(&self) {
        self.context.tokens.forget(self.owner);
    }

    fn account_or_own(&self) -> Result<ServiceAccount> {
        self.account.clone().map_or_else(|| jwt::account_of(&environment::read_file(OWN_TOKEN_FILE)?), Ok)
    }

    async fn account_token(&self, account: &ServiceAccount, audience: &str) -> Result<String> {
        let chosen = self.audiences.iter().map(String::as_str);
        let audiences = Vec::from_iter(chosen.chain(self.audiences.is_empty().then_some(audience)));
        self.context.kubernetes.token(account, &audiences).await
    }

    async fn cached(&self, scope: String, issue: impl Future<Output = Result<Token>>) -> Result<Token> {
        let decryption = match scope.split(' ').next() {
            Some("aws") => "decrypt_with_aws",
            Some("azure") => "decrypt_with_azure",
            Some("gcp") => "decrypt_with_gcp",
            _ => "decrypt_with_vault",
        };
        self.context.tokens.get(self.owner, scope, self.operation.unwrap_or(decryption), issue).await
    }
}

impl Drop for Credentials {
    fn drop(&mut self) {
        self.forget_tokens();
    }
}

/// YAML or JSON.
pub(crate) fn document(content: &[u8]) -> Result<Value> {
    let dialect = yaml::Dialect::Yaml11;
    let parsed =
        yaml::parse_first(content, dialect, yaml::Limits::default()).and_then(|it| it.to_value(dialect));
    parsed.map_err(|error| Error(error.without_content().to_string()))
}

fn optional(fields: &Value, name: &str) -> Option<String> {
    fields[name].as_str().filter(|text| !text.is_empty()).map(String::from)
}

fn required(fields: &Value, name: &str) -> Result<String> {
    optional(fields, name).ok_or_else(|| Error(format!("{name} is missing or is not a string")))
}

fn annotation(annotations: &Value, name: &str) -> Result<String> {
    optional(annotations, name).ok_or_else(|| Error(format!("the ServiceAccount has no annotation {name}")))
}
