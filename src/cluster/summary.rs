//! The little that is kept of a managed object. Never its content, so never Secret data.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;
use std::sync::LazyLock;

use k8s_openapi::jiff::Timestamp;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Error, Kind, MemberFacts, View};
use crate::health::{self, Status, Verdict};

/// A key that dies with the process: nobody can craft a collision, or guess a Secret from its hash.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Fields of `spec` that autoscalers, and people in an emergency, change on purpose.
const BRAKES: [&str; 2] = ["replicas", "suspend"];

#[derive(Clone, Debug)]
pub struct Summary {
    pub uid: Box<str>,
    version: Option<u64>,
    pub fingerprint: Fingerprint,
    pub terminating: bool,
    /// A Job or Pod that has run to its end.
    pub finished: bool,
    /// When it was created, in seconds, if it has no status.
    bare_since: Option<NonZero<u32>>,
    pub health: Verdict,
    pub member: MemberFacts,
}

/// Stands for everything that the drift test compares. Comparable only within one API version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    content: u64,
    brakes: u64,
}

impl Fingerprint {
    pub fn of(kind: &Kind, object: Value) -> Self {
        let mut fields = comparable_fields(kind, object);
        let mut spec = fields.get_mut("spec").and_then(Value::as_object_mut);
        let brakes = BRAKES.map(|field| spec.as_mut().and_then(|spec| spec.remove(field)));
        Self { content: HASHER.hash_one(&fields), brakes: HASHER.hash_one(&brakes) }
    }

    /// Whether nothing differs but `spec.replicas` and `spec.suspend`.
    pub fn equals_but_for_brakes(self, other: Self) -> bool {
        self.content == other.content
    }
}

/// What counts as drift: labels, annotations, and all outside `metadata` and `status`.
pub fn comparable_fields(kind: &Kind, object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { return Map::new() };
    for ignored in ["apiVersion", "kind", "status"] {
        fields.remove(ignored);
    }
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|key, value| {
            matches!(&**key, "labels" | "annotations") && value.as_object().is_some_and(|map| !map.is_empty())
        });
    }
    if (&*kind.group, &*kind.version, &*kind.name) == ("autoscaling", "v2", "HorizontalPodAutoscaler")
        && let Some(Value::Array(metrics)) = fields.get_mut("spec").and_then(|spec| spec.get_mut("metrics"))
    {
        // Some servers answer a dry-run with repeated and empty metrics that they do not store.
        let mut seen = std::collections::HashSet::new();
        metrics.retain(|metric| {
            metric["type"].as_str().is_some_and(|t| !t.is_empty()) && seen.insert(metric.clone())
        });
    }
    fields
}

impl Summary {
    pub fn without_status_since(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.bare_since?.get().into()).ok()
    }

    pub fn new(kind: &Kind, object: Value) -> Self {
        let (metadata, now) = (&object["metadata"], Timestamp::now());
        let health = health::assess(&kind.group, &kind.name, &object, now);
        let finished = match (&*kind.group, &*kind.name) {
            ("batch", "Job") => health.status != Status::InProgress && object["spec"]["suspend"] != true,
            ("", "Pod") => matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed")),
            _ => false,
        };
        Self {
            uid: metadata["uid"].as_str().unwrap_or_default().into(),
            version: metadata["resourceVersion"].as_str().and_then(|version| version.parse().ok()),
            terminating: metadata["deletionTimestamp"].is_string(),
            finished,
            bare_since: health::without_status_since(&object)
                .and_then(|it| NonZero::new(it.as_second().try_into().ok()?)),
            health,
            member: MemberFacts::of(kind, &object, now),
            fingerprint: Fingerprint::of(kind, object),
        }
    }
}

impl View for Summary {
    fn of(kind: &Kind, json: Box<RawValue>) -> Result<Self, Error> {
        Ok(Self::new(kind, serde_json::from_str(json.get())?))
    }

    fn version(&self) -> Option<u64> {
        self.version
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::Deployment;
    use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
    use serde_json::json;

    use super::*;

    fn fingerprint(object: Value) -> Fingerprint {
        Fingerprint::of(&Kind::namespaced::<Deployment>(), object)
    }

    #[test]
    fn status_and_bookkeeping_are_not_drift() {
        let listed = json!({"metadata": {"name": "a", "labels": {}}, "spec": {"x": 1}});
        let watched = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "spec": {"x": 1}, "status": {"replicas": 3},
            "metadata": {"name": "a", "resourceVersion": "9", "finalizers": ["f"], "ownerReferences": [{}]},
        });
        assert_eq!(fingerprint(listed), fingerprint(watched));
    }

    #[test]
    fn a_change_of_scale_is_told_from_other_drift() {
        let base = fingerprint(json!({"metadata": {}, "spec": {"replicas": 1}}));
        let scaled = fingerprint(json!({"metadata": {}, "spec": {"replicas": 2}}));
        let labelled = fingerprint(json!({"metadata": {"labels": {"a": "b"}}, "spec": {"replicas": 1}}));
        assert!(base != scaled && base.equals_but_for_brakes(scaled));
        assert!(!base.equals_but_for_brakes(labelled));
    }

    #[test]
    fn repeated_and_typeless_autoscaler_metrics_are_not_drift() {
        let kind = Kind::namespaced::<HorizontalPodAutoscaler>();
        let with = |metrics: Value| Fingerprint::of(&kind, json!({"spec": {"metrics": metrics}}));
        let cpu = json!({"type": "Resource"});
        assert_eq!(with(json!([cpu, {"type": ""}, cpu])), with(json!([cpu])));
    }
}
