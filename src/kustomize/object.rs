//! An object under construction.
//!
//! Its history lives in annotations, as in kustomize, because patches can see and erase it there.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::edit;
use super::error::{Locate, Result};
use super::id::{Gvk, Id, Ids};
use super::written_ids::WrittenIds;
use crate::manifest::yaml::{Node, Scalar, Text};

pub const INTERNAL: &str = "internal.config.kubernetes.io/";
pub const PREVIOUS_NAMES: &str = "internal.config.kubernetes.io/previousNames";
pub const PREVIOUS_NAMESPACES: &str = "internal.config.kubernetes.io/previousNamespaces";
pub const PREVIOUS_KINDS: &str = "internal.config.kubernetes.io/previousKinds";
pub const PREFIXES: &str = "internal.config.kubernetes.io/prefixes";
pub const SUFFIXES: &str = "internal.config.kubernetes.io/suffixes";
pub const NEEDS_HASH: &str = "internal.config.kubernetes.io/needsHashSuffix";
pub const BEHAVIOR: &str = "internal.config.kubernetes.io/generatorBehavior";
pub const ALLOW_NAME_CHANGE: &str = "internal.config.kubernetes.io/allowNameChange";
pub const ALLOW_KIND_CHANGE: &str = "internal.config.kubernetes.io/allowKindChange";
pub const FROM_HELM: &str = "internal.config.kubernetes.io/helm-generated";
pub const ENABLED: &str = "enabled";
pub const LEGACY_INTERNAL: [&str; 3] =
    ["config.kubernetes.io/path", "config.kubernetes.io/index", "config.k8s.io/id"];

/// Whether kustomize removes the annotation at the end of a build.
pub fn is_build_annotation(key: &str) -> bool {
    const OWN: [&str; 10] = [
        PREVIOUS_NAMES,
        PREVIOUS_NAMESPACES,
        PREVIOUS_KINDS,
        PREFIXES,
        SUFFIXES,
        NEEDS_HASH,
        BEHAVIOR,
        ALLOW_NAME_CHANGE,
        ALLOW_KIND_CHANGE,
        FROM_HELM,
    ];
    const OTHER: [&str; 6] =
        ["refBy", "path", "index", "seqindent", "id", "annotations-migration-resource-id"];
    match key.strip_prefix(INTERNAL) {
        Some(rest) => OWN.contains(&key) || OTHER.contains(&rest),
        None => LEGACY_INTERNAL.contains(&key),
    }
}

pub type StringMap = BTreeMap<Text, Text>;

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: Text,
    /// 0 when the object was not read from `file` itself.
    pub line: usize,
}

#[derive(Clone, Debug)]
pub struct Object {
    node: Node,
    ids: Ids,
    pub source: Source,
    /// The vars that read from this object.
    pub vars: Vec<Text>,
    /// The kinds that the build's own schema declares cluster-scoped.
    pub custom_cluster_kinds: Option<Arc<HashSet<Gvk>>>,
    /// By field path, the labels that were added to a null. kustomize keeps them inside it, and they
    /// show if a later step makes it a map.
    pub hidden_pairs: Vec<(Text, Node)>,
    /// The value of each link, by its number less one.
    links: Vec<Scalar>,
}

impl Object {
    pub fn new(node: Node, source: Source, custom_cluster_kinds: Option<Arc<HashSet<Gvk>>>) -> Result<Self> {
        let (vars, hidden_pairs, links) = Default::default();
        let ids = Ids::new([], Id::default());
        let mut object = Self { node, ids, source, vars, custom_cluster_kinds, hidden_pairs, links };
        object.edit(|_| Ok(()))?;
        Ok(object)
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Call only inside [`Self::edit`].
    pub fn node_mut(&mut self) -> &mut Node {
        &mut self.node
    }

    /// Ids follow once `change` is done. A failure names the object.
    pub fn edit(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        change(self).and_then(|()| self.read_ids()).at(|| &*self)
    }

    pub fn ids(&self) -> &Ids {
        &self.ids
    }

    pub fn id(&self) -> &Id {
        self.ids.current()
    }

    pub fn original_id(&self) -> &Id {
        self.ids.original()
    }

    pub fn all_ids(&self) -> impl Iterator<Item = &Id> {
        self.ids.all().iter()
    }

    pub fn is_deleted(&self) -> bool {
        self.node.is_empty()
    }

    pub fn read_ids(&mut self) -> Result<()> {
        let written = WrittenIds::of(&self.node);
        // Most edits leave the ids alone, and comparing is much quicker than reading.
        if self.custom_cluster_kinds.is_none() && written.are(&self.ids) {
            return Ok(());
        }
        let current = written.current(self.id(), self.custom_cluster_kinds.as_deref());
        let (ids, outcome) = match written.previous(&current.gvk.clone()) {
            Ok(previous) => (Ids::new(previous, current), Ok(())),
            Err(error) => (Ids::new([], current), Err(error)),
        };
        self.ids = ids;
        outcome
    }

    #[inline]
    pub fn metadata(&self, key: &str) -> Option<&Node> {
        self.node.get("metadata")?.get(key)
    }

    #[inline]
    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata("annotations")?.get(key)?.text())
    }

    pub fn is_enabled(&self, annotation: &str) -> bool {
        self.annotation(annotation) == Some(ENABLED)
    }

    /// `labels` or `annotations`, with each value as it was written: null is the text `null`.
    pub fn string_map(&self, field: &str) -> StringMap {
        self.string_map_of_keys(field, |_| true)
    }

    pub fn string_map_of_keys(&self, field: &str, is_wanted: impl Fn(&str) -> bool) -> StringMap {
        let text = |value: &Node| match value {
            Node::Scalar(scalar) => scalar.text.clone(),
            _ => value.text().into(),
        };
        let mut pairs = StringMap::new();
        let Some(node) = self.metadata(field) else { return pairs };
        for (key, value) in node.entries().iter().filter(|(key, _)| is_wanted(&key.text)) {
            pairs.insert(key.text.clone(), text(value));
        }
        // kustomize takes a list's items as keys and values in turn.
        for pair in node.items().chunks_exact(2).filter(|pair| is_wanted(pair[0].text())) {
            pairs.insert(text(&pair[0]), text(&pair[1]));
        }
        pairs
    }

    fn metadata_mut(&mut self) -> Result<&mut Node> {
        match &mut self.node {
            Node::Map(map) => Ok(map.get_or_insert_with("metadata", Node::empty_map)),
            other => Err(edit::expected("a map", other)),
        }
    }

    /// An empty map removes the field.
    pub fn set_string_map(&mut self, field: &str, pairs: &StringMap) -> Result<()> {
        match self.metadata(field) {
            None if pairs.is_empty() => return Ok(()),
            Some(list)
                if list.items().len() % 2 == 1 || list.items().iter().any(|item| item.text().is_empty()) =>
            {
                return Err(edit::expected("a map", list)).at(|| field);
            }
            _ => {}
        }
        let Some(metadata) = edit::map_mut(self.metadata_mut()?).at(|| "metadata")? else { return Ok(()) };
        metadata.remove(field);
        if !pairs.is_empty() {
            metadata
                .insert(field, edit::string_map(pairs.iter().map(|(key, text)| (key.clone(), text.clone()))));
        }
        Ok(())
    }

    /// Afterwards every annotation is a string.
    pub fn update_annotations(&mut self, change: impl FnOnce(&mut StringMap)) -> Result<()> {
        let mut annotations = self.string_map("annotations");
        change(&mut annotations);
        self.set_string_map("annotations", &annotations)
    }

    /// `None` if the metadata is null.
    fn annotations_mut(&mut self) -> Result<Option<&mut Node>> {
        let Some(metadata) = edit::map_mut(self.metadata_mut()?).at(|| "metadata")? else { return Ok(None) };
        let annotations = metadata.get_or_insert_with("annotations", Node::null);
        if annotations.children().next().is_none() {
            *annotations = Node::empty_map();
        }
        Ok(Some(annotations))
    }

    pub fn set_annotation(&mut self, key: &'static str, text: &str) -> Result<()> {
        self.annotations_mut()?.map_or(Ok(()), |annotations| set_annotation(annotations, key, text.into()))
    }

    /// Adds to comma-separated annotations.
    pub fn append_annotations(&mut self, additions: &[(&'static str, &str)]) -> Result<()> {
        let Some(annotations) = self.annotations_mut()? else { return Ok(()) };
        for &(key, text) in additions.iter().filter(|(_, text)| !text.is_empty()) {
            let text = annotations
                .get(key)
                .map_or_else(|| text.into(), |old| [old.text(), ",", text].concat().into());
            set_annotation(annotations, key, text)?;
        }
        Ok(())
    }

    /// References to the id that the object had when the edit began will follow it.
    pub fn remember_id(&mut self) -> Result<()> {
        let ids = self.ids.clone();
        let id = ids.current();
        self.append_annotations(&[
            (PREVIOUS_NAMES, &id.name),
            (PREVIOUS_NAMESPACES, id.effective_namespace()),
            (PREVIOUS_KINDS, &id.gvk.kind),
        ])
    }

    pub fn set_name(&mut self, name: &str) -> Result<()> {
        edit::set_field(self.metadata_mut()?, "name", Node::untagged(name))
    }

    /// The empty string removes the field.
    pub fn set_namespace(&mut self, namespace: &str) -> Result<()> {
        if !namespace.is_empty() {
            return edit::set_field(self.metadata_mut()?, "namespace", Node::untagged(namespace));
        }
        if let Some(Node::Map(metadata)) = self.node.get_mut("metadata") {
            metadata.remove("namespace");
        }
        Ok(())
    }

    /// When kustomize adds a label to several maps of an object, it puts one node in all of them. A
    /// later edit of `metadata.labels` therefore changes the selector too. A link imitates that.
    pub fn link(&mut self, value: &Scalar) -> Scalar {
        let linked = Scalar { link: self.links.len() as u32 + 1, ..value.clone() };
        self.links.push(linked.clone());
        linked
    }

    /// Spreads each edit of a linked scalar to the others of its link.
    pub fn follow_links(&mut self) {
        self.follow_links_after(None);
    }

    /// A `patch` may set a link several times, also to the value that it had. The last key by name wins.
    pub fn follow_links_after(&mut self, patch: Option<&Node>) {
        if self.links.is_empty() {
            return;
        }
        let mut changed = Vec::new();
        find_changed_links(&self.node, patch, &self.links, &mut Vec::new(), &mut changed);
        if changed.is_empty() {
            return;
        }
        changed.sort_by(|a, b| a.0.cmp(&b.0));
        let changed: HashMap<_, _> = changed.into_iter().map(|(_, scalar)| (scalar.link, scalar)).collect();
        changed.values().for_each(|scalar| self.links[scalar.link as usize - 1] = scalar.clone());
        for_each_scalar(&mut self.node, &mut |scalar| {
            if let Some(value) = changed.get(&scalar.link) {
                *scalar = value.clone();
            }
        });
    }
}

fn set_annotation(annotations: &mut Node, key: &'static str, text: Text) -> Result<()> {
    edit::set_field(annotations, Text::new_static(key), Node::string(text)).at(|| "metadata.annotations")
}

fn linked<'a>(links: &'a [Scalar], scalar: &Scalar) -> Option<&'a Scalar> {
    links.get((scalar.link as usize).checked_sub(1)?)
}

/// Each comes with the keys that lead to it.
fn find_changed_links<'a>(
    node: &'a Node,
    patch: Option<&Node>,
    links: &[Scalar],
    keys: &mut Vec<&'a str>,
    changed: &mut Vec<(Vec<&'a str>, Scalar)>,
) {
    if let Node::Scalar(scalar) = node
        && let Some(known) = linked(links, scalar)
        && (patch.is_some_and(|patch| keys.iter().try_fold(patch, |map, key| map.get(key)).is_some())
            || (&known.text, known.tag) != (&scalar.text, scalar.tag))
    {
        changed.push((keys.clone(), scalar.clone()));
    }
    node.items().iter().for_each(|item| find_changed_links(item, None, links, keys, changed));
    for (key, child) in node.entries() {
        keys.push(&key.text);
        find_changed_links(child, patch, links, keys, changed);
        keys.pop();
    }
}

pub fn for_each_scalar(node: &mut Node, visit: &mut impl FnMut(&mut Scalar)) {
    match node {
        Node::Scalar(scalar) => visit(scalar),
        _ => node.children_mut().for_each(|child| for_each_scalar(child, visit)),
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source { file, line: 0, .. } => write!(f, "{} ({file})", self.id()),
            Source { file, line, .. } => write!(f, "{} ({file}, line {line})", self.id()),
        }
    }
}
