//! Decides from the API's objects whether a sync has settled, and how it went.
//!
//! A failure may be out of date: it may stem from an earlier revision, or from a namespace that a
//! sibling has created since. So it counts only once a run has confirmed it that was requested
//! after everything else came to rest.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde_json::Value;

use super::plan::source_of;
use super::{id_of, items, text};
use crate::api::conditions::{
    Condition, ConditionStatus, Conditions, HEALTHY, PRUNE_HELD, PRUNE_WAITING, READY, RECONCILING,
};
use crate::api::names::REQUESTED_AT;
use crate::manifest::{ObjectId, split_api_version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    Ready,
    Suspended,
    Failed,
    InProgress,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    pub id: ObjectId,
    pub state: State,
    /// A source's own, or that of a Kustomization's source.
    pub revision: Option<String>,
    pub objects: usize,
    /// Why it is not ready.
    pub cause: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Wait,
    /// Set `requestedAt` to `token` on these failed Kustomizations.
    Confirm {
        token: String,
        failed: Vec<ObjectId>,
    },
    Settled,
}

#[derive(Debug)]
pub struct Progress {
    /// The sources, then the Kustomizations.
    pub items: Vec<Item>,
    pub next: Next,
    /// Whether some delete or hand-over is still to come, which keeps no Kustomization from being Ready.
    pub awaits_deletes: bool,
}

impl Progress {
    /// `hopeless_check` gives the object that a Kustomization would wait for in vain.
    pub fn of(
        sources: &[&Value],
        kustomizations: &[&Value],
        hopeless_check: impl Fn(&ObjectId) -> Option<ObjectId>,
    ) -> Self {
        let sources: Vec<_> = sources.iter().copied().map(judge_source).collect();
        let mut appliers: Vec<_> = kustomizations.iter().map(|object| judge(object, &sources)).collect();
        let failed = kustomizations.iter().zip(&appliers).filter(|(_, item)| item.state == State::Failed);
        let failed: Vec<_> = failed.map(|(object, item)| (*object, item.id.clone())).collect();
        for (object, item) in kustomizations.iter().zip(&mut appliers) {
            if let Some(absent) = hopeless_check(&item.id).filter(|_| awaits_health(object, item)) {
                (item.state, item.cause) =
                    (State::Failed, format!("it waits for {absent}, which nothing creates"));
            }
        }
        fail_waiting_parents(kustomizations, &mut appliers);
        let items = [sources, appliers].concat();
        let is_awaited =
            |wait: &Condition| wait.message.split("; ").any(|it| !it.contains("it is terminating"));
        let awaits_deletes =
            kustomizations.iter().any(|it| conditions(it).get(PRUNE_WAITING).is_some_and(is_awaited));
        Self { next: next(&items, &failed), items, awaits_deletes }
    }
}

fn awaits_health(object: &Value, item: &Item) -> bool {
    item.state == State::InProgress && conditions(object).is(HEALTHY, ConditionStatus::Unknown)
}

fn next(items: &[Item], failed: &[(&Value, ObjectId)]) -> Next {
    if items.iter().any(|item| item.state == State::InProgress) {
        return Next::Wait;
    }
    // Whatever could have cured a failure makes a new token, and so another try.
    let mut hasher = DefaultHasher::new();
    items.iter().for_each(|item| (&item.id, item.state, &item.revision).hash(&mut hasher));
    let token = format!("sandbox-{:016x}", hasher.finish());

    let unconfirmed: Vec<_> =
        failed.iter().filter(|(object, _)| object["status"]["lastHandledReconcileAt"] != token).collect();
    if unconfirmed.is_empty() {
        return Next::Settled;
    }
    let unasked =
        unconfirmed.iter().filter(|(object, _)| object["metadata"]["annotations"][REQUESTED_AT] != token);
    let failed: Vec<_> = unasked.map(|(_, id)| id.clone()).collect();
    if failed.is_empty() { Next::Wait } else { Next::Confirm { token, failed } }
}

fn judge_source(object: &Value) -> Item {
    let revision = object["status"]["artifact"]["revision"].as_str().map(Into::into);
    judge_conditions(id_of(object), object, revision)
}

fn judge(object: &Value, sources: &[Item]) -> Item {
    let id = id_of(object);
    let source_id = source_of(object);
    let revision =
        sources.iter().find(|source| source.id == source_id).and_then(|source| source.revision.clone());
    let mut item = judge_conditions(id, object, revision);
    item.objects = items(&object["status"]["inventory"]["entries"]).len();
    if item.state == State::Ready
        && item.revision.as_deref().is_some_and(|r| object["status"]["lastAppliedRevision"] != r)
    {
        (item.state, item.cause) = (State::InProgress, "it has not seen the new revision".into());
    }
    item
}

fn judge_conditions(id: ObjectId, object: &Value, revision: Option<String>) -> Item {
    let conditions = conditions(object);
    let current = |kind| {
        conditions.get(kind).filter(|c| c.observed_generation == object["metadata"]["generation"].as_i64())
    };
    let is_going = !object["metadata"]["deletionTimestamp"].is_null();
    let (state, cause) = match current(READY) {
        Some(Condition { status: ConditionStatus::False, reason, message, .. })
            if object["spec"]["suspend"] != true =>
        {
            (State::Failed, format!("{reason}: {}", message.trim_end()))
        }
        // It will stay until somebody approves.
        _ if is_going && conditions.is_true(PRUNE_HELD) => (State::Suspended, "its deletion is held".into()),
        _ if is_going => (State::InProgress, "it is being deleted".into()),
        _ if object["spec"]["suspend"] == true => (State::Suspended, "it is suspended".into()),
        Some(Condition { status: ConditionStatus::True, .. }) => (State::Ready, String::new()),
        Some(ready) => (State::InProgress, current(RECONCILING).unwrap_or(ready).message.clone()),
        None => (State::InProgress, "no controller has answered".into()),
    };
    Item { id, state, revision, objects: 0, cause }
}

/// A parent that waits for the health of a failed child would only run into its timeout.
fn fail_waiting_parents(kustomizations: &[&Value], items: &mut [Item]) {
    loop {
        let failed: HashSet<_> =
            items.iter().filter(|item| item.state == State::Failed).map(|item| item.id.clone()).collect();
        let doomed = kustomizations.iter().zip(&mut *items).find_map(|(object, item)| {
            let waits = awaits_health(object, item);
            let child = waits.then(|| health_checks(object).into_iter().find(|id| failed.contains(id)))??;
            Some((item, child))
        });
        let Some((parent, child)) = doomed else { return };
        (parent.state, parent.cause) = (State::Failed, format!("it waits for {child}, which has failed"));
    }
}

fn health_checks(object: &Value) -> Vec<ObjectId> {
    if object["spec"]["wait"] == true {
        return inventory(object).collect();
    }
    let checks = object["spec"]["healthChecks"].as_array().into_iter().flatten();
    let id = |check: &Value| {
        let (group, _) = split_api_version(text(&check["apiVersion"]));
        ObjectId::new(group, text(&check["kind"]), text(&check["namespace"]), text(&check["name"]))
    };
    checks.map(id).collect()
}

pub fn inventory(object: &Value) -> impl Iterator<Item = ObjectId> {
    let entries = items(&object["status"]["inventory"]["entries"]).iter();
    entries.flat_map(|entry| ObjectId::from_inventory_id(text(&entry["id"])))
}

pub fn conditions(object: &Value) -> Conditions {
    Conditions::deserialize(&object["status"]["conditions"]).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::names::KUSTOMIZE_GROUP;
    use crate::sandbox::{KUSTOMIZE_API, SOURCE_API};

    fn condition(kind: &str, status: &str) -> Value {
        json!({
            "type": kind, "status": status, "reason": "Reason", "message": "message",
            "observedGeneration": 1, "lastTransitionTime": "2020-01-01T00:00:00Z",
        })
    }

    fn source(revision: &str) -> Value {
        json!({
            "apiVersion": SOURCE_API,
            "kind": "GitRepository",
            "metadata": {"namespace": "ns", "name": "git", "generation": 1},
            "status": {"conditions": [condition(READY, "True")], "artifact": {"revision": revision}},
        })
    }

    fn kustomization(name: &str, ready: &str) -> Value {
        json!({
            "apiVersion": KUSTOMIZE_API,
            "kind": "Kustomization",
            "metadata": {"namespace": "ns", "name": name, "generation": 1},
            "spec": {"sourceRef": {"kind": "GitRepository", "name": "git"}},
            "status": {"conditions": [condition(READY, ready)], "lastAppliedRevision": "one"},
        })
    }

    fn waiting_parent(name: &str, child: &str) -> Value {
        let mut parent = kustomization(name, "Unknown");
        parent["spec"]["wait"] = true.into();
        parent["status"]["conditions"] = json!([condition(READY, "Unknown"), condition(HEALTHY, "Unknown")]);
        parent["status"]["inventory"] =
            json!({"entries": [{"id": format!("ns_{child}_{KUSTOMIZE_GROUP}_Kustomization")}]});
        parent
    }

    fn next_at(revision: &str, kustomizations: &[Value]) -> Next {
        progress_at(revision, kustomizations).next
    }

    fn progress_at(revision: &str, kustomizations: &[Value]) -> Progress {
        Progress::of(&[&source(revision)], &Vec::from_iter(kustomizations), |_| None)
    }

    /// Plays the session's request and the controller's answer for the first Kustomization.
    fn confirm_first(kustomizations: &mut [Value]) {
        let Next::Confirm { token, failed } = next_at("one", kustomizations) else {
            panic!("nothing to confirm")
        };
        assert_eq!(failed, [id_of(&kustomizations[0])]);
        kustomizations[0]["metadata"]["annotations"] = json!({REQUESTED_AT: token});
        assert_eq!(next_at("one", kustomizations), Next::Wait);
        kustomizations[0]["status"]["lastHandledReconcileAt"] = token.into();
    }

    #[test]
    fn ready_counts_only_for_the_current_revision_and_generation() {
        let mut all = [kustomization("app", "True")];
        assert_eq!(next_at("one", &all), Next::Settled);
        assert_eq!(next_at("two", &all), Next::Wait);
        all[0]["metadata"]["generation"] = 2.into();
        assert_eq!(next_at("one", &all), Next::Wait);
    }

    #[test]
    fn a_failure_settles_once_a_requested_run_has_confirmed_it() {
        let mut all = [kustomization("app", "False"), kustomization("sibling", "Unknown")];
        assert_eq!(next_at("one", &all), Next::Wait);
        all[1] = kustomization("sibling", "True");
        confirm_first(&mut all);
        let progress = progress_at("one", &all);
        assert_eq!(progress.items[1].state, State::Failed);
        assert_eq!((progress.next, &*progress.items[1].cause), (Next::Settled, "Reason: message"));
    }

    #[test]
    fn a_confirmed_failure_is_tried_again_when_something_else_has_changed() {
        let mut all = vec![kustomization("app", "False")];
        confirm_first(&mut all);
        all.push(kustomization("sibling", "True"));
        assert!(matches!(next_at("one", &all), Next::Confirm { .. }));
    }

    #[test]
    fn parents_do_not_wait_out_their_timeout_for_a_failed_child() {
        let mut all = [
            kustomization("leaf", "False"),
            waiting_parent("root", "middle"),
            waiting_parent("middle", "leaf"),
        ];
        confirm_first(&mut all);
        let progress = progress_at("one", &all);
        assert_eq!(progress.next, Next::Settled);
        assert_eq!(progress.items[2].cause, "it waits for Kustomization/ns/middle, which has failed");
    }

    #[test]
    fn a_suspended_kustomization_is_neither_awaited_nor_a_failure() {
        let mut suspended = kustomization("app", "False");
        suspended["spec"]["suspend"] = true.into();
        let progress = progress_at("two", &[suspended]);
        assert_eq!((progress.items[1].state, progress.next), (State::Suspended, Next::Settled));
    }
}
