//! Delays between tries.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Doubles with each earlier failure in a row.
    pub fn after(self, earlier_failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.longest)
    }
}

/// Spreads timers that were started together.
pub fn jittered(interval: Duration, fraction: f64) -> Duration {
    interval.mul_f64(1.0 + fraction * (2.0 * fastrand::f64() - 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_limit_without_overflow() {
        let backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
        assert_eq!([0, 1, 4, 5, u32::MAX].map(|n| backoff.after(n).as_secs()), [1, 2, 16, 30, 30]);
    }
}
