//! The statuses that Config Sync's own controller was seen to write.

use lockstep::manifest::yaml::{self, Dialect};

use super::*;
use crate::kustomization::rig::{NS, deployment};
use crate::support::shared_path;

const KCC: &str = "pubsub.cnrm.cloud.google.com";

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn in_default(list: &Value) -> Vec<Value> {
    items(list).map(|item| with(item.clone(), json!({"namespace": NS}))).collect()
}

async fn create_member(rig: &Rig, described: &Value) {
    let name = described["name"].as_str().unwrap();
    let base = match described["kind"].as_str().unwrap() {
        "ConfigMap" => object("v1", "ConfigMap", name, json!({})),
        "Deployment" => deployment(name),
        "Widget" => object("example.com/v1", "Widget", name, json!({})),
        kind => object(&format!("{KCC}/v1"), kind, name, json!({})),
    };
    let mut annotations = json!({
        OWNER: described["owner"],
        "configmanagement.gke.io/token": described["token"],
        "client.lifecycle.config.k8s.io/mutation": described.get("ignore").map(|_| "ignore"),
    });
    annotations.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let member = with(base, json!({"metadata": {"annotations": annotations}}));
    match described.get("status") {
        None => rig.cluster.apply(member).await,
        Some(status) if described["kind"] == "Deployment" => {
            rig.patch_status(&rig.cluster.apply(member).await, status.clone()).await
        }
        Some(status) => rig.cluster.apply(with(member, json!({"status": status}))).await,
    };
}

async fn create_group(rig: &Rig, name: &str, case: &Value) -> Value {
    for member in items(&case["objects"]) {
        create_member(rig, member).await;
    }
    let resources = in_default(&case["resources"]);
    let spec = json!({"resources": resources, "subgroups": in_default(&case["subgroups"])});
    let mut group = with(with_applier(group(name, &[])), json!({"spec": spec}));
    if case.get("inventoryId").is_some() {
        group["metadata"]["labels"].as_object_mut().unwrap().remove("cli-utils.sigs.k8s.io/inventory-id");
    }
    if let Some(annotations) = case.get("annotations") {
        group["metadata"]["annotations"] = annotations.clone();
    }
    rig.cluster.apply(group.clone()).await;
    if case["handshake"] != false {
        let before = items(&case["before"]).map(|entry| {
            let unlisted = json!({"group": "", "kind": "ConfigMap", "namespace": NS});
            let member = resources.iter().find(|member| member["name"] == entry["name"]).unwrap_or(&unlisted);
            with(with(member.clone(), entry.clone()), json!({"status": "Unknown"}))
        });
        let (entries, conditions) =
            (Some(Vec::from_iter(before)).filter(|all| !all.is_empty()), &case["conditionsBefore"]);
        let status = json!({"observedGeneration": 1, "resourceStatuses": entries, "conditions": conditions});
        rig.patch_status(&group, status).await;
    }
    group
}

/// Leaves out what the observations do.
fn abridged(status: &Value) -> Value {
    match status {
        Value::Array(items) => items.iter().map(abridged).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, value)| *key != "lastTransitionTime" && *value != NS);
            kept.map(|(key, value)| (key.clone(), abridged(value))).collect()
        }
        scalar => scalar.clone(),
    }
}

#[tokio::test]
async fn each_observed_case_gets_the_status_that_config_sync_wrote() {
    let Some(path) = shared_path("contracts/resource-group-observed.yaml") else { return };
    let text = std::fs::read(path).unwrap();
    let mut cases = yaml::to_values(&text, Dialect::Yaml11, Default::default()).unwrap().remove(0);
    // Unlike Config Sync, Lockstep reads the annotations of an object that kstatus cannot judge.
    let unjudged = cases["unknown"]["observed"]["resourceStatuses"][0].as_object_mut().unwrap();
    unjudged.remove("conditions").unwrap();
    unjudged.insert("sourceHash".into(), "abc".into());

    let rig = Rig::start_with(&[BOTH_CONTROLLERS], false).await;
    install(&rig, &crd("example.com", "Widget")).await;
    install(&rig, &crd(KCC, "Topic")).await;
    let mut groups = Vec::new();
    for (name, case) in cases.as_object().unwrap() {
        groups.push((create_group(&rig, name, case).await, &case["observed"]));
    }
    assert_eq!(groups.len(), 12);
    for (group, want) in groups {
        settle(&rig, &group).await;
        rig.live_when(&group, |live| abridged(&live["status"]) == *want).await;
    }
}
