//! What an unhealthy object, or one of its Pods, says of its own trouble.

use serde_json::Value;

use super::conditions::Conditions;
use super::text;

/// Reasons for which every container waits for a while.
const ROUTINE_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// The message of a condition that says more than the object's verdict does.
pub fn trouble_of(object: &Value) -> Option<String> {
    let conditions = Conditions::of(object).ok()?;
    let telling = [("ReplicaFailure", "True"), ("Ready", "False"), ("Ready", "Unknown")];
    let messages = telling.into_iter().filter_map(|(kind, status)| conditions.find(kind, status));
    messages.map(|condition| condition.message).find(|message| !message.is_empty()).map(String::from)
}

/// The Pod whose trouble is the most telling, by name, and that trouble.
pub fn troubled_pod(pods: &[Value]) -> Option<(&str, String)> {
    let live = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let troubles = live.filter_map(|pod| Some((trouble_of_pod(pod)?, text(&pod["metadata"]["name"]))));
    troubles.min().map(|((_, trouble), name)| (name, trouble))
}

/// With a rank: the lower, the likelier that it is the cause.
fn trouble_of_pod(pod: &Value) -> Option<(u8, String)> {
    let (status, conditions) = (&pod["status"], Conditions::of(pod).ok()?);
    if status["phase"] == "Succeeded" || conditions.find("Ready", "True").is_some() {
        return None;
    }
    if let Some(unscheduled) = conditions.find("PodScheduled", "False") {
        return Some((1, format!("it cannot be scheduled: {}", unscheduled.message)));
    }
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| status[list].as_array());
    let containers = lists.into_iter().flatten().flatten().filter(|container| container["ready"] != true);
    containers.filter_map(trouble_of_container).min().or_else(|| match text(&status["message"]) {
        "" => Some((4, "it has not started yet".into())),
        message => Some((1, message.into())),
    })
}

/// The message of a terminated container is left out: it can be the end of its log.
fn trouble_of_container(container: &Value) -> Option<(u8, String)> {
    let (name, state) = (text(&container["name"]), &container["state"]);
    let exit = |end: &Value| {
        let code = end["exitCode"].as_i64().filter(|code| *code != 0)?;
        Some(format!("exit code {code}, {}", end["reason"].as_str().unwrap_or("Error")))
    };
    let (rank, trouble) = match text(&state["waiting"]["reason"]) {
        "" if state["terminated"].is_object() => (0, format!("has ended: {}", exit(&state["terminated"])?)),
        "" => (2, "is running but not ready".into()),
        reason if ROUTINE_WAITS.contains(&reason) => (3, format!("is waiting: {reason}")),
        reason => {
            let message = Some(text(&state["waiting"]["message"])).filter(|it| !it.is_empty());
            let detail = exit(&container["lastState"]["terminated"]).or(message.map(String::from));
            (0, format!("is waiting: {reason}{}", detail.map(|it| format!(" ({it})")).unwrap_or_default()))
        }
    };
    Some((rank, format!("container {name} {trouble}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_likeliest_cause_is_named() {
        let waiting = |reason, more| json!([{"name": "c", "state": {"waiting": {"reason": reason, "message": "m"}}, "lastState": more}]);
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "a log"}});
        let unscheduled = json!([{"type": "PodScheduled", "status": "False", "message": "no node"}]);
        let creating = json!({"metadata": {"name": "a"}, "status": {"containerStatuses": waiting("ContainerCreating", json!({}))}});
        for (status, want) in [
            (json!({"conditions": unscheduled}), "b: it cannot be scheduled: no node"),
            (
                json!({"initContainerStatuses": waiting("ErrImagePull", json!({}))}),
                "b: container c is waiting: ErrImagePull (m)",
            ),
            (
                json!({"containerStatuses": waiting("CrashLoopBackOff", killed)}),
                "b: container c is waiting: CrashLoopBackOff (exit code 137, OOMKilled)",
            ),
            (json!({"phase": "Succeeded"}), "a: container c is waiting: ContainerCreating"),
        ] {
            let pods = [creating.clone(), json!({"metadata": {"name": "b"}, "status": status})];
            let (name, trouble) = troubled_pod(&pods).unwrap();
            assert_eq!(format!("{name}: {trouble}"), want);
        }
    }
}
