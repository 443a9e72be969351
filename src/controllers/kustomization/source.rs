//! Reads the artifact that a source publishes, and nothing else of it.

use serde::Deserialize;
use tokio::time::Instant;

use super::options::Gate;
use super::problem::Problem;
use super::{Kustomizations, Pass};
use crate::api::Artifact;
use crate::api::kustomization::{SourceKind, SourceReference};
use crate::api::names::SOURCE_GROUP;
use crate::cluster::{Cluster, Error, Followed, Key, Scope, View, Whole};

pub type Name = (SourceKind, Key);

#[derive(Default, Deserialize)]
struct SourceStatus {
    artifact: Option<Artifact>,
}

pub fn key(own_namespace: &str, reference: &SourceReference) -> Key {
    Key::new(namespace_or(own_namespace, reference.namespace.as_deref()), &reference.name)
}

pub fn name(own_namespace: &str, reference: &SourceReference) -> Name {
    (reference.kind, key(own_namespace, reference))
}

/// Asks the server, and follows nothing. One that we may never read has no artifact for us.
pub async fn fetch_artifact(cluster: &Cluster, (kind, key): &Name) -> Result<Option<Artifact>, Error> {
    let read = async {
        let served = cluster.discovery.find(SOURCE_GROUP, kind.as_str(), None, Instant::now()).await?;
        cluster.client.get(&served, key).await?.map(|json| Whole::of(&served, json)).transpose()
    };
    match read.await {
        Ok(source) => Ok(source.and_then(|source| source.status::<SourceStatus>().ok()?.artifact)),
        Err(Error::NotServed { .. } | Error::InvalidName(_)) => Ok(None),
        Err(error) if error.is_forbidden() || error.is_unserved_path() => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn namespace_or<'a>(own_namespace: &'a str, given: Option<&'a str>) -> &'a str {
    given.filter(|namespace| !namespace.is_empty()).unwrap_or(own_namespace)
}

/// From here on, a change to the source wakes the Kustomization.
pub async fn artifact(
    controller: &Kustomizations,
    pass: &Pass,
    followed: &mut Option<Followed<Whole>>,
) -> Result<Artifact, Problem> {
    let (cluster, reference) = (&controller.cluster, &pass.spec.source_ref);
    let (kind, key) = (reference.kind.as_str(), key(&pass.key().namespace, reference));
    let unreadable = |error: Error| Problem::Source {
        message: format!("cannot read {kind} '{key}': {error}"),
        transient: true,
    };
    let awaited = |message| Problem::Source { message, transient: false };
    followed.take_if(|source| source.kind().name != kind || *source.key() != key);
    let source = match followed {
        Some(source) => source,
        None => {
            let served =
                cluster.discovery.find(SOURCE_GROUP, kind, None, Instant::now()).await.map_err(unreadable)?;
            let (watch, waker) = (cluster.watches.of(&served, Scope::All), pass.waker());
            watch.started().await;
            followed.insert(Followed::new(&watch, key.clone(), move |_, _| waker.wake()))
        }
    };
    let is_direct = controller.options.is_on(Gate::DirectSourceFetch);
    let read =
        if is_direct { source.fetch(&cluster.client).await } else { source.read(&cluster.client).await };
    let object = read.map_err(unreadable)?;
    let object = object.ok_or_else(|| awaited(format!("{kind}.{SOURCE_GROUP} {:?} not found", key.name)))?;
    let status: SourceStatus = object.status().map_err(|error| unreadable(error.into()))?;
    let retry = controller.options.requeue_dependency;
    status.artifact.ok_or_else(|| awaited(format!("Source artifact not found, retrying in {retry}")))
}
