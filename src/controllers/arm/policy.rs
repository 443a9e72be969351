//! What an object allows the controller to do in Azure.

use std::str::FromStr;

use k8s_openapi::api::core::v1::Namespace;

use super::failure::Reason;
use super::reader::Reader;
use crate::api::arm::RECONCILE_POLICY;
use crate::cluster::{Key, Kind};
use crate::manager::mirror::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Manage,
    DetachOnDelete,
    Skip,
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "manage" => Ok(Self::Manage),
            "detach-on-delete" => Ok(Self::DetachOnDelete),
            "skip" => Ok(Self::Skip),
            _ => Err(format!("{text:?} is not manage, detach-on-delete or skip")),
        }
    }
}

/// A misspelt value or an unreadable Namespace is a failure: the default could be the very policy
/// that someone meant to switch off.
pub async fn resolve(own: Option<&str>, reader: &mut Reader<'_>, default: Policy) -> Result<Policy, Failure> {
    let invalid = |place: &str, fault: String| {
        Reason::InvalidReconcilePolicy.because(format!("annotation {RECONCILE_POLICY} of {place}: {fault}"))
    };
    if let Some(own) = own {
        return own.parse().map_err(|fault| invalid("this object", fault));
    }
    let (kind, key) =
        (Kind { namespaced: false, ..Kind::namespaced::<Namespace>() }, Key::new("", reader.namespace));
    let place = format!("Namespace {}", key.name);
    let namespace =
        reader.read(kind, key).await.map_err(|error| invalid(&place, format!("cannot read it: {error}")))?;
    let namespace = namespace.ok_or_else(|| invalid(&place, "the Namespace does not exist".into()))?;
    let inherited = namespace["metadata"]["annotations"][RECONCILE_POLICY].as_str();
    inherited.map_or(Ok(default), |text| text.parse().map_err(|fault| invalid(&place, fault)))
}
