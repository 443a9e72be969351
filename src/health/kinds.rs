//! The rules of kinds other than replicated workloads.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::conditions::{Condition, Conditions};
use super::{Status, Verdict, text};

/// How long a new Pod may be unschedulable before it counts as failed.
const SCHEDULING_GRACE: SignedDuration = SignedDuration::from_secs(15);

pub fn job(object: &Value) -> Verdict {
    if object["spec"]["suspend"] == true {
        return Verdict::CURRENT;
    }
    match Conditions::of(object) {
        Ok(conditions) => conditions
            .first_true([("Complete", Status::Current), ("Failed", Status::Failed)])
            .unwrap_or_else(|| Verdict::in_progress("it has not finished yet")),
        Err(unreadable) => unreadable,
    }
}

pub fn started_job(object: &Value, conditions: Conditions) -> Verdict {
    let (spec, status) = (&object["spec"], &object["status"]);
    let decide = |condition: Condition| match (condition.kind, condition.status) {
        ("Complete", "True") => Some(Verdict::CURRENT),
        ("Suspended", "True") if spec["suspend"] == true => Some(Verdict::CURRENT),
        ("Failed", "True") => {
            let wanted = spec["completions"].as_i64().or(spec["parallelism"].as_i64()).unwrap_or(1);
            let message = format!("Job Failed. failed: {}/{wanted}", status["failed"].as_i64().unwrap_or(0));
            Some(condition.verdict(Status::Failed).caused_by("JobFailed", message))
        }
        _ => None,
    };
    conditions.iter().find_map(decide).unwrap_or_else(|| match text(&status["startTime"]) {
        "" => Verdict::in_progress("it has not started yet"),
        _ => Verdict::CURRENT,
    })
}

pub fn pod(object: &Value, conditions: Conditions, now: Timestamp) -> Verdict {
    match text(&object["status"]["phase"]) {
        "Succeeded" | "Failed" => Verdict::CURRENT,
        "Running" if conditions.find("Ready", "True").is_some() => Verdict::CURRENT,
        "Running" => match &crashing_containers(object)[..] {
            all @ [first, ..] => Verdict::new(Status::Failed, format!("container {first} keeps crashing"))
                .caused_by(
                    "ContainerCrashLooping",
                    format!("Containers in CrashLoop state: {}", all.join(",")),
                ),
            [] => Verdict::in_progress("it is running but not ready"),
        },
        "Pending" | "" => match unschedulable(conditions) {
            Some(why) if fails_unscheduled_at(object).is_some_and(|end| now >= end) => {
                why.verdict(Status::Failed).caused_by("PodUnschedulable", "Pod could not be scheduled")
            }
            Some(why) => why.verdict(Status::InProgress),
            None => Verdict::in_progress("it has not started yet"),
        },
        phase => Verdict::new(Status::Unknown, format!("its phase is {phase}")),
    }
}

fn unschedulable(conditions: Conditions<'_>) -> Option<Condition<'_>> {
    conditions.find("PodScheduled", "False").filter(|condition| condition.reason == "Unschedulable")
}

pub fn fails_unscheduled_at(pod: &Value) -> Option<Timestamp> {
    unschedulable(Conditions::of(pod).ok()?).filter(|_| pod["status"]["phase"] == "Pending")?;
    let created = text(&pod["metadata"]["creationTimestamp"]).parse().unwrap_or(Timestamp::UNIX_EPOCH);
    created.checked_add(SCHEDULING_GRACE).ok()
}

fn crashing_containers(pod: &Value) -> Vec<&str> {
    let containers = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    let crashing = containers.filter(|it| it["state"]["waiting"]["reason"] == "CrashLoopBackOff");
    crashing.filter_map(|container| container["name"].as_str()).collect()
}

pub fn volume_claim(object: &Value) -> Verdict {
    match text(&object["status"]["phase"]) {
        "Bound" => Verdict::CURRENT,
        _ => Verdict::in_progress("it is not bound to a volume"),
    }
}

/// As in kstatus, the load balancer's own address is not awaited.
pub fn service(object: &Value) -> Verdict {
    match (text(&object["spec"]["type"]), text(&object["spec"]["clusterIP"])) {
        ("LoadBalancer", "") => Verdict::in_progress("it has no cluster IP yet"),
        _ => Verdict::CURRENT,
    }
}

pub fn resource_definition(conditions: Conditions) -> Verdict {
    let decide = |condition: Condition| match (condition.kind, condition.status) {
        ("NamesAccepted", "False") => Some(condition.verdict(Status::Failed)),
        ("Established", "False") if condition.reason != "Installing" => {
            Some(condition.verdict(Status::Failed))
        }
        ("Established", "True") => Some(Verdict::CURRENT),
        _ => None,
    };
    conditions.iter().find_map(decide).unwrap_or_else(|| Verdict::in_progress("it is not established yet"))
}

/// An object with no `Ready` condition has nothing to wait for.
pub fn by_ready_condition(conditions: Conditions) -> Verdict {
    let decide = |condition: Condition| match (condition.kind, condition.status) {
        ("Ready", "True") => Some(Verdict::CURRENT),
        ("Ready", "False" | "Unknown") => Some(condition.verdict(Status::InProgress)),
        _ => None,
    };
    conditions.iter().find_map(decide).unwrap_or(Verdict::CURRENT)
}
