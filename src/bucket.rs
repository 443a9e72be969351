//! A token bucket that says how long to wait, and never waits itself.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Debug)]
pub struct Bucket {
    size: u32,
    /// The time that one token takes to come back.
    refill: Duration,
    full_at: Mutex<Instant>,
}

impl Bucket {
    /// Starts full.
    pub fn new(size: u32, refill: Duration) -> Self {
        Self { size, refill, full_at: Mutex::new(Instant::now()) }
    }

    /// Takes a token, on credit if none is left, and returns the time until it may be used.
    pub fn take(&self, now: Instant) -> Duration {
        let mut full_at = self.full_at.lock();
        *full_at = now.max(*full_at) + self.refill;
        (*full_at - now).saturating_sub(self.refill * self.size)
    }

    /// Takes a token only if one is left.
    pub fn try_take(&self, now: Instant) -> bool {
        let mut full_at = self.full_at.lock();
        let later = now.max(*full_at) + self.refill;
        let is_left = later - now <= self.refill * self.size;
        if is_left {
            *full_at = later;
        }
        is_left
    }

    pub fn drain(&self, now: Instant) {
        let mut full_at = self.full_at.lock();
        *full_at = (now + self.refill * self.size).max(*full_at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_burst_is_free_the_rest_is_spaced_and_rest_earns_no_more_than_the_size() {
        let (bucket, now) = (Bucket::new(2, SECOND), Instant::now());
        assert_eq!([(); 4].map(|()| bucket.take(now).as_secs()), [0, 0, 1, 2]);
        assert_eq!([(); 3].map(|()| bucket.take(now + SECOND * 100).as_secs()), [0, 0, 1]);
    }

    #[test]
    fn a_failed_try_runs_up_no_debt() {
        let (bucket, now) = (Bucket::new(2, SECOND), Instant::now());
        assert_eq!([(); 4].map(|()| bucket.try_take(now)), [true, true, false, false]);
        assert!(bucket.try_take(now + SECOND));
    }

    #[test]
    fn a_drained_bucket_has_no_burst() {
        let (bucket, now) = (Bucket::new(50, SECOND), Instant::now());
        bucket.drain(now);
        assert_eq!(bucket.take(now), SECOND);
    }
}
