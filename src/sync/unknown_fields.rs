//! Flux drops the fields of a built-in kind that its own types lack. Here the server decides which
//! those are, since it may be newer than any table: they are the ones that it refuses by name.

use serde_json::Value;

use crate::cluster::Error;

const REFUSAL: &str = "failed to create typed patch object (";
const UNDECLARED: &str = ": field not declared in schema";

/// Removes the fields that the refusal of an apply names, and returns their paths.
pub fn remove_refused(object: &mut Value, error: &Error) -> Vec<String> {
    let message = error.status().and_then(|status| status.message.strip_prefix(REFUSAL));
    let Some((_, causes)) = message.and_then(|message| message.split_once("): ")) else { return Vec::new() };
    let paths = causes.lines().filter_map(|line| line.trim_start().strip_suffix(UNDECLARED));
    paths.filter(|path| remove(object, path)).map(|path| path.trim_start_matches('.').into()).collect()
}

/// The path is as the server prints it: `.spec.containers[name="a"].key`, with dots in keys unescaped.
/// The items of a list have one type, so a field that one may not have goes from all.
fn remove(value: &mut Value, path: &str) -> bool {
    let removed_below = match (value, path.strip_prefix('.')) {
        (Value::Object(fields), Some(path)) => {
            if fields.remove(path).is_some() {
                return true;
            }
            let below = fields.iter_mut().filter_map(|(key, it)| Some(remove(it, path.strip_prefix(key)?)));
            below.collect()
        }
        (Value::Array(items), None) => match path.strip_prefix('[').and_then(|path| path.split_once(']')) {
            Some((_, rest)) => items.iter_mut().map(|item| remove(item, rest)).collect(),
            None => Vec::new(),
        },
        _ => Vec::new(),
    };
    removed_below.contains(&true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_fields_that_the_server_does_not_declare_are_removed() {
        let message = format!(
            "{REFUSAL}n/a; /v1, Kind=Pod): errors:\n  .spec.containers[name=\"a\"].typo{UNDECLARED}\n  \
             .spec.a.b{UNDECLARED}\n  .spec.priority: expected numeric (int or float), got string"
        );
        let error = Error::Refused(kube::core::Status::failure(&message, "").boxed());
        let containers = json!([{"name": "a", "typo": 1}, {"name": "b", "typo": 2}]);
        let mut pod = json!({"spec": {"containers": containers, "a.b": 1, "priority": "x", "typo": 3}});
        assert_eq!(remove_refused(&mut pod, &error), ["spec.containers[name=\"a\"].typo", "spec.a.b"]);
        let containers = json!([{"name": "a"}, {"name": "b"}]);
        assert_eq!(pod, json!({"spec": {"containers": containers, "priority": "x", "typo": 3}}));
        assert!(remove_refused(&mut pod, &error).is_empty());
    }
}
