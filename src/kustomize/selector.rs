//! The `target` of a patch and the `select` of a replacement.

use super::error::Result;
use super::id::{Gvk, Id};
use super::label_selector::LabelSelector;
use super::object::Object;
use super::object_set::{Clue, ObjectSet, Slot};
use super::pattern::Pattern;
use super::spec;

pub struct Selector {
    group: Pattern,
    version: Pattern,
    kind: Pattern,
    name: Pattern,
    namespace: Pattern,
    labels: LabelSelector,
    annotations: LabelSelector,
}

impl Selector {
    pub fn new(spec: &spec::Selector) -> Result<Self> {
        Ok(Self {
            group: Pattern::whole(&spec.group)?,
            version: Pattern::whole(&spec.version)?,
            kind: Pattern::whole(&spec.kind)?,
            name: Pattern::whole(&spec.name)?,
            namespace: Pattern::whole(&spec.namespace)?,
            labels: LabelSelector::parse(&spec.label_selector)?,
            annotations: LabelSelector::parse(&spec.annotation_selector)?,
        })
    }

    /// The name and the namespace may each be the original or the current one.
    pub fn patch_targets(&self, objects: &ObjectSet) -> Vec<Slot> {
        objects.find(&self.clues(), |object| {
            let ids = [object.id(), object.original_id()];
            ids.iter().any(|id| self.name.matches(&id.name))
                && ids.iter().any(|id| self.namespace.matches(id.effective_namespace()))
                && self.matches_gvk(&object.id().gvk)
                && self.matches_metadata(object)
        })
    }

    /// Any one id must match, with its namespace as it is written.
    pub fn replacement_targets(&self, objects: &ObjectSet, rejected: &[Self]) -> Vec<Slot> {
        objects.find(&self.clues(), |object| {
            object.all_ids().any(|id| self.matches_id(id))
                && self.matches_metadata(object)
                && !rejected.iter().any(|selector| selector.rejects(object))
        })
    }

    /// The id and the labels of a `reject` entry each count alone.
    fn rejects(&self, object: &Object) -> bool {
        let parts = [&self.group, &self.version, &self.kind, &self.name, &self.namespace];
        let has_id = parts.iter().any(|part| !matches!(part, Pattern::Any));
        let has_metadata = !self.labels.is_empty() || !self.annotations.is_empty();
        (has_id && object.all_ids().any(|id| self.matches_id(id)))
            || (has_metadata && self.matches_metadata(object))
    }

    fn matches_id(&self, id: &Id) -> bool {
        self.name.matches(&id.name) && self.namespace.matches(&id.namespace) && self.matches_gvk(&id.gvk)
    }

    fn matches_gvk(&self, gvk: &Gvk) -> bool {
        self.kind.matches(&gvk.kind) && self.group.matches(&gvk.group) && self.version.matches(&gvk.version)
    }

    fn matches_metadata(&self, object: &Object) -> bool {
        self.labels.matches(object.metadata("labels"))
            && self.annotations.matches(object.metadata("annotations"))
    }

    fn clues(&self) -> Vec<Clue<'_>> {
        let mut clues = Vec::from_iter(Clue::for_name(self.name.literal(), self.namespace.literal()));
        clues.extend(self.labels.required_pairs().map(|(key, value)| Clue::Label(key, value)));
        clues.extend(self.annotations.required_pairs().map(|(key, value)| Clue::Annotation(key, value)));
        clues.extend(self.kind.literal().map(Clue::Kind));
        clues.extend(self.name.start().map(Clue::name_start));
        clues
    }
}
