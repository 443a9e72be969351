//! The ResourceGroup that lists an RSync's objects. It has the RSync's name and namespace.

use std::collections::{HashMap, HashSet};

use serde_json::json;
use tokio::time::Instant;

use super::Error;
use super::dialect::owning_inventory;
use crate::api::config_sync::{
    FIELD_MANAGER, INVENTORY_ID_LABEL, MANAGED_BY, MANAGED_BY_LABEL, MANAGEMENT, STATUS_MODE,
    SYNC_KIND_LABEL, SYNC_NAME_LABEL, SYNC_NAMESPACE_LABEL,
};
use crate::api::resource_group::{MemberReference, ResourceGroup, ResourceGroupSpec, ResourceGroupStatus};
use crate::cluster::{Client, Cluster, Key, Kind, Metadata, Patch, Preconditions, Propagation};
use crate::manifest::ObjectId;
use crate::sync::{Pruned, Setback};

pub const APPLY: &str = "Apply";
pub const DELETE: &str = "Delete";

#[derive(serde::Deserialize)]
pub struct StoredInventory {
    metadata: Metadata,
    #[serde(default)]
    spec: ResourceGroupSpec,
    #[serde(default)]
    status: ResourceGroupStatus,
}

/// A member, what its applier means to do with it, and how far that has got.
pub struct Entry {
    member: MemberReference,
    strategy: &'static str,
    actuation: &'static str,
}

impl Entry {
    pub fn new(
        ObjectId { group, kind, namespace, name }: ObjectId,
        strategy: &'static str,
        actuation: &'static str,
    ) -> Self {
        Self { member: MemberReference { group, kind, namespace, name }, strategy, actuation }
    }
}

/// The `actuation` of each object whose deletion is no longer pending.
pub fn actuations(pruned: &Pruned) -> HashMap<ObjectId, &'static str> {
    let setbacks = pruned.setbacks.iter().map(|(id, setback)| match setback {
        Setback::Request(..) => (id, "Failed"),
        Setback::TimedOut => (id, "Succeeded"),
        Setback::Skipped(_) => (id, "Skipped"),
    });
    let held = pruned.held.iter().flat_map(|held| &held.objects).map(|(id, _)| (id, "Skipped"));
    let all = setbacks.chain(held).chain(pruned.terminating.keys().map(|id| (id, "Succeeded")));
    all.map(|(id, actuation)| (id.clone(), actuation)).collect()
}

fn kind() -> Kind {
    Kind::namespaced::<ResourceGroup>()
}

impl StoredInventory {
    /// `None` only if the server says that it, or its whole kind, does not exist.
    pub async fn read(cluster: &Cluster, key: &Key) -> Result<Option<Self>, Error> {
        let kind = kind();
        let stored: Option<Self> = match cluster.client.get(&kind, key).await {
            Err(error) if error.is_unserved_path() => {
                let served =
                    cluster.discovery.find_unless_gone(&kind.group, &kind.name, Instant::now()).await?;
                if served.is_some() { Err(error)? } else { None }
            }
            answer => answer?,
        };
        let Some(stored) = stored else { return Ok(None) };
        let expected = owning_inventory(&key.namespace, &key.name);
        match stored.metadata.labels.get(INVENTORY_ID_LABEL) {
            Some(id) if *id == expected => Ok(Some(stored)),
            id => Err(Error::ForeignInventory {
                key: key.clone(),
                id: id.cloned().unwrap_or_default(),
                expected,
            }),
        }
    }

    /// Reads it, after making it or mending its labels and annotations if that is needed.
    pub async fn open(cluster: &Cluster, owner: &ObjectId, status_mode: &str) -> Result<Self, Error> {
        let (kind, key, id) = (
            kind(),
            Key::new(&owner.namespace, &owner.name),
            owning_inventory(&owner.namespace, &owner.name),
        );
        let labels = [
            (INVENTORY_ID_LABEL, &*id),
            (MANAGED_BY_LABEL, MANAGED_BY),
            (SYNC_KIND_LABEL, &owner.kind),
            (SYNC_NAME_LABEL, &owner.name),
            (SYNC_NAMESPACE_LABEL, &owner.namespace),
        ];
        let annotations = [(MANAGEMENT, "enabled"), (STATUS_MODE, status_mode)];
        let metadata = json!({"name": owner.name, "labels": HashMap::from(labels), "annotations": HashMap::from(annotations)});
        let Some(stored) = Self::read(cluster, &key).await? else {
            let body = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "spec": {}});
            cluster.client.create(&kind, &key.namespace, body.to_string().into(), false).await?;
            return Self::read(cluster, &key).await?.ok_or(Error::VanishingInventory(key));
        };
        let pairs =
            [(&labels[..], &stored.metadata.labels), (&annotations[..], &stored.metadata.annotations)];
        if pairs.iter().all(|(wanted, has)| {
            wanted.iter().all(|(key, value)| has.get(*key).is_some_and(|it| it == value))
        }) {
            return Ok(stored);
        }
        let mut patch = json!({"metadata": metadata});
        patch["metadata"]["uid"] = stored.metadata.uid.into();
        Ok(cluster.client.patch(&kind, &key, FIELD_MANAGER, Patch::Merge(&patch)).await?)
    }

    pub fn members(&self) -> Vec<ObjectId> {
        self.spec.resources.iter().map(MemberReference::id).collect()
    }

    /// The members that no sync has yet set out to delete.
    pub fn declared(&self) -> HashSet<ObjectId> {
        let mut declared = HashSet::from_iter(self.members());
        for entry in self.status.resource_statuses.iter().filter(|entry| entry.strategy == DELETE) {
            declared.remove(&entry.member.id());
        }
        declared
    }

    /// Writes what differs. Fails if someone else has changed the members since they were read.
    pub async fn store(&mut self, client: &Client, key: &Key, entries: &[Entry]) -> Result<(), Error> {
        self.store_members(client, key, entries).await?;
        if !self.needs_status(entries) {
            return Ok(());
        }
        let entries = entries.iter().map(|Entry { member, strategy, actuation }| {
            let MemberReference { group, kind, namespace, name } = member;
            json!({
                "group": group, "kind": kind, "namespace": namespace, "name": name,
                "status": "Unknown", "strategy": strategy, "actuation": actuation, "reconcile": "Pending",
            })
        });
        let status = json!({"observedGeneration": self.metadata.generation, "resourceStatuses": Vec::from_iter(entries)});
        let patch = json!({"status": status});
        // The rest of the answer may show someone else's members, which the next write must not pass over.
        self.status =
            client.patch::<Self>(&kind(), key, FIELD_MANAGER, Patch::MergeStatus(&patch)).await?.status;
        Ok(())
    }

    pub async fn delete(mut self, client: &Client, key: &Key) -> Result<(), Error> {
        self.store_members(client, key, &[]).await?;
        let only_if =
            Preconditions { uid: self.metadata.uid, resource_version: self.metadata.resource_version };
        client.delete(&kind(), key, &only_if, Propagation::Background).await?;
        Ok(())
    }

    async fn store_members(&mut self, client: &Client, key: &Key, entries: &[Entry]) -> Result<(), Error> {
        let members = entries.iter().map(|entry| &entry.member);
        if members.clone().ne(&self.spec.resources) {
            let spec = ResourceGroupSpec { resources: members.cloned().collect(), ..self.spec.clone() };
            // Its status is being written all the while, so the version would seldom match.
            let patch = json!([
                {"op": "test", "path": "/metadata/uid", "value": self.metadata.uid},
                {"op": "test", "path": "/metadata/generation", "value": self.metadata.generation},
                {"op": "add", "path": "/spec", "value": spec},
            ]);
            *self = client.patch(&kind(), key, FIELD_MANAGER, Patch::Json(&patch)).await?;
        }
        Ok(())
    }

    /// The ResourceGroup controller takes a generation up only once its applier has written this.
    fn needs_status(&self, entries: &[Entry]) -> bool {
        let stored =
            self.status.resource_statuses.iter().map(|it| (&it.member, &*it.strategy, &*it.actuation));
        let is_current = self.status.observed_generation == self.metadata.generation
            && stored.eq(entries.iter().map(|it| (&it.member, it.strategy, it.actuation)));
        !is_current && self.metadata.annotations.get(STATUS_MODE).is_none_or(|mode| mode != "disabled")
    }
}
