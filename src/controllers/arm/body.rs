//! Paths in ARM's JSON, whose field names ARM reads without regard to case. No I/O.

use jsonptr::{Pointer, PointerBuf};
use serde_json::Value;

/// `path` with each step spelt as `document` has it.
fn respell(document: &Value, path: &Pointer) -> PointerBuf {
    let (mut spelt, mut here) = (PointerBuf::new(), Some(document));
    for step in path.tokens() {
        let step = step.decoded();
        let fields = here.and_then(Value::as_object).filter(|fields| !fields.contains_key(&*step));
        let other = fields.and_then(|fields| fields.keys().find(|field| field.eq_ignore_ascii_case(&step)));
        spelt.push_back(other.map_or(&*step, String::as_str));
        here = document.pointer(spelt.as_str());
    }
    spelt
}

/// A null counts as absent.
pub fn find<'a>(document: &'a Value, path: &Pointer) -> Option<&'a Value> {
    document.pointer(respell(document, path).as_str()).filter(|value| !value.is_null())
}

/// Makes the objects on the way. The error does not quote `value`.
pub fn set(body: &mut Value, path: &Pointer, value: Value) -> Result<(), String> {
    let assigned = respell(body, path).assign(body, value);
    assigned
        .map(drop)
        .map_err(|_| format!("spec.body has no place for {path}: a list on the way lacks that index"))
}

/// Copies from `live` what `body` omits at these paths.
pub fn preserve(body: &mut Value, live: &Value, paths: &[PointerBuf]) -> Result<(), String> {
    // A shorter path first, or a longer one would make it look given.
    let mut omitted = Vec::from_iter(paths.iter().filter(|path| find(body, path).is_none()));
    omitted.sort_by_key(|path| path.count());
    let mut kept = omitted.into_iter().filter_map(|path| Some((path, find(live, path)?)));
    kept.try_for_each(|(path, value)| set(body, path, value.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_omitted_or_null_list_is_kept_and_a_given_one_wins_in_any_spelling() {
        let (live, path) =
            (json!({"properties": {"subnets": [1]}}), [PointerBuf::parse("/properties/subnets").unwrap()]);
        for (mut body, want) in [
            (json!({}), json!({"properties": {"subnets": [1]}})),
            (json!({"properties": {"subnets": null}}), json!({"properties": {"subnets": [1]}})),
            (json!({"Properties": {"a": 2}}), json!({"Properties": {"a": 2, "subnets": [1]}})),
            (json!({"properties": {"Subnets": []}}), json!({"properties": {"Subnets": []}})),
        ] {
            preserve(&mut body, &live, &path).unwrap();
            assert_eq!(body, want);
        }
    }

    #[test]
    fn an_index_past_the_end_is_an_error_that_keeps_the_value_to_itself() {
        let fault = set(&mut json!({"a": []}), Pointer::from_static("/a/3"), "hunter2".into()).unwrap_err();
        assert!(fault.contains("/a/3") && !fault.contains("hunter2"), "{fault}");
    }
}
