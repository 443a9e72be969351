//! `dependsOn`: whether other Kustomizations are ready, and whether they ever can be.

use std::collections::{HashMap, VecDeque};

use serde::Deserialize;

use super::problem::Problem;
use super::{Pass, source};
use crate::api::conditions::{Conditions, READY};
use crate::api::kustomization::{Dependency, SourceReference};
use crate::cluster::{Client, Followed, Key, Whole};
use crate::manifest::ObjectId;

/// The parts of another Kustomization that matter here. Its inventory may be large.
#[derive(Deserialize)]
struct Peer {
    spec: PeerSpec,
    #[serde(default)]
    status: PeerStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PeerSpec {
    source_ref: SourceReference,
    #[serde(default)]
    depends_on: Vec<Dependency>,
    #[serde(default)]
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PeerStatus {
    observed_generation: Option<i64>,
    conditions: Conditions,
    last_applied_revision: Option<String>,
}

/// Stops at the first dependency that is not ready, and leaves it in `blocker`, so that its next change
/// wakes this Kustomization.
pub async fn check(
    client: &Client,
    pass: &Pass,
    revision: &str,
    blocker: &mut Option<Followed<Whole>>,
) -> Result<(), Problem> {
    *blocker = None;
    let own = pass.key();
    let own_source = source::name(&own.namespace, &pass.spec.source_ref);
    for key in keys(own, &pass.spec.depends_on) {
        let mut dependency = follow(pass, key.clone());
        let complaint = match dependency.read(client).await {
            Ok(Some(object)) => complaint(&key, &object, &own_source, revision).map(String::from),
            Ok(None) => Some(format!(
                "not found: kustomizations.kustomize.toolkit.fluxcd.io {:?} not found",
                key.name
            )),
            Err(error) => Some(format!("cannot be read: {error}")),
        };
        let Some(complaint) = complaint else { continue };
        *blocker = Some(dependency);
        let edges = |key: &Key| {
            Some(keys(key, &pass.siblings().last_shown(key)?.decode::<Peer>().ok()?.spec.depends_on))
        };
        let cycle = cycle_through(own, &key, |key| edges(key).unwrap_or_default());
        let cycle = cycle.map(|cycle| format!(": dependsOn forms a cycle: {}", cycle.join(" -> ")));
        return Err(Problem::Dependency(format!(
            "dependency '{key}' {complaint}{}",
            cycle.unwrap_or_default()
        )));
    }
    Ok(())
}

/// Of Kustomizations that look healthy, the first that shares our source and is Ready only for an older
/// revision. It is left in `blocker`.
pub async fn first_lagging(
    client: &Client,
    pass: &Pass,
    ids: Vec<ObjectId>,
    revision: &str,
    blocker: &mut Option<Followed<Whole>>,
) -> Option<ObjectId> {
    *blocker = None;
    let own_source = source::name(&pass.key().namespace, &pass.spec.source_ref);
    for id in ids {
        let mut child = follow(pass, Key::new(&id.namespace, &id.name));
        let object = child.read(client).await;
        let lags = |object: &Whole| {
            object.decode::<Peer>().is_ok_and(|peer| !peer.spec.suspend)
                && complaint(child.key(), object, &own_source, revision).is_some()
        };
        if object.map_or(true, |object| object.is_some_and(|object| lags(&object))) {
            *blocker = Some(child);
            return Some(id);
        }
    }
    None
}

fn follow(pass: &Pass, key: Key) -> Followed<Whole> {
    let waker = pass.waker();
    Followed::new(pass.siblings(), key, move |_, _| waker.wake())
}

fn keys(dependant: &Key, dependencies: &[Dependency]) -> Vec<Key> {
    let key = |d: &Dependency| {
        Key::new(source::namespace_or(&dependant.namespace, d.namespace.as_deref()), &d.name)
    };
    dependencies.iter().map(key).collect()
}

fn complaint(key: &Key, object: &Whole, own_source: &source::Name, revision: &str) -> Option<&'static str> {
    let is_ready = |peer: &Peer| {
        peer.status.observed_generation == Some(object.metadata.generation)
            && peer.status.conditions.is_true(READY)
    };
    let Some(Peer { spec, status }) = object.decode().ok().filter(is_ready) else {
        return Some("is not ready");
    };
    let shares_source = source::name(&key.namespace, &spec.source_ref) == *own_source;
    (shares_source && status.last_applied_revision.as_deref() != Some(revision))
        .then_some("revision is not up to date")
}

/// The shortest way from `own` through `first` back to `own`.
fn cycle_through(own: &Key, first: &Key, dependencies_of: impl Fn(&Key) -> Vec<Key>) -> Option<Vec<String>> {
    let mut reached_from = HashMap::from([(first.clone(), own.clone())]);
    let mut queue = VecDeque::from([first.clone()]);
    while !reached_from.contains_key(own) {
        let key = queue.pop_front()?;
        for next in dependencies_of(&key) {
            reached_from.entry(next.clone()).or_insert_with(|| {
                queue.push_back(next);
                key.clone()
            });
        }
    }
    let between = std::iter::successors(reached_from.get(own), |key| reached_from.get(key))
        .take_while(|key| *key != own);
    let mut cycle: Vec<_> = [own].into_iter().chain(between).chain([own]).map(Key::to_string).collect();
    cycle.reverse();
    Some(cycle)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycle(own: &str, first: &str, edges: &[(&str, &str)]) -> Option<String> {
        let of = |key: &Key| {
            edges.iter().filter(|(from, _)| *from == key.name).map(|(_, to)| Key::new("n", to)).collect()
        };
        cycle_through(&Key::new("n", own), &Key::new("n", first), of).map(|cycle| cycle.join(" "))
    }

    #[test]
    fn a_cycle_is_named_only_to_its_members() {
        let edges = [("a", "b"), ("b", "x"), ("b", "c"), ("c", "a"), ("outside", "a")];
        assert_eq!(cycle("a", "b", &edges).unwrap(), "n/a n/b n/c n/a");
        assert_eq!(cycle("self", "self", &[]).unwrap(), "n/self n/self");
        assert_eq!(cycle("outside", "a", &edges), None);
    }
}
