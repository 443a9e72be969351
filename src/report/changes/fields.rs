//! The fields in which two forms of an object differ. Of a secret value, only that it changed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use crate::api::names::{OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL};
use crate::cluster::{Kind, comparable_fields};
use crate::manifest::ObjectId;
use crate::redact::{MASK, Secrets};

/// It holds a copy of the whole object, as it was at some time.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// After this, the comparison of two long texts or lists settles for a coarser result.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FieldChange {
    pub path: String,
    /// Absent if the field is added. Of a text of several lines, only those that differ.
    pub before: Option<String>,
    pub after: Option<String>,
}

/// What is known of the origin of an object's values.
#[derive(Clone, Copy)]
pub struct Secrecy<'a> {
    pub secrets: &'a Secrets,
    /// The old form may hold decrypted or substituted values that `secrets` lacks.
    pub has_unknown_secrets: bool,
}

struct Comparison<'a> {
    secrecy: Secrecy<'a>,
    is_secret: bool,
    found: Vec<FieldChange>,
}

impl FieldChange {
    /// Compares what counts as drift.
    pub fn between(id: &ObjectId, before: Value, after: Value, secrecy: Secrecy<'_>) -> Vec<Self> {
        let version =
            crate::manifest::split_api_version(after["apiVersion"].as_str().unwrap_or_default()).1.into();
        let (group, name) = (id.group.clone(), id.kind.clone());
        let kind = Kind { group, version, name, plural: String::new(), namespaced: true, watchable: true };
        let [before, after] = [before, after].map(|object| Value::Object(comparable_fields(&kind, object)));
        let mut comparison = Comparison { secrecy, is_secret: id.is("", "Secret"), found: Vec::new() };
        comparison.values("", &before, &after);
        comparison.found
    }
}

impl Comparison<'_> {
    fn values(&mut self, path: &str, before: &Value, after: &Value) {
        let has_parts = |value: &Value| {
            value.as_object().is_some_and(|it| !it.is_empty())
                || value.as_array().is_some_and(|it| !it.is_empty())
        };
        match (before, after) {
            _ if before == after => {}
            _ if !has_parts(before) && !has_parts(after) => self.leaves(path, before, after),
            (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
                let maps = [before, after].into_iter().filter_map(Value::as_object);
                for key in BTreeSet::from_iter(maps.flat_map(|map| map.keys())) {
                    let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                    self.values(&path, &before[key], &after[key]);
                }
            }
            (Value::Array(_) | Value::Null, Value::Array(_) | Value::Null) => {
                self.lists(path, crate::report::items(before), crate::report::items(after));
            }
            // A value that changes its shape may be secret on one side only, and nothing links the two.
            _ => {
                let hidden = |value: &Value| self.holds_secret(&value.to_string());
                if hidden(before) || hidden(after) {
                    return self.add(path, Some(MASK.into()), Some(MASK.into()));
                }
                self.values(path, before, &Value::Null);
                self.values(path, &Value::Null, after);
            }
        }
    }

    /// Items are matched by name if they have one, and else by content.
    fn lists(&mut self, path: &str, before: &[Value], after: &[Value]) {
        let identity = |item: &Value| item.get("name").unwrap_or(item).to_string();
        let [old, new] = [before, after].map(|list| Vec::from_iter(list.iter().map(identity)));
        for operation in
            capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + PATIENCE))
        {
            let (_, old, new) = operation.as_tag_tuple();
            for offset in 0..old.len().max(new.len()) {
                let [was, is] = [&before[old.clone()], &after[new.clone()]]
                    .map(|it| it.get(offset).unwrap_or(&Value::Null));
                let index = offset + if is.is_null() { old.start } else { new.start };
                let name = is["name"].as_str().filter(|_| was.is_null() || was["name"] == is["name"]);
                self.values(
                    &format!("{path}[{}]", name.map_or_else(|| index.to_string(), String::from)),
                    was,
                    is,
                );
            }
        }
    }

    fn leaves(&mut self, path: &str, before: &Value, after: &Value) {
        let is_retyped = before.is_string() != after.is_string() && !before.is_null() && !after.is_null();
        let text = |value: &Value| match value {
            Value::Null => None,
            Value::String(text) if !is_retyped && !text.is_empty() => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let (old, new) = (text(before), text(after));
        let label = path.strip_prefix("metadata.labels.");
        let names_owner = matches!(label, Some(OWNER_NAME_LABEL | OWNER_NAMESPACE_LABEL));
        let is_hidden = path.contains(LAST_APPLIED)
            || (self.is_secret && (path.starts_with("data") || path.starts_with("stringData")))
            || [&old, &new].into_iter().flatten().any(|text| self.holds_secret(text));
        match (old, new) {
            (old, new) if is_hidden => self.add(path, old.map(|_| MASK.into()), new.map(|_| MASK.into())),
            (Some(old), Some(new)) if old.contains('\n') || new.contains('\n') => {
                self.lines(path, &old, &new)
            }
            // The new one tells what the old one was.
            (old, new) if before.is_boolean() && after.is_boolean() => self.add(path, old, new),
            (Some(old), Some(new)) if is_retagged(path, &old, &new) => self.add(path, Some(old), Some(new)),
            (old, new) if names_owner => self.add(path, old, new),
            (old, new) => self.add_public(path, old, new),
        }
    }

    fn lines(&mut self, path: &str, before: &str, after: &str) {
        let [old, new] = [before, after].map(|text| Vec::from_iter(text.split('\n')));
        for operation in
            capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + PATIENCE))
        {
            let (tag, removed, added) = operation.as_tag_tuple();
            let joined = |lines: &[&str]| (!lines.is_empty()).then(|| lines.join("\n"));
            if tag != DiffTag::Equal {
                self.add_public(
                    &format!("{path}, line {}", added.start + 1),
                    joined(&old[removed]),
                    joined(&new[added]),
                );
            }
        }
    }

    /// The new value is public. The old one may have been decrypted from a file that is gone.
    fn add_public(&mut self, path: &str, before: Option<String>, after: Option<String>) {
        let before = before.map(|old| if self.secrecy.has_unknown_secrets { MASK.into() } else { old });
        self.add(path, before, after);
    }

    fn add(&mut self, path: &str, before: Option<String>, after: Option<String>) {
        self.found.push(FieldChange { path: self.secrecy.secrets.mask(path), before, after });
    }

    fn holds_secret(&self, text: &str) -> bool {
        self.secrecy.secrets.mask(text) != text
    }
}

/// Whether a container has only another tag or digest of its image, which the registry lists for anyone who may pull.
fn is_retagged(path: &str, old: &str, new: &str) -> bool {
    let [old, new] = [old, new].map(|image| {
        let name_start = image.rfind('/').unwrap_or(0);
        image[name_start..].find([':', '@']).map_or(image, |length| &image[..name_start + length])
    });
    let list = path.strip_suffix("].image").and_then(|item| item.rsplit_once('['));
    old == new
        && list.is_some_and(|(list, _)| list.ends_with(".containers") || list.ends_with(".initContainers"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compare(kind: &str, before: Value, after: Value, has_unknown_secrets: bool) -> Vec<String> {
        let mut secrets = Secrets::default();
        secrets.add(&json!("hunter2"));
        let (id, secrecy) =
            (ObjectId::new("", kind, "a", "b"), Secrecy { secrets: &secrets, has_unknown_secrets });
        let show = |it: FieldChange| {
            format!("{}: {} -> {}", it.path, it.before.unwrap_or_default(), it.after.unwrap_or_default())
        };
        FieldChange::between(&id, before, after, secrecy).into_iter().map(show).collect()
    }

    #[test]
    fn an_inserted_item_or_line_moves_no_other() {
        let before = json!({"env": [{"name": "A", "value": "1"}], "args": ["x", "y"], "text": "a\nb\n"});
        let after = json!({"env": [{"name": "B"}, {"name": "A", "value": 1}], "args": ["w", "x", "y"], "text": "a\nc\nb\n"});
        assert_eq!(
            compare("Pod", before, after, false),
            ["args[0]:  -> w", "env[B].name:  -> B", r#"env[A].value: "1" -> 1"#, "text, line 2:  -> c"]
        );
    }

    #[test]
    fn a_secret_on_either_side_hides_both_in_whatever_field_it_lands() {
        let before = json!({"a": "old", "b": "db://u:hunter2@h", "c": "x\nold\n", "d": {"e": "old"}});
        let after = json!({"a": "hunter2", "b": "new", "c": "x\nhunter2\n", "d": "hunter2", "hunter2": 1});
        let hidden = ["a: *** -> ***", "b: *** -> ***", "c: *** -> ***", "d: *** -> ***", "***:  -> 1"];
        assert_eq!(compare("ConfigMap", before, after, false), hidden);
    }

    #[test]
    fn a_secret_and_the_copy_that_kubectl_left_show_only_that_they_changed() {
        let before = json!({"metadata": {"annotations": {LAST_APPLIED: "{plain}"}}, "data": {"k": "b2xk", "gone": "eA=="}});
        let changes = compare("Secret", before, json!({"data": {"k": "bmV3"}}), false);
        let copy = format!("metadata.annotations.{LAST_APPLIED}: *** -> ");
        assert_eq!(changes, ["data.gone: *** -> ", "data.k: *** -> ***", &copy]);
    }

    #[test]
    fn where_files_are_decrypted_no_old_text_or_number_shows() {
        let before =
            json!({"on": true, "password": "s3cret", "pin": 4711, "removed": "s3cret", "url": "db:5433"});
        let after = json!({"on": false, "password": "none", "pin": 0, "url": "db:5432"});
        assert_eq!(
            compare("Widget", before, after, true),
            [
                "on: true -> false",
                "password: *** -> none",
                "pin: *** -> 0",
                "removed: *** -> ",
                "url: *** -> db:5432"
            ]
        );
    }

    #[test]
    fn where_files_are_decrypted_an_old_image_shows_only_beside_another_tag_of_it() {
        let pod = |image| json!({"spec": {"containers": [{"name": "a", "image": image}]}});
        for (old, shown) in
            [("hub:5000/web:1", "hub:5000/web:1"), ("hub:4711/web:1", MASK), ("secret:1", MASK)]
        {
            let change = format!("spec.containers[a].image: {shown} -> hub:5000/web:2");
            assert_eq!(compare("Pod", pod(old), pod("hub:5000/web:2"), true), [change]);
        }
    }
}
