//! Metrics of requests to the cloud, and of what is left of the budget.

use std::{fmt, sync::Weak, time::Duration};

use bulkhead_proto::v1::{BudgetStatus, PoolStatus};
use bulkhead_service_kit::metrics::seconds_histogram;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::{MetricType, counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::Budget;
use crate::error::CloudError;

type MetricLabel = (&'static str, String);
type SecondsByAction = Family<[MetricLabel; 1], Histogram, fn() -> Histogram>;

pub(super) struct BudgetMetrics {
    requests: Family<[MetricLabel; 2], Counter>,
    durations: SecondsByAction,
    waits: SecondsByAction,
}

impl BudgetMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(seconds_histogram),
            waits: Family::new_with_constructor(seconds_histogram),
        };
        registry.register(
            "cloud_requests",
            "Requests sent to the cloud, retries and pages included",
            metrics.requests.clone(),
        );
        registry.register(
            "cloud_request_duration_seconds",
            "How long the cloud took to answer",
            metrics.durations.clone(),
        );
        registry.register(
            "budget_wait_seconds",
            "How long requests waited for a token",
            metrics.waits.clone(),
        );
        metrics
    }

    pub fn waited(&self, action: &str, wait: Duration) {
        let labels = [("action", action.to_owned())];
        self.waits
            .get_or_create(&labels)
            .observe(wait.as_secs_f64());
    }

    pub fn sent(&self, action: &str, error: Option<&CloudError>, took: Duration) {
        let action = ("action", action.to_owned());
        let result = error.map_or("ok", |error| error.kind.label());
        let labels = [action.clone(), ("result", result.to_owned())];
        self.requests.get_or_create(&labels).inc();
        (self.durations.get_or_create(&[action])).observe(took.as_secs_f64());
    }
}

/// Reads the buckets at scrape time, since they fill without anything running.
#[derive(Debug)]
pub(super) struct BudgetGauges(pub Weak<Budget>);

type ReadGauge = fn(&BudgetStatus) -> f64;

const GAUGES: [(&str, &str, ReadGauge); 6] = [
    ("budget_tokens", "Tokens left.", |budget| budget.tokens),
    ("budget_rate", "Tokens a second now.", |budget| budget.rate),
    (
        "budget_configured_rate",
        "Tokens a second when not throttled.",
        |budget| budget.configured_rate,
    ),
    (
        "budget_waiting",
        "Requests that wait for a token.",
        |budget| budget.waiting.into(),
    ),
    (
        "budget_breaker_open",
        "1 while only probes are sent.",
        |budget| budget.breaker_open.into(),
    ),
    (
        "budget_throttled",
        "1 until a minute after the cloud last throttled a request.",
        |budget| budget.throttled.into(),
    ),
];

impl Collector for BudgetGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let budgets = self.0.upgrade().map(|budget| budget.status());
        for (name, help, read) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for budget in budgets.iter().flatten() {
                let labels = [("action", budget.action.as_str())];
                family.encode_family(&labels)?.encode_gauge(&read(budget))?;
            }
        }
        let pool = self.0.upgrade().and_then(|budget| budget.pool_status());
        if let Some((pool, budgets)) = pool.zip(budgets) {
            encode_pool(&mut encoder, &pool, &budgets)?;
        }
        let help = "1 while this replica serves the leader, and uses what the others lend.";
        let borrowing = self.0.upgrade().is_some_and(|budget| budget.is_borrowing());
        (encoder.encode_descriptor("budget_borrowing", help, None, MetricType::Gauge)?)
            .encode_gauge(&i64::from(borrowing))
    }
}

fn encode_pool(
    encoder: &mut DescriptorEncoder,
    pool: &PoolStatus,
    budgets: &[BudgetStatus],
) -> fmt::Result {
    let total = pool.total_read_share.max(pool.total_write_share);
    let gauges: [(&str, &str, f64); 3] = [
        (
            "budget_pool_up",
            "1 while the pool's store answers.",
            pool.answering.into(),
        ),
        (
            "budget_pool_clusters",
            "Clusters that share the pool.",
            pool.clusters.into(),
        ),
        (
            "budget_pool_total_share",
            "The part of the account that the pool and its clusters' own shares add up to.",
            total,
        ),
    ];
    for (name, help, value) in gauges {
        (encoder.encode_descriptor(name, help, None, MetricType::Gauge)?).encode_gauge(&value)?;
    }
    let help = "Tokens a second that the pool has now, for all its clusters.";
    let mut rates = encoder.encode_descriptor("budget_pool_rate", help, None, MetricType::Gauge)?;
    for budget in budgets {
        let labels = [("action", budget.action.as_str())];
        (rates.encode_family(&labels)?).encode_gauge(&budget.pool_rate)?;
    }
    let (name, help) = ("budget_pool_borrowed", "Tokens had from the pool.");
    let mut totals = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
    for budget in budgets {
        let labels = [("action", budget.action.as_str())];
        let mut total = totals.encode_family(&labels)?;
        total.encode_counter::<NoLabelSet, _, f64>(&budget.borrowed, None)?;
    }
    Ok(())
}
