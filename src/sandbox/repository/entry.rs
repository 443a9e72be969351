//! Finds the folders from which clusters are synced.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::files::{Files, ancestors, clean, file_name, join, parent};
use crate::api::kustomization::KustomizationSpec;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::render::Request;
use crate::sandbox::builds::Builds;
use crate::sandbox::{Error, ROOT, id_of, text};

/// The spec of a FluxInstance, or the values of the chart that makes one.
pub struct Instance {
    pub spec: Value,
    /// The folder that it syncs, from the root of the repository.
    pub path: String,
}

/// Those whose folder exists.
pub fn instances(files: &Files) -> Vec<Instance> {
    let found =
        files.documents("sync:").filter(|(file, _)| !is_hidden(file)).filter_map(|(file, document)| {
            let own = Some("/spec").filter(|_| document["kind"] == "FluxInstance");
            let mut places = own.into_iter().chain(["/spec/values/instance", "/instance"]);
            let spec = places.find_map(|place| document.pointer(place))?.clone();
            // An OCI artifact may be pushed from any folder.
            let synced = spec["sync"]["path"].as_str()?;
            let path = ancestors(file).map(|top| join(top, synced)).find(|path| files.has_folder(path))?;
            Some(Instance { spec, path })
        });
    found.collect()
}

/// The folder to sync, from the root of the repository.
pub async fn choose(files: &Arc<Files>, asked: Option<&str>, builds: &mut Builds) -> Result<String, Error> {
    if let Some(asked) = asked.map(clean) {
        let is_meant =
            |it: &Instance| !files.has_folder(&asked) && clean(text(&it.spec["sync"]["path"])) == asked;
        return Ok(instances(files).into_iter().find(is_meant).map_or(asked, |instance| instance.path));
    }
    let mut paths = bootstrapped(files);
    if paths.is_empty() {
        paths = unrendered(&Arc::new(files.part("", true)), builds).await;
    }
    match paths.len() {
        0 | 1 => Ok(paths.pop_first().unwrap_or_default()),
        _ => Err(Error::SeveralClusters(paths.into_iter().map(|path| format!("./{path}")).collect())),
    }
}

fn is_hidden(path: &str) -> bool {
    path.starts_with('.') || path.contains("/.")
}

fn kustomizations(files: &Files) -> impl Iterator<Item = (&str, Value)> {
    let is_wanted = |(file, document): &(&str, Value)| {
        !is_hidden(file) && id_of(document).is(KUSTOMIZE_GROUP, "Kustomization")
    };
    files.documents(KUSTOMIZE_GROUP).filter(is_wanted)
}

fn bootstrapped(files: &Files) -> BTreeSet<String> {
    let declared = kustomizations(files).filter_map(|(file, document)| {
        let is_root = document["metadata"]["name"] == ROOT || file_name(file) == "gotk-sync.yaml";
        let path = clean(document["spec"]["path"].as_str()?);
        (is_root && ancestors(file).any(|folder| folder == path)).then_some(path)
    });
    let declared = BTreeSet::from_iter(declared);
    // A template leaves the file empty for `flux bootstrap` to fill.
    let folders = files.by_path.keys().filter(|file| file_name(file) == "gotk-sync.yaml" && !is_hidden(file));
    let blank = folders.filter(|file| !files.by_path[*file].content.windows(5).any(|word| word == b"kind:"));
    let blank = blank.map(|file| parent(parent(file)).to_owned());
    declared.into_iter().chain(blank).chain(instances(files).into_iter().map(|it| it.path)).collect()
}

/// The folders of the Kustomizations that no other renders.
async fn unrendered(files: &Arc<Files>, builds: &mut Builds) -> BTreeSet<String> {
    let (mut rendered, mut tops) = (BTreeSet::new(), Vec::new());
    for (file, document) in kustomizations(files) {
        let Ok(spec) = KustomizationSpec::deserialize(&document["spec"]) else {
            continue;
        };
        let request =
            Request { keyring: Some(builds.keyring()), ..Request::for_kustomization("", "", &spec) };
        let path = clean(&request.path);
        // The root of an artifact is mostly that of another repository.
        let mut read =
            if path.is_empty() { BTreeSet::new() } else { builds.of(files, request).await.read.clone() };
        let syncs_itself = read.remove(file);
        tops.push((file, syncs_itself, if syncs_itself { path } else { cluster_folder(file).into() }));
        rendered.append(&mut read);
    }
    tops.retain(|(file, ..)| !rendered.contains(*file));
    if tops.iter().any(|(_, syncs_itself, _)| *syncs_itself) {
        tops.retain(|(_, syncs_itself, _)| *syncs_itself);
    }
    let mut folders = BTreeSet::from_iter(tops.into_iter().map(|(.., folder)| folder));
    // Others are then more likely applications that are switched off.
    let is_telling =
        |folder: &String| folder.split('/').any(|name| ["clusters", "cluster", "flux"].contains(&name));
    if folders.iter().any(is_telling) {
        folders.retain(is_telling);
    }
    let is_outermost =
        |folder: &&String| folder.is_empty() || !ancestors(folder).any(|outer| folders.contains(outer));
    folders.iter().filter(is_outermost).cloned().collect()
}

fn cluster_folder(file: &str) -> &str {
    ancestors(file).find(|folder| file_name(parent(folder)) == "clusters").unwrap_or(parent(file))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::plan::tests::{builds, kustomization};

    async fn chosen(files: &[(&str, &str)], asked: Option<&str>) -> String {
        let chosen = choose(&Arc::new(Files::of(files)), asked, &mut builds()).await;
        chosen.unwrap_or_else(|error| error.to_string())
    }

    #[tokio::test]
    async fn bootstrap_files_name_the_clusters_and_several_are_listed() {
        let sync = kustomization(ROOT, "path: ./envs/a");
        let a = ("envs/a/flux-system/gotk-sync.yaml", &*sync);
        assert_eq!(chosen(&[a], None).await, "envs/a");
        let both = [a, ("envs/b/flux-system/gotk-sync.yaml", "# Filled in later")];
        assert!(chosen(&both, None).await.ends_with("--path ./envs/a\n  --path ./envs/b"));
        assert_eq!(chosen(&both, Some("./envs/b/")).await, "envs/b");
    }

    #[tokio::test]
    async fn an_instance_may_sync_an_artifact_of_a_subfolder() {
        let files = [("k8s/setup/values.yaml", "instance:\n  sync: {path: ./top}"), ("k8s/top/a.yaml", "")];
        assert_eq!(chosen(&files, None).await, "k8s/top");
        assert_eq!(chosen(&files, Some("top")).await, "k8s/top");
    }

    #[tokio::test]
    async fn otherwise_it_is_where_the_kustomizations_are_that_nothing_renders() {
        let [apps, web] =
            [("apps", "path: apps"), ("web", "path: web")].map(|(name, spec)| kustomization(name, spec));
        let files =
            [("clusters/one/sync/apps.yaml", &*apps), ("apps/web.yaml", &web), ("off/web.yaml", &web)];
        assert_eq!(chosen(&files, None).await, "clusters/one");
        assert_eq!(chosen(&[("plain/app.yaml", "kind: Pod")], None).await, "");
    }
}
