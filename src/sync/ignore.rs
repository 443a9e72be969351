//! Fields that are left as they are in the cluster, once their object exists.

use regex::Regex;
use serde_json::Value;

use crate::api::kustomization::{IgnoreRule, Selector};
use crate::kustomize::{LabelSelector, go_regex};
use crate::manifest::split_api_version;

/// The keys and indexes of a JSON Pointer.
type Path = Vec<String>;

#[derive(Debug, Default)]
pub struct IgnoreRules(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    /// For the group, version, kind, namespace and name.
    patterns: Vec<Option<Regex>>,
    /// For the labels and the annotations.
    selectors: Vec<LabelSelector>,
    paths: Vec<Path>,
}

#[derive(Debug, thiserror::Error)]
#[error("spec.ignore[{0}]: {1}")]
pub struct InvalidRule(usize, String);

impl IgnoreRules {
    pub fn new(rules: &[IgnoreRule]) -> Result<Self, InvalidRule> {
        let parsed =
            rules.iter().enumerate().map(|(at, it)| Rule::new(it).map_err(|why| InvalidRule(at, why)));
        parsed.collect::<Result<_, _>>().map(Self)
    }

    /// The ignored paths at which `live` is not as `wanted`, by the rules that select the latter.
    pub(super) fn differences<'a>(&'a self, wanted: &Value, live: &'a Value) -> Differences<'a> {
        let paths = self.0.iter().filter(|rule| rule.selects(wanted)).flat_map(|rule| &rule.paths);
        let mut paths = Vec::from_iter(paths.filter(|path| find(wanted, path) != find(live, path)));
        // Removing an item of a list must not move those that are still to be looked at.
        paths.sort_by_key(|path| std::cmp::Reverse(path.last().and_then(|step| step.parse::<usize>().ok())));
        Differences { paths, live }
    }
}

impl Rule {
    fn new(IgnoreRule { paths, target }: &IgnoreRule) -> Result<Self, String> {
        let Selector { group, version, kind, name, namespace, label_selector, annotation_selector } =
            target.clone().unwrap_or_default();
        let patterns = [group, version, kind, namespace, name].into_iter().map(|text| {
            text.filter(|text| !text.is_empty()).map(|text| go_regex(&text, "^(?:", ")$")).transpose()
        });
        let selectors = [label_selector, annotation_selector].map(Option::unwrap_or_default);
        let selectors = selectors.iter().map(|text| LabelSelector::parse(text));
        // Flux takes a `~` that escapes nothing as it is, which `jsonptr` refuses.
        let path = |pointer: &String| {
            let steps = pointer.strip_prefix('/').ok_or(format!("path {pointer:?} must start with `/`"))?;
            Ok(steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect())
        };
        Ok(Self {
            patterns: patterns.collect::<Result<_, _>>().map_err(|error| error.to_string())?,
            selectors: selectors.collect::<Result<_, _>>().map_err(|error| error.to_string())?,
            paths: paths.iter().map(path).collect::<Result<_, String>>()?,
        })
    }

    fn selects(&self, object: &Value) -> bool {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (group, version) = split_api_version(text("/apiVersion"));
        let id = [group, version, text("/kind"), text("/metadata/namespace"), text("/metadata/name")];
        let maps = ["labels", "annotations"].map(|map| &object["metadata"][map]);
        self.patterns
            .iter()
            .zip(id)
            .all(|(pattern, part)| pattern.as_ref().is_none_or(|it| it.is_match(part)))
            && self.selectors.iter().zip(maps).all(|(it, map)| it.matches_by(|key| map[key].as_str()))
    }
}

pub(super) struct Differences<'a> {
    paths: Vec<&'a Path>,
    live: &'a Value,
}

impl Differences<'_> {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Makes an object agree with the live one at these paths.
    pub fn hide_in(&self, object: &mut Value) {
        self.paths.iter().for_each(|path| copy(self.live, object, path));
    }

    /// Changes an object so that applying it leaves these paths alone. Leaving one out would delete it,
    /// unless another applier owns it.
    pub fn spare_in(&self, desired: &mut Value, own_manager: &str) {
        let entries = self.live["metadata"]["managedFields"].as_array().into_iter().flatten();
        let appliers = entries.filter(|entry| {
            entry["operation"] == "Apply" && entry["manager"] != own_manager && entry["subresource"].is_null()
        });
        for path in &self.paths {
            let is_theirs = appliers.clone().any(|entry| owns(&entry["fieldsV1"], self.live, path));
            copy(if is_theirs { &Value::Null } else { self.live }, desired, path);
        }
    }
}

fn child<'a>(value: &'a Value, step: &str) -> Option<&'a Value> {
    value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?))
}

fn find<'a>(value: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, step| child(value, step))
}

/// Gives `to` the value that `from` has at `path`, or none if that has none.
fn copy(from: &Value, to: &mut Value, path: &[String]) {
    let Some((step, rest)) = path.split_first() else { return to.clone_from(from) };
    let (source, is_set) = (child(from, step), find(from, path).is_some());
    let below = source.unwrap_or(&Value::Null);
    match (to, step.parse::<usize>()) {
        (Value::Object(fields), _) => {
            if is_set && (rest.is_empty() || below.is_object()) {
                fields.entry(step).or_insert_with(|| Value::Object(Default::default()));
            }
            let Some(field) = fields.get_mut(step) else { return };
            let was_empty = is_empty_map(field);
            copy(below, field, rest);
            if source.is_none() && (rest.is_empty() || (is_empty_map(field) && !was_empty)) {
                fields.remove(step);
            }
        }
        (Value::Array(items), Ok(index)) if rest.is_empty() && index < items.len() && !is_set => {
            items.remove(index);
        }
        (Value::Array(items), Ok(index)) if rest.is_empty() && index == items.len() => {
            items.extend(source.cloned());
        }
        (Value::Array(items), Ok(index)) => {
            items.get_mut(index).into_iter().for_each(|it| copy(below, it, rest))
        }
        _ => {}
    }
}

fn is_empty_map(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| fields.is_empty())
}

/// Whether it owns all of the value, as opposed to some keys of it. A field set names an item of a list by the values of its keys.
fn owns(fields: &Value, live: &Value, path: &[String]) -> bool {
    let Some((step, rest)) = path.split_first() else { return is_empty_map(fields) };
    let (Some(fields), Some(below)) = (fields.as_object(), child(live, step)) else { return false };
    let names_it = |name: &str| match name.split_once(':') {
        Some(("f", key)) => key == step,
        Some(("k", keys)) => serde_json::from_str::<serde_json::Map<_, _>>(keys)
            .is_ok_and(|keys| keys.iter().all(|(key, value)| below[key] == *value)),
        _ => false,
    };
    fields.iter().any(|(name, fields)| names_it(name) && owns(fields, below, rest))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rules(rule: Value) -> Result<IgnoreRules, InvalidRule> {
        IgnoreRules::new(&[serde_json::from_value(rule).unwrap()])
    }

    #[test]
    fn what_is_sent_leaves_each_ignored_path_as_it_is() {
        let desired =
            json!({"data": {"a/b": "git"}, "list": [{"name": "x", "v": 1}, {"name": "y"}, {"name": "z"}]});
        let applier = json!({"manager": "other", "operation": "Apply", "fieldsV1": {"f:list": {r#"k:{"name":"x"}"#: {"f:v": {}}}}});
        let live = json!({
            "metadata": {"managedFields": [applier]},
            "data": {"a/b": "live"}, "dropped": {"key": "live"}, "list": [{"name": "x", "v": 2}],
        });
        for (paths, pointer, want) in [
            (json!(["/data/a~1b"]), "/data", json!({"a/b": "live"})),
            (json!(["/dropped/key"]), "/dropped", json!({"key": "live"})),
            (json!(["/list/0/v"]), "/list/0", json!({"name": "x"})),
            (json!(["/list/0"]), "/list/0", json!({"name": "x", "v": 2})),
            (json!(["/list/1", "/list/2"]), "/list", json!([{"name": "x", "v": 1}])),
            (json!(["/absent/key"]), "", desired.clone()),
        ] {
            let mut sent = desired.clone();
            rules(json!({"paths": paths})).unwrap().differences(&desired, &live).spare_in(&mut sent, "us");
            assert_eq!(sent.pointer(pointer), Some(&want), "{paths}");
        }
    }

    #[test]
    fn a_map_that_held_only_an_ignored_key_is_no_difference() {
        let (mut wanted, live) = (json!({"data": {"a": "1"}}), json!({}));
        rules(json!({"paths": ["/data/a"]}))
            .unwrap()
            .differences(&wanted.clone(), &live)
            .hide_in(&mut wanted);
        assert_eq!(wanted, live);
    }

    #[test]
    fn a_target_matches_whole_names_and_labels() {
        let object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "labels": {"a": "1"}}});
        for (target, want) in [
            (json!({"group": "apps", "version": "v1", "kind": "Deploy.*|Job", "labelSelector": "a=1"}), true),
            (json!({"name": "we"}), false),
            (json!({"namespace": "other"}), false),
            (json!({"annotationSelector": "a=1"}), false),
        ] {
            let rules = rules(json!({"paths": ["/kind"], "target": target})).unwrap();
            assert_eq!(!rules.differences(&object, &json!({})).is_empty(), want, "{target}");
        }
        assert!(rules(json!({"paths": ["spec"]})).is_err());
        assert!(rules(json!({"paths": [], "target": {"name": "("}})).is_err());
    }
}
