//! JSON in the file's own key order, indented by tabs.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::kustomize::go_json;
use crate::sops::tree::{Entry, Node, values};

pub fn read(text: &str) -> Result<Vec<Entry>, String> {
    match serde_json::from_str(text) {
        Ok(Node::Map(entries)) => Ok(entries),
        Ok(_) => Err("it is not an object".into()),
        Err(error) => Err(format!("line {} is malformed or nested too deeply", error.line())),
    }
}

pub fn write(document: &[Entry]) -> String {
    let mut out = String::new();
    write_entries(&mut out, document, true, 0);
    out + "\n"
}

fn write_entries(out: &mut String, entries: &[Entry], is_map: bool, depth: usize) {
    out.push(if is_map { '{' } else { '[' });
    let mut separator = "";
    for (key, node) in values(entries) {
        out.extend([separator, "\n", &"\t".repeat(depth + 1)]);
        if is_map {
            out.extend([&go_json(&key.into()), ": "]);
        }
        match node {
            Node::Map(entries) => write_entries(out, entries, true, depth + 1),
            Node::List(entries) => write_entries(out, entries, false, depth + 1),
            Node::Float(float) => out.push_str(&go_json(&(*float).into())),
            scalar => out.push_str(&go_json(&scalar.to_value())),
        }
        separator = ",";
    }
    if !separator.is_empty() {
        out.extend(["\n", &"\t".repeat(depth)]);
    }
    out.push(if is_map { '}' } else { ']' });
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(InOrder)
    }
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Int(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::from(&value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.map(|item| item.map(|node| Entry::new("", node))).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        let fields = std::iter::from_fn(|| fields.next_entry().transpose());
        let entries = fields.map(|field| field.map(|(key, node)| Entry::Value { key, node }));
        entries.collect::<Result<_, _>>().map(Node::Map)
    }
}
