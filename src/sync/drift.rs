//! Names the fields that drifted and who changed them. Never their values.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use crate::cluster::{Kind, comparable_fields};
use crate::listing::abridged;

const FIELDS_SHOWN: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drift {
    pub was_deleted: bool,
    /// The steps to each field, as `.key` or `[index]`.
    pub(super) paths: Vec<Vec<String>>,
    pub(super) managers: BTreeSet<String>,
    /// It has now been repaired so often in a row that someone must be putting it back.
    pub is_fight: bool,
}

impl Drift {
    /// What differs between the live object and the repaired one.
    pub(super) fn between(kind: &Kind, live: &Value, repaired: &Value, own_manager: &str) -> Self {
        let [before, after] =
            [live, repaired].map(|object| Value::Object(comparable_fields(kind, object.clone())));
        let mut paths = Vec::new();
        collect_differences(&before, &after, &mut Vec::new(), &mut paths);
        let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
        let managers = entries
            .filter(|entry| paths.iter().any(|path| owns(&entry["fieldsV1"], path)))
            .filter_map(|entry| entry["manager"].as_str().filter(|manager| *manager != own_manager));
        Self { managers: managers.map(String::from).collect(), paths, ..Self::default() }
    }

    pub fn names_fields(&self) -> bool {
        !self.paths.is_empty()
    }

    /// The first fields as JSON Pointers, the form that an ignore rule takes.
    pub fn pointers(&self) -> Vec<String> {
        let step = |step: &String| match step.strip_prefix('.') {
            Some(key) => format!("/{}", jsonptr::Token::new(key).encoded()),
            None => format!("/{}", step.trim_matches(['[', ']'])),
        };
        self.paths.iter().take(FIELDS_SHOWN).map(|path| path.iter().map(step).collect()).collect()
    }
}

fn collect_differences(before: &Value, after: &Value, path: &mut Vec<String>, found: &mut Vec<Vec<String>>) {
    if before == after {
        return;
    }
    let steps: Vec<(String, &Value, &Value)> = match (before, after) {
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).enumerate().map(|(index, (a, b))| (format!("[{index}]"), a, b)).collect()
        }
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let keys: BTreeSet<_> =
                [before, after].into_iter().filter_map(Value::as_object).flat_map(|o| o.keys()).collect();
            keys.into_iter().map(|key| (format!(".{key}"), &before[key], &after[key])).collect()
        }
        _ => Vec::new(),
    };
    if steps.is_empty() {
        found.push(path.clone());
    }
    for (step, before, after) in steps {
        path.push(step);
        collect_differences(before, after, path, found);
        path.pop();
    }
}

/// Field sets name list items by key rather than by index, so any item of the list counts.
fn owns(fields: &Value, path: &[String]) -> bool {
    let Some(children) = fields.as_object() else { return false };
    match path.split_first() {
        None => true,
        Some(_) if children.is_empty() => true,
        Some((step, rest)) => match step.strip_prefix('.') {
            Some(key) => owns(&fields[format!("f:{key}")], rest),
            None => children.iter().any(|(key, item)| key != "." && owns(item, rest)),
        },
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.names_fields() {
            return f.write_str(if self.was_deleted { "it was deleted" } else { "it was edited" });
        }
        let fields = self.paths.iter().map(|path| path.concat().trim_start_matches('.').to_owned());
        write!(f, "drift in {}", abridged(fields, FIELDS_SHOWN, ", "))?;
        if !self.managers.is_empty() {
            write!(f, ", set by {}", Vec::from_iter(self.managers.iter().map(String::as_str)).join(", "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;

    #[test]
    fn names_fields_and_their_manager_but_no_value() {
        let image = json!({"f:spec": {"f:containers": {"k:{\"name\":\"c\"}": {"f:image": {}}}}});
        let live = json!({
            "metadata": {"labels": {"extra": "x"}, "managedFields": [
                {"manager": "us", "fieldsV1": image},
                {"manager": "kubectl-set", "fieldsV1": image},
                {"manager": "bystander", "fieldsV1": {"f:spec": {"f:nodeName": {}}}},
            ]},
            "spec": {"containers": [{"name": "c", "image": "edited"}], "nodeName": "n"},
        });
        let repaired =
            json!({"metadata": {}, "spec": {"containers": [{"name": "c", "image": "git"}], "nodeName": "n"}});
        assert_eq!(
            Drift::between(&Kind::namespaced::<Pod>(), &live, &repaired, "us").to_string(),
            "drift in metadata.labels.extra, spec.containers[0].image, set by kubectl-set"
        );
    }
}
