//! Which of the cluster's sources a folder is a working copy of.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Error, Request};
use crate::api::kustomization::SourceKind;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::cluster::{self, Cluster, Key, Scope, Watch, Whole};
use crate::controllers::kustomization::preview::SourceName;
use crate::listing::abridged;
use crate::manifest::ObjectId;
use crate::report::{self, Reader, Unit, string};

const SOURCES_SHOWN: usize = 10;
const LIST_PATIENCE: Duration = Duration::from_secs(70);

/// Watches the Kustomizations. If only those of the namespace may be read, confines the cluster to that.
pub async fn kustomizations(
    reader: &Reader,
    cluster: &mut Cluster,
    namespace: &str,
) -> Result<Arc<Watch<Whole>>, Error> {
    let unserved =
        || cluster::Error::NotServed { kind: "Kustomization".into(), api_version: KUSTOMIZE_GROUP.into() };
    let kind = reader.kind(KUSTOMIZE_GROUP, "Kustomization").await?.ok_or_else(unserved)?;
    loop {
        let watch = cluster.watches.of(&kind, Scope::All);
        watch.listed_within(LIST_PATIENCE).await;
        if watch.all().is_some() {
            return Ok(watch);
        }
        // A watch does not say why it is down, and a list does.
        let seen = cluster.watches.namespace().unwrap_or_default();
        match reader.units(&kind, seen).await {
            Err(report::Error::Unreadable(_, error)) if error.is_forbidden() && seen != namespace => {
                cluster.watches.confine_to(namespace);
            }
            listed => return Err(listed.map_or_else(Error::from, |_| Error::Unwatched)),
        }
    }
}

/// The root of the files, and each source with its own ignore rules.
pub async fn choose(
    reader: &Reader,
    request: &Request,
    kustomizations: &Watch<Whole>,
) -> Result<(PathBuf, Vec<(SourceName, Option<String>)>), Error> {
    let mut ids = BTreeSet::new();
    for name in &request.sources {
        let name = if name.contains('/') { name.clone() } else { format!("GitRepository/{name}") };
        ids.insert(reader.find(&name, &request.namespace).await?);
    }
    if ids.is_empty() {
        let mut all = kustomizations.all().ok_or(Error::Unwatched)?;
        // One that is yet to be created may come from any.
        if all.keys().any(|key| request.wants(key)) {
            all.retain(|key, _| request.wants(key));
        }
        let source_of = |(key, object): (&Key, &Arc<Whole>)| {
            Unit::of(kustomizations.kind().id(key), &object.decode().ok()?).source
        };
        ids.extend(all.iter().filter_map(source_of));
    }
    let mut sources = Vec::new();
    for id in ids {
        let object = reader.get(&id).await?.unwrap_or_default();
        sources.push((id, object));
    }
    let clone = clone_around(&request.folder);
    let is_cloned = |(_, source): &(ObjectId, Value)| {
        let url = gix::url::parse(string(&source["spec"]["url"])).ok();
        clone.as_ref().zip(url).is_some_and(|((_, remotes), url)| remotes.contains(&place(&url)))
    };
    let is_a_clone = sources.iter().any(is_cloned);
    sources.retain(|source| !is_a_clone || !request.sources.is_empty() || is_cloned(source));
    // A merge reaches one branch of one repository.
    let targets: HashSet<_> = sources.iter().map(|(_, source)| source["spec"]["ref"].to_string()).collect();
    if request.sources.is_empty() && (if is_a_clone { targets.len() } else { sources.len() }) > 1 {
        return Err(Error::WhichSource(abridged(sources.iter().map(|(id, _)| id), SOURCES_SHOWN, ", ")));
    }
    let named = sources.into_iter().map(|(id, source)| {
        let kind =
            SourceKind::deserialize(Value::from(&*id.kind)).map_err(|_| Error::NoSource(id.clone()))?;
        Ok(((kind, Key::new(&id.namespace, &id.name)), source["spec"]["ignore"].as_str().map(String::from)))
    });
    let root = clone.filter(|_| is_a_clone).map_or_else(|| request.folder.clone(), |(root, _)| root);
    Ok((root, named.collect::<Result<_, Error>>()?))
}

/// The root of the Git working tree that holds the folder, and the places of its remotes.
fn clone_around(folder: &Path) -> Option<(PathBuf, HashSet<String>)> {
    let repository = gix::discover(folder.canonicalize().ok()?).ok()?;
    let remotes = repository.remote_names().into_iter().filter_map(|name| {
        let remote = repository.find_remote(name).ok()?;
        remote.url(gix::remote::Direction::Fetch).map(place)
    });
    Some((repository.workdir()?.to_owned(), remotes.collect()))
}

/// The same for every way to reach one repository.
fn place(url: &gix::Url) -> String {
    let path = url.path.to_string();
    format!("{}/{}", url.host().unwrap_or_default(), path.trim_matches('/').trim_end_matches(".git"))
        .to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_over_ssh_is_of_the_repository_that_the_cluster_reads_over_https() {
        let urls = [
            "git@example.com:Org/fleet.git",
            "ssh://git@example.com:22/org/fleet",
            "https://example.com/org/fleet/",
        ];
        assert_eq!(urls.map(|url| place(&gix::url::parse(url).unwrap())), ["example.com/org/fleet"; 3]);
    }
}
