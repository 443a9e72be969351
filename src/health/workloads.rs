//! The kinds that keep a number of Pods running.

use serde_json::Value;

use super::conditions::Conditions;
use super::{Status, Verdict, text};

pub fn deployment(object: &Value, conditions: Conditions) -> Verdict {
    let progressing = || conditions.iter().filter(|condition| condition.kind == "Progressing");
    if let Some(late) = progressing().find(|condition| condition.reason == "ProgressDeadlineExceeded") {
        return late.verdict(Status::Failed);
    }
    let wanted = wanted_replicas(object);
    let has_deadline =
        object["spec"]["progressDeadlineSeconds"].as_i64().is_some_and(|limit| limit != i64::from(i32::MAX));
    let rolled_out = progressing().any(|it| it.status == "True" && it.reason == "NewReplicaSetAvailable");
    too_few(object, "replicas", wanted, "created")
        .or_else(|| too_few(object, "updatedReplicas", wanted, "updated"))
        .or_else(|| too_many(object, wanted))
        .or_else(|| too_few(object, "availableReplicas", count(object, "updatedReplicas"), "available"))
        .or_else(|| too_few(object, "readyReplicas", wanted, "ready"))
        .or_else(|| waiting_if(has_deadline && !rolled_out, "the new ReplicaSet is not available yet"))
        .or_else(|| waiting_if(conditions.find("Available", "True").is_none(), "it is not available yet"))
        .unwrap_or(Verdict::CURRENT)
}

pub fn stateful_set(object: &Value) -> Verdict {
    let strategy = &object["spec"]["updateStrategy"];
    if strategy["type"] == "OnDelete" {
        return Verdict::CURRENT;
    }
    let wanted = wanted_replicas(object);
    let revisions_differ =
        text(&object["status"]["currentRevision"]) != text(&object["status"]["updateRevision"]);
    too_few(object, "replicas", wanted, "created")
        .or_else(|| too_few(object, "readyReplicas", wanted, "ready"))
        .or_else(|| too_many(object, wanted))
        .or_else(|| match strategy["rollingUpdate"]["partition"].as_i64() {
            Some(partition) => {
                too_few(object, "updatedReplicas", wanted.saturating_sub(partition), "updated")
            }
            None => too_few(object, "currentReplicas", wanted, "at the current revision")
                .or_else(|| waiting_if(revisions_differ, "the new revision is still rolling out")),
        })
        .unwrap_or(Verdict::CURRENT)
}

pub fn daemon_set(object: &Value) -> Verdict {
    let observed =
        object["metadata"]["generation"].is_i64() && object["status"]["observedGeneration"].is_i64();
    let Some(wanted) = object["status"]["desiredNumberScheduled"].as_i64().filter(|_| observed) else {
        return Verdict::in_progress("its controller has not seen it yet");
    };
    too_few(object, "currentNumberScheduled", wanted, "scheduled")
        .or_else(|| too_few(object, "updatedNumberScheduled", wanted, "updated"))
        .or_else(|| too_few(object, "numberAvailable", wanted, "available"))
        .or_else(|| too_few(object, "numberReady", wanted, "ready"))
        .unwrap_or(Verdict::CURRENT)
}

pub fn replica_set(object: &Value, conditions: Conditions) -> Verdict {
    if let Some(failure) = conditions.find("ReplicaFailure", "True") {
        return failure.verdict(Status::InProgress);
    }
    let wanted = wanted_replicas(object);
    too_few(object, "fullyLabeledReplicas", wanted, "labelled")
        .or_else(|| too_few(object, "availableReplicas", wanted, "available"))
        .or_else(|| too_few(object, "readyReplicas", wanted, "ready"))
        .or_else(|| too_many(object, wanted))
        .unwrap_or(Verdict::CURRENT)
}

fn wanted_replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or(0)
}

fn too_few(object: &Value, field: &str, wanted: i64, state: &str) -> Option<Verdict> {
    let have = count(object, field);
    (have < wanted).then(|| Verdict::in_progress(format!("{have} of {wanted} replicas are {state}")))
}

fn too_many(object: &Value, wanted: i64) -> Option<Verdict> {
    let have = count(object, "replicas");
    (have > wanted).then(|| Verdict::in_progress(format!("{have} replicas are running instead of {wanted}")))
}

fn waiting_if(waiting: bool, reason: &str) -> Option<Verdict> {
    waiting.then(|| Verdict::in_progress(reason))
}
