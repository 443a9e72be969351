//! Which step an object needs, and which changes to it start a pass.

use std::time::Duration;

use tokio::time::Instant;

use super::Settings;
use super::flags::Selector;
use crate::cluster::Metadata;

/// Long enough for `flux uninstall` to reach the CRDs, or for a person to type the delete.
const FINALIZER_PAUSE: Duration = Duration::from_secs(60);

/// The objects that this process looks after. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Shard(Option<Selector>);

impl Shard {
    pub fn new(selector: Selector) -> Self {
        Self(Some(selector).filter(|selector| !selector.text.is_empty()))
    }

    pub(super) fn selector(&self) -> Option<&Selector> {
        self.0.as_ref()
    }

    pub(super) fn holds(&self, object: &Metadata) -> bool {
        self.0
            .iter()
            .all(|selector| selector.parsed.matches_by(|key| object.labels.get(key).map(String::as_str)))
    }
}

/// Whoever takes the finalizer off a live object means to delete it and keep what it manages. Flux
/// would not notice before its next run. Putting it back at once would turn that delete into a prune.
#[derive(Default)]
pub struct FinalizerPause {
    /// The generation and the trigger annotations, as they last were with the finalizer on.
    intent: Option<(i64, Vec<Option<String>>)>,
    end: Option<Instant>,
}

impl FinalizerPause {
    pub fn saw_finalizer(&mut self, settings: &Settings, object: &Metadata) {
        *self = Self { intent: Some(intent(settings, object)), end: None };
    }

    /// When the pause ends, for an object that lacks the finalizer. A new spec or request ends it now.
    pub fn end(&mut self, settings: &Settings, object: &Metadata, now: Instant) -> Option<Instant> {
        self.intent.as_ref().filter(|known| **known == intent(settings, object))?;
        Some(*self.end.get_or_insert(now + FINALIZER_PAUSE)).filter(|end| now < *end)
    }
}

fn intent(settings: &Settings, object: &Metadata) -> (i64, Vec<Option<String>>) {
    let requests = settings.trigger_annotations.iter().map(|name| object.annotations.get(*name).cloned());
    (object.generation, requests.collect())
}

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
    fn a_removed_finalizer_stays_off_for_a_minute_unless_the_user_asks_for_more() {
        let (settings, now, mut pause) = (settings(false, true), Instant::now(), FinalizerPause::default());
        let (bare, end) = (metadata(json!({})), now + FINALIZER_PAUSE);
        assert_eq!(pause.end(&settings, &bare, now), None);
        pause.saw_finalizer(&settings, &bare);
        assert_eq!(pause.end(&settings, &bare, now), Some(end));
        for asked in [json!({"generation": 2}), json!({"annotations": {"now": "1"}})] {
            assert_eq!(pause.end(&settings, &metadata(asked), now), None);
        }
        assert_eq!(pause.end(&settings, &bare, end), None);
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
