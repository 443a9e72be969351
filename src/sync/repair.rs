//! Decides, from the watch cache alone, whether an object needs a request now.

use std::time::Duration;

use tokio::time::Instant;

use super::DriftMode;
use super::order::holds_data;
use crate::backoff::Backoff;
use crate::cluster::{Cached, Fingerprint, Summary};
use crate::manifest::ObjectId;

/// Checks in a row that an object's own events may cause before back-off begins.
const FREE_STRIKES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_secs(1);
/// Quiet for this long past its delay, an object starts afresh.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

/// Scheduled runs in a row that must repair an object for it to be a fight.
const SCHEDULED_FIGHT: u8 = 3;

/// How an object stood when the server was last asked about its present desired form.
#[derive(Clone, Debug)]
pub struct Standing {
    /// The next apply must ask, whatever the watch shows.
    pub due: bool,
    pub verdict: Option<Verified>,
    strikes: Option<Strikes>,
    scheduled_repairs: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verified {
    InSync(Fingerprint),
    /// A switch says to leave it as it is, or absent.
    Skipped(Option<Fingerprint>),
    /// It has drifted, to this or to nothing, and is only to be reported.
    Reported(Option<Fingerprint>),
    /// It has drifted in a way that only a scheduled run may repair.
    PutOff,
}

#[derive(Clone, Copy, Debug)]
struct Strikes {
    checks: u32,
    repairs: u32,
    not_before: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Check,
    CheckAt(Instant),
}

impl Default for Standing {
    fn default() -> Self {
        Self { due: true, verdict: None, strikes: None, scheduled_repairs: 0 }
    }
}

impl Standing {
    pub fn is_skipped(&self) -> bool {
        matches!(self.verdict, Some(Verified::Skipped(_)))
    }

    pub fn is_confirmed_by(&self, cached: &Cached<Summary>) -> bool {
        matches!(cached, Cached::Present(live) if Some(live.fingerprint) == self.fingerprint())
    }

    /// Whether this desired form has been applied, so that any difference from it is drift.
    pub fn was_in_sync(&self) -> bool {
        self.verdict.is_some() && !self.is_skipped()
    }

    /// `runs_the_controller` is asked only about an object that has drifted.
    pub fn need(
        &self,
        id: &ObjectId,
        cached: &Cached<Summary>,
        now: Instant,
        mode: DriftMode,
        runs_the_controller: impl FnOnce() -> bool,
    ) -> Need {
        if self.due {
            return Need::Check;
        }
        let looks_at_once = match (mode, cached, self.fingerprint()) {
            (DriftMode::Interval, ..) | (_, Cached::Unknown, _) => false,
            (DriftMode::Report, Cached::Present(live), known) => known != Some(live.fingerprint),
            (DriftMode::Report, Cached::Missing(_), known) => known.is_some(),
            (DriftMode::Repair | DriftMode::Strict, _, None) => false,
            (DriftMode::Strict, Cached::Present(live), Some(known)) => live.fingerprint != known,
            (DriftMode::Strict, Cached::Missing(last), Some(_)) => {
                !last.as_ref().is_some_and(|last| last.finished)
            }
            // Autoscalers set `replicas`, and people set `suspend` as an emergency brake.
            (DriftMode::Repair, Cached::Present(live), Some(known)) => {
                !live.fingerprint.equals_but_for_brakes(known)
            }
            // Someone may be restoring its data, and a finished Job or Pod would run again.
            (DriftMode::Repair, Cached::Missing(last), Some(_)) => {
                !(holds_data(id)
                    || id.is("apps", "StatefulSet")
                    || last.as_ref().is_some_and(|last| last.finished))
            }
        };
        // A controller that restores itself at once can be neither uninstalled nor rolled back.
        if !looks_at_once || (mode != DriftMode::Report && runs_the_controller()) {
            return Need::Nothing;
        }
        match self.strikes {
            Some(strikes) if strikes.not_before > now => Need::CheckAt(strikes.not_before),
            _ => Need::Check,
        }
    }

    /// Counts a check that the object's own events caused.
    pub fn strike(&mut self, now: Instant, longest_delay: Duration) {
        let (checks, repairs) = self
            .recent_strikes(now)
            .map_or((1, 0), |strikes| (strikes.checks.saturating_add(1), strikes.repairs));
        let delay = checks.checked_sub(FREE_STRIKES).map_or(Duration::ZERO, |doublings| {
            Backoff { first: FIRST_DELAY, longest: longest_delay }.after(doublings)
        });
        self.strikes = Some(Strikes { checks, repairs, not_before: now + delay });
    }

    /// Counts a repair that followed a strike. True once it is a fight.
    pub fn count_prompt_repair(&mut self) -> bool {
        self.strikes.as_mut().is_some_and(|strikes| {
            strikes.repairs = strikes.repairs.saturating_add(1);
            strikes.repairs > FREE_STRIKES
        })
    }

    /// Counts a repair by a scheduled run, as of what an autoscaler sets. True once it is a fight.
    pub fn count_scheduled_repair(&mut self) -> bool {
        self.scheduled_repairs = self.scheduled_repairs.saturating_add(1);
        self.scheduled_repairs >= SCHEDULED_FIGHT
    }

    /// For a scheduled run that finds it in sync. True if any fight is over.
    pub fn make_peace(&mut self, now: Instant) -> bool {
        self.scheduled_repairs = 0;
        matches!(self.verdict, Some(Verified::InSync(_))) && self.recent_strikes(now).is_none()
    }

    fn recent_strikes(&self, now: Instant) -> Option<Strikes> {
        self.strikes.filter(|strikes| now < strikes.not_before + FORGIVEN_AFTER)
    }

    pub fn settle(&mut self, verdict: Verified) {
        (self.due, self.verdict) = (false, Some(verdict));
    }

    fn fingerprint(&self) -> Option<Fingerprint> {
        match self.verdict? {
            Verified::InSync(fingerprint) => Some(fingerprint),
            Verified::Skipped(fingerprint) | Verified::Reported(fingerprint) => fingerprint,
            Verified::PutOff => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::apps::v1::Deployment;
    use k8s_openapi::api::batch::v1::Job;
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::Kind;

    fn live(spec: Value) -> Arc<Summary> {
        Arc::new(Summary::new(&Kind::namespaced::<Deployment>(), json!({"spec": spec})))
    }

    fn in_sync() -> Standing {
        let mut standing = Standing::default();
        standing.settle(Verified::InSync(live(json!({"image": "a"})).fingerprint));
        standing
    }

    fn need(standing: &Standing, group: &str, kind: &str, cached: Cached<Summary>, now: Instant) -> Need {
        standing.need(&ObjectId::new(group, kind, "apps", "web"), &cached, now, DriftMode::Repair, || false)
    }

    #[test]
    fn only_harmless_drift_is_repaired_at_once() {
        let complete = json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}});
        let job = |object| Cached::Missing(Some(Arc::new(Summary::new(&Kind::namespaced::<Job>(), object))));
        for (case, group, kind, cached, want) in [
            (
                "as verified",
                "apps",
                "Deployment",
                Cached::Present(live(json!({"image": "a"}))),
                Need::Nothing,
            ),
            ("edited", "apps", "Deployment", Cached::Present(live(json!({"image": "b"}))), Need::Check),
            ("deleted", "apps", "Deployment", Cached::Missing(None), Need::Check),
            ("unknown", "apps", "Deployment", Cached::Unknown, Need::Nothing),
            (
                "scaled",
                "apps",
                "Deployment",
                Cached::Present(live(json!({"image": "a", "replicas": 9}))),
                Need::Nothing,
            ),
            (
                "suspended",
                "batch",
                "CronJob",
                Cached::Present(live(json!({"image": "a", "suspend": true}))),
                Need::Nothing,
            ),
            ("claim deleted", "", "PersistentVolumeClaim", Cached::Missing(None), Need::Nothing),
            ("volume deleted", "", "PersistentVolume", Cached::Missing(None), Need::Nothing),
            ("namespace deleted", "", "Namespace", Cached::Missing(None), Need::Nothing),
            (
                "CRD deleted",
                "apiextensions.k8s.io",
                "CustomResourceDefinition",
                Cached::Missing(None),
                Need::Nothing,
            ),
            ("database deleted", "apps", "StatefulSet", Cached::Missing(None), Need::Nothing),
            ("finished job deleted", "batch", "Job", job(complete), Need::Nothing),
            ("running job deleted", "batch", "Job", job(json!({})), Need::Check),
        ] {
            assert_eq!(need(&in_sync(), group, kind, cached, Instant::now()), want, "{case}");
        }
    }

    #[test]
    fn checks_back_off_up_to_the_limit_and_are_forgiven_when_quiet() {
        let (mut standing, mut now, mut delays) = (in_sync(), Instant::now(), Vec::new());
        for _ in 0..7 {
            standing.strike(now, Duration::from_secs(5));
            let next = match need(&standing, "", "ConfigMap", Cached::Missing(None), now) {
                Need::CheckAt(next) => next,
                _ => now,
            };
            delays.push((next - std::mem::replace(&mut now, next)).as_secs());
        }
        assert_eq!(delays, [0, 0, 1, 2, 4, 5, 5]);
        now += FORGIVEN_AFTER;
        standing.strike(now, Duration::from_secs(5));
        assert_eq!(need(&standing, "", "ConfigMap", Cached::Missing(None), now), Need::Check);
    }
}
