use std::path::Path;
use std::process::Command;

use lockstep::manifest::yaml::{self, Dialect, Limits};
use serde_json::Value;

use crate::support::{LOCKSTEP, repository_path, shared_path};

fn files_in(folder: &Path) -> Vec<String> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

#[test]
fn the_crds_folder_is_what_the_binary_prints() {
    let printed = String::from_utf8(Command::new(LOCKSTEP).arg("crds").output().unwrap().stdout).unwrap();
    let stored = files_in(&repository_path("crds")).join("---\n");
    assert!(printed == stored, "crds/ is stale. Refresh it with: cargo run -- crds --output crds");
}

/// Leaves what decides which objects are accepted, but for CEL rules, which are spelt differently.
fn structure(schema: &Value) -> Value {
    let Some(fields) = schema.as_object() else {
        return schema.as_f64().map_or_else(|| schema.clone(), Value::from);
    };
    let is_prose = |key: &str, value: &Value| {
        key == "x-kubernetes-validations" || (key == "description" && value.is_string())
    };
    fields
        .iter()
        .filter(|(key, value)| !is_prose(key, value))
        .map(|(k, v)| (k.clone(), structure(v)))
        .collect()
}

#[test]
fn schemas_are_those_of_flux() {
    let Some(folder) = shared_path("upstream-crds/flux") else { return };
    for ours in lockstep::api::crds::all() {
        let (group, plural) =
            (ours["spec"]["group"].as_str().unwrap(), ours["spec"]["names"]["plural"].as_str().unwrap());
        let text = std::fs::read(folder.join(format!("{group}_{plural}.yaml"))).unwrap();
        let theirs = yaml::to_values(&text, Dialect::Resource, Limits::default()).unwrap().pop().unwrap();
        for part in ["spec", "status"] {
            let path = format!("/spec/versions/0/schema/openAPIV3Schema/properties/{part}");
            assert_eq!(structure(ours.pointer(&path).unwrap()), structure(theirs.pointer(&path).unwrap()));
        }
    }
}
