//! The Kustomizations and sources of the API server, kept in memory by watches.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use kube::api::DynamicObject;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::plan::kinds::SOURCE_KINDS;
use super::{Error, KUSTOMIZE_API, Objects, SOURCE_API, id_of};
use crate::manifest::ObjectId;

pub type Live = BTreeMap<ObjectId, Arc<Value>>;

#[derive(Default)]
struct Shared {
    live: Mutex<Live>,
    changed: Notify,
}

pub struct Mirror {
    shared: Arc<Shared>,
    _watches: Vec<AbortOnDropHandle<()>>,
}

impl Mirror {
    pub async fn start(objects: &Objects) -> Result<Self, Error> {
        let (shared, mut watches) = (Arc::<Shared>::default(), Vec::new());
        for (api_version, kind) in
            SOURCE_KINDS.map(|kind| (SOURCE_API, kind)).into_iter().chain([(KUSTOMIZE_API, "Kustomization")])
        {
            let api = objects.api(api_version, kind, "").await?;
            let mut events = watcher::watcher(api, watcher::Config::default()).default_backoff().boxed();
            let shared = shared.clone();
            watches.push(AbortOnDropHandle::new(tokio::spawn(async move {
                let mut listed = Live::new();
                while let Some(event) = events.next().await {
                    // After an error the watcher catches up by itself.
                    let Ok(event) = event else { continue };
                    record(event, kind, &mut listed, shared.live.lock());
                    shared.changed.notify_one();
                }
            })));
        }
        Ok(Self { shared, _watches: watches })
    }

    pub fn now(&self) -> Live {
        self.shared.live.lock().clone()
    }

    pub async fn changed(&self) {
        self.shared.changed.notified().await;
    }
}

fn record(event: Event<DynamicObject>, kind: &str, listed: &mut Live, mut live: MutexGuard<Live>) {
    let entry = |mut object: DynamicObject| {
        object.metadata.managed_fields = None;
        let object = json!(object);
        (id_of(&object), Arc::new(object))
    };
    match event {
        Event::Apply(object) => live.extend([entry(object)]),
        Event::Delete(object) => drop(live.remove(&entry(object).0)),
        Event::Init => listed.clear(),
        Event::InitApply(object) => listed.extend([entry(object)]),
        Event::InitDone => {
            live.retain(|id, _| id.kind != kind);
            live.append(listed);
        }
    }
}
