//! Decides what becomes of each object that has left the build. Facts in, decisions out: a new rule
//! is a new fact and a new arm.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

use crate::cluster::Preconditions;
use crate::sync::Switches;

/// What a fresh read showed of an object that exists.
#[derive(Clone, Debug)]
pub struct Live {
    pub version: Preconditions,
    pub is_ours: bool,
    pub terminating: bool,
    pub switches: Switches,
}

#[derive(Debug, Default)]
pub struct Circumstances {
    /// The objects that are still desired. One of them may have been in the inventory under another id.
    pub desired_uids: HashSet<String>,
    /// The build looks like a mistake.
    pub build_is_suspect: bool,
    pub approved_uids: HashSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// It no longer exists, and leaves the inventory.
    Forget,
    /// It stays in the cluster, and leaves the inventory.
    Release,
    Delete(Preconditions),
    /// It is on its way out, and stays in the inventory until it has gone.
    AwaitTermination,
    /// It stays in the cluster and in the inventory.
    Hold(HoldReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldReason {
    SuspectBuild,
    NeedsConfirmation,
}

pub fn decide(live: Option<&Live>, circumstances: &Circumstances) -> Decision {
    let Some(Live { version, is_ours, terminating, switches }) = live else { return Decision::Forget };
    let hold = match (circumstances.build_is_suspect, switches.confirm_prune) {
        _ if circumstances.approved_uids.contains(&version.uid) => None,
        (true, _) => Some(HoldReason::SuspectBuild),
        (_, true) => Some(HoldReason::NeedsConfirmation),
        _ => None,
    };
    if !is_ours
        || switches.never_prune
        || switches.ignored
        || circumstances.desired_uids.contains(&version.uid)
    {
        Decision::Release
    } else if *terminating {
        Decision::AwaitTermination
    } else {
        hold.map_or_else(|| Decision::Delete(version.clone()), Decision::Hold)
    }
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
        Live { version, is_ours: true, terminating: false, switches: Switches::default() }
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
        fn deletes_exactly_what_nothing_protects(facts: [bool; 8]) {
            let [is_ours, terminating, never_prune, ignored, confirm_prune, desired, suspect, approved] = facts;
            let switches = Switches { never_prune, ignored, confirm_prune, ..Switches::default() };
            let live = Live { is_ours, terminating, switches, ..ours("a") };
            let set = |member: bool| member.then(|| "a".to_owned()).into_iter().collect();
            let circumstances =
                Circumstances { desired_uids: set(desired), build_is_suspect: suspect, approved_uids: set(approved) };
            let decision = decide(Some(&live), &circumstances);
            let protected = !is_ours || never_prune || ignored || desired;
            let held = (confirm_prune || suspect) && !approved;
            prop_assert_eq!(matches!(decision, Decision::Delete(_)), !protected && !held && !terminating);
            // Only what is protected may be forgotten while it exists.
            prop_assert_eq!(matches!(decision, Decision::Release | Decision::Forget), protected);
        }
    }
}
