//! What other RSyncs mean for an object: whether one wants what we have dropped, and whether one has
//! given up what we want.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::Shared;
use super::fetch::Commit;
use super::knv::Code;
use super::reader::{Folder, Unread};
use super::settings::Location;
use crate::api::rsync::{CommonSpec, GROUP, RSyncStatus};
use crate::cluster::{self, Key};
use crate::controllers::config_sync::inventory::StoredInventory;
use crate::controllers::config_sync::other_family::kustomizations_listing;
use crate::controllers::config_sync::{Error, Peer, Wanted, claims, kind_in, live_rsyncs};
use crate::controllers::kustomization::grants_access;
use crate::manifest::ObjectId;
use crate::sync::{HoldReason, Peers};

/// An RSync, as the cluster or a source has it.
struct Neighbour {
    peer: Peer,
    /// `None` unless we could read its folder.
    location: Option<Location>,
    /// What it has told of wanting from other owners.
    contested: Vec<ObjectId>,
}

impl Neighbour {
    fn of(peer: Peer, object: &Value) -> Self {
        let spec = &object["spec"];
        let is_readable = !peer.is_root() || spec["sourceFormat"] == "unstructured";
        let location =
            CommonSpec::deserialize(spec).ok().filter(|_| is_readable).and_then(|spec| Location::of(&spec));
        let errors = RSyncStatus::deserialize(&object["status"])
            .ok()
            .and_then(|status| status.sync)
            .unwrap_or_default()
            .errors;
        Self { peer, location, contested: Code::Conflict.subjects(&errors).collect() }
    }

    fn children(wanted: &Wanted) -> impl Iterator<Item = Self> {
        wanted.children.iter().filter_map(|child| {
            let object = child.to_value();
            Some(Self::of(Peer::of(&child.id.kind, &object)?, &object))
        })
    }
}

/// One RSync at one commit.
pub struct Standpoint<'a> {
    pub id: &'a ObjectId,
    pub location: &'a Location,
    pub commit: &'a Commit,
    pub wanted: &'a Wanted,
}

impl Shared {
    /// Who wants the `stale` objects. An object moves in one commit, so those of our source are read at
    /// ours, and so are the RSyncs that they declare. It waits for no other run.
    pub(super) async fn survey(
        &self,
        us: Standpoint<'_>,
        stale: &[ObjectId],
    ) -> Result<Peers, cluster::Error> {
        let (mut claims, mut unreadable) = (self.syncers.directory.claims(us.id, stale), HashMap::new());
        let mut pending = Vec::from_iter(Neighbour::children(us.wanted));
        pending
            .extend(live_rsyncs(&self.cluster).await?.into_iter().map(|(peer, it)| Neighbour::of(peer, &it)));
        let (mut seen, going) = (HashSet::new(), HashSet::<_>::from_iter(stale));
        while let Some(Neighbour { peer, location, contested }) = pending.pop() {
            let keepable = Vec::from_iter(stale.iter().filter(|id| peer.may_keep(id)));
            if peer.id == *us.id || keepable.is_empty() {
                continue;
            }
            let claimed = claims.entry(peer.id.clone()).or_default();
            claimed.extend(keepable.iter().copied().filter(|id| contested.contains(id)));
            let is_new = |it: &Location| {
                it.has_source_of(us.location) && seen.insert((peer.id.clone(), it.folder.clone()))
            };
            if let Some(location) = location.filter(is_new) {
                match self.wanted_at(&peer.id, us.commit, &location.folder).await? {
                    Some(wanted) => {
                        claimed.extend(keepable.iter().copied().filter(|id| wanted.contains(id)));
                        pending.extend(Neighbour::children(&wanted));
                    }
                    // Its folder may have left the source with it.
                    None if going.contains(&peer.id) => {}
                    None => unreadable.extend(
                        keepable.into_iter().map(|id| (id.clone(), HoldReason::PeerFails(peer.id.clone()))),
                    ),
                }
            }
        }
        let mut peers = claims::weigh(&self.cluster, claims).await;
        peers.in_doubt.extend(unreadable);
        peers.listed = kustomizations_listing(&self.cluster, &self.default_service_account, stale).await?;
        Ok(peers)
    }

    /// `None` if the folder is not in order.
    async fn wanted_at(
        &self,
        owner: &ObjectId,
        commit: &Commit,
        path: &str,
    ) -> Result<Option<Arc<Wanted>>, cluster::Error> {
        let known = self.syncers.directory.wanted_by(owner);
        if known.as_ref().is_some_and(|known| known.commit == commit.id && known.folder == path) {
            return Ok(known);
        }
        let (_, declared) =
            self.read(Folder { owner, commit, path, adds_namespaces: false }, HashSet::new()).await;
        if known.is_none() {
            // It may never come to own a place in the cache.
            self.renderer.forget(&owner.to_string());
        }
        match declared {
            Ok(declaration) => Ok(Some(declaration.wanted.into())),
            Err(Unread::Invalid(_)) => Ok(None),
            Err(Unread::Unanswered(error)) => Err(error),
        }
    }

    /// Which of the objects, each with the owner that it names, we may take.
    pub(super) async fn given_up(
        &self,
        us: &Peer,
        held: &[(ObjectId, ObjectId)],
    ) -> Result<HashSet<ObjectId>, Error> {
        let (mut free, mut listed) = (HashSet::new(), HashMap::new());
        for (id, owner) in held {
            let is_free = match self.syncers.directory.wanted_by(owner) {
                _ if us.is_root() && owner.kind != "RootSync" => true,
                _ if owner.group != GROUP => false,
                Some(wanted) if wanted.contains(id) && !wanted.implied.contains(id) => false,
                Some(_) if us.may_keep(id) => true,
                _ => {
                    if !listed.contains_key(owner) {
                        listed.insert(owner, self.holdings(owner).await?);
                    }
                    let (is_going, members) = &listed[owner];
                    !members.contains(id) || (*is_going && !(us.is_tenant && grants_access(id)))
                }
            };
            free.extend(is_free.then(|| id.clone()));
        }
        Ok(free)
    }

    /// Whether an owner is being deleted, and what its inventory lists. One that is gone holds nothing.
    async fn holdings(&self, owner: &ObjectId) -> Result<(bool, HashSet<ObjectId>), Error> {
        let (kind, key) = (kind_in(&owner.namespace), Key::new(&owner.namespace, &owner.name));
        let found =
            if kind.can_hold(&key) { self.cluster.client.get::<Value>(&kind, &key).await? } else { None };
        let Some(rsync) = found else { return Ok(Default::default()) };
        let members =
            StoredInventory::read(&self.cluster, &key).await?.map(|it| it.members()).unwrap_or_default();
        Ok((rsync["metadata"]["deletionTimestamp"].is_string(), members.into_iter().collect()))
    }
}
