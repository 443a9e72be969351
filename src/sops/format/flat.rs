//! What dotenv and INI share: values as text, and metadata under keys like `age__list_0__map_enc`.

use serde_json::Value;

use crate::manifest::yaml::format_float;
use crate::sops::tree::{Entry, Node, values};

/// Real metadata has six levels at most.
const MAX_DEPTH: usize = 8;

pub fn unflatten(entries: &[Entry], prefix: &str) -> Value {
    let mut root = Value::Null;
    for (key, node) in values(entries) {
        let Node::Text(text) = node else { continue };
        let steps = key[prefix.len()..].split("__map_").flat_map(|step| {
            step.split("__list_")
                .enumerate()
                .map(|(at, name)| if at == 0 { name.into() } else { format!("\n{name:0>9}") })
        });
        let place = steps.take(MAX_DEPTH).fold(&mut root, |parent, step: String| {
            if !parent.is_object() {
                *parent = Value::Null;
            }
            &mut parent[step]
        });
        *place = text.replace("\\n", "\n").into();
    }
    with_lists(root)
}

/// List positions were stored as keys that start with a newline and sort in order.
fn with_lists(value: Value) -> Value {
    match value {
        Value::Object(fields) if fields.keys().all(|key| key.starts_with('\n')) => {
            fields.into_values().map(with_lists).collect()
        }
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, with_lists(value))).collect(),
        scalar => scalar,
    }
}

pub fn scalar(key: &str, node: &Node) -> Result<Vec<u8>, String> {
    let text = match node {
        Node::Null => "<nil>".into(),
        Node::Bool(value) => value.to_string(),
        Node::Int(value) => value.to_string(),
        Node::Float(value) => match format_float(*value).to_uppercase() {
            text if text.contains(['.', 'E']) => text,
            whole => whole + ".0",
        },
        Node::Time(text) | Node::Text(text) => text.clone(),
        Node::Bytes(bytes) => return Ok(bytes.clone()),
        Node::Map(_) | Node::List(_) => return Err(format!("{key:?} holds a map or a list")),
    };
    Ok(text.into())
}
