//! Which changes of an owner's objects call for another run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};

use super::Target;
use crate::cluster::{Followed, Key, Kind, Scope, Summary};
use crate::health::Status;

pub(super) struct Signals {
    wake: Box<dyn Fn() + Send + Sync>,
    pub wants_health: AtomicBool,
    pub until_healthy: Countdown,
    /// Expressions may judge health by any field.
    pub judges_any_field: AtomicBool,
    pub awaits_rollout: AtomicBool,
    pub until_rolled_out: Countdown,
}

/// How many more rollouts must finish before a wait is looked at again. A run for each would take quadratic time.
/// It is zero while they are counted, so that an event in that time calls for a run.
#[derive(Default)]
pub(super) struct Countdown(AtomicIsize);

impl Countdown {
    /// Waiting for half of them keeps the names in the owner's message fresh, for few runs more.
    pub fn set(&self, in_progress: usize) {
        self.0.store(in_progress as isize / 2, Ordering::SeqCst);
    }

    /// Counts one, and tells whether a run is due.
    fn step(&self) -> bool {
        self.0.fetch_sub(1, Ordering::SeqCst) <= 1
    }
}

impl Signals {
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        let (wants_health, until_healthy, judges_any_field, awaits_rollout, until_rolled_out) =
            Default::default();
        Self {
            wake: Box::new(wake),
            wants_health,
            until_healthy,
            judges_any_field,
            awaits_rollout,
            until_rolled_out,
        }
    }

    pub fn wake(&self) {
        (self.wake)();
    }

    pub fn follow_owned(
        self: &Arc<Self>,
        target: &Target<'_>,
        kind: &Arc<Kind>,
        key: Key,
    ) -> Followed<Summary> {
        let watch = target.cluster.watches.of(kind, Scope::Labelled(target.owner.dialect.watched_labels));
        let signals = self.clone();
        Followed::new(&watch, key, move |before: Option<&Summary>, after| {
            if before.zip(after).is_none_or(|(before, after)| before.fingerprint != after.fingerprint) {
                return signals.wake();
            }
            signals.on_health(before, after);
        })
    }

    pub fn follow_health(
        self: &Arc<Self>,
        target: &Target<'_>,
        kind: &Arc<Kind>,
        key: Key,
    ) -> Followed<Summary> {
        let signals = self.clone();
        let watch = target.cluster.watches.of(kind, Scope::Subscribed);
        Followed::new(&watch, key, move |before, after| signals.on_health(before, after))
    }

    fn on_health(&self, before: Option<&Summary>, after: Option<&Summary>) {
        let is_set = |flag: &AtomicBool| flag.load(Ordering::SeqCst);
        let health = |it: &Summary| (it.health.status, it.without_status_since());
        let is_news = before.zip(after).is_none_or(|(before, after)| health(before) != health(after));
        let is_step = before.is_some()
            && after.is_some_and(|it| matches!(it.health.status, Status::InProgress | Status::Current));
        let is_due = |wait: &Countdown| is_news && (!is_step || wait.step());
        let for_health =
            is_set(&self.wants_health) && (is_set(&self.judges_any_field) || is_due(&self.until_healthy));
        let for_rollout = is_set(&self.awaits_rollout) && is_due(&self.until_rolled_out);
        if for_health || for_rollout {
            self.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;
    use crate::manifest::ObjectId;
    use crate::sync::{Ledger, Unhealthy};

    #[test]
    fn a_wait_for_many_rollouts_is_woken_once_half_finish_and_by_any_that_fails_or_goes() {
        let with = |status| {
            let mut summary = Summary::new(&Kind::namespaced::<ConfigMap>(), json!({}));
            summary.health.status = status;
            summary
        };
        let [rolling, done, failed] = [Status::InProgress, Status::Current, Status::Failed].map(with);
        let finished = (Some(&rolling), Some(&done));
        for (case, events, wanted) in [
            ("two of six finish", &[finished; 2][..], 0),
            ("three of six finish", &[finished; 3], 1),
            ("one fails", &[(Some(&rolling), Some(&failed))], 1),
            ("one goes", &[(Some(&rolling), None)], 1),
            ("a list shows one", &[(None, Some(&done))], 1),
        ] {
            for is_for_prune in [false, true] {
                let wakes = Arc::new(AtomicUsize::new(0));
                let counted = wakes.clone();
                let mut ledger = Ledger::new(move || _ = counted.fetch_add(1, Ordering::SeqCst));
                if is_for_prune {
                    ledger.signals.awaits_rollout.store(true, Ordering::SeqCst);
                    ledger.signals.until_rolled_out.set(6);
                } else {
                    let unhealthy = |name| Unhealthy::in_progress(ObjectId::new("", "Pod", "n", name), "");
                    ledger.wake_on_health(true);
                    ledger.wake_after_rollouts(&["a", "b", "c", "d", "e", "f"].map(unhealthy));
                }
                events.iter().for_each(|(before, after)| ledger.signals.on_health(*before, *after));
                assert_eq!(wakes.load(Ordering::SeqCst), wanted, "{case}");
            }
        }
    }
}
