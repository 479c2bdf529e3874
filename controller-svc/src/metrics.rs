//! The metrics that every controller shares.

mod by_label;

use std::{collections::HashMap, sync::Arc, time::Duration};

use bulkhead_service_kit::metrics::seconds_histogram;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

pub(crate) use self::by_label::{Counters, LeaderGauges};

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// What keeps each Node tainted, by UID: the `reason` of the gauge of the oldest.
pub(crate) type Blockers = Arc<Mutex<HashMap<String, &'static str>>>;

pub(crate) struct Metrics {
    pub leader: Gauge,
    pub events_dropped: Counter,
    pub undecodable_nodes: Counter,
    connection_up: Family<Labels<1>, Gauge>,
    watch_restarts: Family<Labels<1>, Counter>,
    queue_depth: Family<Labels<1>, Gauge>,
    reconciles: Family<Labels<2>, Counter>,
    reconcile_duration: Family<Labels<1>, Histogram, fn() -> Histogram>,
    writes: Family<Labels<3>, Counter>,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        macro_rules! register {
            ($name:literal, $help:literal) => {
                register(registry, $name, $help, Default::default())
            };
        }
        let durations: Family<_, _, fn() -> Histogram> =
            Family::new_with_constructor(seconds_histogram);
        let help = "How long jobs take";
        Self {
            leader: register!("leader", "1 while this process runs the controllers"),
            events_dropped: register!("events_dropped", "Events that could not be made"),
            undecodable_nodes: register!(
                "undecodable_nodes",
                "Versions of Nodes that could not be read"
            ),
            connection_up: register!("connection_up", "1 while the peer can be used"),
            watch_restarts: register!("node_watch_restarts", "Rebuilds of the Node watch"),
            queue_depth: register!("queue_depth", "Jobs that wait for a worker"),
            reconciles: register!("reconciles", "Jobs that a controller has run"),
            writes: register!("writes", "Writes sent to the API server or the provider"),
            reconcile_duration: register(registry, "reconcile_duration_seconds", help, durations),
        }
    }

    pub fn connection_up(&self, peer: &'static str) -> Gauge {
        self.connection_up.get_or_create_owned(&[("peer", peer)])
    }

    pub fn watch_restarted(&self, reason: &'static str) {
        let labels = [("reason", reason)];
        self.watch_restarts.get_or_create(&labels).inc();
    }

    /// Starts the controller's series at zero, and returns the gauge of its queue.
    pub fn add_controller(&self, controller: &'static str) -> Gauge {
        let controller = ("controller", controller);
        for result in ["success", "error"] {
            let labels = [controller, ("result", result)];
            self.reconciles.get_or_create_owned(&labels);
        }
        self.queue_depth.get_or_create_owned(&[controller])
    }

    pub fn reconciled(&self, controller: &'static str, result: &'static str, took: Duration) {
        let controller = ("controller", controller);
        let labels = [controller, ("result", result)];
        self.reconciles.get_or_create(&labels).inc();
        let duration = self.reconcile_duration.get_or_create(&[controller]);
        duration.observe(took.as_secs_f64());
    }

    pub fn wrote(&self, controller: &'static str, kind: &'static str, result: &'static str) {
        let labels = [
            ("controller", controller),
            ("kind", kind),
            ("result", result),
        ];
        self.writes.get_or_create(&labels).inc();
    }
}

/// Registers a metric and hands it back.
pub(crate) fn register<M>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M
where
    M: prometheus_client::registry::Metric + Clone,
{
    registry.register(name, help, metric.clone());
    metric
}
