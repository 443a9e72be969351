//! Where a live object comes from.

use serde::Serialize;
use serde_json::Value;

use super::unit::HELM_GROUP;
use super::{Reader, Role, items, string};
use crate::controllers::kustomization::FLUX;
use crate::manifest::{ObjectId, split_api_version};

pub const RELEASE_NAME_LABEL: &str = "helm.toolkit.fluxcd.io/name";
pub const RELEASE_NAMESPACE_LABEL: &str = "helm.toolkit.fluxcd.io/namespace";

/// Owners may form a cycle.
const OWNERS_IN_A_CHAIN: usize = 16;

#[derive(Debug, Default, Serialize)]
pub struct Origin {
    /// From the object outwards: its owner references, and then the units that apply them.
    pub owners: Vec<Owner>,
    /// Why the chain may be longer.
    pub problem: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Owner {
    #[serde(flatten)]
    pub id: ObjectId,
    pub source: Option<ObjectId>,
    pub url: String,
    pub revision: String,
    pub path: String,
}

/// The unit that an object's marks name.
pub fn manager_of(metadata: &Value) -> Option<ObjectId> {
    let label = |key: &str| metadata["labels"][key].as_str();
    let release = label(RELEASE_NAMESPACE_LABEL).zip(label(RELEASE_NAME_LABEL));
    let release = release.map(|(namespace, name)| ObjectId::new(HELM_GROUP, "HelmRelease", namespace, name));
    let mut dialects = std::iter::once(&FLUX).chain(FLUX.neighbours.iter().copied());
    release.or_else(|| dialects.find_map(|it| (it.read_owner)(metadata))).filter(|id| Role::of(id).is_some())
}

/// An object with an owner reference only copies the marks of that owner.
fn owner_of(metadata: &Value) -> Option<ObjectId> {
    let references = items(&metadata["ownerReferences"]);
    let controller = references.iter().find(|it| it["controller"] == true);
    let id = |it: &Value| {
        let (group, namespace) =
            (split_api_version(string(&it["apiVersion"])).0, string(&metadata["namespace"]));
        ObjectId::new(group, string(&it["kind"]), namespace, string(&it["name"]))
    };
    controller.map(id).or_else(|| manager_of(metadata)).or_else(|| references.first().map(id))
}

impl Reader {
    /// Ends at the first Kustomization or RSync, whose path holds the object or what made it.
    pub(super) async fn origin(&self, id: &ObjectId, object: &Value) -> Origin {
        let (mut origin, mut next) =
            (Origin::default(), owner_of(&object["metadata"]).filter(|owner| owner != id));
        while let Some(id) = next.take().filter(|_| origin.owners.len() < OWNERS_IN_A_CHAIN) {
            let object = self.existing(&id).await.unwrap_or_else(|error| {
                origin.problem = Some(error.to_string());
                Value::Null
            });
            let (source, url, revision, path) = Default::default();
            let mut owner = Owner { id: id.clone(), source, url, revision, path };
            if Role::of(&id).is_some() {
                let unit = super::Unit::of(id.clone(), &object);
                owner.url = match &unit.source {
                    Some(source) => self.unit(source).await.url,
                    None => unit.url,
                };
                (owner.source, owner.revision, owner.path) = (unit.source, unit.revision, unit.path);
            }
            origin.owners.push(owner);
            next = owner_of(&object["metadata"]).filter(|_| Role::of(&id) != Some(Role::Applier));
        }
        origin
    }
}
