//! Takes over the fields that kubectl set, so that the next apply removes those that Git lacks.

use std::cell::LazyCell;

use serde_json::{Map, Value, json};

use super::Dialect;

/// `kubectl rollout restart` sets this. Removing it would restart the workload a second time.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub struct Cleanup<'a> {
    pub dialect: &'a Dialect,
    pub overridden_managers: &'a [String],
}

impl Cleanup<'_> {
    /// The JSON patch that cleans `live`, if it needs one. It fails if the object has since changed.
    pub fn patch(&self, live: &Value, desired: impl FnOnce() -> Value) -> Option<Value> {
        // Few objects need one, and the others are spared the decoding.
        let desired = LazyCell::new(desired);
        let metadata = &live["metadata"];
        let is_obsolete = |(place, key): &&(&str, &str)| {
            metadata[place].get(key).is_some() && desired["metadata"][place].get(key).is_none()
        };
        let mut operations: Vec<_> = (self.dialect.obsolete_marks.iter().filter(is_obsolete))
            .map(|(place, key)| json!({"op": "remove", "path": format!("/metadata/{place}/{}", key.replace('/', "~1"))}))
            .collect();
        let entries =
            metadata["managedFields"].as_array().filter(|all| all.iter().any(|it| self.is_taken_over(it)));
        if let Some(entries) = entries.and_then(|entries| self.take_over(entries, &desired)) {
            operations.push(json!({"op": "replace", "path": "/metadata/managedFields", "value": entries}));
        }
        let version = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]});
        (!operations.is_empty()).then(|| operations.into_iter().chain([version]).collect())
    }

    fn take_over(&self, entries: &[Value], desired: &Value) -> Option<Vec<Value>> {
        let manager = self.dialect.field_manager;
        let mut ours = entries.iter().find(|entry| self.is_ours(entry)).cloned();
        let (mut kept, mut changed) = (Vec::new(), false);
        for entry in entries.iter().filter(|entry| !self.is_ours(entry)) {
            let mut taken = entry["fieldsV1"].clone();
            let spared = self.remove_spared(&mut taken, desired, &mut Vec::new());
            if !self.is_taken_over(entry) || (spared.is_some() && is_bare(&taken)) {
                kept.push(entry.clone());
                continue;
            }
            changed = true;
            kept.extend(spared.map(|fields| with(entry, json!({"fieldsV1": fields}))));
            let renamed = || with(entry, json!({"manager": manager, "operation": "Apply", "fieldsV1": {}}));
            unite(&mut ours.get_or_insert_with(renamed)["fieldsV1"], taken);
        }
        changed.then(|| kept.into_iter().chain(ours).collect())
    }

    pub fn is_ours(&self, entry: &Value) -> bool {
        entry["manager"] == self.dialect.field_manager && entry["operation"] == "Apply" && is_main(entry)
    }

    pub fn is_taken_over(&self, entry: &Value) -> bool {
        let starts_with =
            |prefix: &str| entry["manager"].as_str().is_some_and(|name| name.starts_with(prefix));
        let by_update = starts_with("before-first-apply") || starts_with(self.dialect.field_manager);
        is_main(entry)
            && (starts_with("kubectl")
                || (by_update && entry["operation"] == "Update")
                || self.overridden_managers.iter().any(|prefix| starts_with(prefix)))
    }

    /// Moves the fields that stay with their manager out of a field set, and returns them.
    fn remove_spared(&self, fields: &mut Value, desired: &Value, path: &mut Vec<String>) -> Option<Value> {
        let mut spared = Map::new();
        fields.as_object_mut()?.retain(|step, below| {
            let Some(key) = step.strip_prefix("f:") else { return true };
            if self.is_spared(path, key) && desired.get(key).is_none() {
                spared.insert(step.clone(), below.take());
                return false;
            }
            path.push(key.into());
            let spared_below = self.remove_spared(below, &desired[key], path);
            path.pop();
            let Some(mut spared_below) = spared_below else { return true };
            // A map that holds nothing else stays with them too.
            let emptied = is_bare(below);
            if emptied {
                unite(&mut spared_below, below.take());
            }
            spared.insert(step.clone(), spared_below);
            !emptied
        });
        (!spared.is_empty()).then(|| spared.into())
    }

    fn is_spared(&self, path: &[String], key: &str) -> bool {
        match Vec::from_iter(path.iter().map(String::as_str))[..] {
            ["metadata", "labels" | "annotations"] => (self.dialect.is_switch)(key),
            [.., "template", "metadata", "annotations"] => key == RESTARTED_AT,
            _ => false,
        }
    }
}

fn is_main(entry: &Value) -> bool {
    entry["subresource"].as_str().is_none_or(str::is_empty)
}

/// Whether a field set names nothing below itself.
fn is_bare(fields: &Value) -> bool {
    fields.as_object().is_none_or(|children| children.keys().all(|key| key == "."))
}

fn with(entry: &Value, changes: Value) -> Value {
    let fields = [entry.clone(), changes].into_iter().filter_map(|value| match value {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    Value::Object(fields.flatten().collect())
}

/// In a field set, `{}` is a member with nothing below it, and `.` marks a member that has children.
fn unite(into: &mut Value, from: Value) {
    let (Some(into), Value::Object(from)) = (into.as_object_mut(), from) else { return };
    for (key, mut below) in from {
        let Some(existing) = into.get_mut(&key) else {
            into.insert(key, below);
            continue;
        };
        let is_leaf = |fields: &Value| fields.as_object().is_some_and(Map::is_empty);
        if is_leaf(existing) != is_leaf(&below) && below.is_object() {
            below["."] = json!({});
        }
        unite(existing, below);
    }
}
