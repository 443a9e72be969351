//! Spaces out the writes of a group that keeps changing. A quiet group is never delayed.

use std::time::Duration;

use tokio::time::Instant;

use crate::manager::Backoff;

/// A change this long after the last write ends the streak.
const QUIET: Duration = Duration::from_secs(2);
/// Enough for the steps of one rollout.
const UNPACED_WRITES: u32 = 8;
const GAPS: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(30) };

#[derive(Debug, Default)]
pub struct Pace {
    last_turn: Option<Instant>,
    streak: u32,
    postponed_to: Option<Instant>,
}

impl Pace {
    /// The turn that a change is already waiting for, if it is still to come.
    pub fn awaited_turn(&self, now: Instant) -> Option<Instant> {
        self.postponed_to.filter(|turn| now < *turn)
    }

    /// Takes a turn, or returns the time of the next.
    pub fn postpone(&mut self, has_change: bool, now: Instant) -> Option<Instant> {
        // An awaited turn counts even if the change has undone itself, as a flapping member's does.
        if self.postponed_to.take().is_none() {
            if !has_change {
                return None;
            }
            if self.last_turn.is_none_or(|last| now >= last + QUIET) {
                self.streak = 0;
            }
            let gap = self.streak.checked_sub(UNPACED_WRITES).map(|paced| GAPS.after(paced));
            self.postponed_to = self.last_turn.zip(gap).map(|(last, gap)| last + gap).filter(|t| now < *t);
        }
        if self.postponed_to.is_none() {
            (self.last_turn, self.streak) = (Some(now), self.streak.saturating_add(1));
        }
        self.postponed_to
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The delay of each write, when the next change comes `pause` after it.
    fn delays(pace: &mut Pace, now: &mut Instant, pause: Duration, count: usize) -> Vec<Duration> {
        let write = |_| {
            *now += pause;
            let changed = *now;
            if let Some(turn) = pace.postpone(true, *now) {
                assert_eq!(pace.awaited_turn(*now), Some(turn));
                *now = turn;
                assert_eq!(pace.postpone(true, turn), None);
            }
            *now - changed
        };
        (0..count).map(write).collect()
    }

    #[test]
    fn gaps_grow_to_half_a_minute_and_end_with_the_first_pause() {
        let (mut pace, mut now) = (Pace::default(), Instant::now());
        let busy = delays(&mut pace, &mut now, Duration::ZERO, 30);
        assert_eq!(busy[..8], [Duration::ZERO; 8]);
        assert!(busy[8] > Duration::ZERO && busy.is_sorted());
        assert_eq!(busy[29], Duration::from_secs(30));
        assert_eq!(delays(&mut pace, &mut now, QUIET, 20), [Duration::ZERO; 20]);
    }

    #[test]
    fn passes_that_find_no_change_use_no_turn() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        assert!((0..100).all(|_| pace.postpone(false, now).is_none()));
        assert_eq!(pace.postpone(true, now), None);
    }
}
