//! The ResourceGroup that lists an RSync's objects. It has the RSync's name and namespace.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use super::Error;
use super::dialect::inventory_id;
use crate::api::config_sync::{FIELD_MANAGER, INVENTORY_ID_LABEL, STATUS_MODE};
use crate::api::resource_group::{MemberReference, ResourceGroup, ResourceGroupSpec, ResourceGroupStatus};
use crate::cluster::{Client, Cluster, Key, Kind, Metadata, Patch, Preconditions, Propagation};
use crate::sync::{Pruned, Setback};

#[derive(serde::Deserialize)]
pub struct StoredInventory {
    metadata: Metadata,
    #[serde(default)]
    spec: ResourceGroupSpec,
    #[serde(default)]
    status: ResourceGroupStatus,
}

/// A member that stays in the inventory, and how far its deletion has got.
pub type Survivor<'a> = (&'a MemberReference, &'static str);

impl StoredInventory {
    /// `None` only if the server says that it, or its whole kind, does not exist.
    pub async fn read(cluster: &Cluster, key: &Key) -> Result<Option<Self>, Error> {
        let kind = Kind::namespaced::<ResourceGroup>();
        let stored: Option<Self> = match cluster.client.get(&kind, key).await {
            Err(error) if error.is_unserved_path() => {
                let served =
                    cluster.discovery.find_unless_gone(&kind.group, &kind.name, Instant::now()).await?;
                if served.is_some() { Err(error)? } else { None }
            }
            answer => answer?,
        };
        let Some(stored) = stored else { return Ok(None) };
        let expected = format!("{}_{}", key.namespace, key.name);
        match stored.metadata.labels.get(INVENTORY_ID_LABEL) {
            Some(id) if *id == expected => Ok(Some(stored)),
            id => Err(Error::ForeignInventory {
                key: key.clone(),
                id: id.cloned().unwrap_or_default(),
                expected,
            }),
        }
    }

    pub fn members(&self) -> &[MemberReference] {
        &self.spec.resources
    }

    /// In the stored order, each with its `actuation`.
    pub fn survivors(&self, pruned: &Pruned) -> Vec<Survivor<'_>> {
        let setbacks = pruned.setbacks.iter().map(|(id, setback)| match setback {
            Setback::Request(..) => (id, "Failed"),
            Setback::TimedOut => (id, "Succeeded"),
            Setback::Skipped(_) => (id, "Skipped"),
        });
        let actuations: HashMap<_, _> =
            setbacks.chain(pruned.terminating.keys().map(|id| (id, "Succeeded"))).collect();
        let survivors =
            self.members().iter().filter(|it| pruned.survivors.contains_key(&inventory_id(&it.id())));
        survivors.map(|member| (member, actuations.get(&member.id()).copied().unwrap_or("Pending"))).collect()
    }

    /// Leaves only these members, or deletes the inventory if there are none.
    pub async fn reduce_to(
        &self,
        client: &Client,
        key: &Key,
        survivors: &[Survivor<'_>],
    ) -> Result<(), Error> {
        let (kind, mut metadata) = (Kind::namespaced::<ResourceGroup>(), &self.metadata);
        let rewritten: Self;
        if survivors.len() < self.members().len() {
            // Its status is being written all the while, so the version would seldom match.
            let patch = json!([
                {"op": "test", "path": "/metadata/uid", "value": metadata.uid},
                {"op": "test", "path": "/metadata/generation", "value": metadata.generation},
                {"op": "replace", "path": "/spec/resources", "value": Vec::from_iter(survivors.iter().map(|it| it.0))},
            ]);
            rewritten = client.patch(&kind, key, FIELD_MANAGER, Patch::Json(&patch)).await?;
            metadata = &rewritten.metadata;
        }
        if survivors.is_empty() {
            let only_if = Preconditions {
                uid: metadata.uid.clone(),
                resource_version: metadata.resource_version.clone(),
            };
            client.delete(&kind, key, &only_if, Propagation::Background).await?;
        } else if self.needs_status(metadata.generation, survivors) {
            let entries = survivors.iter().map(|(member, actuation)| {
                let MemberReference { group, kind, namespace, name } = member;
                json!({
                    "group": group, "kind": kind, "namespace": namespace, "name": name,
                    "status": "Unknown", "strategy": "Delete", "actuation": actuation, "reconcile": "Pending",
                })
            });
            let status = json!({"observedGeneration": metadata.generation, "resourceStatuses": Vec::from_iter(entries)});
            client
                .patch::<IgnoredAny>(
                    &kind,
                    key,
                    FIELD_MANAGER,
                    Patch::MergeStatus(&json!({"status": status})),
                )
                .await?;
        }
        Ok(())
    }

    /// The ResourceGroup controller takes a generation up only once its applier has written this.
    fn needs_status(&self, generation: i64, survivors: &[Survivor<'_>]) -> bool {
        let stored =
            self.status.resource_statuses.iter().map(|it| (&it.member, &*it.strategy, &*it.actuation));
        let is_current = self.status.observed_generation == generation
            && stored.eq(survivors.iter().map(|(member, actuation)| (*member, "Delete", *actuation)));
        !is_current && self.metadata.annotations.get(STATUS_MODE).is_none_or(|mode| mode != "disabled")
    }
}
