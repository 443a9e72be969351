//! `kustomize build`: files in, objects out, byte for byte as kustomize 5.8.1.
//!
//! The engine touches only the [`FileTree`] it is handed: no disk, network, clock or runtime.

mod error;

use std::sync::Arc;

use serde_json::Value;

pub use error::{Cause, Error};

use crate::manifest::{FileTree, yaml};

/// The names that a directory's kustomization file may have.
pub const KUSTOMIZATION_FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The top-level keys of a kustomization file. kustomize matches them ignoring case.
pub const KUSTOMIZATION_KEYS: [&str; 34] = [
    "apiVersion",
    "kind",
    "metadata",
    "openapi",
    "namePrefix",
    "nameSuffix",
    "namespace",
    "commonLabels",
    "labels",
    "commonAnnotations",
    "patchesStrategicMerge",
    "patchesJson6902",
    "patches",
    "images",
    "imageTags",
    "replacements",
    "replicas",
    "vars",
    "sortOptions",
    "resources",
    "components",
    "crds",
    "bases",
    "configMapGenerator",
    "secretGenerator",
    "helmGlobals",
    "helmCharts",
    "helmChartInflationGenerator",
    "generatorOptions",
    "configurations",
    "generators",
    "transformers",
    "validators",
    "buildMetadata",
];

/// The default is the behaviour of the `kustomize` command.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub load_restrictor: LoadRestrictor,
    /// The order of the result when the top kustomization has no `sortOptions`.
    pub default_order: Order,
    /// YAML or JSON to use as the kustomization file of the directory being built, whether or not
    /// it has one. As in a directory on disk, two kustomization files there are an error.
    pub root_kustomization: Option<Vec<u8>>,
    /// Whether a schema given with `openapi` adds to the built-in one, as in Flux, or replaces it.
    pub openapi_extends_builtin: bool,
    pub limits: Limits,
    /// Shares parsed files between builds.
    pub cache: Option<Arc<ParseCache>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoadRestrictor {
    /// A kustomization reads files only in or below its own directory.
    #[default]
    RootOnly,
    /// It reads files anywhere in the tree.
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// By kind, then by name.
    #[default]
    Legacy,
    /// As the kustomizations list them.
    AsListed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub yaml: yaml::Limits,
    /// Bytes of files that one build may read. A file counts each time it is used.
    pub bytes_read: u64,
    /// Objects that one build may load or generate.
    pub objects: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { yaml: yaml::Limits::default(), bytes_read: 256 << 20, objects: 100_000 }
    }
}

/// Parsed resource files by content hash. A hit still asks the tree for that hash.
#[derive(Debug)]
pub struct ParseCache {}

impl ParseCache {
    /// Keeps the most recently used files whose text adds up to `capacity` bytes.
    pub fn new(_capacity: usize) -> Self {
        Self {}
    }
}

/// One object of a build's result.
#[derive(Clone, Debug)]
pub struct Resource {
    node: yaml::Node,
}

impl Resource {
    /// Fails for what JSON cannot hold, such as a repeated key.
    pub fn to_value(&self) -> Result<Value, Error> {
        Ok(self.node.to_printed_value().map_err(Cause::from)?)
    }

    /// As kustomize prints it, with a final newline and no `---`. Fails when `to_value` does.
    pub fn to_yaml(&self) -> Result<String, Error> {
        let mut text = String::new();
        self.node.write_yaml(&mut text).map_err(Cause::from)?;
        Ok(text)
    }
}

/// Builds the kustomization in `dir`, a path of `tree`. A path that leaves the tree is an error.
pub fn build(_tree: &dyn FileTree, _dir: &str, _options: &Options) -> Result<Vec<Resource>, Error> {
    Err(Cause::Unsupported("building a kustomization".into()).into())
}
