//! Which objects are for this cluster, and in which Namespaces they go.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::{Checked, Draft, unless_any};
use crate::api::rsync::SyncError;
use crate::controllers::rsync::knv::Code;
use crate::manifest::ObjectId;

pub const GROUP: &str = "configmanagement.gke.io";
const CLUSTER_NAMES: &str = "configsync.gke.io/cluster-name-selector";
const CLUSTER_SELECTOR: &str = "configmanagement.gke.io/cluster-selector";
pub const NAMESPACE_SELECTOR: &str = "configmanagement.gke.io/namespace-selector";
pub const ANNOTATIONS: [&str; 3] = [CLUSTER_NAMES, CLUSTER_SELECTOR, NAMESPACE_SELECTOR];

pub fn is_never_applied(id: &ObjectId) -> bool {
    is_cluster(id) || id.is(GROUP, "ClusterSelector") || id.is(GROUP, "NamespaceSelector")
}

pub fn is_for_some_clusters(draft: &Draft<'_>) -> bool {
    [CLUSTER_NAMES, CLUSTER_SELECTOR].iter().any(|key| draft.annotation(key).is_some())
}

fn is_cluster(id: &ObjectId) -> bool {
    id.is("clusterregistry.k8s.io", "Cluster")
}

fn labels(metadata: &Value) -> BTreeMap<String, String> {
    Deserialize::deserialize(&metadata["labels"]).unwrap_or_default()
}

/// Takes the selectors of one kind out of the drafts, each with whether it is dynamic.
fn take_selectors(drafts: &mut Vec<Draft<'_>>, kind: &str) -> Checked<HashMap<String, (Selector, bool)>> {
    let (mut selectors, mut errors) = (HashMap::new(), Vec::new());
    for draft in drafts.extract_if(.., |draft| draft.id.is(GROUP, kind)) {
        let tree = draft.object.to_value();
        let parsed = LabelSelector::deserialize(&tree["spec"]["selector"])
            .ok()
            .and_then(|it| Selector::try_from(it).ok());
        let mode = tree["spec"]["mode"].as_str().unwrap_or_default();
        match parsed.filter(|selector| !selector.selects_all()) {
            None => errors.push(
                draft.error(Code::BadSelector, "spec.selector must be a label selector, and not empty"),
            ),
            Some(_) if !["", "static", "dynamic"].contains(&mode) => {
                errors.push(draft.error(Code::BadSelector, "spec.mode must be static or dynamic"));
            }
            Some(selector) => {
                let earlier = selectors.insert(draft.id.name.clone(), (selector, mode == "dynamic"));
                errors.extend(earlier.map(|_| draft.error(Code::Duplicate, "it is declared more than once")));
            }
        }
    }
    unless_any(errors, selectors)
}

fn unknown(draft: &Draft<'_>, kind: &str, name: &str) -> SyncError {
    draft.error(Code::UnknownSelector, &format!("the source has no {kind} {name:?}"))
}

/// Leaves out what is for other clusters, with all that is in a Namespace for other clusters.
pub fn for_cluster<'a>(mut drafts: Vec<Draft<'a>>, cluster_name: &str) -> Checked<Vec<Draft<'a>>> {
    let misplaced = drafts.iter().filter(|draft| is_never_applied(&draft.id) && is_for_some_clusters(draft));
    unless_any(
        misplaced
            .map(|it| it.error(Code::MisplacedSelector, "this kind cannot be selected by cluster"))
            .collect(),
        (),
    )?;
    let selectors = take_selectors(&mut drafts, "ClusterSelector")?;
    let clusters = Vec::from_iter(drafts.extract_if(.., |draft| is_cluster(&draft.id)));
    let own_labels = clusters
        .iter()
        .rfind(|it| it.id.name == cluster_name)
        .map(|it| labels(&it.metadata))
        .unwrap_or_default();
    let mut errors = Vec::new();
    let mut is_active = |draft: &Draft<'_>| {
        let verdict = match (draft.annotation(CLUSTER_NAMES), draft.annotation(CLUSTER_SELECTOR)) {
            (None, None) => Ok(true),
            (Some(names), None) => Ok(!cluster_name.is_empty()
                && names.split(',').any(|name| name.trim().eq_ignore_ascii_case(cluster_name))),
            (None, Some(name)) => selectors
                .get(name)
                .map(|it| it.0.matches(&own_labels))
                .ok_or_else(|| unknown(draft, "ClusterSelector", name)),
            (Some(_), Some(_)) => Err(draft.error(
                Code::TwoClusterSelectors,
                &format!("it has both {CLUSTER_NAMES} and {CLUSTER_SELECTOR}"),
            )),
        };
        verdict.map_err(|error| errors.push(error)).unwrap_or(false)
    };
    let mut is_namespace_active = HashMap::<String, bool>::new();
    drafts.retain(|draft| {
        !draft.id.is("", "Namespace") || {
            let active = is_active(draft);
            *is_namespace_active.entry(draft.id.name.clone()).or_default() |= active;
            active
        }
    });
    drafts.retain(|draft| is_namespace_active.get(&draft.id.namespace) != Some(&false) && is_active(draft));
    unless_any(errors, drafts)
}

/// Copies each object that has a selector into the Namespaces that match. Also returns whether live ones count.
pub fn into_namespaces<'a>(
    mut drafts: Vec<Draft<'a>>,
    live: &[Value],
    most: usize,
) -> Checked<(Vec<Draft<'a>>, bool)> {
    let selectors = take_selectors(&mut drafts, "NamespaceSelector")?;
    // In Config Sync, one dynamic selector makes them all so. Doing less would prune what it made.
    let is_dynamic = selectors.values().any(|(_, is_dynamic)| *is_dynamic);
    let declared = drafts.iter().filter(|draft| draft.id.is("", "Namespace")).map(|draft| &*draft.metadata);
    let live = live.iter().filter(|metadata| is_dynamic && metadata["deletionTimestamp"].is_null());
    let namespaces = Vec::from_iter(
        declared.chain(live).filter_map(|it| Some((it["name"].as_str()?.to_owned(), labels(it)))),
    );
    let matching = |selector: &Selector| {
        BTreeSet::from_iter(namespaces.iter().filter(|it| selector.matches(&it.1)).map(|it| &it.0))
    };
    let selected: HashMap<_, _> =
        selectors.iter().map(|(name, (selector, _))| (&**name, matching(selector))).collect();
    let (mut placed, mut errors) = (Vec::new(), Vec::new());
    for draft in drafts {
        match draft
            .annotation(NAMESPACE_SELECTOR)
            .map(|name| selected.get(name).ok_or_else(|| unknown(&draft, "NamespaceSelector", name)))
        {
            None => placed.push(draft),
            Some(Err(error)) => errors.push(error),
            Some(Ok(names)) => placed.extend(names.iter().map(|name| Draft {
                id: ObjectId { namespace: name.to_string(), ..draft.id.clone() },
                ..draft.clone()
            })),
        }
        if placed.len() > most {
            return Err(vec![
                Code::TooManyObjects
                    .saying(format!("with their copies, the objects exceed the limit of {most}")),
            ]);
        }
    }
    unless_any(errors, (placed, is_dynamic))
}
