//! The field specs in force: the built-in ones, and those from `configurations` and `crds`.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use super::error::Result;
use super::fields::{self, Field};
use super::id::Gvk;
use super::recent::Recent;
use super::spec::{FieldSpec, Labels};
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct References {
    pub target: Gvk,
    pub referrers: Arc<[Field]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// A merge leaves most lists as they are, and those stay shared.
    sections: [Arc<[Field]>; SECTION_NAMES.len()],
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
            referrers: Field::list(&spec.field_specs).into(),
        });
        Self { sections: sections.map(|specs| Field::list(&specs).into()), references: references.collect() }
            .sorted()
    }
}

static BUILTIN: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let field = |[_, group, version, kind, path, create]: [&'static str; 6]| {
        let [group, version, kind] =
            [group, version, kind].map(|part| Text::new_static(part.trim_matches('-')));
        Field::new(Gvk { group, version, kind }, Text::new_static(path), !create.is_empty())
    };
    let (mut config, mut rows) = (Config::default(), tables::rows::<6>(tables::FIELD_SPECS).peekable());
    while let Some(first @ [section, ..]) = rows.next() {
        let index = SECTION_NAMES.iter().position(|&name| name == section);
        let follower = if index.is_some() { section } else { "referrer" };
        let rest = std::iter::from_fn(|| rows.next_if(|row| row[0] == follower)).map(field);
        match index {
            Some(index) => config.sections[index] = [field(first)].into_iter().chain(rest).collect(),
            None => {
                config.references.push(References { target: field(first).gvk, referrers: rest.collect() })
            }
        }
    }
    Arc::new(config.sorted())
});

fn merge_into(own: &mut Arc<[Field]>, incoming: &[Field]) -> Result<()> {
    if incoming.is_empty() {
        return Ok(());
    }
    let mut merged = own.to_vec();
    fields::merge(&mut merged, incoming)?;
    if merged.len() > own.len() {
        *own = merged.into();
    }
    Ok(())
}

impl Config {
    pub fn builtin() -> Arc<Self> {
        BUILTIN.clone()
    }

    pub fn fields(&self, section: Section) -> &[Field] {
        &self.sections[section as usize]
    }

    pub fn add_field(&mut self, section: Section, field: Field) -> Result<()> {
        merge_into(&mut self.sections[section as usize], &[field])
    }

    pub fn add_references(&mut self, incoming: &References) -> Result<()> {
        match self.references.iter_mut().find(|known| known.target == incoming.target) {
            Some(known) => merge_into(&mut known.referrers, &incoming.referrers)?,
            None => self.references.push(incoming.clone()),
        }
        Ok(())
    }

    pub fn merged(mut self, incoming: &Self) -> Result<Self> {
        for (own, incoming) in self.sections.iter_mut().zip(&incoming.sections) {
            merge_into(own, incoming)?;
        }
        incoming.references.iter().try_for_each(|references| self.add_references(references))?;
        Ok(self.sorted())
    }

    /// The order decides which of two overlapping specs hides the other. A list that is shared was
    /// sorted before.
    fn sorted(mut self) -> Self {
        let key = |gvk: &Gvk| (gvk.default_rank(), gvk.sort_text());

        for fields in self.sections.iter_mut().filter_map(Arc::get_mut) {
            fields.sort_by_cached_key(|field| key(&field.gvk));
        }
        self.references.sort_by_cached_key(|references| key(&references.target));
        self
    }
}

/// The specs of a `labels` entry follow from these.
#[derive(Clone, PartialEq)]
struct LabelScope {
    config: Arc<Config>,
    own: Vec<Field>,
    include_selectors: bool,
    include_templates: bool,
}

impl LabelScope {
    fn fields(&self) -> Result<Vec<Field>> {
        let mut list = self.own.clone();
        fields::merge(&mut list, self.config.fields(Section::Labels))?;
        if self.include_selectors {
            fields::merge(&mut list, self.config.fields(Section::CommonLabels))?;
            return Ok(list);
        }
        if self.include_templates {
            fields::merge(&mut list, self.config.fields(Section::TemplateLabels))?;
        }
        fields::merge(&mut list, &[Field::everywhere("metadata/labels")])?;
        Ok(list)
    }
}

type Pair = (Option<Arc<Config>>, Arc<Config>);

/// Every overlay of a base merges the same specs.
#[derive(Default)]
pub struct Merges {
    configs: Recent<Pair, Arc<Config>, 8>,
    labels: Recent<LabelScope, Rc<[Field]>, 8>,
}

impl Merges {
    pub fn label_fields(&self, config: &Arc<Config>, entry: &Labels) -> Result<Rc<[Field]>> {
        let Labels { include_selectors, include_templates, .. } = *entry;
        let scope = LabelScope {
            config: config.clone(),
            own: Field::list(&entry.fields),
            include_selectors,
            include_templates,
        };
        self.labels.get_or_make(&scope, || scope.fields().map(Rc::from))
    }

    pub fn configs(&self, own: Option<Arc<Config>>, incoming: &Arc<Config>) -> Result<Arc<Config>> {
        // Most builds only ever merge the built-in specs with themselves, which changes nothing.
        if own.iter().chain([incoming]).all(|config| Arc::ptr_eq(config, &BUILTIN)) {
            return Ok(incoming.clone());
        }
        self.configs.get_or_make(&(own.clone(), incoming.clone()), || {
            let merged = own.as_deref().cloned().unwrap_or_default().merged(incoming)?;
            // Sharing an equal one makes the next comparison quick.
            let equal = own.iter().chain([incoming]).find(|config| ***config == merged);
            Ok(equal.cloned().unwrap_or_else(|| Arc::new(merged)))
        })
    }
}
