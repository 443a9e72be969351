//! Keeps a busy object from flooding the API server with Events, as client-go does: repeats are
//! counted, many similar messages are combined, and a burst is followed by a trickle.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Weak;
use std::time::{Duration, Instant};

use super::{Event, Severity};

const COMBINE_FROM: usize = 10;
const COMBINE_WITHIN: Duration = Duration::from_secs(600);
const BURST: u32 = 25;
const TRICKLE: Duration = Duration::from_secs(300);
/// By then the whole burst is available again, and the server has let the Events expire.
const FORGET_AFTER: Duration = TRICKLE.saturating_mul(BURST);
const SWEEP: Duration = Duration::from_secs(60);

/// One stored Event, which counts its repeats.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Series {
    /// Set by the caller once the Event is stored.
    pub name: Option<String>,
    pub count: u32,
    pub combined: bool,
}

struct Similar {
    last: Instant,
    by_message: Vec<(u64, Series)>,
    combined: Series,
}

struct Source {
    /// Ends with the object.
    life: Weak<()>,
    /// When the allowance will be whole again. Each Event pushes it back.
    refilled_at: Instant,
    by_reason: HashMap<String, Similar>,
}

#[derive(Default)]
pub struct Thinner {
    hasher: RandomState,
    sources: HashMap<(String, Severity), Source>,
    swept_at: Option<Instant>,
}

impl Thinner {
    /// Counts the event, and returns its series if it should be written now.
    pub fn admit(
        &mut self,
        (uid, life): (&str, &Weak<()>),
        event: &Event,
        now: Instant,
    ) -> Option<&mut Series> {
        if self.swept_at.is_none_or(|swept| now > swept + SWEEP) {
            self.sources.retain(|_, source| {
                source.life.strong_count() > 0 && source.refilled_at + FORGET_AFTER > now
            });
            self.swept_at = Some(now);
        }
        let source = self.sources.entry((uid.into(), event.severity));
        let source = source.or_insert_with(|| Source {
            life: life.clone(),
            refilled_at: now,
            by_reason: HashMap::new(),
        });
        let fresh = || Similar {
            last: now,
            by_message: Vec::new(),
            combined: Series { combined: true, ..Series::default() },
        };
        let similar = source.by_reason.entry(event.reason.clone()).or_insert_with(fresh);
        // Messages that differ by revision alone are separate Events, so that each keeps its own.
        let series = similar.series(self.hasher.hash_one((&event.message, &event.metadata)), now);
        series.count += 1;
        let refilled_at = source.refilled_at.max(now) + TRICKLE;
        (refilled_at <= now + TRICKLE * BURST).then(|| {
            source.refilled_at = refilled_at;
            series
        })
    }
}

impl Similar {
    fn series(&mut self, message: u64, now: Instant) -> &mut Series {
        let known = self.by_message.iter().position(|(known, _)| *known == message);
        if now > std::mem::replace(&mut self.last, now) + COMBINE_WITHIN {
            self.by_message.retain(|(known, _)| *known == message);
        } else if known.is_none() && self.by_message.len() + 1 >= COMBINE_FROM {
            return &mut self.combined;
        }
        let index = self.by_message.iter().position(|(known, _)| *known == message).unwrap_or_else(|| {
            self.by_message.push((message, Series::default()));
            self.by_message.len() - 1
        });
        &mut self.by_message[index].1
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, LazyLock};

    use super::*;

    static LIFE: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

    fn admit(thinner: &mut Thinner, message: impl ToString, at: Instant) -> Option<(u32, bool)> {
        thinner
            .admit(("uid", &Arc::downgrade(&LIFE)), &Event::info("Reason", message.to_string()), at)
            .map(|s| (s.count, s.combined))
    }

    #[test]
    fn the_tenth_distinct_message_is_combined_until_ten_quiet_minutes() {
        let (mut thinner, now) = (Thinner::default(), Instant::now());
        for message in 1..10 {
            assert_eq!(admit(&mut thinner, message, now), Some((1, false)));
        }
        assert_eq!(admit(&mut thinner, 10, now), Some((1, true)));
        assert_eq!(admit(&mut thinner, 11, now), Some((2, true)));
        assert_eq!(admit(&mut thinner, 12, now + Duration::from_secs(601)), Some((1, false)));
    }

    #[test]
    fn after_a_burst_one_event_passes_every_five_minutes() {
        let (mut thinner, now) = (Thinner::default(), Instant::now());
        assert_eq!((0..30).filter_map(|_| admit(&mut thinner, "same", now)).count(), 25);
        assert_eq!(admit(&mut thinner, "same", now + TRICKLE), Some((31, false)));
        assert_eq!(admit(&mut thinner, "same", now + TRICKLE), None);
        assert!(
            thinner
                .admit(("uid", &Arc::downgrade(&LIFE)), &Event::error("Reason", "same"), now + TRICKLE)
                .is_some()
        );
    }

    #[test]
    fn an_object_that_is_gone_is_forgotten() {
        let (mut thinner, now) = (Thinner::default(), Instant::now());
        thinner.admit(("gone", &Weak::new()), &Event::info("Reason", "last words"), now);
        admit(&mut thinner, "same", now);
        assert_eq!(admit(&mut thinner, "same", now + SWEEP * 2), Some((2, false)));
        assert_eq!(thinner.sources.len(), 1);
    }
}
