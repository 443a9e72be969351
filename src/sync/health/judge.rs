//! The verdict on each object, from a watch where that can tell.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::reasons::pods_of;
use super::{Health, Unhealthy};
use crate::cluster::{Cached, Error, Followed, Summary, View};
use crate::health::{self, CustomRule, Status, Verdict};
use crate::manifest::ObjectId;
use crate::sync::Target;
use crate::sync::order::is_custom;

/// How long a new custom resource may wait for its operator to give it a status.
const FIRST_STATUS_GRACE: SignedDuration = SignedDuration::from_secs(10);

/// Expressions need the whole object, which no watch keeps. So it is read once for each of its versions.
pub type CustomVerdicts = HashMap<ObjectId, CustomVerdict>;

#[derive(Clone)]
pub struct CustomVerdict {
    rule: Weak<CustomRule>,
    version: Option<u64>,
    verdict: Verdict,
}

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub target: &'a Target<'a>,
    pub is_poll: bool,
    /// It judges one stage of an apply, which waits for no first status.
    pub is_for_stage: bool,
}

impl Judge<'_> {
    pub async fn all(self, mut followed: Vec<&mut Followed<Summary>>, known: &mut CustomVerdicts) -> Health {
        let checked = followed.len();
        followed.retain(|live| !self.is_plainly_current(live));
        let judged = self.target.concurrently(followed, |live| {
            let id = live.kind().id(live.key());
            let mut custom = known.remove(&id);
            async move { (self.one(&id, live, &mut custom).await, custom.map(|custom| (id, custom))) }
        });
        let (unhealthy, custom): (Vec<_>, Vec<_>) = judged.await.into_iter().unzip();
        // The wait for a stage judges only a part, and must not cost the rest their verdicts.
        known.retain(|_, _| self.is_for_stage);
        known.extend(custom.into_iter().flatten());
        Health { checked, unhealthy: unhealthy.into_iter().flatten().collect(), next_poll: None }
    }

    fn rule_for(&self, live: &Followed<Summary>) -> Option<&Arc<CustomRule>> {
        self.target.policy.health.for_kind(&live.kind().group, &live.kind().name)
    }

    fn is_plainly_current(&self, live: &Followed<Summary>) -> bool {
        let may_use_watch = !self.target.cluster.client.impersonates() || live.answered().is_some();
        let is_current = |it: &Summary| it.health.status == Status::Current && !self.awaits_status(live, it);
        may_use_watch
            && self.rule_for(live).is_none()
            && matches!(live.cached(), Cached::Present(summary) if is_current(&summary))
    }

    /// The server's clock may be ahead of ours, by any amount.
    fn awaits_status(&self, live: &Followed<Summary>, summary: &Summary) -> bool {
        let is_new = |created| Timestamp::now().duration_since(created).abs() < FIRST_STATUS_GRACE;
        !self.is_for_stage
            && summary.without_status_since().is_some_and(is_new)
            && is_custom(&live.kind().id(live.key()))
            && self.target.cluster.discovery.has_status(live.kind())
    }

    async fn one(
        &self,
        id: &ObjectId,
        live: &mut Followed<Summary>,
        custom: &mut Option<CustomVerdict>,
    ) -> Option<Unhealthy> {
        let judged = match self.rule_for(live) {
            Some(rule) => self.by_rule(rule, live, custom).await.map(|it| it.map(|verdict| (verdict, false))),
            None => self.by_kstatus(id, live).await,
        };
        let (verdict, changes_unseen) = match judged {
            Ok(judged) => {
                judged.unwrap_or_else(|| (Verdict::new(Status::NotFound, "it does not exist"), false))
            }
            Err(error) => return Some(Unhealthy::unknown(id.clone(), &error)),
        };
        let needs_poll = changes_unseen || !live.is_watched();
        (verdict.status != Status::Current).then(|| Unhealthy { id: id.clone(), verdict, needs_poll })
    }

    /// With whether the verdict can change with no event of the object's own.
    async fn by_kstatus(
        &self,
        id: &ObjectId,
        live: &mut Followed<Summary>,
    ) -> Result<Option<(Verdict, bool)>, Error> {
        let client = &self.target.cluster.client;
        // A Pod can fail as time passes, and the others through their Pods.
        let (is_pod, fails_with_its_pods) =
            (id.is("", "Pod"), id.is("apps", "StatefulSet") || id.is("apps", "ReplicaSet"));
        let read = if is_pod && self.is_poll { live.fetch(client).await } else { live.read(client).await };
        let Some(summary) = read? else { return Ok(None) };
        let mut verdict = summary.health.clone();
        if verdict.status == Status::Current && self.awaits_status(live, &summary) {
            return Ok(Some((Verdict::new(Status::InProgress, "it has no status yet"), true)));
        }
        if self.is_poll && fails_with_its_pods && verdict.status == Status::InProgress {
            // The right to list Pods is not required.
            let workload = client.get::<Value>(live.kind(), live.key()).await.ok().flatten();
            let pods = pods_of(client, &workload.unwrap_or_default()).await.unwrap_or_default();
            if pods.iter().any(health::is_crash_looping) {
                verdict = Verdict::new(Status::Failed, "a Pod keeps crashing");
            }
        }
        Ok(Some((verdict, is_pod || fails_with_its_pods)))
    }

    async fn by_rule(
        &self,
        rule: &Arc<CustomRule>,
        live: &mut Followed<Summary>,
        known: &mut Option<CustomVerdict>,
    ) -> Result<Option<Verdict>, Error> {
        if let (Some(known), Cached::Present(shown)) = (&known, live.cached())
            && std::ptr::eq(known.rule.as_ptr(), Arc::as_ptr(rule))
            && known.version.is_some_and(|version| Some(version) == shown.version())
        {
            return Ok(Some(known.verdict.clone()));
        }
        let object = self.target.cluster.client.get::<Value>(live.kind(), live.key()).await?;
        let summary = object.clone().map(|object| Arc::new(Summary::new(live.kind(), object)));
        let version = live.saw(summary).and_then(|summary| summary.version());
        let (Some(object), shared) = (object, rule.clone()) else { return Ok(None) };
        let assessed = tokio::task::spawn_blocking(move || shared.assess(&object)).await;
        let verdict = assessed.unwrap_or_else(|error| Verdict::new(Status::Unknown, error.to_string()));
        *known = Some(CustomVerdict { rule: Arc::downgrade(rule), version, verdict: verdict.clone() });
        Ok(Some(verdict))
    }
}
