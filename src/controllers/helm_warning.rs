//! Warns of Helm objects that nothing serves. Their CRDs accept them, so nothing else would say so.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::api::names::SOURCE_GROUP;
use crate::cluster::{Cluster, Error, Key, Kind, View};
use crate::manager::OptionalKind;

/// The time that another controller has to pick an object up.
const PATIENCE: Duration = Duration::from_secs(10);
/// A look costs no request.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

/// Group, version, kind, plural, and the controller of Flux that serves it.
const KINDS: [[&str; 5]; 3] = [
    ["helm.toolkit.fluxcd.io", "v2", "HelmRelease", "helmreleases", "helm-controller"],
    [SOURCE_GROUP, "v1", "HelmRepository", "helmrepositories", "source-controller"],
    [SOURCE_GROUP, "v1", "HelmChart", "helmcharts", "source-controller"],
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct HelmObject {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    generation: i64,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    suspend: bool,
    r#type: String,
}

/// Or one of its conditions.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    conditions: Vec<Status>,
}

impl View for HelmObject {
    fn of(_: &Kind, json: Box<RawValue>) -> Result<Self, Error> {
        Ok(serde_json::from_str(json.get())?)
    }

    fn version(&self) -> Option<u64> {
        self.metadata.resource_version.parse().ok()
    }
}

impl HelmObject {
    /// A HelmRepository of type `oci` is only data, and never gets a status.
    fn awaits_a_controller(&self) -> bool {
        let is_current = |part: &Status| part.observed_generation >= self.metadata.generation;
        let is_seen = is_current(&self.status) || self.status.conditions.iter().any(is_current);
        !is_seen && !self.spec.suspend && self.spec.r#type != "oci"
    }
}

/// By object and generation, when to warn. `None` once that is done.
#[derive(Default)]
struct Waiting(HashMap<(Key, i64), Option<Instant>>);

impl Waiting {
    /// The objects to warn of now.
    fn update(&mut self, objects: &[Arc<HelmObject>], now: Instant) -> Vec<Key> {
        let (before, mut overdue) = (std::mem::take(&mut self.0), Vec::new());
        for HelmObject { metadata, .. } in
            objects.iter().map(Arc::as_ref).filter(|it| it.awaits_a_controller())
        {
            let id = (Key::new(&metadata.namespace, &metadata.name), metadata.generation);
            let mut due = before.get(&id).copied().unwrap_or(Some(now + PATIENCE));
            overdue.extend(due.take_if(|due| *due <= now).map(|_| id.0.clone()));
            self.0.insert(id, due);
        }
        overdue
    }
}

pub async fn run(cluster: Cluster) {
    let mut kinds = KINDS.map(|[group, version, name, plural, controller]| {
        let [group, version, name, plural] = [group, version, name, plural].map(String::from);
        let kind = Kind { group, version, name, plural, namespaced: true, watchable: true };
        (OptionalKind::<HelmObject>::follow(&cluster, kind), controller, Waiting::default())
    });
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        for (followed, controller, waiting) in &mut kinds {
            let overdue = followed.shown().map(|objects| waiting.update(&objects, Instant::now()));
            for Key { namespace, name } in overdue.unwrap_or_default() {
                let kind = &followed.kind().name;
                tracing::warn!(
                    namespace,
                    name,
                    "No controller has picked up this {kind}. Lockstep does not serve Helm: run Flux's {controller} beside it"
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(name: &str, mut fields: Value) -> Arc<HelmObject> {
        fields["metadata"] = json!({"name": name, "generation": 2});
        Arc::new(serde_json::from_value(fields).unwrap())
    }

    #[test]
    fn only_an_object_that_stays_unseen_is_warned_of_and_only_once() {
        let objects = [
            object("stale", json!({"status": {"observedGeneration": 1}})),
            object("served", json!({"status": {"observedGeneration": 2}})),
            object(
                "failing",
                json!({"status": {"observedGeneration": -1, "conditions": [{"observedGeneration": 2}]}}),
            ),
            object("suspended", json!({"spec": {"suspend": true}})),
            object("static", json!({"spec": {"type": "oci"}})),
        ];
        let (mut waiting, start) = (Waiting::default(), Instant::now());
        let warned = [0, 1, 2].map(|turn| waiting.update(&objects, start + PATIENCE * turn));
        assert_eq!(warned, [vec![], vec![Key::new("", "stale")], vec![]]);
    }
}
