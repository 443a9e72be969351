//! What the cluster holds, seen past the proxy, and how that differs from a commit.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, DynamicObject};
use kube::runtime::watcher::{self, Event};
use lockstep::api::names::OWNER_NAME_LABEL;
use lockstep::sandbox::Objects;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use super::repository::{EDITION, Kind, Repository};
use super::trap::home_in;
use crate::kustomization::rig::{condition, inventory};

/// Watches every object, so that no deletion goes unseen because the object was soon made again.
pub struct Witness {
    pub seen: Arc<Mutex<Seen>>,
    _watches: JoinSet<()>,
}

#[derive(Default)]
pub struct Seen {
    first_uids: HashMap<String, String>,
    /// The names of the objects that were ever told to go, or changed their UID.
    pub lost: BTreeSet<String>,
    /// The status of each Kustomization, by name.
    statuses: HashMap<String, Value>,
}

impl Witness {
    pub async fn start(objects: &Objects) -> Self {
        let (seen, mut watches) = (Arc::<Mutex<Seen>>::default(), JoinSet::new());
        for kind in Kind::ALL {
            watches
                .spawn(watch(objects.api(kind.api_version(), &kind.name(), "").await.unwrap(), seen.clone()));
        }
        Self { seen, _watches: watches }
    }
}

async fn watch(api: Api<DynamicObject>, seen: Arc<Mutex<Seen>>) {
    let mut events = pin!(watcher::watcher(api, watcher::Config::default()));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::InitApply(object) | Event::Apply(object)) => seen.lock().record(object, false),
            Ok(Event::Delete(object)) => seen.lock().record(object, true),
            Ok(Event::Init | Event::InitDone) => {}
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}

impl Seen {
    fn record(&mut self, DynamicObject { metadata, mut data, .. }: DynamicObject, is_deleted: bool) {
        let (name, uid) = (metadata.name.unwrap(), metadata.uid.unwrap());
        let first_uid = self.first_uids.entry(name.clone()).or_insert_with(|| uid.clone());
        if is_deleted || metadata.deletion_timestamp.is_some() || *first_uid != uid {
            self.lost.insert(name.clone());
        }
        self.statuses.insert(name, data["status"].take());
    }

    /// Whether the controller has got as far with this commit as the commit allows.
    pub fn has_settled(&self, repository: &Repository, revision: &str) -> bool {
        repository.names_of(Kind::Kustomization).iter().all(|name| {
            let status = self.statuses.get(name).unwrap_or(&Value::Null);
            let has_failed = condition(status, "Ready")["status"] == "False";
            is_ready_at(status, revision) || (!repository.is_sound() && (has_failed || status.is_null()))
        })
    }
}

fn is_ready_at(status: &Value, revision: &str) -> bool {
    status["lastAppliedRevision"] == revision && condition(status, "Ready")["status"] == "True"
}

/// The objects of all seeds, by name.
pub struct Snapshot(BTreeMap<String, Value>);

impl Snapshot {
    pub async fn take(objects: &Objects) -> kube::Result<Self> {
        let mut all = Vec::new();
        for kind in Kind::ALL {
            all.extend(objects.list(kind.api_version(), &kind.name(), "").await?);
        }
        Ok(Self(all.into_iter().map(|it| (it["metadata"]["name"].as_str().unwrap().into(), it)).collect()))
    }

    pub fn differences(&self, repository: &Repository, revision: &str) -> Vec<String> {
        let is_of_seed = |name: &str| home_in(name) == Some(&repository.home) && name != repository.home;
        let unwanted =
            self.0.iter().filter(|(name, _)| is_of_seed(name) && !repository.items.contains_key(*name));
        let mut differences = Vec::from_iter(unwanted.map(|(name, live)| {
            let Value::Null = live["metadata"]["deletionTimestamp"] else {
                return format!("{name} is still terminating: {}", live["status"]["conditions"]);
            };
            format!("{name} is orphaned, and labelled for {}", live["metadata"]["labels"][OWNER_NAME_LABEL])
        }));
        for name in repository.items.keys() {
            let difference = match self.0.get(name) {
                Some(live) => difference(live, repository, name, revision),
                None => Some("is missing".into()),
            };
            differences.extend(difference.map(|difference| format!("{name} {difference}")));
        }
        differences
    }
}

fn difference(live: &Value, repository: &Repository, name: &str, revision: &str) -> Option<String> {
    let (item, metadata, status) = (&repository.items[name], &live["metadata"], &live["status"]);
    let (edition, owner) = (&metadata["annotations"][EDITION], &metadata["labels"][OWNER_NAME_LABEL]);
    let (stored, wanted) = (BTreeSet::from_iter(inventory(status)), repository.inventory_of(name));
    Some(if metadata["deletionTimestamp"].is_string() {
        "is terminating".into()
    } else if edition.as_str() != Some(&item.edition.to_string()) {
        format!("is at edition {edition}, not {}", item.edition)
    } else if owner.as_str() != item.owner.as_deref() {
        format!("is labelled for {owner}, not {:?}", item.owner)
    } else if item.kind != Kind::Kustomization {
        return None;
    } else if live["spec"]["path"] != item.folder {
        format!("has the path {}, not {}", live["spec"]["path"], item.folder)
    } else if !is_ready_at(status, revision) {
        format!("is not Ready with the last commit: {}", condition(status, "Ready")["message"])
    } else if stored != wanted {
        format!(
            "has the inventory {stored:?}, not {wanted:?}; held: {}",
            condition(status, "PruneHeld")["message"]
        )
    } else {
        return None;
    })
}
