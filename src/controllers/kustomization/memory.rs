//! What is kept between the passes of one Kustomization, and what each pass is for.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::choices::Choices;
use super::peers::Vigil;
use super::references::Keys;
use super::triggers::Triggers;
use crate::api::Artifact;
use crate::cluster::{Cluster, Followed, Whole};
use crate::manager::{Backoff, Next, Waker};
use crate::manifest::ObjectId;
use crate::metrics::OwnerSeries;
use crate::redact;
use crate::render::{Rendered, Renderer};
use crate::source::ArtifactTree;
use crate::sync::{Change, DriftMode, Ledger};

const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Memory {
    pub source: Option<Followed<Whole>>,
    pub blocker: Option<Followed<Whole>>,
    pub triggers: Triggers,
    pub choices: Option<Arc<Choices>>,
    /// On those that a delete waits for.
    pub vigil: Vigil,
    /// On those that list objects of ours.
    pub rivals: Vigil,
    /// When to see whether the other owner that was met still has objects of ours.
    pub overlap_check: Option<Instant>,
    pub hold: Option<Hold>,
    pub series: Option<OwnerSeries>,
    pub build: Option<Build>,
    pub keys: Option<Keys>,
    pub objects: Objects,
    pub schedule: Schedule,
    /// When finalization began to wait for dependants.
    pub ordered_since: Option<Instant>,
    /// When finalization began to wait for objects to go.
    pub terminating_since: Option<Instant>,
    /// When finalization was first refused as the tenant.
    pub refused_since: Option<Instant>,
}

impl Memory {
    /// After a result was not stored, the next pass must work it out and report it again.
    pub fn start_over(&mut self) {
        self.schedule.is_unreported = true;
    }

    /// Ends its watches, and makes its next run check everything. If drift is only reported, that run must
    /// still know which objects have changed in the source.
    pub fn pause(&mut self) {
        let mut objects = std::mem::take(&mut self.objects);
        let choices = self.choices.take().filter(|choices| choices.policy.drift == DriftMode::Report);
        objects.ledger.iter_mut().for_each(Ledger::pause);
        let objects = if choices.is_some() { objects } else { Objects::default() };
        *self = Self { objects, choices, ..Self::default() };
    }
}

/// Deletes that the last prune held, and until when that stands without another look.
pub struct Hold {
    pub count: usize,
    pub token: String,
    pub until: Instant,
}

pub struct Build {
    pub generation: i64,
    pub digest: String,
    /// Keeps the artifact unpacked for other Kustomizations, and for a change of spec.
    pub _tree: Arc<ArtifactTree>,
    pub rendered: Option<Arc<Rendered>>,
    pub cache_entry: Arc<CacheEntry>,
}

/// Frees a Kustomization's place in the render cache when it is dropped.
pub struct CacheEntry {
    pub renderer: Renderer,
    pub key: String,
}

impl Drop for CacheEntry {
    fn drop(&mut self) {
        self.renderer.forget(&self.key);
    }
}

#[derive(Default)]
pub struct Objects {
    pub cluster: Option<Cluster>,
    service_account: Option<String>,
    ledger: Option<Ledger>,
    /// The build that the ledger holds.
    pub desired: Option<Arc<Rendered>>,
}

impl Objects {
    /// What one identity has learnt, or was learnt of one cluster, must not serve another.
    pub fn use_identity(&mut self, cluster: &Cluster, service_account: Option<&str>) {
        let is_same_cluster = self.cluster.as_ref().is_some_and(|known| known.is_same_as(cluster));
        if !is_same_cluster || self.service_account.as_deref() != service_account {
            let (cluster, service_account) = (Some(cluster.clone()), service_account.map(String::from));
            *self = Self { cluster, service_account, ..Self::default() };
        }
    }

    pub fn replace_desired(&mut self, rendered: Option<Arc<Rendered>>) -> Option<Arc<Rendered>> {
        let is_new = |new: &&Arc<Rendered>| !self.desired.as_ref().is_some_and(|old| Arc::ptr_eq(old, new));
        rendered.as_ref().filter(is_new).inspect(|new| redact::learn(&new.secrets));
        std::mem::replace(&mut self.desired, rendered)
    }

    pub fn ledger(&mut self, waker: Waker) -> &mut Ledger {
        self.ledger.get_or_insert_with(|| Ledger::new(move || waker.wake()))
    }
}

/// A change to any of these begins a new attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inputs {
    pub generation: i64,
    pub requested_at: Option<String>,
    /// Revision, digest and URL.
    pub artifact: Option<[String; 3]>,
    /// The versions of the watched ConfigMaps and Secrets that it names.
    pub triggers: Vec<Option<u64>>,
    /// Its drift mode, and whether it applies partially.
    pub modes: (DriftMode, bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A restart, a new revision or spec, a request, or the timer: when Flux would run.
    Scheduled,
    /// The last attempt failed, and its cause may have passed.
    Retry,
    /// Something that is watched has changed.
    Woken,
}

/// What Flux does in one run. Here it spans a pass for each time that it has to wait.
#[derive(Debug)]
pub struct Attempt {
    pub cause: Cause,
    pub began: Instant,
    pub artifact: Option<Artifact>,
    /// The history digest of the build, once there is one.
    pub digest: Option<String>,
    /// Its dependencies were ready.
    pub is_admitted: bool,
    /// It has read its `kubeConfig`, or has no need to.
    pub is_connected: bool,
    /// Writes that no event has told of yet.
    pub unreported: Vec<Change>,
    pub applied: HashSet<ObjectId>,
    pub has_pruned: bool,
    pub held: usize,
    pub health_wait: Option<HealthWait>,
}

#[derive(Debug)]
pub struct HealthWait {
    pub since: Instant,
    pub was_healthy: bool,
    /// Why objects are not healthy, and when to ask again.
    pub reasons: Option<(String, Instant)>,
}

/// Failures in a row.
#[derive(Debug)]
pub struct Streak {
    pub last: Failed,
    count: u32,
    not_before: Instant,
}

#[derive(Debug)]
pub struct Failed {
    pub reason: &'static str,
    pub message: String,
    pub transient: bool,
    /// Whether a wake-up must wait for the back-off, because the retry would repeat costly requests.
    pub paces_wakeups: bool,
}

#[derive(Debug, Default)]
pub struct Schedule {
    inputs: Option<Inputs>,
    is_unreported: bool,
    /// An attempt that is waiting.
    pub open: Option<Attempt>,
    pub streak: Option<Streak>,
    pub timer: Option<Instant>,
    pub verify_at: Option<Instant>,
    /// When a step of the last pass has more to do.
    pub come_back_at: Option<Instant>,
    /// The next apply must ask about what the watches cannot vouch for.
    pub owes_scheduled_check: bool,
    /// The next apply must also dry-run all the rest.
    pub owes_verification: bool,
    /// The next build must read the variables and keys again.
    pub owes_references: bool,
}

impl Schedule {
    /// The attempt that this pass works on, or the instant to come back at.
    pub fn attempt(&mut self, mut inputs: Inputs, now: Instant) -> Result<Attempt, Instant> {
        // Removing a request is not a request.
        inputs.requested_at = inputs.requested_at.or_else(|| self.inputs.as_ref()?.requested_at.clone());
        let is_news = self.inputs.as_ref() != Some(&inputs);
        let is_requested = self.inputs.as_ref().is_none_or(|old| old.requested_at != inputs.requested_at);
        let is_timer = self.timer.take_if(|due| *due <= now).is_some();
        let is_unreported = std::mem::take(&mut self.is_unreported);
        self.owes_verification |= is_requested || self.verify_at.take_if(|due| *due <= now).is_some();
        // Two Kustomizations may each render a trigger of the other. Taking it back would never end.
        let is_same_but_for_triggers = self
            .inputs
            .as_ref()
            .is_some_and(|old| *old == Inputs { triggers: old.triggers.clone(), ..inputs.clone() });
        self.owes_scheduled_check |= !is_same_but_for_triggers || is_timer;
        self.owes_references |= is_news || is_timer;
        self.inputs = Some(inputs);
        self.come_back_at = None;
        let open = self.open.take();
        if is_news {
            self.streak = None;
        }
        let cause = match (open, &self.streak) {
            (open, _) if is_news || is_timer || is_unreported => {
                self.timer = None;
                let unreported = open.map(|open| open.unreported).unwrap_or_default();
                return Ok(Attempt {
                    applied: unreported.iter().map(|change| change.id.clone()).collect(),
                    unreported,
                    ..Attempt::new(Cause::Scheduled, now)
                });
            }
            (Some(open), _) => return Ok(open),
            (None, Some(streak)) if streak.last.paces_wakeups && now < streak.not_before => {
                return Err(self.timer.map_or(streak.not_before, |timer| timer.min(streak.not_before)));
            }
            (None, Some(_)) => Cause::Retry,
            (None, None) => Cause::Woken,
        };
        Ok(Attempt::new(cause, now))
    }

    pub fn come_back(&mut self, at: Option<Instant>) {
        self.come_back_at = self.come_back_at.into_iter().chain(at).min();
    }

    /// Returns when the back-off ends.
    pub fn fail(&mut self, last: Failed, longest_delay: Duration, now: Instant) -> Instant {
        let earlier =
            self.streak.as_ref().filter(|streak| streak.last.reason == last.reason).map_or(0, |s| s.count);
        let delay = Backoff { first: FIRST_RETRY, longest: longest_delay }.after(earlier);
        self.streak = Some(Streak { last, count: earlier.saturating_add(1), not_before: now + delay });
        now + delay
    }

    /// Keeps an attempt for the next pass.
    pub fn keep_open(&mut self, attempt: Attempt) {
        // The timer of an earlier failure would start the attempt, and its timeout, all over again.
        if attempt.cause == Cause::Retry && attempt.is_admitted {
            self.timer = None;
        }
        self.open = Some(attempt);
    }

    /// `wait_until` is the deadline of the open attempt, which stands in for the timers.
    pub fn next(&self, wait_until: Option<Instant>) -> Next {
        let retry =
            self.streak.as_ref().filter(|streak| streak.last.transient).map(|streak| streak.not_before);
        match wait_until {
            Some(_) => Next::earliest([wait_until, self.come_back_at]),
            None => Next::earliest([self.timer, self.verify_at, self.come_back_at, retry]),
        }
    }
}

impl Attempt {
    pub fn has_applied(&self) -> bool {
        !self.applied.is_empty()
    }

    fn new(cause: Cause, began: Instant) -> Self {
        // A repair restores what was admitted before.
        let is_admitted = cause == Cause::Woken;
        Self {
            cause,
            began,
            is_admitted,
            is_connected: is_admitted,
            unreported: Vec::new(),
            artifact: None,
            digest: None,
            held: 0,
            applied: HashSet::new(),
            has_pruned: false,
            health_wait: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inputs(requested_at: &str) -> Inputs {
        Inputs {
            generation: 1,
            requested_at: Some(requested_at.into()),
            artifact: None,
            triggers: Vec::new(),
            modes: Default::default(),
        }
    }

    fn settled(now: Instant) -> Schedule {
        let mut schedule = Schedule::default();
        assert_eq!(schedule.attempt(inputs("1"), now).unwrap().cause, Cause::Scheduled);
        assert!(schedule.owes_verification, "a restart dry-runs everything");
        Schedule { inputs: schedule.inputs, ..Schedule::default() }
    }

    #[test]
    fn a_wake_up_owes_nothing_a_timer_a_check_and_a_request_a_verification() {
        let now = Instant::now();
        for (timer, requested_at, want) in [
            (None, "1", (Cause::Woken, false, false)),
            (Some(now), "1", (Cause::Scheduled, true, false)),
            (None, "2", (Cause::Scheduled, true, true)),
        ] {
            let mut schedule = Schedule { timer, ..settled(now) };
            let cause = schedule.attempt(inputs(requested_at), now).unwrap().cause;
            assert_eq!((cause, schedule.owes_scheduled_check, schedule.owes_verification), want);
        }
    }

    #[test]
    fn a_trigger_owes_a_look_at_the_references_and_none_at_the_objects() {
        let now = Instant::now();
        let mut schedule = settled(now);
        let cause = schedule.attempt(Inputs { triggers: vec![Some(7)], ..inputs("1") }, now).unwrap().cause;
        assert_eq!(
            (cause, schedule.owes_references, schedule.owes_scheduled_check),
            (Cause::Scheduled, true, false)
        );
    }

    #[test]
    fn the_timer_of_an_earlier_failure_does_not_restart_a_wait() {
        let now = Instant::now();
        let mut schedule = Schedule { timer: Some(now + Duration::from_secs(30)), ..settled(now) };
        schedule.keep_open(Attempt { is_admitted: true, ..Attempt::new(Cause::Retry, now) });
        assert_eq!(schedule.attempt(inputs("1"), now + Duration::from_secs(35)).unwrap().began, now);
    }

    #[test]
    fn a_transient_failure_backs_off_from_a_second_to_the_retry_interval() {
        let now = Instant::now();
        let mut schedule = settled(now);
        for seconds in [1, 2, 4, 5, 5] {
            let failed = Failed { reason: "R", message: String::new(), transient: true, paces_wakeups: true };
            schedule.fail(failed, Duration::from_secs(5), now);
            let due = now + Duration::from_secs(seconds);
            assert_eq!(schedule.next(None), Next::At(due));
            assert_eq!(schedule.attempt(inputs("1"), now).unwrap_err(), due);
        }
        assert_eq!(schedule.attempt(inputs("2"), now).unwrap().cause, Cause::Scheduled, "news does not wait");
    }
}
