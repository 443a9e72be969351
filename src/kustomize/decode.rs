//! Settings from YAML, with the habits of Go's JSON decoder: keys ignore case, and null is the zero value.

use serde::de::value::{Error as SerdeError, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Visitor};
use serde_json::Value;

use super::error::{Result, invalid};
use crate::manifest::yaml;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Unknown keys fail, and so does a number or boolean in place of a string.
    Strict,
    /// Unknown keys fail.
    KnownKeys,
    Lenient,
}

pub fn decode<T: DeserializeOwned>(value: &Value, mode: Mode) -> Result<T> {
    T::deserialize(Decoder { value, mode, path: None }).map_err(|error| invalid(error.to_string()))
}

#[derive(Clone, Copy)]
struct Decoder<'a> {
    value: &'a Value,
    mode: Mode,
    path: Option<(&'a Decoder<'a>, Step<'a>)>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl Decoder<'_> {
    fn path(&self) -> String {
        match self.path {
            None => String::new(),
            Some((parent, Step::Index(index))) => format!("{}[{index}]", parent.path()),
            Some((parent, Step::Key(key))) if parent.path.is_none() => key.into(),
            Some((parent, Step::Key(key))) => format!("{}.{key}", parent.path()),
        }
    }

    fn error(&self, problem: &str) -> SerdeError {
        SerdeError::custom(if self.path.is_some() {
            format!("{}: {problem}", self.path())
        } else {
            problem.into()
        })
    }

    fn expected(&self, wanted: &str) -> SerdeError {
        let found = match self.value {
            Value::Null => "null",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
        };
        self.error(&format!("expected {wanted}, found {found}"))
    }

    fn entries(&self) -> Result<Vec<(&str, &Value)>, SerdeError> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(fields) => Ok(fields.iter().map(|(key, value)| (key.as_str(), value)).collect()),
            _ => Err(self.expected("a map")),
        }
    }
}

impl<'de> de::Deserializer<'de> for Decoder<'_> {
    type Error = SerdeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_unit()
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_bool(self.value.as_bool().ok_or_else(|| self.expected("true or false"))?)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_i64(self.value.as_i64().ok_or_else(|| self.expected("a whole number"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        match self.value {
            Value::String(text) => visitor.visit_str(text),
            Value::Null => visitor.visit_str(""),
            Value::Bool(_) | Value::Number(_) if self.mode == Mode::Strict => {
                Err(self.expected("a string in quotes"))
            }
            Value::Number(number) if number.is_f64() => {
                visitor.visit_string(yaml::format_float(number.as_f64().unwrap_or_default() as f32))
            }
            Value::Bool(_) | Value::Number(_) => visitor.visit_string(self.value.to_string()),
            _ => Err(self.expected("a string")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list"))?;
        visitor.visit_seq(Items { parent: &self, items: items.iter().enumerate() })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_map(Entries { parent: &self, entries: self.entries()? })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, SerdeError> {
        let mut entries: Vec<(&str, &Value)> = Vec::new();
        for (key, value) in self.entries()? {
            match fields.iter().find(|field| field.eq_ignore_ascii_case(key)) {
                Some(field) => {
                    entries.retain(|(name, _)| name != field);
                    entries.extend((!value.is_null()).then_some((*field, value)));
                }
                None if self.mode == Mode::Lenient => {}
                None => return Err(self.error(&format!("unknown key `{key}`"))),
            }
        }
        visitor.visit_map(Entries { parent: &self, entries })
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct enum identifier ignored_any
    }
}

struct Items<'a> {
    parent: &'a Decoder<'a>,
    items: std::iter::Enumerate<std::slice::Iter<'a, Value>>,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = SerdeError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, SerdeError> {
        let Some((index, value)) = self.items.next() else { return Ok(None) };
        seed.deserialize(Decoder {
            value,
            mode: self.parent.mode,
            path: Some((self.parent, Step::Index(index))),
        })
        .map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.items.len())
    }
}

struct Entries<'a> {
    parent: &'a Decoder<'a>,
    entries: Vec<(&'a str, &'a Value)>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = SerdeError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, SerdeError> {
        self.entries.last().map(|(key, _)| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, SerdeError> {
        let (key, value) = self.entries.pop().ok_or_else(|| self.parent.expected("a key"))?;
        seed.deserialize(Decoder { value, mode: self.parent.mode, path: Some((self.parent, Step::Key(key))) })
    }
}
