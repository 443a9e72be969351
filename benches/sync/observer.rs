//! Follows objects with one watch, decoding only a few fields: the driver shares its cores with
//! what it measures.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::Client;
use kube::api::WatchEvent;
use lockstep::api::conditions::{Conditions, READY};
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Deserialize)]
pub struct Observed {
    pub metadata: Metadata,
    #[serde(default)]
    pub status: Status,
}

#[derive(Clone, Deserialize)]
pub struct Metadata {
    name: String,
    pub uid: String,
    pub generation: Option<i64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: Option<i64>,
    last_applied_revision: String,
    pub conditions: Conditions,
}

impl Observed {
    pub fn has_applied(&self, revision: &str) -> bool {
        self.status.last_applied_revision == revision
            && self.status.observed_generation == self.metadata.generation
    }

    pub fn is_ready_at(&self, revision: &str) -> bool {
        self.has_applied(revision) && self.status.conditions.is_true(READY)
    }
}

type ByName = HashMap<String, Observed>;

pub struct Observer {
    objects: watch::Receiver<ByName>,
    _task: AbortOnDropHandle<()>,
}

impl Observer {
    /// `collection` is the URL path of a list in one namespace.
    pub fn start(client: Client, collection: String) -> Self {
        let (sender, objects) = watch::channel(ByName::new());
        let task = tokio::spawn(async move {
            // A new watch starts with every object that exists.
            loop {
                if let Err(error) = follow(&client, &collection, &sender).await {
                    eprintln!("watch of {collection}: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        });
        Self { objects, _task: AbortOnDropHandle::new(task) }
    }

    pub fn find(&self, check: impl Fn(&Observed) -> bool) -> Option<(String, Observed)> {
        self.objects
            .borrow()
            .iter()
            .find(|(_, object)| check(object))
            .map(|(name, object)| (name.clone(), object.clone()))
    }

    /// When `check` first held, or `None` if that took longer than `limit`.
    pub async fn until(&self, limit: Duration, check: impl FnMut(&ByName) -> bool) -> Option<Instant> {
        let mut objects = self.objects.clone();
        tokio::time::timeout(limit, objects.wait_for(check)).await.ok()?.ok().map(|_| Instant::now())
    }

    pub async fn until_one(
        &self,
        limit: Duration,
        name: &str,
        check: impl Fn(&Observed) -> bool,
    ) -> Option<Instant> {
        self.until(limit, |objects| objects.get(name).is_some_and(&check)).await
    }
}

async fn follow(client: &Client, collection: &str, objects: &watch::Sender<ByName>) -> kube::Result<()> {
    let request = http::Request::get(format!("{collection}?watch=true&resourceVersion=0"));
    let request = request.body(Vec::new()).map_err(kube::Error::HttpError)?;
    let mut events = pin!(client.request_events::<Observed>(request).await?);
    while let Some(event) = events.next().await.transpose()? {
        objects.send_modify(|objects| match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                objects.insert(object.metadata.name.clone(), object);
            }
            WatchEvent::Deleted(object) => drop(objects.remove(&object.metadata.name)),
            WatchEvent::Bookmark(_) | WatchEvent::Error(_) => {}
        });
    }
    Ok(())
}
