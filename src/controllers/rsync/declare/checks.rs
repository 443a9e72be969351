//! What a source must not hold.

use std::collections::HashSet;

use serde_json::Value;

use super::selectors::{self, NAMESPACE_SELECTOR};
use super::{Checked, Draft, Scopes, Subject, definition_id, is_definition, is_never_applied, unless_any};
use crate::api::config_sync::{DELETION_POLICY, MANAGEMENT, SYSTEM_NAMESPACE};
use crate::api::rsync::{GROUP, SyncError};
use crate::controllers::config_sync::dialect::is_reserved;
use crate::controllers::rsync::knv::Code;
use crate::listing::abridged;
use crate::manifest::ObjectId;
use crate::render::Rendered;

const RESERVED_NAMESPACES: [&str; 3] =
    [SYSTEM_NAMESPACE, "resource-group-system", "config-management-monitoring"];
const SERVER_FIELDS: [&str; 8] = [
    "ownerReferences",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// Checks each manifest on its own.
pub fn read<'a>(rendered: &'a Rendered, subject: &Subject) -> Checked<Vec<Draft<'a>>> {
    let (mut drafts, mut errors) = (Vec::new(), Vec::new());
    for (object, file) in rendered.objects.iter().zip(&rendered.origins.files) {
        let mut tree = object.to_value();
        let draft = Draft { object, file, id: object.id.clone(), metadata: tree["metadata"].take().into() };
        let problems = of_marks(&draft.metadata)
            .into_iter()
            .chain(of_fields(&draft, &tree))
            .chain(of_kind(&draft.id, subject));
        errors.extend(problems.map(|(code, problem)| draft.error(code, &problem)));
        drafts.push(draft);
    }
    unless_any(errors, drafts)
}

fn of_marks(metadata: &Value) -> Vec<(Code, String)> {
    let mut problems = Vec::new();
    for (place, code) in [("labels", Code::ReservedLabel), ("annotations", Code::ReservedAnnotation)] {
        if !(metadata[place].is_object() || metadata[place].is_null()) {
            problems.push((Code::NotText, format!("metadata.{place} must be a map")));
        }
        for (key, value) in metadata[place].as_object().into_iter().flatten() {
            let is_for_users = place == "annotations"
                && ([MANAGEMENT, DELETION_POLICY].contains(&&**key)
                    || selectors::ANNOTATIONS.contains(&&**key));
            if !value.is_string() {
                problems.push((Code::NotText, format!("{key:?} in metadata.{place} must be a string")));
            } else if is_reserved(key) && !is_for_users {
                problems.push((code, format!("{key:?} in metadata.{place} has a reserved prefix")));
            } else if key == MANAGEMENT && value != "disabled" {
                problems.push((Code::BadManagement, format!("annotation {key} may only be \"disabled\"")));
            }
        }
    }
    problems
}

pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => !(value.is_null() || *value == "" || *value == 0),
    }
}

fn of_fields(draft: &Draft<'_>, tree: &Value) -> Option<(Code, String)> {
    let in_metadata = SERVER_FIELDS.iter().filter(|field| is_set(&draft.metadata[**field]));
    let status = (is_set(&tree["status"]) && !is_never_applied(&draft.id)).then(|| "status".into());
    let fields = Vec::from_iter(in_metadata.map(|field| format!("metadata.{field}")).chain(status));
    (!fields.is_empty())
        .then(|| (Code::ServerField, format!("remove {}, which the cluster sets", fields.join(", "))))
}

fn of_kind(id: &ObjectId, subject: &Subject) -> Option<(Code, String)> {
    let own_groups = [GROUP, selectors::GROUP];
    if id.is("", "Namespace") && RESERVED_NAMESPACES.contains(&&*id.name) {
        Some((Code::ReservedNamespace, "this Namespace is reserved".into()))
    } else if is_definition(id)
        && id.name.split_once('.').is_some_and(|(_, group)| own_groups.contains(&group))
    {
        Some((Code::ReservedDefinition, "this API group is reserved".into()))
    } else if id.is(selectors::GROUP, "Repo") || id.is(selectors::GROUP, "HierarchyConfig") {
        Some((
            Code::HierarchicalKind,
            format!("only the hierarchy format has this kind, and {} is unstructured", subject.id),
        ))
    } else {
        None
    }
}

/// A RepoSync stays inside its namespace, whatever its ServiceAccount may do.
pub fn scopes(drafts: &[Draft<'_>], scopes: &Scopes, subject: &Subject) -> Checked<()> {
    let error = |draft: &Draft<'_>| {
        let is_namespaced = !is_never_applied(&draft.id) && scopes[&draft.kind()].0;
        let (namespace, own) = (&draft.id.namespace, &subject.id.namespace);
        let (code, problem) =
            match (is_namespaced, namespace.is_empty(), draft.annotation(NAMESPACE_SELECTOR)) {
                (false, ..) if !subject.is_root() => {
                    (Code::OutOfScope, "it is cluster-scoped: move it to a RootSync".into())
                }
                (true, false, _) if !subject.is_root() && namespace != own => (
                    Code::OutOfScope,
                    format!("a RepoSync may declare objects only in its own namespace, {own}"),
                ),
                (false, false, _) => {
                    (Code::NamespaceOfClusterObject, "it is cluster-scoped: remove its namespace".into())
                }
                (false, _, Some(_)) => {
                    (Code::MisplacedSelector, format!("it is cluster-scoped: remove {NAMESPACE_SELECTOR}"))
                }
                (true, false, Some(_)) => {
                    (Code::OutOfScope, format!("it has both a namespace and {NAMESPACE_SELECTOR}"))
                }
                _ => return None,
            };
        Some(draft.error(code, &problem))
    };
    unless_any(drafts.iter().filter_map(error).collect(), ())
}

/// Checks the objects against each other, and against those that were declared before.
pub fn whole(
    drafts: &[Draft<'_>],
    ids: &HashSet<ObjectId>,
    scopes: &Scopes,
    subject: &Subject,
    previous: &HashSet<ObjectId>,
) -> Checked<()> {
    let namespaces = drafts.iter().filter(|draft| draft.id.is("", "Namespace"));
    let unmanaged: HashSet<_> = namespaces.filter(|it| it.is_disabled()).map(|it| &it.id.name).collect();
    let inventory = ObjectId::new("kpt.dev", "ResourceGroup", &subject.id.namespace, &subject.id.name);
    let mut seen = HashSet::new();
    let errors = drafts.iter().filter_map(|draft| {
        let definition = definition_id(&scopes[&draft.kind()].1);
        let (code, problem) = if !seen.insert(&draft.id) {
            (Code::Duplicate, "it is declared more than once")
        } else if draft.id == subject.id || draft.id == inventory {
            (Code::ManagesItself, "a source must not declare its own RSync, or the inventory of that")
        } else if previous.contains(&definition) && !ids.contains(&definition) {
            (
                Code::DefinitionInUse,
                "its CRD has left the source: remove the objects of a kind with it, or before it",
            )
        } else if unmanaged.contains(&draft.id.namespace) && !draft.is_disabled() {
            (Code::UnmanagedNamespace, "it is managed, but the source says that its Namespace is not")
        } else {
            return None;
        };
        Some(draft.error(code, problem))
    });
    unless_any(
        errors.chain(loss_of_all_namespaces(ids, previous).filter(|_| subject.is_root())).collect(),
        (),
    )
}

/// Forgetting the flag, as when taking over from Config Sync, must not prune all that the name selected.
pub fn lost_for_want_of_a_name(
    selected: &[Draft<'_>],
    ids: &HashSet<ObjectId>,
    previous: &HashSet<ObjectId>,
) -> Checked<()> {
    // A manifest may leave its namespace to a default or to a selector.
    let lost = previous
        .difference(ids)
        .flat_map(|id| [id.clone(), ObjectId { namespace: String::new(), ..id.clone() }]);
    let lost: HashSet<_> = lost.collect();
    let problem = "it would be pruned because its cluster selector does not match, but this cluster has no name: set --cluster-name";
    unless_any(
        selected
            .iter()
            .filter(|it| lost.contains(&it.id))
            .map(|it| it.error(Code::LikelyMistake, problem))
            .collect(),
        (),
    )
}

fn loss_of_all_namespaces(ids: &HashSet<ObjectId>, previous: &HashSet<ObjectId>) -> Option<SyncError> {
    let mut before = Vec::from_iter(previous.iter().filter(|id| id.is("", "Namespace")).map(|id| &id.name));
    before.sort();
    (before.len() > 1 && !ids.iter().any(|id| id.is("", "Namespace"))).then(|| {
        Code::LikelyMistake.saying(format!(
            "this commit would delete every Namespace ({}), which looks like a mistake. If it is none, first \
             sync a commit that leaves one",
            abridged(before, 10, ", ")
        ))
    })
}
