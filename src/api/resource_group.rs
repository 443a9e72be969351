//! The `ResourceGroup` kind of kpt and Config Sync.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::manifest::ObjectId;

/// The members of the group. Their applier writes this, and prunes by it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kpt.dev",
    version = "v1alpha1",
    kind = "ResourceGroup",
    namespaced,
    status = "ResourceGroupStatus",
    doc = "Lists objects that were applied together, and reports the status of each."
)]
pub struct ResourceGroupSpec {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<MemberReference>,
    /// Other ResourceGroups. A failed one does not stall this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subgroups: Vec<SubgroupReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub descriptor: Option<Descriptor>,
}

/// An object at any version. The core group and a cluster-scoped object's namespace are empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct MemberReference {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl MemberReference {
    pub fn id(&self) -> ObjectId {
        ObjectId::new(&self.group, &self.kind, &self.namespace, &self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SubgroupReference {
    pub namespace: String,
    pub name: String,
}

impl SubgroupReference {
    pub fn as_member(&self) -> MemberReference {
        let Self { namespace, name } = self.clone();
        MemberReference { group: "kpt.dev".into(), kind: "ResourceGroup".into(), namespace, name }
    }
}

/// Describes the group to people. No controller reads it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Descriptor {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Link {
    pub description: String,
    pub url: String,
}

/// How the members are doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroupStatus {
    /// The generation that the entries belong to.
    #[serde(default)]
    pub observed_generation: i64,
    /// `Reconciling`, `Stalled`, and then any others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// An entry for each item of `spec.resources`, in its order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_statuses: Vec<MemberStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subgroup_statuses: Vec<SubgroupStatus>,
}

// The words stay text, because the schema allows any and an applier's must survive our writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    #[serde(flatten)]
    pub member: MemberReference,
    /// `Current`, `InProgress`, `Failed`, `Terminating`, `NotFound` or `Unknown`.
    pub status: String,
    /// The start of the commit that the object was applied from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source_hash: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// What the applier means to do: `Apply` or `Delete`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub strategy: String,
    /// How the applier's request went: `Pending`, `Succeeded`, `Skipped` or `Failed`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub actuation: String,
    /// Whether the request has had its effect: the words of `actuation`, or `Timeout`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reconcile: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SubgroupStatus {
    #[serde(flatten)]
    pub subgroup: SubgroupReference,
    pub status: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// One aspect of a group's or a member's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "GroupCondition")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the status, reason or message last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

impl Condition {
    pub fn new(kind: &str, status: &str, reason: &str, message: &str) -> Self {
        let [kind, status, reason, message] = [kind, status, reason, message].map(String::from);
        Self { kind, status, reason, message, last_transition_time: None }
    }
}
