//! Writes to a resource and to those nested in it take turns, each until its operation ends.
//! A parent's PUT carries the list of its children, and would delete one made since it was read.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::settings::Settings;
use super::unanswered::Unanswered;
use crate::api::arm::{FINALIZER, OPERATOR_NAMESPACE, Tracking};
use crate::azure::ResourceId;
use crate::cluster::{Key, Watch, Whole};
use crate::manager::Waker;

type Queues = Arc<Mutex<HashMap<String, VecDeque<(Key, Waker)>>>>;

#[derive(Default)]
pub struct Families {
    queues: Queues,
    inherited: Mutex<Inherited>,
}

/// The objects whose operations an earlier leader started, and which so hold no place.
#[derive(Default)]
struct Inherited {
    /// The watch that they were found in. Each term of leadership has its own.
    source: Weak<Watch<Whole>>,
    families: HashMap<Key, String>,
}

/// A place in one family's queue, given up when dropped.
pub struct Place {
    queues: Queues,
    family: String,
    key: Key,
}

/// How far an object has got with its place.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Turn {
    #[default]
    Unused,
    /// Its next write joins the queue anew, so one that keeps timing out does not hold its family up for ever.
    Used,
    /// Used by a write that this pass has found to be possibly running unseen, so the family goes on waiting.
    Held,
}

impl Turn {
    pub fn set_held(&mut self, is_held: bool) {
        if is_held {
            *self = Self::Held;
        } else if *self == Self::Held {
            *self = Self::Used;
        }
    }
}

impl Families {
    /// `waker` is woken when the place becomes the first.
    pub fn join(&self, family: String, key: Key, waker: Waker) -> Place {
        self.queues.lock().entry(family.clone()).or_default().push_back((key.clone(), waker));
        Place { queues: self.queues.clone(), family, key }
    }

    /// Whether an earlier leader's operation may be running in the family of `place`.
    pub fn has_inherited_work(
        &self,
        place: &Place,
        objects: &Arc<Watch<Whole>>,
        settings: &Settings,
    ) -> bool {
        let mut inherited = self.inherited.lock();
        if !inherited.source.ptr_eq(&Arc::downgrade(objects)) {
            let Some(all) = objects.all() else { return true };
            let targeted = all.into_iter().filter(|(key, _)| settings.targets(&key.namespace));
            let busy = targeted.filter_map(|(key, object)| Some((key, busy_family(&object, settings)?)));
            *inherited = Inherited { source: Arc::downgrade(objects), families: busy.collect() };
        }
        let is_busy = |key: &Key| {
            objects.last_shown(key).is_some_and(|object| busy_family(&object, settings).is_some())
        };
        inherited
            .families
            .retain(|key, family| *family != place.family || (*key != place.key && is_busy(key)));
        inherited.families.values().any(|family| *family == place.family)
    }
}

/// An operation that this operator will never poll does not count, or it would block for ever.
fn busy_family(object: &Whole, settings: &Settings) -> Option<String> {
    let (tracking, metadata) = (object.status::<Tracking>().ok()?, &object.metadata);
    let is_busy = tracking.operation.is_some()
        || Unanswered::of(&tracking).is_some_and(|it| it.is_recent(Timestamp::now()));
    let is_ours = metadata.annotations.get(OPERATOR_NAMESPACE) == Some(&settings.own_namespace);
    let is_polled = is_ours && metadata.finalizers.iter().any(|name| name == FINALIZER);
    tracking.managed_id.filter(|_| is_busy && is_polled)?.parse::<ResourceId>().ok()?.family()
}

impl Place {
    pub fn is_in(&self, family: &str) -> bool {
        self.family == family
    }

    pub fn is_first(&self) -> bool {
        self.queues
            .lock()
            .get(&self.family)
            .and_then(VecDeque::front)
            .is_some_and(|(key, _)| *key == self.key)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queues = self.queues.lock();
        let Some(queue) = queues.get_mut(&self.family) else { return };
        let position = queue.iter().position(|(key, _)| *key == self.key);
        position.and_then(|position| queue.remove(position));
        match queue.front() {
            Some((_, next)) if position == Some(0) => next.wake(),
            Some(_) => {}
            None => drop(queues.remove(&self.family)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_of_one_family_take_turns_in_order_and_leave_nothing_behind() {
        let families = Families::default();
        let join =
            |family: &str, name| families.join(family.into(), Key::new("apps", name), Waker::default());
        let [first, second, third, other] = [join("a", "1"), join("a", "2"), join("a", "3"), join("b", "4")];
        assert_eq!([&first, &second, &third, &other].map(Place::is_first), [true, false, false, true]);
        drop(second);
        assert!(!third.is_first());
        drop(first);
        assert!(third.is_first());
        drop((third, other));
        assert!(families.queues.lock().is_empty());
    }
}
