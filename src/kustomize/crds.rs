//! Field specs from the OpenAPI definitions that `crds` names.

use serde_json::Value;

use super::budget::Budget;
use super::config::{Config, References, Section};
use super::error::{Result, invalid};
use super::fields::Field;
use super::id::Gvk;

const MARKS: [(&str, Section); 3] = [
    ("x-kubernetes-annotation", Section::CommonAnnotations),
    ("x-kubernetes-label-selector", Section::CommonLabels),
    ("x-kubernetes-identity", Section::NamePrefix),
];

pub fn config(definitions: &Value, budget: &Budget) -> Result<Config> {
    let is_definition = |value: &Value| value.is_object() || value.is_null();
    if !is_definition(definitions) || !entries(definitions).all(|(_, value)| is_definition(value)) {
        return Err(invalid("expected OpenAPI definitions by type name"));
    }
    let mut config = Config::default();
    for (name, _) in entries(definitions) {
        if ["apiVersion", "kind", "metadata"]
            .iter()
            .all(|key| properties(definitions, name).get(key).is_some())
        {
            let gvk = Gvk::new("", "", name.rsplit('.').next().unwrap_or_default());
            Walk { definitions, budget, gvk, config: &mut config }.add_type(name, "", 1)?;
        }
    }
    Ok(config)
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn properties<'a>(definitions: &'a Value, name: &str) -> &'a Value {
    let schema = entries(&definitions[name]).find(|(key, _)| key.eq_ignore_ascii_case("schema"));
    schema.map_or(&Value::Null, |(_, schema)| &schema["properties"])
}

struct Walk<'a> {
    definitions: &'a Value,
    budget: &'a Budget,
    gvk: Gvk,
    config: &'a mut Config,
}

impl Walk<'_> {
    fn add_type(&mut self, name: &str, prefix: &str, depth: usize) -> Result<()> {
        self.budget.nest(depth)?;
        for (key, property) in entries(properties(self.definitions, name)) {
            let path = format!("{prefix}{key}");
            self.budget.add(path.len() + size_of::<Field>())?;
            self.add_property(&path, property)?;
            if let Some(inner) = property["$ref"].as_str() {
                self.add_type(inner, &format!("{path}/"), depth + 1)?;
            }
        }
        Ok(())
    }

    fn add_property(&mut self, path: &str, property: &Value) -> Result<()> {
        let field = |path: &str| Field::new(self.gvk.clone(), path.into(), false);
        for (mark, section) in MARKS {
            if property[mark].is_string() {
                self.config.add_field(section, field(path))?;
            }
        }
        let reference = |part| property[format!("x-kubernetes-object-ref-{part}")].as_str();
        if let (Some(version), Some(kind)) = (reference("api-version"), reference("kind")) {
            let referrers = [field(&format!("{path}/{}", reference("name-key").unwrap_or("name")))].into();
            self.config.add_references(&References { target: Gvk::new("", version, kind), referrers })?;
        }
        Ok(())
    }
}
