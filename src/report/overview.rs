//! Every unit, once or kept up to date by watches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::reader::id_of;
use super::unit::KINDS;
use super::{Error, Reader, Role, Unit};
use crate::cluster::{self, Cluster, Kind, Scope, View, Watch};

/// How soon a CRD that is installed later is noticed.
const KINDS_STAND_FOR: Duration = Duration::from_secs(30);
const LIST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Overview {
    /// Sources first, and then by kind, namespace and name.
    pub units: Vec<Unit>,
    /// Kinds that could not be read, and so are missing.
    pub problems: Vec<String>,
}

impl Overview {
    /// Fails only if no kind could be read.
    fn of(answers: Vec<Result<Vec<Unit>, Error>>) -> Result<Self, Error> {
        let (mut overview, is_blind) = (Self::default(), answers.iter().all(Result::is_err));
        for answer in answers {
            match answer {
                Ok(units) => overview.units.extend(units),
                Err(error) if is_blind => return Err(error),
                Err(error) => overview.problems.push(error.to_string()),
            }
        }
        overview.units.sort_by(|a, b| (a.role, &a.id.kind, &a.id).cmp(&(b.role, &b.id.kind, &b.id)));
        Ok(overview)
    }
}

impl View for Unit {
    fn of(kind: &Kind, json: Box<RawValue>) -> Result<Self, cluster::Error> {
        let object: Value = serde_json::from_str(json.get())?;
        Ok(Self::of(id_of(kind, &object), &object))
    }

    fn version(&self) -> Option<u64> {
        None
    }
}

impl Reader {
    /// An empty namespace means all.
    pub async fn overview(&self, namespace: &str) -> Result<Overview, Error> {
        let kinds = self.unit_kinds().await?;
        Overview::of(join_all(Vec::from_iter(kinds.iter().map(|kind| self.units(kind, namespace)))).await)
    }

    async fn unit_kinds(&self) -> Result<Vec<Arc<Kind>>, Error> {
        let mut kinds = Vec::new();
        for (group, kind, role) in KINDS {
            kinds.extend(self.kind(group, kind).await?.filter(|_| role != Role::Chart));
        }
        Ok(kinds)
    }

    pub(super) async fn units(&self, kind: &Kind, namespace: &str) -> Result<Vec<Unit>, Error> {
        let listed = self.cluster.client.list(kind, namespace, "").await;
        let units = listed.and_then(|listed| listed.into_iter().map(|json| View::of(kind, json)).collect());
        units.map_err(|error| Error::Unreadable(kind.plural.clone(), error))
    }
}

/// An overview that costs no request while its watches are up.
pub struct Live {
    namespace: String,
    reader: Mutex<(Reader, Instant)>,
    watches: Mutex<HashMap<Arc<Kind>, Arc<Watch<Unit>>>>,
}

impl Live {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        let mut cluster = cluster.clone();
        if !namespace.is_empty() {
            cluster.watches.confine_to(namespace);
        }
        let reader = Mutex::new((Reader::new(&cluster), Instant::now()));
        Self { namespace: namespace.into(), reader, watches: Mutex::default() }
    }

    pub async fn overview(&self) -> Result<Overview, Error> {
        let reader = self.reader();
        let kinds = reader.unit_kinds().await?;
        Overview::of(join_all(Vec::from_iter(kinds.iter().map(|kind| self.units(&reader, kind)))).await)
    }

    fn reader(&self) -> Reader {
        let mut current = self.reader.lock();
        if current.1.elapsed() > KINDS_STAND_FOR {
            *current = (Reader::new(&current.0.cluster), Instant::now());
        }
        current.0.clone()
    }

    /// A list stands in for a watch that is down, or says why it is.
    async fn units(&self, reader: &Reader, kind: &Arc<Kind>) -> Result<Vec<Unit>, Error> {
        let start = || reader.cluster.watches.of(kind, Scope::All);
        let watch = self.watches.lock().entry(kind.clone()).or_insert_with(start).clone();
        watch.listed_within(LIST_PATIENCE).await;
        match watch.all() {
            Some(units) => Ok(units.values().map(|unit| Unit::clone(unit)).collect()),
            None => reader.units(kind, &self.namespace).await,
        }
    }
}
