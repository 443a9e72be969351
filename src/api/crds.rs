//! The CustomResourceDefinitions, generated from our types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::arm;
use super::git_repository::GitRepository;
use super::kustomization::Kustomization;
use super::oci_repository::OciRepository;
use super::resource_group::ResourceGroup;
use super::rsync::{RepoSync, RootSync};

/// The fields of an RSync that Config Sync writes as null.
const NULLABLE_IN_RSYNCS: [&str; 6] =
    ["override", "secretRef", "caCertSecretRef", "lastUpdate", "lastUpdateTime", "lastTransitionTime"];

/// In the order of their names.
pub fn all() -> Vec<Value> {
    vec![
        flux_definition::<GitRepository>(vec![column("URL", "string", ".spec.url")]),
        flux_definition::<Kustomization>(vec![]),
        flux_definition::<OciRepository>(vec![column("URL", "string", ".spec.url")]),
        rsync_definition::<RepoSync>(),
        resource_group_definition(),
        rsync_definition::<RootSync>(),
    ]
}

/// Not among [`all`]: the second has the name of Azure Service Operator's, and must not replace it.
pub fn of_arm() -> Vec<Value> {
    let mut group = arm_definition::<arm::ResourceGroup>();
    group["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["x-kubernetes-validations"] =
        json!([{"rule": "!has(self.operatorSpec)", "message": arm::NO_OPERATOR_SPEC}]);
    vec![arm_definition::<arm::ArmResource>(), group]
}

fn arm_definition<K: CustomResourceExt>() -> Value {
    let columns =
        [("Ready", "status"), ("Severity", "severity"), ("Reason", "reason"), ("Message", "message")].map(
            |(name, field)| {
                column(name, "string", &format!(r#".status.conditions[?(@.type=="Ready")].{field}"#))
            },
        );
    let mut definition = definition::<K>(columns.into(), &[]);
    // Pruning the CRD would delete every object, and then its resource in Azure.
    definition["metadata"]["annotations"] = json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"});
    let schema = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["required"] = json!(["spec"]);
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    definition
}

fn flux_definition<K: CustomResourceExt>(mut columns: Vec<Value>) -> Value {
    let ready = r#".status.conditions[?(@.type=="Ready")]"#;
    columns.extend([
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Ready", "string", &format!("{ready}.status")),
        column("Status", "string", &format!("{ready}.message")),
    ]);
    let mut definition = definition::<K>(columns, &[]);
    // How the flux CLI finds the CRDs to check and to uninstall.
    definition["metadata"]["labels"] = json!({"app.kubernetes.io/part-of": "flux"});
    // Until a controller has seen the object, kstatus must not take it for current.
    let schema = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    definition
}

fn resource_group_definition() -> Value {
    let columns = vec![
        column("Reconciling", "string", ".status.conditions[0].status"),
        column("Stalled", "string", ".status.conditions[1].status"),
        column("Age", "date", ".metadata.creationTimestamp"),
    ];
    definition::<ResourceGroup>(columns, &[])
}

/// The older version has the same schema, so the server converts by itself.
fn rsync_definition<K: CustomResourceExt>() -> Value {
    let columns = ["Rendering", "Source", "Sync"].into_iter().flat_map(|stage| {
        let path = format!(".status.{}", stage.to_lowercase());
        [
            column(&format!("{stage}Commit"), "string", &format!("{path}.commit")),
            column(&format!("{stage}ErrorCount"), "integer", &format!("{path}.errorSummary.totalCount")),
        ]
    });
    let mut definition = definition::<K>(columns.collect(), &NULLABLE_IN_RSYNCS);
    let stored = definition["spec"]["versions"][0].take();
    let mut older = stored.clone();
    (older["name"], older["storage"]) = ("v1alpha1".into(), false.into());
    definition["spec"]["versions"] = json!([older, stored]);
    definition
}

fn definition<K: CustomResourceExt>(columns: Vec<Value>, nullable: &[&str]) -> Value {
    let mut definition = json!(K::crd());
    let version = &mut definition["spec"]["versions"][0];
    version["additionalPrinterColumns"] = columns.into();
    let schema = &mut version["schema"]["openAPIV3Schema"];
    forbid_nulls(schema, nullable);
    if let Some(root) = schema.as_object_mut() {
        root.retain(|key, _| key != "required" && key != "title");
    }
    definition
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

/// Optional fields are absent, never null, but for those with these names.
fn forbid_nulls(schema: &mut Value, except: &[&str]) {
    match schema {
        Value::Object(fields) => {
            fields.remove("nullable");
            if let Some(Value::Array(choices)) = fields.get_mut("enum") {
                choices.retain(|choice| !choice.is_null());
            }
            for (name, field) in fields {
                forbid_nulls(field, except);
                if except.contains(&name.as_str()) {
                    field["nullable"] = true.into();
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| forbid_nulls(item, except)),
        _ => {}
    }
}
