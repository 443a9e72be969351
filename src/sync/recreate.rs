//! When `force` may delete an object in order to create it anew.

use super::Switches;
use super::order::holds_data;
use crate::cluster::Error;
use crate::manifest::ObjectId;

/// How the API server, CEL rules and common webhooks word the refusal to change a field.
const IMMUTABILITY: [&str; 6] = [
    "immutable",
    "may not change",
    "cannot change roleRef",
    "updates to statefulset spec for fields other than",
    "may not be changed in an update",
    "are forbidden",
];

/// A typo is rejected as invalid too, so the code of the answer proves nothing.
pub fn names_immutable_field(error: &Error) -> bool {
    error.status().is_some_and(|status| {
        status.code < 500 && IMMUTABILITY.iter().any(|phrase| status.message.contains(phrase))
    })
}

/// An object's own switch beats its owner's, and is the only way to recreate one that holds data.
pub fn is_allowed(id: &ObjectId, owner_forces: bool, desired: Switches, live: Switches) -> bool {
    match (desired.force, live.force) {
        (Some(false), _) | (_, Some(false)) => false,
        (Some(true), _) | (_, Some(true)) => true,
        (None, None) => {
            let is_protected = |switches: Switches| switches.never_prune || switches.confirm_prune;
            owner_forces && !holds_data(id) && !is_protected(desired) && !is_protected(live)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn force_spares_data_and_protected_objects_unless_they_ask_for_it() {
        let plain = Switches::default();
        let [on, off] = [true, false].map(|force| Switches { force: Some(force), ..plain });
        let protected = Switches { never_prune: true, ..plain };
        for (kind, owner_forces, desired, live, want) in [
            ("Service", false, plain, plain, false),
            ("Service", true, plain, plain, true),
            ("Service", false, plain, on, true),
            ("Service", true, off, plain, false),
            ("Service", true, plain, protected, false),
            ("PersistentVolumeClaim", true, plain, plain, false),
            ("PersistentVolumeClaim", false, on, plain, true),
        ] {
            let id = ObjectId::new("", kind, "apps", "a");
            assert_eq!(is_allowed(&id, owner_forces, desired, live), want, "{kind} {desired:?} {live:?}");
        }
    }
}
