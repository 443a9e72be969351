//! What deleting a Namespace or a CRD would take along. It asks the server each time, so it protects
//! an object whether or not any inventory still lists it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

use super::Peers;
use super::object::{self, Found};
use super::plan::{Claim, HoldReason, Obstacle, WaitReason};
use crate::cluster::{Error, Followed, Key, Kind, Scope, Summary};
use crate::manifest::ObjectId;
use crate::sync::order::is_crd;
use crate::sync::signals::Signals;
use crate::sync::{Owner, Target};

/// How far up to look for an owner that is being deleted. Owners may form a cycle.
const OWNERS_IN_A_CHAIN: usize = 8;

pub fn has_contents(id: &ObjectId) -> bool {
    id.is("", "Namespace") || is_crd(id)
}

pub struct Inspection<'a> {
    pub target: &'a Target<'a>,
    /// The target in the cluster where owners are stored.
    pub home: &'a Target<'a>,
    pub signals: &'a Arc<Signals>,
    pub peers: Option<&'a Peers>,
    pub wanted: HashSet<ObjectId>,
    /// The UIDs of the objects that this run deletes anyway.
    pub doomed: HashSet<&'a str>,
    pub since: Instant,
}

/// Also holds the other owners that are waited for. A change to one wakes the run.
pub type Finding = (Option<Obstacle>, Vec<Followed<Summary>>);

enum OtherOwner {
    Stays,
    /// It stays, but is about to prune some of the objects.
    Prunes,
    Leaves,
    Gone,
}

impl Inspection<'_> {
    pub async fn of(&self, container: &ObjectId) -> Result<Finding, Error> {
        let harm = |reason| Ok((Some(Obstacle::Harm(reason)), Vec::new()));
        if !is_crd(container) && self.target.options.own_namespace.as_ref() == Some(&container.name) {
            return harm(HoldReason::OwnNamespace);
        }
        let (mut owners, mut departing) = (HashMap::new(), Vec::new());
        let Some(claimed) = self.claimed_contents(container).await? else {
            return harm(HoldReason::NotServed);
        };
        for (claim, id) in claimed {
            if let Claim::OwnedBy(owner) = &claim {
                if !owners.contains_key(owner) {
                    owners.insert(owner.clone(), self.look_up(owner, &mut departing).await?);
                }
                let is_dropped = self.peers.is_some_and(|peers| peers.is_dropped_by(owner, &id));
                let is_gone =
                    async || Ok::<_, Error>(self.read(&id).await?.is_none_or(|it| it.live.terminating));
                match owners[owner] {
                    OtherOwner::Leaves => continue,
                    OtherOwner::Prunes if is_dropped => continue,
                    OtherOwner::Stays if is_dropped && let Some(found) = self.read_owner(owner).await? => {
                        let followed = self.follow(found).await?;
                        // It may have deleted the object since the list, and then nothing would wake us.
                        if !is_gone().await? {
                            departing.push(followed);
                            owners.insert(owner.clone(), OtherOwner::Prunes);
                        }
                        continue;
                    }
                    // It may have deleted the object, and gone, since the list.
                    OtherOwner::Gone if is_gone().await? => continue,
                    OtherOwner::Gone | OtherOwner::Stays | OtherOwner::Prunes => {}
                }
            }
            return harm(HoldReason::TakesAlong(id, claim));
        }
        Ok(((!departing.is_empty()).then_some(Obstacle::Wait(WaitReason::OthersAreLeaving)), departing))
    }

    /// Sorted, so that the same one is named each time. `None` for a CRD whose objects cannot be listed.
    async fn claimed_contents(&self, container: &ObjectId) -> Result<Option<Vec<(Claim, ObjectId)>>, Error> {
        let (discovery, name) = (&self.target.cluster.discovery, &*container.name);
        let (namespace, kinds) = if is_crd(container) {
            let of_group =
                discovery.stored_kinds(self.since, |group| name.split_once('.').unzip().1 == Some(group));
            ("", Vec::from_iter(of_group.await?.into_iter().filter(|kind| kind.definition().name == name)))
        } else {
            let all = discovery.stored_kinds(self.since, |_| true).await?;
            (name, Vec::from_iter(all.into_iter().filter(|kind| kind.namespaced && kind.name != "Event")))
        };
        if kinds.is_empty() {
            return Ok(None);
        }
        let mut claimed = Vec::new();
        for of_kind in self.target.concurrently(kinds, |kind| self.claimed_of_kind(kind, namespace)).await {
            claimed.extend(of_kind?);
        }
        claimed.sort();
        Ok(Some(claimed))
    }

    async fn claimed_of_kind(
        &self,
        kind: Arc<Kind>,
        namespace: &str,
    ) -> Result<Vec<(Claim, ObjectId)>, Error> {
        let listed = match self.target.cluster.client.list_metadata(&kind, namespace).await {
            Err(error) if error.is_forbidden() => return Ok(Vec::new()),
            // Kubernetes passes over such a kind too when it empties a Namespace.
            Err(error) if error.is_unserved_path() && !namespace.is_empty() => return Ok(Vec::new()),
            listed => listed?,
        };
        let claimed = |object: &Value| {
            let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
            let id = kind.id(&Key::new(text("namespace"), text("name")));
            let claim = claim_on(&object["metadata"], self.wanted.contains(&id), &self.target.owner)?;
            (!self.doomed.contains(text("uid"))).then_some((claim, id))
        };
        Ok(listed.iter().filter_map(claimed).collect())
    }

    /// An owner leaves if it is being deleted or about to be, or if the same holds for its own owner.
    async fn look_up(
        &self,
        owner: &ObjectId,
        departing: &mut Vec<Followed<Summary>>,
    ) -> Result<OtherOwner, Error> {
        let mut next = Some(owner.clone());
        for _ in 0..OWNERS_IN_A_CHAIN {
            let Some(id) = next.take().filter(|id| *id != self.target.owner.id) else { break };
            let found = match object::read(self.home, &id, None, None, self.since).await {
                Ok(Some(found)) => found,
                Ok(None) if id == *owner => return Ok(OtherOwner::Gone),
                Err(error) if error.is_transient() && !error.is_forbidden() => return Err(error),
                Ok(None) | Err(_) => break,
            };
            if found.live.terminating || self.doomed.contains(&*found.live.version.uid) {
                departing.push(self.follow(found).await?);
                return Ok(OtherOwner::Leaves);
            }
            next = found.owner;
        }
        Ok(OtherOwner::Stays)
    }

    /// `None` also if our identity may not read it.
    async fn read_owner(&self, id: &ObjectId) -> Result<Option<Found>, Error> {
        match object::read(self.home, id, None, None, self.since).await {
            Err(error) if error.is_forbidden() => Ok(None),
            answer => answer,
        }
    }

    async fn follow(&self, Found { kind, key, .. }: Found) -> Result<Followed<Summary>, Error> {
        let (cluster, signals) = (&self.home.cluster, self.signals.clone());
        let on_change = move |_: Option<&Summary>, _: Option<&Summary>| signals.wake();
        let mut followed = Followed::new(&cluster.watches.of(&kind, Scope::Subscribed), key, on_change);
        if followed.fetch(&cluster.client).await?.is_none() {
            self.signals.wake();
        }
        Ok(followed)
    }

    async fn read(&self, id: &ObjectId) -> Result<Option<Found>, Error> {
        object::read(self.target, id, None, None, self.since).await
    }
}

/// An object with an owner reference only copies the marks of the one that made it.
fn claim_on(metadata: &Value, is_wanted: bool, us: &Owner) -> Option<Claim> {
    if metadata["ownerReferences"].get(0).is_some() || metadata["deletionTimestamp"].is_string() {
        return None;
    }
    let mut switches = us.dialects().map(|dialect| (dialect.read_switches)(metadata));
    if is_wanted {
        Some(Claim::Wanted)
    } else if switches.any(|switches| switches.never_prune || switches.ignored || switches.confirm_prune) {
        Some(Claim::Protected)
    } else {
        let mut owners = us.dialects().filter_map(|dialect| (dialect.read_owner)(metadata));
        owners.find(|owner| *owner != us.id).map(Claim::OwnedBy)
    }
}
