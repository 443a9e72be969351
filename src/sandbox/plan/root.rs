//! What setting Flux up would have made: the first Kustomization, its source, and the controller's flags.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Settings, is_near_miss, source_of};
use crate::api::kustomization::Patch;
use crate::api::names::{KUSTOMIZE_GROUP, SOURCE_GROUP};
use crate::kustomize::go_regex;
use crate::manifest::{Object, ObjectId};
use crate::render::Request;
use crate::sandbox::builds::{Build, Builds};
use crate::sandbox::repository::entry::{Instance, instances};
use crate::sandbox::repository::files::{File, Files, ancestors, clean, file_name, join};
use crate::sandbox::{KUSTOMIZE_API, ROOT, id_of, items, text};

const CONTROLLER: &str = "kustomize-controller";
const LENIENT: &str = "StrictPostBuildSubstitutions=false";

/// The flags that decide whether a repository deploys.
static FLAG: LazyLock<Regex> = LazyLock::new(|| {
    let switches = "--no-(cross-namespace-refs|remote-bases)(=true|=false)?";
    let values = r"--(default-service-account|custom-apply-stage-kinds)=[\w.,/-]+";
    Regex::new(&format!("{switches}|{values}|{LENIENT}")).expect("the pattern is valid")
});

pub struct Root {
    pub manifest: Value,
    /// What to create if the repository's own manifest is refused, so that applying that one says why.
    pub plain_manifest: Value,
    pub is_declared: bool,
    pub source: ObjectId,
    /// The folder of the repository that `source` holds.
    pub top: String,
    /// The URLs that name the repository, and the branches that the working tree stands for.
    pub urls: Vec<String>,
    pub branches: Vec<String>,
    pub flags: Vec<String>,
}

impl Root {
    pub async fn find(files: &Arc<Files>, settings: &Settings, builds: &mut Builds) -> Self {
        let entry = &settings.entry;
        let instance = instances(files).into_iter().find(|instance| instance.path == *entry);
        let objects = first_objects(files, settings, builds).await;
        let kustomizations =
            Vec::from_iter(objects.iter().filter(|it| id_of(it).is(KUSTOMIZE_GROUP, "Kustomization")));
        let own = kustomizations.iter().find_map(|manifest| Some((*manifest, top_if_own(manifest, entry)?)));
        let sync = instance.as_ref().map_or(&Value::Null, |instance| &instance.spec["sync"]);
        let (source, top) = match &own {
            Some((manifest, top)) => (source_of(manifest), top.clone()),
            None if sync.is_object() => {
                let [kind, name] = [("kind", "GitRepository"), ("name", ROOT)]
                    .map(|(key, or)| sync[key].as_str().unwrap_or(or));
                let top = ancestors(entry).find(|top| join(top, text(&sync["path"])) == *entry);
                (ObjectId::new(SOURCE_GROUP, kind, ROOT, name), top.unwrap_or_default().into())
            }
            None => implied_source(&kustomizations, &objects, files, settings),
        };
        let flags = flags(&objects, instance.as_ref());
        let plain_manifest =
            plain_manifest(settings, &source, &top, &flags, own.as_ref().map(|(it, _)| id_of(it)));
        let manifest = match (&own, &instance) {
            (Some((manifest, _)), _) => (*manifest).clone(),
            (None, Some(instance)) => patched(&plain_manifest, instance, builds).await,
            (None, None) => plain_manifest.clone(),
        };
        let declared = objects.iter().find(|object| id_of(object) == source).map_or(sync, |it| &it["spec"]);
        let urls = settings.names.urls.iter().map(String::as_str).chain(declared["url"].as_str());
        let branches = match branch_of(&declared["ref"]).filter(|branch| !branch.is_empty()) {
            Some(branch) => vec![branch],
            None => ["main", "master"].into_iter().chain(settings.names.branch.as_deref()).collect(),
        };
        Self {
            manifest,
            plain_manifest,
            is_declared: own.is_some(),
            urls: urls.map(address).collect(),
            branches: branches.into_iter().map(Into::into).collect(),
            source,
            top,
            flags,
        }
    }

    pub fn is_lenient(&self) -> bool {
        self.flags.iter().any(|flag| flag.ends_with(LENIENT))
    }

    pub fn refuses_remote_bases(&self) -> bool {
        self.flags.iter().any(|flag| ["--no-remote-bases", "--no-remote-bases=true"].contains(&&**flag))
    }

    /// Whether a source with this spec would fetch the revision that is rehearsed.
    pub fn is_named_by(&self, kind: &str, spec: &Value) -> bool {
        let is_our_branch = |branch: &str| branch.is_empty() || self.branches.iter().any(|own| own == branch);
        self.urls.contains(&address(text(&spec["url"])))
            && items(&spec["include"]).is_empty()
            && (kind != "GitRepository" || branch_of(&spec["ref"]).is_some_and(is_our_branch))
    }
}

/// What the entry folder holds, as written if it does not build.
async fn first_objects(files: &Arc<Files>, settings: &Settings, builds: &mut Builds) -> Vec<Value> {
    let local = Arc::new(files.part("", true));
    let request =
        Request { path: settings.entry.clone(), keyring: Some(builds.keyring()), ..Request::default() };
    let Build { objects, failure, .. } = &*builds.of(&local, request).await;
    match failure {
        None => objects.iter().map(Object::to_value).collect(),
        Some(_) => files.part(&settings.entry, false).documents("fluxcd.io").map(|(_, it)| it).collect(),
    }
}

/// If this Kustomization syncs the entry folder itself, the folder that its source holds.
fn top_if_own(manifest: &Value, entry: &str) -> Option<String> {
    let (id, source, path) = (id_of(manifest), source_of(manifest), clean(text(&manifest["spec"]["path"])));
    // Any other that syncs the root of its source is more likely to mean another repository.
    if id.namespace.is_empty()
        || source.kind == "ExternalArtifact"
        || (path.is_empty() && source.name != ROOT)
    {
        return None;
    }
    let mut tops =
        ancestors(entry).chain([entry]).filter(|top| top.is_empty() || source.kind != "GitRepository");
    tops.find(|top| join(top, &path) == entry).map(Into::into)
}

/// The source that the first Kustomizations take for granted, and the folder that it holds.
fn implied_source(
    kustomizations: &[&Value],
    objects: &[Value],
    files: &Files,
    settings: &Settings,
) -> (ObjectId, String) {
    let declared = BTreeMap::from_iter(objects.iter().map(|object| (id_of(object), &object["spec"])));
    let candidates = kustomizations.iter().filter_map(|manifest| {
        let (source, path) = (source_of(manifest), clean(text(&manifest["spec"]["path"])));
        let mut tops =
            ancestors(&settings.entry).filter(|top| top.is_empty() || source.kind != "GitRepository");
        let top = tops.find(|top| files.has_folder(&join(top, &path)))?;
        let is_plausible = !path.is_empty()
            && !is_near_miss(&source.name, ROOT)
            && declared.get(&source).is_none_or(|spec| may_be_upstream(spec, &settings.names.urls));
        ((source.name == ROOT || is_plausible) && source.kind != "ExternalArtifact")
            .then(|| (source, top.to_owned()))
    });
    let likeliest = candidates.min_by_key(|(source, _)| (source.name != ROOT, declared.contains_key(source)));
    likeliest.unwrap_or_else(|| (usual_source(), String::new()))
}

/// Whether the checkout may be a fork or a copy of the branch that a source follows.
fn may_be_upstream(spec: &Value, own_urls: &[String]) -> bool {
    let theirs = address(text(&spec["url"]));
    let ours = Vec::from_iter(own_urls.iter().filter(|url| url.contains(':')).map(|url| address(url)));
    branch_of(&spec["ref"]).is_some()
        && !ours.contains(&theirs)
        && (ours.is_empty() || ours.iter().any(|ours| file_name(ours) == file_name(&theirs)))
}

pub fn usual_source() -> ObjectId {
    ObjectId::new(SOURCE_GROUP, "GitRepository", ROOT, ROOT)
}

fn plain_manifest(
    settings: &Settings,
    source: &ObjectId,
    top: &str,
    flags: &[String],
    id: Option<ObjectId>,
) -> Value {
    let mut spec = json!({
        "interval": "10m",
        "sourceRef": {"kind": source.kind, "namespace": source.namespace, "name": source.name},
        "path": format!("./{}", clean(&settings.entry[top.len()..])),
        "prune": true,
        "decryption": {"provider": "sops"},
    });
    if let Some(namespace) = &settings.target_namespace {
        spec["targetNamespace"] = namespace.as_str().into();
    }
    let (namespace, name) = id.map_or((ROOT.into(), ROOT.into()), |id| (id.namespace, id.name));
    if namespace == ROOT && flags.iter().any(|flag| flag.starts_with("--default-service-account")) {
        spec["serviceAccountName"] = CONTROLLER.into();
    }
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": KUSTOMIZE_API, "kind": "Kustomization", "metadata": metadata, "spec": spec})
}

/// With the patches that the instance has for its Kustomization.
async fn patched(manifest: &Value, instance: &Instance, builds: &mut Builds) -> Value {
    let patches = items(&instance.spec["kustomize"]["patches"]).iter();
    let patches = patches.filter(|patch| patch["target"]["kind"] == "Kustomization");
    let request = Request { patches: patches.flat_map(Patch::deserialize).collect(), ..Request::default() };
    let file = File { content: manifest.to_string().into(), origin: None, with_remote_bases: None };
    let build = builds.of(&Arc::new(Files::new([("root.yaml".into(), file)].into())), request).await;
    build.objects.first().map_or_else(|| manifest.clone(), Object::to_value)
}

fn flags(objects: &[Value], instance: Option<&Instance>) -> Vec<String> {
    let spec = instance.map_or(&Value::Null, |instance| &instance.spec);
    let mut texts = Vec::new();
    if spec["cluster"]["multitenant"] == true {
        let account = spec["cluster"]["tenantDefaultServiceAccount"].as_str().unwrap_or("default");
        texts
            .push(format!("--no-cross-namespace-refs --no-remote-bases --default-service-account={account}"));
    }
    let is_for_controller = |patch: &&Value| {
        let name = patch["target"]["name"].as_str().unwrap_or(CONTROLLER);
        go_regex(name, "^(?:", ")$").is_ok_and(|pattern| pattern.is_match(CONTROLLER))
    };
    texts.extend(
        items(&spec["kustomize"]["patches"])
            .iter()
            .filter(is_for_controller)
            .map(|it| text(&it["patch"]).into()),
    );
    let deployments =
        objects.iter().filter(|it| it["kind"] == "Deployment" && it["metadata"]["name"] == CONTROLLER);
    texts.extend(deployments.map(|it| it["spec"]["template"]["spec"]["containers"][0]["args"].to_string()));
    let found = texts.iter().flat_map(|text| FLAG.find_iter(text)).map(|flag| flag.as_str());
    found.map(|flag| if flag == LENIENT { format!("--feature-gates={flag}") } else { flag.into() }).collect()
}

/// Empty if the reference names none, and `None` if it pins something else.
fn branch_of(reference: &Value) -> Option<&str> {
    if ["tag", "semver", "commit"].iter().any(|pin| reference[pin].is_string()) {
        return None;
    }
    match reference.as_str().or(reference["name"].as_str()) {
        Some(name) => name.strip_prefix("refs/heads/"),
        None => Some(text(&reference["branch"])),
    }
}

/// The host and path of a URL, which are the same over HTTPS and SSH.
fn address(url: &str) -> String {
    let rest = url.split_once("://").map_or_else(|| url.replacen(':', "/", 1), |(_, rest)| rest.into());
    let (authority, path) = rest.split_once('/').unwrap_or((&rest, ""));
    let host = authority.rsplit('@').next().unwrap_or_default().trim_end_matches(":22");
    format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")).to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_has_one_address() {
        for url in ["git@Host.test:a/b.git", "ssh://git@host.test:22/a/b", "https://me:pw@host.test/a/b.git/"]
        {
            assert_eq!(address(url), "host.test/a/b");
        }
    }
}
