//! From the manifests of a folder to the objects to apply: check, select, place and mark them. No I/O.

mod checks;
mod marks;
mod selectors;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

pub use selectors::is_never_applied;

use super::knv::Code;
use crate::api::config_sync::{MANAGEMENT, SYSTEM_NAMESPACE};
use crate::api::rsync::{GROUP, SyncError};
use crate::cluster::Kind;
use crate::controllers::config_sync::conditions::spelt;
use crate::controllers::config_sync::dialect::DETACH;
use crate::controllers::config_sync::{CONFIG_SYNC, Wanted, dependencies};
use crate::manifest::{Object, ObjectId};
use crate::render::Rendered;
use crate::sync::Prerequisites;

/// The RSync whose folder it is.
#[derive(Clone)]
pub struct Subject {
    pub id: ObjectId,
    pub cluster_name: String,
    pub adds_namespaces: bool,
    pub most_objects: usize,
}

/// What the cluster says.
#[derive(Default)]
pub struct Facts {
    /// By group and kind, or why it is not served.
    pub kinds: HashMap<(String, String), Result<Arc<Kind>, String>>,
    /// The `metadata` of each live Namespace.
    pub namespaces: Vec<Value>,
    /// What the inventory says was declared before.
    pub previous: HashSet<ObjectId>,
}

#[derive(Debug, Default)]
pub struct Declaration {
    pub objects: Vec<Object>,
    pub prerequisites: HashMap<ObjectId, Prerequisites>,
    /// To be let go of, and neither created nor deleted.
    pub disabled: Vec<ObjectId>,
    /// Objects that are not declared but must not be pruned, each with the cause.
    pub needed: HashMap<ObjectId, String>,
    /// About the objects that were left out, because their kind is not served.
    pub left_out: Vec<SyncError>,
    /// Whether the labels of live Namespaces decide on objects.
    pub is_dynamic: bool,
    pub wanted: Wanted,
}

/// A manifest on its way. Only its metadata is held as a tree.
#[derive(Clone)]
struct Draft<'a> {
    object: &'a Object,
    file: &'a str,
    /// With the namespace that it will have.
    id: ObjectId,
    metadata: Arc<Value>,
}

type Checked<T> = Result<T, Vec<SyncError>>;

/// By group and kind: whether it is namespaced, and the name of its CRD.
type Scopes = HashMap<(String, String), (bool, String)>;

impl Draft<'_> {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata["annotations"][key].as_str()
    }

    fn is_disabled(&self) -> bool {
        self.annotation(MANAGEMENT) == Some("disabled")
    }

    fn kind(&self) -> (String, String) {
        (self.id.group.clone(), self.id.kind.clone())
    }

    fn error(&self, code: Code, problem: &str) -> SyncError {
        code.about(&self.id, &self.object.version, self.file, &format!("{}: {problem}", spelt(&self.id)))
    }
}

impl Subject {
    fn is_root(&self) -> bool {
        self.id.kind == "RootSync"
    }
}

fn unless_any<T>(errors: Vec<SyncError>, value: T) -> Checked<T> {
    if errors.is_empty() { Ok(value) } else { Err(errors) }
}

fn namespace_id(name: &str) -> ObjectId {
    ObjectId::new("", "Namespace", "", name)
}

fn definition_id(name: &str) -> ObjectId {
    ObjectId::new("apiextensions.k8s.io", "CustomResourceDefinition", "", name)
}

pub fn is_definition(id: &ObjectId) -> bool {
    id.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

/// Any error stops the whole sync: what was misread must not be pruned.
pub fn declare(rendered: &Rendered, subject: &Subject, facts: &Facts) -> Checked<Declaration> {
    let drafts = checks::read(rendered, subject)?;
    let needs_name =
        |draft: &&Draft| subject.cluster_name.is_empty() && selectors::is_for_some_clusters(draft);
    let nameless = Vec::from_iter(drafts.iter().filter(needs_name).cloned());
    let drafts = selectors::for_cluster(drafts, &subject.cluster_name)?;
    let scopes = scopes(&drafts, subject, facts);
    let (drafts, unplaced): (Vec<_>, Vec<_>) = drafts
        .into_iter()
        .partition(|draft| scopes.contains_key(&draft.kind()) || is_never_applied(&draft.id));
    checks::scopes(&drafts, &scopes, subject)?;
    let (mut drafts, is_dynamic) =
        selectors::into_namespaces(drafts, &facts.namespaces, subject.most_objects)?;
    let home = if subject.is_root() { "default" } else { &subject.id.namespace };
    for draft in drafts.iter_mut().filter(|draft| draft.id.namespace.is_empty() && scopes[&draft.kind()].0) {
        draft.id.namespace = home.into();
    }
    let implicit =
        if subject.adds_namespaces { implicit_namespaces(&drafts, subject, facts) } else { Vec::new() };
    let implied: HashSet<_> = implicit.iter().map(|namespace| namespace.id.clone()).collect();
    let ids = drafts.iter().map(|draft| &draft.id).chain(&implied).cloned().collect();
    checks::whole(&drafts, &ids, &scopes, subject, &facts.previous)?;
    checks::lost_for_want_of_a_name(&nameless, &ids, &facts.previous)?;

    let (disabled, drafts): (Vec<_>, Vec<_>) = drafts.into_iter().partition(Draft::is_disabled);
    let objects =
        Vec::from_iter(drafts.iter().filter_map(|draft| marks::finish(draft, subject)).chain(implicit));
    let children = objects.iter().filter(|object| object.id.group == GROUP).cloned().collect();
    let not_served =
        |draft: &Draft| facts.kinds.get(&draft.kind()).and_then(|it| it.clone().err()).unwrap_or_default();
    let left_out = unplaced.iter().map(|draft| draft.error(Code::UnknownKind, &not_served(draft))).collect();
    let unplaced =
        unplaced.into_iter().map(|draft| ObjectId { namespace: String::new(), ..draft.id }).collect();
    let mut declaration = Declaration {
        objects,
        disabled: disabled.into_iter().map(|draft| draft.id).collect(),
        left_out,
        is_dynamic,
        wanted: Wanted { ids, unplaced, implied, children, ..Wanted::default() },
        ..Declaration::default()
    };
    link(&drafts, &scopes, &mut declaration);
    Ok(declaration)
}

/// No CRD changes the scope of a kind that is served. Believing one would give the objects of that kind
/// other ids, so that the live ones were pruned.
fn scopes(drafts: &[Draft<'_>], subject: &Subject, facts: &Facts) -> Scopes {
    let served = facts.kinds.iter().filter_map(|(name, kind)| {
        kind.as_ref().ok().map(|kind| (name.clone(), (kind.namespaced, kind.definition().name)))
    });
    let defined =
        drafts.iter().filter(|draft| subject.is_root() && is_definition(&draft.id)).filter_map(|draft| {
            let spec = draft.object.to_value().get_mut("spec")?.take();
            let name = (spec["group"].as_str()?.into(), spec["names"]["kind"].as_str()?.into());
            Some((name, (spec["scope"] != "Cluster", draft.id.name.clone())))
        });
    defined.chain(served).collect()
}

/// Those that objects use and nobody declares, unless they exist and are not ours. They are never deleted.
fn implicit_namespaces(drafts: &[Draft<'_>], subject: &Subject, facts: &Facts) -> Vec<Object> {
    let managed = drafts.iter().filter(|draft| !draft.is_disabled());
    let mut names = BTreeSet::from_iter(managed.map(|draft| &*draft.id.namespace));
    let declared = drafts.iter().filter(|draft| draft.id.is("", "Namespace")).map(|draft| &*draft.id.name);
    let not_ours =
        facts.namespaces.iter().filter(|it| (CONFIG_SYNC.read_owner)(it).as_ref() != Some(&subject.id));
    for name in declared.chain(not_ours.filter_map(|it| it["name"].as_str())).chain(["", SYSTEM_NAMESPACE]) {
        names.remove(name);
    }
    let namespace = |name| {
        let metadata = json!({"name": name, "annotations": {DETACH.0: DETACH.1}});
        marks::mark(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
            &namespace_id(name),
            "",
            subject,
        )
    };
    names.into_iter().filter_map(namespace).collect()
}

/// Works out what each object waits for, and what it needs that is not declared.
fn link(drafts: &[Draft<'_>], scopes: &Scopes, declaration: &mut Declaration) {
    let Declaration { objects, prerequisites, needed, .. } = declaration;
    let managed: HashSet<_> = objects.iter().map(|object| &object.id).collect();
    for draft in drafts {
        let mut own = dependencies::as_written(&draft.metadata);
        for source in own.mutations.iter_mut().map(|mutation| &mut mutation.source) {
            if source.namespace.is_empty() && !managed.contains(source) {
                source.namespace = draft.id.namespace.clone();
            }
            own.dependencies.targets.push(source.clone());
        }
        for outsider in own.dependencies.targets.iter().filter(|id| !managed.contains(id)) {
            needed.insert(outsider.clone(), format!("{} depends on it", draft.id));
            own.dependencies.problem =
                Some(format!("its dependency {outsider} is not synced from this source"));
        }
        let namespace = namespace_id(&draft.id.namespace);
        if !managed.contains(&namespace) {
            needed.entry(namespace.clone()).or_insert_with(|| format!("{} is declared in it", draft.id));
        }
        let containers = [namespace, definition_id(&scopes[&draft.kind()].1)];
        own.dependencies.targets.extend(containers.into_iter().filter(|id| managed.contains(id)));
        if own != Prerequisites::default() {
            prerequisites.insert(draft.id.clone(), own);
        }
    }
}
