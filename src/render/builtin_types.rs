//! What a round trip through Kubernetes' Go types does to zero values.
//!
//! Flux sends built-in kinds through those types, and that decides which fields it owns. Owning
//! the same ones lets either controller take over without rewriting an object. Unlike the round
//! trip, this keeps fields that the table does not know: the server may be newer than the table.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::{Map, Value};

struct Type {
    dropped_when_zero: Vec<(&'static str, Value)>,
    always_present: Vec<(&'static str, Value)>,
    nested: Vec<(&'static str, &'static str)>,
}

struct Table {
    types: HashMap<&'static str, Type>,
    /// From apiVersion and kind to the name of the type.
    kinds: HashMap<(&'static str, &'static str), &'static str>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table { types: HashMap::new(), kinds: HashMap::new() };
    for row in include_str!("builtin_types.tsv").lines().filter(|row| !row.starts_with('#')) {
        let mut columns = row.split('\t');
        let [name, api_version, dropped, present, nested] =
            [(); 5].map(|()| columns.next().unwrap_or_default());
        let pairs = |column: &'static str| column.split(' ').filter_map(|pair| pair.split_once('='));
        let with_zero =
            |(field, json)| (field, serde_json::from_str(json).expect("the table's zeros are JSON"));
        let fields = Type {
            dropped_when_zero: pairs(dropped).map(with_zero).collect(),
            always_present: pairs(present).map(with_zero).collect(),
            nested: pairs(nested).collect(),
        };
        table.types.insert(name, fields);
        if !api_version.is_empty() {
            table.kinds.insert((api_version, name.rsplit('.').next().unwrap_or(name)), name);
        }
    }
    table
});

/// Whether Flux sends this kind through its Go type.
pub fn is_built_in(api_version: &str, kind: &str) -> bool {
    TABLE.kinds.contains_key(&(api_version, kind))
}

/// Leaves other kinds as they are.
pub fn round_trip(api_version: &str, kind: &str, object: &mut Value) {
    if let Some(name) = TABLE.kinds.get(&(api_version, kind)) {
        conform(object, name);
    }
}

/// A value of the wrong shape is left for the API server to reject.
fn conform(value: &mut Value, shape: &str) {
    if let Some(item_shape) = shape.strip_prefix("[]") {
        value.as_array_mut().into_iter().flatten().for_each(|item| conform(item, item_shape));
    } else if let Some(item_shape) = shape.strip_prefix("{}") {
        value.as_object_mut().into_iter().flatten().for_each(|(_, item)| conform(item, item_shape));
    } else {
        if value.is_null() {
            *value = match shape {
                "string" => "".into(),
                "quantity" => "0".into(),
                _ => Map::new().into(),
            };
        }
        if let Value::Object(fields) = value
            && let Some(known) = TABLE.types.get(shape)
        {
            conform_fields(fields, known);
        }
    }
}

fn conform_fields(fields: &mut Map<String, Value>, known: &Type) {
    let is_dropped = |name: &str, value: &Value| {
        known.dropped_when_zero.iter().any(|(field, zero)| *field == name && zero == value)
    };
    fields.retain(|name, value| !value.is_null() && !is_dropped(name, value));
    for (name, zero) in &known.always_present {
        if !fields.contains_key(*name) {
            fields.insert((*name).into(), zero.clone());
        }
    }
    for (name, shape) in &known.nested {
        if let Some(value) = fields.get_mut(*name).filter(|value| !value.is_null()) {
            conform(value, shape);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::TABLE;

    #[test]
    fn every_nested_shape_is_in_the_table() {
        assert_eq!(TABLE.kinds[&("apps/v1", "Deployment")], "apps.v1.Deployment");
        for (_, shape) in TABLE.types.values().flat_map(|known| &known.nested) {
            let name = shape.trim_start_matches(['[', ']', '{', '}']);
            assert!(matches!(name, "string" | "quantity") || TABLE.types.contains_key(name), "{shape}");
        }
    }
}
