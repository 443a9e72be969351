//! Whether a Lease is held, judged as client-go does: by how long we have seen it unchanged. The
//! times in it come from another machine's clock, and are never compared with ours.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::LeaseSpec;
use tokio::time::Instant;

#[derive(Default)]
pub struct Observation(Option<(LeaseSpec, Instant)>);

impl Observation {
    pub fn record(&mut self, spec: Option<LeaseSpec>, now: Instant) {
        if self.0.as_ref().map(|(known, _)| known) != spec.as_ref() {
            self.0 = spec.map(|spec| (spec, now));
        }
    }

    pub fn holder(&self, now: Instant) -> Option<&str> {
        let (spec, since) = self.0.as_ref()?;
        let holder = spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())?;
        let end = *since + Duration::from_secs(spec.lease_duration_seconds?.try_into().ok()?);
        (now < end).then_some(holder)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(holder: &str, year: u32) -> Option<LeaseSpec> {
        let renewed = format!("{year}-01-01T00:00:00.000000Z");
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 35, "renewTime": renewed});
        Some(serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_lease_runs_out_by_our_clock_whatever_time_it_states() {
        let (mut seen, start) = (Observation::default(), Instant::now());
        for (second, lease, holder) in [
            (0, spec("flux", 1999), Some("flux")),
            (34, spec("flux", 1999), Some("flux")),
            (35, spec("flux", 1999), None),
            (36, spec("flux", 2999), Some("flux")),
            (71, spec("flux", 2999), None),
            (72, spec("", 3000), None),
            (73, None, None),
        ] {
            let now = start + Duration::from_secs(second);
            seen.record(lease, now);
            assert_eq!(seen.holder(now), holder, "at {second}s");
        }
    }
}
