//! When `force` may delete an object in order to create it anew.

use super::Switches;
use super::order::holds_data;
use crate::cluster::Error;
use crate::manifest::ObjectId;

/// How the API server, CEL rules and common webhooks word the refusal to change a field.
const IMMUTABILITY: [&str; 3] = ["is immutable", "are immutable", "immutable field"];

/// How the API server's own validation words it for some kinds.
const BUILT_IN_IMMUTABILITY: [&str; 7] = [
    "may not change once set",
    "pod updates may not change fields",
    "cannot change roleRef",
    "updates to statefulset spec for fields other than",
    "updates to parameters are forbidden",
    "updates to provisioner are forbidden",
    "updates to reclaimPolicy are forbidden",
];

/// A typo and a policy's denial are rejections too, so the code of the answer proves nothing.
pub fn names_immutable_field(error: &Error) -> bool {
    let Some(status) = error.status().filter(|status| status.code < 500) else { return false };
    let says_any = |phrases: &[&str]| phrases.iter().any(|phrase| status.message.contains(phrase));
    says_any(&IMMUTABILITY) || (status.code == 422 && says_any(&BUILT_IN_IMMUTABILITY))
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
    fn a_policys_denial_is_not_immutability() {
        for (code, message, want) in [
            (422, "spec.selector: Invalid value: field is immutable", true),
            (422, "parameters: Forbidden: updates to parameters are forbidden.", true),
            (403, "changes are forbidden during the freeze", false),
            (422, "ConfigMap \"immutable-settings\" is invalid: bad label", false),
        ] {
            let error = Error::Refused(kube::core::Status::failure(message, "").with_code(code).boxed());
            assert_eq!(names_immutable_field(&error), want, "{message}");
        }
    }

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
