//! The conditions that Flux lacks: what is held, awaited, shared with another owner, or has drifted.

use std::collections::BTreeMap;

use super::peers::Rival;
use super::report::Report;
use crate::api::conditions::ConditionStatus::True;
use crate::api::conditions::{DRIFTED, OVERLAP, PRUNE_HELD, PRUNE_WAITING};
use crate::api::names;
use crate::listing::abridged;
use crate::manifest::ObjectId;
use crate::redact;
use crate::sync::{Drift, Held, Inventory, Pruned};

const OBJECTS_SHOWN: usize = 20;

impl Report<'_> {
    /// Sets a condition, or removes it. Returns its message if that is new.
    fn notice(&mut self, kind: &str, reason: &str, message: Option<String>) -> Option<String> {
        let Some(message) = message.map(|message| redact::outgoing(&message)) else {
            self.pass.status.conditions.remove(kind);
            return None;
        };
        let is_new = self.pass.status.conditions.get(kind).is_none_or(|it| it.message != message);
        self.set(kind, True, reason, &message);
        is_new.then_some(message)
    }

    pub fn held(&mut self, held: Option<&Held>) {
        let news = self.notice(PRUNE_HELD, "ApprovalRequired", held.map(describe_hold));
        news.into_iter().for_each(|message| self.warn(PRUNE_HELD, message));
    }

    /// A wait ends with nobody's help, so it is no warning.
    pub fn prune_waiting(&mut self, reason: &str, waits: &[String]) {
        let message = (!waits.is_empty()).then(|| abridged(waits, OBJECTS_SHOWN, "; "));
        self.notice(PRUNE_WAITING, reason, message)
            .inspect(|waits| tracing::info!(waits, "Waiting to delete"));
    }

    pub fn overlap(&mut self, rivals: &[Rival]) {
        let describe = |Rival { key, wanted, .. }: &Rival| {
            format!("Kustomization/{key} also renders {}", abridged(wanted, OBJECTS_SHOWN, ", "))
        };
        let lines = Vec::from_iter(rivals.iter().filter(|rival| !rival.wanted.is_empty()).map(describe));
        let message = (!lines.is_empty()).then(|| abridged(lines, OBJECTS_SHOWN, "; "));
        let news = self.notice(OVERLAP, "RenderedTwice", message);
        news.into_iter().for_each(|message| self.warn(OVERLAP, message));
    }

    /// A fight has its warning with the repair that shows it.
    pub fn drifted(&mut self, drifted: &[(ObjectId, &Drift)]) {
        let is_fight = drifted.iter().any(|(_, drift)| drift.is_fight);
        let lines = drifted.iter().map(|(id, drift)| describe_drift(id, drift));
        let message = (!drifted.is_empty()).then(|| abridged(lines, OBJECTS_SHOWN, "; "));
        let news = self.notice(DRIFTED, if is_fight { "DriftFight" } else { "NotRepaired" }, message);
        news.into_iter().filter(|_| !is_fight).for_each(|message| self.warn(DRIFTED, message));
    }

    pub fn unknown_fields(&self, objects: &[(ObjectId, Vec<String>)]) {
        let lines =
            objects.iter().map(|(id, fields)| format!("{id}: {}", abridged(fields, OBJECTS_SHOWN, ", ")));
        let list = abridged(lines, OBJECTS_SHOWN, "\n");
        self.warn("UnknownField", format!("Left out fields that the API server does not know:\n{list}"));
    }
}

pub fn describe_drift(id: &ObjectId, drift: &Drift) -> String {
    if !drift.is_fight {
        return format!("{id}: {drift}");
    }
    let fight = format!("{id} keeps changing after each repair ({drift})");
    if !drift.names_fields() {
        return fight;
    }
    let rule = serde_json::json!({"paths": drift.pointers(), "target": {"kind": id.kind, "name": id.name}});
    format!("{fight}. To allow that, add to spec.ignore: {rule}")
}

pub fn describe_terminating(pruned: &Pruned) -> impl Iterator<Item = String> {
    pruned.terminating.iter().map(|(id, finalizers)| match &finalizers[..] {
        [] => format!("{id}: it is terminating"),
        _ => format!("{id}: it is terminating, and has finalizers {}", finalizers.join(", ")),
    })
}

pub fn describe_waiting(pruned: &Pruned) -> impl Iterator<Item = String> {
    pruned.waiting.iter().map(|(id, reason)| format!("{id}: {reason}"))
}

pub fn describe_move((id, peer): &(ObjectId, ObjectId)) -> String {
    format!("{id}: {peer} wants it")
}

/// One object on each line.
pub fn describe_inventory(inventory: &Inventory) -> String {
    let subject =
        |id: &String| ObjectId::from_inventory_id(id).map_or_else(|_| id.clone(), |id| id.to_string());
    Vec::from_iter(inventory.keys().map(subject)).join("\n")
}

fn describe_hold(Held { objects, token }: &Held) -> String {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (id, reason) in objects {
        by_reason.entry(reason).or_default().push(id);
    }
    let sentences = by_reason
        .iter()
        .map(|(why, ids)| format!("Not deleted because {why}: {}", abridged(ids, OBJECTS_SHOWN, ", ")));
    let sentences = abridged(sentences, OBJECTS_SHOWN, ". ");
    format!("{sentences}. To delete them, annotate this Kustomization with {}={token}", names::APPROVE_PRUNE)
}
