//! An object's ids, as its fields and annotations spell them.

use foldhash::HashSet;

use super::edit::field_text;
use super::error::{Result, invalid};
use super::id::{Gvk, Id, Ids};
use super::object::{PREVIOUS_KINDS, PREVIOUS_NAMES, PREVIOUS_NAMESPACES};
use crate::manifest::yaml::Node;

pub struct WrittenIds<'a> {
    api_version: &'a str,
    kind: &'a str,
    name: &'a str,
    namespace: &'a str,
    /// The previous names, namespaces and kinds, each joined by commas.
    history: Option<[&'a str; 3]>,
}

impl<'a> WrittenIds<'a> {
    pub fn of(object: &'a Node) -> Self {
        let metadata = object.get("metadata");
        let history = || {
            let annotations = metadata?.get("annotations")?;
            Some([
                annotations.get(PREVIOUS_NAMES)?.text(),
                annotations.get(PREVIOUS_NAMESPACES).map_or("", Node::text),
                annotations.get(PREVIOUS_KINDS).map_or("", Node::text),
            ])
        };
        Self {
            api_version: field_text(object, "apiVersion"),
            kind: field_text(object, "kind"),
            name: metadata.map_or("", |metadata| field_text(metadata, "name")),
            namespace: metadata.map_or("", |metadata| field_text(metadata, "namespace")),
            history: history(),
        }
    }

    pub fn are(&self, ids: &Ids) -> bool {
        let (current, previous) = (ids.current(), ids.previous());
        current.name == self.name
            && current.namespace == self.namespace
            && current.gvk.is(self.api_version, self.kind)
            && self.history.map_or(previous.is_empty(), |[names, namespaces, kinds]| {
                is_list_of(names, previous, |id| &id.name)
                    && is_list_of(namespaces, previous, |id| &id.namespace)
                    && is_list_of(kinds, previous, |id| &id.gvk.kind)
            })
    }

    /// `old` is the id before the edit.
    pub fn current(&self, old: &Id, custom_cluster_kinds: Option<&HashSet<Gvk>>) -> Id {
        let (gvk, is_known_scoped) = if old.gvk.is(self.api_version, self.kind) {
            (old.gvk.clone(), old.cluster_scoped)
        } else {
            let gvk = Gvk::from_api_version(self.api_version, self.kind);
            let is_scoped = gvk.is_builtin_cluster_scoped();
            (gvk, is_scoped)
        };
        let cluster_scoped =
            is_known_scoped || custom_cluster_kinds.is_some_and(|kinds| kinds.contains(&gvk));
        Id { gvk, name: self.name.into(), namespace: self.namespace.into(), cluster_scoped }
    }

    /// They all have the group and version of `gvk`.
    pub fn previous(&self, gvk: &Gvk) -> Result<impl Iterator<Item = Id>> {
        let count = |list: &str| list.bytes().filter(|&byte| byte == b',').count() + 1;
        let [length, namespaces, kinds] = self.history.map_or([0; 3], |lists| lists.map(count));
        if namespaces != length || kinds != length {
            return Err(invalid("an object whose name or namespace has a comma cannot be renamed or moved"));
        }
        let mut lists = self.history.unwrap_or_default().map(|list| list.split([',']));
        // A range has a known length, so the ids are collected with one allocation.
        Ok((0..length).map(move |_| {
            let mut next = |list: usize| lists[list].next().unwrap_or_default().into();
            let gvk = Gvk { group: gvk.group.clone(), version: gvk.version.clone(), kind: next(2) };
            Id { gvk, name: next(0), namespace: next(1), cluster_scoped: false }
        }))
    }
}

/// Whether `list` is this part of each id, joined by commas.
fn is_list_of(list: &str, ids: &[Id], part: impl Fn(&Id) -> &str) -> bool {
    let Some((last, earlier)) = ids.split_last() else { return false };
    earlier.iter().try_fold(list, |rest, id| rest.strip_prefix(part(id))?.strip_prefix(','))
        == Some(part(last))
}
