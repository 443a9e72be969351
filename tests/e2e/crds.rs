use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use lockstep::manifest::yaml::{self, Dialect, Limits};
use serde_json::Value;

use crate::support::{LOCKSTEP, repository_path, shared_path};

fn files_in(folder: &Path) -> Vec<String> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.is_file());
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
    let fields = match schema {
        Value::Object(fields) => fields,
        Value::Array(words) if words.iter().all(Value::is_string) => {
            return BTreeSet::from_iter(words.iter().filter_map(Value::as_str)).into_iter().collect();
        }
        _ => return schema.as_f64().map_or_else(|| schema.clone(), Value::from),
    };
    let is_prose = |key: &str, value: &Value| {
        key == "x-kubernetes-validations"
            || (key == "anyOf" && fields.contains_key("x-kubernetes-int-or-string"))
            || (key == "description" && value.is_string())
    };
    fields
        .iter()
        .filter(|(key, value)| !is_prose(key, value))
        .map(|(k, v)| (k.clone(), structure(v)))
        .collect()
}

fn definitions_of(domain: &str) -> impl Iterator<Item = Value> {
    let all = lockstep::api::crds::all().into_iter();
    all.filter(move |definition| definition["spec"]["group"].as_str().unwrap().ends_with(domain))
}

fn read_definition(path: &Path) -> Value {
    yaml::to_values(&std::fs::read(path).unwrap(), Dialect::Resource, Limits::default())
        .unwrap()
        .pop()
        .unwrap()
}

#[test]
fn schemas_are_those_of_flux() {
    let Some(folder) = shared_path("upstream-crds/flux") else { return };
    for ours in definitions_of("fluxcd.io") {
        let (group, plural) =
            (ours["spec"]["group"].as_str().unwrap(), ours["spec"]["names"]["plural"].as_str().unwrap());
        let theirs = read_definition(&folder.join(format!("{group}_{plural}.yaml")));
        for part in ["spec", "status"] {
            let path = format!("/spec/versions/0/schema/openAPIV3Schema/properties/{part}");
            assert_eq!(structure(ours.pointer(&path).unwrap()), structure(theirs.pointer(&path).unwrap()));
        }
    }
}

#[test]
fn schemas_versions_and_columns_are_those_of_config_sync() {
    let Some(folder) = shared_path("upstream-crds/config-sync") else { return };
    let outline = |definition: &Value| {
        let versions = definition["spec"]["versions"].as_array().unwrap().iter().map(|version| {
            let parts = ["spec", "status"]
                .map(|part| structure(&version["schema"]["openAPIV3Schema"]["properties"][part]));
            (
                parts,
                ["name", "served", "storage", "subresources", "additionalPrinterColumns"]
                    .map(|it| version[it].clone()),
            )
        });
        (definition["metadata"]["name"].clone(), Vec::from_iter(versions))
    };
    let ours = Vec::from_iter(definitions_of("kpt.dev").chain(definitions_of("configsync.gke.io")));
    assert_eq!(ours.len(), 3);
    for ours in ours {
        let file = format!("{}-crd.yaml", ours["spec"]["names"]["singular"].as_str().unwrap());
        assert_eq!(outline(&ours), outline(&read_definition(&folder.join(file))));
    }
}
