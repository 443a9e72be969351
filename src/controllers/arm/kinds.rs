//! What differs between the two kinds.

use serde::Deserialize;
use serde_json::Value;

use super::blueprint::{self, Blueprint};
use crate::api::arm::{
    ArmKind, ArmResource, ArmResourceSpec, ArmResourceStatus, LiveGroup, ResourceGroup, ResourceGroupSpec,
    ResourceGroupStatus, Tracking,
};
use crate::api::conditions::Conditions;
use crate::azure;
use crate::cluster::Kind;
use crate::manager::Managed;

pub trait Azure: Managed {
    const KIND: ArmKind;
    /// For metrics, where kpt's kind has the plain name.
    const CONTROLLER: &str;

    fn blueprint(name: &str, spec: &Self::Spec) -> Result<Blueprint, String>;

    /// Known even when the rest of the spec is invalid, so that such an object can be deleted.
    fn arm_version(spec: &Self::Spec) -> &str;

    fn azure_name(spec: &mut Self::Spec) -> &mut Option<String>;

    fn tracking(status: &mut Self::Status) -> &mut Tracking;

    /// Records what a GET showed, which is null if the resource is gone.
    fn observe(status: &mut Self::Status, live: &Value);
}

pub fn served(kind: ArmKind) -> Kind {
    match kind {
        ArmKind::ResourceGroup => Kind::namespaced::<ResourceGroup>(),
        ArmKind::ArmResource => Kind::namespaced::<ArmResource>(),
    }
}

impl Azure for ResourceGroup {
    const KIND: ArmKind = ArmKind::ResourceGroup;
    const CONTROLLER: &str = "azureresourcegroup";

    fn blueprint(name: &str, spec: &ResourceGroupSpec) -> Result<Blueprint, String> {
        blueprint::of_group(name, spec)
    }

    fn arm_version(_: &ResourceGroupSpec) -> &str {
        blueprint::GROUP_API_VERSION
    }

    fn azure_name(spec: &mut ResourceGroupSpec) -> &mut Option<String> {
        &mut spec.azure_name
    }

    fn tracking(status: &mut ResourceGroupStatus) -> &mut Tracking {
        &mut status.tracking
    }

    fn observe(status: &mut ResourceGroupStatus, live: &Value) {
        status.live = LiveGroup::deserialize(live).unwrap_or_default();
    }
}

impl Azure for ArmResource {
    const KIND: ArmKind = ArmKind::ArmResource;
    const CONTROLLER: &str = "armresource";

    fn blueprint(name: &str, spec: &ArmResourceSpec) -> Result<Blueprint, String> {
        blueprint::of_resource(name, spec)
    }

    fn arm_version(spec: &ArmResourceSpec) -> &str {
        &spec.api_version
    }

    fn azure_name(spec: &mut ArmResourceSpec) -> &mut Option<String> {
        &mut spec.azure_name
    }

    fn tracking(status: &mut ArmResourceStatus) -> &mut Tracking {
        &mut status.tracking
    }

    fn observe(status: &mut ArmResourceStatus, live: &Value) {
        status.provisioning_state = azure::provisioning_state(live).map(String::from);
    }
}

// Their conditions have a severity, and the harness for mirrors sets them.
impl Managed for ResourceGroup {
    fn conditions(_: &mut ResourceGroupStatus) -> Option<&mut Conditions> {
        None
    }
}

impl Managed for ArmResource {
    fn conditions(_: &mut ArmResourceStatus) -> Option<&mut Conditions> {
        None
    }
}
