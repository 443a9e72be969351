//! The kustomization that a build starts from: the folder's own file, or one that lists its
//! manifests, with the request's changes merged in.

use serde_json::{Value, json};

use super::error::Error;
use super::lenient;
use super::request::Request;
use crate::api::kustomization::Image;
use crate::kustomize::KUSTOMIZATION_FILE_NAMES;
use crate::manifest::{EntryKind, FileTree, yaml};

/// How an entry starts when kustomize would fetch it or look outside the source.
const NOT_LOCAL: [&str; 10] =
    ["/", "file:///", "git::", "gh:", "git@", "ssh://", "http://", "https://", "github.com:", "github.com/"];

pub struct Root {
    pub directory: String,
    pub kustomization: Value,
    pub unknown_keys: Vec<String>,
    pub lists_resources: bool,
    /// The entries of a generated kustomization.
    scanned: Vec<String>,
}

/// The folder of the tree that a request's path names.
pub fn directory(tree: &dyn FileTree, path: &str) -> Result<String, Error> {
    let (directory, _) = resolve("", path);
    match tree.kind(&directory) {
        Some(EntryKind::Directory) => Ok(directory),
        Some(EntryKind::File) => Err(Error::PathIsFile(path.into())),
        None => Err(Error::PathMissing(path.into())),
    }
}

pub fn prepare(tree: &dyn FileTree, request: &Request, limits: yaml::Limits) -> Result<Root, Error> {
    let directory = directory(tree, &request.path)?;
    let mut root = match kustomization_file(tree, &directory) {
        Some(path) => from_file(tree, directory, path, limits)?,
        None => from_listing(tree, directory)?,
    };
    let components = usable_components(tree, &root.directory, request)?;
    merge_request(&mut root.kustomization, request, components);
    Ok(root)
}

impl Root {
    /// After a failed build: the first scanned file that is no manifest at all. Nobody listed it, so
    /// the error has to say why it was read.
    pub fn stray_file(&self, tree: &dyn FileTree, limits: yaml::Limits) -> Option<Error> {
        let is_stray = |document: &Value| {
            document.as_object().is_some_and(|fields| {
                !fields.is_empty()
                    && !["apiVersion", "kind", "metadata"].iter().any(|key| fields.contains_key(*key))
            })
        };
        let paths = self.scanned.iter().map(|entry| resolve(&self.directory, entry).0);
        paths.filter(|path| tree.kind(path) == Some(EntryKind::File)).find_map(|path| {
            let documents = yaml::to_values(&tree.read(&path).ok()?, yaml::Dialect::Resource, limits).ok()?;
            documents.iter().any(is_stray).then_some(Error::StrayFile(path))
        })
    }
}

fn from_file(
    tree: &dyn FileTree,
    directory: String,
    path: String,
    limits: yaml::Limits,
) -> Result<Root, Error> {
    let text = tree.read(&path).map_err(|cause| Error::unreadable(&path, &cause))?;
    let file = lenient::parse(&text, limits).map_err(|problem| Error::RootFile { path, problem })?;
    let lists_resources = ["resources", "bases"].iter().any(|key| file.fields.contains_key(*key));
    let mut kustomization = Value::Object(file.fields);
    if kustomization["resources"].as_array().is_none_or(Vec::is_empty) {
        // Flux does this so that kustomize accepts an empty file. The annotations reach the
        // cluster, so leaving them out would rewrite the objects.
        kustomization["buildMetadata"] = json!(["originAnnotations"]);
    }
    Ok(Root {
        directory,
        kustomization,
        unknown_keys: file.unknown_keys,
        lists_resources,
        scanned: Vec::new(),
    })
}

fn from_listing(tree: &dyn FileTree, directory: String) -> Result<Root, Error> {
    let resources = find_manifests(tree, &directory)?;

    // Flux sets this namespace so that kustomize accepts the file, and components inherit it.
    let kustomization = if resources.is_empty() {
        json!({"namespace": "_placeholder"})
    } else {
        json!({"resources": resources})
    };
    Ok(Root {
        directory,
        kustomization,
        unknown_keys: Vec::new(),
        lists_resources: false,
        scanned: resources,
    })
}

/// Depth first, in the order of names. A folder with a kustomization file is one entry.
fn find_manifests(tree: &dyn FileTree, directory: &str) -> Result<Vec<String>, Error> {
    let mut found = Vec::new();
    let mut pending = vec![(".".to_owned(), EntryKind::Directory)];
    while let Some((entry, kind)) = pending.pop() {
        if kind == EntryKind::File {
            found.extend((entry.ends_with(".yaml") || entry.ends_with(".yml")).then_some(entry));
            continue;
        }
        let (path, _) = resolve(directory, &entry);
        if kustomization_file(tree, &path).is_some() {
            found.push(entry);
            continue;
        }
        let children = tree.list(&path).map_err(|cause| Error::unreadable(&path, &cause))?;
        pending.extend(children.into_iter().rev().map(|(name, kind)| (format!("{entry}/{name}"), kind)));
    }
    Ok(found)
}

pub fn kustomization_file(tree: &dyn FileTree, directory: &str) -> Option<String> {
    let mut paths = KUSTOMIZATION_FILE_NAMES.iter().map(|name| resolve(directory, name).0);
    paths.find(|path| tree.kind(path) == Some(EntryKind::File))
}

/// The path of the tree that `relative` leads to if `..` stops at the root, and whether it had to.
pub fn resolve(directory: &str, relative: &str) -> (String, bool) {
    let (mut steps, mut was_stopped) = (Vec::new(), false);
    for step in directory.split('/').chain(relative.split('/')) {
        match step {
            "" | "." => {}
            ".." => was_stopped |= steps.pop().is_none(),
            name => steps.push(name),
        }
    }
    (steps.join("/"), was_stopped)
}

fn usable_components(tree: &dyn FileTree, directory: &str, request: &Request) -> Result<Vec<Value>, Error> {
    let is_remote =
        |entry: &&String| NOT_LOCAL.iter().any(|start| entry.to_ascii_lowercase().starts_with(start));
    if let Some(entry) = request.components.iter().find(is_remote) {
        return Err(Error::ComponentNotLocal(entry.clone()));
    }
    let exists =
        |entry: &str| matches!(resolve(directory, entry), (path, false) if tree.kind(&path).is_some());
    let usable =
        request.components.iter().filter(|entry| !request.ignore_missing_components || exists(entry));
    Ok(usable.map(|entry| entry.as_str().into()).collect())
}

fn merge_request(kustomization: &mut Value, request: &Request, components: Vec<Value>) {
    let replaced = [
        ("namespace", &request.target_namespace),
        ("namePrefix", &request.name_prefix),
        ("nameSuffix", &request.name_suffix),
    ];
    for (field, value) in replaced {
        if let Some(value) = non_empty(value) {
            kustomization[field] = value.into();
        }
    }
    if !request.build_metadata.is_empty() {
        kustomization["buildMetadata"] = json!(request.build_metadata);
    }
    edit_list(kustomization, "patches", |list| list.extend(request.patches.iter().map(|patch| json!(patch))));
    edit_list(kustomization, "components", |list| list.extend(components));
    edit_list(kustomization, "images", |list| {
        request.images.iter().for_each(|image| merge_image(list, image))
    });
}

fn edit_list(kustomization: &mut Value, field: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    let mut list = kustomization[field].as_array_mut().map(std::mem::take).unwrap_or_default();
    edit(&mut list);
    kustomization[field] = list.into();
}

fn merge_image(images: &mut Vec<Value>, change: &Image) {
    let Some(image) = images.iter_mut().find(|image| image["name"] == change.name) else {
        return images.push(json!(change));
    };
    if let Some(name) = non_empty(&change.new_name) {
        image["newName"] = name.into();
    }
    // They change as a pair, since an old digest would win over a new tag when the image is pulled.
    if non_empty(&change.new_tag).or(non_empty(&change.digest)).is_some() {
        image["newTag"] = json!(change.new_tag);
        image["digest"] = json!(change.digest);
    }
}

fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
