//! One render from start to end, with no cache and no runtime.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::error::Error;
use super::objects::Collector;
use super::request::Request;
use super::root;
use crate::kustomize::{self, Cause, Limits, LoadRestrictor, Options, Order, ParseCache};
use crate::manifest::{FileTree, Object, yaml};

#[derive(Debug, PartialEq, Eq)]
pub struct Rendered {
    /// In the order of the build.
    pub objects: Vec<Object>,
    /// Identifies the build in a Kustomization's history: the hash of kustomize's output.
    pub digest: String,
    /// Keys of the root file that kustomize does not know, like `resource` or `images[0].tag`.
    pub unknown_root_keys: Vec<String>,
    /// Whether the root file has a `resources` or `bases` key, or was generated with an entry.
    /// If not, a render without objects is more likely a mistake than a wish to delete them all.
    pub root_lists_resources: bool,
}

pub fn run(
    tree: &dyn FileTree,
    request: &Request,
    limits: Limits,
    parsed_files: &Arc<ParseCache>,
) -> Result<Rendered, Error> {
    let root = root::prepare(tree, request, limits.yaml)?;
    let root_text = yaml::to_string(&root.kustomization)
        .map_err(|error| Error::RootFile { path: request.path.clone(), problem: error.into() })?;
    let options = Options {
        load_restrictor: LoadRestrictor::None,
        default_order: Order::AsListed,
        root_kustomization: Some(root_text.into_bytes()),
        openapi_extends_builtin: true,
        limits,
        cache: Some(Arc::clone(parsed_files)),
    };
    let mut output_hash = Sha256::new();
    let mut collector = Collector::new(request);
    let built = kustomize::build(tree, &root.directory, &options).map_err(|error| match error.cause() {
        Cause::Invalid(_) => root.stray_file(tree, limits.yaml).unwrap_or_else(|| error.into()),
        _ => error.into(),
    })?;
    for (position, resource) in built.into_iter().enumerate() {
        if position > 0 {
            output_hash.update("---\n");
        }
        output_hash.update(resource.to_yaml()?);
        collector.add_document(resource.to_value()?)?;
    }
    Ok(Rendered {
        objects: collector.finish(),
        digest: format!("sha256:{}", hex::encode(output_hash.finalize())),
        unknown_root_keys: root.unknown_keys,
        root_lists_resources: root.lists_resources,
    })
}
