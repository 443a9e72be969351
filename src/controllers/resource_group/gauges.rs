//! What the metrics say of one group.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;

use super::members::Members;
use crate::api::config_sync::{SYSTEM_NAMESPACE, is_config_connector, reconciler_name};
use crate::api::resource_group::MemberStatus;
use crate::cluster::Key;
use crate::health::Status;
use crate::metrics::{GroupCounts, GroupGauges};

pub fn of_group(key: &Key) -> GroupGauges {
    let reconciler_type = if key.namespace == SYSTEM_NAMESPACE { "root-sync" } else { "repo-sync" };
    GroupGauges::new(key.to_string(), reconciler_name(&key.namespace, &key.name), reconciler_type)
}

pub fn count(entries: &[MemberStatus], members: &Members, now: Timestamp) -> GroupCounts {
    let references = || entries.iter().map(|entry| &entry.member);
    let crds = references().filter(|member| member.kind == "CustomResourceDefinition");
    GroupCounts {
        members: entries.len(),
        ready: entries.iter().filter(|entry| entry.status == "Current").count(),
        namespaces: references().map(|member| &member.namespace).collect::<HashSet<_>>().len(),
        cluster_scoped: references().filter(|member| member.namespace.is_empty()).count(),
        crds: crds.map(|member| &member.name).collect::<HashSet<_>>().len(),
        config_connector: references().filter(|member| is_config_connector(&member.group)).count(),
        has_error: references().any(|member| match members.read(member).status(now) {
            Status::Current => false,
            Status::Failed => true,
            _ => is_config_connector(&member.group),
        }),
    }
}
