//! The kustomization file.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::decode::{Mode, decode};
use super::error::{Result, invalid, unsupported};

pub type Pairs = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kustomization {
    pub api_version: String,
    pub kind: String,
    #[serde(rename = "metadata")]
    _metadata: Metadata,
    pub openapi: Pairs,
    pub name_prefix: String,
    pub name_suffix: String,
    pub namespace: String,
    pub common_labels: Pairs,
    pub labels: Vec<Labels>,
    pub common_annotations: Pairs,
    pub patches_strategic_merge: Vec<String>,
    pub patches_json6902: Vec<Patch>,
    pub patches: Vec<Patch>,
    pub images: Vec<Image>,
    pub image_tags: Vec<Image>,
    pub replacements: Vec<Replacement>,
    pub replicas: Vec<Replica>,
    pub vars: Vec<Var>,
    pub sort_options: Option<SortOptions>,
    pub resources: Vec<String>,
    pub components: Vec<String>,
    pub crds: Vec<String>,
    pub bases: Vec<String>,
    pub config_map_generator: Vec<Generator>,
    pub secret_generator: Vec<Generator>,
    #[serde(rename = "helmGlobals")]
    _helm_globals: IgnoredAny,
    pub helm_charts: Vec<IgnoredAny>,
    pub helm_chart_inflation_generator: Vec<IgnoredAny>,
    pub generator_options: GeneratorOptions,
    pub configurations: Vec<String>,
    pub generators: Vec<String>,
    pub transformers: Vec<String>,
    pub validators: Vec<String>,
    pub build_metadata: Vec<String>,
}

impl Kustomization {
    /// Older spellings are moved to the fields that replaced them.
    pub fn from_value(value: &Value) -> Result<Self> {
        let mut file: Self = decode(value, Mode::Strict)?;
        if !value.as_object().into_iter().flatten().any(|(key, value)| says_something(key, value)) {
            return Err(invalid("the file is empty"));
        }
        file.check()?;
        file.resources.append(&mut file.bases);
        file.images.append(&mut file.image_tags);
        for generator in file.config_map_generator.iter_mut().chain(&mut file.secret_generator) {
            generator.envs.extend(Some(std::mem::take(&mut generator.env)).filter(|env| !env.is_empty()));
        }
        Ok(file)
    }

    pub fn is_component(&self) -> bool {
        self.kind == "Component"
    }

    fn check(&self) -> Result<()> {
        let version = match self.kind.as_str() {
            "" | "Kustomization" => "kustomize.config.k8s.io/v1beta1",
            "Component" => "kustomize.config.k8s.io/v1alpha1",
            other => return Err(invalid(format!("kind is `{other}`, not Kustomization or Component"))),
        };
        if !self.api_version.is_empty() && self.api_version != version {
            return Err(invalid(format!("apiVersion is `{}`, not {version}", self.api_version)));
        }
        if self.config_map_generator.iter().any(|generator| generator.r#type.is_some()) {
            return Err(invalid("configMapGenerator: unknown key `type`"));
        }
        if !self.helm_charts.is_empty() || !self.helm_chart_inflation_generator.is_empty() {
            return Err(unsupported("Helm charts (`helmCharts`)"));
        }
        Ok(())
    }
}

fn says_something(key: &str, value: &Value) -> bool {
    match key.to_ascii_lowercase().as_str() {
        "apiversion" | "kind" => false,
        "bases" | "imagetags" => value.as_array().is_some_and(|items| !items.is_empty()),
        _ => !value.is_null() && value != "",
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    #[serde(rename = "labels")]
    _labels: Pairs,
    #[serde(rename = "annotations")]
    _annotations: Pairs,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Labels {
    pub pairs: Pairs,
    pub include_selectors: bool,
    pub include_templates: bool,
    pub fields: Vec<FieldSpec>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldSpec {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub path: String,
    pub create: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Patch {
    pub path: String,
    pub patch: String,
    pub target: Option<Selector>,
    pub options: PatchOptions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PatchOptions {
    pub allow_name_change: bool,
    pub allow_kind_change: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    pub namespace: String,
    pub annotation_selector: String,
    pub label_selector: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    pub name: String,
    pub new_name: String,
    pub tag_suffix: String,
    pub new_tag: String,
    pub digest: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Replica {
    pub name: String,
    pub count: i64,
}

/// Either `path`, which names a file of replacements, or the other fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Replacement {
    pub path: String,
    pub source: Option<Source>,
    pub source_value: Option<String>,
    pub targets: Option<Vec<Target>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    pub namespace: String,
    pub field_path: String,
    pub options: FieldOptions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    pub select: Option<Selector>,
    pub reject: Vec<Selector>,
    pub field_paths: Vec<String>,
    pub options: FieldOptions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldOptions {
    pub delimiter: String,
    pub index: i64,
    pub create: bool,
    /// kustomize accepts this key and gives it no meaning.
    #[serde(rename = "encoding")]
    _encoding: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Var {
    pub name: String,
    pub objref: VarObject,
    pub fieldref: VarField,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VarObject {
    pub api_version: String,
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    pub namespace: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VarField {
    pub field_path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SortOptions {
    pub order: String,
    pub legacy_sort_options: Option<KindOrder>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KindOrder {
    pub order_first: Vec<String>,
    pub order_last: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Generator {
    pub name: String,
    pub namespace: String,
    pub behavior: String,
    pub literals: Vec<String>,
    pub files: Vec<String>,
    pub envs: Vec<String>,
    pub env: String,
    pub options: GeneratorOptions,
    pub r#type: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GeneratorOptions {
    pub labels: Pairs,
    pub annotations: Pairs,
    pub disable_name_suffix_hash: bool,
    pub immutable: bool,
}
