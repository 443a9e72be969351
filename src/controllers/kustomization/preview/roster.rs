//! The Kustomizations that build from the proposed sources, each with the spec that its parent gives it and
//! the variables that others render for it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

use super::{KUSTOMIZATIONS_AT_ONCE, Outlook, Preview};
use crate::api::Artifact;
use crate::api::kustomization::KustomizationSpec;
use crate::api::names::{KUSTOMIZE_GROUP, OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL};
use crate::cluster::{Key, Whole};
use crate::controllers::kustomization::problem::Problem;
use crate::controllers::kustomization::references::{Holder, Overrides, variable_sources};
use crate::controllers::kustomization::{FLUX, references, source};
use crate::manifest::{Object, ObjectId};
use crate::render::Rendered;
use crate::sync::Action;

/// Each round follows one more link from a build to a spec or to variables. Those links may form a cycle.
const ROUNDS: usize = 16;

#[derive(Clone)]
pub struct Member {
    pub spec: Arc<KustomizationSpec>,
    /// Its manifest, if a parent applies one.
    pub declared: Option<Arc<Value>>,
    pub artifact: Artifact,
    pub build: Result<Arc<Rendered>, String>,
}

pub struct Roster {
    pub live: HashMap<Key, Arc<Whole>>,
    pub members: BTreeMap<Key, Member>,
    /// The Namespaces that some build holds.
    pub namespaces: HashSet<String>,
    /// The groups and kinds that the CRDs of some build define.
    pub kinds: HashSet<(String, String)>,
    /// For each Kustomization and ConfigMap of a build: whose build that is, and the object.
    pub providers: HashMap<ObjectId, (Key, Object)>,
    /// Whether lists of all that Kustomizations manage cost less than a request for each wanted object.
    pub is_worth_listing: bool,
}

#[derive(Deserialize)]
struct WithSpec {
    spec: KustomizationSpec,
}

pub fn spec_of(object: &Whole) -> Option<KustomizationSpec> {
    object.decode::<WithSpec>().ok().map(|it| it.spec)
}

impl Roster {
    pub async fn gather(
        preview: &Preview,
        live: HashMap<Key, Arc<Whole>>,
        is_wanted: impl Fn(&Key) -> bool,
    ) -> Self {
        let (members, namespaces, kinds, providers) = Default::default();
        let mut roster = Self { live, members, namespaces, kinds, providers, is_worth_listing: true };
        let Some(proposal) = &preview.controller.proposal else { return roster };
        for _ in 0..ROUNDS {
            let mut specs = roster.specs();
            specs.retain(|key, (spec, _)| {
                proposal.artifact(&source::name(&key.namespace, &spec.source_ref)).is_some()
            });
            let variables =
                roster.variables(specs.iter().flat_map(|(key, (spec, _))| variable_sources(key, spec)));
            let before = std::mem::replace(&mut *proposal.variables.lock(), variables.clone());
            let is_built = |key: &Key, spec: &KustomizationSpec| {
                roster.members.get(key).is_some_and(|member| *member.spec == *spec)
                    && variable_sources(key, spec).iter().all(|it| before.get(it) == variables.get(it))
            };
            let is_settled = specs.len() == roster.members.len()
                && specs.iter().all(|(key, (spec, _))| is_built(key, spec));
            let members = stream::iter(specs).map(|(key, (spec, declared))| {
                let known =
                    roster.members.get(&key).filter(|_| is_built(&key, &spec)).map(|it| it.build.clone());
                async move {
                    let artifact = proposal.artifact(&source::name(&key.namespace, &spec.source_ref))?;
                    let build = match known {
                        Some(build) => build,
                        None => build(preview, &key, &spec, &artifact).await.map_err(|it| it.message()),
                    };
                    Some((key, Member { spec: spec.into(), declared, artifact, build }))
                }
            });
            let members: Vec<_> = members.buffer_unordered(KUSTOMIZATIONS_AT_ONCE).collect().await;
            roster.members = members.into_iter().flatten().collect();
            if is_settled {
                break;
            }
        }
        roster.note_definitions();
        let wanted = roster.members.iter().filter(|(key, _)| is_wanted(key)).flat_map(|(_, it)| &it.build);
        // One request costs about as much as listing the objects of one usual Kustomization.
        roster.is_worth_listing = wanted.map(|build| build.objects.len()).sum::<usize>() > roster.live.len();
        roster
    }

    /// What the builds put into this cluster.
    fn local_objects(&self) -> impl Iterator<Item = &Object> {
        let local = self.members.values().filter(|member| member.spec.kube_config.is_none());
        local.filter_map(|member| member.build.as_ref().ok()).flat_map(|build| &build.objects)
    }

    fn specs(&self) -> BTreeMap<Key, (KustomizationSpec, Option<Arc<Value>>)> {
        let staying = self.live.iter().filter(|(_, object)| object.metadata.deletion_timestamp.is_none());
        let mut specs: BTreeMap<_, _> =
            staying.filter_map(|(key, object)| Some((key.clone(), (spec_of(object)?, None)))).collect();
        for object in self.local_objects().filter(|object| object.id.is(KUSTOMIZE_GROUP, "Kustomization")) {
            let (key, declared) = (Key::new(&object.id.namespace, &object.id.name), object.to_value());
            let live = self.live.get(&key).and_then(|live| live.decode::<Value>().ok());
            let switches = (FLUX.read_switches)(&declared["metadata"]);
            let is_left_alone =
                |live: &Value| switches.create_only || (FLUX.read_switches)(&live["metadata"]).ignored;
            // The parent's dry-run reports a spec that is not valid.
            if let Ok(mut spec) = KustomizationSpec::deserialize(&declared["spec"])
                && !switches.ignored
                && !live.as_ref().is_some_and(is_left_alone)
            {
                // A suspension by hand outlasts an apply that does not mention it.
                spec.suspend |= declared["spec"]["suspend"].is_null()
                    && live.is_some_and(|live| live["spec"]["suspend"] == true);
                specs.insert(key, (spec, Some(declared.into())));
            }
        }
        specs
    }

    fn variables(&self, named: impl Iterator<Item = Holder>) -> Overrides {
        let named: HashSet<_> = named.collect();
        let holders = self.local_objects().filter(|it| it.id.is("", "Secret") || it.id.is("", "ConfigMap"));
        let proposed = holders.filter_map(|object| {
            let name = (object.id.kind == "Secret", Key::new(&object.id.namespace, &object.id.name));
            let object = named.contains(&name).then(|| object.to_value())?;
            let (switches, entries) =
                ((FLUX.read_switches)(&object["metadata"]), references::entries_of(&object, name.0));
            (!switches.ignored && !switches.create_only).then_some((name, entries.into()))
        });
        proposed.collect()
    }

    fn note_definitions(&mut self) {
        let builds = self.members.iter().filter_map(|(key, member)| Some((key, member.build.as_ref().ok()?)));
        for (key, object) in builds.flat_map(|(key, build)| build.objects.iter().map(move |it| (key, it))) {
            if object.id.is(KUSTOMIZE_GROUP, "Kustomization") || object.id.is("", "ConfigMap") {
                self.providers.insert(object.id.clone(), (key.clone(), object.clone()));
            } else if object.id.is("", "Namespace") {
                self.namespaces.insert(object.id.name.clone());
            } else if object.id.is("apiextensions.k8s.io", "CustomResourceDefinition") {
                let spec = &object.to_value()["spec"];
                let defined = spec["group"].as_str().zip(spec["names"]["kind"].as_str());
                self.kinds.extend(defined.map(|(group, kind)| (group.into(), kind.into())));
            }
        }
    }

    /// A live Kustomization, the one that applies it, and so on.
    pub fn lineage(&self, key: &Key) -> Vec<Key> {
        let mut seen = HashSet::from([key.clone()]);
        let parent = |key: &Key| {
            let labels = &self.live.get(key)?.metadata.labels;
            let parent = Key::new(labels.get(OWNER_NAMESPACE_LABEL)?, labels.get(OWNER_NAME_LABEL)?);
            seen.insert(parent.clone()).then_some(parent)
        };
        std::iter::successors(Some(key.clone()), parent).collect()
    }

    /// The ancestors whose new build lacks their link to it, so that they may delete it.
    pub fn disowning(&self, key: &Key) -> Vec<Key> {
        let lineage = self.lineage(key);
        let is_cut = |(child, parent): &(&Key, &Key)| {
            let id = ObjectId::new(KUSTOMIZE_GROUP, "Kustomization", &child.namespace, &child.name);
            self.members.get(parent).is_some_and(|it| it.build.is_ok()) && !self.providers.contains_key(&id)
        };
        lineage.iter().zip(&lineage[1..]).filter(is_cut).map(|(_, parent)| parent.clone()).collect()
    }

    /// The Kustomizations of this cluster that are among what another prunes.
    pub fn deleted_by(&self, outlook: &Outlook) -> Vec<Key> {
        let spec = self.live.get(&outlook.key).and_then(|live| spec_of(live));
        if spec.is_none_or(|spec| spec.kube_config.is_some()) {
            return Vec::new();
        }
        let deleted =
            outlook.pruned.changes.iter().filter(|it| it.action == Action::Deleted).map(|it| &it.id);
        let ids = deleted.chain(outlook.pruned.waiting.iter().map(|(id, _)| id));
        let children = ids.filter(|id: &&ObjectId| id.is(KUSTOMIZE_GROUP, "Kustomization"));
        children
            .map(|id| Key::new(&id.namespace, &id.name))
            .filter(|key| self.live.contains_key(key))
            .collect()
    }
}

async fn build(
    preview: &Preview,
    key: &Key,
    spec: &KustomizationSpec,
    artifact: &Artifact,
) -> Result<Arc<Rendered>, Problem> {
    let controller = &preview.controller;
    let tree = controller.artifacts.tree(&artifact.url, &artifact.digest).await.map_err(Problem::Download)?;
    let request = references::request(controller, key, spec, &Overrides::new(), &mut None).await?;
    controller.renderer.render(&key.to_string(), tree, &request).await.map_err(Problem::Build)
}
