//! One pass over one object: what it was, and how to change it safely.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Map, Value, json};

use super::definition::{is_definition_going, is_going};
use super::events::{Recorder, Subject};
use super::{Error, Event, Managed, Settings, Shard, Waker};
use crate::api::Time;
use crate::api::conditions::Stamp;
use crate::cluster::{self, Client, Followed, Key, Kind, Metadata, Patch, View, Watch, Whole};
use crate::redact;

/// Tries of a status write that loses races with writers of other parts of the object.
const SAVE_TRIES: usize = 5;

pub struct Pass<K: Managed> {
    pub spec: Arc<K::Spec>,
    /// Change it freely: only what differs is written.
    pub status: K::Status,
    pub(super) saved_status: K::Status,
    /// The object as the pass found it.
    pub(super) loaded: Arc<Whole>,
    pub(super) handle: Handle,
}

/// The way to one object, lent to each of its passes.
pub(super) struct Handle {
    pub client: Client,
    pub followed: Followed<Whole>,
    pub settings: Arc<Settings>,
    pub shard: Shard,
    pub recorder: Recorder,
    pub waker: Waker,
    pub jitter: f64,
    /// Ends with the object's task.
    pub life: Arc<()>,
    /// The newest version that this pass knows.
    pub latest: Option<Arc<Whole>>,
}

impl<K: Managed> Pass<K> {
    /// A pass outside the harness, to learn what one would do. It writes nothing, and its events go nowhere.
    /// The object need not exist.
    pub fn rehearsal(
        client: &Client,
        settings: Settings,
        followed: Followed<Whole>,
        loaded: Arc<Whole>,
        spec: Arc<K::Spec>,
    ) -> Result<Self, serde_json::Error> {
        let handle = Handle {
            client: client.rehearsing(),
            followed,
            settings: settings.into(),
            shard: Shard::default(),
            recorder: super::events::channel(client.rehearsing(), None).0,
            waker: Waker(Arc::default()),
            jitter: 0.0,
            life: Arc::default(),
            latest: None,
        };
        Ok(Self { spec, status: loaded.status()?, saved_status: loaded.status()?, loaded, handle })
    }

    pub fn key(&self) -> &Key {
        self.handle.followed.key()
    }

    /// As it was when the pass began.
    pub fn metadata(&self) -> &Metadata {
        &self.loaded.metadata
    }

    /// As it was when the pass began.
    pub fn object(&self) -> &Whole {
        &self.loaded
    }

    /// Fails as superseded if the object has changed. Only the next pass reads the new value.
    pub async fn annotate(&mut self, name: &str, value: &str) -> Result<(), Error> {
        self.handle.write_metadata(json!({"annotations": {name: value}})).await
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.metadata().annotations.get(name).map(String::as_str)
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.metadata().labels.get(name).map(String::as_str)
    }

    pub fn saved_status(&self) -> &K::Status {
        &self.saved_status
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { generation: self.metadata().generation, now: Time::now() }
    }

    pub fn waker(&self) -> Waker {
        self.handle.waker.clone()
    }

    /// The watch that shows every object of this kind, on any shard.
    pub fn siblings(&self) -> &Arc<Watch<Whole>> {
        self.handle.followed.watch()
    }

    /// When a timer of this length, with jitter, would fire. Zero arms none.
    pub fn timer(&self, interval: std::time::Duration) -> Option<tokio::time::Instant> {
        (!interval.is_zero())
            .then(|| tokio::time::Instant::now() + super::jittered(interval, self.handle.jitter))
    }

    /// Queues an event, and never waits.
    pub fn emit(&self, event: Event) {
        self.handle.emit(&self.loaded, event);
    }

    /// Adds or removes the controller's finalizer, and leaves the others as they are.
    pub async fn set_finalizer(&mut self, is_wanted: bool) -> Result<(), Error> {
        self.handle.set_finalizer(is_wanted).await
    }

    /// Writes the status now, if it differs from the stored one.
    pub async fn save(&mut self) -> Result<(), Error> {
        if let Some((new, stored)) =
            K::conditions(&mut self.status).zip(K::conditions(&mut self.saved_status))
        {
            new.rewrite_new_messages(stored, redact::outgoing);
        }
        if self.status != self.saved_status {
            self.handle.write_status::<K>(&self.saved_status, &self.status).await?;
            self.saved_status = self.status.clone();
        }
        Ok(())
    }

    /// Saves, and fails if the spec has changed or deletion has begun. For use before acting on it.
    pub async fn save_if_current(&mut self) -> Result<(), Error> {
        self.save().await?;
        let latest = self.handle.latest.as_ref().map(|latest| latest.metadata.generation);
        if latest == Some(self.metadata().generation) { Ok(()) } else { Err(Error::Superseded) }
    }

    /// Asks the server whether the object is still exactly as this pass knows it, with the spec and the trigger
    /// annotations that it has acted on. A cache is not enough to justify a delete.
    pub async fn confirm_current(&mut self) -> Result<(), Error> {
        let known = self.handle.latest.clone();
        let fresh = self.handle.refresh().await?;
        let unchanged =
            known.is_some_and(|known| known.metadata.resource_version == fresh.metadata.resource_version);
        // A save that met a conflict has moved on to a newer version.
        let is_same =
            |name: &&str| fresh.metadata.annotations.get(*name) == self.metadata().annotations.get(*name);
        if unchanged
            && fresh.metadata.generation == self.metadata().generation
            && self.handle.settings.trigger_annotations.iter().all(is_same)
        {
            Ok(())
        } else {
            Err(Error::Superseded)
        }
    }

    /// Asks the server whether the object's namespace is being deleted.
    pub async fn is_namespace_going(&self) -> Result<bool, cluster::Error> {
        let namespaces = Kind { namespaced: false, ..Kind::namespaced::<Namespace>() };
        is_going(&self.handle.client, &namespaces, &Key::new("", &self.key().namespace)).await
    }

    /// Asks the server whether the object's CRD is being deleted.
    pub async fn is_definition_going(&self) -> Result<bool, cluster::Error> {
        is_definition_going(&self.handle.client, self.siblings().kind()).await
    }
}

impl Handle {
    pub fn emit(&self, object: &Whole, event: Event) {
        let (kind, key) = (self.followed.kind(), self.followed.key());
        self.recorder
            .record(Subject::new(self.settings.component, kind, key, &object.metadata, &self.life), event);
    }

    pub async fn set_finalizer(&mut self, is_wanted: bool) -> Result<(), Error> {
        let (latest, ours) = (self.latest.clone().ok_or(Error::Superseded)?, self.settings.finalizer);
        let stored = latest.metadata.finalizers.iter().map(String::as_str);
        if stored.clone().any(|name| Some(name) == ours) == is_wanted {
            return Ok(());
        }
        let wanted = stored.filter(|name| Some(*name) != ours).chain(ours.filter(|_| is_wanted));
        self.write_metadata(json!({"finalizers": Vec::from_iter(wanted)})).await
    }

    /// Fails as superseded unless the object is still the version that this pass knows.
    pub async fn write_metadata(&mut self, metadata: Value) -> Result<(), Error> {
        if self.try_write(&mut json!({"metadata": metadata}), |body| Patch::Merge(body)).await? {
            return Ok(());
        }
        self.refresh().await?;
        Err(Error::Superseded)
    }

    /// A conflict is retried only while the stored status is still the one that `new` was made from.
    pub async fn write_status<K: Managed>(&mut self, old: &K::Status, new: &K::Status) -> Result<(), Error> {
        let mut patch = Value::from_iter([("status", merge_patch(&json!(old), json!(new)))]);
        for _ in 0..SAVE_TRIES {
            if self.try_write(&mut patch, |body| Patch::MergeStatus(body)).await? {
                return Ok(());
            }
            if self.refresh().await?.status::<K::Status>().ok().as_ref() != Some(old) {
                break;
            }
        }
        Err(Error::Superseded)
    }

    /// False if the object has changed or gone.
    async fn try_write(&mut self, body: &mut Value, patch: fn(&Value) -> Patch<'_>) -> Result<bool, Error> {
        let latest = self.latest.as_ref().ok_or(Error::Superseded)?;
        body["metadata"]["resourceVersion"] = latest.metadata.resource_version.as_str().into();
        let (kind, key) = (self.followed.kind(), self.followed.key());
        match self.client.patch(kind, key, self.settings.field_manager, patch(body)).await {
            Ok(json) => {
                let written = Whole::of(kind, json)?;
                self.followed.saw(Some(Arc::new(written)));
                self.latest = self.followed.answered().cloned();
                Ok(true)
            }
            Err(error) if error.is_conflict() || error.is_absent(&key.name) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads the object from the server. It is superseded if it is gone, another has its name, or it
    /// has left the shard.
    async fn refresh(&mut self) -> Result<Arc<Whole>, Error> {
        let uid = self.latest.as_ref().map(|latest| latest.metadata.uid.clone());
        let fresh = self.followed.fetch(&self.client).await?;
        self.latest = fresh
            .filter(|fresh| Some(&fresh.metadata.uid) == uid.as_ref() && self.shard.holds(&fresh.metadata));
        self.latest.clone().ok_or(Error::Superseded)
    }
}

/// The JSON merge patch from `old` to `new`. It leaves out a large inventory that has not changed.
fn merge_patch(old: &Value, new: Value) -> Value {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let removed = old.keys().filter(|key| !new.contains_key(*key));
            let mut patch: Map<_, _> = removed.map(|key| (key.clone(), Value::Null)).collect();
            for (key, value) in new {
                let before = old.get(&key).unwrap_or(&Value::Null);
                if *before != value {
                    patch.insert(key, merge_patch(before, value));
                }
            }
            patch.into()
        }
        (_, new) => new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_what_changed_and_removes_what_left() {
        let old = json!({"same": [1], "list": [1, 2], "map": {"kept": 1, "gone": 2}, "gone": 1});
        let new = json!({"same": [1], "list": [1], "map": {"kept": 1}, "added": {"a": []}});
        let want = json!({"list": [1], "map": {"gone": null}, "gone": null, "added": {"a": []}});
        assert_eq!(merge_patch(&old, new), want);
    }
}
