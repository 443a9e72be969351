//! Stands in for the kubelet and the workload controllers, by writing the status that they would.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Objects, describe, id_of};
use crate::api::Time;
use crate::health::{self, Status};
use crate::manifest::split_api_version;

const MARKED_AT_ONCE: usize = 16;

const KINDS: [(&str, &str); 7] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("apps/v1", "ReplicaSet"),
    ("batch/v1", "Job"),
    ("v1", "Pod"),
    ("v1", "PersistentVolumeClaim"),
];

/// Marks each workload that is in progress, until the future is dropped.
pub async fn roll_out_forever(objects: &Objects) {
    let of_kind = async |(api_version, kind)| {
        let mut batches = objects.changes(api_version, kind).boxed().ready_chunks(MARKED_AT_ONCE);
        while let Some(batch) = batches.next().await {
            // Only the last of each, and one batch at a time, so that an older generation's status never lands last.
            let latest = BTreeMap::from_iter(batch.into_iter().map(|object| (id_of(&object), object)));
            join_all(latest.into_values().map(|object| mark(objects, api_version, kind, object))).await;
        }
    };
    join_all(KINDS.map(of_kind)).await;
}

async fn mark(objects: &Objects, api_version: &str, kind: &str, object: Value) {
    if health::assess(split_api_version(api_version).0, kind, &object, Timestamp::now()).status
        != Status::InProgress
    {
        return;
    }
    let [namespace, name] =
        ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or_default());
    let status = rolled_out_status(kind, &object);
    match objects.patch_status(api_version, kind, namespace, name, &status).await {
        Ok(_) => {}
        Err(kube::Error::Api(status)) if status.is_not_found() => {}
        Err(error) => {
            eprintln!("Cannot mark {kind}/{namespace}/{name} as rolled out: {}", describe(&error))
        }
    }
}

/// The status of a workload whose rollout has finished, a Job that has succeeded or a claim that is bound.
pub fn rolled_out_status(kind: &str, object: &Value) -> Value {
    let generation = &object["metadata"]["generation"];
    let replicas = object["spec"]["replicas"].as_i64().unwrap_or(1);
    let holds = |kind, reason| {
        let message = "Marked by the sandbox, where no container runs";
        json!({"type": kind, "status": "True", "reason": reason, "message": message})
    };
    let replicated = |mut status: Value| {
        status["observedGeneration"] = generation.clone();
        for count in ["replicas", "readyReplicas", "availableReplicas"] {
            status[count] = replicas.into();
        }
        status
    };
    match kind {
        "Deployment" => replicated(json!({
            "updatedReplicas": replicas,
            "conditions": [holds("Available", "MinimumReplicasAvailable"), holds("Progressing", "NewReplicaSetAvailable")],
        })),
        "StatefulSet" => replicated(json!({"updatedReplicas": replicas, "currentReplicas": replicas})),
        "ReplicaSet" => replicated(json!({"fullyLabeledReplicas": replicas})),
        // There are no nodes to run on.
        "DaemonSet" => json!({"observedGeneration": generation}),
        "Job" => json!({
            "startTime": Time::now(),
            "completionTime": Time::now(),
            "succeeded": object["spec"]["completions"].as_i64().unwrap_or(1),
            "conditions": [holds("SuccessCriteriaMet", "CompletionsReached"), holds("Complete", "CompletionsReached")],
        }),
        "Pod" => json!({"phase": "Running", "conditions": [holds("Ready", "Sandbox")]}),
        "PersistentVolumeClaim" => json!({"phase": "Bound"}),
        _ => json!({}),
    }
}
