//! The order in which Kustomizations go when several do: dependants first, so that an operator is
//! still there to release its resources, and each before its Namespace and its access.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::Survey;
use super::directory::{Link, Neighbour};
use super::upcoming::Stage;
use crate::api::conditions::PRUNE_WAITING;
use crate::api::kustomization::KustomizationStatus;
use crate::api::names::{FINALIZER, KUSTOMIZE_GROUP};
use crate::cluster::{Key, LOCAL, Whole};
use crate::controllers::kustomization::finalize::deletes_objects;
use crate::controllers::kustomization::{FLUX, dependencies, destination};
use crate::manifest::ObjectId;
use crate::sync::Peers;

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
        let (own, live, mut dependants) = (self.pass.key(), self.live, Dependants::default());
        let edges = |key: &Key| {
            live.get(key).map(|it| dependencies::keys(key, &it.spec.depends_on)).unwrap_or_default()
        };
        let lineage = self.lineage(own);
        for key in live.all_with(Link::DependsOn(own)) {
            let key = &*key;
            let Some(other) = self.pass.siblings().last_shown(key) else { continue };
            if lineage.contains(key) || dependencies::cycle_through(key, own, edges).is_some() {
                continue;
            }
            if other.metadata.deletion_timestamp.is_some() {
                let is_at_work = other.metadata.finalizers.iter().any(|it| it == FINALIZER)
                    && !awaits_other_owners(&other);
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
        let (live, lineage) = (self.live, self.lineage(self.pass.key()));
        for key in &lineage {
            let Some(going) = live.get(key) else { continue };
            if key != self.pass.key() && !going.is_being_deleted() {
                break;
            }
            for dependency in dependencies::keys(key, &going.spec.depends_on) {
                if self.is_leaving(&dependency).await {
                    return true;
                }
            }
        }
        false
    }

    /// Whether it is being deleted, or an ancestor is about to see to that.
    async fn is_leaving(&mut self, key: &Key) -> bool {
        let (live, lineage) = (self.live, self.lineage(key));
        for (index, key) in lineage.iter().enumerate() {
            let Some(it) = live.get(key).filter(|it| index == 0 || deletes_objects(&it.spec)) else { break };
            if it.is_being_deleted() {
                return true;
            }
            let parent = lineage.get(index + 1).and_then(|key| Some((key, live.get(key)?.spec.clone())));
            let is_protected = self.pass.siblings().last_shown(key).is_some_and(|it| is_protected(&it));
            let Some((parent, spec)) = parent.filter(|_| !is_protected) else { break };
            if spec.prune
                && !spec.suspend
                && let Some(build) = self.build(parent, &spec, &Stage::default()).await
                && !build.contains(&self.id(key))
            {
                return true;
            }
        }
        false
    }

    pub(super) fn order_children(&self, stale: &[ObjectId], peers: &mut Peers) {
        let stale = HashSet::<_>::from_iter(stale.iter().filter(|_| self.cluster.address() == LOCAL));
        let keys = stale.iter().filter(|id| id.is(KUSTOMIZE_GROUP, "Kustomization"));
        let keys = keys.map(|id| Key::new(&id.namespace, &id.name));
        let children: BTreeMap<_, _> =
            keys.filter_map(|key| self.live.get(&key).map(|it| (key, it))).collect();
        let edges =
            children.iter().map(|(key, it)| (key.clone(), dependencies::keys(key, &it.spec.depends_on)));
        peers.child_ranks =
            ranks(&edges.collect()).into_iter().map(|(key, rank)| (self.id(&key), rank)).collect();
        for (key, child) in children.iter().filter(|(key, _)| *key != self.pass.key()) {
            let access = match child.spec.kube_config.as_ref().and_then(destination::holder) {
                // Deleting this would revoke nothing, and the child could never finish.
                Some((is_secret, name)) => Some((if is_secret { "Secret" } else { "ConfigMap" }, name)),
                None => self.account_in_grace(child).map(|name| ("ServiceAccount", name)),
            };
            peers
                .children_with_roles
                .extend(matches!(access, Some(("ServiceAccount", _))).then(|| self.id(key)));
            let access = access.map(|(kind, name)| ObjectId::new("", kind, &key.namespace, name));
            let needed = access.into_iter().chain([ObjectId::new("", "Namespace", "", &key.namespace)]);
            for id in needed.filter(|id| stale.contains(id)) {
                peers.needed_by_children.entry(id).or_default().push(self.id(key));
            }
        }
    }

    fn account_in_grace<'c>(&'c self, child: &'c Neighbour) -> Option<&'c str> {
        let grace = self.pass.spec.effective_timeout().min(LONGEST_ACCESS_GRACE);
        let since = child.deleted_at.as_ref().and_then(|time| time.parse().ok());
        let is_in_grace =
            since.is_none_or(|since| Timestamp::now().duration_since(since).unsigned_abs() < grace);
        self.controller.service_account(&child.spec).filter(|_| is_in_grace)
    }
}

fn awaits_other_owners(other: &Whole) -> bool {
    let status = other.status::<KustomizationStatus>().unwrap_or_default();
    status.conditions.get(PRUNE_WAITING).is_some_and(|condition| condition.reason == AWAITING_OTHER_OWNERS)
}

fn is_protected(other: &Whole) -> bool {
    let metadata = &other.metadata;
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
