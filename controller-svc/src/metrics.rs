//! The metrics that every controller shares.

mod leader_gauges;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use bulkhead_service_kit::metrics::seconds_histogram;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

pub(crate) use self::leader_gauges::LeaderGauges;
use crate::{
    connection::Connection,
    node::{Class, store::Nodes},
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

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
        Self {
            leader: register!("leader", "1 while this process runs the controllers"),
            events_dropped: register!("events_dropped", "Events that could not be made"),
            undecodable_nodes: register!("undecodable_nodes", "Node versions that were skipped"),
            connection_up: register!("connection_up", "1 while the peer can be used"),
            watch_restarts: register!("node_watch_restarts", "Rebuilds of the Node watch"),
            queue_depth: register!("queue_depth", "Jobs that wait for a worker"),
            reconciles: register!("reconciles", "Jobs that a controller has run"),
            writes: register!("writes", "Writes sent to the API server or the provider"),
            reconcile_duration: register(
                registry,
                "reconcile_duration_seconds",
                "How long jobs take",
                durations,
            ),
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

/// Counts the Nodes when it is scraped, on a standby as on the leader.
pub(crate) struct NodeCensus {
    pub nodes: Arc<Nodes>,
    pub provider: Arc<Connection>,
    pub leader: Gauge,
}

impl Collector for NodeCensus {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let classes = ["foreign", "joining", "unclaimed", "ours", "unknown"];
        let mut counts = BTreeMap::from(classes.map(|class| (class, 0_i64)));
        let mut oldest = BTreeMap::<_, f64>::new();
        let (provider_is_up, leading) = (self.provider.is_up(), self.leader.get() == 1);
        self.nodes.for_each(|node, blocker| {
            *counts.entry(node.class.label()).or_default() += 1;
            if node.is_uninitialized() {
                let reason = match &node.class {
                    Class::Foreign(why) => why.label(),
                    _ if !provider_is_up => "ProviderUnreachable",
                    _ if !leading => "Standby",
                    _ => blocker.unwrap_or("Pending"),
                };
                let age = oldest.entry((node.class.label(), reason)).or_default();
                *age = age.max(node.age().as_secs_f64());
            }
        });

        let mut family = encoder.encode_descriptor("nodes", "Nodes.", None, MetricType::Gauge)?;
        for (class, count) in counts {
            let labels = [("class", class)];
            family.encode_family(&labels)?.encode_gauge(&count)?;
        }
        let name = "oldest_tainted_node_age_seconds";
        let help = "The age of the oldest Node that is still uninitialised.";
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for ((class, reason), age) in oldest {
            let labels = [("class", class), ("reason", reason)];
            family.encode_family(&labels)?.encode_gauge(&age)?;
        }
        Ok(())
    }
}

impl fmt::Debug for NodeCensus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("NodeCensus")
    }
}
