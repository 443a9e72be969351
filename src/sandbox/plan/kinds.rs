//! The CRDs that a plan needs and does not hold.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::adjust::without_callback;
use super::{Plan, Planner, StandIn, is_near_miss};
use crate::api::crds;
use crate::api::names::{KUSTOMIZE_GROUP, SOURCE_GROUP};
use crate::manifest::{Object, ObjectId};
use crate::render::is_built_in;
use crate::sandbox::{items, text};
use crate::sync::is_custom;

pub const SOURCE_KINDS: [&str; 4] = ["GitRepository", "OCIRepository", "Bucket", "ExternalArtifact"];

/// Flux's kinds by the first label of their group. All are namespaced.
const FLUX_KINDS: [(&str, &[&str]); 6] = [
    ("kustomize", &["Kustomization"]),
    ("source", &SOURCE_KINDS),
    ("source", &["HelmRepository", "HelmChart"]),
    ("helm", &["HelmRelease"]),
    ("notification", &["Alert", "Provider", "Receiver"]),
    ("image", &["ImageRepository", "ImagePolicy", "ImageUpdateAutomation"]),
];
const STAND_IN_MARK: &str = "unapproved, a stand-in of the sandbox";
const FLUX_DOMAIN: &str = ".toolkit.fluxcd.io";

/// The built-in kinds.
#[derive(Default)]
pub struct Served(pub BTreeSet<ObjectId>);

impl Served {
    /// Whether the kind is one of a later Kubernetes, or of a feature that is off. One that Kubernetes has
    /// dropped, or never had, is the repository's fault.
    pub fn is_too_old_for(&self, Object { id, version, .. }: &Object) -> bool {
        !id.group.is_empty()
            && !is_custom(id)
            && !self.0.contains(&kind_of(id))
            && (is_built_in(&format!("{}/v1", id.group), &id.kind)
                || (id.group.ends_with(".k8s.io") && version.contains("alpha")))
    }
}

/// A kind, as an id with no name.
pub fn kind_of(id: &ObjectId) -> ObjectId {
    ObjectId::new(&id.group, &id.kind, "", "")
}

fn defined_by(definition: &Value) -> ObjectId {
    ObjectId::new(text(&definition["spec"]["group"]), text(&definition["spec"]["names"]["kind"]), "", "")
}

pub fn is_of_flux(id: &ObjectId) -> bool {
    id.group.ends_with(FLUX_DOMAIN)
}

fn flux_kinds() -> impl Iterator<Item = ObjectId> {
    let of_group = |(label, kinds): (&'static str, &'static [&str])| {
        kinds.iter().map(move |kind| ObjectId::new(&format!("{label}{FLUX_DOMAIN}"), kind, "", ""))
    };
    FLUX_KINDS.into_iter().flat_map(of_group)
}

/// The kinds that the sandbox itself reads. A repository's own CRDs for them may be of any age, and are
/// not applied.
fn pinned_definitions() -> BTreeMap<ObjectId, Value> {
    let ours = BTreeMap::from_iter(crds::all().into_iter().map(|it| (defined_by(&it), it)));
    let sources = SOURCE_KINDS.map(|kind| ObjectId::new(SOURCE_GROUP, kind, "", ""));
    let pin = |kind: ObjectId| {
        let mut definition = ours.get(&kind).cloned().unwrap_or_else(|| {
            let mut definition = permissive(&kind, true, ["v1"]);
            definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
            definition
        });
        definition["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/reconcile"] = "disabled".into();
        (kind, definition)
    };
    sources.into_iter().chain([ObjectId::new(KUSTOMIZE_GROUP, "Kustomization", "", "")]).map(pin).collect()
}

impl Plan {
    /// The CRDs that it renders, by kind.
    pub fn defined_kinds(&self) -> BTreeMap<ObjectId, Value> {
        let definitions = self.objects.values().filter(|(_, it)| it.id.kind == "CustomResourceDefinition");
        definitions.map(|(_, it)| it.to_value()).map(|it| (defined_by(&it), it)).collect()
    }

    pub(super) fn find_definitions(&mut self, planner: &Planner) {
        let (defined, mut pinned) = (self.defined_kinds(), pinned_definitions());
        let supplied = BTreeMap::from_iter(planner.definitions.iter().map(|it| (defined_by(it), it)));
        let mut known = Vec::from_iter(flux_kinds());
        known.extend(defined.keys().chain(supplied.keys()).chain(&planner.served.0).cloned());
        let mut used = BTreeMap::<_, Vec<_>>::new();
        for object in self.units.values().flat_map(|unit| unit.objects()).filter(|it| is_custom(&it.id)) {
            used.entry(kind_of(&object.id)).or_default().push(object);
        }
        let mut stood_in = BTreeMap::new();
        for (kind, objects) in used {
            let versions = BTreeSet::from_iter(objects.iter().map(|object| &*object.version));
            if let Some(definition) = pinned.get_mut(&kind) {
                let old = versions.into_iter().filter(|version| was_served(version, defined.get(&kind)));
                let old = Vec::from_iter(old.map(|name| version(name, false)));
                stood_in.extend((!old.is_empty()).then_some((kind, StandIn::Version)));
                definition["spec"]["versions"] =
                    [items(&definition["spec"]["versions"]), &old].concat().into();
            } else if let Some(definition) = defined.get(&kind) {
                // Flux is installed before anything is synced.
                self.definitions.extend(is_of_flux(&kind).then(|| installable(definition)));
            } else if planner.defined_before.contains(&kind) {
                continue;
            } else if let Some(definition) = supplied.get(&kind) {
                self.definitions.push(installable(definition));
            } else if !is_misspelt(&kind, &known) {
                self.definitions.push(permissive(&kind, is_namespaced(&kind, &objects), versions));
                stood_in.insert(kind, StandIn::Definition);
            }
        }
        self.definitions.extend(pinned.into_values());
        for unit in self.units.values_mut() {
            let kinds = unit.objects().iter().map(|it| (kind_of(&it.id), it.version.clone()));
            for (kind, version) in BTreeSet::from_iter(kinds) {
                let name = format!("{}.{}", kind.kind, kind.group);
                match stood_in.get(&kind) {
                    Some(StandIn::Version) if version != "v1" => {
                        unit.stand_ins.add(StandIn::Version, format!("{name}/{version}"))
                    }
                    Some(StandIn::Definition) => unit.stand_ins.add(StandIn::Definition, name),
                    _ => {}
                }
            }
        }
    }
}

/// Whether this is an old version of one of Flux's kinds, which the repository's own Flux may serve.
fn was_served(version: &str, own_definition: Option<&Value>) -> bool {
    let is_served = |it: &Value| it["name"] == version && it["served"] == true;
    ["v1beta1", "v1beta2"].contains(&version)
        && own_definition.is_none_or(|it| items(&it["spec"]["versions"]).iter().any(is_served))
}

pub fn is_misspelt(kind: &ObjectId, known: &[ObjectId]) -> bool {
    let is_meant = |it: &ObjectId| {
        (it.group == kind.group && is_near_miss(&kind.kind, &it.kind))
            || (it.kind == kind.kind && is_near_miss(&kind.group, &it.group))
            // The groups of Kubernetes' own CRDs repeat no built-in kind.
            || (it.kind == kind.kind && !is_custom(it) && kind.group.ends_with(".k8s.io"))
    };
    !known.contains(kind) && known.iter().any(is_meant)
}

/// kustomize gives a namespace to every custom resource, so having one proves nothing.
fn is_namespaced(kind: &ObjectId, objects: &[&Object]) -> bool {
    let placed = BTreeSet::from_iter(objects.iter().map(|it| &it.id).filter(|id| !id.namespace.is_empty()));
    let repeats_a_name = BTreeSet::from_iter(placed.iter().map(|id| &id.name)).len() < placed.len();
    let sounds_global =
        kind.kind.strip_prefix("Cluster").is_some_and(|it| !it.is_empty()) || kind.kind.ends_with("Class");
    is_of_flux(kind)
        || repeats_a_name
        || !(sounds_global || objects.iter().any(|it| it.id.namespace.is_empty()))
}

fn installable(definition: &Value) -> Value {
    Object::new(definition).ok().and_then(|it| without_callback(&it)).unwrap_or_else(|| definition.clone())
}

pub fn is_permissive(definition: &Value) -> bool {
    definition["metadata"]["annotations"]["api-approved.kubernetes.io"] == STAND_IN_MARK
}

/// With no status subresource, an object is healthy as soon as it exists.
fn permissive<'a>(
    kind: &ObjectId,
    is_namespaced: bool,
    versions: impl IntoIterator<Item = &'a str>,
) -> Value {
    let plural = plural(&kind.kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{}", kind.group),
            // Groups under k8s.io need it.
            "annotations": {"api-approved.kubernetes.io": STAND_IN_MARK},
        },
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.kind, "plural": plural},
            "scope": if is_namespaced { "Namespaced" } else { "Cluster" },
            "versions": Vec::from_iter(versions.into_iter().enumerate().map(|(index, name)| version(name, index == 0))),
        },
    })
}

fn version(name: &str, is_stored: bool) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({"name": name, "served": true, "storage": is_stored, "schema": {"openAPIV3Schema": schema}})
}

/// Roles name a kind by its plural.
fn plural(noun: &str) -> String {
    match noun.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| noun.ends_with(end)) => format!("{noun}es"),
        _ => format!("{noun}s"),
    }
}
