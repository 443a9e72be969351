//! Rendered objects own the fields that Flux was seen to own, so a take-over rewrites nothing.

use std::sync::Arc;

use lockstep::kustomize::Limits;
use lockstep::manifest::MemoryTree;
use lockstep::manifest::yaml::{self, Dialect};
use lockstep::render::{Renderer, Request};
use lockstep::sandbox::Audit;
use serde_json::{Value, json};

use crate::support::{Cluster, ControlPlaneOptions, shared_path};

async fn start_cluster() -> Cluster {
    Cluster::start_without_crds(ControlPlaneOptions { audit: Audit::Off, controller_manager: false }).await
}

async fn render(manifest: &Value) -> Value {
    let tree = Arc::new(MemoryTree::from_iter([("a.yaml", manifest.to_string())]));
    let rendered = Renderer::new(Limits::default()).render("key", tree, &Request::default()).await;
    rendered.unwrap().objects[0].to_value()
}

/// `managedFields` in the notation of the observations: `spec(ports([port=80](port)))`.
fn outline(fields: &Value) -> String {
    let entry = |(key, below): (&String, &Value)| {
        let name = match key.split_once(':')? {
            ("k", keys) => format!("[{}]", keys.replace(['{', '}', '"'], "").replace(':', "=")),
            (_, name) => name.to_owned(),
        };
        let below = outline(below);
        Some(if below.is_empty() { name } else { format!("{name}({below})") })
    };
    fields.as_object().unwrap().iter().filter_map(entry).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn built_in_kinds_own_what_they_own_under_flux() {
    let Some(path) = shared_path("contracts/kustomization-observed.yaml") else { return };
    let observed =
        yaml::to_values(&std::fs::read(path).unwrap(), Dialect::Yaml11, Default::default()).unwrap();
    let cluster = start_cluster().await;
    let cases = observed[0]["normalisation"].as_object().unwrap();
    for (name, case) in cases.iter().filter(|(name, _)| *name != "customResource") {
        let mut object = render(&case["input"]).await;
        // One case misspells a field. Only the server can tell that, so rendering keeps it.
        object.get_mut("spec").and_then(Value::as_object_mut).map(|spec| spec.remove("replcas"));
        let live = cluster.apply(object).await;
        assert_eq!(outline(&live["metadata"]["managedFields"][0]["fieldsV1"]), case["owned"], "{name}");
    }
}

/// Flux respells quantities and base64 before it sends them. Rendering leaves that to the server.
#[tokio::test]
async fn another_spelling_of_a_value_rewrites_nothing() {
    let cluster = start_cluster().await;
    let object = |kind: &str, field: &str, value: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "x", "namespace": "default"}, field: value});
    let template = |limits: Value| {
        let container = json!({"name": "c", "image": "c", "resources": {"limits": limits}});
        object("PodTemplate", "template", json!({"spec": {"containers": [container]}}))
    };
    let binary = |text: &str| object("ConfigMap", "binaryData", json!({"a": text}));
    for (canonical, written) in [
        (
            template(json!({"cpu": "500m", "memory": "1Gi"})),
            template(json!({"cpu": 0.5, "memory": "1024Mi"})),
        ),
        (binary("AAECAw=="), binary("AAEC\nAw==\n")),
    ] {
        let before = cluster.apply(render(&canonical).await).await;
        assert_eq!(cluster.apply(render(&written).await).await, before);
    }
}
