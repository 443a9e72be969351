//! What is known of a group's members. The shared watches answer where they can, and the server is
//! asked for the rest.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::definitions::Definitions;
use super::of_kind::{Context, LIST_PATIENCE, OfKind};
use crate::api::resource_group::{MemberReference, ResourceGroupSpec, SubgroupReference};
use crate::cluster::{Cluster, Key, MemberFacts, Summary};
use crate::health::Status;
use crate::manager::Waker;

pub enum Reading<'a> {
    /// The namespace is empty for a cluster-scoped object, whatever the spec says.
    Present {
        namespace: &'a str,
        summary: Arc<Summary>,
    },
    /// The server says that the object, or its whole kind, does not exist.
    Absent,
    Unknown,
}

impl Reading<'_> {
    pub fn facts(&self) -> Option<&MemberFacts> {
        match self {
            Self::Present { summary, .. } => Some(&summary.member),
            _ => None,
        }
    }

    pub fn status(&self, now: Timestamp) -> Status {
        match self {
            Self::Present { summary, .. } => summary.member.at(now).status,
            Self::Absent => Status::NotFound,
            Self::Unknown => Status::Unknown,
        }
    }
}

#[derive(PartialEq)]
pub enum Refreshed {
    Wholly,
    /// The group is woken when they have arrived. Meanwhile others can join the same watches.
    AwaitingLists,
}

#[derive(Default)]
pub struct Members {
    /// By API group, and then by kind.
    kinds: HashMap<String, HashMap<String, OfKind>>,
    definitions: Option<Definitions>,
    list_wait: Option<AbortOnDropHandle<()>>,
    /// Set while the next pass is settled, and no change of a member may bring it forward.
    muted: Arc<AtomicBool>,
}

impl Members {
    /// Keeps what is known of the members that stay.
    pub fn set(&mut self, spec: &ResourceGroupSpec) {
        let subgroups: Vec<_> = spec.subgroups.iter().map(SubgroupReference::as_member).collect();
        let mut wanted = HashMap::<_, HashSet<_>>::new();
        for MemberReference { group, kind, namespace, name } in spec.resources.iter().chain(&subgroups) {
            wanted.entry((group, kind)).or_default().insert(Key::new(namespace, name));
        }
        let mut known = std::mem::take(&mut self.kinds);
        for ((api_group, name), keys) in wanted {
            let known = known.get_mut(api_group).and_then(|kinds| kinds.remove(name));
            let mut of_kind = known.unwrap_or_else(|| OfKind::new(api_group, name));
            of_kind.set(keys);
            self.kinds.entry(api_group.clone()).or_default().insert(name.clone(), of_kind);
        }
        self.definitions.take_if(|_| self.kinds.is_empty());
    }

    pub fn mute(&self, is_muted: bool) {
        self.muted.store(is_muted, Ordering::SeqCst);
    }

    /// Finds out what no watch shows. What it has learnt stays if it is cut short.
    pub async fn refresh(
        &mut self,
        cluster: &Cluster,
        lists: &Semaphore,
        waker: Waker,
        only_namespace: Option<&str>,
    ) -> Refreshed {
        if self.kinds.is_empty() {
            return Refreshed::Wholly;
        }
        let definitions = match &mut self.definitions {
            Some(definitions) => definitions,
            none => none.insert(Definitions::follow(cluster, waker.clone()).await),
        };
        for (api_group, changed) in definitions.take_changes(self.kinds.keys()) {
            let kinds = self.kinds.get_mut(&api_group).into_iter().flat_map(HashMap::values_mut);
            kinds.for_each(|of_kind| of_kind.doubt_definition(changed));
        }
        let (muted, when_listed) = (self.muted.clone(), waker.clone());
        let wake = Arc::new(move || {
            if !muted.load(Ordering::SeqCst) {
                waker.wake();
            }
        });
        let context = Context::new(cluster, lists, wake, only_namespace);
        let kinds = self.kinds.values_mut().flat_map(HashMap::values_mut);
        let listing = join_all(Vec::from_iter(kinds.map(|of_kind| of_kind.join_watch(&context)))).await;
        let lists = Vec::from_iter(listing.iter().flatten().map(|watch| watch.listed_within(LIST_PATIENCE)));
        if !lists.is_empty() {
            self.mute(true);
            self.list_wait = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                join_all(lists).await;
                when_listed.wake();
            })));
            return Refreshed::AwaitingLists;
        }
        self.list_wait = None;
        let kinds = self.kinds.values_mut().flat_map(HashMap::values_mut);
        join_all(Vec::from_iter(kinds.map(|of_kind| of_kind.ask_for_the_rest(&context)))).await;
        Refreshed::Wholly
    }

    pub fn read(&self, member: &MemberReference) -> Reading<'_> {
        let of_kind = self.kinds.get(&member.group).and_then(|kinds| kinds.get(&member.kind));
        of_kind.map_or(Reading::Unknown, |of_kind| of_kind.read(&Key::new(&member.namespace, &member.name)))
    }

    /// When a reading may change with no event to say so.
    pub fn next_look(&self, now: Timestamp) -> Option<Instant> {
        self.kinds.values().flat_map(HashMap::values).filter_map(|of_kind| of_kind.next_look(now)).min()
    }
}
