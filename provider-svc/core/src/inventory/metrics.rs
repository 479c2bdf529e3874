//! InventoryMetrics of how reads are answered, and of the inventory's size and age.

use std::fmt;

use crate::error::Code;
use bulkhead_service_kit::metrics::seconds_histogram;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{Inventory, misses::ReadReply};

type Label = (&'static str, &'static str);

#[derive(Clone, Copy)]
pub(super) enum AnswerSource {
    Cache,
    Cloud,
}

pub(super) struct InventoryMetrics {
    reads: Family<[Label; 1], Counter>,
    listings: Family<[Label; 1], Counter>,
    answer_age: Histogram,
    pub batch_size: Histogram,
    pub miss_wait: Histogram,
}

impl InventoryMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            reads: Family::default(),
            listings: Family::default(),
            answer_age: seconds_histogram(),
            batch_size: Histogram::new(exponential_buckets(1.0, 2.0, 9)),
            miss_wait: seconds_histogram(),
        };
        registry.register(
            "inventory_reads",
            "Reads of one instance, by how they were answered",
            metrics.reads.clone(),
        );
        registry.register(
            "inventory_listings",
            "Listings of the cluster's instances",
            metrics.listings.clone(),
        );
        registry.register(
            "inventory_answer_age_seconds",
            "How old the instances in answers were",
            metrics.answer_age.clone(),
        );
        registry.register(
            "inventory_batch_size",
            "Values in one lookup",
            metrics.batch_size.clone(),
        );
        registry.register(
            "inventory_miss_wait_seconds",
            "How long calls with a miss waited for the cloud",
            metrics.miss_wait.clone(),
        );
        metrics
    }

    pub fn answered(&self, source: AnswerSource, reply: &ReadReply) {
        let result = match (reply, source) {
            (Ok(answer), _) if answer.stale => "stale",
            (Err(status), _) if status.code() != Code::NotFound => "unknown",
            (_, AnswerSource::Cache) => "hit",
            (_, AnswerSource::Cloud) => "miss",
        };
        self.reads.get_or_create(&[("result", result)]).inc();
        if let Ok(answer) = reply {
            (self.answer_age).observe(answer.read_at.elapsed().as_secs_f64());
        }
    }

    pub fn listed(&self, complete: bool) {
        let result = if complete { "ok" } else { "failed" };
        self.listings.get_or_create(&[("result", result)]).inc();
    }
}

pub(super) struct InventoryGauges(pub Inventory);

impl fmt::Debug for InventoryGauges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("inventory gauges")
    }
}

impl Collector for InventoryGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let status = self.0.status();
        let waiting = self.0.0.state.lock().misses.waiters();
        let count = |count: usize| Some(count as f64);
        let gauges = [
            (
                "inventory_instances",
                "Instances held.",
                count(status.instances),
            ),
            (
                "inventory_watchers",
                "Open watches.",
                count(status.watchers),
            ),
            (
                "inventory_waiting_reads",
                "Reads that wait for a lookup.",
                count(waiting),
            ),
            (
                "inventory_age_seconds",
                "Time since the latest complete listing began.",
                status.listing_age.map(|age| age.as_secs_f64()),
            ),
        ];
        for (name, help, value) in gauges {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            if let Some(value) = value {
                gauge.encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}
