//! Reads objects by id, and finds the one that a person means.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;
use tokio::time::Instant;

use super::unit::KINDS;
use super::{Error, Role, State, Unit, string};
use crate::cluster::{self, Cluster, Key, Kind};
use crate::listing::abridged;
use crate::manifest::ObjectId;

const CANDIDATES_SHOWN: usize = 10;

/// One look at a cluster: it asks which kinds exist at most once.
#[derive(Clone)]
pub struct Reader {
    pub(super) cluster: Cluster,
    since: Instant,
}

impl Reader {
    pub fn new(cluster: &Cluster) -> Self {
        let mut cluster = cluster.clone();
        cluster.client = cluster.client.rehearsing();
        Self { cluster, since: Instant::now() }
    }

    /// `None` if the server does not serve it.
    pub async fn kind(&self, group: &str, kind: &str) -> Result<Option<Arc<Kind>>, cluster::Error> {
        match self.cluster.discovery.find(group, kind, None, self.since).await {
            Err(cluster::Error::NotServed { .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn get(&self, id: &ObjectId) -> Result<Option<Value>, Error> {
        let read = async {
            let Some(kind) = self.kind(&id.group, &id.kind).await? else { return Ok(None) };
            self.cluster.client.get(&kind, &kind.key(&id.namespace, &id.name)).await
        };
        read.await.map_err(|error| Error::Unreadable(id.to_string(), error))
    }

    pub async fn existing(&self, id: &ObjectId) -> Result<Value, Error> {
        self.get(id)
            .await?
            .ok_or_else(|| Error::NotFound { name: id.to_string(), place: "the cluster".into() })
    }

    /// One that is missing or cannot be read has that as its state.
    pub(super) async fn unit(&self, id: &ObjectId) -> Unit {
        match self.get(id).await {
            Ok(Some(object)) => Unit::of(id.clone(), &object),
            Ok(None) => Unit::bare(id.clone(), State::Missing, "it does not exist"),
            Err(error) => Unit::bare(id.clone(), State::Unknown, &error.to_string()),
        }
    }

    /// Takes `NAME`, `KIND/NAME` or `KIND/NAMESPACE/NAME`. An empty namespace means all. A bare name is that
    /// of something that applies a source, or else of a HelmRelease, or else of a source.
    pub async fn find(&self, name: &str, namespace: &str) -> Result<ObjectId, Error> {
        let parts = Vec::from_iter(name.split('/'));
        let (word, namespace, own_name) = match parts[..] {
            _ if parts.contains(&"") => return Err(Error::InvalidName(format!("{name:?}"))),
            [name] => (None, namespace, name),
            [kind, name] => (Some(kind), namespace, name),
            [kind, namespace, name] => (Some(kind), namespace, name),
            _ => return Err(Error::InvalidName(format!("{name:?}"))),
        };
        let found = match word {
            Some(word) => {
                let kind = self.cluster.discovery.kind_called(word).await?;
                let (group, kind) = kind.ok_or_else(|| Error::UnknownKind(word.into()))?;
                self.named(&group, &kind, namespace, own_name).await?
            }
            None => self.units_named(namespace, own_name).await?,
        };
        let place =
            if namespace.is_empty() { "any namespace".into() } else { format!("namespace {namespace}") };
        match &found[..] {
            [] => Err(Error::NotFound { name: name.into(), place }),
            [id] => Ok(id.clone()),
            _ => Err(Error::Ambiguous {
                name: name.into(),
                candidates: abridged(&found, CANDIDATES_SHOWN, ", "),
            }),
        }
    }

    /// A kind that may not be read matters only if no other has the name.
    async fn units_named(&self, namespace: &str, name: &str) -> Result<Vec<ObjectId>, Error> {
        let mut refusal = None;
        for role in [Role::Applier, Role::Release, Role::Source] {
            let kinds = KINDS.iter().filter(|(.., it)| *it == role);
            let searches =
                Vec::from_iter(kinds.map(|(group, kind, _)| self.named(group, kind, namespace, name)));
            let mut found = Vec::new();
            for answer in join_all(searches).await {
                match answer {
                    Err(Error::Unreadable(what, error)) if error.is_forbidden() => {
                        refusal.get_or_insert(Error::Unreadable(what, error));
                    }
                    answer => found.extend(answer?),
                }
            }
            if !found.is_empty() {
                return Ok(found);
            }
        }
        refusal.map_or(Ok(Vec::new()), Err)
    }

    async fn named(
        &self,
        group: &str,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> Result<Vec<ObjectId>, Error> {
        let Some(kind) = self.kind(group, kind).await? else { return Ok(Vec::new()) };
        if !kind.namespaced || !namespace.is_empty() {
            let id = kind.id(&kind.key(namespace, name));
            return Ok(Vec::from_iter(self.get(&id).await?.map(|_| id)));
        }
        let listed = self.cluster.client.list_where::<Value>(&kind, "", &[("metadata.name", name)]).await;
        let listed = listed.map_err(|error| Error::Unreadable(kind.plural.clone(), error))?;
        Ok(listed.iter().map(|object| id_of(&kind, object)).collect())
    }
}

pub(super) fn id_of(kind: &Kind, object: &Value) -> ObjectId {
    kind.id(&Key::new(string(&object["metadata"]["namespace"]), string(&object["metadata"]["name"])))
}
