//! The edits that a kustomization makes to what it has gathered.

mod candidates;
pub mod images;
mod json_patch;
mod merge;
mod merge_list;
pub mod metadata;
pub mod namespace;
pub mod patch;
pub mod references;
pub mod replacement;
pub mod value_add;
pub mod vars;

use std::sync::Arc;

use metadata::Affix;
use namespace::Move;

use super::config::{Config, Section};
use super::error::{Locate, Result};
use super::layer::Layer;
use super::object_set::ObjectSet;
use super::origin::Origin;

struct Steps<'a> {
    layer: &'a Layer<'a>,
    objects: &'a mut ObjectSet,
}

impl Steps<'_> {
    /// `kind` is the plugin that kustomize names as the step's origin.
    fn record(&mut self, kind: &str) -> Result<()> {
        Origin::of_builtin(self.layer, kind)
            .map_or(Ok(()), |origin| origin.record_transformer(self.layer, self.objects))
    }

    fn once(
        &mut self,
        (field, kind): (&str, &str),
        is_set: bool,
        step: impl FnOnce(&mut ObjectSet) -> Result<()>,
    ) -> Result<()> {
        if !is_set {
            return Ok(());
        }
        step(self.objects).at(|| field)?;
        self.record(kind)
    }

    fn each<T>(
        &mut self,
        (field, kind): (&str, &str),
        entries: &[T],
        step: impl Fn(&T, &mut ObjectSet) -> Result<()>,
    ) -> Result<()> {
        entries.iter().enumerate().try_for_each(|(index, entry)| {
            step(entry, self.objects).at(|| format!("{field}[{index}]"))?;
            self.record(kind)
        })
    }
}

/// The fields of the kustomization file, in kustomize's order.
pub fn run_builtin(layer: &Layer<'_>, config: &Arc<Config>, objects: &mut ObjectSet) -> Result<()> {
    let spec = &layer.file.spec;
    let mut steps = Steps { layer, objects };
    let strategic = &spec.patches_strategic_merge;
    steps.once(
        ("patchesStrategicMerge", "PatchStrategicMergeTransformer"),
        !strategic.is_empty(),
        |objects| patch::run_strategic(layer, strategic, "", objects),
    )?;
    steps.each(("patches", "PatchTransformer"), &spec.patches, |entry, objects| {
        patch::run(layer, entry, objects)
    })?;
    run_metadata_steps(&mut steps, config)?;
    steps.each(
        ("patchesJson6902", "PatchJson6902Transformer"),
        &spec.patches_json6902,
        |entry, objects| patch::run_json6902(layer, entry, objects),
    )?;
    steps.each(("replicas", "ReplicaCountTransformer"), &spec.replicas, |entry, objects| {
        metadata::set_replicas(entry, config.fields(Section::Replicas), objects)
    })?;
    images::run(layer.budget(), &spec.images, config.fields(Section::Images), steps.objects)
        .at(|| "images")?;
    spec.images.iter().try_for_each(|_| steps.record("ImageTagTransformer"))?;
    steps.once(("replacements", "ReplacementTransformer"), !spec.replacements.is_empty(), |objects| {
        replacement::run(layer, &spec.replacements, objects)
    })
}

fn run_metadata_steps(steps: &mut Steps<'_>, config: &Arc<Config>) -> Result<()> {
    let (spec, budget, merges) = (&steps.layer.file.spec, steps.layer.budget(), &steps.layer.session.merges);
    steps.once(("namespace", "NamespaceTransformer"), !spec.namespace.is_empty(), |objects| {
        Move::new(&spec.namespace, config.fields(Section::Namespace)).run(objects)
    })?;
    steps.once(("namePrefix", "PrefixTransformer"), !spec.name_prefix.is_empty(), |objects| {
        metadata::add_affix(
            budget,
            Affix::Prefix(&spec.name_prefix),
            config.fields(Section::NamePrefix),
            objects,
        )
    })?;
    steps.once(("nameSuffix", "SuffixTransformer"), !spec.name_suffix.is_empty(), |objects| {
        metadata::add_affix(
            budget,
            Affix::Suffix(&spec.name_suffix),
            config.fields(Section::NameSuffix),
            objects,
        )
    })?;
    steps.each(("labels", "LabelTransformer"), &spec.labels, |entry, objects| {
        metadata::add_pairs(budget, &entry.pairs, &merges.label_fields(config, entry)?, objects)
    })?;
    let has_labels = !spec.labels.is_empty() || !spec.common_labels.is_empty();
    steps.once(("commonLabels", "LabelTransformer"), has_labels, |objects| {
        metadata::add_pairs(budget, &spec.common_labels, config.fields(Section::CommonLabels), objects)
    })?;
    steps.once(
        ("commonAnnotations", "AnnotationsTransformer"),
        !spec.common_annotations.is_empty(),
        |objects| {
            metadata::add_pairs(
                budget,
                &spec.common_annotations,
                config.fields(Section::CommonAnnotations),
                objects,
            )
        },
    )
}
