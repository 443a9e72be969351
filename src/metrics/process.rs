//! What the process uses and holds: CPU, memory, requests, watches and Leases.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Labels;

/// The unit of times in `/proc`, on every architecture that Kubernetes runs on.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct WatchState {
    pub objects: usize,
    pub is_up: bool,
}

/// Gives `None` once its watch has ended.
type WatchProbe = Box<dyn Fn() -> Option<WatchState> + Send>;

struct Series {
    cpu: Counter<f64, AtomicU64>,
    resident: Gauge,
    leading: Family<Labels<String, 1>, Gauge>,
    request_time: Family<Labels<String, 1>, Histogram>,
    watches: Family<Labels<String, 2>, Gauge>,
    cached: Family<Labels<String, 1>, Gauge>,
    probes: Mutex<Vec<(String, WatchProbe)>>,
}

static SERIES: LazyLock<Series> = LazyLock::new(|| {
    let (cpu, resident, leading, watches, cached, probes) = Default::default();
    let request_time =
        Family::<_, Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9)));
    Series { cpu, resident, leading, request_time, watches, cached, probes }
});

pub(super) fn register(registry: &mut Registry) {
    let all = &*SERIES;
    if cfg!(target_os = "linux") {
        registry.register("process_cpu_seconds", "User and system CPU time", all.cpu.clone());
        registry.register("process_resident_memory_bytes", "Resident memory", all.resident.clone());
    }
    registry.register("leader_election_master_status", "Whether a Lease is ours", all.leading.clone());
    registry.register(
        "lockstep_request_duration_seconds",
        "Length of an API request",
        all.request_time.clone(),
    );
    registry.register("lockstep_watches", "Watches by kind and state", all.watches.clone());
    registry.register("lockstep_cached_objects", "Objects in the watch cache", all.cached.clone());
}

pub(super) fn sample() {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    if let Some(seconds) = cpu_seconds(&read("/proc/self/stat")) {
        SERIES.cpu.inner().store(seconds.to_bits(), Ordering::Relaxed);
    }
    SERIES.resident.set(resident_bytes(&read("/proc/self/status")).unwrap_or(0));
    let mut by_kind = HashMap::<String, [usize; 3]>::new();
    for (kind, probe) in SERIES.probes.lock().iter() {
        let Some(WatchState { objects, is_up }) = probe() else { continue };
        let [cached, up, down] = by_kind.entry(kind.clone()).or_default();
        *cached += objects;
        *(if is_up { up } else { down }) += 1;
    }
    SERIES.watches.clear();
    SERIES.cached.clear();
    for (kind, [cached, up, down]) in by_kind {
        for (state, count) in [("up", up), ("down", down)] {
            SERIES
                .watches
                .get_or_create(&[("kind", kind.clone()), ("state", state.into())])
                .set(count as i64);
        }
        SERIES.cached.get_or_create(&[("kind", kind)]).set(cached as i64);
    }
}

/// Fields 14 and 15. The second is the program's name, in brackets, and may hold anything.
fn cpu_seconds(stat: &str) -> Option<f64> {
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(ticks.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}

fn resident_bytes(status: &str) -> Option<i64> {
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<i64>().ok()? * 1024)
}

pub fn set_leading(lease: &str, leads: bool) {
    SERIES.leading.get_or_create(&[("name", lease.into())]).set(leads.into());
}

pub(super) fn observe_request(method: &str, duration: Duration) {
    SERIES.request_time.get_or_create(&[("method", method.into())]).observe(duration.as_secs_f64());
}

/// The probe is asked at each scrape.
pub fn track_watch(kind: &str, probe: impl Fn() -> Option<WatchState> + Send + 'static) {
    let mut probes = SERIES.probes.lock();
    // Sweeping only before the list grows keeps the cost of each call constant.
    if probes.len() == probes.capacity() {
        probes.retain(|(_, probe)| probe().is_some());
    }
    probes.push((kind.into(), Box::new(probe)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_formats_of_proc() {
        assert_eq!(cpu_seconds("7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 120 30 9 9 20 0"), Some(1.5));
        assert_eq!(resident_bytes("VmHWM:\t 9 kB\nVmRSS:\t    2 kB\n"), Some(2048));
    }
}
