//! Objects that refer to each other, since their names come from one short list.

use serde_json::{Value, json};

use super::dice::Dice;

pub const NAMES: [&str; 4] = ["web", "settings", "db", "default"];
pub const NAMESPACES: [&str; 3] = ["default", "one", "two"];
pub const IMAGES: [&str; 4] = ["nginx", "example.com/app", "localhost:5000/app", "app"];

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub const KINDS: [(&str, &str); 18] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "Job"),
    ("batch/v1", "CronJob"),
    ("v1", "Pod"),
    ("v1", "Service"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "ServiceAccount"),
    ("v1", "Namespace"),
    (RBAC, "Role"),
    (RBAC, "RoleBinding"),
    (RBAC, "ClusterRoleBinding"),
    ("networking.k8s.io/v1", "Ingress"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
    ("example.com/v1", "Widget"),
];

pub fn object(dice: &mut Dice, (api_version, kind): (&str, &str), name: &str) -> Value {
    let mut object = body(dice, kind);
    let mut metadata = metadata(dice);
    metadata["name"] = name.into();
    metadata["namespace"] = dice.pick(&NAMESPACES).into();
    metadata["finalizers"] = dice.several(2, |dice| dice.pick(&["a", "b", "c"]).into());
    object["metadata"] = dice.thin(metadata, &["namespace", "namespace", "finalizers", "finalizers"]);
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object
}

fn metadata(dice: &mut Dice) -> Value {
    let metadata = json!({"labels": scalars(dice), "annotations": scalars(dice)});
    dice.thin(metadata, &["labels", "annotations"])
}

fn scalars(dice: &mut Dice) -> Value {
    if dice.one_in(10) { dice.pick(&[json!({}), json!("null"), json!("")]) } else { dice.pairs(Dice::scalar) }
}

fn name(dice: &mut Dice) -> Value {
    dice.pick(&NAMES).into()
}

fn body(dice: &mut Dice, kind: &str) -> Value {
    match kind {
        "Deployment" | "StatefulSet" | "DaemonSet" | "Job" => json!({"spec": workload(dice)}),
        "CronJob" => json!({"spec": {"schedule": "'* * * * *'", "jobTemplate": {"spec": workload(dice)}}}),
        "Pod" => json!({"spec": pod(dice)}),
        "Service" => {
            json!({"spec": {"selector": scalars(dice), "ports": dice.several(3, |dice| port(dice, "port"))}})
        }
        "ConfigMap" | "Secret" => json!({"data": scalars(dice)}),
        "ServiceAccount" => {
            json!({"imagePullSecrets": [{"name": name(dice)}], "secrets": [{"name": name(dice)}]})
        }
        "Role" => json!({"rules": [{"resources": ["secrets"], "resourceNames": dice.several(2, name)}]}),
        "RoleBinding" | "ClusterRoleBinding" => json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": dice.pick(&["Role", "ClusterRole"]), "name": name(dice)},
            "subjects": dice.several(3, |dice| reference(dice, "ServiceAccount")),
        }),
        "Ingress" => {
            json!({"spec": {"tls": [{"secretName": name(dice)}], "defaultBackend": {"service": {"name": name(dice)}}}})
        }
        "HorizontalPodAutoscaler" => {
            json!({"spec": {"scaleTargetRef": {"kind": "Deployment", "name": name(dice)}}})
        }
        "ValidatingWebhookConfiguration" => {
            json!({"webhooks": dice.several(2, |dice| json!({"name": name(dice), "clientConfig": {"service": reference(dice, "Service")}}))})
        }
        "Widget" => {
            json!({"spec": {"secret": name(dice), "labels": scalars(dice), "containers": dice.several(2, container)}})
        }
        _ => json!({}),
    }
}

fn reference(dice: &mut Dice, kind: &str) -> Value {
    let reference = json!({"kind": kind, "name": name(dice), "namespace": dice.pick(&NAMESPACES)});
    dice.thin(reference, &["namespace"])
}

fn workload(dice: &mut Dice) -> Value {
    let spec = json!({
        "replicas": dice.pick(&["1", "3", "\"2\""]),
        "selector": {"matchLabels": scalars(dice)},
        "serviceName": name(dice),
        "template": {"metadata": metadata(dice), "spec": pod(dice)},
    });
    dice.thin(spec, &["replicas", "selector", "serviceName"])
}

fn pod(dice: &mut Dice) -> Value {
    let volume = |dice: &mut Dice| match dice.one_in(2) {
        true => json!({"name": name(dice), "configMap": {"name": name(dice)}}),
        false => json!({"name": name(dice), "secret": {"secretName": name(dice)}}),
    };
    let spec = json!({
        "containers": dice.several(2, container),
        "initContainers": [container(dice)],
        "serviceAccountName": name(dice),
        "volumes": dice.several(3, volume),
        "tolerations": [{"key": dice.scalar()}],
    });
    dice.thin(spec, &["initContainers", "initContainers", "serviceAccountName", "volumes", "tolerations"])
}

fn container(dice: &mut Dice) -> Value {
    let variable = |dice: &mut Dice| match (dice.pick(&["A", "B", "C", "AB"]), dice.one_in(3)) {
        (key, true) => {
            json!({"name": key, "valueFrom": {"secretKeyRef": {"name": name(dice), "key": "app"}}})
        }
        (key, false) => json!({"name": key, "value": dice.scalar()}),
    };
    let container = json!({
        "name": dice.pick(&["app", "proxy", "log"]),
        "image": format!("{}{}", dice.pick(&IMAGES), dice.pick(&["", ":1.0", ":v2@sha256:abc", "@sha256:abc"])),
        "args": dice.several(3, |dice| dice.pick(&["--a", "$(VAR)", "--b=$(OTHER)", "'1'", "yes"]).into()),
        "env": dice.several(3, variable),
        "envFrom": [{"configMapRef": {"name": name(dice)}}],
        "ports": dice.several(3, |dice| port(dice, "containerPort")),
    });
    dice.thin(container, &["args", "env", "envFrom", "ports"])
}

fn port(dice: &mut Dice, key: &str) -> Value {
    let port =
        json!({key: dice.pick(&[53, 80, 443]), "protocol": dice.pick(&["TCP", "UDP"]), "name": name(dice)});
    dice.thin(port, &["protocol", "name"])
}
