//! Other clusters than the controller's own, shared among all who have the same credentials.

mod exec;
mod kubeconfig;
mod link;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Cluster, WatchTimeout};
use crate::credentials::{self, ClusterLogin, Context, Provider, ServiceAccount, server_url};
use link::{Login, Server};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether a kubeconfig may run a program.
    pub allow_exec: bool,
    pub allow_insecure_tls: bool,
    /// For settings that name no ServiceAccount. Empty for none.
    pub default_service_account: String,
    /// Whether settings may name a ServiceAccount.
    pub allow_service_accounts: bool,
    /// Whether settings without one get the controller's own token, at an address of their choice.
    pub allow_own_identity: bool,
    pub watch_timeout: WatchTimeout,
}

/// None quotes a credential.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("serviceAccountName needs --feature-gates=ObjectLevelWorkloadIdentity=true")]
    GateDisabled,
    /// A cloud did not say where the cluster is. It may next time.
    #[error("{0}")]
    Lookup(String),
}

impl From<credentials::Error> for Error {
    fn from(error: credentials::Error) -> Self {
        Self::Invalid(error.0)
    }
}

/// Opening a cluster sends it no request. Keep the [`Cluster`] across failures: it remembers that its
/// server is silent, and then fails at once.
pub struct Remotes {
    options: Options,
    context: Arc<Context>,
    logins: Pool<ClusterLogin>,
    clusters: Pool<Cluster>,
}

impl Remotes {
    pub fn new(options: Options, context: Arc<Context>) -> Self {
        Self { options, context, logins: Pool::default(), clusters: Pool::default() }
    }

    pub async fn from_kubeconfig(&self, text: &[u8]) -> Result<Cluster, Error> {
        let (server, login) = kubeconfig::read(text, &self.options)?;
        let name = digest(&(&server, &login));
        self.open(name, server, login)
    }

    /// `data` is that of a ConfigMap in `namespace`.
    pub async fn from_settings(
        &self,
        namespace: &str,
        data: &BTreeMap<String, String>,
    ) -> Result<Cluster, Error> {
        let setting = |key: &str| data.get(key).map_or("", |value| value.trim());
        let [provider, cluster, address, authority] =
            ["provider", "cluster", "address", "ca.crt"].map(setting);
        let account = self.account(namespace, setting("serviceAccountName"))?;
        let audiences = setting("audiences").lines().map(str::trim).filter(|line| !line.is_empty());
        let audiences = Vec::from_iter(audiences.map(String::from));
        let identity = account.as_ref().map(|account| (&account.namespace, &account.name));
        let login_name = digest(&(provider, cluster, address, authority, &audiences, identity));
        let login = self.logins.get_or_make(login_name, || {
            let provider = Provider::new(provider, cluster, address)?;
            Ok(ClusterLogin::new(&self.context, provider, account, audiences, address, authority)?)
        })?;

        let endpoint = tokio::time::timeout(link::ANSWER_DEADLINE, login.endpoint()).await;
        let endpoint = endpoint.map_err(|_| Error::Lookup("looking the cluster up timed out".into()))?;
        let endpoint = endpoint.map_err(|error| Error::Lookup(error.0))?;
        let server = Server { authority: endpoint.authority, ..Server::at(server_url(&endpoint.address)?) };
        if !server.uses_tls() {
            return Err(Error::Invalid("the address must use HTTPS".into()));
        }
        self.open(digest(&(&server, login_name.as_bytes())), server, Login::Provider(login))
    }

    fn account(&self, namespace: &str, named: &str) -> Result<Option<ServiceAccount>, Error> {
        let Options { default_service_account, allow_service_accounts, allow_own_identity, .. } =
            &self.options;
        match [named, default_service_account].into_iter().find(|name| !name.is_empty()) {
            Some(_) if !allow_service_accounts => Err(Error::GateDisabled),
            Some(name) => Ok(Some(ServiceAccount { namespace: namespace.into(), name: name.into() })),
            None if *allow_own_identity => Ok(None),
            None => Err(Error::Invalid(
                "serviceAccountName is needed: tenants may not use the controller's own identity".into(),
            )),
        }
    }

    fn open(&self, name: blake3::Hash, server: Server, login: Login) -> Result<Cluster, Error> {
        let pooled = self.clusters.get_or_make(name, || {
            let address = server.address.as_str().into();
            let mut cluster = Cluster { address, ..Cluster::new(link::open(server, login)?) };
            cluster.watches.timeout = self.options.watch_timeout;
            Ok(cluster)
        })?;
        Ok(Cluster { pooled: Some(pooled.clone()), ..Cluster::clone(&pooled) })
    }
}

/// Keeps credentials out of the pool's keys.
fn digest(parts: &impl serde::Serialize) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    serde_json::to_writer(&mut hasher, parts).expect("the parts are text, and hashing cannot fail");
    hasher.finalize()
}

/// Holds each entry for as long as someone else does.
struct Pool<T>(Mutex<HashMap<blake3::Hash, Weak<T>>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Pool<T> {
    fn get_or_make(
        &self,
        name: blake3::Hash,
        make: impl FnOnce() -> Result<T, Error>,
    ) -> Result<Arc<T>, Error> {
        let mut entries = self.0.lock();
        if let Some(entry) = entries.get(&name).and_then(Weak::upgrade) {
            return Ok(entry);
        }
        let entry = Arc::new(make()?);
        entries.retain(|_, entry| entry.strong_count() > 0);
        entries.insert(name, Arc::downgrade(&entry));
        Ok(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_goes_with_its_last_user() {
        let (pool, name) = (Pool::default(), digest(&"a"));
        let first = pool.get_or_make(name, || Ok(1)).unwrap();
        assert_eq!(*pool.get_or_make(name, || Ok(2)).unwrap(), 1);
        drop(first);
        let _other = pool.get_or_make(digest(&"b"), || Ok(3)).unwrap();
        assert_eq!(pool.0.lock().len(), 1);
        assert_eq!(*pool.get_or_make(name, || Ok(2)).unwrap(), 2);
    }
}
