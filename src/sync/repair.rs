//! Decides, from the watch cache alone, whether an object needs a request now.

use std::time::Duration;

use tokio::time::Instant;

use super::order::holds_data;
use crate::backoff::Backoff;
use crate::cluster::{Cached, Fingerprint, Summary};
use crate::manifest::ObjectId;

/// Checks in a row that an object's own events may cause before back-off begins.
const FREE_STRIKES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_secs(1);
/// Quiet for this long past its delay, an object starts afresh.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

/// How an object stood when the server was last asked about its present desired form.
#[derive(Clone, Debug)]
pub struct Standing {
    /// The next apply must ask, whatever the watch shows.
    pub due: bool,
    pub verdict: Option<Verified>,
    strikes: Option<Strikes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verified {
    InSync(Fingerprint),
    /// A switch says to leave it as it is, or absent.
    Skipped(Option<Fingerprint>),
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
        Self { due: true, verdict: None, strikes: None }
    }
}

impl Standing {
    pub fn is_skipped(&self) -> bool {
        matches!(self.verdict, Some(Verified::Skipped(_)))
    }

    pub fn is_confirmed_by(&self, cached: &Cached<Summary>) -> bool {
        matches!(cached, Cached::Present(live) if Some(live.fingerprint) == self.fingerprint())
    }

    /// `runs_the_controller` is asked only about an object that has drifted.
    pub fn need(
        &self,
        id: &ObjectId,
        cached: &Cached<Summary>,
        now: Instant,
        runs_the_controller: impl FnOnce() -> bool,
    ) -> Need {
        if self.due {
            return Need::Check;
        }
        let Some(verified) = self.fingerprint() else { return Need::Nothing };
        let repair_at_once = match cached {
            Cached::Unknown => false,
            // Autoscalers set `replicas`, and people set `suspend` as an emergency brake.
            Cached::Present(live) => !live.fingerprint.equals_but_for_brakes(verified),
            // Someone may be restoring its data, and a finished Job or Pod would run again.
            Cached::Missing(last) => {
                !(holds_data(id)
                    || id.is("apps", "StatefulSet")
                    || last.as_ref().is_some_and(|last| last.finished))
            }
        };
        // A controller that restores itself at once can be neither uninstalled nor rolled back.
        if !repair_at_once || runs_the_controller() {
            return Need::Nothing;
        }
        match self.strikes {
            Some(strikes) if strikes.not_before > now => Need::CheckAt(strikes.not_before),
            _ => Need::Check,
        }
    }

    /// Counts a check that the object's own events caused.
    pub fn strike(&mut self, now: Instant, longest_delay: Duration) {
        let recent = self.strikes.filter(|strikes| now < strikes.not_before + FORGIVEN_AFTER);
        let (checks, repairs) =
            recent.map_or((1, 0), |strikes| (strikes.checks.saturating_add(1), strikes.repairs));
        let delay = checks.checked_sub(FREE_STRIKES).map_or(Duration::ZERO, |doublings| {
            Backoff { first: FIRST_DELAY, longest: longest_delay }.after(doublings)
        });
        self.strikes = Some(Strikes { checks, repairs, not_before: now + delay });
    }

    /// Counts a repair that followed a strike. True for the one that shows it to be a fight.
    pub fn count_repair(&mut self) -> bool {
        self.strikes.as_mut().is_some_and(|strikes| {
            strikes.repairs = strikes.repairs.saturating_add(1);
            strikes.repairs == FREE_STRIKES + 1
        })
    }

    pub fn settle(&mut self, verdict: Verified) {
        (self.due, self.verdict) = (false, Some(verdict));
    }

    fn fingerprint(&self) -> Option<Fingerprint> {
        match self.verdict? {
            Verified::InSync(fingerprint) => Some(fingerprint),
            Verified::Skipped(fingerprint) => fingerprint,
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
        standing.need(&ObjectId::new(group, kind, "apps", "web"), &cached, now, || false)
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
