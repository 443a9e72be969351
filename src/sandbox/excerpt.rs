//! The part of a real repository that any controller can sync into an empty cluster, for benchmarks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::builds::Builds;
use super::plan::{Plan, Planner, Settings, StandIn, Supply, Unit};
use super::repository::{Repository, Source, entry};
use super::{ControlPlane, ControlPlaneOptions, Error, ROOT, provider, text};
use crate::api::crds;
use crate::manifest::{Object, ObjectId};

/// What these would add needs more than the API server, or would run beside the excerpt.
const UNFIT_KINDS: [&str; 3] = ["Kustomization", "GitRepository", "CustomResourceDefinition"];
/// The fields of a spec that shape its build.
const KEPT_FIELDS: [&str; 9] = [
    "path",
    "targetNamespace",
    "namePrefix",
    "nameSuffix",
    "commonMetadata",
    "components",
    "patches",
    "images",
    "postBuild",
];

#[derive(Default)]
pub struct Excerpt {
    pub files: BTreeMap<String, Bytes>,
    /// Specs without waits or identities, by names that all differ. They belong in the namespace [`ROOT`].
    pub kustomizations: BTreeMap<String, Value>,
    /// All that those build.
    pub objects: Vec<Object>,
    /// What the cluster needs beforehand.
    pub definitions: Vec<Value>,
    pub namespaces: BTreeSet<String>,
    pub variables: Vec<Value>,
    pub left_out: usize,
}

impl Excerpt {
    /// `path` is the cluster's folder, as for `lockstep sandbox`.
    pub async fn of(folder: &Path, path: Option<&str>) -> Result<Self, Error> {
        let plan = plan(folder, path).await?;
        let Some(Supply::Local { files, .. }) = plan.sources.get(&plan.root.source) else {
            return Err(Error::NothingChecked);
        };
        let by_path = files.by_path.iter().map(|(path, file)| (path.clone(), file.content.clone()));
        let mut excerpt = Self { files: by_path.collect(), ..Self::default() };
        let mut taken = BTreeSet::new();
        for (id, unit) in &plan.units {
            let ids = unit.objects().iter().map(|object| &object.id);
            if can_run_alone(unit, &files.hash) && ids.clone().all(|id| !taken.contains(id)) {
                taken.extend(ids);
                excerpt.add(&plan, id, unit);
            } else {
                excerpt.left_out += 1;
            }
        }
        let is_used = |definition: &Value| {
            let spec = &definition["spec"];
            taken.iter().any(|id| id.is(text(&spec["group"]), text(&spec["names"]["kind"])))
        };
        let definitions = plan.definitions.iter().cloned().chain(plan.defined_kinds().into_values());
        excerpt.definitions.extend(definitions.filter(is_used).map(without_conversion));
        excerpt.namespaces.extend(taken.iter().map(|id| id.namespace.clone()).filter(|it| !it.is_empty()));
        Ok(excerpt)
    }

    fn add(&mut self, plan: &Plan, id: &ObjectId, unit: &Unit) {
        let flat_name = |name: &str| format!("{}.{name}", id.namespace);
        let whole = json!(unit.spec);
        let mut spec =
            Value::from_iter(KEPT_FIELDS.iter().filter_map(|it| Some((*it, whole.get(it)?.clone()))));
        let references = spec.pointer_mut("/postBuild/substituteFrom").and_then(Value::as_array_mut);
        for reference in references.into_iter().flatten() {
            let holder = ObjectId::new("", text(&reference["kind"]), &id.namespace, text(&reference["name"]));
            reference["name"] = flat_name(&holder.name).into();
            let declared = || plan.object(&holder).map(|(_, object)| object.to_value());
            if let Some(mut object) = plan.variables.get(&holder).cloned().or_else(declared) {
                object["metadata"] = json!({"namespace": ROOT, "name": reference["name"]});
                self.variables.push(object);
            }
        }
        self.kustomizations.insert(flat_name(&id.name), spec);
        self.objects.extend_from_slice(unit.objects());
    }
}

async fn plan(folder: &Path, path: Option<&str>) -> Result<Arc<Plan>, Error> {
    let (mut repository, mut builds) =
        (Repository::new(Source::Folder(folder.into())), Builds::new(&[], false)?);
    let revision = repository.current().await?;
    let entry = entry::choose(&revision.files(None)?, path, &mut builds).await?;
    let names = repository.names().await;
    let settings = Settings { entry, target_namespace: None, namespaces: Vec::new(), names, fetch: false };
    let plane = ControlPlane::start(ControlPlaneOptions::default()).await?;
    let served = Arc::new(provider::served_kinds(plane.objects()).await?);
    let (definitions, (fetched, defined_before)) = (crds::all(), Default::default());
    Planner { settings, builds, served, definitions, fetched, defined_before }.plan(revision).await
}

/// Whether it builds from these files with no key and no network, and makes the server call nobody.
fn can_run_alone(unit: &Unit, files_hash: &str) -> bool {
    let unfit = [StandIn::Sops, StandIn::RemoteBase, StandIn::Webhook, StandIn::Feature, StandIn::Version];
    unit.built.as_ref().is_some_and(|(files, _)| files.hash == files_hash)
        && !unit.objects().is_empty()
        && unit.doubts.is_empty()
        && unfit.iter().all(|stand_in| !unit.stand_ins.0.contains_key(stand_in))
        && unit.objects().iter().all(|object| !UNFIT_KINDS.contains(&object.id.kind.as_str()))
}

fn without_conversion(mut definition: Value) -> Value {
    definition["spec"]["conversion"] = json!({"strategy": "None"});
    definition
}
