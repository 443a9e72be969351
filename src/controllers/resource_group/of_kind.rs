//! A group's members of one kind: where the kind is served, and what each member shows.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::members::Reading;
use crate::cluster::{Cached, Cluster, Error, Followed, Key, Kind, Scope, Summary, Watch};
use crate::health::Status;
use crate::manager::Backoff;

/// For one group, so that one with many slow members leaves the others their share.
const REQUESTS_IN_FLIGHT: usize = 8;
/// For all groups. Each list takes a connection, and the memory of its page.
pub const LISTS_IN_FLIGHT: usize = 6;
/// A list that takes longer no longer counts, so that a slow API holds up no other.
const SLOW_LIST: Duration = Duration::from_millis(250);
/// A member that takes longer is unknown, and holds up the others no further.
const READ_DEADLINE: Duration = Duration::from_secs(5);
/// How long the first list of a watch may take before members are asked for without it.
pub const LIST_PATIENCE: Duration = Duration::from_secs(3);
const RETRIES: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(30) };
/// Discovery follows a CRD a moment later, so a change is looked into twice.
const DISCOVERY_LAG: Duration = Duration::from_secs(1);
/// In case the watches of CRDs and APIServices are down.
const MISSING_KIND_POLL: Duration = Duration::from_secs(300);
/// From this many unknown members in a namespace, one page of a list is tried first.
const MEMBERS_WORTH_A_LIST: usize = 8;
/// An object in a list costs less than this fraction of a request of its own.
const LISTED_PER_MEMBER: usize = 4;

type Wake = Arc<dyn Fn() + Send + Sync>;

/// What the kinds share during one pass.
pub struct Context<'a> {
    cluster: &'a Cluster,
    wake: Wake,
    /// Members in other namespaces are not read.
    only_namespace: Option<&'a str>,
    began: Instant,
    requests: Semaphore,
    lists: &'a Semaphore,
}

impl<'a> Context<'a> {
    pub fn new(
        cluster: &'a Cluster,
        lists: &'a Semaphore,
        wake: Wake,
        only_namespace: Option<&'a str>,
    ) -> Self {
        let requests = Semaphore::new(REQUESTS_IN_FLIGHT);
        Self { cluster, wake, only_namespace, began: Instant::now(), requests, lists }
    }

    async fn ask_for_list<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let permit = self.lists.acquire().await;
        let mut answer = pin!(self.ask(request));
        if let Ok(answer) = timeout(SLOW_LIST, &mut answer).await {
            return answer;
        }
        drop(permit);
        answer.await
    }

    async fn ask<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let _permit = self.requests.acquire().await;
        timeout(READ_DEADLINE, request).await.unwrap_or(Err(Error::Timeout(READ_DEADLINE)))
    }
}

pub struct OfKind {
    api_group: String,
    name: String,
    served: Served,
    /// When to find the kind again, in a catalog that is no older than that.
    look_up_at: Option<Instant>,
    /// Since the definition was last seen to change.
    lookups: u32,
    /// By the key in the spec. `None` while the kind is not served, and for one that may not be read.
    members: HashMap<Arc<Key>, Option<Box<Member>>>,
}

#[derive(PartialEq)]
enum Served {
    NotLookedUp,
    At(Arc<Kind>),
    Nowhere,
    /// Holds the cause.
    Unknown(String),
}

struct Member {
    followed: Followed<Summary>,
    /// Stands in while the watch cannot tell.
    last_request: Option<LastRequest>,
    /// Why it was unknown when that was last logged.
    logged: Option<Box<str>>,
}

struct LastRequest {
    error: Option<Box<Error>>,
    repeat_at: Instant,
    in_a_row: u32,
}

impl OfKind {
    pub fn new(api_group: &str, name: &str) -> Self {
        let (api_group, name, members) = (api_group.into(), name.into(), HashMap::new());
        Self { api_group, name, served: Served::NotLookedUp, look_up_at: None, lookups: 0, members }
    }

    pub fn set(&mut self, keys: HashSet<Key>) {
        self.members.retain(|key, _| keys.contains(key));
        for key in keys {
            self.members.entry(Arc::new(key)).or_default();
        }
    }

    pub fn doubt_definition(&mut self, changed: Instant) {
        (self.look_up_at, self.lookups) = (Some(changed), 0);
    }

    /// Returns the watch if its first list is worth waiting for.
    pub async fn join_watch(&mut self, context: &Context<'_>) -> Option<Arc<Watch<Summary>>> {
        if self.served == Served::NotLookedUp || self.look_up_at.is_some_and(|due| due <= Instant::now()) {
            self.look_up(context).await;
        }
        let Served::At(kind) = &self.served else { return None };
        self.follow(&kind.clone(), context);
        let watch = self.members.values().flatten().next()?.followed.watch();
        watch.is_listing_within(LIST_PATIENCE).then(|| watch.clone())
    }

    /// Asks the server for what the watch does not show.
    pub async fn ask_for_the_rest(&mut self, context: &Context<'_>) {
        let Served::At(kind) = &self.served else { return };
        let (now, mut by_namespace) = (Instant::now(), HashMap::<_, Vec<_>>::new());
        for member in self.members.values_mut().flatten() {
            if member.followed.is_watched() {
                member.last_request = None;
            } else if member.last_request.as_ref().is_none_or(|last| last.repeat_at <= now) {
                by_namespace.entry(member.followed.key().namespace.clone()).or_default().push(&mut **member);
            }
        }
        let reads =
            by_namespace.into_iter().map(|(namespace, members)| read_all(context, kind, namespace, members));
        if join_all(Vec::from_iter(reads)).await.contains(&PathIs::Unserved) {
            self.look_up_at.get_or_insert(Instant::now());
        }
        self.members.values_mut().flatten().for_each(|member| member.log_if_unknown());
    }

    pub fn read(&self, key: &Key) -> Reading<'_> {
        match (&self.served, self.members.get(key)) {
            (Served::Nowhere, _) => Reading::Absent,
            (_, Some(Some(member))) => member.read(),
            _ => Reading::Unknown,
        }
    }

    pub fn next_look(&self, now: Timestamp) -> Option<Instant> {
        self.members
            .values()
            .flatten()
            .filter_map(|member| member.next_look(now))
            .chain(self.look_up_at)
            .min()
    }

    async fn look_up(&mut self, context: &Context<'_>) {
        let (discovery, since) = (&context.cluster.discovery, self.look_up_at.unwrap_or(context.began));
        let is_first = self.served == Served::NotLookedUp;
        let lookup = async {
            match discovery.find(&self.api_group, &self.name, None, since).await {
                Ok(kind) if is_first => Ok(Some(kind)),
                _ => discovery.find_unless_gone(&self.api_group, &self.name, since).await,
            }
        };
        let served = match context.ask(lookup).await {
            Ok(found) => found.map_or(Served::Nowhere, Served::At),
            Err(error) => Served::Unknown(error.to_string()),
        };
        let delay = match served {
            Served::Unknown(_) => Some(RETRIES.after(self.lookups)),
            _ if !is_first && self.lookups == 0 => Some(DISCOVERY_LAG),
            Served::Nowhere => Some(MISSING_KIND_POLL),
            _ => None,
        };
        self.look_up_at = delay.map(|delay| Instant::now() + delay);
        self.lookups = self.lookups.saturating_add(1);
        if served != self.served {
            self.members.values_mut().for_each(|member| *member = None);
            self.served = served;
            self.log_unless_served();
        }
    }

    fn log_unless_served(&self) {
        let cause = match &self.served {
            Served::Nowhere => "the server has no such kind",
            Served::Unknown(cause) => cause,
            _ => return,
        };
        let members = Vec::from_iter(self.members.keys().take(10).map(ToString::to_string)).join(", ");
        tracing::warn!(
            group = self.api_group,
            kind = self.name,
            members,
            cause,
            "Cannot find the kind of members"
        );
    }

    /// Joins the watch that `healthChecks` use, which must precede any request for a member.
    fn follow(&mut self, kind: &Arc<Kind>, context: &Context<'_>) {
        let mut watch = None;
        let may_be_read =
            |key: &Key| !kind.namespaced || context.only_namespace.is_none_or(|only| only == key.namespace);
        let unfollowed = self.members.extract_if(|key, slot| slot.is_none() && may_be_read(key));
        for (key, _) in Vec::from_iter(unfollowed) {
            let watch = watch.get_or_insert_with(|| context.cluster.watches.of(kind, Scope::Subscribed));
            let wake = context.wake.clone();
            let on_change = move |before: Option<&Summary>, after: Option<&Summary>| {
                if before.zip(after).is_none_or(|(before, after)| before.member != after.member) {
                    wake();
                }
            };
            let followed = Followed::new(watch, kind.key(&key.namespace, &key.name), on_change);
            let key = Some(followed.shared_key()).filter(|shared| *shared == key).unwrap_or(key);
            self.members.insert(key, Some(Box::new(Member { followed, last_request: None, logged: None })));
        }
    }
}

#[derive(PartialEq)]
enum PathIs {
    Served,
    Unserved,
}

/// Asks for members of one namespace.
async fn read_all(
    context: &Context<'_>,
    kind: &Kind,
    namespace: String,
    mut members: Vec<&mut Member>,
) -> PathIs {
    // With no namespace, a list of a namespaced kind would be of all namespaces.
    if members.len() >= MEMBERS_WORTH_A_LIST && kind.namespaced != namespace.is_empty() {
        let page = context.cluster.client.first_page(kind, &namespace, members.len() * LISTED_PER_MEMBER);
        if let Ok(mut page) = context.ask_for_list(page).await {
            members.retain_mut(|member| {
                let listed = page.objects.remove(&member.followed.key().name);
                if listed.is_none() && !page.is_whole {
                    return true;
                }
                let answer = member.followed.take_answer(listed);
                member.note(answer.err());
                false
            });
        }
    }
    let reads = members.into_iter().map(|member| async move {
        let error = context.ask(member.followed.fetch(&context.cluster.client)).await.err();
        let is_unserved = error.as_ref().is_some_and(Error::is_unserved_path);
        member.note(error);
        is_unserved
    });
    if join_all(Vec::from_iter(reads)).await.contains(&true) { PathIs::Unserved } else { PathIs::Served }
}

impl Member {
    fn note(&mut self, error: Option<Error>) {
        let in_a_row = self.last_request.as_ref().map_or(0, |last| last.in_a_row.saturating_add(1));
        let repeat_at = Instant::now() + RETRIES.after(in_a_row);
        self.last_request = Some(LastRequest { error: error.map(Box::new), repeat_at, in_a_row });
    }

    fn read(&self) -> Reading<'_> {
        let summary = match (self.followed.cached(), &self.last_request) {
            (Cached::Present(summary), _) => Some(summary),
            (Cached::Missing(_), _) => None,
            (Cached::Unknown, Some(LastRequest { error: None, .. })) => self.followed.answered().cloned(),
            (Cached::Unknown, _) => return Reading::Unknown,
        };
        let namespace = &self.followed.key().namespace;
        summary.map_or(Reading::Absent, |summary| Reading::Present { namespace, summary })
    }

    fn next_look(&self, now: Timestamp) -> Option<Instant> {
        match self.followed.cached() {
            Cached::Present(summary) => Some(Instant::now() + summary.member.changes_in(now)?),
            Cached::Missing(_) => None,
            Cached::Unknown => {
                Some(self.last_request.as_ref().map_or_else(Instant::now, |last| last.repeat_at))
            }
        }
    }

    /// The status has no room for the cause.
    fn log_if_unknown(&mut self) {
        let cause = match self.read() {
            Reading::Unknown => {
                self.last_request.as_ref().and_then(|last| last.error.as_ref()).map(ToString::to_string)
            }
            Reading::Present { summary, .. } if summary.health.status == Status::Unknown => {
                Some(summary.health.reason.clone())
            }
            _ => None,
        };
        if let Some(cause) = cause.as_deref().filter(|cause| Some(*cause) != self.logged.as_deref()) {
            let member = self.followed.kind().id(self.followed.key());
            tracing::warn!(%member, cause, "The status of a member is unknown");
        }
        self.logged = cause.map(Into::into);
    }
}
