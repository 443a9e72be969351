//! The field specs in force: the built-in ones, and those from `configurations` and `crds`.

use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use super::error::Result;
use super::fields::{self, Field};
use super::id::Gvk;
use super::spec::FieldSpec;
use super::tables;
use crate::manifest::yaml::Text;

#[derive(Clone, Copy)]
pub enum Section {
    NamePrefix,
    NameSuffix,
    Namespace,
    CommonLabels,
    Labels,
    TemplateLabels,
    CommonAnnotations,
    VarReference,
    Images,
    Replicas,
}

/// In the order of [`Section`].
const SECTION_NAMES: [&str; 10] = [
    "namePrefix",
    "nameSuffix",
    "namespace",
    "commonLabels",
    "labels",
    "templateLabels",
    "commonAnnotations",
    "varReference",
    "images",
    "replicas",
];

/// The fields that hold the name of an object of kind `target`.
#[derive(Clone, Debug)]
pub struct References {
    pub target: Gvk,
    pub referrers: Vec<Field>,
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    sections: [Vec<Field>; SECTION_NAMES.len()],
    pub references: Vec<References>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigFile {
    name_prefix: Vec<FieldSpec>,
    name_suffix: Vec<FieldSpec>,
    namespace: Vec<FieldSpec>,
    common_labels: Vec<FieldSpec>,
    labels: Vec<FieldSpec>,
    template_labels: Vec<FieldSpec>,
    common_annotations: Vec<FieldSpec>,
    var_reference: Vec<FieldSpec>,
    images: Vec<FieldSpec>,
    replicas: Vec<FieldSpec>,
    name_reference: Vec<ReferencesSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReferencesSpec {
    group: String,
    version: String,
    kind: String,
    field_specs: Vec<FieldSpec>,
}

impl From<ConfigFile> for Config {
    fn from(file: ConfigFile) -> Self {
        let sections = [
            file.name_prefix,
            file.name_suffix,
            file.namespace,
            file.common_labels,
            file.labels,
            file.template_labels,
            file.common_annotations,
            file.var_reference,
            file.images,
            file.replicas,
        ];
        let references = file.name_reference.iter().map(|spec| References {
            target: Gvk::new(&spec.group, &spec.version, &spec.kind),
            referrers: Field::list(&spec.field_specs),
        });
        Self { sections: sections.map(|specs| Field::list(&specs)), references: references.collect() }
            .sorted()
    }
}

static BUILTIN: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let mut config = Config::default();
    for [section, group, version, kind, path, create] in tables::rows(tables::FIELD_SPECS) {
        let [group, version, kind] =
            [group, version, kind].map(|part| Text::new_static(part.trim_matches('-')));
        let field = Field {
            gvk: Gvk { group, version, kind },
            path: Text::new_static(path),
            create: !create.is_empty(),
        };
        match (SECTION_NAMES.iter().position(|&name| name == section), config.references.last_mut()) {
            (Some(index), _) => config.sections[index].push(field),
            (None, Some(references)) if section == "referrer" => references.referrers.push(field),
            (None, _) => config.references.push(References { target: field.gvk, referrers: Vec::new() }),
        }
    }
    Arc::new(config.sorted())
});

impl Config {
    pub fn builtin() -> Arc<Self> {
        BUILTIN.clone()
    }

    pub fn fields(&self, section: Section) -> &[Field] {
        &self.sections[section as usize]
    }

    pub fn add_field(&mut self, section: Section, field: Field) -> Result<()> {
        fields::merge(&mut self.sections[section as usize], &[field])
    }

    pub fn add_references(&mut self, incoming: &References) -> Result<()> {
        match self.references.iter_mut().find(|known| known.target == incoming.target) {
            Some(known) => fields::merge(&mut known.referrers, &incoming.referrers)?,
            None => self.references.push(incoming.clone()),
        }
        Ok(())
    }

    pub fn merged(mut self, incoming: &Self) -> Result<Self> {
        for (own, incoming) in self.sections.iter_mut().zip(&incoming.sections) {
            fields::merge(own, incoming)?;
        }
        incoming.references.iter().try_for_each(|references| self.add_references(references))?;
        Ok(self.sorted())
    }

    /// Most builds only ever merge the built-in specs with themselves, which changes nothing.
    pub fn merge_shared(own: Option<Arc<Self>>, incoming: &Arc<Self>) -> Result<Arc<Self>> {
        if own.iter().chain([incoming]).all(|config| Arc::ptr_eq(config, &BUILTIN)) {
            return Ok(incoming.clone());
        }
        own.map(Arc::unwrap_or_clone).unwrap_or_default().merged(incoming).map(Arc::new)
    }

    /// The order decides which of two overlapping specs hides the other.
    fn sorted(mut self) -> Self {
        let key = |gvk: &Gvk| (gvk.default_rank(), gvk.sort_text());
        self.sections.iter_mut().for_each(|fields| fields.sort_by_cached_key(|field| key(&field.gvk)));
        self.references.sort_by_cached_key(|references| key(&references.target));
        self
    }
}
