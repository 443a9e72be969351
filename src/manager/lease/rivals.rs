//! Gives way to whoever holds a Lease that we do not compete for.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::{Instant, sleep};

use super::Mandate;
use super::observation::Observation;
use crate::cluster::{Client, Cluster, Error, Followed, Key, Kind, Scope, Whole};
use crate::manager::Waker;

/// Costs a request only while the watch is down.
const POLL: Duration = Duration::from_secs(2);
const POLL_WHEN_FORBIDDEN: Duration = Duration::from_secs(60);

pub async fn defer_to(cluster: Cluster, leases: Vec<Key>, mandate: Mandate) {
    let (kind, changed) = (Arc::new(Kind::namespaced::<Lease>()), Waker::default());
    let follow = |key: Key| {
        let (watch, waker) = (cluster.watches.of(&kind, Scope::Named(key.name.clone())), changed.clone());
        let followed = Followed::new(&watch, key, move |_, _| waker.wake());
        Rival { followed, seen: Observation::default(), state: State::Unknown }
    };
    let mut rivals = Vec::from_iter(leases.into_iter().map(follow));
    loop {
        for rival in &mut rivals {
            rival.look(&cluster.client).await;
        }
        mandate
            .set_unopposed(rivals.iter().all(|rival| matches!(rival.state, State::Free | State::Forbidden)));
        let pause = |rival: &Rival| if rival.state == State::Forbidden { POLL_WHEN_FORBIDDEN } else { POLL };
        let Some(pause) = rivals.iter().map(pause).min() else { return };
        tokio::select! { () = changed.0.notified() => {}, () = sleep(pause) => {} }
    }
}

#[derive(PartialEq)]
enum State {
    Unknown,
    Free,
    HeldBy(String),
    /// Flux needs no right to this Lease, so lacking it must not stop us.
    Forbidden,
}

struct Rival {
    followed: Followed<Whole>,
    seen: Observation,
    state: State,
}

impl Rival {
    /// What was last known stands when the server does not answer.
    async fn look(&mut self, client: &Client) {
        let (outcome, lease) = (self.holder(client).await, self.followed.key());
        let state = match outcome {
            Ok(holder) => holder.map_or(State::Free, State::HeldBy),
            Err(error) if error.is_forbidden() && !matches!(self.state, State::HeldBy(_)) => State::Forbidden,
            Err(error) => return tracing::warn!(%lease, %error, "Cannot read the Lease"),
        };
        match &state {
            _ if state == self.state => {}
            State::HeldBy(holder) => {
                tracing::warn!(%lease, holder, "Waiting: another controller holds the Lease")
            }
            State::Forbidden => {
                tracing::warn!(%lease, "May not read the Lease, so cannot tell whether another controller runs");
            }
            State::Free | State::Unknown => {}
        }
        self.state = state;
    }

    async fn holder(&mut self, client: &Client) -> Result<Option<String>, Error> {
        self.followed.watch().started().await;
        let shown = self.followed.read(client).await?;
        let holder = self.judge(shown)?;
        if holder.is_some() || !matches!(self.state, State::HeldBy(_)) {
            return Ok(holder);
        }
        // A watch that has gone silent looks just like a holder that has.
        let fresh = self.followed.fetch(client).await?;
        self.judge(fresh)
    }

    fn judge(&mut self, lease: Option<Arc<Whole>>) -> Result<Option<String>, Error> {
        let (lease, now) = (lease.map(|lease| lease.decode::<Lease>()).transpose()?, Instant::now());
        self.seen.record(lease.and_then(|lease| lease.spec), now);
        Ok(self.seen.holder(now).map(Into::into))
    }
}
