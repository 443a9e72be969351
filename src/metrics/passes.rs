//! The series of controller-runtime and its work queue, filled from the harness.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type ByLabels<M> = Family<Vec<(&'static str, &'static str)>, M>;
type Seconds = Gauge<f64, AtomicU64>;

/// controller-runtime's, so that a query can sum over Flux's controllers and ours.
const PASS_BUCKETS: [f64; 40] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25,
    1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0, 25.0, 30.0, 40.0,
    50.0, 60.0,
];

const RESULTS: [&str; 4] = ["success", "requeue_after", "requeue", "error"];

/// In the order of [`RESULTS`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PassResult {
    Success,
    RequeueAfter,
    Requeue,
    Error,
}

struct Families {
    results: ByLabels<Counter>,
    errors: ByLabels<Counter>,
    stalls: ByLabels<Counter>,
    panics: ByLabels<Counter>,
    time: ByLabels<Histogram>,
    workers: ByLabels<Gauge>,
    active: ByLabels<Gauge>,
    adds: ByLabels<Counter>,
    retries: ByLabels<Counter>,
    depth: ByLabels<Gauge>,
    queue_time: ByLabels<Histogram>,
    work_time: ByLabels<Histogram>,
    longest: ByLabels<Seconds>,
    unfinished: ByLabels<Seconds>,
    controllers: Mutex<Vec<Weak<Passes>>>,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    let by_decade = || ByLabels::new_with_constructor(|| Histogram::new(exponential_buckets(1e-8, 10.0, 12)));
    let [results, errors, stalls, panics, adds, retries] = Default::default();
    let ([workers, active, depth], [longest, unfinished]) = Default::default();
    Families {
        results,
        errors,
        stalls,
        panics,
        time: Family::new_with_constructor(|| Histogram::new(PASS_BUCKETS)),
        workers,
        active,
        adds,
        retries,
        depth,
        queue_time: by_decade(),
        work_time: by_decade(),
        longest,
        unfinished,
        controllers: Mutex::default(),
    }
});

pub(super) fn register(registry: &mut Registry) {
    let all = &*FAMILIES;
    let runtime = registry.sub_registry_with_prefix("controller_runtime");
    runtime.register("reconcile", "Passes by result", all.results.clone());
    runtime.register("reconcile_errors", "Passes that could not store a result", all.errors.clone());
    runtime.register("terminal_reconcile_errors", "Passes that ended Stalled", all.stalls.clone());
    runtime.register("reconcile_panics", "Passes that panicked", all.panics.clone());
    runtime.register("reconcile_time_seconds", "Length of a pass", all.time.clone());
    runtime.register("max_concurrent_reconciles", "Passes that may run at once", all.workers.clone());
    runtime.register("active_workers", "Passes that are running", all.active.clone());
    let queue = registry.sub_registry_with_prefix("workqueue");
    queue.register("adds", "Passes that became due", all.adds.clone());
    queue.register("retries", "Passes that were to be repeated after a failure", all.retries.clone());
    queue.register("depth", "Passes that wait for a worker", all.depth.clone());
    queue.register("queue_duration_seconds", "Wait for a worker", all.queue_time.clone());
    queue.register("work_duration_seconds", "Length of a pass", all.work_time.clone());
    queue.register(
        "longest_running_processor_seconds",
        "Age of the oldest running pass",
        all.longest.clone(),
    );
    queue.register("unfinished_work_seconds", "Summed age of the running passes", all.unfinished.clone());
}

pub(super) fn sample() {
    for passes in FAMILIES.controllers.lock().iter().filter_map(Weak::upgrade) {
        let ages = Vec::from_iter(passes.running.lock().iter().map(|began| began.elapsed().as_secs_f64()));
        passes.active.set(ages.len() as i64);
        passes.longest.set(ages.iter().copied().fold(0.0, f64::max));
        passes.unfinished.set(ages.iter().fold(0.0, |sum, age| sum + age));
    }
}

/// One controller's series. All exist from the start, so that a rate sees the first increase.
pub struct Passes {
    results: [Counter; 4],
    errors: Counter,
    pub stalls: Counter,
    pub panics: Counter,
    time: Histogram,
    active: Gauge,
    adds: Counter,
    retries: Counter,
    depth: Gauge,
    queue_time: Histogram,
    work_time: Histogram,
    longest: Seconds,
    unfinished: Seconds,
    running: Mutex<Vec<Instant>>,
}

impl Passes {
    pub fn new(controller: &'static str, workers: usize) -> Arc<Self> {
        let (all, own) = (&*FAMILIES, vec![("controller", controller)]);
        let with = |label| vec![("controller", controller), label];
        let queue = with(("name", controller));
        all.workers.get_or_create(&own).set(workers as i64);
        let passes = Arc::new(Self {
            results: RESULTS.map(|result| all.results.get_or_create_owned(&with(("result", result)))),
            errors: all.errors.get_or_create_owned(&own),
            stalls: all.stalls.get_or_create_owned(&own),
            panics: all.panics.get_or_create_owned(&own),
            time: all.time.get_or_create_owned(&own),
            active: all.active.get_or_create_owned(&own),
            adds: all.adds.get_or_create_owned(&queue),
            retries: all.retries.get_or_create_owned(&queue),
            depth: all.depth.get_or_create_owned(&queue),
            queue_time: all.queue_time.get_or_create_owned(&queue),
            work_time: all.work_time.get_or_create_owned(&queue),
            longest: all.longest.get_or_create_owned(&queue),
            unfinished: all.unfinished.get_or_create_owned(&queue),
            running: Mutex::default(),
        });
        all.controllers.lock().push(Arc::downgrade(&passes));
        passes
    }

    pub fn enqueue(&self) -> Queued<'_> {
        self.adds.inc();
        self.depth.inc();
        Queued { passes: self, since: Instant::now() }
    }
}

/// A pass that waits for a worker. Like [`Running`], it stops counting when dropped.
pub struct Queued<'a> {
    passes: &'a Passes,
    since: Instant,
}

impl<'a> Queued<'a> {
    pub fn start(self) -> Running<'a> {
        let (passes, since) = (self.passes, Instant::now());
        passes.queue_time.observe((since - self.since).as_secs_f64());
        passes.running.lock().push(since);
        Running { passes, since }
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.passes.depth.dec();
    }
}

pub struct Running<'a> {
    passes: &'a Passes,
    since: Instant,
}

impl Running<'_> {
    pub fn finish(self, result: PassResult) {
        let (passes, seconds) = (self.passes, self.since.elapsed().as_secs_f64());
        passes.time.observe(seconds);
        passes.work_time.observe(seconds);
        passes.results[result as usize].inc();
        passes.errors.inc_by((result == PassResult::Error).into());
        passes.retries.inc_by(matches!(result, PassResult::Error | PassResult::Requeue).into());
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut running = self.passes.running.lock();
        if let Some(index) = running.iter().position(|began| *began == self.since) {
            running.swap_remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_that_is_cut_short_leaves_the_gauges_and_counts_as_no_result() {
        let passes = Passes::new("cut", 2);
        let shows = |series: &str, value: u8| {
            crate::metrics::encode().unwrap().contains(&format!("\n{series} {value}\n"))
        };
        let (depth, active) = (
            r#"workqueue_depth{controller="cut",name="cut"}"#,
            r#"controller_runtime_active_workers{controller="cut"}"#,
        );
        let (queued, running) = (passes.enqueue(), passes.enqueue().start());
        assert!(shows(depth, 1) && shows(active, 1));
        drop((queued, running));
        passes.enqueue().start().finish(PassResult::Error);
        assert!(shows(depth, 0) && shows(active, 0));
        assert!(shows(r#"controller_runtime_reconcile_total{controller="cut",result="error"}"#, 1));
        assert!(shows(r#"controller_runtime_reconcile_total{controller="cut",result="success"}"#, 0));
    }
}
