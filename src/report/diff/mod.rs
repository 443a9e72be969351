//! What merging a working tree would do.

mod sources;

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::Value;

use super::Reader;
use super::changes::{Action, Change, Changes, FieldChange, Secrecy, Section};
use crate::api::Artifact;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::cluster::{self, Cluster, Key};
use crate::controllers;
use crate::controllers::kustomization::preview::{Fate, Outlook, Preview, Setting};
use crate::manifest::ObjectId;
use crate::redact;
use crate::render::Renderer;
use crate::source::{
    self, ArtifactOptions, Artifacts, PackError, PackOptions, RemoteBases, Retention, Storage,
};
use crate::sync::{self, Foreseen};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Report(#[from] super::Error),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("{}: {cause}", path.display())]
    Folder { path: PathBuf, cause: PackError },
    #[error("cannot tell which source this folder is a copy of, so name it with --source: {0}")]
    WhichSource(String),
    #[error("{0} is not a source of Kustomizations")]
    NoSource(ObjectId),
    #[error("cannot watch the Kustomizations, which takes the rights to list and to watch them")]
    Unwatched,
    #[error("no Kustomization {0}builds from this folder")]
    NothingBuilds(String),
}

pub struct Request {
    pub folder: PathBuf,
    /// Empty for all.
    pub namespace: String,
    /// Of the only Kustomization to look at.
    pub name: Option<String>,
    /// Names of the sources that the folder stands in for. With none, they are worked out.
    pub sources: Vec<String>,
    pub is_as_caller: bool,
    /// The flags that the cluster's controller has.
    pub controller: controllers::Options,
}

pub async fn diff(mut cluster: Cluster, request: Request) -> Result<Changes, Error> {
    let reader = Reader::new(&cluster);
    let kustomizations = sources::kustomizations(&reader, &mut cluster, &request.namespace).await?;
    let (root, sources) = sources::choose(&reader, &request, &kustomizations).await?;
    let failed = |cause| Error::Folder { path: root.clone(), cause };
    let storage =
        Storage::new(None, "working-tree.invalid", Retention::default()).map_err(|it| failed(it.into()))?;
    let (limits, options) = (request.controller.limits, request.controller.kustomization.clone());
    let names = sources.iter().map(|((kind, key), _)| format!("{}/{key}", kind.as_str()));
    let (scope, mut proposed) = (request.scope(Vec::from_iter(names).join(" and ")), HashMap::new());
    for (index, (name, ignore)) in sources.into_iter().enumerate() {
        let (storage, root) = (storage.clone(), root.clone());
        let options = PackOptions { ignore, limits: limits.of_artifacts(), ..PackOptions::default() };
        let pack = move || {
            let path = format!("{index}.tar.gz");
            let packed = storage.store(&path, |out| source::pack_folder(&root, &options, out))?;
            Ok(Artifact {
                url: storage.url(&path),
                digest: packed.digest.to_string(),
                path,
                ..Artifact::default()
            })
        };
        proposed.insert(name, source::blocking(pack).await.map_err(failed)?);
    }
    let artifacts = Artifacts::new(ArtifactOptions {
        limits: limits.of_artifacts(),
        largest_read: limits.of_builds().bytes_read,
        storage: Some(storage),
        ..ArtifactOptions::default()
    });
    let remote_bases = (!options.no_remote_bases).then(|| RemoteBases::new(limits.of_artifacts()));
    let renderer = Renderer::new(limits.of_builds()).with_remote_bases(remote_bases);
    let setting = Setting { artifacts, renderer, options, proposed, is_as_caller: request.is_as_caller };
    let outlooks = Preview::new(cluster, kustomizations, setting).outlooks(|key| request.wants(key)).await;
    let outlooks = outlooks.ok_or(Error::Unwatched)?;
    if outlooks.is_empty() {
        return Err(Error::NothingBuilds(request.describe()));
    }
    let mut sections = Vec::new();
    for outlook in outlooks {
        sections.push(redact::scope(async { section(outlook) }).await);
    }
    let mut changes = Changes { notes: vec![scope], ..Changes::new(sections) };
    if changes.count(Action::Hold) + changes.count(Action::HandOver) > 0 {
        changes.notes.push(
            "Only Lockstep holds and hands over. Flux's kustomize-controller may delete those objects."
                .into(),
        );
    }
    Ok(changes)
}

impl Request {
    fn wants(&self, key: &Key) -> bool {
        (self.namespace.is_empty() || key.namespace == self.namespace)
            && self.name.as_ref().is_none_or(|it| *it == key.name)
    }

    /// A namespace that comes from the context would limit the result unseen.
    fn scope(&self, sources: String) -> String {
        let namespace = if self.namespace.is_empty() {
            String::new()
        } else {
            format!(", in namespace {} only", self.namespace)
        };
        format!("The folder stands in for {sources}{namespace}.")
    }

    fn describe(&self) -> String {
        let namespace = (!self.namespace.is_empty()).then(|| format!("in namespace {} ", self.namespace));
        self.name.iter().map(|name| format!("named {name} ")).chain(namespace).collect()
    }
}

/// Runs in a scope of its own, which masks all that it words.
fn section(mut outlook: Outlook) -> Section {
    redact::learn(&outlook.secrets);
    let (mut changes, mut errors) = (Vec::new(), Vec::new());
    for (id, foreseen) in std::mem::take(&mut outlook.applied) {
        let (action, note, compared) = match foreseen {
            Foreseen::Unchanged => continue,
            Foreseen::Failed(failure) => {
                errors.push(failure.message);
                continue;
            }
            Foreseen::Created if outlook.unchecked.contains(&id) => {
                (Action::Create, "not checked, as its Namespace or CRD is new", None)
            }
            Foreseen::Created => (Action::Create, "", None),
            Foreseen::Configured { compared, is_cleaned_up: false } => (Action::Change, "", compared),
            Foreseen::Configured { compared, .. } => {
                (Action::Change, "it also loses the fields that only kubectl set", compared)
            }
            Foreseen::Recreated(compared) => {
                let compared =
                    compared.map(|it| *it).map(|[live, new]| Box::new([declared_part(live, &new), new]));
                (Action::Recreate, "an immutable field changes", compared)
            }
        };
        let has_unknown_secrets =
            outlook.has_unknown_secrets || outlook.taken_with_unknown_secrets.contains(&id);
        let secrecy = Secrecy { secrets: &outlook.secrets, has_unknown_secrets };
        let fields =
            compared.map(|it| *it).map(|[before, after]| FieldChange::between(&id, before, after, secrecy));
        changes.push(Change { fields: fields.unwrap_or_default(), ..Change::new(id, action, note) });
    }
    changes.extend(departures(&outlook));
    errors.extend(outlook.problem.take());
    changes.iter_mut().for_each(Change::mask_names);
    let note = match outlook.fate {
        Fate::IsDeleted => "deleted",
        _ if outlook.is_suspended => "suspended, so nothing happens until it is resumed",
        Fate::IsCreated => "new",
        Fate::Stays => "",
    };
    let owner = ObjectId::new(KUSTOMIZE_GROUP, "Kustomization", &outlook.key.namespace, &outlook.key.name);
    Section { owner, note: note.into(), changes, errors }
}

/// What becomes of the objects that leave the build.
fn departures(Outlook { pruned, abandoned, .. }: &Outlook) -> Vec<Change> {
    let done = pruned.changes.iter().map(|change| match change.action {
        sync::Action::Deleted => Change::new(change.id.clone(), Action::Prune, ""),
        _ => Change::new(
            change.id.clone(),
            Action::Release,
            "it is protected, or no longer this Kustomization's",
        ),
    });
    let later = pruned
        .waiting
        .iter()
        .map(|(id, why)| Change::new(id.clone(), Action::Prune, format!("later, as {why}")));
    let moving =
        pruned.moving.iter().map(|(id, to)| Change::new(id.clone(), Action::HandOver, format!("to {to}")));
    let held = pruned.held.iter().flat_map(|held| &held.objects);
    let held = held.map(|(id, why)| Change::new(id.clone(), Action::Hold, why.to_string()));
    let left = abandoned.iter().map(|(id, why)| Change::new(id.clone(), Action::Release, why));
    done.chain(later).chain(moving).chain(held).chain(left).collect()
}

/// No dry-run fills in the defaults of a replacement, so only the fields of its manifest can be compared.
fn declared_part(live: Value, manifest: &Value) -> Value {
    match (live, manifest) {
        (Value::Object(fields), Value::Object(declared)) => {
            let kept = fields
                .into_iter()
                .filter_map(|(key, value)| Some((declared_part(value, declared.get(&key)?), key)));
            kept.map(|(value, key)| (key, value)).collect()
        }
        (Value::Array(items), Value::Array(declared)) if items.len() == declared.len() => {
            items.into_iter().zip(declared).map(|(item, declared)| declared_part(item, declared)).collect()
        }
        (live, _) => live,
    }
}
