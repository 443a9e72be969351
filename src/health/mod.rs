//! Whether an object is healthy, by the rules of kstatus and of Flux's reader for Jobs, or by CEL.
//!
//! An object goes in and a verdict comes out: nothing here reads a cluster or a clock.

pub mod cel;
mod conditions;
mod custom;
mod kinds;
#[cfg(test)]
mod tests;
mod trouble;
mod workloads;

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use conditions::Conditions;
pub use custom::{CustomRule, CustomRules};
pub use trouble::{trouble_of, troubled_pod};

/// Only `Current` passes a health check, and only `Failed` ends one early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    Current,
    InProgress,
    Failed,
    Terminating,
    NotFound,
    Unknown,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub status: Status,
    /// Why the object is not `Current`; empty when it is.
    pub reason: String,
    /// What kstatus would put in a `Stalled` or `Reconciling` condition. Every failure has one.
    pub cause: Option<Box<Cause>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

impl Verdict {
    const CURRENT: Self = Self { status: Status::Current, reason: String::new(), cause: None };

    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), cause: None }
    }

    fn caused_by(self, reason: &str, message: impl Into<String>) -> Self {
        Self { cause: Some(Box::new(Cause { reason: reason.into(), message: message.into() })), ..self }
    }

    fn in_progress(reason: impl Into<String>) -> Self {
        Self::new(Status::InProgress, reason)
    }
}

/// Group and kind are arguments because the items of a list carry neither.
pub fn assess(group: &str, kind: &str, object: &Value, now: Timestamp) -> Verdict {
    // Flux waits for a Job to finish, and applies none of the generic rules to it.
    if (group, kind) == ("batch", "Job") {
        return kinds::job(object);
    }
    kstatus(group, kind, object, now)
}

/// The rules of kstatus alone, by which a running Job is current.
pub fn kstatus(group: &str, kind: &str, object: &Value, now: Timestamp) -> Verdict {
    if let Some(verdict) = judge_metadata(kind, object) {
        return verdict;
    }
    let conditions = match Conditions::of(object) {
        Ok(conditions) => conditions,
        Err(unreadable) => return unreadable,
    };
    if let Some(verdict) =
        conditions.first_true([("Reconciling", Status::InProgress), ("Stalled", Status::Failed)])
    {
        return verdict;
    }
    match (group, kind) {
        ("apps" | "extensions", "Deployment") => workloads::deployment(object, conditions),
        ("apps" | "extensions", "DaemonSet") => workloads::daemon_set(object),
        ("apps" | "extensions", "ReplicaSet") => workloads::replica_set(object, conditions),
        ("apps", "StatefulSet") => workloads::stateful_set(object),
        ("batch", "Job") => kinds::started_job(object, conditions),
        ("", "Pod") => kinds::pod(object, conditions, now),
        ("", "PersistentVolumeClaim") => kinds::volume_claim(object),
        ("", "Service") => kinds::service(object),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => kinds::resource_definition(conditions),
        ("", "Secret" | "ConfigMap") | ("batch", "CronJob") | ("policy", "PodDisruptionBudget") => {
            Verdict::CURRENT
        }
        _ => kinds::by_ready_condition(conditions),
    }
}

/// When the verdict on an object changes, even if the object does not.
pub fn changes_at(group: &str, kind: &str, object: &Value) -> Option<Timestamp> {
    ((group, kind) == ("", "Pod")).then(|| kinds::fails_unscheduled_at(object)).flatten()
}

/// When an object was created, if nothing has given it a status since.
pub fn without_status_since(object: &Value) -> Option<Timestamp> {
    let is_bare = object["status"].as_object().is_none_or(|status| status.is_empty());
    is_bare.then(|| text(&object["metadata"]["creationTimestamp"]).parse().ok())?
}

/// Whether this Pod fails the StatefulSet or ReplicaSet that is waiting for it.
/// A Pod that is terminating or unschedulable does not, since both tend to pass.
pub fn is_crash_looping(pod: &Value) -> bool {
    // At the beginning of time no Pod has been unschedulable for too long.
    assess("", "Pod", pod, Timestamp::MIN).status == Status::Failed
}

fn judge_metadata(kind: &str, object: &Value) -> Option<Verdict> {
    if !text(&object["metadata"]["deletionTimestamp"]).is_empty() {
        return Some(Verdict::new(Status::Terminating, "it is being deleted"));
    }
    judge_generation(kind, object)
}

fn judge_generation(kind: &str, object: &Value) -> Option<Verdict> {
    let generation = object["metadata"]["generation"].as_i64()?;
    match object["status"].get("observedGeneration")?.as_i64() {
        None => Some(Verdict::new(Status::Unknown, "status.observedGeneration is not an integer")),
        Some(observed) if observed == generation => None,
        Some(observed) => {
            let reason = format!("its controller has seen generation {observed}, not {generation}");
            let message =
                format!("{kind} generation is {generation}, but latest observed generation is {observed}");
            Some(Verdict::in_progress(reason).caused_by("LatestGenerationNotObserved", message))
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
