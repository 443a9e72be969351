//! What one watch has shown, and who listens. No I/O.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::{Key, Listener, View};
use crate::metrics::WatchState;

/// What a watch says of one object.
#[derive(Debug, PartialEq)]
pub enum Shown<T> {
    /// The watch is not running.
    Down,
    /// The watch runs but has had no occasion to look: it will report the next change.
    Unseen,
    Present(Arc<T>),
    /// An event said so, and this was its last state.
    Deleted(Arc<T>),
    /// The last list lacked it, and no event has come since. Holds its last known state.
    Unlisted(Option<Arc<T>>),
}

struct Slot<T> {
    shown: Shown<T>,
    /// The number of the last list that was open while this slot was written or made.
    list: u64,
    listeners: Vec<Listener<T>>,
    /// An answer to a request, whose event is still to come.
    foreseen: Weak<T>,
}

pub struct Store<T> {
    keeps_all: bool,
    up: bool,
    lists_begun: u64,
    lists_completed: u64,
    /// The listeners share these keys.
    slots: HashMap<Arc<Key>, Slot<T>>,
    listeners_to_all: Vec<Listener<T>>,
}

impl<T> Shown<T> {
    fn present(&self) -> Option<&Arc<T>> {
        match self {
            Self::Present(object) => Some(object),
            _ => None,
        }
    }
}

impl<T> Store<T> {
    pub fn new(keeps_all: bool) -> Self {
        let (slots, listeners_to_all) = Default::default();
        Self { keeps_all, up: false, lists_begun: 0, lists_completed: 0, slots, listeners_to_all }
    }

    pub fn wants(&self, key: &Key) -> bool {
        self.keeps_all || self.slots.contains_key(key)
    }

    pub fn state(&self) -> WatchState {
        WatchState { objects: self.slots.len(), is_up: self.up }
    }

    pub fn lists_completed(&self) -> u64 {
        self.lists_completed
    }

    pub fn last_shown(&self, key: &Key) -> Option<Arc<T>> {
        self.slots.get(key)?.shown.present().cloned()
    }

    /// `None` while the watch is down.
    pub fn all(&self) -> Option<HashMap<Key, Arc<T>>> {
        let present = self
            .slots
            .iter()
            .filter_map(|(key, slot)| Some((Key::clone(key), slot.shown.present()?.clone())));
        self.up.then(|| present.collect())
    }

    pub fn shown(&self, key: &Key) -> Shown<T> {
        match self.slots.get(key).filter(|_| self.up).map(|slot| &slot.shown) {
            None | Some(Shown::Down) => Shown::Down,
            Some(Shown::Unseen) => Shown::Unseen,
            Some(Shown::Present(object)) => Shown::Present(object.clone()),
            Some(Shown::Deleted(last)) => Shown::Deleted(last.clone()),
            Some(Shown::Unlisted(last)) => Shown::Unlisted(last.clone()),
        }
    }

    pub fn add_listener_to_all(&mut self, listener: Listener<T>) {
        for (key, slot) in &self.slots {
            slot.shown.present().inspect(|object| listener(key, None, Some(object)));
        }
        self.listeners_to_all.push(listener);
    }

    /// Returns the store's copy of the key.
    pub fn add_listener(&mut self, key: Key, listener: Listener<T>) -> Arc<Key> {
        // An open list may already have passed over an object that nobody wanted.
        let (shown, list) =
            if self.keeps_all { (Shown::Unlisted(None), 0) } else { (Shown::Unseen, self.lists_begun) };
        let entry = self.slots.entry(Arc::new(key));
        let key = entry.key().clone();
        let listeners = &mut entry.or_insert(Slot::new(shown, list)).listeners;
        listeners.reserve_exact(usize::from(listeners.is_empty()));
        listeners.push(listener);
        key
    }

    pub fn remove_listener(&mut self, key: Option<&Key>, listener: &Listener<T>) {
        let is_other = |other: &Listener<T>| !Arc::ptr_eq(other, listener);
        match key {
            None => self.listeners_to_all.retain(is_other),
            Some(key) => {
                self.slots.get_mut(key).into_iter().for_each(|slot| slot.listeners.retain(is_other));
                self.discard_if_unused(key);
            }
        }
    }

    pub fn mark_down(&mut self) {
        self.up = false;
    }

    pub fn begin_list(&mut self) {
        self.up = false;
        self.lists_begun += 1;
    }

    /// Whatever the list left out was deleted unseen, so everyone is told to look again.
    pub fn complete_list(&mut self) {
        self.up = true;
        self.lists_completed += 1;
        self.slots.retain(|key, slot| {
            if slot.list != self.lists_begun {
                let last = match std::mem::replace(&mut slot.shown, Shown::Down) {
                    Shown::Present(last) | Shown::Deleted(last) | Shown::Unlisted(Some(last)) => Some(last),
                    _ => None,
                };
                slot.shown = Shown::Unlisted(last);
            }
            let object = slot.shown.present().map(Arc::as_ref);
            slot.listeners.iter().chain(&self.listeners_to_all).for_each(|tell| tell(key, None, object));
            slot.is_used(self.keeps_all)
        });
    }

    pub fn record(&mut self, key: Key, shown: Shown<T>) {
        let slot = match self.slots.get_mut(&key) {
            Some(slot) => slot,
            None => self.slots.entry(Arc::new(key.clone())).or_insert(Slot::new(Shown::Unseen, 0)),
        };
        slot.foreseen = Weak::new();
        let before = std::mem::replace(&mut slot.shown, shown);
        slot.list = self.lists_begun;
        if self.up {
            let (before, after) = (before.present().map(Arc::as_ref), slot.shown.present().map(Arc::as_ref));
            slot.listeners.iter().chain(&self.listeners_to_all).for_each(|tell| tell(&key, before, after));
        }
        self.discard_if_unused(&key);
    }

    fn discard_if_unused(&mut self, key: &Key) {
        if self.slots.get(key).is_some_and(|slot| !slot.is_used(self.keeps_all)) {
            self.slots.remove(key);
        }
    }
}

/// One version of an object comes both as an answer and as an event. It is kept once.
impl<T: View> Store<T> {
    /// Returns the copy of an answer to keep.
    pub fn share(&mut self, key: &Key, answer: Arc<T>) -> Arc<T> {
        let Some(slot) = self.slots.get_mut(key).filter(|_| answer.version().is_some()) else {
            return answer;
        };
        match slot.shown.present() {
            Some(shown) if self.up && shown.version() == answer.version() => shown.clone(),
            _ => {
                slot.foreseen = Arc::downgrade(&answer);
                answer
            }
        }
    }

    pub fn foreseen(&self, key: &Key, version: u64) -> Option<Arc<T>> {
        self.slots.get(key)?.foreseen.upgrade().filter(|answer| answer.version() == Some(version))
    }
}

impl<T> Slot<T> {
    fn new(shown: Shown<T>, list: u64) -> Self {
        Self { shown, list, listeners: Vec::new(), foreseen: Weak::new() }
    }

    fn is_used(&self, keeps_all: bool) -> bool {
        !self.listeners.is_empty() || (keeps_all && self.shown.present().is_some())
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    type Heard = Arc<Mutex<Vec<(Option<u8>, Option<u8>)>>>;

    fn key(name: &str) -> Key {
        Key::new("apps", name)
    }

    fn list(store: &mut Store<u8>, objects: &[(&str, u8)]) {
        store.begin_list();
        for (name, object) in objects {
            store.record(key(name), Shown::Present(Arc::new(*object)));
        }
        store.complete_list();
    }

    fn listen(store: &mut Store<u8>, name: &str) -> (Listener<u8>, Heard) {
        let heard = Heard::default();
        let log = heard.clone();
        let listener: Listener<u8> =
            Arc::new(move |_, before, after| log.lock().push((before.copied(), after.copied())));
        store.add_listener(key(name), listener.clone());
        (listener, heard)
    }

    #[test]
    fn a_deletion_while_the_watch_was_down_is_noticed_by_the_next_list() {
        let mut store = Store::new(true);
        list(&mut store, &[("a", 1)]);
        let (_, heard) = listen(&mut store, "a");
        store.mark_down();
        assert_eq!(store.shown(&key("a")), Shown::Down);
        list(&mut store, &[]);
        assert_eq!(store.shown(&key("a")), Shown::Unlisted(Some(Arc::new(1))));
        assert_eq!(*heard.lock(), [(None, None)]);
    }

    #[test]
    fn a_subscribed_watch_keeps_only_what_someone_listens_to() {
        let mut store = Store::new(false);
        let (listener, _) = listen(&mut store, "a");
        list(&mut store, &[("a", 1), ("b", 2)]);
        assert_eq!(store.slots.len(), 1);
        store.remove_listener(Some(&key("a")), &listener);
        assert!(store.slots.is_empty());
    }

    #[test]
    fn an_answer_and_its_event_are_kept_once_whichever_comes_first() {
        let (mut store, a) = (Store::<u64>::new(true), key("a"));
        let shown = Arc::new(1);
        store.record(a.clone(), Shown::Present(shown.clone()));
        store.complete_list();
        assert!(Arc::ptr_eq(&store.share(&a, Arc::new(1)), &shown));
        let answer = store.share(&a, Arc::new(2));
        assert!(Arc::ptr_eq(&store.foreseen(&a, 2).unwrap(), &answer));
        assert_eq!((store.foreseen(&a, 3), store.last_shown(&a)), (None, Some(shown)));
    }

    #[test]
    fn a_list_that_began_before_the_subscription_proves_no_absence() {
        let mut store = Store::new(false);
        store.begin_list();
        listen(&mut store, "a");
        store.complete_list();
        assert_eq!(store.shown(&key("a")), Shown::Unseen);
    }
}
