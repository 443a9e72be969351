use serde_json::{Value, json};

use super::Status::{Current, Failed, InProgress, Terminating, Unknown};
use super::{Status, assess, is_crash_looping, kstatus};

const NOW: &str = "2026-01-01T00:01:00Z";

/// Conditions written as `Type=Status` or `Type=Status/Reason`.
fn conditions(list: &str) -> Value {
    let condition = |text: &str| {
        let (kind, rest) = text.split_once('=').unwrap();
        let (status, reason) = rest.split_once('/').unwrap_or((rest, ""));
        json!({"type": kind, "status": status, "reason": reason})
    };
    list.split_whitespace().map(condition).collect()
}

fn with_conditions(list: &str) -> Value {
    json!({"status": {"conditions": conditions(list)}})
}

/// A JSON merge patch: null removes.
fn merged(mut base: Value, change: &Value) -> Value {
    let Some(fields) = change.as_object() else { return change.clone() };
    for (key, value) in fields {
        base[key] = merged(base[key].take(), value);
        if value.is_null() {
            base.as_object_mut().unwrap().remove(key);
        }
    }
    base
}

/// Each case is a change to `base`, the status that it gives, and the reason.
#[track_caller]
fn check(group_kind: &str, base: &Value, cases: &[(Value, Status, &str)]) {
    let (group, kind) = group_kind.split_once('/').unwrap();
    for (change, status, reason) in cases {
        let verdict = assess(group, kind, &merged(base.clone(), change), NOW.parse().unwrap());
        assert_eq!((verdict.status, &*verdict.reason), (*status, *reason), "{group_kind} with {change}");
    }
}

fn status(field: &str, value: impl Into<Value>) -> Value {
    json!({"status": {field: value.into()}})
}

#[test]
fn generic_rules_come_before_those_of_the_kind() {
    let base = json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 2}});
    let malformed = "status.conditions is not a list of conditions";
    let cases = [
        (json!({}), Current, ""),
        (
            json!({"metadata": {"deletionTimestamp": NOW, "generation": 3}}),
            Terminating,
            "it is being deleted",
        ),
        (status("observedGeneration", 1), InProgress, "its controller has seen generation 1, not 2"),
        (status("observedGeneration", Value::Null), Current, ""),
        (status("observedGeneration", "2"), Unknown, "status.observedGeneration is not an integer"),
        (json!({"metadata": {"generation": null}, "status": {"observedGeneration": "x"}}), Current, ""),
        (json!({"status": "ok"}), Unknown, "status is not an object"),
        (status("conditions", "Ready"), Unknown, malformed),
        (status("conditions", json!(["Ready"])), Unknown, malformed),
        (status("conditions", json!([{"type": "Ready", "status": true}])), Unknown, malformed),
        (with_conditions("Reconciling=True Stalled=True"), InProgress, "Reconciling is True"),
        (with_conditions("Ready=True Stalled=True/Bad Reconciling=True"), Failed, "Stalled is True: Bad"),
        (with_conditions("Stalled=False Reconciling=False"), Current, ""),
    ];
    for kind in ["example.com/Widget", "/ConfigMap", "/Service"] {
        check(kind, &base, &cases);
    }
}

#[test]
fn a_custom_resource_is_judged_by_its_ready_condition() {
    let explained = json!([{"type": "Ready", "status": "False", "reason": "Quota", "message": "no room"}]);
    let outdated = json!([{"type": "Ready", "status": "True", "observedGeneration": 1}]);
    let cases = [
        (json!({}), Current, ""),
        (with_conditions("Ready=True"), Current, ""),
        (with_conditions("Ready=Unknown"), InProgress, "Ready is Unknown"),
        (with_conditions("Ready=Maybe Healthy=False"), Current, ""),
        (status("conditions", explained), InProgress, "no room"),
        (status("conditions", outdated), Current, ""),
    ];
    for kind in ["example.com/Widget", "example.com/Deployment", "example.com/Job", "extensions/StatefulSet"]
    {
        check(kind, &json!({"metadata": {"generation": 2}}), &cases);
    }
}

#[test]
fn some_kinds_ignore_the_ready_condition() {
    for kind in ["/Secret", "/ConfigMap", "batch/CronJob", "policy/PodDisruptionBudget"] {
        check(kind, &json!({}), &[(with_conditions("Ready=False"), Current, "")]);
    }
}

#[test]
fn a_deployment_is_current_once_rolled_out() {
    let base = json!({
        "spec": {"replicas": 3, "progressDeadlineSeconds": 600},
        "status": {
            "replicas": 3, "updatedReplicas": 3, "availableReplicas": 3, "readyReplicas": 3,
            "conditions": conditions("Progressing=True/NewReplicaSetAvailable Available=True"),
        },
    });
    let rolling = with_conditions("Progressing=True/ReplicaSetUpdated Available=True");
    let deadline = |seconds: Value| merged(json!({"spec": {"progressDeadlineSeconds": seconds}}), &rolling);
    let cases = [
        (json!({"spec": {"paused": true}}), Current, ""),
        (
            with_conditions("Progressing=False/ProgressDeadlineExceeded"),
            Failed,
            "Progressing is False: ProgressDeadlineExceeded",
        ),
        (json!({"status": null}), InProgress, "0 of 3 replicas are created"),
        (json!({"spec": {"replicas": null}}), InProgress, "3 replicas are running instead of 1"),
        (status("updatedReplicas", 2), InProgress, "2 of 3 replicas are updated"),
        (status("availableReplicas", 1), InProgress, "1 of 3 replicas are available"),
        (status("readyReplicas", "3"), InProgress, "0 of 3 replicas are ready"),
        (deadline(json!(60)), InProgress, "the new ReplicaSet is not available yet"),
        (deadline(json!(i32::MAX)), Current, ""),
        (deadline(Value::Null), Current, ""),
        (with_conditions("Progressing=True/NewReplicaSetAvailable"), InProgress, "it is not available yet"),
    ];
    check("apps/Deployment", &base, &cases);
    check("extensions/Deployment", &base, &cases);
}

#[test]
fn a_stateful_set_follows_its_update_strategy() {
    let base = json!({
        "spec": {"replicas": 3},
        "status": {
            "replicas": 3, "readyReplicas": 3, "currentReplicas": 3, "updatedReplicas": 1,
            "currentRevision": "a", "updateRevision": "a",
        },
    });
    let partition = |at: i64| json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": at}}}, "status": {"updateRevision": "b"}});
    let cases = [
        (json!({}), Current, ""),
        (json!({"spec": {"updateStrategy": {"type": "OnDelete"}}, "status": null}), Current, ""),
        (status("replicas", 2), InProgress, "2 of 3 replicas are created"),
        (status("replicas", 4), InProgress, "4 replicas are running instead of 3"),
        (status("readyReplicas", 2), InProgress, "2 of 3 replicas are ready"),
        (partition(0), InProgress, "1 of 3 replicas are updated"),
        (partition(2), Current, ""),
        (status("currentReplicas", 2), InProgress, "2 of 3 replicas are at the current revision"),
        (status("updateRevision", "b"), InProgress, "the new revision is still rolling out"),
    ];
    check("apps/StatefulSet", &base, &cases);
}

#[test]
fn a_daemon_set_waits_for_every_node() {
    let base = json!({
        "metadata": {"generation": 1},
        "status": {
            "observedGeneration": 1, "desiredNumberScheduled": 2, "currentNumberScheduled": 2,
            "updatedNumberScheduled": 2, "numberAvailable": 2, "numberReady": 2,
        },
    });
    let unseen = "its controller has not seen it yet";
    let cases = [
        (json!({}), Current, ""),
        (json!({"metadata": null}), InProgress, unseen),
        (status("observedGeneration", Value::Null), InProgress, unseen),
        (status("desiredNumberScheduled", Value::Null), InProgress, unseen),
        (status("currentNumberScheduled", 1), InProgress, "1 of 2 replicas are scheduled"),
        (status("updatedNumberScheduled", 1), InProgress, "1 of 2 replicas are updated"),
        (status("numberAvailable", 1), InProgress, "1 of 2 replicas are available"),
        (status("numberReady", 1), InProgress, "1 of 2 replicas are ready"),
    ];
    check("apps/DaemonSet", &base, &cases);
}

#[test]
fn a_replica_set_waits_for_its_replicas() {
    let base = json!({"status": {"replicas": 1, "fullyLabeledReplicas": 1, "availableReplicas": 1, "readyReplicas": 1}});
    let cases = [
        (json!({}), Current, ""),
        (with_conditions("ReplicaFailure=True"), InProgress, "ReplicaFailure is True"),
        (status("fullyLabeledReplicas", 0), InProgress, "0 of 1 replicas are labelled"),
        (status("availableReplicas", 0), InProgress, "0 of 1 replicas are available"),
        (status("readyReplicas", 0), InProgress, "0 of 1 replicas are ready"),
        (status("replicas", 2), InProgress, "2 replicas are running instead of 1"),
    ];
    check("apps/ReplicaSet", &base, &cases);
}

fn crashing(list: &str) -> Value {
    let containers = json!([{"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
    json!({"status": {"phase": "Running", list: containers}})
}

fn unschedulable_since(created: &str) -> Value {
    let pending = json!({"metadata": {"creationTimestamp": created}, "status": {"phase": "Pending"}});
    merged(pending, &with_conditions("PodScheduled=False/Unschedulable"))
}

#[test]
fn a_pod_is_judged_by_its_phase() {
    let unscheduled = "PodScheduled is False: Unschedulable";
    let cases = [
        (status("phase", "Succeeded"), Current, ""),
        (status("phase", "Failed"), Current, ""),
        (merged(crashing("containerStatuses"), &with_conditions("Ready=True")), Current, ""),
        (crashing("containerStatuses"), Failed, "container app keeps crashing"),
        (crashing("initContainerStatuses"), InProgress, "it is running but not ready"),
        (unschedulable_since("2026-01-01T00:00:45Z"), Failed, unscheduled),
        (unschedulable_since("2026-01-01T00:00:46Z"), InProgress, unscheduled),
        (status("phase", "Pending"), InProgress, "it has not started yet"),
        (json!({}), InProgress, "it has not started yet"),
        (status("phase", "Unknown"), Unknown, "its phase is Unknown"),
    ];
    check("/Pod", &json!({}), &cases);
}

#[test]
fn only_a_crash_loop_fails_the_owner_of_a_pod() {
    assert!(is_crash_looping(&crashing("containerStatuses")));
    let terminating = json!({"metadata": {"deletionTimestamp": NOW}});
    assert!(!is_crash_looping(&merged(crashing("containerStatuses"), &terminating)));
    assert!(!is_crash_looping(&crashing("initContainerStatuses")));
    assert!(!is_crash_looping(&unschedulable_since("2020-01-01T00:00:00Z")));
}

#[test]
fn a_resource_definition_is_judged_by_the_first_condition_that_decides() {
    let cases = [
        (with_conditions("NamesAccepted=False Established=True"), Failed, "NamesAccepted is False"),
        (with_conditions("Established=True NamesAccepted=False"), Current, ""),
        (with_conditions("Established=False/NotAccepted"), Failed, "Established is False: NotAccepted"),
        (with_conditions("Established=False/Installing"), InProgress, "it is not established yet"),
        (json!({}), InProgress, "it is not established yet"),
    ];
    check("apiextensions.k8s.io/CustomResourceDefinition", &json!({}), &cases);
}

#[test]
fn a_claim_waits_for_a_volume_and_a_load_balancer_for_a_cluster_ip() {
    let claims = [
        (status("phase", "Bound"), Current, ""),
        (status("phase", "Lost"), InProgress, "it is not bound to a volume"),
    ];
    check("/PersistentVolumeClaim", &json!({}), &claims);
    let services = [
        (json!({}), InProgress, "it has no cluster IP yet"),
        (json!({"spec": {"clusterIP": "10.0.0.1"}}), Current, ""),
        (json!({"spec": {"type": "NodePort"}}), Current, ""),
    ];
    check("/Service", &json!({"spec": {"type": "LoadBalancer"}}), &services);
}

#[test]
fn a_job_is_awaited_until_it_finishes_whatever_the_generic_rules_say() {
    let base = json!({"metadata": {"deletionTimestamp": NOW}, "status": {"startTime": NOW, "active": 1}});
    let cases = [
        (json!({}), InProgress, "it has not finished yet"),
        (json!({"spec": {"suspend": true}}), Current, ""),
        (with_conditions("Stalled=True Complete=True Failed=True"), Current, ""),
        (
            with_conditions("Failed=True/DeadlineExceeded Complete=True"),
            Failed,
            "Failed is True: DeadlineExceeded",
        ),
        (status("conditions", 1), Unknown, "status.conditions is not a list of conditions"),
    ];
    check("batch/Job", &base, &cases);
}

#[test]
fn plain_kstatus_takes_a_started_job_for_current_and_words_each_failure() {
    let job = |list: &str, change: Value| ("batch", "Job", merged(with_conditions(list), &change));
    let crashing = |name| json!({"name": name, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    let pod = json!({"status": {"phase": "Running", "containerStatuses": [crashing("a"), crashing("b")]}});
    let failed = json!({"spec": {"parallelism": 3}, "status": {"failed": 2}});
    for ((group, kind, object), want, want_cause) in [
        (job("", json!({})), InProgress, ""),
        (job("", status("startTime", NOW)), Current, ""),
        (job("", json!({"spec": {"suspend": true}})), InProgress, ""),
        (job("Suspended=True", json!({"spec": {"suspend": true}})), Current, ""),
        (job("Complete=True", json!({"metadata": {"deletionTimestamp": NOW}})), Terminating, ""),
        (job("Failed=True", failed), Failed, "JobFailed: Job Failed. failed: 2/3"),
        (("", "Pod", pod), Failed, "ContainerCrashLooping: Containers in CrashLoop state: a,b"),
    ] {
        let verdict = kstatus(group, kind, &object, NOW.parse().unwrap());
        let cause = verdict.cause.map(|cause| format!("{}: {}", cause.reason, cause.message));
        assert_eq!((verdict.status, &*cause.unwrap_or_default()), (want, want_cause), "{object}");
    }
}
