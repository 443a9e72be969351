//! Follows objects with one watch, decoding only a few fields: the driver shares its cores with
//! what it measures.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::Client;
use kube::api::WatchEvent;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// The fields that a benchmark needs of an object.
pub trait Named: Clone + DeserializeOwned + Send + Sync + 'static {
    fn name(&self) -> &str;
}

type ByName<T> = HashMap<String, T>;

pub struct Observer<T> {
    objects: watch::Receiver<ByName<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Named> Observer<T> {
    /// `collection` is the URL path of a list whose names all differ.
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

    pub fn current(&self) -> watch::Ref<'_, ByName<T>> {
        self.objects.borrow()
    }

    /// When `check` first held, or `None` if that took longer than `limit`.
    pub async fn until(&self, limit: Duration, check: impl FnMut(&ByName<T>) -> bool) -> Option<Instant> {
        let mut objects = self.objects.clone();
        tokio::time::timeout(limit, objects.wait_for(check)).await.ok()?.ok().map(|_| Instant::now())
    }

    pub async fn until_one(
        &self,
        limit: Duration,
        name: &str,
        check: impl Fn(&T) -> bool,
    ) -> Option<Instant> {
        self.until(limit, |objects| objects.get(name).is_some_and(&check)).await
    }
}

async fn follow<T: Named>(
    client: &Client,
    collection: &str,
    objects: &watch::Sender<ByName<T>>,
) -> kube::Result<()> {
    let request = http::Request::get(format!("{collection}?watch=true&resourceVersion=0"));
    let request = request.body(Vec::new()).map_err(kube::Error::HttpError)?;
    let mut events = pin!(client.request_events::<T>(request).await?);
    while let Some(event) = events.next().await.transpose()? {
        objects.send_modify(|objects| match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                objects.insert(object.name().into(), object);
            }
            WatchEvent::Deleted(object) => drop(objects.remove(object.name())),
            WatchEvent::Bookmark(_) | WatchEvent::Error(_) => {}
        });
    }
    Ok(())
}
