//! Everything that a revision would deploy, found by building it all ahead of the controller.
//!
//! The controller meets a Kustomization only when its dependencies are ready, so it cannot tell what comes
//! later from what never comes. A plan can, and the sandbox stands in only for the latter.

pub mod adjust;
mod generator;
pub mod kinds;
mod namespaces;
pub mod root;
mod secrets;
mod sources;
mod stand_in;
#[cfg(test)]
pub mod tests;
mod variables;
mod waits;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

pub use sources::{Download, Supply};
pub use stand_in::{StandIn, StandIns};

use super::builds::{Build, Builds};
use super::repository::files::Files;
use super::repository::{Names, Revision};
use super::{Error, id_of, text};
use crate::api::kustomization::KustomizationSpec;
use crate::api::names::SOURCE_GROUP;
use crate::manifest::{Object, ObjectId};
use kinds::Served;
use root::Root;

pub struct Settings {
    /// The folder to sync, from the root of the repository.
    pub entry: String,
    pub target_namespace: Option<String>,
    /// Those that the user says exist.
    pub namespaces: Vec<String>,
    pub names: Names,
    pub fetch: bool,
}

pub struct Planner {
    pub settings: Settings,
    pub builds: Builds,
    pub served: Arc<Served>,
    /// CRDs to use for kinds that no manifest defines.
    pub definitions: Vec<Value>,
    /// By source.
    pub fetched: BTreeMap<ObjectId, Download>,
    /// The objects and kinds of earlier revisions. One that a change removes gets no stand-in.
    pub defined_before: BTreeSet<ObjectId>,
}

pub struct Plan {
    pub revision: Arc<Revision>,
    pub root: Root,
    pub units: BTreeMap<ObjectId, Unit>,
    pub objects: Rendered,
    pub sources: BTreeMap<ObjectId, Supply>,
    /// The CRDs to install.
    pub definitions: Vec<Value>,
    pub namespaces: BTreeSet<String>,
    /// ConfigMaps and Secrets of placeholders.
    pub variables: BTreeMap<ObjectId, Value>,
    /// Objects that the Kustomization which renders them needs in order to build.
    pub seeds: BTreeMap<ObjectId, Value>,
}

/// Each object with the Kustomization that renders it.
pub type Rendered = BTreeMap<ObjectId, (ObjectId, Object)>;

/// One Kustomization.
#[derive(Default)]
pub struct Unit {
    pub spec: KustomizationSpec,
    pub parent: Option<ObjectId>,
    pub built: Option<(Arc<Files>, Arc<Build>)>,
    /// Why the controller is not to run it.
    pub excuse: Option<String>,
    /// Why a success would not prove that it deploys.
    pub doubts: Vec<String>,
    pub stand_ins: StandIns,
    /// Health checks and dependencies that cannot be awaited here.
    pub waived: BTreeSet<ObjectId>,
    /// A health check on an object that nothing creates.
    pub hopeless_check: Option<ObjectId>,
    /// Of one with an excuse, why its dependencies would never be ready.
    pub dependency_fault: Option<String>,
}

impl Unit {
    /// Those that are applied to the sandbox.
    pub fn objects(&self) -> &[Object] {
        self.built.as_ref().filter(|_| self.excuse.is_none()).map_or(&[], |(_, build)| &build.objects)
    }

    /// Whether it may hold objects that the plan lacks.
    fn is_opaque(&self) -> bool {
        self.excuse.is_some() || self.stand_ins.0.contains_key(&StandIn::RemoteBase)
    }
}

impl Planner {
    pub async fn plan(&mut self, revision: Arc<Revision>) -> Result<Arc<Plan>, Error> {
        let files = revision.files(None)?;
        let root = Root::find(&files, &self.settings, &mut self.builds).await;
        let mut plan = walk::walk(self, revision, root).await;
        self.builds.forget();
        plan.note_adjustments(&self.served, &files);
        plan.find_seeds();
        plan.find_namespaces(self, &files);
        plan.find_definitions(self);
        plan.find_waits(&self.served);
        Ok(Arc::new(plan))
    }

    pub fn remember(&mut self, plan: &Plan) {
        self.defined_before.extend(plan.objects.keys().cloned());
        self.defined_before.extend(plan.defined_kinds().into_keys());
    }
}

impl Plan {
    pub fn root_id(&self) -> ObjectId {
        id_of(&self.root.manifest)
    }

    pub fn source_of(&self, id: &ObjectId, spec: &KustomizationSpec) -> Option<&Supply> {
        self.sources.get(&source_id(id, spec))
    }

    /// A Kustomization, its parent, and so on.
    fn lineage<'a>(&'a self, id: &'a ObjectId) -> impl Iterator<Item = &'a ObjectId> {
        std::iter::successors(Some(id), |id| self.units.get(id)?.parent.as_ref())
    }

    /// Whether `user` is among the first Kustomizations of the cluster, and needs an object that only it or its
    /// descendants render. Whoever set the cluster up must have created that by hand.
    fn needs_seed(&self, user: &ObjectId, object: &ObjectId) -> bool {
        let root = self.root_id();
        self.lineage(user).take(2).any(|id| *id == root)
            && self.object(object).is_some_and(|(owner, _)| self.lineage(owner).any(|id| id == user))
    }

    /// A Kustomization and all that run before it.
    fn predecessors(&self, id: &ObjectId) -> BTreeMap<&ObjectId, &Unit> {
        let (mut found, mut pending) = (BTreeMap::new(), vec![id.clone()]);
        while let Some(id) = pending.pop() {
            if let Some((id, unit)) = self.units.get_key_value(&id)
                && found.insert(id, unit).is_none()
            {
                pending.extend(waits::dependencies(id, &unit.spec).chain(unit.parent.clone()));
            }
        }
        found
    }

    /// What might create an object that no manifest holds, in time for the Kustomization `user`.
    fn unseen_maker(&self, user: &ObjectId, wanted: &ObjectId) -> Option<ObjectId> {
        // None can create what it has to wait for.
        let is_in_time = |id: &ObjectId| id != user || wanted.group != user.group;
        let opaque =
            self.predecessors(user).into_iter().find(|(id, unit)| unit.is_opaque() && is_in_time(id));
        let mentions = |object: &Object| {
            let has = |word: &str| memchr::memmem::find(&object.json, word.as_bytes()).is_some();
            object.id.kind == "ResourceSet" && has(&wanted.kind) && has(&wanted.name)
        };
        let template = || self.objects.values().map(|(_, object)| object).find(|it| mentions(it));
        opaque.map(|(id, _)| id).or_else(|| Some(&template()?.id)).cloned()
    }

    /// A manifest may give a cluster-scoped object a namespace.
    pub fn object(&self, id: &ObjectId) -> Option<&(ObjectId, Object)> {
        self.objects.get(id).or_else(|| {
            let of_kind = self.objects.range(ObjectId::new(&id.group, &id.kind, "", "")..);
            let mut of_kind = of_kind.take_while(|(own, _)| own.is(&id.group, &id.kind));
            of_kind.find(|(own, _)| id.namespace.is_empty() && own.name == id.name).map(|(_, found)| found)
        })
    }
}

fn doubt(wanted: &ObjectId, maker: &ObjectId) -> String {
    format!("no manifest holds {wanted}, but {maker} may create it")
}

pub fn source_id(id: &ObjectId, spec: &KustomizationSpec) -> ObjectId {
    let source = &spec.source_ref;
    let namespace = source.namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or(&id.namespace);
    ObjectId::new(SOURCE_GROUP, source.kind.as_str(), namespace, &source.name)
}

/// The source that the manifest of a Kustomization names.
pub fn source_of(manifest: &Value) -> ObjectId {
    reference_id(&manifest["spec"]["sourceRef"], text(&manifest["metadata"]["namespace"]))
}

fn reference_id(reference: &Value, own_namespace: &str) -> ObjectId {
    let namespace = reference["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or(own_namespace);
    ObjectId::new(SOURCE_GROUP, text(&reference["kind"]), namespace, text(&reference["name"]))
}

/// Whether one slip of the finger leads from one to the other. `cluster-1` and `cluster-2` are meant to differ.
fn is_near_miss(written: &str, known: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| c.is_ascii_digit(), "0");
    let (ours, theirs) = (letters(written), letters(known));
    written != known
        && (written.eq_ignore_ascii_case(known)
            || (ours.len().abs_diff(theirs.len()) < 2 && strsim::osa_distance(&ours, &theirs) == 1))
}
