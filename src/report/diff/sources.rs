//! Which of the cluster's sources a folder is a working copy of.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::{Error, Request};
use crate::api::kustomization::SourceKind;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::cluster::{self, Key};
use crate::controllers::kustomization::preview::SourceName;
use crate::listing::abridged;
use crate::manifest::ObjectId;
use crate::report::{Reader, Unit, string};

const SOURCES_SHOWN: usize = 10;

/// With whether they are only those of the namespace, because the others may not be read.
pub async fn kustomizations(reader: &Reader, namespace: &str) -> Result<(Vec<Unit>, bool), Error> {
    let unserved =
        || cluster::Error::NotServed { kind: "Kustomization".into(), api_version: KUSTOMIZE_GROUP.into() };
    let kind = reader.kind(KUSTOMIZE_GROUP, "Kustomization").await?.ok_or_else(unserved)?;
    match reader.units(&kind, "").await {
        Err(crate::report::Error::Unreadable(_, error)) if error.is_forbidden() && !namespace.is_empty() => {
            Ok((reader.units(&kind, namespace).await?, true))
        }
        all => Ok((all?, false)),
    }
}

/// The root of the files, and each source with its own ignore rules.
pub async fn choose(
    reader: &Reader,
    request: &Request,
    kustomizations: &[Unit],
) -> Result<(PathBuf, Vec<(SourceName, Option<String>)>), Error> {
    let mut ids = BTreeSet::new();
    for name in &request.sources {
        let name = if name.contains('/') { name.clone() } else { format!("GitRepository/{name}") };
        ids.insert(reader.find(&name, &request.namespace).await?);
    }
    if ids.is_empty() {
        let is_wanted = |unit: &&Unit| request.wants(&Key::new(&unit.id.namespace, &unit.id.name));
        // One that is yet to be created may come from any.
        let is_new = !kustomizations.iter().any(|unit| is_wanted(&unit));
        ids.extend(
            kustomizations.iter().filter(|unit| is_new || is_wanted(unit)).filter_map(|it| it.source.clone()),
        );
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
