//! Reads the CRDs that the user supplies.

use std::path::PathBuf;
use std::{fs, io};

use serde_json::Value;

use super::repository::files::documents;
use super::{Error, items};

/// From these files, and from the YAML and JSON files at any depth of these folders. Lists are opened.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Value>, Error> {
    let mut definitions = Vec::new();
    for top in paths {
        let (known, mut pending) = (definitions.len(), vec![top.clone()]);
        while let Some(path) = pending.pop() {
            let mut read = || -> io::Result<()> {
                if path.is_dir() && (path == *top || !path.is_symlink()) {
                    return fs::read_dir(&path)?
                        .try_for_each(|entry| entry.map(|it| pending.push(it.path())));
                }
                if path == *top
                    || path.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|end| it == *end))
                {
                    let documents = documents(&fs::read(&path)?).map_err(io::Error::other)?;
                    let objects = documents.iter().flat_map(|it| items(&it["items"]).iter().chain([it]));
                    definitions
                        .extend(objects.filter(|it| it["kind"] == "CustomResourceDefinition").map(creatable));
                }
                Ok(())
            };
            read().map_err(Error::file(&path))?;
        }
        if definitions.len() == known {
            return Err(Error::file(top)(io::Error::other("it holds no CustomResourceDefinition")));
        }
    }
    Ok(definitions)
}

/// Without what a cluster has added to it, as in the output of `kubectl get`.
fn creatable(definition: &Value) -> Value {
    let metadata = &definition["metadata"];
    let metadata = serde_json::json!({"name": metadata["name"], "annotations": metadata["annotations"]});
    serde_json::json!({"apiVersion": definition["apiVersion"], "kind": definition["kind"], "metadata": metadata, "spec": definition["spec"]})
}
