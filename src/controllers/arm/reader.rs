//! Reads what an object refers to. Every read asks the server, since a stale answer could mean the
//! wrong credential or policy. Watches only say when to read again, and keep no Secret's data.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;
use serde_json::value::RawValue;
use zeroize::Zeroizing;

use super::blueprint::Store;
use super::kinds;
use crate::api::arm::{Reference, Tracking};
use crate::api::conditions::ConditionStatus;
use crate::cluster::{self, Cluster, Key, Kind, Scope, View, Whole};
use crate::manager::Waker;
use crate::manager::mirror::Failure;

/// What wakes one object, each with the generation that last needed it.
#[derive(Default)]
pub struct Subscriptions(HashMap<(Kind, Key), (i64, Box<dyn Send + Sync>)>);

pub struct Reader<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
    pub generation: i64,
    pub waker: Waker,
    pub subscriptions: &'a mut Subscriptions,
}

/// Tells that an object has changed, and nothing else.
#[derive(PartialEq)]
struct Version(String);

impl View for Version {
    const IS_METADATA_ENOUGH: bool = true;

    fn of(kind: &Kind, json: Box<RawValue>) -> Result<Self, cluster::Error> {
        Ok(Self(Whole::of(kind, json)?.metadata.resource_version))
    }

    fn version(&self) -> Option<u64> {
        self.0.parse().ok()
    }
}

/// What an object of our kinds is to those that refer to it.
#[derive(PartialEq)]
pub struct Standing {
    pub uid: String,
    /// Set once the resource has been seen to exist.
    pub id: Option<String>,
    pub is_ready: bool,
    pub is_going: bool,
}

impl View for Standing {
    fn of(kind: &Kind, json: Box<RawValue>) -> Result<Self, cluster::Error> {
        let object = Whole::of(kind, json)?;
        let (Tracking { readiness, id, .. }, metadata) = (object.status()?, object.metadata);
        let ready = readiness.ready().filter(|ready| ready.observed_generation == metadata.generation);
        Ok(Self {
            uid: metadata.uid,
            id,
            is_ready: ready.is_some_and(|ready| ready.status == ConditionStatus::True),
            is_going: metadata.deletion_timestamp.is_some(),
        })
    }

    fn version(&self) -> Option<u64> {
        None
    }
}

/// A Secret or a ConfigMap as the server has it.
pub struct Stored {
    is_secret: bool,
    pub object: Value,
}

impl Stored {
    pub fn version(&self) -> &str {
        self.object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
    }

    /// `None` also for a value that is not UTF-8.
    pub fn text(&self, key: &str) -> Option<Zeroizing<String>> {
        let stored = self.object["data"][key].as_str()?;
        let bytes = if self.is_secret { BASE64_STANDARD.decode(stored).ok()? } else { stored.into() };
        String::from_utf8(bytes).ok().map(Zeroizing::new)
    }
}

impl Store {
    pub fn kind(&self) -> Kind {
        if self.is_secret { Kind::namespaced::<Secret>() } else { Kind::namespaced::<ConfigMap>() }
    }
}

impl Reader<'_> {
    pub async fn read(&mut self, kind: Kind, key: Key) -> Result<Option<Value>, cluster::Error> {
        self.subscribe::<Version>(&kind, &key);
        self.cluster.client.get(&kind, &key).await
    }

    pub async fn store(&mut self, store: &Store) -> Result<Option<Stored>, Failure> {
        let object = self.read(store.kind(), Key::new(self.namespace, &store.name)).await;
        let object =
            object.map_err(|error| Failure::unclassified(format!("cannot read {store}: {error}")))?;
        Ok(object.map(|object| Stored { is_secret: store.is_secret, object }))
    }

    pub async fn standing(&mut self, reference: &Reference) -> Result<Option<Standing>, Failure> {
        let (kind, key) = (kinds::served(reference.kind), Key::new(self.namespace, &reference.name));
        self.subscribe::<Standing>(&kind, &key);
        let json = self.cluster.client.get(&kind, &key).await;
        let standing = json.and_then(|json| json.map(|json| Standing::of(&kind, json)).transpose());
        standing.map_err(|error| {
            Failure::unclassified(format!("cannot read {} {}: {error}", kind.name, key.name))
        })
    }

    /// Stops listening to what only older specs named.
    pub fn forget_unread(&mut self) {
        self.subscriptions.0.retain(|_, (generation, _)| *generation == self.generation);
    }

    fn subscribe<V: View + PartialEq>(&mut self, kind: &Kind, key: &Key) {
        let entry = self.subscriptions.0.entry((kind.clone(), key.clone())).or_insert_with(|| {
            let (watch, waker) = (
                self.cluster.watches.of::<V>(&Arc::new(kind.clone()), Scope::Subscribed),
                self.waker.clone(),
            );
            let listener = move |_: &Key, before: Option<&V>, after: Option<&V>| {
                if before.is_none() || before != after {
                    waker.wake();
                }
            };
            (0, Box::new(watch.subscribe(key.clone(), Arc::new(listener))))
        });
        entry.0 = self.generation;
    }
}
