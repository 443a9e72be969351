//! Tells a group when the kinds of an API group may have changed: a CRD or an APIService has.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::cluster::{Cluster, Error, Key, Kind, Listener, Scope, Subscription, View};
use crate::manager::Waker;

/// That an object exists. Its name says the rest: `<plural>.<group>` or `<version>.<group>`.
struct Exists;

impl View for Exists {
    const IS_METADATA_ENOUGH: bool = true;

    fn of(_: &Kind, _: Box<RawValue>) -> Result<Self, Error> {
        Ok(Self)
    }

    fn version(&self) -> Option<u64> {
        None
    }
}

pub struct Definitions {
    /// For each API group of interest, when it last changed, until that is taken.
    changes: Arc<Mutex<HashMap<String, Option<Instant>>>>,
    _subscriptions: [Subscription<Exists>; 2],
}

impl Definitions {
    pub async fn follow(cluster: &Cluster, waker: Waker) -> Self {
        let services = Kind { namespaced: false, ..Kind::namespaced::<APIService>() };
        let watches = [Kind::custom_resource_definition(), services]
            .map(|kind| cluster.watches.of::<Exists>(&Arc::new(kind), Scope::All));
        // A first list that ended later would look like a change to everything.
        for watch in &watches {
            watch.started().await;
        }
        let changes = Arc::new(Mutex::new(HashMap::<String, Option<Instant>>::new()));
        let heard = changes.clone();
        let listener: Listener<Exists> = Arc::new(move |key: &Key, _, _| {
            let api_group = key.name.split_once('.').unwrap_or_default().1;
            if let Some(changed) = heard.lock().get_mut(api_group) {
                *changed = Some(Instant::now());
                waker.wake();
            }
        });
        Self { changes, _subscriptions: watches.map(|watch| watch.subscribe_to_all(listener.clone())) }
    }

    /// Returns the API groups that changed since the last call, and listens for these from now on.
    pub fn take_changes<'a>(
        &self,
        of_interest: impl Iterator<Item = &'a String>,
    ) -> HashMap<String, Instant> {
        let next = of_interest.map(|api_group| (api_group.clone(), None)).collect();
        let taken = std::mem::replace(&mut *self.changes.lock(), next);
        taken.into_iter().filter_map(|(api_group, changed)| Some((api_group, changed?))).collect()
    }
}
