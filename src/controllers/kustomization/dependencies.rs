//! `dependsOn`: whether other Kustomizations are ready, and whether they ever can be.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::options::Gate;
use super::problem::{DEPENDENCY_NOT_READY, Problem};
use super::{Kustomizations, Pass, source};
use crate::api::conditions::{ConditionStatus, Conditions, HEALTHY, READY, STALLED};
use crate::api::kustomization::{Dependency, SourceReference};
use crate::cluster::{Client, Followed, Key, Whole};
use crate::health::cel::Expression;
use crate::listing::clipped;
use crate::manifest::ObjectId;

const COMPLAINT_START: &str = "dependency '";
/// Each Kustomization that names a link writes its status when that link moves on. In a long chain, all would.
const LINKS_FOLLOWED: usize = 10;

/// The parts of another Kustomization that matter here. Its inventory may be large.
#[derive(Deserialize)]
struct Other {
    spec: OtherSpec,
    #[serde(default)]
    status: OtherStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OtherSpec {
    source_ref: SourceReference,
    #[serde(default)]
    depends_on: Vec<Dependency>,
    #[serde(default)]
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OtherStatus {
    observed_generation: Option<i64>,
    conditions: Conditions,
    last_applied_revision: Option<String>,
}

/// Stops at the first dependency that is not ready, and leaves it in `blocker`, so that its next change
/// wakes this Kustomization.
pub async fn check(
    controller: &Kustomizations,
    pass: &Pass,
    expressions: &[Option<Arc<Expression>>],
    revision: &str,
    blocker: &mut Option<Followed<Whole>>,
) -> Result<(), Problem> {
    *blocker = None;
    let own = pass.key();
    let own_source = source::name(&own.namespace, &pass.spec.source_ref);
    // A tenant may depend on any Kustomization, but must not learn another's errors that way.
    let may_see =
        |key: &Key| key.namespace == own.namespace || controller.service_account(&pass.spec).is_none();
    let is_additive = controller.options.is_on(Gate::AdditiveCELDependencyCheck);
    for (key, expression) in keys(own, &pass.spec.depends_on).into_iter().zip(expressions) {
        let mut dependency = follow(pass, key.clone());
        let complaint = match dependency.read(&controller.cluster.client).await {
            Ok(Some(object)) => {
                match evaluate(expression.clone(), pass.object(), &object, may_see(&key)).await {
                    Ok(true) if expression.is_some() && !is_additive => None,
                    Ok(true) => complaint(&key, &object, &own_source, revision).map(String::from),
                    Err(error) => Some(format!("is not ready: {error}")),
                    Ok(false) => Some("is not ready according to readyExpr eval".into()),
                }
            }
            Ok(None) => Some(format!(
                "not found: kustomizations.kustomize.toolkit.fluxcd.io {:?} not found",
                key.name
            )),
            Err(error) => Some(format!("cannot be read: {error}")),
        };
        let Some(complaint) = complaint else { continue };
        *blocker = Some(dependency);
        let edges = |key: &Key| shown(pass, key).map(|it| keys(key, &it.spec.depends_on)).unwrap_or_default();
        let root_cause = match cycle_through(own, &key, edges) {
            Some(cycle) => format!(": dependsOn forms a cycle: {}", cycle.join(" -> ")),
            None => root_cause(&key, |key| may_see(key).then(|| shown(pass, key))),
        };
        return Err(Problem::Dependency {
            complaint: format!("{COMPLAINT_START}{key}' {complaint}"),
            root_cause,
        });
    }
    Ok(())
}

async fn evaluate(
    expression: Option<Arc<Expression>>,
    own: &Whole,
    other: &Whole,
    may_see: bool,
) -> Result<bool, String> {
    let Some(expression) = expression else { return Ok(true) };
    let [own, other] = [own, other].map(|object| object.decode::<Value>().unwrap_or_default());
    let other = if may_see { other } else { readiness_of(&other) };
    let variables = Map::from_iter([("self".into(), own), ("dep".into(), other)]);
    let evaluated = tokio::task::spawn_blocking(move || expression.holds(&variables)).await;
    evaluated.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

/// What an expression may learn of a Kustomization that its tenant may not see.
fn readiness_of(object: &Value) -> Value {
    let pick = |from: &Value, keys: &[&str]| {
        Map::from_iter(keys.iter().filter_map(|key| Some((key.to_string(), from.get(key)?.clone()))))
    };
    let revisions =
        ["observedGeneration", "lastAppliedRevision", "lastAppliedOriginRevision", "lastAttemptedRevision"];
    let mut status = pick(&object["status"], &revisions);
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let conditions = conditions.map(|it| pick(it, &["type", "status", "reason", "observedGeneration"]));
    status.insert("conditions".into(), conditions.collect());
    json!({"metadata": pick(&object["metadata"], &["name", "namespace", "generation", "labels"]), "status": status})
}

/// Follows blocked Kustomizations to the first that is not. `look_up` gives `None` for one that may not be seen.
fn root_cause(first: &Key, look_up: impl Fn(&Key) -> Option<Option<Other>>) -> String {
    let (mut key, mut visited) = (first.clone(), HashSet::new());
    let state = loop {
        let other =
            match look_up(&key).filter(|_| visited.insert(key.clone()) && visited.len() <= LINKS_FOLLOWED) {
                Some(Some(other)) => other,
                Some(None) if key != *first => break Some("it does not exist".into()),
                _ => break None,
            };
        match other.blocker().filter(|_| !other.spec.suspend) {
            Some(next) => key = next,
            None => break other.trouble(),
        }
    };
    let link = (key != *first).then(|| format!("it is blocked by '{key}'"));
    link.into_iter().chain(state).map(|part| format!(": {part}")).collect()
}

impl Other {
    fn blocker(&self) -> Option<Key> {
        let ready = self.status.conditions.get(READY).filter(|ready| ready.reason == DEPENDENCY_NOT_READY)?;
        let (namespace, name) =
            ready.message.strip_prefix(COMPLAINT_START)?.split_once('\'')?.0.split_once('/')?;
        Some(Key::new(namespace, name))
    }

    /// `None` while it is simply at work.
    fn trouble(&self) -> Option<String> {
        let conditions = &self.status.conditions;
        let has = |kind, status| conditions.get(kind).filter(|condition| condition.status == status);
        let failure =
            has(READY, ConditionStatus::False).map(|it| format!("{}: {}", it.reason, clipped(&it.message)));
        let wait = has(HEALTHY, ConditionStatus::Unknown).map(|it| clipped(&it.message));
        self.spec.suspend.then(|| "it is suspended".into()).or(failure).or(wait)
    }
}

/// Whether a Kustomization, or the one that is about to have this name, will apply without anybody's help.
pub fn is_free_to_apply(pass: &Pass, key: &Key) -> bool {
    shown(pass, key)
        .is_none_or(|it| !it.spec.suspend && it.blocker().is_none() && !it.status.conditions.is_true(STALLED))
}

fn shown(pass: &Pass, key: &Key) -> Option<Other> {
    pass.siblings().last_shown(key)?.decode().ok()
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
            object.decode::<Other>().is_ok_and(|other| !other.spec.suspend)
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

pub fn keys(dependant: &Key, dependencies: &[Dependency]) -> Vec<Key> {
    let key = |d: &Dependency| {
        Key::new(source::namespace_or(&dependant.namespace, d.namespace.as_deref()), &d.name)
    };
    dependencies.iter().map(key).collect()
}

fn complaint(key: &Key, object: &Whole, own_source: &source::Name, revision: &str) -> Option<&'static str> {
    let is_ready = |other: &Other| {
        other.status.observed_generation == Some(object.metadata.generation)
            && other.status.conditions.is_true(READY)
    };
    let Some(Other { spec, status }) = object.decode().ok().filter(is_ready) else {
        return Some("is not ready");
    };
    let shares_source = source::name(&key.namespace, &spec.source_ref) == *own_source;
    (shares_source && status.last_applied_revision.as_deref() != Some(revision))
        .then_some("revision is not up to date")
}

/// The shortest way from `own` through `first` back to `own`.
pub fn cycle_through(
    own: &Key,
    first: &Key,
    dependencies_of: impl Fn(&Key) -> Vec<Key>,
) -> Option<Vec<String>> {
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
    fn a_failure_is_named_down_a_chain_but_not_to_its_far_end() {
        let link = |key: &Key| {
            let (reason, message) = match key.name.parse::<usize>().unwrap() {
                0 => ("BuildFailed", "broken".into()),
                at => (DEPENDENCY_NOT_READY, format!("{COMPLAINT_START}n/{}' is not ready", at - 1)),
            };
            let ready = json!({
                "type": READY, "status": "False", "reason": reason, "message": message,
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            });
            let spec = json!({"sourceRef": {"kind": "GitRepository", "name": "all"}});
            Some(Some(
                serde_json::from_value(json!({"spec": spec, "status": {"conditions": [ready]}})).unwrap(),
            ))
        };
        assert_eq!(root_cause(&Key::new("n", "9"), link), ": it is blocked by 'n/0': BuildFailed: broken");
        assert_eq!(root_cause(&Key::new("n", "500"), link), ": it is blocked by 'n/490'");
    }

    #[test]
    fn a_cycle_is_named_only_to_its_members() {
        let edges = [("a", "b"), ("b", "x"), ("b", "c"), ("c", "a"), ("outside", "a")];
        assert_eq!(cycle("a", "b", &edges).unwrap(), "n/a n/b n/c n/a");
        assert_eq!(cycle("self", "self", &[]).unwrap(), "n/self n/self");
        assert_eq!(cycle("outside", "a", &edges), None);
    }
}
