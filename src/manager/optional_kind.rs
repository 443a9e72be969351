//! The objects of a kind that need not be installed, for work that needs no Lease.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use super::definition::Definition;
use crate::cluster::{Cluster, Error, Kind, Scope, View, Watch};

pub struct OptionalKind<T> {
    cluster: Cluster,
    kind: Arc<Kind>,
    /// Only while the CRD is there, since a watch of a kind that is not served fails again and again.
    watch: Arc<Mutex<Option<Arc<Watch<T>>>>>,
    _following: AbortOnDropHandle<()>,
}

impl<T: View> OptionalKind<T> {
    pub fn follow(cluster: &Cluster, kind: Kind) -> Self {
        let (kind, watch) = (Arc::new(kind), Arc::new(Mutex::new(None)));
        let mut definition = Definition::follow(cluster, &kind, None).unannounced();
        let (watches, followed, current) = (cluster.watches.clone(), kind.clone(), watch.clone());
        let following = tokio::spawn(async move {
            loop {
                definition.until_installed_is(true).await;
                *current.lock() = Some(watches.of(&followed, Scope::All));
                definition.until_installed_is(false).await;
                *current.lock() = None;
            }
        });
        Self { cluster: cluster.clone(), kind, watch, _following: AbortOnDropHandle::new(following) }
    }

    pub fn kind(&self) -> &Arc<Kind> {
        &self.kind
    }

    /// `None` unless a watch is up.
    pub fn shown(&self) -> Option<Vec<Arc<T>>> {
        let watch = self.watch.lock().clone()?;
        Some(watch.all()?.into_values().collect())
    }

    /// Asks the server unless a watch is up. A kind that is not served has no objects.
    pub async fn read(&self) -> Result<Vec<Arc<T>>, Error> {
        if let Some(shown) = self.shown() {
            return Ok(shown);
        }
        let namespace = self.cluster.watches.namespace().unwrap_or_default();
        match self.cluster.client.list::<Box<RawValue>>(&self.kind, namespace, "").await {
            Err(error) if error.is_unserved_path() => Ok(Vec::new()),
            listed => listed?.into_iter().map(|json| T::of(&self.kind, json).map(Arc::new)).collect(),
        }
    }
}
