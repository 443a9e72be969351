//! The CustomResourceDefinitions, generated from our types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::git_repository::GitRepository;
use super::kustomization::Kustomization;

pub fn all() -> Vec<Value> {
    let url = json!({"name": "URL", "type": "string", "jsonPath": ".spec.url"});
    vec![flux_definition::<GitRepository>(vec![url]), flux_definition::<Kustomization>(vec![])]
}

fn flux_definition<K: CustomResourceExt>(mut columns: Vec<Value>) -> Value {
    let ready = r#".status.conditions[?(@.type=="Ready")]"#;
    columns.extend([
        json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
        json!({"name": "Ready", "type": "string", "jsonPath": format!("{ready}.status")}),
        json!({"name": "Status", "type": "string", "jsonPath": format!("{ready}.message")}),
    ]);
    let mut definition = json!(K::crd());
    let version = &mut definition["spec"]["versions"][0];
    version["additionalPrinterColumns"] = columns.into();
    let schema = &mut version["schema"]["openAPIV3Schema"];
    forbid_nulls(schema);
    // Until a controller has seen the object, kstatus must not take it for current.
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    if let Some(root) = schema.as_object_mut() {
        root.retain(|key, _| key != "required" && key != "title");
    }
    definition
}

/// Optional fields are absent, never null, as in Flux's schemas.
fn forbid_nulls(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.remove("nullable");
            if let Some(Value::Array(choices)) = fields.get_mut("enum") {
                choices.retain(|choice| !choice.is_null());
            }
            fields.values_mut().for_each(forbid_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(forbid_nulls),
        _ => {}
    }
}
