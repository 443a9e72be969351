//! Takes, renews and releases one Lease, with the fields and rules of client-go.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Mandate;
use super::observation::Observation;
use crate::cluster::{Client, Error, Key, Kind, Patch};
use crate::metrics;

const FIELD_MANAGER: &str = "lockstep";

/// Candidates wait up to this many retry periods longer, so that they do not all ask at once.
const JITTER: f64 = 1.2;

#[derive(Clone, Copy, Debug)]
pub struct Election {
    lease_seconds: i32,
    renew_deadline: Duration,
    retry_period: Duration,
    releases: bool,
}

impl Election {
    /// A leader writes until `renew_deadline` after it last began a renewal that succeeded, and
    /// others wait `lease_duration` after they saw it.
    pub fn new(
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
        releases: bool,
    ) -> Result<Self, &'static str> {
        if lease_duration <= renew_deadline {
            return Err("--leader-election-lease-duration must exceed --leader-election-renew-deadline");
        }
        if retry_period.is_zero() || renew_deadline <= retry_period.mul_f64(JITTER) {
            return Err("--leader-election-retry-period must be above zero, and \
                        --leader-election-renew-deadline more than 1.2 times as long");
        }
        // client-go compares whole seconds, so it may miss the last second of renewals.
        let seconds = lease_duration.max(renew_deadline + Duration::from_secs(1)).as_secs_f64().ceil();
        Ok(Self { lease_seconds: seconds as i32, renew_deadline, retry_period, releases })
    }
}

pub async fn run(election: Election, client: Client, key: Key, mandate: Mandate, closing: CancellationToken) {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let identity = format!("{host}_{:032x}", fastrand::u128(..));
    let (kind, seen) = (Kind::namespaced::<Lease>(), Observation::default());
    let mut candidate = Candidate { election, client, kind, key, identity, seen, renewed: None };
    closing.run_until_cancelled(candidate.campaign(&mandate)).await;
    mandate.hold_until(None);
    if election.releases
        && let Err(error) = candidate.release().await
    {
        tracing::warn!(lease = %candidate.key, %error, "Cannot release the Lease");
    }
}

struct Candidate {
    election: Election,
    client: Client,
    kind: Kind,
    key: Key,
    identity: String,
    seen: Observation,
    /// The Lease as our last write left it, which saves reading it before the next.
    renewed: Option<Lease>,
}

impl Candidate {
    async fn campaign(&mut self, mandate: &Mandate) {
        let Election { renew_deadline, retry_period, .. } = self.election;
        let (mut leader, mut held_until) = (String::new(), None);
        loop {
            // One request that hangs must leave time for another.
            let (began, patience) = (Instant::now(), renew_deadline / 2);
            match timeout(patience, self.take_or_renew()).await.unwrap_or(Err(Error::Timeout(patience))) {
                Ok(holder) => {
                    held_until = (holder == self.identity).then(|| began + renew_deadline);
                    mandate.hold_until(held_until);
                    match held_until {
                        _ if holder == leader => {}
                        Some(_) => tracing::info!(lease = %self.key, holder, "Took the Lease"),
                        None => tracing::info!(lease = %self.key, holder, "Waiting for the Lease"),
                    }
                    leader = holder;
                }
                Err(error) if error.is_conflict() => {}
                Err(error) => tracing::error!(lease = %self.key, %error, "Cannot take or renew the Lease"),
            }
            let leads = held_until.is_some_and(|end| Instant::now() < end);
            metrics::set_leading(&self.key.name, leads);
            let jitter = if leads { 0.0 } else { JITTER * fastrand::f64() };
            sleep(retry_period.mul_f64(1.0 + jitter).saturating_sub(began.elapsed())).await;
        }
    }

    /// Returns the holder.
    async fn take_or_renew(&mut self) -> Result<String, Error> {
        if let Some(lease) = self.renewed.take() {
            match self.write(&lease, self.claim(lease.spec.as_ref())).await {
                Err(error) if error.is_conflict() || error.is_absent(&self.key.name) => {}
                outcome => return outcome.map(|()| self.identity.clone()),
            }
        }
        let lease: Option<Lease> = self.client.get(&self.kind, &self.key).await?;
        self.seen.record(lease.as_ref().and_then(|lease| lease.spec.clone()), Instant::now());
        match (self.seen.holder(Instant::now()), lease) {
            (Some(holder), _) if holder != self.identity => return Ok(holder.into()),
            (_, Some(lease)) => self.write(&lease, self.claim(lease.spec.as_ref())).await?,
            (_, None) => {
                let mut lease = Lease { spec: Some(self.claim(None)), ..Lease::default() };
                lease.metadata.name = Some(self.key.name.clone());
                self.client
                    .create(&self.kind, &self.key.namespace, json!(lease).to_string().into(), false)
                    .await?;
            }
        }
        Ok(self.identity.clone())
    }

    fn is_ours(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    fn claim(&self, stored: Option<&LeaseSpec>) -> LeaseSpec {
        let (now, ours) = (Some(MicroTime(Timestamp::now())), stored.filter(|spec| self.is_ours(spec)));
        let transitions =
            |spec: &LeaseSpec| spec.lease_transitions.unwrap_or(0).saturating_add(ours.is_none().into());
        LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.election.lease_seconds),
            acquire_time: ours.map_or(now.clone(), |spec| spec.acquire_time.clone()),
            renew_time: now,
            lease_transitions: Some(stored.map_or(0, transitions)),
            ..LeaseSpec::default()
        }
    }

    /// Fails with a conflict unless the Lease is still exactly `stored`.
    async fn write(&mut self, stored: &Lease, spec: LeaseSpec) -> Result<(), Error> {
        let patch = json!({"metadata": {"resourceVersion": stored.metadata.resource_version}, "spec": spec});
        self.renewed =
            Some(self.client.patch(&self.kind, &self.key, FIELD_MANAGER, Patch::Merge(&patch)).await?);
        Ok(())
    }

    async fn release(&mut self) -> Result<(), Error> {
        let vacant = LeaseSpec {
            holder_identity: Some(String::new()),
            lease_duration_seconds: Some(1),
            ..LeaseSpec::default()
        };
        loop {
            let lease: Option<Lease> = self.client.get(&self.kind, &self.key).await?;
            let ours = lease.filter(|lease| lease.spec.as_ref().is_some_and(|spec| self.is_ours(spec)));
            let Some(lease) = ours else { return Ok(()) };
            match self.write(&lease, vacant.clone()).await {
                // A renewal that was cut short may have arrived after all.
                Err(error) if error.is_conflict() => {}
                outcome => return outcome,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timings_that_could_give_two_leaders_are_refused_or_widened() {
        let lease_seconds = |lease, renew, retry| {
            let [lease, renew, retry] = [lease, renew, retry].map(Duration::from_millis);
            Election::new(lease, renew, retry, true).ok().map(|election| election.lease_seconds)
        };
        assert_eq!(lease_seconds(35_000, 30_000, 5000), Some(35));
        assert_eq!(lease_seconds(1900, 1500, 100), Some(3));
        assert_eq!(lease_seconds(30_000, 30_000, 5000), None);
        assert_eq!(lease_seconds(35_000, 5500, 5000), None);
        assert_eq!(lease_seconds(35_000, 30_000, 0), None);
    }
}
