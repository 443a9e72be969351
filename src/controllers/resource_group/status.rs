//! A group's status, computed from what its members show and what its applier has stored. No I/O.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;

use super::members::Reading;
use crate::api::Time;
use crate::api::conditions::{RECONCILING, STALLED};
use crate::api::resource_group::{
    Condition, MemberReference, MemberStatus, ResourceGroupSpec, ResourceGroupStatus, SubgroupStatus,
};
use crate::health::Status;

const OVERLAP: &str = "OwnershipOverlap";
const UNOWNED: &str = "This object is not owned by any inventory object. \
    The status for the current object may not reflect the specification for it in current ResourceGroup.";
const TIMED_OUT: &str =
    "Exceed timeout, the .status.observedGeneration and .status.resourceStatuses fields are old.";

/// Members' messages are cut, so that they cannot make the status too large to store.
const LONGEST_MESSAGE: usize = 4096;
const MESSAGE_BYTES_IN_ALL: usize = 512 << 10;

pub struct Group<'a> {
    pub members: usize,
    pub generation: i64,
    pub inventory_id: &'a str,
    /// The only namespace where it may see the messages of objects that it does not own.
    pub confined_to: Option<&'a str>,
    pub stored: &'a ResourceGroupStatus,
    pub now: Timestamp,
}

impl Group<'_> {
    pub fn judged<'r>(
        &self,
        spec: &ResourceGroupSpec,
        read: impl Fn(&MemberReference) -> Reading<'r>,
    ) -> ResourceGroupStatus {
        let stored: HashMap<_, _> = self.stored.resource_statuses.iter().map(|e| (&e.member, e)).collect();
        let entry = |member| self.entry(member, &read(member), stored.get(member).copied());
        let resource_statuses: Vec<_> = spec.resources.iter().map(entry).collect();
        let subgroup_statuses = spec.subgroups.iter().map(|subgroup| {
            let member = subgroup.as_member();
            let stored = self.stored.subgroup_statuses.iter().find(|entry| entry.subgroup == *subgroup);
            let reading = read(&member);
            SubgroupStatus {
                subgroup: subgroup.clone(),
                status: reading.status(self.now).to_string(),
                conditions: self.conditions_of(&reading, stored.map_or(&[], |entry| &entry.conditions)),
            }
        });
        ResourceGroupStatus {
            observed_generation: self.generation,
            conditions: self.with_others(finished(RECONCILING), stalled_by(&resource_statuses)),
            subgroup_statuses: subgroup_statuses.collect(),
            resource_statuses,
        }
    }

    /// For a new generation whose members are slow to judge.
    pub fn started(&self) -> ResourceGroupStatus {
        let reconciling = Condition::new(RECONCILING, "True", "StartReconciling", "start reconciling");
        let conditions = self.with_others(reconciling, Condition::new(STALLED, "False", "", ""));
        ResourceGroupStatus { observed_generation: self.generation, conditions, ..self.stored.clone() }
    }

    pub fn timed_out(&self) -> ResourceGroupStatus {
        let stalled = Condition::new(STALLED, "True", "ExceedTimeout", TIMED_OUT);
        ResourceGroupStatus {
            conditions: self.with_others(finished(RECONCILING), stalled),
            ..self.stored.clone()
        }
    }

    fn entry(
        &self,
        member: &MemberReference,
        reading: &Reading,
        stored: Option<&MemberStatus>,
    ) -> MemberStatus {
        let word = |field: fn(&MemberStatus) -> &str| stored.map_or("", field);
        let (strategy, actuation) = (word(|entry| &entry.strategy), word(|entry| &entry.actuation));
        let (kstatus, facts) = (reading.status(self.now), reading.facts());
        let ignores_mutation = facts.is_some_and(|facts| facts.ignores_mutation);
        let reconcile = reconcile(strategy, actuation, kstatus, ignores_mutation);
        MemberStatus {
            member: member.clone(),
            status: shown_status(actuation, kstatus, ignores_mutation).to_string(),
            source_hash: facts.map(|facts| facts.source_hash.to_string()).unwrap_or_default(),
            conditions: self.conditions_of(reading, stored.map_or(&[], |entry| &entry.conditions)),
            strategy: strategy.into(),
            actuation: actuation.into(),
            reconcile: reconcile.unwrap_or(word(|entry| &entry.reconcile)).into(),
        }
    }

    fn conditions_of(&self, reading: &Reading, stored: &[Condition]) -> Vec<Condition> {
        let Reading::Present { namespace, summary } = reading else { return Vec::new() };
        let owner = &*summary.member.owner;
        // A tenant can label its group with another namespace's id.
        let is_forged =
            owner.split_once('_').is_some_and(|(namespace, _)| self.confined_to != Some(namespace));
        let is_ours = !owner.is_empty() && owner == self.inventory_id && !is_forged;
        let is_private =
            !is_ours && !namespace.is_empty() && self.confined_to.is_some_and(|own| own != *namespace);
        let own = summary.member.at(self.now).conditions.iter().cloned();
        let show = |mut condition: Condition| {
            let room = if is_private {
                0
            } else {
                (MESSAGE_BYTES_IN_ALL / self.members.max(1)).min(LONGEST_MESSAGE)
            };
            condition.message.truncate(condition.message.floor_char_boundary(room));
            self.dated(condition, stored)
        };
        own.chain(overlap(owner, self.inventory_id)).map(show).collect()
    }

    /// The printer columns read the first two by index.
    fn with_others(&self, reconciling: Condition, stalled: Condition) -> Vec<Condition> {
        let stored = &self.stored.conditions;
        let mut others: Vec<_> =
            stored.iter().filter(|other| ![RECONCILING, STALLED].contains(&&*other.kind)).cloned().collect();
        others.sort_by(|a, b| a.kind.cmp(&b.kind));
        [reconciling, stalled].map(|ours| self.dated(ours, stored)).into_iter().chain(others).collect()
    }

    /// A time that moved by itself would have a quiet group rewritten for ever.
    fn dated(&self, mut new: Condition, stored: &[Condition]) -> Condition {
        let is_same = |old: &&Condition| {
            (&old.kind, &old.status, &old.reason, &old.message)
                == (&new.kind, &new.status, &new.reason, &new.message)
        };
        let kept = stored.iter().find(is_same).and_then(|old| old.last_transition_time);
        new.last_transition_time = new.last_transition_time.or(kept).or(Some(Time::from(self.now)));
        new
    }
}

/// Whether what the applier did has had its effect. `None` keeps the stored word.
fn reconcile(
    strategy: &str,
    actuation: &str,
    kstatus: Status,
    ignores_mutation: bool,
) -> Option<&'static str> {
    let actuation = if (strategy, actuation) == ("Apply", "Skipped") && ignores_mutation {
        "Succeeded"
    } else {
        actuation
    };
    match (strategy, actuation, kstatus) {
        (_, "Succeeded", Status::Unknown) => None,
        ("Apply", "Succeeded", Status::Current) | ("Delete", "Succeeded", Status::NotFound) => {
            Some("Succeeded")
        }
        ("Apply", "Succeeded", Status::InProgress) | ("Delete", "Succeeded", Status::Terminating) => {
            Some("Pending")
        }
        ("Apply" | "Delete", "Succeeded", _) => Some("Failed"),
        ("Apply" | "Delete", "Pending", _) => Some("Pending"),
        ("Apply" | "Delete", "Skipped" | "Failed", _) => Some("Skipped"),
        _ => None,
    }
}

/// An object that the applier has not brought up to date says nothing of what was meant to be applied.
fn shown_status(actuation: &str, kstatus: Status, ignores_mutation: bool) -> Status {
    let is_telling = ignores_mutation
        || matches!(actuation, "" | "Succeeded")
        || matches!(kstatus, Status::NotFound | Status::Terminating);
    if is_telling { kstatus } else { Status::Unknown }
}

fn overlap(owner: &str, inventory_id: &str) -> Option<Condition> {
    match owner {
        _ if owner == inventory_id => None,
        "" => Some(Condition::new(OVERLAP, "Unknown", "Unknown", UNOWNED)),
        _ => {
            let message = format!(
                "This resource is owned by another ResourceGroup {owner}. \
                 The status only reflects the specification for the current object in ResourceGroup {owner}."
            );
            Some(Condition::new(OVERLAP, "True", "Overlap", &message))
        }
    }
}

fn finished(kind: &str) -> Condition {
    Condition::new(kind, "False", "FinishReconciling", "finish reconciling")
}

fn stalled_by(entries: &[MemberStatus]) -> Condition {
    let failed = entries.iter().filter(|entry| entry.status == "Failed").map(|entry| {
        let MemberReference { group, kind, namespace, name } = &entry.member;
        format!("{group}/{kind}/{namespace}/{name}")
    });
    match Vec::from_iter(failed).join(", ") {
        list if list.is_empty() => finished(STALLED),
        list => Condition::new(
            STALLED,
            "True",
            "ComponentFailed",
            &format!("The following components failed:{list}"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::Status::{Current, Failed, InProgress, NotFound, Terminating, Unknown};
    use super::*;
    use crate::cluster::{Kind, Summary};

    const KSTATUSES: [Status; 6] = [Current, InProgress, Failed, Terminating, NotFound, Unknown];

    #[test]
    fn reconcile_says_whether_the_appliers_request_had_its_effect() {
        let applied = "Succeeded Pending Failed Failed Failed keep";
        let all = |word| [word; 6].join(" ");
        for (strategy, actuation, plain, ignoring_mutation) in [
            ("Apply", "Succeeded", applied, None),
            ("Apply", "Skipped", &all("Skipped"), Some(applied)),
            ("Apply", "Failed", &all("Skipped"), None),
            ("Apply", "Pending", &all("Pending"), None),
            ("Delete", "Succeeded", "Failed Failed Failed Pending Succeeded keep", None),
            ("Delete", "Skipped", &all("Skipped"), None),
            ("Delete", "Failed", &all("Skipped"), None),
            ("Delete", "Pending", &all("Pending"), None),
            ("Apply", "", &all("keep"), None),
            ("Delete", "Odd", &all("keep"), None),
            ("", "Succeeded", &all("keep"), None),
            ("Odd", "Pending", &all("keep"), None),
        ] {
            let row = |ignore| {
                KSTATUSES.map(|k| reconcile(strategy, actuation, k, ignore).unwrap_or("keep")).join(" ")
            };
            assert_eq!(row(false), plain, "{strategy} {actuation}");
            assert_eq!(
                row(true),
                ignoring_mutation.unwrap_or(plain),
                "{strategy} {actuation}, ignoring mutation"
            );
        }
    }

    #[test]
    fn an_object_that_was_not_actuated_is_unknown_unless_it_is_going() {
        let masked = [Unknown, Unknown, Unknown, Terminating, NotFound, Unknown];
        for (actuation, want) in [
            ("", KSTATUSES),
            ("Succeeded", KSTATUSES),
            ("Pending", masked),
            ("Skipped", masked),
            ("Failed", masked),
            ("Odd", masked),
        ] {
            assert_eq!(KSTATUSES.map(|kstatus| shown_status(actuation, kstatus, false)), want, "{actuation}");
            assert_eq!(
                KSTATUSES.map(|kstatus| shown_status(actuation, kstatus, true)),
                KSTATUSES,
                "{actuation}"
            );
        }
    }

    fn group<'a>(stored: &'a ResourceGroupStatus, now: &str) -> Group<'a> {
        Group {
            members: 1,
            generation: 2,
            inventory_id: "ours",
            confined_to: Some("shop"),
            stored,
            now: now.parse().unwrap(),
        }
    }

    /// The status of a group whose only member is this Pod.
    fn judge(group: &Group, namespace: &str, pod: &Value) -> ResourceGroupStatus {
        let member = json!({"group": "", "kind": "Pod", "namespace": namespace, "name": "a"});
        let spec = serde_json::from_value(json!({"resources": [member]})).unwrap();
        let summary = Arc::new(Summary::new(&Kind::namespaced::<Pod>(), pod.clone()));
        group.judged(&spec, |_| Reading::Present { namespace, summary: summary.clone() })
    }

    fn stalled_pod(owner: &str) -> Value {
        let condition =
            json!({"type": "Stalled", "status": "True", "reason": "Broken", "message": "private"});
        json!({"metadata": {"annotations": {"config.k8s.io/owning-inventory": owner}}, "status": {"conditions": [condition]}})
    }

    #[test]
    fn times_stay_while_their_conditions_do() {
        let first =
            judge(&group(&Default::default(), "2030-01-01T00:00:00Z"), "shop", &stalled_pod("theirs"));
        let later = group(&first, "2030-01-02T00:00:00Z");
        assert_eq!(judge(&later, "shop", &stalled_pod("theirs")), first);
        let moved = judge(&later, "shop", &stalled_pod("third"));
        let times = Vec::from_iter(
            moved.resource_statuses[0].conditions.iter().map(|c| json!(c.last_transition_time)),
        );
        assert_eq!(times, ["2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z"]);
    }

    #[test]
    fn messages_from_another_namespace_are_shown_only_to_their_owner() {
        let stored = ResourceGroupStatus::default();
        for (confined_to, namespace, owner, is_shown) in [
            (Some("shop"), "shop", "theirs", true),
            (Some("shop"), "bank", "ours", true),
            (Some("shop"), "bank", "theirs", false),
            (Some("shop"), "bank", "", false),
            (None, "bank", "theirs", true),
        ] {
            let group = Group { confined_to, ..group(&stored, "2030-01-01T00:00:00Z") };
            let entry = judge(&group, namespace, &stalled_pod(owner)).resource_statuses.remove(0);
            assert_eq!((&*entry.status, &*entry.conditions[0].reason), ("Failed", "Broken"));
            assert!(entry.conditions.iter().all(|c| c.message.is_empty() != is_shown), "{namespace} {owner}");
        }
    }

    #[test]
    fn another_namespaces_id_on_the_group_reveals_nothing() {
        let stored = Default::default();
        for (id, is_shown) in [("shop_sync", true), ("bank_sync", false)] {
            let group = Group { inventory_id: id, ..group(&stored, "2030-01-01T00:00:00Z") };
            let entry = judge(&group, "bank", &stalled_pod(id)).resource_statuses.remove(0);
            assert_eq!(entry.conditions[0].message == "private", is_shown, "{id}");
        }
    }

    #[test]
    fn long_messages_are_cut_to_a_share_of_the_status() {
        let (stored, mut pod) = (Default::default(), stalled_pod("ours"));
        pod["status"]["conditions"][0]["message"] = "é".repeat(500_000).into();
        for (members, longest) in [(1, LONGEST_MESSAGE), (4096, 128)] {
            let status = judge(&Group { members, ..group(&stored, "2030-01-01T00:00:00Z") }, "shop", &pod);
            assert_eq!(status.resource_statuses[0].conditions[0].message.len(), longest);
        }
    }

    #[test]
    fn an_unschedulable_pod_fails_as_time_passes() {
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        let pod = json!({
            "metadata": {"creationTimestamp": "2999-01-01T00:00:00Z"},
            "status": {"phase": "Pending", "conditions": [condition]},
        });
        let at = |now| judge(&group(&Default::default(), now), "shop", &pod).resource_statuses.remove(0);
        assert_eq!(at("2999-01-01T00:00:14Z").status, "InProgress");
        let failed = at("2999-01-01T00:00:15Z");
        assert_eq!((&*failed.status, &*failed.conditions[0].reason), ("Failed", "PodUnschedulable"));
    }
}
