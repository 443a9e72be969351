//! Patches and replacements that mostly fit the object they are aimed at.

use serde_json::{Value, json};

use super::dice::Dice;
use super::objects::{self, NAMESPACES};

pub fn target(dice: &mut Dice, object: &Value) -> Value {
    let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
    match dice.below(8) {
        0 => json!({"kind": kind}),
        1 => json!({"kind": kind, "name": dice.pick(&[".*", "w.*", "web|db", "p-.*", ".*-s"])}),
        2 => {
            json!({"kind": kind, "labelSelector": dice.pick(&["app", "!tier", "app=a", "app!=b", "team in (a, 1),app"])})
        }
        3 => json!({"kind": kind, "annotationSelector": dice.pick(&["app", "tier notin (a)"])}),
        4 => json!({"kind": kind, "namespace": dice.pick(&NAMESPACES)}),
        _ => json!({"kind": kind, "name": name}),
    }
}

/// Another object with the same id, cut down and sprinkled with nulls and directives.
pub fn strategic_patch(dice: &mut Dice, object: &Value) -> String {
    let text = |key: &str| object[key].as_str().unwrap();
    let mut patch = objects::object(dice, (text("apiVersion"), text("kind")), "");
    patch.as_object_mut().unwrap().values_mut().for_each(|value| damage(dice, value, 1));
    patch["metadata"].as_object_mut().unwrap().remove("namespace");
    for key in ["name", "namespace"] {
        if let Some(value) = object["metadata"].get(key) {
            patch["metadata"][key] = value.clone();
        }
    }
    if dice.one_in(25) {
        patch["$patch"] = "delete".into();
    }
    dice.yaml(&patch)
}

fn damage(dice: &mut Dice, value: &mut Value, depth: usize) {
    let directive = dice.one_in(15).then(|| dice.pick(&["delete", "replace", "merge"])).filter(|_| depth > 1);
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| key == "name" || !dice.one_in(8));
            for (key, child) in fields.iter_mut() {
                if key != "name" && dice.one_in(20) {
                    *child = Value::Null;
                }
                damage(dice, child, depth + 1);
            }
            fields.extend(directive.map(|directive| ("$patch".into(), directive.into())));
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| damage(dice, item, depth + 1));
            items.extend(
                directive.filter(|_| items[0].is_object()).map(|directive| json!({"$patch": directive})),
            );
        }
        _ => {}
    }
}

/// The steps to a scalar, or now and then to a map or list above it. The object's id is left alone.
fn path(dice: &mut Dice, object: &Value, by_name: bool) -> Vec<String> {
    let (mut steps, mut value) = (Vec::new(), object);
    loop {
        let is_id = |key: &str| {
            ["kind", "apiVersion"].contains(&key) || (steps == ["metadata"] && key.starts_with("name"))
        };
        let children: Vec<_> = match value {
            Value::Object(fields) => fields
                .iter()
                .filter(|(key, _)| !is_id(key))
                .map(|(key, child)| (key.clone(), child))
                .collect(),
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
            }
            _ => Vec::new(),
        };
        if children.is_empty() || (steps.len() > 1 && dice.one_in(10)) {
            if steps == ["metadata"] {
                steps.extend(["annotations".into(), "added".into()]);
            }
            return steps;
        }
        let (step, child) = dice.pick(&children);
        let name = child["name"].as_str().filter(|_| by_name && value.is_array() && dice.one_in(2));
        steps.push(name.map_or(step, |name| format!("[name={name}]")));
        value = child;
    }
}

pub fn json_patch(dice: &mut Dice, object: &Value) -> String {
    let pointer = |dice: &mut Dice| -> String {
        path(dice, object, false).iter().map(|step| format!("/{}", step.replace('/', "~1"))).collect()
    };
    let operations = dice.several(2, |dice| {
        let path = pointer(dice);
        let (parent, last) = path.rsplit_once('/').unwrap();
        let sibling = format!(
            "{parent}/{}",
            if last.parse::<u8>().is_ok() { dice.pick(&["-", "0", "-1"]) } else { "added" }
        );
        match dice.below(8) {
            0 => json!({"op": "remove", "path": path}),
            1 => json!({"op": dice.pick(&["copy", "move"]), "from": path, "path": sibling}),
            2 => json!({"op": "add", "path": "/extra", "value": dice.pairs(Dice::scalar)}),
            3..6 => json!({"op": "add", "path": sibling, "value": dice.scalar()}),
            _ => json!({"op": "replace", "path": path, "value": dice.scalar()}),
        }
    });
    dice.yaml(&operations)
}

pub fn field_path(dice: &mut Dice, object: &Value) -> String {
    let steps = path(dice, object, true);
    let escape = |step: &String| if step.contains('.') { format!("[{step}]") } else { step.clone() };
    steps.iter().map(escape).collect::<Vec<_>>().join(".")
}

pub fn replacement(dice: &mut Dice, source: &Value, object: &Value) -> Value {
    let field = if dice.one_in(2) { "metadata.name".into() } else { field_path(dice, source) };
    let mut from = json!({"kind": source["kind"], "name": source["metadata"]["name"], "fieldPath": field});
    if dice.one_in(10) {
        from["options"] = json!({"delimiter": "-", "index": 0});
    }
    let paths = dice.several(2, |dice| match dice.below(5) {
        0 => dice
            .pick(&[
                "metadata.labels.app",
                "metadata.annotations.[example.com/Key]",
                "extra.list.[name=a].value",
            ])
            .into(),
        1 => field_path(dice, object).replacen(".0", ".*", 1).into(),
        _ => field_path(dice, object).into(),
    });
    let mut to =
        json!({"select": target(dice, object), "fieldPaths": paths, "options": {"create": !dice.one_in(5)}});
    if dice.one_in(5) {
        to["options"]["delimiter"] = dice.pick(&["/", ":", " "]).into();
        to["options"]["index"] = dice.pick(&[-1, 0, 1, 9]).into();
    }
    if dice.one_in(5) {
        to["reject"] = json!([target(dice, source)]);
    }
    if dice.one_in(8) {
        json!({"sourceValue": dice.text(), "targets": [to]})
    } else {
        json!({"source": from, "targets": [to]})
    }
}
