//! What each RSync of this process last declared, so that an object can move from one to another.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;

use super::claims::Claims;
use crate::api::config_sync::SYSTEM_NAMESPACE;
use crate::api::rsync::GROUP;
use crate::controllers::kustomization::grants_access;
use crate::manager::Waker;
use crate::manifest::{Object, ObjectId};

/// The objects that one folder of one commit declares.
#[derive(Debug, Default)]
pub struct Wanted {
    pub commit: String,
    pub folder: String,
    pub ids: HashSet<ObjectId>,
    /// Those whose kind is not served, so that their namespace is not known. It is empty here.
    pub unplaced: HashSet<ObjectId>,
    /// The Namespaces among them that no manifest declares. Whoever does declare one may take it.
    pub implied: HashSet<ObjectId>,
    /// The RSyncs among them.
    pub children: Vec<Object>,
}

impl Wanted {
    pub fn contains(&self, id: &ObjectId) -> bool {
        let unplaced = || ObjectId { namespace: String::new(), ..id.clone() };
        self.ids.contains(id) || (!self.unplaced.is_empty() && self.unplaced.contains(&unplaced()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub id: ObjectId,
    /// It acts as its own ServiceAccount.
    pub is_tenant: bool,
}

impl Peer {
    /// `None` for one that will never sync.
    pub fn of(kind: &str, object: &Value) -> Option<Self> {
        let (metadata, is_root) = (&object["metadata"], kind == "RootSync");
        let id = ObjectId::new(GROUP, kind, metadata["namespace"].as_str()?, metadata["name"].as_str()?);
        let is_tenant = !is_root || object["spec"]["override"]["roleRefs"].get(0).is_some();
        let may_sync =
            metadata["deletionTimestamp"].is_null() && is_root == (id.namespace == SYSTEM_NAMESPACE);
        may_sync.then_some(Self { id, is_tenant })
    }

    pub fn is_root(&self) -> bool {
        self.id.kind == "RootSync"
    }

    /// Whether its wish may save an object from being deleted. A tenant must not be able to keep its own
    /// revoked access alive.
    pub fn may_keep(&self, id: &ObjectId) -> bool {
        (self.is_root() || id.namespace == self.id.namespace) && !(self.is_tenant && grants_access(id))
    }
}

/// One RSync's entry, which lasts until it is dropped.
pub struct Post {
    pub peer: Peer,
    wanted: Mutex<Option<Arc<Wanted>>>,
    waker: Waker,
    awaits_others: AtomicBool,
}

impl Post {
    /// Whether it is to be woken when another declares something new, or takes an object over.
    pub fn await_others(&self, is_waiting: bool) {
        self.awaits_others.store(is_waiting, Ordering::SeqCst);
    }
}

/// While it is held, an RSync's entry or the lack of one is all that it has to say.
pub type Answer = Arc<()>;

#[derive(Clone, Default)]
pub struct Directory {
    posts: Arc<Mutex<HashMap<ObjectId, Weak<Post>>>>,
    /// `None` in a process that syncs no RSync.
    answers: Arc<Mutex<Option<Answers>>>,
}

type Answers = HashMap<ObjectId, Weak<()>>;

impl Directory {
    pub fn expect_answers(&self) {
        self.answers.lock().get_or_insert_default();
    }

    pub fn expects_answers(&self) -> bool {
        self.answers.lock().is_some()
    }

    pub fn answer(&self, id: ObjectId) -> Answer {
        let answer = Answer::default();
        if let Some(answers) = &mut *self.answers.lock() {
            answers.retain(|_, answer| answer.strong_count() > 0);
            answers.insert(id, Arc::downgrade(&answer));
        }
        answer
    }

    pub fn has_answered(&self, id: &ObjectId) -> bool {
        self.answers.lock().as_ref().and_then(|all| all.get(id)).is_some_and(|it| it.strong_count() > 0)
    }

    pub fn enter(&self, peer: Peer, waker: Waker) -> Arc<Post> {
        let post = Arc::new(Post { peer, waker, wanted: Mutex::default(), awaits_others: false.into() });
        let mut posts = self.posts.lock();
        posts.retain(|_, post| post.strong_count() > 0);
        posts.insert(post.peer.id.clone(), Arc::downgrade(&post));
        post
    }

    pub fn publish(&self, post: &Post, wanted: Arc<Wanted>) {
        let before = post.wanted.lock().replace(wanted.clone());
        if before.is_none_or(|before| before.ids != wanted.ids) {
            self.wake_waiting(&post.peer.id);
        }
    }

    pub fn wake_waiting(&self, but_for: &ObjectId) {
        let waiting =
            self.others(but_for).into_iter().filter(|post| post.awaits_others.load(Ordering::SeqCst));
        waiting.for_each(|post| post.waker.wake());
    }

    pub fn wanted_by(&self, id: &ObjectId) -> Option<Arc<Wanted>> {
        let post = self.posts.lock().get(id)?.upgrade()?;
        post.wanted.lock().clone()
    }

    /// Each other RSync, with those of `ids` that it wants.
    pub fn claims<'a>(&self, us: &ObjectId, ids: &'a [ObjectId]) -> Claims<'a> {
        let claims = self.others(us).into_iter().filter_map(|post| {
            let wanted = post.wanted.lock().clone()?;
            let claimed = ids.iter().filter(|id| wanted.contains(id) && post.peer.may_keep(id));
            Some((post.peer.id.clone(), claimed.collect()))
        });
        claims.collect()
    }

    fn others(&self, us: &ObjectId) -> Vec<Arc<Post>> {
        self.posts.lock().values().filter_map(Weak::upgrade).filter(|post| post.peer.id != *us).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_claims_neither_access_nor_what_is_outside_its_namespace() {
        let ids = [("ConfigMap", "shop"), ("ConfigMap", "other"), ("ServiceAccount", "shop")]
            .map(|(kind, namespace)| ObjectId::new("", kind, namespace, "a"));
        let us = ObjectId::new("", "RootSync", "", "us");
        for (kind, is_tenant, want) in [
            ("RootSync", false, [true; 3]),
            ("RootSync", true, [true, true, false]),
            ("RepoSync", true, [true, false, false]),
        ] {
            let directory = Directory::default();
            let post = directory
                .enter(Peer { id: ObjectId::new("", kind, "shop", "p"), is_tenant }, Waker::default());
            directory.publish(&post, Arc::new(Wanted { ids: ids.clone().into(), ..Wanted::default() }));
            let claims = directory.claims(&us, &ids);
            assert_eq!(ids.each_ref().map(|id| claims[&post.peer.id].contains(id)), want, "{kind}");
            drop(post);
            assert!(directory.claims(&us, &ids).is_empty());
        }
    }
}
