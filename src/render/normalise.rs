//! Rewrites an object so that applying it owns the right fields.

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::error::Problem;
use super::{builtin_types, secrets};
use crate::manifest::split_api_version;

pub fn normalise(api_version: &str, kind: &str, object: &mut Value) -> Result<(), Problem> {
    let (group, _) = split_api_version(api_version);
    if matches!((group, kind), ("", "Secret" | "ConfigMap")) {
        secrets::refuse_ciphertext(kind, object)?;
    }
    match (group, kind) {
        ("", "Secret") => secrets::fold_string_data(object)?,
        ("", "Service") => default_protocols(object.pointer_mut("/spec/ports")),
        ("", "Pod") => default_container_protocols(object, "/spec/containers"),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") | ("batch", "Job") => {
            default_container_protocols(object, "/spec/template/spec/containers");
        }
        ("batch", "CronJob") => {
            default_container_protocols(object, "/spec/jobTemplate/spec/template/spec/containers");
        }
        // In these three, a placeholder would wipe what another controller fills in.
        ("rbac.authorization.k8s.io", "ClusterRole") if object["aggregationRule"].is_object() => {
            remove(object, "", "rules");
        }
        ("apiregistration.k8s.io", "APIService") => {
            drop_ca_bundle_unless(object, "/spec", |it| !it.is_empty())
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            drop_ca_bundle_unless(object, "/spec/conversion/webhook/clientConfig", holds_certificate);
        }
        _ => {}
    }
    builtin_types::round_trip(api_version, kind, object);
    remove(object, "/metadata", "creationTimestamp");
    if (group, kind) != ("apiextensions.k8s.io", "CustomResourceDefinition") {
        remove(object, "", "status");
    }
    Ok(())
}

fn remove(object: &mut Value, parent: &str, field: &str) {
    if let Some(Value::Object(fields)) = object.pointer_mut(parent) {
        fields.remove(field);
    }
}

fn items(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

fn default_container_protocols(object: &mut Value, containers: &str) {
    items(object.pointer_mut(containers)).for_each(|container| default_protocols(container.get_mut("ports")));
}

/// The protocol is half of the key by which the server merges ports.
fn default_protocols(ports: Option<&mut Value>) {
    for port in items(ports).filter(|port| port.is_object()) {
        if port["protocol"].is_null() || port["protocol"] == "" {
            port["protocol"] = "TCP".into();
        }
    }
}

fn drop_ca_bundle_unless(object: &mut Value, parent: &str, is_usable: fn(&str) -> bool) {
    let unusable = match object.pointer(parent).and_then(|fields| fields.get("caBundle")) {
        Some(Value::String(bundle)) => !is_usable(bundle),
        other => other.is_some_and(Value::is_null),
    };
    if unusable {
        remove(object, parent, "caBundle");
    }
}

fn holds_certificate(bundle: &str) -> bool {
    let pem = secrets::decode_base64(bundle).unwrap_or_default();
    CertificateDer::pem_slice_iter(&pem).flatten().any(|der| RootCertStore::empty().add(der).is_ok())
}
