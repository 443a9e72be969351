//! What every format is read into. It keeps order and comments, since the output's bytes matter.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// In RFC 3339.
    Time(String),
    Text(String),
    /// A string that is not UTF-8.
    Bytes(Vec<u8>),
    Map(Vec<Entry>),
    List(Vec<Entry>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// An inline comment stands before the value whose line it shares.
    Comment { text: String, inline: bool },
    /// In a list, the key is empty.
    Value { key: String, node: Node },
}

impl Entry {
    pub fn new(key: &str, node: Node) -> Self {
        Self::Value { key: key.into(), node }
    }

    pub fn comment(text: &str) -> Self {
        Self::Comment { text: text.into(), inline: false }
    }
}

/// The entries that are not comments.
pub fn values(entries: &[Entry]) -> impl Iterator<Item = (&str, &Node)> {
    entries.iter().filter_map(|entry| match entry {
        Entry::Value { key, node } => Some((key.as_str(), node)),
        Entry::Comment { .. } => None,
    })
}

impl Node {
    pub fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Int(value) => (*value).into(),
            Self::Float(value) => value.to_string().parse::<i64>().map_or((*value).into(), Value::from),
            Self::Time(text) | Self::Text(text) => text.as_str().into(),
            Self::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
            Self::Map(entries) => values(entries).map(|(key, node)| (key, node.to_value())).collect(),
            Self::List(entries) => values(entries).map(|(_, node)| node.to_value()).collect(),
        }
    }
}

impl From<&Value> for Node {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(number) => {
                number.as_i64().map_or_else(|| Self::Float(number.as_f64().unwrap_or_default()), Self::Int)
            }
            Value::String(text) => Self::Text(text.clone()),
            Value::Array(items) => Self::List(items.iter().map(|item| Entry::new("", item.into())).collect()),
            Value::Object(fields) => {
                Self::Map(fields.iter().map(|(key, value)| Entry::new(key, value.into())).collect())
            }
        }
    }
}
