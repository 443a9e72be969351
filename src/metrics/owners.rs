//! Holds, drift and the size of the inventory, for each owner of objects.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Labels, object_labels};

type Gauges = Family<Labels<String, 3>, Gauge>;

#[derive(Default)]
struct Series {
    held: Gauges,
    drifted: Gauges,
    inventory_bytes: Gauges,
    repairs: Family<Labels<String, 3>, Counter>,
}

static SERIES: LazyLock<Series> = LazyLock::new(Series::default);

pub(super) fn register(registry: &mut Registry) {
    let registry = registry.sub_registry_with_prefix("lockstep");
    registry.register("held_objects", "Deletes that wait for approval", SERIES.held.clone());
    registry.register(
        "drifted_objects",
        "Objects whose drift is only reported, or keeps coming back",
        SERIES.drifted.clone(),
    );
    registry.register(
        "inventory_bytes",
        "What the inventory takes in the status",
        SERIES.inventory_bytes.clone(),
    );
    registry.register(
        "drift_repairs",
        "Objects that were restored after a change in the cluster",
        SERIES.repairs.clone(),
    );
}

/// A series appears with its first value other than zero, and goes when this is dropped.
pub struct OwnerSeries(Labels<String, 3>);

impl OwnerSeries {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self(object_labels(kind, namespace, name))
    }

    pub fn set_held(&self, count: usize) {
        self.set(&SERIES.held, count);
    }

    pub fn set_drifted(&self, count: usize) {
        self.set(&SERIES.drifted, count);
    }

    /// Returns the value before.
    pub fn set_inventory_bytes(&self, bytes: usize) -> usize {
        self.set(&SERIES.inventory_bytes, bytes)
    }

    pub fn count_repairs(&self, count: usize) {
        if count > 0 {
            SERIES.repairs.get_or_create(&self.0).inc_by(count as u64);
        }
    }

    fn set(&self, gauges: &Gauges, value: usize) -> usize {
        if value == 0 && gauges.get(&self.0).is_none() {
            return 0;
        }
        gauges.get_or_create(&self.0).set(value as i64) as usize
    }
}

impl Drop for OwnerSeries {
    fn drop(&mut self) {
        for gauges in [&SERIES.held, &SERIES.drifted, &SERIES.inventory_bytes] {
            gauges.remove(&self.0);
        }
        SERIES.repairs.remove(&self.0);
    }
}
