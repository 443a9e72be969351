//! How long until the next pass. No I/O, and the time is an argument.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Retry;
use crate::backoff::{Backoff, jittered};
use crate::bucket::Bucket;

const SECOND: Duration = Duration::from_secs(1);
const REQUEUE: Backoff = Backoff { first: SECOND, longest: Duration::from_secs(60) };
const FAST: Backoff = Backoff { first: SECOND, longest: Duration::from_secs(30) };
const SLOW: Backoff = Backoff { first: SECOND, longest: Duration::from_secs(180) };
const VERY_SLOW_WITHOUT_SYNC: Duration = Duration::from_secs(3600);
const SYNC_JITTER: f64 = 0.25;

/// Clones share the rate limiter.
#[derive(Clone, Debug, Default)]
pub struct Pacing {
    /// How often everything is sent again. `None` for never.
    pub sync_period: Option<Duration>,
    /// Whether a fatal failure is tried again once in each sync period.
    pub retries_fatal: bool,
    /// Spreads the requeues that name no delay, of all objects.
    pub rate_limiter: Option<Arc<Bucket>>,
    /// Replaces the delay after every pass without a failure, so that tests need not wait.
    pub requeue_override: Option<Duration>,
}

/// What one object's latest passes came to.
#[derive(Debug, Default)]
pub(super) struct Streak {
    failures: u32,
    requeues: u32,
}

fn count(streak: &mut u32) -> u32 {
    std::mem::replace(streak, streak.saturating_add(1))
}

impl Pacing {
    pub fn limiter(per_second: f64, size: NonZeroU32) -> Option<Arc<Bucket>> {
        let refill = Duration::try_from_secs_f64(per_second.recip()).ok()?;
        (refill <= VERY_SLOW_WITHOUT_SYNC).then(|| Arc::new(Bucket::new(size.get(), refill)))
    }

    pub(super) fn until_sync(&self) -> Option<Duration> {
        self.sync_period.map(|period| self.requeue_override.unwrap_or_else(|| jittered(period, SYNC_JITTER)))
    }

    /// While work goes on outside. `asked` is the delay that the other side wants.
    pub(super) fn after_progress(
        &self,
        streak: &mut Streak,
        asked: Option<Duration>,
        now: Instant,
    ) -> Duration {
        streak.failures = 0;
        if let Some(delay) = self.requeue_override.or(asked) {
            streak.requeues = 0;
            return delay;
        }
        let shared = self.rate_limiter.as_ref().map(|bucket| bucket.take(now));
        REQUEUE.after(count(&mut streak.requeues)).max(shared.unwrap_or_default())
    }

    /// `None` if only a change can help.
    pub(super) fn after_failure(&self, streak: &mut Streak, retry: Retry) -> Option<Duration> {
        streak.requeues = 0;
        let earlier = count(&mut streak.failures);
        match retry {
            Retry::Fast => Some(FAST.after(earlier)),
            Retry::Slow => Some(SLOW.after(earlier)),
            Retry::VerySlow => Some(self.sync_period.unwrap_or(VERY_SLOW_WITHOUT_SYNC)),
            Retry::Fatal => {
                self.sync_period.filter(|_| self.retries_fatal).map(|it| jittered(it, SYNC_JITTER))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn failures_back_off_by_class_until_a_pass_has_none() {
        let (pacing, streak) = (Pacing::default(), &mut Streak::default());
        let delays = [(); 9].map(|()| pacing.after_failure(streak, Retry::Slow).unwrap().as_secs());
        assert_eq!(delays, [1, 2, 4, 8, 16, 32, 64, 128, 180]);
        streak.failures = u32::MAX;
        assert_eq!(pacing.after_failure(streak, Retry::Fast), Some(SECOND * 30));
        assert_eq!(pacing.after_failure(streak, Retry::VerySlow), Some(HOUR));
        pacing.after_progress(streak, None, Instant::now());
        assert_eq!(pacing.after_failure(streak, Retry::Slow), Some(SECOND));
    }

    #[test]
    fn a_fatal_failure_is_final_unless_the_kind_asks_for_a_try_in_each_sync_period() {
        for (sync_period, retries_fatal, want) in
            [(Some(HOUR), false, false), (None, true, false), (Some(HOUR), true, true)]
        {
            let pacing = Pacing { sync_period, retries_fatal, ..Pacing::default() };
            assert_eq!(pacing.after_failure(&mut Streak::default(), Retry::Fatal).is_some(), want);
        }
    }

    #[test]
    fn a_plain_requeue_waits_for_the_longer_of_its_own_delay_and_the_shared_bucket() {
        let (alone, streak) = (Pacing::default(), &mut Streak::default());
        let limited = Pacing { rate_limiter: Pacing::limiter(0.1, NonZeroU32::MIN), ..Pacing::default() };
        let now = Instant::now();
        assert_eq!(
            [(); 8].map(|()| alone.after_progress(streak, None, now).as_secs()),
            [1, 2, 4, 8, 16, 32, 60, 60]
        );
        assert_eq!(alone.after_progress(streak, Some(SECOND * 17), now), SECOND * 17);
        assert_eq!(
            [(); 3].map(|()| limited.after_progress(&mut Streak::default(), None, now).as_secs()),
            [1, 10, 20]
        );
        assert!([0.0, -1.0, f64::NAN].iter().all(|rate| Pacing::limiter(*rate, NonZeroU32::MIN).is_none()));
    }

    #[test]
    fn syncs_are_spread_over_half_the_period() {
        fastrand::seed(1);
        let pacing = Pacing { sync_period: Some(HOUR), ..Pacing::default() };
        let minutes = Vec::from_iter((0..1000).map(|_| pacing.until_sync().unwrap().as_secs() / 60));
        assert_eq!((minutes.iter().min(), minutes.iter().max()), (Some(&45), Some(&74)));
    }

    #[test]
    fn the_override_replaces_delays_without_a_failure_and_makes_no_requeue() {
        let (short, streak) = (Duration::from_millis(5), &mut Streak::default());
        let mut pacing = Pacing { requeue_override: Some(short), ..Pacing::default() };
        assert_eq!(pacing.until_sync(), None);
        assert_eq!(pacing.after_progress(streak, Some(HOUR), Instant::now()), short);
        assert_eq!(pacing.after_failure(streak, Retry::Slow), Some(SECOND));
        pacing.sync_period = Some(HOUR);
        assert_eq!(pacing.until_sync(), Some(short));
    }
}
