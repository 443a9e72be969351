mod cache;
mod objects;
mod root;

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Error, Rendered, Request, pipeline};
use crate::kustomize::{Limits, ParseCache};
use crate::manifest::{MemoryTree, Object};

type Files<'a> = &'a [(&'a str, &'a str)];

fn tree(files: Files) -> MemoryTree {
    files.iter().copied().collect()
}

/// For Kustomization `team/app`, from the fields of its spec that affect a render.
fn request(mut spec: Value) -> Request {
    spec["interval"] = "1m".into();
    spec["prune"] = true.into();
    spec["sourceRef"] = json!({"kind": "GitRepository", "name": "repository"});
    Request::for_kustomization("team", "app", &serde_json::from_value(spec).unwrap())
}

fn render(files: Files, spec: Value) -> Result<Rendered, Error> {
    let reuse = pipeline::Reuse { parsed_files: &Arc::new(ParseCache::new(0)), earlier: None };
    pipeline::run(&tree(files), &request(spec), Limits::default(), reuse, None)
}

fn values(files: Files, spec: Value) -> Vec<Value> {
    render(files, spec).unwrap().objects.iter().map(Object::to_value).collect()
}

fn failure(files: Files, spec: Value) -> String {
    render(files, spec).unwrap_err().to_string()
}

fn names(rendered: &Rendered) -> Vec<&str> {
    rendered.objects.iter().map(|object| &*object.id.name).collect()
}

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}
