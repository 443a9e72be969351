//! The Prometheus series, under the names that Flux's dashboards query.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets_range};
use prometheus_client::registry::Registry;

type Labels<T, const N: usize> = [(&'static str, T); N];

struct Metrics {
    registry: Registry,
    pass_durations: Family<Labels<String, 3>, Histogram>,
    passes: Family<Labels<&'static str, 2>, Counter>,
    requests: Family<Labels<String, 2>, Counter>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut metrics = Metrics {
        registry: Registry::default(),
        pass_durations: Family::new_with_constructor(|| {
            Histogram::new(exponential_buckets_range(0.01, 1800.0, 10))
        }),
        passes: Family::default(),
        requests: Family::default(),
    };
    // The library adds `_total` to the name of a counter.
    let registry = &mut metrics.registry;
    registry.register("gotk_reconcile_duration_seconds", "Length of a pass", metrics.pass_durations.clone());
    registry.register("controller_runtime_reconcile", "Passes by result", metrics.passes.clone());
    registry.register("rest_client_requests", "API requests other than watches", metrics.requests.clone());
    metrics
});

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn encode() -> Result<String, std::fmt::Error> {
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
    METRICS.pass_durations.remove(&object_labels(kind, namespace, name));
}

pub fn count_pass(controller: &'static str, result: &'static str) {
    METRICS.passes.get_or_create(&[("controller", controller), ("result", result)]).inc();
}

/// `code` is absent when no answer came.
pub fn count_request(method: &str, code: Option<u16>) {
    let code = code.map_or_else(|| "<error>".into(), |code| code.to_string());
    METRICS.requests.get_or_create(&[("code", code), ("method", method.into())]).inc();
}
