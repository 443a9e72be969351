//! Stands in for source-controller and source-watcher: publishes a plan's files in the status of its sources.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::controllers::FETCH_LABEL;
use super::mirror::Live;
use super::plan::{Download, Plan, Supply, source_id};
use super::progress::inventory;
use super::repository::files::Files;
use super::{Error, Objects, SOURCE_API, listen_on_loopback};
use crate::api::conditions::{ConditionStatus, READY, SUCCEEDED, Stamp};
use crate::api::git_repository::GitRepositoryStatus;
use crate::api::names::REQUESTED_AT;
use crate::api::{Artifact, Time};
use crate::manifest::ObjectId;
use crate::source::http::{Clients, Redirects};
use crate::source::{self, Algorithm, Retention, Storage, blocking};

/// A folder of tarballs, served on the loopback interface.
pub struct Shelf {
    pub storage: Storage,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Shelf {
    pub async fn open(root: &Path) -> Result<Self, Error> {
        let (listener, address) = listen_on_loopback().await?;
        let storage = Storage::new(Some(root), &address.to_string(), Retention::default())
            .map_err(Error::file(root))?;
        let _server = AbortOnDropHandle::new(tokio::spawn(source::serve(storage.clone(), listener)));
        Ok(Self { storage, _server })
    }
}

pub struct Publisher {
    objects: Objects,
    pub shelf: Shelf,
    /// By source, with the hash of its files.
    stored: HashMap<ObjectId, (String, Artifact)>,
}

impl Publisher {
    pub fn new(objects: &Objects, shelf: Shelf) -> Self {
        Self { objects: objects.clone(), shelf, stored: HashMap::new() }
    }

    /// Says whether `live` already showed every source as the plan has it.
    pub async fn keep_up(&mut self, plan: &Plan, live: &Live) -> Result<bool, Error> {
        let mut artifacts = Vec::new();
        // Writing the others would only take time.
        let used = HashSet::<_>::from_iter(plan.units.iter().map(|(id, unit)| source_id(id, &unit.spec)));
        let mut applied = HashMap::new();
        for (id, supply) in &plan.sources {
            let Supply::Local { files, revision, generator } = supply else { continue };
            let is_due = match generator {
                Some(generator) => {
                    used.contains(id)
                        && *applied.entry(generator).or_insert_with(|| is_applied(generator, plan, live))
                }
                None => live.contains_key(id) || *id == plan.root.source || plan.object(id).is_none(),
            };
            if is_due {
                artifacts.push((id, self.store(id, files, revision).await?));
            }
        }
        // Generated artifacts go first, as they sort: a parent would otherwise create children that they do not fit yet.
        let mut was_current = true;
        for batch in artifacts.chunk_by(|(a, _), (b, _)| a.kind == b.kind) {
            let writes = batch.iter().map(|(id, artifact)| self.publish(id, artifact, live.get(id)));
            for outcome in futures::future::join_all(writes).await {
                was_current &= was_done(outcome)?;
            }
        }
        for (id, object) in live.iter().filter(|(id, _)| id.kind != "Kustomization") {
            was_current &= was_done(self.tidy(id, object, plan.sources.get(id)).await)?;
        }
        Ok(was_current)
    }

    async fn store(&mut self, id: &ObjectId, files: &Arc<Files>, revision: &str) -> Result<Artifact, Error> {
        let is_current =
            |(hash, artifact): &&(String, Artifact)| *hash == files.hash && artifact.revision == revision;
        if let Some((_, artifact)) = self.stored.get(id).filter(is_current) {
            return Ok(artifact.clone());
        }
        // The name of a source that the server has yet to see may be anything.
        let path = format!("{:.16}/{}.tar.gz", blake3::hash(id.to_string().as_bytes()).to_hex(), files.hash);
        let (storage, packed, revision) = (self.shelf.storage.clone(), files.clone(), revision.to_owned());
        let store = move || {
            let mut tarball = Vec::new();
            packed.write_tarball(&mut tarball)?;
            storage.store(&path, |out| io::Write::write_all(out, &tarball))?;
            storage.remove_outdated(&path, SystemTime::now())?;
            let (url, digest) = (storage.url(&path), Algorithm::Sha256.digest(&tarball[..])?.to_string());
            let (last_update_time, size) = (Time::now(), tarball.len().try_into().ok());
            Ok(Artifact { url, revision, digest, path, last_update_time, size, ..Artifact::default() })
        };
        let artifact = blocking(store).await.map_err(Error::Artifact)?;
        self.stored.insert(id.clone(), (files.hash.clone(), artifact.clone()));
        Ok(artifact)
    }

    async fn publish(
        &self,
        id: &ObjectId,
        artifact: &Artifact,
        object: Option<&Arc<Value>>,
    ) -> kube::Result<bool> {
        match object {
            Some(object) => announce(&self.objects, id, object, artifact).await,
            None => {
                announce(&self.objects, id, &create(&self.objects, id).await?, artifact).await.map(|_| false)
            }
        }
    }

    /// Hands a source to the source controllers or takes it back, and withdraws an artifact that is no more.
    async fn tidy(&self, id: &ObjectId, object: &Value, supply: Option<&Supply>) -> kube::Result<bool> {
        let is_to_be_fetched = matches!(supply, Some(Supply::Fetched(_)));
        if is_to_be_fetched != (object["metadata"]["labels"][FETCH_LABEL] == "true") {
            let mut patch =
                json!({"metadata": {"labels": {FETCH_LABEL: is_to_be_fetched.then_some("true")}}});
            if !is_to_be_fetched {
                patch["metadata"]["finalizers"] = Value::Null;
            }
            // A source that is being deleted needs its controller to let it go.
            if is_to_be_fetched || supply.is_some() {
                return self
                    .objects
                    .patch(SOURCE_API, &id.kind, &id.namespace, &id.name, &patch)
                    .await
                    .map(|_| false);
            }
        }
        let is_withdrawn =
            id.kind == "ExternalArtifact" && matches!(supply, Some(Supply::Missing | Supply::Broken { .. }));
        if is_withdrawn && self.stored.contains_key(id) {
            return self.objects.delete(SOURCE_API, &id.kind, &id.namespace, &id.name).await.map(|()| false);
        }
        Ok(true)
    }
}

fn is_applied(object: &ObjectId, plan: &Plan, live: &Live) -> bool {
    let owner = plan.object(object).and_then(|(owner, _)| live.get(owner));
    owner.is_some_and(|owner| inventory(owner).any(|id| id == *object))
}

/// Whether nothing was left to do. An object or its namespace may not exist yet, or any more, and a
/// Kustomization then says so.
fn was_done(outcome: kube::Result<bool>) -> Result<bool, Error> {
    match outcome {
        // It has changed meanwhile.
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404 | 422) => Ok(true),
        outcome => Ok(outcome?),
    }
}

/// A source that setting Flux up, or a generator, would have made.
pub async fn create(objects: &Objects, id: &ObjectId) -> kube::Result<Value> {
    let spec = match &*id.kind {
        "GitRepository" => json!({"url": "https://folder.invalid", "interval": "1m"}),
        "OCIRepository" => json!({"url": "oci://folder.invalid/folder", "interval": "1m"}),
        _ => json!({}),
    };
    let metadata = json!({"namespace": id.namespace, "name": id.name});
    // A plain create would wait for two seconds, as any does while its CRD is new.
    objects
        .apply(&json!({"apiVersion": SOURCE_API, "kind": id.kind, "metadata": metadata, "spec": spec}))
        .await
}

/// Gives a source this artifact and answers its request to reconcile. Says whether that was done already.
pub async fn announce(
    objects: &Objects,
    id: &ObjectId,
    source: &Value,
    artifact: &Artifact,
) -> kube::Result<bool> {
    let current = GitRepositoryStatus::deserialize(&source["status"]).unwrap_or_default();
    let metadata = &source["metadata"];
    let stamp = Stamp { generation: metadata["generation"].as_i64().unwrap_or_default(), now: Time::now() };
    let mut status = GitRepositoryStatus {
        observed_generation: Some(stamp.generation),
        artifact: Some(artifact.clone()),
        ..current.clone()
    };
    if let Some(request) = metadata["annotations"][REQUESTED_AT].as_str() {
        status.last_handled_reconcile_at = Some(request.into());
    }
    let message = format!("stored artifact for revision '{}'", artifact.revision);
    status.conditions.set(READY, ConditionStatus::True, SUCCEEDED, &message, stamp);
    if status != current {
        objects.patch_status(SOURCE_API, &id.kind, &id.namespace, &id.name, &json!(status)).await?;
    }
    Ok(status == current)
}

/// The artifacts that the source controllers have published since the plan was made.
pub async fn new_downloads(plan: &Plan, live: &Live) -> Result<Vec<(ObjectId, Download)>, Error> {
    let mut downloads = Vec::new();
    for (id, supply) in &plan.sources {
        let published = live.get(id).and_then(|it| Artifact::deserialize(&it["status"]["artifact"]).ok());
        let (Supply::Fetched(known), Some(Artifact { url, revision, digest, .. })) = (supply, published)
        else {
            continue;
        };
        if known.as_ref().is_some_and(|known| known.digest == digest && known.revision == revision) {
            continue;
        }
        let download = async {
            let url = url.parse().map_err(io::Error::other)?;
            let client = Clients::new(Redirects::Return).shared(&url).await.map_err(io::Error::other)?;
            let answer = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
            let tarball = answer.map_err(io::Error::other)?.bytes().await.map_err(io::Error::other)?;
            blocking(move || Files::from_tarball(&tarball, false)).await
        };
        let files = Arc::new(download.await.map_err(Error::Artifact)?);
        downloads.push((id.clone(), Download { files, revision, digest }));
    }
    Ok(downloads)
}
