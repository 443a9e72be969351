//! Which kinds the server serves, read once and again after a miss.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{Client, Error, Key, Kind};

#[derive(Clone)]
pub struct Discovery(Arc<Shared>);

struct Shared {
    client: Client,
    catalog: Mutex<Arc<Catalog>>,
    /// Lets one caller read the catalog for all who miss at once. Holds the last failure, and when it came.
    reading: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

#[derive(Default)]
struct Catalog {
    requested_at: Option<Instant>,
    /// By group, with the versions that the server prefers first.
    kinds: HashMap<String, Vec<Arc<Kind>>>,
    /// Groups with a version that the server could not ask, so that a missing kind proves nothing.
    stale_groups: HashSet<String>,
    /// The kinds that have a status subresource.
    with_status: HashSet<Arc<Kind>>,
}

impl Discovery {
    pub(super) fn new(client: Client) -> Self {
        Self(Arc::new(Shared { client, catalog: Mutex::default(), reading: Default::default() }))
    }

    /// Finds a kind at `version`, or at the preferred one. Only a catalog requested after `since`
    /// can say that it is missing, so a run that passes one instant reads the catalog at most once.
    pub async fn find(
        &self,
        group: &str,
        kind: &str,
        version: Option<&str>,
        since: Instant,
    ) -> Result<Arc<Kind>, Error> {
        let cached = self.0.catalog.lock().find(group, kind, version);
        match cached {
            Ok(found) => Ok(found),
            Err(_) => self.catalog_since(since).await?.find(group, kind, version),
        }
    }

    /// Finds a kind at any version in a catalog requested after `since`. `None` is proof that the kind,
    /// and so each of its objects, is gone.
    pub async fn find_unless_gone(
        &self,
        group: &str,
        kind: &str,
        since: Instant,
    ) -> Result<Option<Arc<Kind>>, Error> {
        let catalog = self.catalog_since(since).await?;
        match catalog.find(group, kind, None) {
            Err(Error::NotServed { .. }) if !self.has_unserved_definition(&catalog, group, kind).await? => {
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    /// Each kind whose objects the server stores, at its preferred version, from a catalog requested
    /// after `since`. Fails if an API group for which `matters` holds is unavailable.
    pub async fn stored_kinds(
        &self,
        since: Instant,
        matters: impl Fn(&str) -> bool,
    ) -> Result<Vec<Arc<Kind>>, Error> {
        let catalog = self.catalog_since(since).await?;
        if let Some(group) = catalog.stale_groups.iter().filter(|group| matters(group)).min() {
            return Err(Error::GroupUnavailable(group.clone()));
        }
        let mut seen = HashSet::new();
        let kinds = catalog.kinds.values().flatten().filter(|kind| kind.watchable && matters(&kind.group));
        Ok(kinds.filter(|kind| seen.insert((&kind.group, &kind.plural))).cloned().collect())
    }

    /// Whether a catalog requested after `since` has the kind at this version.
    pub async fn serves(
        &self,
        group: &str,
        kind: &str,
        version: &str,
        since: Instant,
    ) -> Result<bool, Error> {
        match self.catalog_since(since).await?.find(group, kind, Some(version)) {
            Err(Error::NotServed { .. }) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// The group and kind that kubectl would take a word for: `deploy`, `Deployment` or `deployments.apps`.
    pub async fn kind_called(&self, word: &str) -> Result<Option<(String, String)>, Error> {
        let (name, wanted_group) =
            word.split_once('.').map_or((word, None), |(name, group)| (name, Some(group)));
        for path in ["/api", "/apis"] {
            let groups: APIGroupDiscoveryList =
                self.0.client.get_path(path, ACCEPT_AGGREGATED_DISCOVERY_V2).await?;
            for listed in groups.items {
                let group = listed.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
                for resource in listed.versions.into_iter().flat_map(|version| version.resources) {
                    let Some(kind) = resource.response_kind.and_then(|it| it.kind) else { continue };
                    let mut names = resource.short_names.iter().chain(&resource.resource).chain([&kind]);
                    if names.any(|it| it.eq_ignore_ascii_case(name))
                        && wanted_group.is_none_or(|it| it == group)
                    {
                        return Ok(Some((group, kind.clone())));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Whether the last catalog gave the kind a status subresource.
    pub fn has_status(&self, kind: &Kind) -> bool {
        self.0.catalog.lock().with_status.contains(kind)
    }

    /// For callers that were told that a path from the catalog is not served.
    pub fn invalidate(&self) {
        let mut catalog = self.0.catalog.lock();
        *catalog = Arc::new(Catalog { with_status: catalog.with_status.clone(), ..Catalog::default() });
    }

    /// A CRD is missing from discovery while it serves no version, and for a moment after it or the
    /// server starts. Its objects still exist.
    async fn has_unserved_definition(
        &self,
        catalog: &Catalog,
        group: &str,
        kind: &str,
    ) -> Result<bool, Error> {
        let (client, definitions) = (&self.0.client, Kind::custom_resource_definition());
        for listed in client.list_metadata(&definitions, "").await? {
            let name = listed["metadata"]["name"].as_str().unwrap_or_default();
            let Some((plural, _)) = name.split_once('.').filter(|(_, suffix)| *suffix == group) else {
                continue;
            };
            if catalog.kinds.get(group).into_iter().flatten().any(|served| served.plural == plural) {
                continue;
            }
            let definition: Option<Value> = client.get(&definitions, &Key::new("", name)).await?;
            if definition.is_some_and(|definition| definition["spec"]["names"]["kind"] == kind) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn catalog_since(&self, since: Instant) -> Result<Arc<Catalog>, Error> {
        let asked_at = Instant::now();
        let mut failure = self.0.reading.lock().await;
        let current = self.0.catalog.lock().clone();
        if current.requested_at >= Some(since) {
            return Ok(current);
        }
        // If each who has waited tried again, the last would wait for all their deadlines.
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| *at > asked_at) {
            return Err(error.clone());
        }
        let mut catalog = Catalog { requested_at: Some(Instant::now()), ..Catalog::default() };
        let read =
            |path| self.0.client.get_path::<APIGroupDiscoveryList>(path, ACCEPT_AGGREGATED_DISCOVERY_V2);
        let (core, others) = futures::try_join!(read("/api"), read("/apis"))
            .inspect_err(|error| *failure = Some((Instant::now(), error.clone())))?;
        if core.items.is_empty() || others.items.is_empty() {
            return Err(Error::Unreadable("no aggregated discovery, which Kubernetes has from 1.27".into()));
        }
        catalog.add(core);
        catalog.add(others);
        let catalog = Arc::new(catalog);
        *self.0.catalog.lock() = catalog.clone();
        Ok(catalog)
    }
}

impl Catalog {
    fn add(&mut self, groups: APIGroupDiscoveryList) {
        for listed in groups.items {
            let group = listed.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for version in listed.versions {
                if version.freshness.as_deref() == Some("Stale") {
                    self.stale_groups.insert(group.clone());
                }
                let kinds = version.resources.into_iter().filter_map(|resource| {
                    let kind = Arc::new(Kind {
                        group: group.clone(),
                        version: version.version.clone()?,
                        name: resource.response_kind?.kind?,
                        plural: resource.resource?,
                        namespaced: resource.scope? == "Namespaced",
                        watchable: resource.verbs.iter().any(|verb| verb == "watch"),
                    });
                    let has_status =
                        resource.subresources.iter().any(|it| it.subresource.as_deref() == Some("status"));
                    self.with_status.extend(has_status.then(|| kind.clone()));
                    Some(kind)
                });
                self.kinds.entry(group.clone()).or_default().extend(kinds);
            }
        }
    }

    fn find(&self, group: &str, kind: &str, version: Option<&str>) -> Result<Arc<Kind>, Error> {
        let mut served = self.kinds.get(group).into_iter().flatten();
        match served.find(|k| k.name == kind && version.is_none_or(|version| k.version == version)) {
            Some(found) => Ok(found.clone()),
            None if self.stale_groups.contains(group) => Err(Error::GroupUnavailable(group.into())),
            None => {
                let api_version = [group, version.unwrap_or_default()].join("/").trim_matches('/').to_owned();
                Err(Error::NotServed { kind: kind.into(), api_version })
            }
        }
    }
}
