//! The series of the token cache, under Flux's names.

use std::collections::HashSet;
use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Labels, object_labels};

#[derive(Default)]
struct Series {
    events: Family<Labels<String, 5>, Counter>,
    requests: Family<Labels<&'static str, 1>, Counter>,
    items: Gauge,
    evictions: Counter,
    operations: Mutex<HashSet<&'static str>>,
}

static SERIES: LazyLock<Series> = LazyLock::new(Series::default);

tokio::task_local! {
    static SUBJECT: Labels<String, 3>;
}

pub(super) fn register(registry: &mut Registry) {
    let registry = registry.sub_registry_with_prefix("gotk_token");
    registry.register("cache_events", "Hits and misses, by the object that asked", SERIES.events.clone());
    registry.register("cache_requests", "Look-ups by whether they gave a token", SERIES.requests.clone());
    registry.register("cached_items", "Tokens in the cache", SERIES.items.clone());
    registry.register("cache_evictions", "Tokens dropped from a full cache", SERIES.evictions.clone());
}

/// Tokens that `work` asks for are counted for this object.
pub fn on_behalf_of<F: Future>(
    kind: &str,
    namespace: &str,
    name: &str,
    work: F,
) -> impl Future<Output = F::Output> + use<F> {
    SUBJECT.scope(object_labels(kind, namespace, name), work)
}

fn event_labels(object: Labels<String, 3>, operation: &str, is_hit: bool) -> Labels<String, 5> {
    let ([kind, name, namespace], event) = (object, if is_hit { "cache_hit" } else { "cache_miss" });
    [("event_type", event.into()), kind, name, namespace, ("operation", operation.into())]
}

pub fn count_token_request(operation: &'static str, is_hit: bool, has_token: bool) {
    SERIES.requests.get_or_create(&[("status", if has_token { "success" } else { "failure" })]).inc();
    if let Ok(object) = SUBJECT.try_with(Clone::clone) {
        SERIES.operations.lock().insert(operation);
        SERIES.events.get_or_create(&event_labels(object, operation, is_hit)).inc();
    }
}

pub fn count_cached_tokens(before: usize, after: usize, evicted: bool) {
    SERIES.items.inc_by(after as i64 - before as i64);
    SERIES.evictions.inc_by(evicted.into());
}

pub(super) fn forget(object: &Labels<String, 3>) {
    for operation in SERIES.operations.lock().iter() {
        for is_hit in [false, true] {
            SERIES.events.remove(&event_labels(object.clone(), operation, is_hit));
        }
    }
}
