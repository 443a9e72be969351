//! One render from start to end, with no cache and no runtime.

use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::as_written::{self, Origins};
use super::decrypt::Decryption;
use super::error::Error;
use super::objects::{Collector, Prepared, identify};
use super::request::Request;
use super::root;
use super::substitute::{Substitution, Variables};
use crate::kustomize::{self, Cause, Limits, LoadRestrictor, Options, Order, ParseCache, Resource};
use crate::manifest::{FileTree, Object, yaml};
use crate::redact::Secrets;
use crate::source::BuildFetches;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rendered {
    /// In the order of the build.
    pub objects: Vec<Object>,
    /// Identifies the build in a Kustomization's history: the hash of kustomize's output.
    pub digest: String,
    /// Keys of the root file that kustomize does not know, like `resource` or `images[0].tag`.
    pub unknown_root_keys: Vec<String>,
    /// Whether there is a root file, and it has a `resources` or `bases` key.
    /// If not, a render without objects is more likely a mistake than a wish to delete them all.
    pub root_lists_resources: bool,
    /// What was decrypted or came from a Secret, to be masked in messages about the objects.
    pub secrets: Secrets,
    /// Whether it read a URL or a remote base that is not pinned to a commit.
    pub follows_remote: bool,
    /// Empty unless the folder was read as written.
    pub origins: Origins,
    pub prepared: Prepared,
}

/// What only makes a render cheaper.
#[derive(Clone, Copy)]
pub struct Reuse<'a> {
    pub parsed_files: &'a Arc<ParseCache>,
    /// A result for the same request.
    pub earlier: Option<&'a Rendered>,
}

impl Rendered {
    /// Whether it looks like an emptied file or folder, or a misspelt `resources`.
    pub fn is_suspect(&self) -> bool {
        !self.root_lists_resources && (self.objects.is_empty() || !self.unknown_root_keys.is_empty())
    }
}

pub fn run(
    tree: &dyn FileTree,
    request: &Request,
    limits: Limits,
    reuse: Reuse<'_>,
    fetches: Option<&Arc<BuildFetches>>,
) -> Result<Rendered, Error> {
    let mut secrets = request.variables.as_ref().map(Variables::secrets).unwrap_or_default();
    match render(tree, request, limits, reuse, fetches, &mut secrets) {
        Ok(rendered) => Ok(Rendered { secrets, ..rendered }),
        Err(error) => Err(error.masked(&secrets)),
    }
}

fn render(
    tree: &dyn FileTree,
    request: &Request,
    limits: Limits,
    reuse: Reuse<'_>,
    fetches: Option<&Arc<BuildFetches>>,
    secrets: &mut Secrets,
) -> Result<Rendered, Error> {
    let options = Options {
        load_restrictor: LoadRestrictor::None,
        default_order: Order::AsListed,
        limits,
        cache: Some(Arc::clone(reuse.parsed_files)),
        remote: fetches.map(|fetches| Arc::clone(fetches) as _),
        ..Options::default()
    };
    let follows_remote = || fetches.is_some_and(|fetches| fetches.may_change());
    if request.is_as_written {
        let rendered = as_written::render(tree, &request.path, options)?;
        return Ok(Rendered { follows_remote: follows_remote(), ..rendered });
    }
    let root = root::prepare(tree, request, limits.yaml)?;
    let mut decryption = request.keyring.as_deref().map(Decryption::new);
    let decrypted = decryption.as_mut().map(|it| it.files(tree, &root, limits.yaml, secrets)).transpose()?;
    let tree = decrypted.as_ref().map_or(tree, |decrypted| decrypted);
    let root_text = yaml::to_string(&root.kustomization)
        .map_err(|error| Error::RootFile { path: request.path.clone(), problem: error.into() })?;
    let options = Options {
        root_kustomization: Some(root_text.into_bytes()),
        openapi_extends_builtin: true,
        ..options
    };
    let mut output_hash = Sha256::new();
    let mut collector = Collector::new(request, reuse.earlier.map(|it| (&it.prepared, &*it.objects)));
    let built = kustomize::build(tree, &root.directory, &options).map_err(|error| match error.cause() {
        Cause::Invalid(_) => root.stray_file(tree, limits.yaml).unwrap_or_else(|| error.into()),
        _ => error.into(),
    })?;
    let substitution = request.variables.as_ref().map(|variables| Substitution::new(variables, limits));
    let mut post_build = PostBuild { decryption, substitution, secrets };
    for (position, resource) in built.into_iter().enumerate() {
        let Some((document, text)) = post_build.apply(&resource)? else { continue };
        if position > 0 {
            output_hash.update("---\n");
        }
        output_hash.update(&text);
        collector.add_printed(&text, || document.map_or_else(|| Ok(resource.to_value()?), Ok))?;
    }
    post_build.finish()?;
    let (objects, prepared) = collector.finish();
    Ok(Rendered {
        objects,
        prepared,
        digest: format!("sha256:{}", hex::encode(output_hash.finalize())),
        unknown_root_keys: root.unknown_keys,
        root_lists_resources: root.lists_resources,
        follows_remote: follows_remote(),
        ..Rendered::default()
    })
}

/// What happens to each object between the build and its normalisation.
struct PostBuild<'a> {
    decryption: Option<Decryption<'a>>,
    substitution: Option<Substitution<'a>>,
    secrets: &'a mut Secrets,
}

impl PostBuild<'_> {
    /// The YAML, with the document if it had to be looked at. `None` for a failure that `finish` reports with
    /// others like it.
    fn apply(&mut self, resource: &Resource) -> Result<Option<(Option<Value>, String)>, Error> {
        let mut text = resource.to_yaml()?;
        if self.decryption.is_none() && self.substitution.is_none() {
            return Ok(Some((None, text)));
        }
        let mut document = resource.to_value()?;
        let subject = identify(&document)?.to_string();
        self.secrets.add_public(subject.clone());
        let failed = |problem| Error::Object { subject: subject.clone(), problem };
        let print = |document: &mut Value| {
            round_integers(document);
            yaml::to_string(document).map_err(|error| failed(error.into()))
        };
        if let Some(decryption) = &mut self.decryption {
            let Some(has_changed) = decryption.object(&subject, &mut document, self.secrets)? else {
                return Ok(None);
            };
            if has_changed {
                text = print(&mut document)?;
            }
        }
        if let Some(substitution) = self.substitution.as_mut().filter(|it| it.applies_to(&document)) {
            let result = substitution.apply(&subject, document, &text, self.secrets).map_err(failed)?;
            let Some(substituted) = result else { return Ok(None) };
            document = substituted;
            text = print(&mut document)?;
        }
        Ok(Some((Some(document), text)))
    }

    fn finish(self) -> Result<(), Error> {
        self.decryption.map_or(Ok(()), |mut decryption| decryption.finish())?;
        self.substitution.map_or(Ok(()), Substitution::finish)
    }
}

/// Flux passes the numbers of such an object through a 64-bit float.
fn round_integers(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(round_integers),
        Value::Array(items) => items.iter_mut().for_each(round_integers),
        Value::Number(number) if number.as_i64().is_some_and(|whole| whole.unsigned_abs() > 1 << 53) => {
            *number =
                number.as_f64().and_then(|float| float.to_string().parse().ok()).unwrap_or(number.clone());
        }
        _ => {}
    }
}
