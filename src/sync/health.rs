//! The health of applied objects and of others that an owner waits for. Watches answer where they
//! can, and the rest is polled.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::core::Selector;
use serde_json::Value;
use tokio::time::Instant;

use super::ledger::{Item, Ledger};
use super::{Failure, Target};
use crate::cluster::{Cached, Client, Error, Followed, Kind, Summary};
use crate::health::{self, Status, Verdict};
use crate::manifest::ObjectId;

pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Health {
    /// How many objects were judged.
    pub checked: usize,
    pub unhealthy: Vec<Unhealthy>,
    /// When to judge again, because some change would cause no event.
    pub next_poll: Option<Instant>,
}

#[derive(Debug)]
pub struct Unhealthy {
    pub id: ObjectId,
    pub verdict: Verdict,
    needs_poll: bool,
}

impl Unhealthy {
    pub fn in_progress(id: ObjectId, reason: &str) -> Self {
        Self { id, verdict: Verdict::new(Status::InProgress, reason), needs_poll: false }
    }

    fn unknown(id: ObjectId, error: &Error) -> Self {
        Self { id, verdict: Verdict::new(Status::Unknown, error.to_string()), needs_poll: true }
    }
}

impl fmt::Display for Unhealthy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} status: '{}'", self.id, self.verdict.status)?;
        if self.verdict.status == Status::Unknown { write!(f, ": {}", self.verdict.reason) } else { Ok(()) }
    }
}

impl Ledger {
    /// Judges every applied object that no switch skips, but for the owner itself.
    pub async fn health_of_applied(&mut self, target: &Target<'_>, owner: &ObjectId) -> Health {
        self.awaited.clear();
        let is_poll = self.is_poll_due();
        let judged =
            self.items.iter_mut().filter(|item| !item.standing.is_skipped() && item.object.id != *owner);
        let health = judge_all(target, judged.filter_map(|item| item.live.as_mut()).collect(), is_poll).await;
        self.conclude(health)
    }

    /// Judges the given objects, applied by us or not. Fails for one that can never be found.
    pub async fn health_of(&mut self, target: &Target<'_>, ids: &[ObjectId]) -> Result<Health, Failure> {
        let (since, mut unknown, mut wanted) = (Instant::now(), Vec::new(), HashSet::new());
        let applied: HashSet<_> =
            self.items.iter().filter(|item| !item.standing.is_skipped()).map(Item::id).collect();
        for id in ids {
            let kind = match target.cluster.discovery.find(&id.group, &id.kind, None, since).await {
                Ok(kind) => kind,
                Err(error) => {
                    unknown.push(Unhealthy::unknown(id.clone(), &error));
                    continue;
                }
            };
            if kind.namespaced && id.namespace.is_empty() {
                return Err(Failure {
                    message: format!("{id} is namespaced, but its health check names no namespace"),
                    transient: false,
                });
            }
            let key = kind.key(&id.namespace, &id.name);
            let id = kind.id(&key);
            if !applied.contains(&id) {
                self.awaited
                    .entry(id.clone())
                    .or_insert_with(|| self.signals.follow_health(target, &kind, key));
            }
            wanted.insert(id);
        }
        self.awaited.retain(|id, _| wanted.contains(id) && !applied.contains(id));
        for followed in self.awaited.values() {
            followed.watch().started().await;
        }
        let is_poll = self.is_poll_due();
        let ours =
            self.items.iter_mut().filter(|item| !item.standing.is_skipped() && wanted.contains(&item.id()));
        let judged = ours.filter_map(|item| item.live.as_mut()).chain(self.awaited.values_mut()).collect();
        let mut health = judge_all(target, judged, is_poll).await;
        health.checked += unknown.len();
        health.unhealthy.extend(unknown);
        Ok(self.conclude(health))
    }

    pub(super) async fn health_of_stage(&mut self, target: &Target<'_>, range: Range<usize>) -> Health {
        // Nothing is about to restore one whose deletion waits for a scheduled run.
        let is_awaited = |item: &&mut Item| {
            item.standing.is_skipped()
                || !item.live.as_ref().is_some_and(|live| matches!(live.cached(), Cached::Missing(Some(_))))
        };
        let judged =
            self.items[range].iter_mut().filter(is_awaited).filter_map(|item| item.live.as_mut()).collect();
        let health = judge_all(target, judged, false).await;
        self.conclude(health)
    }

    fn is_poll_due(&mut self) -> bool {
        self.next_poll.take_if(|due| *due <= Instant::now()).is_some()
    }

    fn conclude(&mut self, mut health: Health) -> Health {
        health.unhealthy.retain(|unhealthy| !self.has_cleaned_itself_up(unhealthy));
        health.unhealthy.sort_by(|a, b| a.id.cmp(&b.id));
        if health.unhealthy.iter().any(|unhealthy| unhealthy.needs_poll) {
            let now = Instant::now();
            self.next_poll = Some(self.next_poll.filter(|due| *due > now).unwrap_or(now + POLL_INTERVAL));
            health.next_poll = self.next_poll;
        }
        health
    }

    /// A Job with a time to live is deleted once it has run.
    fn has_cleaned_itself_up(&self, Unhealthy { id, verdict, .. }: &Unhealthy) -> bool {
        let has_lifetime = |item: &Item| {
            item.object.id == *id && item.object.to_value()["spec"]["ttlSecondsAfterFinished"].is_number()
        };
        verdict.status == Status::NotFound && id.is("batch", "Job") && self.items.iter().any(has_lifetime)
    }
}

async fn judge_all(target: &Target<'_>, mut followed: Vec<&mut Followed<Summary>>, is_poll: bool) -> Health {
    let (client, checked) = (&target.cluster.client, followed.len());
    followed.retain(|live| {
        let may_use_watch = !client.impersonates() || live.answered().is_some();
        !(may_use_watch
            && matches!(live.cached(), Cached::Present(summary) if summary.health.status == Status::Current))
    });
    let verdicts = target.concurrently(followed, |live| judge(client, live, is_poll)).await;
    Health { checked, unhealthy: verdicts.into_iter().flatten().collect(), next_poll: None }
}

async fn judge(client: &Client, live: &mut Followed<Summary>, is_poll: bool) -> Option<Unhealthy> {
    let id = live.kind().id(live.key());
    // These can fail with no event of their own: a Pod as time passes, the others through their Pods.
    let (is_pod, fails_with_its_pods) =
        (id.is("", "Pod"), id.is("apps", "StatefulSet") || id.is("apps", "ReplicaSet"));
    let read = if is_pod && is_poll { live.fetch(client).await } else { live.read(client).await };
    let mut verdict = match read {
        Ok(Some(summary)) => summary.health.clone(),
        Ok(None) => Verdict::new(Status::NotFound, "it does not exist"),
        Err(error) => return Some(Unhealthy::unknown(id, &error)),
    };
    if is_poll && fails_with_its_pods && verdict.status == Status::InProgress {
        match crash_looping_pod(client, live).await {
            Ok(Some(pod)) => verdict = Verdict::new(Status::Failed, format!("Pod {pod} keeps crashing")),
            Ok(None) => {}
            Err(error) => tracing::debug!(%error, "Cannot list the Pods of {id}"),
        }
    }
    let needs_poll = is_pod || fails_with_its_pods || !live.is_watched();
    (verdict.status != Status::Current).then_some(Unhealthy { id, verdict, needs_poll })
}

async fn crash_looping_pod(client: &Client, workload: &Followed<Summary>) -> Result<Option<String>, Error> {
    let Some(mut object) = client.get::<Value>(workload.kind(), workload.key()).await? else {
        return Ok(None);
    };
    let selector: k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector =
        serde_json::from_value(object.pointer_mut("/spec/selector").map(Value::take).unwrap_or_default())?;
    let selector = Selector::try_from(selector).map_err(|error| Error::Unreadable(error.to_string()))?;
    let pods: Vec<Value> =
        client.list(&Kind::namespaced::<Pod>(), &workload.key().namespace, &selector.to_string()).await?;
    let crashing = pods.iter().find(|pod| health::is_crash_looping(pod));
    Ok(crashing.and_then(|pod| pod["metadata"]["name"].as_str()).map(String::from))
}
