//! `kustomize build`: files in, objects out, byte for byte as kustomize 5.8.1.
//!
//! The engine touches only the [`FileTree`] and the [`RemoteLoader`] that it is handed: no disk,
//! network, clock or runtime.

mod accumulate;
mod bases;
mod budget;
mod cache;
mod config;
mod crds;
mod decode;
mod documents;
mod edit;
mod error;
mod fetched;
mod fields;
mod files;
mod finish;
mod generate;
mod go_json;
mod id;
mod label_selector;
mod layer;
mod nearest;
mod object;
mod object_set;
mod origin;
mod path;
mod pattern;
mod plugins;
mod recent;
mod remote;
mod schema;
mod selector;
mod spec;
mod tables;
#[cfg(test)]
mod tests;
mod transform;
mod written_ids;

use std::sync::Arc;

use serde_json::Value;

pub use cache::ParseCache;
use error::Locate;
pub use error::{Cause, Error};
pub use files::HostTree;
pub use go_json::compact as go_json;
pub use label_selector::LabelSelector;
pub use pattern::compile as go_regex;
pub use remote::{Checkout, DEFAULT_TIMEOUT, RemoteBase, RemoteLoader};

use crate::manifest::{FileTree, yaml};

/// The names that a directory's kustomization file may have.
pub const KUSTOMIZATION_FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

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
    /// Without one, remote bases and URLs are errors.
    pub remote: Option<Arc<dyn RemoteLoader>>,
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
    /// Bytes of files that one build may read, counting a file each time it is used. Patches and
    /// other edits may add as many bytes again.
    pub bytes_read: u64,
    /// Objects that one build may load or generate. It may visit as many kustomizations.
    pub objects: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { yaml: yaml::Limits::default(), bytes_read: 256 << 20, objects: 100_000 }
    }
}

/// One object of a build's result.
#[derive(Clone, Debug)]
pub struct Resource {
    object: object::Object,
    /// Its position before sorting.
    listed_at: usize,
}

impl Resource {
    /// Fails for what JSON cannot hold, such as a repeated key.
    pub fn to_value(&self) -> Result<Value, Error> {
        self.object.node().to_printed_value().at(|| &self.object)
    }

    /// As kustomize prints it, with a final newline and no `---`. Fails when `to_value` does.
    pub fn to_yaml(&self) -> Result<String, Error> {
        print(std::slice::from_ref(self))
    }
}

/// Builds the kustomization in `dir`, a path of `tree`. A path that leaves the tree is an error.
pub fn build(tree: &dyn FileTree, dir: &str, options: &Options) -> Result<Vec<Resource>, Error> {
    finish::build(files::Files::new(tree, None), dir, options)
}

/// Like [`build`], but absolute paths and symbolic links work as they do for the `kustomize` command.
pub fn build_on_host(tree: &dyn HostTree, dir: &str, options: &Options) -> Result<Vec<Resource>, Error> {
    finish::build(files::Files::new(tree, Some(tree)), dir, options)
}

/// What `kustomize build` prints.
pub fn print(resources: &[Resource]) -> Result<String, Error> {
    // Objects lie in memory as they were listed. In a large build, any other order waits for memory.
    let mut order = Vec::from_iter(0..resources.len());
    order.sort_by_cached_key(|&index| resources[index].listed_at);
    // Room that stays unused costs nothing, and growing copies the text.
    let mut text = String::with_capacity(resources.len() * 512);
    let mut printer = yaml::Printer::new(&mut text);
    let mut places = vec![0..0; resources.len()];
    for index in order {
        let object = &resources[index].object;
        places[index] = printer.document(object.node()).at(|| object)?;
    }
    Ok(Vec::from_iter(places.into_iter().map(|place| &text[place])).join("---\n"))
}

/// The name of each resource's file under `kustomize build -o DIRECTORY`.
pub fn file_names(resources: &[Resource]) -> Vec<String> {
    let ids = || resources.iter().map(|resource| resource.object.id());
    let mut namespaces = ids().filter(|id| !id.cluster_scoped).map(id::Id::effective_namespace);
    let first = namespaces.next();
    let several = namespaces.any(|namespace| Some(namespace) != first);
    let name = |id: &id::Id| {
        let namespace = if several && !id.cluster_scoped { id.effective_namespace() } else { "" };
        let parts = [namespace, &id.gvk.group, &id.gvk.version, &id.gvk.kind, &id.name];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_").to_lowercase()
            + ".yaml"
    };
    ids().map(name).collect()
}
