//! The order in which Kustomizations go when several do: dependants first, so that an operator is
//! still there to release its resources, and each before its Namespace and its access.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::directory::Neighbour;
use super::{Survey, parsed};
use crate::api::conditions::PRUNE_WAITING;
use crate::api::kustomization::KustomizationStatus;
use crate::api::names::{FINALIZER, KUSTOMIZE_GROUP};
use crate::cluster::{Key, LOCAL};
use crate::controllers::kustomization::finalize::deletes_objects;
use crate::controllers::kustomization::{FLUX, dependencies, destination};
use crate::manifest::ObjectId;
use crate::sync::{Inventory, Peers};

/// A child that is being deleted keeps the access that it needs for that for our timeout, and at most this
/// long. A tenant can make its deletion last for ever.
const LONGEST_ACCESS_GRACE: Duration = Duration::from_secs(300);

/// The reason of `PruneWaiting` once nothing is left to a Kustomization but to wait for other ones.
pub const AWAITING_OTHER_OWNERS: &str = "AwaitingOtherOwners";

#[derive(Default)]
pub struct Dependants {
    /// They are being finalized, or another Kustomization is about to delete them.
    pub leaving: Vec<ObjectId>,
    /// Our own children, which go only once we delete them.
    pub children: Vec<ObjectId>,
}

impl Survey<'_> {
    /// The dependants that are going too. Never an ancestor or a member of our cycle: those may be waiting for us.
    pub async fn leaving_dependants(&mut self) -> Dependants {
        let (own, live, mut dependants) = (self.pass.key(), self.live.clone(), Dependants::default());
        let edges = |key: &Key| {
            live.get(key).map(|it| dependencies::keys(key, &it.spec().depends_on)).unwrap_or_default()
        };
        let lineage = self.lineage(own);
        for (key, other) in
            live.all.iter().filter(|(key, _)| edges(key).contains(own) && !lineage.contains(key))
        {
            if dependencies::cycle_through(key, own, edges).is_some() {
                continue;
            }
            if other.is_being_deleted() {
                let is_at_work = other.object.metadata.finalizers.iter().any(|it| it == FINALIZER)
                    && !awaits_other_owners(other);
                dependants.leaving.extend(is_at_work.then(|| self.id(key)));
                continue;
            }
            match self.lineage(key).iter().position(|ancestor| ancestor == own) {
                Some(1) => dependants.children.push(self.id(key)),
                None if self.is_leaving(key).await => dependants.leaving.push(self.id(key)),
                _ => {}
            }
        }
        dependants
    }

    /// Whether something that we or an ancestor depend on is going too, and so waits for our objects to go.
    pub async fn is_dependency_leaving(&mut self) -> bool {
        let (live, lineage) = (self.live.clone(), self.lineage(self.pass.key()));
        for (key, going) in lineage.iter().filter_map(|key| Some((key, live.get(key)?))) {
            if key != self.pass.key() && !going.is_being_deleted() {
                break;
            }
            for dependency in dependencies::keys(key, &going.spec().depends_on) {
                if self.is_leaving(&dependency).await {
                    return true;
                }
            }
        }
        false
    }

    /// Whether it is being deleted, or an ancestor is about to see to that.
    async fn is_leaving(&mut self, key: &Key) -> bool {
        let (live, lineage) = (self.live.clone(), self.lineage(key));
        for (index, key) in lineage.iter().enumerate() {
            let Some(it) = live.get(key).filter(|it| index == 0 || deletes_objects(it.spec())) else { break };
            if it.is_being_deleted() {
                return true;
            }
            let parent = lineage.get(index + 1).and_then(|key| Some((key, live.get(key)?.spec())));
            let Some((parent, spec)) = parent.filter(|_| !is_protected(it)) else { break };
            if spec.prune
                && !spec.suspend
                && let Some(build) = self.build(parent, spec).await
                && !build.objects.iter().any(|object| object.id == self.id(key))
            {
                return true;
            }
        }
        false
    }

    pub(super) fn order_children(&self, stale: &Inventory, peers: &mut Peers) {
        let stale = Vec::from_iter(parsed(stale).filter(|_| self.address == LOCAL));
        let keys = stale.iter().filter(|id| id.is(KUSTOMIZE_GROUP, "Kustomization"));
        let keys = keys.map(|id| Key::new(&id.namespace, &id.name));
        let children: HashMap<_, _> =
            keys.filter_map(|key| self.live.get(&key).map(|it| (key, it))).collect();
        let edges =
            children.iter().map(|(key, it)| (key.clone(), dependencies::keys(key, &it.spec().depends_on)));
        peers.child_ranks =
            ranks(&edges.collect()).into_iter().map(|(key, rank)| (self.id(&key), rank)).collect();
        for (key, child) in children.iter().filter(|(key, _)| *key != self.pass.key()) {
            for id in stale.iter().filter(|id| self.is_needed_by(key, child, id)) {
                peers.needed_by_children.entry(id.clone()).or_default().push(self.id(key));
            }
        }
        peers.needed_by_children.values_mut().for_each(|children| children.sort());
    }

    fn is_needed_by(&self, key: &Key, child: &Neighbour, id: &ObjectId) -> bool {
        let is_its = |kind, name| id.is("", kind) && id.namespace == key.namespace && id.name == name;
        let account = self.controller.service_account(child.spec());
        let is_in_grace = || {
            let grace = self.pass.spec.effective_timeout().min(LONGEST_ACCESS_GRACE);
            let since = child.object.metadata.deletion_timestamp.as_ref().and_then(|time| time.parse().ok());
            since.is_none_or(|since| Timestamp::now().duration_since(since).unsigned_abs() < grace)
        };
        let is_access = match child.spec().kube_config.as_ref().and_then(destination::holder) {
            // Deleting this would revoke nothing, and the child could never finish.
            Some((is_secret, name)) => is_its(if is_secret { "Secret" } else { "ConfigMap" }, name),
            None => {
                account.is_some_and(|name| id.is_rbac() || is_its("ServiceAccount", name)) && is_in_grace()
            }
        };
        is_access || (id.is("", "Namespace") && id.name == key.namespace)
    }
}

fn awaits_other_owners(other: &Neighbour) -> bool {
    let status = other.object.status::<KustomizationStatus>().unwrap_or_default();
    status.conditions.get(PRUNE_WAITING).is_some_and(|condition| condition.reason == AWAITING_OTHER_OWNERS)
}

fn is_protected(other: &Neighbour) -> bool {
    let metadata = &other.object.metadata;
    let switches =
        (FLUX.read_switches)(&json!({"labels": metadata.labels, "annotations": metadata.annotations}));
    switches.never_prune || switches.ignored
}

/// The length of the longest chain of dependencies below each. A cycle, and all above it, come on top.
fn ranks(dependencies: &HashMap<Key, Vec<Key>>) -> HashMap<Key, usize> {
    let (mut ranks, mut pending) = (HashMap::new(), Vec::from_iter(dependencies.keys()));
    for rank in 0.. {
        let is_ranked = |key: &Key| ranks.contains_key(key) || !dependencies.contains_key(key);
        let free = Vec::from_iter(pending.extract_if(.., |key| dependencies[*key].iter().all(is_ranked)));
        let is_last = free.is_empty();
        let ranked = if is_last { std::mem::take(&mut pending) } else { free };
        ranks.extend(ranked.into_iter().map(|key| (key.clone(), rank)));
        if is_last {
            break;
        }
    }
    ranks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependant_ranks_above_all_that_it_depends_on() {
        let edges = [("a", "outside"), ("b", "a"), ("c", "a b"), ("x", "y"), ("y", "x a")];
        let key = |name| Key::new("n", name);
        let ranks = ranks(&edges.map(|(from, to)| (key(from), to.split(' ').map(key).collect())).into());
        assert_eq!(["a", "b", "c", "x", "y"].map(|name| ranks[&key(name)]), [0, 1, 2, 3, 3]);
    }
}
