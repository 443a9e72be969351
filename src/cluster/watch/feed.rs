//! Runs kube-runtime's watcher into a store, and starts it afresh after any error.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::core::{DynamicResourceScope, ObjectMeta};
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Key, Kind, Scope, Shown, Store, View};
use crate::api::GoDuration;
use crate::cluster::Error;
use crate::cluster::client::DEADLINE;

/// A page is in memory several times over while it is decoded, and many kinds are listed at once.
const PAGE_SIZE: u32 = 100;
/// One may take a megabyte.
const CRDS_IN_A_PAGE: u32 = 10;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// Asking again will not help until someone changes a role or installs a CRD.
const LONGEST_RETRY_WHEN_REFUSED: Duration = Duration::from_secs(60);

/// The seconds after which the server ends a watch, which then resumes without a list. One that has been
/// silent for 5 s longer was lost on the way, and resumes too.
#[derive(Clone, Copy, Debug)]
pub struct WatchTimeout(u32);

impl Default for WatchTimeout {
    fn default() -> Self {
        Self(60)
    }
}

impl std::str::FromStr for WatchTimeout {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = text.parse::<GoDuration>().ok().and_then(|it| it.0.as_secs().try_into().ok());
        // kube refuses a longer one.
        let seconds = seconds.filter(|seconds| (1..=290).contains(seconds));
        seconds.map(Self).ok_or("it must be a duration from 1s to 290s")
    }
}

impl std::fmt::Display for WatchTimeout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}s", self.0)
    }
}

pub struct Feed<T> {
    pub kind: Arc<Kind>,
    pub is_off: bool,
    pub store: Arc<Mutex<Store<T>>>,
    pub listed: CancellationToken,
    pub timeout: WatchTimeout,
}

impl<T: View> Feed<T> {
    pub async fn run(self, kube: kube::Client, scope: Scope, namespace: Option<Arc<str>>) {
        if self.is_off || !self.kind.watchable {
            return self.listed.cancel();
        }
        let page_size =
            if *self.kind == Kind::custom_resource_definition() { CRDS_IN_A_PAGE } else { PAGE_SIZE };
        let config = watcher::Config::default().timeout(self.timeout.0).page_size(page_size);
        let config = match &scope {
            Scope::All | Scope::Subscribed => config,
            Scope::Labelled(label) => config.labels(label),
            Scope::Named(name) => config.fields(&format!("metadata.name={name}")),
        };
        let api = match namespace {
            Some(namespace) => kube::Api::namespaced_with(kube, &namespace, &*self.kind),
            None => kube::Api::all_with(kube, &*self.kind),
        };
        self.watch_forever(api, config).await;
    }

    /// A watcher that resumes after an error does not say when it has caught up. A new list does.
    async fn watch_forever(&self, api: kube::Api<Undecoded<T>>, config: watcher::Config) {
        let (mut delay, mut told) = (FIRST_RETRY, None);
        loop {
            let began = Instant::now();
            let error = self.watch_until_error(api.clone(), config.clone()).await;
            self.store.lock().mark_down();
            self.listed.cancel();
            let longest = if error.as_ref().is_some_and(is_refusal) {
                LONGEST_RETRY_WHEN_REFUSED
            } else {
                LONGEST_RETRY
            };
            delay = if began.elapsed() > longest { FIRST_RETRY } else { (delay * 2).min(longest) };
            let error = error.map_or_else(|| "the list timed out".into(), describe);
            // A role that may never list this kind would fill the log.
            let news = (self.store.lock().lists_completed(), error);
            if told.as_ref() != Some(&news) {
                tracing::info!(
                    kind = self.kind.name,
                    error = news.1,
                    "Watch is down and will be started again"
                );
            }
            told = Some(news);
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn watch_until_error(
        &self,
        api: kube::Api<Undecoded<T>>,
        config: watcher::Config,
    ) -> Option<watcher::Error> {
        let mut events = pin!(watcher::watcher(api, config));
        let mut listing = true;
        loop {
            let event =
                if listing { timeout(DEADLINE, events.next()).await.ok()? } else { events.next().await };
            match event? {
                Err(error) => return Some(error),
                Ok(Event::Init) => self.store.lock().begin_list(),
                Ok(Event::InitApply(object) | Event::Apply(object)) => self.record(object, false),
                Ok(Event::Delete(object)) => self.record(object, true),
                Ok(Event::InitDone) => {
                    listing = false;
                    self.store.lock().complete_list();
                    self.listed.cancel();
                }
            }
        }
    }

    fn record(&self, object: Undecoded<T>, is_deleted: bool) {
        let ObjectMeta { namespace, name, resource_version, .. } = object.metadata;
        let key = Key { namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
        if !self.store.lock().wants(&key) {
            return;
        }
        // An object that has left a label selector is shown as it was before, under its new version.
        let version = resource_version.and_then(|version| version.parse().ok()).filter(|_| !is_deleted);
        let foreseen = version.and_then(|version| self.store.lock().foreseen(&key, version));
        let view = foreseen.map_or_else(|| T::of(&self.kind, object.json).map(Arc::new), Ok);
        let shown = view.map_or(Shown::Down, if is_deleted { Shown::Deleted } else { Shown::Present });
        self.store.lock().record(key, shown);
    }
}

fn describe(error: watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
            Error::from(error).to_string()
        }
        WatchError(status) => status.message,
        NoResourceVersion => error.to_string(),
    }
}

fn is_refusal(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    matches!(error, InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status))
        if matches!(status.code, 403..=405))
}

/// An object as text, which is all that a page of a list holds until its turn comes.
struct Undecoded<T> {
    metadata: ObjectMeta,
    json: Box<RawValue>,
    view: PhantomData<T>,
}

impl<T> Clone for Undecoded<T> {
    fn clone(&self) -> Self {
        Self { metadata: self.metadata.clone(), json: self.json.clone(), view: PhantomData }
    }
}

/// Leaves the text out: it may be a Secret.
impl<T> std::fmt::Debug for Undecoded<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.metadata.name.fmt(f)
    }
}

impl<'de, T> Deserialize<'de> for Undecoded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        let Identity { name, namespace, resource_version } = head.metadata;
        let metadata = ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() };
        Ok(Self { metadata, json, view: PhantomData })
    }
}

impl<T: View> kube::Resource for Undecoded<T> {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        (&kind.name).into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        (&kind.group).into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        (&kind.version).into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        (&kind.plural).into()
    }

    fn metadata_api() -> bool {
        T::IS_METADATA_ENOUGH
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
