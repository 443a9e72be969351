//! The Prometheus series, under the names that the dashboards of Flux and Config Sync query.

mod owners;
mod passes;
mod process;
mod tokens;

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets_range};
use prometheus_client::registry::Registry;

pub use owners::OwnerSeries;
pub use passes::{PassResult, Passes, Running};
pub use process::{WatchState, set_leading, track_watch};
pub use tokens::{count_cached_tokens, count_token_request, on_behalf_of};

type Labels<T, const N: usize> = [(&'static str, T); N];

/// In the order of [`GroupCounts`].
const GROUP_SERIES: [(&str, &str); 6] = [
    ("resource_count", "Members of a ResourceGroup"),
    ("ready_resource_count", "Members that are Current"),
    ("resource_ns_count", "Namespaces of the members, the empty one included"),
    ("cluster_scoped_resource_count", "Members with no namespace"),
    ("crd_count", "Members that are CRDs"),
    ("kcc_resource_count", "Members that are Config Connector's"),
];

struct Metrics {
    registry: Registry,
    pass_durations: Family<Labels<String, 3>, Histogram>,
    requests: Family<Labels<String, 2>, Counter>,
    groups: Gauge,
    group_counts: [Family<Labels<String, 1>, Gauge>; 6],
    group_errors: Family<Labels<String, 3>, Gauge>,
    group_pass_durations: Family<Labels<String, 1>, Histogram>,
    tasks: Gauge,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut metrics = Metrics {
        registry: Registry::default(),
        pass_durations: Family::new_with_constructor(|| {
            Histogram::new(exponential_buckets_range(0.01, 1800.0, 10))
        }),
        requests: Family::default(),
        groups: Gauge::default(),
        group_counts: Default::default(),
        group_errors: Family::default(),
        group_pass_durations: Family::new_with_constructor(|| {
            Histogram::new(exponential_buckets_range(0.001, 300.0, 12))
        }),
        tasks: Gauge::default(),
    };
    // The library adds `_total` to the name of a counter.
    let registry = &mut metrics.registry;
    owners::register(registry);
    registry.register("gotk_reconcile_duration_seconds", "Length of a pass", metrics.pass_durations.clone());
    passes::register(registry);
    process::register(registry);
    tokens::register(registry);
    registry.register("rest_client_requests", "API requests other than watches", metrics.requests.clone());
    registry.register("resource_group_total", "ResourceGroups that are followed", metrics.groups.clone());
    for ((name, help), series) in GROUP_SERIES.into_iter().zip(&metrics.group_counts) {
        registry.register(name, help, series.clone());
    }
    registry.register("lockstep_tasks", "Asynchronous tasks that are alive", metrics.tasks.clone());
    registry.register("pipeline_error_observed", "Whether a member has failed", metrics.group_errors.clone());
    let durations = metrics.group_pass_durations.clone();
    registry.register("rg_reconcile_duration_seconds", "Time taken to judge a ResourceGroup", durations);
    metrics
});

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn encode() -> Result<String, std::fmt::Error> {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        METRICS.tasks.set(runtime.metrics().num_alive_tasks() as i64);
    }
    // Sampling empties some series before it fills them, which another scrape must not see.
    static SCRAPE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _alone = SCRAPE.lock();
    passes::sample();
    process::sample();
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &METRICS.registry)?;
    Ok(text)
}

fn object_labels(kind: &str, namespace: &str, name: &str) -> Labels<String, 3> {
    [("kind", kind.into()), ("name", name.into()), ("namespace", namespace.into())]
}

pub fn observe_pass_duration(kind: &str, namespace: &str, name: &str, duration: Duration) {
    let labels = object_labels(kind, namespace, name);
    METRICS.pass_durations.get_or_create(&labels).observe(duration.as_secs_f64());
}

pub fn forget_object(kind: &str, namespace: &str, name: &str) {
    tokens::forget(&object_labels(kind, namespace, name));
    METRICS.pass_durations.remove(&object_labels(kind, namespace, name));
}

/// `code` is absent when no answer came.
pub fn count_request(method: &str, code: Option<u16>, duration: Duration) {
    process::observe_request(method, duration);
    let code = code.map_or_else(|| "<error>".into(), |code| code.to_string());
    METRICS.requests.get_or_create(&[("code", code), ("method", method.into())]).inc();
}

pub fn observe_group_pass(stall_reason: &str, duration: Duration) {
    let labels = [("stallreason", stall_reason.into())];
    METRICS.group_pass_durations.get_or_create(&labels).observe(duration.as_secs_f64());
}

#[derive(Default)]
pub struct GroupCounts {
    pub members: usize,
    pub ready: usize,
    pub namespaces: usize,
    pub cluster_scoped: usize,
    pub crds: usize,
    pub config_connector: usize,
    pub has_error: bool,
}

/// The series of one ResourceGroup. It counts in the total until it is dropped, which zeroes them.
pub struct GroupGauges {
    counts: [Gauge; 6],
    error: Gauge,
}

impl GroupGauges {
    pub fn new(group: String, reconciler_name: String, reconciler_type: &str) -> Self {
        let labels = [("resourcegroup", group)];
        let error_labels = [
            ("component", "readiness".into()),
            ("name", reconciler_name),
            ("reconciler", reconciler_type.into()),
        ];
        METRICS.groups.inc();
        Self {
            counts: METRICS.group_counts.each_ref().map(|series| series.get_or_create(&labels).clone()),
            error: METRICS.group_errors.get_or_create(&error_labels).clone(),
        }
    }

    pub fn set(&self, counts: &GroupCounts) {
        let GroupCounts { members, ready, namespaces, cluster_scoped, crds, config_connector, has_error } =
            *counts;
        for (gauge, count) in
            self.counts.iter().zip([members, ready, namespaces, cluster_scoped, crds, config_connector])
        {
            gauge.set(count as i64);
        }
        self.error.set(has_error.into());
    }
}

impl Drop for GroupGauges {
    fn drop(&mut self) {
        self.set(&GroupCounts::default());
        METRICS.groups.dec();
    }
}
