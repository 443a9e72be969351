//! Why objects are not healthy, in their own words and down to their Pods.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::Unhealthy;
use crate::cluster::{Client, Kind};
use crate::health::{self, Status};
use crate::sync::Target;

impl Unhealthy {
    /// The reason that is known without a request.
    pub fn plain_reason(&self) -> String {
        format!("{}: {}", self.id, self.verdict.reason)
    }

    /// Reads the object and its Pods, as the target's identity. What that may not read is left out.
    pub async fn full_reason(&self, target: &Target<'_>) -> String {
        let is_readable = !matches!(self.verdict.status, Status::NotFound | Status::Unknown);
        let detail = if is_readable { self.detail(target).await } else { None };
        match detail.filter(|detail| !self.verdict.reason.contains(detail)) {
            Some(detail) => format!("{}: {detail}", self.plain_reason()),
            None => self.plain_reason(),
        }
    }

    async fn detail(&self, target: &Target<'_>) -> Option<String> {
        let (id, client) = (&self.id, &target.cluster.client);
        let kind = target.cluster.discovery.find(&id.group, &id.kind, None, Instant::now()).await.ok()?;
        let object: Value = client.get(&kind, &kind.key(&id.namespace, &id.name)).await.ok()??;
        if id.is("", "Pod") {
            return health::troubled_pod(&[object]).map(|(_, trouble)| trouble);
        }
        let has_pods = id.group == "apps" || id.is("batch", "Job");
        let pods = if has_pods { pods_of(client, &object).await.unwrap_or_default() } else { Vec::new() };
        let of_pod = health::troubled_pod(&pods).map(|(name, trouble)| format!("Pod {name}: {trouble}"));
        of_pod.or_else(|| health::trouble_of(&object))
    }
}

pub async fn pods_of(client: &Client, workload: &Value) -> Option<Vec<Value>> {
    let selector =
        Selector::try_from(LabelSelector::deserialize(workload.pointer("/spec/selector")?).ok()?).ok()?;
    let namespace = workload["metadata"]["namespace"].as_str()?;
    client.list(&Kind::namespaced::<Pod>(), namespace, &selector.to_string()).await.ok()
}
