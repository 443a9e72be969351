//! Which step an object needs, and which changes to it start a pass.

use super::Settings;
use crate::cluster::Metadata;

#[derive(Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Claim,
    LeaveTo { operator: &'a str },
    AddFinalizer,
    Reconcile,
    Finalize,
    Nothing,
}

/// The claim comes before deletion, so that another operator's finalizer is never removed.
pub fn next_step<'a>(settings: &Settings, object: &'a Metadata) -> Step<'a> {
    if let Some(claim) = &settings.claim {
        match object.annotations.get(claim.annotation).filter(|operator| !operator.is_empty()) {
            None => return Step::Claim,
            Some(operator) if *operator != claim.operator => return Step::LeaveTo { operator },
            Some(_) => {}
        }
    }
    let has_finalizer = settings.finalizer.map(|ours| object.finalizers.iter().any(|name| name == ours));
    match (object.deletion_timestamp.is_some(), has_finalizer) {
        (true, Some(true)) => Step::Finalize,
        (true, _) => Step::Nothing,
        (false, Some(false)) => Step::AddFinalizer,
        (false, _) => Step::Reconcile,
    }
}

/// Status writes, and the harness's own claim and finalizer, start nothing.
pub fn is_trigger(settings: &Settings, before: &Metadata, after: &Metadata) -> bool {
    let changed = |annotation: &str| before.annotations.get(annotation) != after.annotations.get(annotation);
    let (step_before, step_after) = (next_step(settings, before), next_step(settings, after));
    let own_preparation = matches!(step_before, Step::Claim | Step::AddFinalizer);
    before.uid != after.uid
        || before.generation != after.generation
        || before.deletion_timestamp != after.deletion_timestamp
        || settings.trigger_annotations.iter().any(|annotation| changed(annotation))
        || (step_before != step_after && !own_preparation)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::manager::Claim;

    fn settings(claim: bool, finalizer: bool) -> Settings {
        Settings {
            name: "test",
            component: "test",
            field_manager: "test",
            finalizer: finalizer.then_some("ours"),
            claim: claim.then(|| Claim { annotation: "operator", operator: "us".into() }),
            trigger_annotations: &["now"],
            workers: 1,
        }
    }

    fn metadata(fields: Value) -> Metadata {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn claim_and_finalizer_come_before_any_work() {
        let (us, them) = (json!({"operator": "us"}), json!({"operator": "them"}));
        for (object, want) in [
            (json!({}), Step::Claim),
            (json!({"annotations": us}), Step::AddFinalizer),
            (json!({"annotations": us, "finalizers": ["ours"]}), Step::Reconcile),
            (json!({"annotations": us, "finalizers": ["ours"], "deletionTimestamp": "t"}), Step::Finalize),
            (json!({"annotations": us, "finalizers": ["other"], "deletionTimestamp": "t"}), Step::Nothing),
            (
                json!({"annotations": them, "finalizers": ["ours"], "deletionTimestamp": "t"}),
                Step::LeaveTo { operator: "them" },
            ),
        ] {
            assert_eq!(next_step(&settings(true, true), &metadata(object.clone())), want, "{object}");
        }
    }

    #[test]
    fn claim_and_finalizer_can_be_switched_off() {
        assert_eq!(next_step(&settings(false, false), &metadata(json!({}))), Step::Reconcile);
    }

    #[test]
    fn only_spec_deletion_named_annotations_and_a_lost_finalizer_trigger() {
        let before = metadata(json!({"finalizers": ["ours"]}));
        for (after, want) in [
            (json!({"finalizers": ["ours"], "resourceVersion": "2", "annotations": {"other": "1"}}), false),
            (json!({"finalizers": ["ours"], "generation": 2}), true),
            (json!({"finalizers": ["ours"], "annotations": {"now": "1"}}), true),
            (json!({"finalizers": ["ours"], "deletionTimestamp": "t"}), true),
            (json!({}), true),
        ] {
            assert_eq!(
                is_trigger(&settings(false, true), &before, &metadata(after.clone())),
                want,
                "{after}"
            );
        }
    }
}
