//! Who may write. A controller runs only under the Lease of the controller that it replaces, so it
//! never works beside that one, or beside another copy of itself.

mod election;
mod observation;
mod rivals;
mod term;

use std::collections::HashMap;
use std::time::Duration;

use futures::future::OptionFuture;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use election::Election;
pub use term::{Mandate, Term};

use super::Upstream;
use super::flags::Selector;
use crate::cluster::{Cluster, Key};

/// Where `config/` puts Lockstep.
const STANDALONE_NAMESPACE: &str = "lockstep-system";

#[derive(Clone, Debug)]
pub struct Options {
    /// Where this process keeps its Leases.
    pub namespace: String,
    /// Without one, no Lease is taken, and a controller waits while anyone holds its Lease.
    pub election: Option<Election>,
}

impl Default for Options {
    fn default() -> Self {
        Self { namespace: "default".into(), election: None }
    }
}

impl Options {
    /// Where somebody else's hold on the Lease stops us. Only places that an administrator controls
    /// count: anyone can make a Lease of that name in a namespace of their own.
    fn rival_namespaces(&self, upstream: Upstream, is_confined: bool) -> Vec<&str> {
        let is_electing = self.election.is_some();
        let mut namespaces = vec![self.namespace.as_str()];
        let usual = match upstream {
            Upstream::Flux => Some("flux-system"),
            Upstream::ConfigSync => Some("resource-group-system"),
            Upstream::WithLease(_) | Upstream::None => None,
        };
        namespaces.extend(usual);
        // Of two installations that both hold a Lease, only one may give way.
        namespaces.extend(usual.filter(|_| !is_electing).map(|_| STANDALONE_NAMESPACE));
        namespaces.retain(|namespace| if *namespace == self.namespace { !is_electing } else { !is_confined });
        namespaces.sort_unstable();
        namespaces.dedup();
        namespaces
    }
}

/// Each shard has a Lease of its own, named as Flux names it.
pub fn name(upstream: Upstream, component: &str, shard: Option<&Selector>) -> String {
    let name = match upstream {
        Upstream::Flux => format!("{component}-leader-election"),
        Upstream::ConfigSync => "413d8c8e.gke.io".into(),
        Upstream::WithLease(name) => name.into(),
        Upstream::None => "lockstep-leader-election".into(),
    };
    match shard {
        Some(shard) => format!("{name}-{}", hex::encode(&Sha256::digest(&shard.text)[..4])),
        None => name,
    }
}

pub struct Leases {
    cluster: Cluster,
    options: Options,
    mandates: Mutex<HashMap<String, Mandate>>,
    tasks: Mutex<JoinSet<()>>,
    closing: CancellationToken,
}

impl Leases {
    pub fn new(cluster: Cluster, options: Options) -> Self {
        let (mandates, tasks, closing) = Default::default();
        Self { cluster, options, mandates, tasks, closing }
    }

    /// The first call for a name starts to seek that Lease, and controllers with one name share it.
    pub fn mandate(&self, name: &str, upstream: Upstream) -> Mandate {
        self.mandates.lock().entry(name.into()).or_insert_with(|| self.seek(name, upstream)).clone()
    }

    fn seek(&self, name: &str, upstream: Upstream) -> Mandate {
        let mandate = Mandate::new(self.options.election.is_some());
        let is_confined = self.cluster.watches.namespace().is_some();
        let namespaces = self.options.rival_namespaces(upstream, is_confined);
        let rivals = namespaces.into_iter().map(|namespace| Key::new(namespace, name)).collect();
        let deferring = rivals::defer_to(self.cluster.clone(), rivals, mandate.clone());
        let electing = self.options.election.map(|election| {
            let (client, key) =
                (self.cluster.client.with_own_budget(), Key::new(&self.options.namespace, name));
            election::run(election, client, key, mandate.clone(), self.closing.clone())
        });
        let closing = self.closing.clone();
        self.tasks.lock().spawn(async move {
            tokio::join!(closing.run_until_cancelled(deferring), OptionFuture::from(electing));
        });
        mandate
    }

    /// Ends every term, and then hands the Leases back.
    pub async fn close(&self, patience: Duration) {
        self.mandates.lock().values().for_each(|mandate| mandate.hold_until(None));
        self.closing.cancel();
        let tasks = std::mem::take(&mut *self.tasks.lock());
        if tokio::time::timeout(patience, tasks.join_all()).await.is_err() {
            tracing::warn!("Stopping with a Lease still held");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_has_the_lease_that_flux_gives_it() {
        let shard = "sharding.fluxcd.io/key=shard1".parse().unwrap();
        let name = |shard| name(Upstream::Flux, "kustomize-controller", shard);
        assert_eq!(name(None), "kustomize-controller-leader-election");
        assert_eq!(name(Some(&shard)), "kustomize-controller-leader-election-73fdc1be");
    }

    #[test]
    fn it_gives_way_where_flux_usually_runs_unless_confined_to_a_namespace() {
        let second = Duration::from_secs(1);
        let election = Election::new(3 * second, 2 * second, second, true).ok();
        for (namespace, election, is_confined, want) in [
            ("flux-system", election, false, &[][..]),
            ("lockstep-system", election, false, &["flux-system"]),
            ("team", election, true, &[]),
            ("team", None, true, &["team"]),
            ("default", None, false, &["default", "flux-system", "lockstep-system"]),
        ] {
            let options = Options { namespace: namespace.into(), election };
            assert_eq!(options.rival_namespaces(Upstream::Flux, is_confined), want, "{options:?}");
            assert!(options.rival_namespaces(Upstream::None, is_confined).iter().all(|it| *it == namespace));
        }
    }
}
