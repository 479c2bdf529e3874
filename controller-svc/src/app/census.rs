//! The gauges of Nodes.

use std::{collections::BTreeMap, fmt, sync::Arc};

use bulkhead_decisions::model::{Class, ForeignFault, Node};
use k8s_openapi::jiff::Timestamp;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, gauge::Gauge},
};

use crate::{cluster::Nodes, connection::Connection, metrics::Blockers};

/// Counts the Nodes when it is scraped, on a standby as on the leader.
pub(super) struct NodeCensus {
    pub nodes: Arc<Nodes>,
    pub blockers: Blockers,
    pub provider: Arc<Connection>,
    pub leader: Gauge,
}

impl Collector for NodeCensus {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let classes = ["foreign", "joining", "unclaimed", "ours", "unknown"];
        let mut counts = BTreeMap::from(classes.map(|class| (class, 0_i64)));
        let mut oldest = BTreeMap::<_, f64>::new();
        let (provider_is_up, leading) = (self.provider.is_up(), self.leader.get() == 1);
        let nodes = self.nodes.all();
        for node in &nodes {
            *counts.entry(node.class.label()).or_default() += 1;
            if node.is_uninitialized() {
                let reason = match &node.class {
                    Class::Foreign(why) => why.label(),
                    _ if !provider_is_up => "ProviderUnreachable",
                    _ if !leading => "Standby",
                    _ => self.blockers.lock().get(&node.uid).unwrap_or(&"Pending"),
                };
                let age = oldest.entry((node.class.label(), reason)).or_default();
                *age = age.max(node.age(Timestamp::now()).as_secs_f64());
            }
        }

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
        self.encode_faults(&nodes, &mut encoder)
    }
}

impl NodeCensus {
    fn encode_faults(&self, nodes: &[Arc<Node>], encoder: &mut DescriptorEncoder) -> fmt::Result {
        let cloud = self.nodes.cloud.get();
        let nodes = nodes.iter().map(Arc::as_ref);
        let of_nodes = (nodes.clone()).filter_map(|node| node.foreign_fault(cloud.as_ref()?));
        let of_cluster = cloud.as_ref().and_then(|cloud| cloud.owns_no_node(nodes));
        for (name, help, reasons, faults) in [
            (
                "unusable_provider_ids",
                "Tainted Nodes whose providerID is meant for this cloud, but cannot be used.",
                &ForeignFault::NODE_REASONS[..],
                Vec::from_iter(of_nodes),
            ),
            (
                "all_nodes_foreign",
                "1 while the cluster has Nodes, and none is Bulkhead's.",
                &ForeignFault::CLUSTER_REASONS[..],
                Vec::from_iter(of_cluster),
            ),
        ] {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for reason in reasons {
                let count = faults.iter().filter(|it| it.reason == *reason).count() as i64;
                let labels = [("reason", *reason)];
                family.encode_family(&labels)?.encode_gauge(&count)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for NodeCensus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("NodeCensus")
    }
}
