//! Builds the tree of Kustomizations from its root.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use serde::Deserialize;

use super::root::Root;
use super::{Plan, Planner, Rendered, StandIn, Supply, Unit, source_id};
use crate::api::kustomization::KustomizationSpec;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::manifest::{Object, ObjectId};
use crate::redact::MASK;
use crate::render::Request;
use crate::sandbox::repository::Revision;
use crate::sandbox::repository::files::Files;

/// A pass finds the sources and variables that the next can use. Few repositories need more than three.
const MOST_PASSES: usize = 12;
/// A Kustomization can render itself under ever longer names.
const MOST_UNITS: usize = 10_000;

pub struct Walk<'a> {
    pub planner: &'a mut Planner,
    pub plan: Plan,
    /// What the last pass rendered, and this one so far.
    pub known: Rendered,
    /// The files of this repository, by ignore rules and folder.
    pub parts: HashMap<(Option<String>, String), Arc<Files>>,
    /// The generators whose artifacts this pass has made.
    pub expanded: BTreeSet<ObjectId>,
    /// The namespaces with a generator that names its artifacts after folders that the sandbox lacks.
    pub unread: BTreeSet<String>,
}

pub async fn walk(planner: &mut Planner, revision: Arc<Revision>, root: Root) -> Plan {
    let (units, objects, sources, definitions, namespaces, variables, seeds) = Default::default();
    let plan = Plan { revision, root, units, objects, sources, definitions, namespaces, variables, seeds };
    let (known, parts, expanded, unread) = Default::default();
    let mut walk = Walk { planner, plan, known, parts, expanded, unread };
    for _ in 0..MOST_PASSES {
        let before = std::mem::take(&mut walk.plan.objects);
        walk.known.clone_from(&before);
        walk.pass().await;
        if walk.plan.objects == before {
            break;
        }
    }
    walk.plan
}

impl Walk<'_> {
    async fn pass(&mut self) {
        (self.plan.units, self.plan.sources, self.plan.variables, self.expanded, self.unread) =
            Default::default();
        let mut pending = VecDeque::from([(self.plan.root_id(), self.plan.root.manifest.clone(), None)]);
        while let Some((id, manifest, parent)) = pending.pop_front() {
            // The API server refuses a spec that cannot be read.
            let Ok(spec) = KustomizationSpec::deserialize(&manifest["spec"]) else { continue };
            if self.plan.units.contains_key(&id)
                || id.namespace.is_empty()
                || self.plan.units.len() == MOST_UNITS
            {
                continue;
            }
            let mut unit = Unit { spec, parent, ..Unit::default() };
            self.build(&id, &mut unit).await;
            for object in unit.objects() {
                self.known.insert(object.id.clone(), (id.clone(), object.clone()));
                self.plan.objects.entry(object.id.clone()).or_insert_with(|| (id.clone(), object.clone()));
                if object.id.is(KUSTOMIZE_GROUP, "Kustomization") {
                    pending.push_back((object.id.clone(), object.to_value(), Some(id.clone())));
                }
            }
            self.plan.units.insert(id, unit);
        }
        self.supply(&self.plan.root.source.clone());
        self.expand_generators();
    }

    pub fn known(&self, id: &ObjectId) -> Option<&Object> {
        self.known.get(id).map(|(_, object)| object)
    }

    async fn build(&mut self, id: &ObjectId, unit: &mut Unit) {
        if unit.spec.suspend {
            return unit.excuse = Some("it is suspended".into());
        }
        let source = source_id(id, &unit.spec);
        let files = match self.supply(&source) {
            Supply::Local { files, generator, .. } => {
                unit.stand_ins.add(generator.map_or(StandIn::Source, |_| StandIn::Artifact), &source);
                files
            }
            Supply::Fetched(Some(download)) => download.files,
            Supply::Outside(why) => return unit.excuse = Some(why),
            Supply::Fetched(None) | Supply::Awaited | Supply::Broken { .. } | Supply::Missing => return,
        };
        let mut request = Request::for_kustomization(&id.namespace, &id.name, &unit.spec);
        request.keyring = unit.spec.decryption.as_ref().map(|_| self.planner.builds.keyring());
        request.variables = self.variables(id, unit, &files, &request).await;
        let build = self.planner.builds.of(&files, request).await;
        if build.has_placeholders {
            unit.stand_ins.add(StandIn::Sops, id);
        }
        let read = build.read.iter().filter_map(|path| files.by_path.get(path));
        for file in read.filter(|file| file.with_remote_bases.is_some()) {
            let file = file.origin.as_deref().unwrap_or_default();
            unit.stand_ins.add(StandIn::RemoteBase, file);
            unit.doubts.push(format!("{file} has remote bases or files, which need --fetch"));
        }
        unit.excuse = match &build.failure {
            None => {
                unit.spec.kube_config.as_ref().map(|_| "it builds, but applies to another cluster".into())
            }
            Some(failure) if failure.contains("variable not set") => None,
            Some(failure)
                if (unit.is_opaque() && !is_of_a_local_file(failure))
                    || self.lacks_a_remote_file(failure) =>
            {
                Some(format!("it does not build without --fetch: {failure}"))
            }
            Some(failure) if build.has_placeholders && failure.contains(MASK) => {
                Some(format!("it does not build with placeholders for its SOPS values: {failure}"))
            }
            Some(_) => None,
        };
        unit.built = Some((files, build));
    }

    fn lacks_a_remote_file(&self, failure: &str) -> bool {
        failure.contains("--no-remote-bases") && !self.plan.root.refuses_remote_bases()
    }
}

/// No remote base supplies a missing file, or mends one that cannot be parsed.
fn is_of_a_local_file(failure: &str) -> bool {
    [": no such file", ": line "].iter().any(|it| failure.contains(it)) && !failure.contains("://")
}
