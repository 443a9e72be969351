//! Config Sync's `RootSync` and `RepoSync` kinds, together called RSyncs.

mod overrides;
mod sources;
mod status;

use std::borrow::Cow;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub use overrides::{NamespaceStrategy, Overrides, RoleKind, RoleReference, RootOverrides};
pub use sources::{Access, GitAuth, RegistryAuth};
pub use status::{
    Condition, ErrorResource, ErrorSummary, GitStatus, GroupVersionKind, OciStatus, RSyncStatus,
    RenderingStage, Stage, SyncError,
};

pub const GROUP: &str = "configsync.gke.io";

/// Where the objects come from, and how they are applied.
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "configsync.gke.io",
    version = "v1beta1",
    kind = "RootSync",
    namespaced,
    status = "RSyncStatus",
    doc = "Syncs objects of any scope from a source."
)]
#[serde(rename_all = "camelCase")]
pub struct RootSyncSpec {
    #[serde(flatten)]
    pub common: CommonSpec,
    /// How the source is laid out. Defaults to `hierarchy`.
    #[schemars(pattern(r"^(hierarchy|unstructured|)$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm: Option<sources::RootHelm>,
    #[serde(rename = "override")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overrides: Option<RootOverrides>,
}

/// Where the objects come from, and how they are applied.
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "configsync.gke.io",
    version = "v1beta1",
    kind = "RepoSync",
    namespaced,
    status = "RSyncStatus",
    doc = "Syncs objects of its own namespace from a source."
)]
#[serde(rename_all = "camelCase")]
pub struct RepoSyncSpec {
    #[serde(flatten)]
    pub common: CommonSpec,
    #[schemars(pattern(r"^(unstructured|)$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm: Option<sources::Helm>,
    #[serde(rename = "override")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overrides: Option<Overrides>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommonSpec {
    #[schemars(pattern(r"^(git|oci|helm)$"), extend("default" = "git"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<sources::Git>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oci: Option<sources::Oci>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitoring: Option<Monitoring>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Monitoring {
    /// Whether to export metrics.
    #[schemars(extend("default" = true))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
}

/// An integer whose schema names no format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Integer(pub i64);

impl JsonSchema for Integer {
    fn schema_name() -> Cow<'static, str> {
        "Integer".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer"})
    }
}
