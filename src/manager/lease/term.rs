//! The right to write, and the fence that stops work which has lost it.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

#[derive(Clone, Copy)]
enum Hold {
    NotNeeded,
    Lacking,
    Until(Instant),
}

#[derive(Clone, Copy)]
struct Standing {
    /// Grows after every lapse, since someone else may have written meanwhile.
    term: u64,
    hold: Hold,
    is_unopposed: bool,
}

impl Standing {
    fn permits_writing(&self) -> bool {
        self.is_unopposed
            && match self.hold {
                Hold::NotNeeded => true,
                Hold::Lacking => false,
                Hold::Until(end) => Instant::now() < end,
            }
    }
}

/// What is known of one Lease. It permits nothing until it is told of the rivals.
#[derive(Clone)]
pub struct Mandate(watch::Sender<Standing>);

impl Mandate {
    pub(super) fn new(needs_hold: bool) -> Self {
        let hold = if needs_hold { Hold::Lacking } else { Hold::NotNeeded };
        Self(watch::Sender::new(Standing { term: 0, hold, is_unopposed: false }))
    }

    pub(super) fn hold_until(&self, end: Option<Instant>) {
        self.update(|standing| standing.hold = end.map_or(Hold::Lacking, Hold::Until));
    }

    pub(super) fn set_unopposed(&self, is_unopposed: bool) {
        self.update(|standing| standing.is_unopposed = is_unopposed);
    }

    fn update(&self, change: impl FnOnce(&mut Standing)) {
        self.0.send_modify(|standing| {
            standing.term += u64::from(!standing.permits_writing());
            change(standing);
        });
    }

    /// Waits until writing is permitted.
    pub async fn term(&self) -> Term {
        let mut standings = self.0.subscribe();
        let number = standings.wait_for(Standing::permits_writing).await.map_or(0, |standing| standing.term);
        Term { mandate: self.clone(), number }
    }
}

/// One unbroken stretch of the right to write.
#[derive(Clone)]
pub struct Term {
    mandate: Mandate,
    number: u64,
}

impl Term {
    fn lasts(&self) -> bool {
        let standing = self.mandate.0.borrow();
        standing.term == self.number && standing.permits_writing()
    }

    pub async fn ended(&self) {
        let mut standings = self.mandate.0.subscribe();
        while self.lasts() {
            let hold = standings.borrow().hold;
            match hold {
                Hold::Until(end) => {
                    tokio::select! { _ = standings.changed() => {}, () = sleep_until(end) => {} }
                }
                Hold::NotNeeded | Hold::Lacking => drop(standings.changed().await),
            }
        }
    }

    /// Looks at the clock before each step of the work. A timer would not do: when a process
    /// thaws, its tasks wake in any order.
    pub async fn fence<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(
            |context| if self.lasts() { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) },
        )
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use tokio::time::{advance, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn elected_for(length: Duration) -> (Mandate, Term) {
        let mandate = Mandate::new(true);
        mandate.set_unopposed(true);
        assert!(mandate.term().now_or_never().is_none());
        mandate.hold_until(Some(Instant::now() + length));
        let term = mandate.term().await;
        (mandate, term)
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_wakes_after_the_deadline_takes_no_further_step() {
        let (_, term) = elected_for(3 * SECOND).await;
        assert_eq!(term.fence(sleep(2 * SECOND)).await, Some(()));
        assert_eq!(term.fence(sleep(2 * SECOND)).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_extends_a_term_and_a_late_one_starts_another() {
        let (mandate, term) = elected_for(3 * SECOND).await;
        advance(2 * SECOND).await;
        let end = Instant::now() + 3 * SECOND;
        mandate.hold_until(Some(end));
        term.ended().await;
        assert_eq!(Instant::now(), end);
        mandate.hold_until(Some(end + SECOND));
        assert!(!term.lasts() && mandate.term().await.lasts());
    }
}
