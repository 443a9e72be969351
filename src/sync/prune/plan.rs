//! Decides what becomes of each object that has left the build. Facts in, decisions out: a new rule
//! is a new fact and a new arm.

use std::collections::{HashMap, HashSet};
use std::fmt;

use sha2::{Digest, Sha256};

use crate::api::names::CONFIRM_PRUNE;
use crate::cluster::Preconditions;
use crate::manifest::ObjectId;
use crate::sync::Switches;

/// What a fresh read showed of an object that exists.
#[derive(Clone, Debug)]
pub struct Live {
    pub version: Preconditions,
    pub is_ours: bool,
    /// The owner that another family's marks name.
    pub other_owner: Option<ObjectId>,
    pub terminating: bool,
    pub switches: Switches,
}

/// What other objects mean for the deletion of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Deleting it would do harm.
    Harm(HoldReason),
    /// It can go once something else has happened.
    Wait(WaitReason),
    /// It cannot be deleted in order yet, for this cause.
    OutOfOrder(String),
}

#[derive(Debug, Default)]
pub struct Circumstances {
    /// The objects that are still desired. One of them may have been in the inventory under another id.
    pub desired_uids: HashSet<String>,
    /// The build looks like a mistake.
    pub build_is_suspect: bool,
    pub approved_uids: HashSet<String>,
    /// By UID: the other owners that want these objects.
    pub wanted_by: HashMap<String, ObjectId>,
    /// By UID: the owners of another family that list these objects.
    pub listed_by: HashMap<String, Vec<ObjectId>>,
    /// By UID.
    obstacles: HashMap<String, Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// It no longer exists, and leaves the inventory.
    Forget,
    /// It stays in the cluster, and leaves the inventory.
    Release,
    /// It loses our marks, stays with an owner of another family, and leaves the inventory.
    Cede,
    Delete(Preconditions),
    /// It is on its way out, and stays in the inventory until it has gone.
    AwaitTermination,
    /// It stays in the inventory until this other owner has taken it.
    HandOver(ObjectId),
    /// It stays in the inventory until this has passed, which needs nobody's help.
    Wait(WaitReason),
    /// It stays in the inventory for another try, for this cause.
    Skip(String),
    /// It stays in the cluster and in the inventory.
    Hold(HoldReason),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HoldReason {
    SuspectBuild,
    NeedsConfirmation,
    OwnNamespace,
    /// It holds data, and may be moving to this other owner.
    PeerFails(ObjectId),
    /// It holds data, and this other owner wants it but may not write it.
    PeerLacksRights(ObjectId),
    /// A Namespace or CRD, with one of the objects that would go with it.
    TakesAlong(ObjectId, Claim),
    /// A CRD that still stores its objects, but shows none.
    NotServed,
    /// An object that stays depends on it.
    NeededBy(ObjectId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// Another owner is about to delete what it contains.
    OthersAreLeaving,
    /// This owner is being deleted, and needs it for that.
    ChildIsLeaving(ObjectId),
    /// Old Pods of this workload may need it when they restart.
    Rollout(ObjectId),
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OthersAreLeaving => f.write_str("another owner has yet to empty it"),
            Self::ChildIsLeaving(child) => write!(f, "{child} has to go first"),
            Self::Rollout(workload) => write!(f, "{workload} has yet to roll out"),
        }
    }
}

/// Why an object must not go with its Namespace or CRD.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Wanted,
    Protected,
    OwnedBy(ObjectId),
}

impl fmt::Display for HoldReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotServed => f.write_str("it serves no version, so its objects cannot be checked"),
            Self::SuspectBuild => {
                f.write_str("the kustomization lists no resources, which looks like a mistake")
            }
            Self::NeedsConfirmation => write!(f, "the mark {CONFIRM_PRUNE} says confirm"),
            Self::OwnNamespace => f.write_str("Lockstep runs there"),
            Self::PeerFails(peer) => write!(f, "they may be moving to {peer}, which fails to build"),
            Self::PeerLacksRights(peer) => write!(f, "{peer} wants it, but may not write it"),
            Self::TakesAlong(id, Claim::Wanted) => {
                write!(f, "it would take along {id}, which is still wanted")
            }
            Self::TakesAlong(id, Claim::Protected) => {
                write!(f, "it would take along {id}, which is protected")
            }
            Self::TakesAlong(id, Claim::OwnedBy(owner)) => {
                write!(f, "it would take along {id}, which belongs to {owner}")
            }
            Self::NeededBy(id) => write!(f, "{id} stays, and depends on it"),
        }
    }
}

impl Decision {
    pub fn is_towards_deleting(&self) -> bool {
        matches!(self, Self::Delete(_) | Self::Wait(_) | Self::Skip(_))
    }
}

impl Circumstances {
    pub fn new(desired_uids: HashSet<String>) -> Self {
        Self { desired_uids, ..Self::default() }
    }

    /// The first obstacle stands, unless a later one is worse. Whoever approves a hold must be told the worst.
    pub fn obstruct(&mut self, live: &Live, obstacle: Obstacle) {
        let standing = self.obstacles.entry(live.version.uid.clone()).or_insert_with(|| obstacle.clone());
        let gravity = |obstacle: &Obstacle| match obstacle {
            Obstacle::Wait(_) | Obstacle::OutOfOrder(_) => 0,
            Obstacle::Harm(HoldReason::PeerFails(_) | HoldReason::PeerLacksRights(_)) => 1,
            Obstacle::Harm(_) => 2,
        };
        if gravity(&obstacle) > gravity(standing) {
            *standing = obstacle;
        }
    }
}

pub fn decide(live: Option<&Live>, circumstances: &Circumstances) -> Decision {
    let Some(Live { version, is_ours, other_owner, terminating, switches }) = live else {
        return Decision::Forget;
    };
    if !is_ours
        || switches.never_prune
        || switches.ignored
        || circumstances.desired_uids.contains(&version.uid)
    {
        return Decision::Release;
    }
    // No approval releases this: the object is still in Git.
    if let Some(peer) = circumstances.wanted_by.get(&version.uid).filter(|_| !terminating) {
        return Decision::HandOver(peer.clone());
    }
    // The object itself decides between two that drop it at once: only one can take its marks off the version
    // that has both. The other finds its own alone, and deletes it once no other inventory lists it.
    if let Some(owners @ [first, ..]) = circumstances.listed_by.get(&version.uid).map(Vec::as_slice)
        && !terminating
    {
        let is_marked = other_owner.as_ref().is_some_and(|owner| owners.contains(owner));
        return if is_marked { Decision::Cede } else { Decision::HandOver(first.clone()) };
    }
    let may_hold = !circumstances.approved_uids.contains(&version.uid);
    match circumstances.obstacles.get(&version.uid) {
        _ if *terminating => Decision::AwaitTermination,
        Some(Obstacle::Harm(reason)) if may_hold => Decision::Hold(reason.clone()),
        _ if may_hold && circumstances.build_is_suspect => Decision::Hold(HoldReason::SuspectBuild),
        _ if may_hold && switches.confirm_prune => Decision::Hold(HoldReason::NeedsConfirmation),
        Some(Obstacle::Wait(reason)) => Decision::Wait(reason.clone()),
        Some(Obstacle::OutOfOrder(cause)) => Decision::Skip(cause.clone()),
        Some(Obstacle::Harm(_)) | None => Decision::Delete(version.clone()),
    }
}

/// Whether its name ends in the hash that a generator of kustomize gives, so that a change replaces it.
pub fn is_generated(id: &ObjectId) -> bool {
    let is_hash = |it: &str| it.len() == 10 && it.chars().all(|c| "2456789bcdfghkmt".contains(c));
    (id.is("", "ConfigMap") || id.is("", "Secret"))
        && id.name.rsplit_once('-').is_some_and(|(_, it)| is_hash(it))
}

/// The UIDs that are held, sorted.
pub fn held_uids<'a>(objects: impl Iterator<Item = &'a Live>, circumstances: &Circumstances) -> Vec<String> {
    let held = objects.filter(|live| matches!(decide(Some(live), circumstances), Decision::Hold(_)));
    let mut uids: Vec<_> = held.map(|live| live.version.uid.clone()).collect();
    uids.sort();
    uids
}

/// Approves the deletion of exactly these objects, and of no other set.
pub fn approval_token(sorted_uids: &[String]) -> String {
    hex::encode(&Sha256::digest(sorted_uids.join("\n"))[..8])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ours(uid: &str) -> Live {
        let version = Preconditions { uid: uid.into(), resource_version: "7".into() };
        Live { version, is_ours: true, other_owner: None, terminating: false, switches: Switches::default() }
    }

    #[test]
    fn a_delete_carries_the_version_that_was_read() {
        assert_eq!(decide(Some(&ours("a")), &Circumstances::default()), Decision::Delete(ours("a").version));
        assert_eq!(decide(None, &Circumstances::default()), Decision::Forget);
    }

    #[test]
    fn a_token_stands_for_one_set_whatever_its_order() {
        let suspect = Circumstances { build_is_suspect: true, ..Circumstances::default() };
        let token = |uids: &[&str]| {
            let objects: Vec<_> = uids.iter().map(|uid| ours(uid)).collect();
            approval_token(&held_uids(objects.iter(), &suspect))
        };
        assert_eq!(token(&["a", "b"]), token(&["b", "a"]));
        assert_ne!(token(&["a", "b"]), token(&["a", "b", "c"]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2048, ..Default::default() })]

        #[test]
        fn deletes_exactly_what_nothing_protects(facts: [bool; 11]) {
            let [is_ours, terminating, never_prune, ignored, confirm_prune, desired, suspect, approved, harms, is_early, moves] = facts;
            let switches = Switches { never_prune, ignored, confirm_prune, ..Switches::default() };
            let live = Live { is_ours, terminating, switches, ..ours("a") };
            let set = |member: bool| member.then(|| "a".to_owned()).into_iter().collect();
            let mut circumstances = Circumstances::new(set(desired));
            (circumstances.build_is_suspect, circumstances.approved_uids) = (suspect, set(approved));
            circumstances.wanted_by.extend(moves.then(|| ("a".into(), ObjectId::new("", "Peer", "", "b"))));
            if is_early {
                circumstances.obstruct(&live, Obstacle::Wait(WaitReason::OthersAreLeaving));
            }
            if harms {
                circumstances.obstruct(&live, Obstacle::Harm(HoldReason::OwnNamespace));
            }
            let decision = decide(Some(&live), &circumstances);
            let protected = !is_ours || never_prune || ignored || desired;
            let held = (confirm_prune || suspect || harms) && !approved;
            let waits = terminating || moves || (is_early && !harms);
            prop_assert_eq!(matches!(decision, Decision::Delete(_)), !protected && !held && !waits);
            // Only what is protected may be forgotten while it exists.
            prop_assert_eq!(matches!(decision, Decision::Release | Decision::Forget), protected);
        }
    }
}
