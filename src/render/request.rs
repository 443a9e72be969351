//! What to render.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Variables;
use crate::api::kustomization::{BuildMetadata, CommonMetadata, Image, KustomizationSpec, Patch};
use crate::api::names::{OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL};
use crate::sops::Keyring;

/// Holds only what affects the output, so that other edits of a spec cost no build.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The folder to build. `..` and a leading `/` stop at the root of the tree.
    pub path: String,
    /// Reads the folder as Config Sync does. No other field but `path` counts then.
    pub is_as_written: bool,
    pub target_namespace: Option<String>,
    pub name_prefix: Option<String>,
    pub name_suffix: Option<String>,
    pub patches: Vec<Patch>,
    pub images: Vec<Image>,
    pub components: Vec<String>,
    pub ignore_missing_components: bool,
    pub build_metadata: Vec<BuildMetadata>,
    pub common_metadata: CommonMetadata,
    pub owner_labels: BTreeMap<String, String>,
    pub variables: Option<Variables>,
    pub keyring: Option<Arc<Keyring>>,
}

impl Request {
    /// The caller adds the variables and the keys, which it has to read from the cluster.
    pub fn for_kustomization(namespace: &str, name: &str, spec: &KustomizationSpec) -> Self {
        let owner_labels = [(OWNER_NAME_LABEL, name), (OWNER_NAMESPACE_LABEL, namespace)];
        Self {
            path: spec.path.clone().unwrap_or_default(),
            is_as_written: false,
            target_namespace: spec.target_namespace.clone(),
            name_prefix: spec.name_prefix.clone(),
            name_suffix: spec.name_suffix.clone(),
            patches: spec.patches.clone(),
            images: spec.images.clone(),
            components: spec.components.clone(),
            ignore_missing_components: spec.ignore_missing_components,
            build_metadata: spec.build_metadata.clone(),
            common_metadata: spec.common_metadata.clone().unwrap_or_default(),
            owner_labels: owner_labels.map(|(label, value)| (label.into(), value.into())).into(),
            variables: None,
            keyring: None,
        }
    }
}
