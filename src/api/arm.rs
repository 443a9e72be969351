//! The kinds that stand for Azure resources: Azure Service Operator's `ResourceGroup`, which is no
//! relation of kpt's, and our own `ArmResource`.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Time;
use super::common::is_false;
use super::readiness::Readiness;

pub const FINALIZER: &str = "serviceoperator.azure.com/finalizer";
/// Names the namespace of the operator that manages the object.
pub const OPERATOR_NAMESPACE: &str = "serviceoperator.azure.com/operator-namespace";
/// For people and other tools. Anyone can edit it, so it is never read.
pub const RESOURCE_ID: &str = "serviceoperator.azure.com/resource-id";
pub const RECONCILE_POLICY: &str = "serviceoperator.azure.com/reconcile-policy";
/// Names a Secret in the object's namespace.
pub const CREDENTIAL_FROM: &str = "serviceoperator.azure.com/credential-from";
/// The Secret that holds a namespace's credential.
pub const NAMESPACE_CREDENTIAL: &str = "aso-credential";

pub const NO_OPERATOR_SPEC: &str = "Lockstep does not support spec.operatorSpec";

/// The group as it should be in Azure.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "resources.azure.com",
    version = "v1api20200601",
    kind = "ResourceGroup",
    namespaced,
    status = "ResourceGroupStatus",
    doc = "An Azure resource group. Deleting it deletes everything in the group."
)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroupSpec {
    /// The name in Azure. Defaults to the object's own, and cannot change once the group is managed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 90))]
    pub azure_name: Option<String>,
    pub location: String,
    /// The id of the resource that manages this group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<BTreeMap<String, String>>,
    /// Not supported. It is in the schema so that it is refused, not dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub operator_spec: Option<Map<String, Value>>,
}

/// The group as Azure last showed it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceGroupStatus {
    #[serde(flatten)]
    pub tracking: Tracking,
    #[serde(flatten)]
    pub live: LiveGroup,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LiveGroup {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub properties: Option<GroupProperties>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupProperties {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioning_state: Option<String>,
}

/// The resource as it should be in Azure. Paths are JSON Pointers.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "arm.lockstep.dev",
    version = "v1alpha1",
    kind = "ArmResource",
    namespaced,
    status = "ArmResourceStatus",
    doc = "An Azure resource of any type, in Azure Resource Manager's own JSON."
)]
#[serde(rename_all = "camelCase")]
pub struct ArmResourceSpec {
    /// Such as `Microsoft.Network/virtualNetworks/subnets`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Of the type, such as `2020-11-01`.
    pub api_version: String,
    pub owner: Owner,
    /// The last segment of the id. Defaults to the object's own name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub azure_name: Option<String>,
    /// Sent as written, with the inputs and the preserved paths filled in.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub body: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Output>,
    /// Paths that keep their live value when the body omits them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preserve: Vec<String>,
    /// Allows taking over a resource that exists already. It is overwritten, and deleted with the object.
    #[serde(default, skip_serializing_if = "is_false")]
    pub adopt: bool,
}

/// What the resource is in: an object in this namespace, or an id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<ArmKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arm_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ArmKind {
    #[default]
    ResourceGroup,
    ArmResource,
}

/// A string for the body, from exactly one source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    /// Where in the body it goes.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<KeyReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<KeyReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
}

/// A value that Azure gives, copied to exactly one destination.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    /// Where it is in the resource, or in the answer to the action.
    pub path: String,
    /// A POST that only reads, such as `listKeys`. Its answer may go only to a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<KeyReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<KeyReference>,
}

/// A key of a Secret or a ConfigMap in this namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyReference {
    pub name: String,
    pub key: String,
}

/// The id of another object in this namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    pub name: String,
    pub kind: ArmKind,
}

/// How the resource is doing. It holds nothing else of what Azure answers, which may be secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArmResourceStatus {
    #[serde(flatten)]
    pub tracking: Tracking,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioning_state: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tracking {
    #[serde(flatten)]
    pub readiness: Readiness,
    /// The id of the resource, once it has been seen to exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The one id that this object writes to and deletes. It is stored before the first write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
    /// When a write was sent whose answer is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unanswered_since: Option<Time>,
    /// The verb of that write. Absent means PUT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unanswered_verb: Option<Verb>,
}

/// Work that Azure has accepted and not finished. No other request is sent until it ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub verb: Verb,
    pub polling: Polling,
    pub url: String,
    /// The generation that was sent.
    pub generation: i64,
    /// A hash of the versions of all that went into the request. Empty if they are not known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_poll_time: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verb {
    Put,
    Delete,
}

/// Whether the URL came from a header, and from which, or is the resource's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Polling {
    AsyncOperation,
    Location,
    Resource,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
