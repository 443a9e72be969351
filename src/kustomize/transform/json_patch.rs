//! JSON patches, with the liberties that kustomize's library takes with RFC 6902.

use serde_json::Value;

use crate::kustomize::budget::Budget;
use crate::kustomize::error::{Error, Locate, Result, invalid};
use crate::manifest::yaml::{Dialect, Node};

pub struct JsonPatch(Vec<Value>);

impl JsonPatch {
    pub fn new(operations: Value) -> Result<Self> {
        match operations {
            Value::Null => Ok(Self(Vec::new())),
            Value::Array(list) if list.iter().all(|item| item.is_object() || item.is_null()) => {
                Ok(Self(list))
            }
            _ => Err(invalid("expected a list of JSON patch operations")),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The whole object passes through JSON, so it loses its styles and its numbers become floats.
    pub fn apply(&self, node: &mut Node, budget: &Budget) -> Result<()> {
        let mut document = node.to_value(Dialect::Resource)?;
        for (index, operation) in self.0.iter().enumerate() {
            let text = |key: &str| operation[key].as_str().unwrap_or("?");
            apply(operation, &mut document, budget)
                .at(|| format!("operation {index} ({} {})", text("op"), text("path")))?;
        }
        if !document.is_object() {
            return Err(invalid("the patched object is not a map"));
        }
        numbers_to_floats(&mut document);
        *node = Node::from_value(&document);
        Ok(())
    }
}

fn numbers_to_floats(value: &mut Value) {
    match value {
        Value::Number(number) => *value = number.as_f64().into(),
        Value::Array(items) => items.iter_mut().for_each(numbers_to_floats),
        Value::Object(fields) => fields.values_mut().for_each(numbers_to_floats),
        _ => {}
    }
}

fn apply(operation: &Value, document: &mut Value, budget: &Budget) -> Result<()> {
    let text = |key: &str| operation[key].as_str().ok_or_else(|| invalid(format!("`{key}` is missing")));
    let (op, path) = (text("op")?, text("path")?);
    let value = match op {
        "add" | "replace" => operation["value"].clone(),
        "copy" => Place::find(document, text("from")?)?.get()?.clone(),
        "move" => Place::find(document, text("from")?)?.remove()?,
        "remove" => return Place::find(document, path)?.remove().map(drop),
        "test" if path.is_empty() => return test(document, operation),
        "test" => return test(Place::find(document, path)?.get()?, operation),
        _ => return Err(invalid("unknown operation")),
    };
    budget.add_node(&Node::from_value(&value), path.matches('/').count())?;
    if op == "replace" && path.is_empty() {
        *document = value;
        return Ok(());
    }
    Place::find(document, path)?.put(value, op == "replace")
}

fn test(found: &Value, operation: &Value) -> Result<()> {
    if *found == operation["value"] { Ok(()) } else { Err(invalid("the value is not the expected one")) }
}

/// A key or index within a map or list that exists.
struct Place<'a> {
    parent: &'a mut Value,
    key: String,
}

impl<'a> Place<'a> {
    fn find(document: &'a mut Value, path: &str) -> Result<Self> {
        let missing = || invalid(format!("the parent of {path} does not exist"));
        let mut keys = path.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"));
        let mut place =
            Self { parent: document, key: keys.next().ok_or_else(|| invalid("the path has no `/`"))? };
        for key in keys {
            let child = match place.parent {
                Value::Array(items) => {
                    index(&place.key, items.len()).ok().and_then(|index| items.get_mut(index))
                }
                other => other.get_mut(&place.key),
            };
            place = Self {
                parent: child.filter(|child| child.is_object() || child.is_array()).ok_or_else(missing)?,
                key,
            };
        }
        Ok(place)
    }

    /// A missing key reads as null.
    fn get(self) -> Result<&'a Value> {
        Ok(match &*self.parent {
            Value::Array(items) => &items[index(&self.key, items.len())?],
            other => &other[&self.key],
        })
    }

    fn remove(self) -> Result<Value> {
        match self.parent {
            Value::Array(items) => Ok(items.remove(index(&self.key, items.len())?)),
            other => other
                .as_object_mut()
                .and_then(|fields| fields.remove(&self.key))
                .ok_or_else(|| no_such(&self.key)),
        }
    }

    /// Replacing a key that is missing adds it.
    fn put(self, value: Value, replaces: bool) -> Result<()> {
        match self.parent {
            Value::Array(items) if replaces => {
                let index = index(&self.key, items.len())?;
                items[index] = value;
            }
            Value::Array(items) if self.key == "-" => items.push(value),
            Value::Array(items) => items.insert(index(&self.key, items.len() + 1)?, value),
            Value::Object(fields) => _ = fields.insert(self.key, value),
            _ => return Err(no_such(&self.key)),
        }
        Ok(())
    }
}

/// A negative index counts from the end.
fn index(key: &str, length: usize) -> Result<usize> {
    let index = key.parse::<isize>().ok();
    let index =
        index.and_then(|index| usize::try_from(index).ok().or_else(|| length.checked_add_signed(index)));
    index.filter(|&index| index < length).ok_or_else(|| no_such(key))
}

fn no_such(key: &str) -> Error {
    invalid(format!("there is no `{key}`"))
}
