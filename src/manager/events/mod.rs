//! Events leave through bounded queues, so that a slow receiver never delays a pass.

mod notify;
mod store;
mod thinning;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use serde::Serialize;
use tokio::sync::mpsc;

use crate::api::Time;
use crate::api::names::EVENT_METADATA_PREFIX;
use crate::cluster::{Client, Key, Kind, Metadata};
use crate::redact;

/// Holds a commit's worth of events for several thousand objects.
const QUEUE_LENGTH: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Error,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub severity: Severity,
    pub reason: String,
    pub message: String,
    /// Becomes the Event's annotations.
    pub metadata: BTreeMap<String, String>,
}

impl Event {
    pub fn info(reason: &str, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Info,
            reason: reason.into(),
            message: message.into(),
            metadata: BTreeMap::new(),
        }
    }

    pub fn error(reason: &str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, ..Self::info(reason, message) }
    }

    /// Adds metadata, unless there is no value.
    pub fn with(mut self, key: &str, value: Option<&str>) -> Self {
        self.metadata.extend(value.map(|value| (key.into(), value.into())));
        self
    }
}

/// Whom an event is about. Serialises as an object reference.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    #[serde(skip)]
    component: &'static str,
    #[serde(skip)]
    metadata: BTreeMap<String, String>,
    /// What is remembered of its events is dropped when this ends.
    #[serde(skip)]
    life: Weak<()>,
}

impl Subject {
    pub fn new(component: &'static str, kind: &Kind, key: &Key, object: &Metadata, life: &Arc<()>) -> Self {
        let forwarded = object.annotations.iter().filter(|(key, _)| key.starts_with(EVENT_METADATA_PREFIX));
        Self {
            api_version: kind.api_version(),
            kind: kind.name.clone(),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            uid: object.uid.clone(),
            resource_version: object.resource_version.clone(),
            component,
            life: Arc::downgrade(life),
            metadata: forwarded.map(|(key, value)| (key.clone(), value.clone())).collect(),
        }
    }
}

struct Occurrence {
    subject: Subject,
    event: Event,
    time: Time,
}

type Queue = mpsc::Receiver<Arc<Occurrence>>;

#[derive(Clone)]
pub struct Recorder(Arc<[mpsc::Sender<Arc<Occurrence>>]>);

impl Recorder {
    pub fn record(&self, mut subject: Subject, mut event: Event) {
        event.message = redact::outgoing(&event.message);
        event.metadata.append(&mut subject.metadata);
        let occurrence = Arc::new(Occurrence { subject, event, time: Time::now() });
        for queue in self.0.iter() {
            if queue.try_send(occurrence.clone()).is_err() {
                tracing::warn!(reason = occurrence.event.reason, "Dropped an event: the queue is full");
            }
        }
    }
}

pub struct Senders {
    client: Client,
    to_store: Queue,
    to_post: Option<(url::Url, Queue)>,
}

pub fn channel(client: Client, url: Option<url::Url>) -> (Recorder, Senders) {
    let mut inputs = Vec::new();
    let mut queue = || {
        let (input, queue) = mpsc::channel(QUEUE_LENGTH);
        inputs.push(input);
        queue
    };
    let senders = Senders { client, to_store: queue(), to_post: url.map(|url| (url, queue())) };
    (Recorder(inputs.into()), senders)
}

impl Senders {
    /// Returns when every recorder is gone and the queues are empty.
    pub async fn run(self) {
        let posting = self.to_post.map(|(url, queue)| notify::post_all(url, queue));
        tokio::join!(
            store::store_all(self.client, self.to_store),
            futures::future::OptionFuture::from(posting)
        );
    }
}
