//! An RSync's `spec.override`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::Integer;

const CONTAINER_NAME: &str =
    "^(reconciler|git-sync|hydration-controller|oci-sync|helm-sync|gcenode-askpass-sidecar|otel-agent)$";

/// Settings that differ from the defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overrides {
    /// The longest wait for objects to be ready, or to be gone. Defaults to `5m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reconcile_timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_server_timeout: Option<String>,
    /// `disabled` leaves the status of the ResourceGroup empty.
    #[schemars(pattern(r"^(enabled|disabled|)$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_mode: Option<String>,
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_sync_depth: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_shell_in_rendering: Option<bool>,
    /// For the containers of Config Sync's reconciler.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ContainerResources>,
    /// For the containers of Config Sync's reconciler.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["containerName"]))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log_levels: Vec<ContainerLogLevel>,
}

/// Settings that differ from the defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RootOverrides {
    #[serde(flatten)]
    pub common: Overrides,
    /// Whether a Namespace that is used but not declared is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_strategy: Option<NamespaceStrategy>,
    /// The roles of the RootSync's ServiceAccount. With none, it has every right.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub role_refs: Vec<RoleReference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NamespaceStrategy {
    Implicit,
    Explicit,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RoleReference {
    pub kind: RoleKind,
    pub name: String,
    /// Where the role is bound. With none, in the whole cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RoleKind {
    Role,
    ClusterRole,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerResources {
    #[schemars(pattern(CONTAINER_NAME))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_request: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_limit: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_request: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<Quantity>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerLogLevel {
    #[schemars(pattern(CONTAINER_NAME))]
    pub container_name: String,
    #[schemars(range(min = -10, max = 10))]
    pub log_level: Integer,
}

/// A number, or text such as `500m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quantity(serde_json::Value);

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let number = r"(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))";
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": format!("^{number}(([KMGTPE]i)|[numkMGTPE]|([eE]{number}))?$"),
        })
    }
}
