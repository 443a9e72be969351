//! Trees to and from JSON values.

use serde_json::Value;

use super::resolve::{self, Resolved};
use super::{Dialect, Error, Map, Node, Scalar, Seq, Tag};

#[derive(Clone, Copy)]
struct Context {
    dialect: Dialect,
    /// Whether strings change as they do when kustomize prints them.
    printed: bool,
    in_flow: bool,
    top: bool,
}

impl Node {
    pub fn to_value(&self, dialect: Dialect) -> Result<Value, Error> {
        convert(self, Context { dialect, printed: false, in_flow: false, top: true })
    }

    /// The value of what [`Node::write_yaml`] prints.
    pub fn to_printed_value(&self) -> Result<Value, Error> {
        convert(self, Context { dialect: Dialect::Resource, printed: true, in_flow: false, top: true })
    }

    /// Strings are quoted only where Go's emitter would quote them.
    pub fn from_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::null(),
            Value::Bool(value) => Self::Scalar(Scalar::new(value.to_string(), Tag::Bool)),
            Value::Number(number) => Self::Scalar(Scalar::plain(match number.as_f64() {
                Some(float) if number.is_f64() => resolve::format_float(float),
                _ => number.to_string(),
            })),
            Value::String(text) => Self::Scalar(string(text)),
            Value::Array(items) => {
                Self::Seq(Seq::new(items.iter().map(Self::from_value).collect(), items.is_empty()))
            }
            Value::Object(fields) => {
                let entries = fields.iter().map(|(key, value)| (string(key), Self::from_value(value)));
                Self::Map(Map::new(entries.collect(), fields.is_empty()))
            }
        }
    }
}

fn string(text: &str) -> Scalar {
    let style = super::style::of(text);
    Scalar { style, ..Scalar::new(text, Tag::Str) }
}

fn convert(node: &Node, context: Context) -> Result<Value, Error> {
    match node {
        Node::Scalar(scalar) => convert_scalar(scalar, context),
        Node::Seq(seq) => {
            let inner = Context { in_flow: context.in_flow || seq.flow, top: false, ..context };
            let mut items = Vec::with_capacity(seq.items().len());
            for (index, item) in seq.items().iter().enumerate() {
                items.push(convert(item, inner).map_err(|error| error.below_index(index))?);
            }
            Ok(Value::Array(items))
        }
        Node::Map(map) => convert_map(map, context),
    }
}

fn convert_map(map: &Map, context: Context) -> Result<Value, Error> {
    let inner = Context { in_flow: context.in_flow || map.flow, top: false, ..context };
    let mut fields = serde_json::Map::new();
    for (key, value) in map.entries() {
        let mut name = resolve::key_to_json(key, context.dialect, inner.in_flow, context.top)?;
        if context.printed {
            name = resolve::reread_as_yaml(name)?;
        }
        let value = convert(value, inner).map_err(|error| error.below_key(&name))?;
        if fields.insert(name.into_owned(), value).is_some() && context.dialect == Dialect::Resource {
            return Err(repeated_key(&key.text));
        }
    }
    Ok(Value::Object(fields))
}

pub(super) fn repeated_key(key: &str) -> Error {
    Error::value(format!("the key `{key}` is repeated"))
}

fn convert_scalar(scalar: &Scalar, context: Context) -> Result<Value, Error> {
    Ok(match resolve::to_json(scalar, context.dialect, context.in_flow)? {
        Resolved::Null => Value::Null,
        Resolved::Bool(value) => value.into(),
        Resolved::Int(value) => serde_json::Number::from_i128(value).into(),
        Resolved::Float(value) => value.into(),
        Resolved::Timestamp(text) => text.into(),
        Resolved::Str(text) if context.printed => resolve::reread_as_yaml(text)?.into(),
        Resolved::Str(text) => text.into(),
    })
}
