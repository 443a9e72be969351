//! Reads one folder of a commit: renders it, asks the cluster what declaring needs, and declares.

use std::collections::HashSet;

use tokio::time::Instant;

use super::Shared;
use super::declare::{Declaration, Facts, Subject, declare, is_definition, is_never_applied};
use super::fetch::Commit;
use super::knv::Code;
use super::memory::namespaces;
use super::status::Rendering;
use crate::api::rsync::SyncError;
use crate::cluster;
use crate::manifest::ObjectId;
use crate::render::{self, Rendered, Request};
use crate::source::blocking;

pub struct Folder<'a> {
    pub owner: &'a ObjectId,
    pub commit: &'a Commit,
    pub path: &'a str,
    pub adds_namespaces: bool,
}

pub enum Unread {
    Invalid(Vec<SyncError>),
    /// The cluster could not be asked, so the folder may be in order.
    Unanswered(cluster::Error),
}

impl Unread {
    pub fn into_errors(self) -> Vec<SyncError> {
        match self {
            Self::Invalid(errors) => errors,
            Self::Unanswered(error) => vec![Code::Request.saying(error)],
        }
    }
}

impl Shared {
    /// `previous` is what the owner declared before.
    pub(super) async fn read(
        &self,
        Folder { owner, commit, path, adds_namespaces }: Folder<'_>,
        previous: HashSet<ObjectId>,
    ) -> (Rendering, Result<Declaration, Unread>) {
        let request = Request { path: path.into(), is_as_written: true, ..Request::default() };
        let rendered = match self.renderer.render(&owner.to_string(), commit.tree.clone(), &request).await {
            Ok(rendered) => rendered,
            Err(error) => {
                let (rendering, errors) = classify(&error, path);
                return (rendering, Err(Unread::Invalid(errors)));
            }
        };
        let rendering =
            if rendered.origins.is_kustomized { Rendering::Succeeded } else { Rendering::Skipped };
        let facts = match self.facts(&rendered, adds_namespaces).await {
            Ok(facts) => Facts { previous, ..facts },
            Err(error) => return (rendering, Err(Unread::Unanswered(error))),
        };
        let (cluster_name, most_objects) = (self.cluster_name.clone(), self.most_objects);
        let subject = Subject { id: owner.clone(), cluster_name, adds_namespaces, most_objects };
        let mut declared = blocking(move || declare(&rendered, &subject, &facts)).await;
        if let Ok(Declaration { wanted, .. }) = &mut declared {
            (wanted.commit, wanted.folder) = (commit.id.clone(), path.into());
        }
        (rendering, declared.map_err(Unread::Invalid))
    }

    async fn facts(&self, rendered: &Rendered, adds_namespaces: bool) -> Result<Facts, cluster::Error> {
        let (mut facts, since) = (Facts::default(), Instant::now());
        let ids = || rendered.objects.iter().map(|object| &object.id);
        let kinds: HashSet<_> =
            ids().filter(|id| !is_never_applied(id)).map(|id| (&id.group, &id.kind)).collect();
        let definitions: HashSet<_> = ids().filter(|id| is_definition(id)).map(|id| &id.name).collect();
        for (group, kind) in kinds {
            let mut found = self.cluster.discovery.find(group, kind, None, since).await;
            // Its CRD may have been deleted since the catalog was read, to come back with another scope.
            if found.as_ref().is_ok_and(|it| definitions.contains(&it.definition().name)) {
                let fresh = self.cluster.discovery.find_unless_gone(group, kind, since).await;
                let Some(fresh) = fresh.transpose() else { continue };
                found = fresh;
            }
            let served = match found {
                Err(error @ (cluster::Error::NotServed { .. } | cluster::Error::GroupUnavailable(_))) => {
                    Err(error.to_string())
                }
                served => Ok(served?),
            };
            facts.kinds.insert((group.clone(), kind.clone()), served);
        }
        if adds_namespaces || ids().any(|id| id.kind == "NamespaceSelector") {
            let listed = self.cluster.client.list_metadata(&namespaces(), "").await?;
            facts.namespaces = listed.into_iter().map(|mut namespace| namespace["metadata"].take()).collect();
        }
        Ok(facts)
    }
}

fn classify(error: &render::Error, path: &str) -> (Rendering, Vec<SyncError>) {
    use render::Error::{PathIsFile, PathMissing, RootFile, TooLarge, Unreadable};
    match error {
        PathMissing(_) | PathIsFile(_) => {
            (Rendering::NotReached, vec![Code::Fetch.saying(format!("the source has no folder {path:?}"))])
        }
        RootFile { .. } | TooLarge(..) | Unreadable { .. } => {
            (Rendering::Skipped, vec![Code::BadFile.saying(error)])
        }
        _ => (Rendering::Failed(Code::Kustomize.saying(error)), Vec::new()),
    }
}
