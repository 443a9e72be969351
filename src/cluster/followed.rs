//! One object as one user knows it: a shared watch, checked against that user's own last answer
//! from the server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::time::Instant;

use super::watch::Shown;
use super::{Client, Error, Key, Kind, Scope, Subscription, View, Watch};

/// How long an answer stands in for a watch that cannot tell.
const ANSWER_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Cached<T> {
    Present(Arc<T>),
    /// The watch does not show it, and holds its last state if it ever did. Under a label selector
    /// it may only have lost the label.
    Missing(Option<Arc<T>>),
    /// The watch is down, or behind what the server has already told us.
    Unknown,
}

struct Answer<T> {
    object: Option<Arc<T>>,
    at: Instant,
    lists_completed: u64,
}

pub struct Followed<T: View> {
    key: Arc<Key>,
    subscription: Subscription<T>,
    answer: Option<Answer<T>>,
    answered_version: Arc<AtomicU64>,
}

impl<T: View> Followed<T> {
    /// `on_change` gets the object before and after each change that is news to this follower.
    pub fn new(
        watch: &Arc<Watch<T>>,
        key: Key,
        on_change: impl Fn(Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) -> Self {
        let answered_version = Arc::new(AtomicU64::new(0));
        let answered = answered_version.clone();
        let listener = Arc::new(move |_: &Key, before: Option<&T>, after: Option<&T>| {
            if after.and_then(T::version) != Some(answered.load(Ordering::Relaxed)) {
                on_change(before, after);
            }
        });
        let (key, subscription) = watch.subscribe_sharing_key(key, listener);
        Self { key, subscription, answer: None, answered_version }
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn shared_key(&self) -> Arc<Key> {
        self.key.clone()
    }

    pub fn watch(&self) -> &Arc<Watch<T>> {
        &self.subscription.watch
    }

    pub fn kind(&self) -> &Arc<Kind> {
        self.watch().kind()
    }

    /// What the watch shows, whoever asks. An impersonated user must have had an answer first.
    pub fn cached(&self) -> Cached<T> {
        let watch = self.watch();
        reconcile_views(watch.shown(&self.key), watch.lists_completed(), self.answer.as_ref())
    }

    /// Whether a change to the object is sure to be heard of.
    pub fn is_watched(&self) -> bool {
        match self.cached() {
            Cached::Present(_) => true,
            Cached::Missing(_) => self.sees_every_object(),
            Cached::Unknown => false,
        }
    }

    /// The object as the server last gave it to this follower.
    pub fn answered(&self) -> Option<&Arc<T>> {
        self.answer.as_ref()?.object.as_ref()
    }

    /// Makes an impersonated user ask the server again, since it may have lost the right to read.
    pub fn forget_answer(&mut self) {
        self.answer = None;
    }

    /// Records what the server answered to a request of our own. The watch may show it to others as that
    /// version, so it must be what [`View::of`] makes of a stored object, and never of a dry-run.
    pub fn saw(&mut self, object: Option<Arc<T>>) -> Option<Arc<T>> {
        // The caller gets its own copy back, since a verdict can change with time alone.
        let kept = object.clone().map(|object| self.watch().share(&self.key, object));
        self.answered_version
            .store(object.as_ref().and_then(|o| o.version()).unwrap_or(0), Ordering::Relaxed);
        let lists_completed = self.watch().lists_completed();
        self.answer = Some(Answer { object: kept, at: Instant::now(), lists_completed });
        object
    }

    /// Reads from the watch when it can tell, and otherwise from the server. The watch runs as the
    /// controller, so it serves an impersonated client only once that has had an answer itself.
    pub async fn read(&mut self, client: &Client) -> Result<Option<Arc<T>>, Error> {
        if client.impersonates() && self.answer.is_none() {
            return self.fetch(client).await;
        }
        let recent = self.answer.as_ref().filter(|answer| answer.at.elapsed() < ANSWER_LIFETIME);
        match (self.cached(), recent.map(|answer| answer.object.clone())) {
            (Cached::Present(object), _) => {
                // The watch has caught up, so our own copy can go.
                self.answer
                    .iter_mut()
                    .filter_map(|answer| answer.object.as_mut())
                    .for_each(|copy| *copy = object.clone());
                Ok(Some(object))
            }
            (Cached::Missing(_), _) if self.sees_every_object() && self.answered().is_none() => Ok(None),
            (Cached::Missing(_), Some(None)) => Ok(None),
            (Cached::Unknown, Some(object)) => Ok(object),
            _ => self.fetch(client).await,
        }
    }

    pub async fn fetch(&mut self, client: &Client) -> Result<Option<Arc<T>>, Error> {
        let json = client.get(self.kind(), &self.key).await?;
        self.take_answer(json)
    }

    /// Records the object as the server sent it, or that it does not exist.
    pub fn take_answer(&mut self, json: Option<Box<RawValue>>) -> Result<Option<Arc<T>>, Error> {
        let object = json.map(|json| T::of(self.kind(), json)).transpose()?;
        Ok(self.saw(object.map(Arc::new)))
    }

    fn sees_every_object(&self) -> bool {
        !matches!(self.watch().scope(), Scope::Labelled(_))
    }
}

fn reconcile_views<T: View>(shown: Shown<T>, lists_completed: u64, answer: Option<&Answer<T>>) -> Cached<T> {
    let answered = answer.and_then(|answer| answer.object.as_ref());
    let is_at_least = |shown: &T, ahead: u64| {
        answered.is_none_or(|answered| {
            shown.version().zip(answered.version()).is_some_and(|(s, a)| s >= a.saturating_add(ahead))
        })
    };
    match shown {
        Shown::Down => Cached::Unknown,
        Shown::Present(object) if !is_at_least(&object, 0) => Cached::Unknown,
        // A deletion has a version of its own. One that we were answered with only lost the label.
        Shown::Deleted(last) if !is_at_least(&last, 1) => Cached::Unknown,
        Shown::Present(object) => Cached::Present(object),
        Shown::Deleted(last) => Cached::Missing(Some(last)),
        // The list is older than our answer: the event that shows the object is still to come.
        Shown::Unlisted(_)
            if answered.is_some() && answer.is_some_and(|a| a.lists_completed == lists_completed) =>
        {
            Cached::Unknown
        }
        Shown::Unlisted(last) => Cached::Missing(last),
        // Any change since the answer would have been an event.
        Shown::Unseen => match answer {
            None => Cached::Unknown,
            Some(answer) => answer.object.clone().map_or(Cached::Missing(None), Cached::Present),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An object that is nothing but its resource version.
    impl View for u64 {
        fn of(_: &Kind, json: Box<RawValue>) -> Result<Self, Error> {
            Ok(serde_json::from_str(json.get())?)
        }

        fn version(&self) -> Option<u64> {
            Some(*self)
        }
    }

    #[test]
    fn a_watch_behind_our_own_write_is_not_believed() {
        let at = Arc::new;
        let wrote = Answer { object: Some(at(5)), at: Instant::now(), lists_completed: 1 };
        for (shown, lists_completed, want) in [
            (Shown::Present(at(4)), 1, Cached::Unknown),
            (Shown::Present(at(5)), 1, Cached::Present(at(5))),
            (Shown::Deleted(at(5)), 1, Cached::Unknown),
            (Shown::Deleted(at(6)), 1, Cached::Missing(Some(at(6)))),
            (Shown::Unlisted(None), 1, Cached::Unknown),
            (Shown::Unlisted(None), 2, Cached::Missing(None)),
            (Shown::Unseen, 1, Cached::Present(at(5))),
            (Shown::Down, 1, Cached::Unknown),
        ] {
            let case = format!("{shown:?} after {lists_completed} lists");
            assert_eq!(reconcile_views(shown, lists_completed, Some(&wrote)), want, "{case}");
        }
    }
}
