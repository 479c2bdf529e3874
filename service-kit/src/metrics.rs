//! The registry and the buckets that both services use.

use std::sync::LazyLock;

use prometheus_client::{
    metrics::{counter::Counter, histogram::Histogram, info::Info},
    registry::Registry,
};

pub(crate) static DROPPED_LOG_LINES: LazyLock<Counter> = LazyLock::new(Counter::default);

/// A registry whose metrics start `bulkhead_`, holding those that both services have.
pub fn registry() -> Registry {
    let mut registry = Registry::with_prefix("bulkhead");
    let build = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
    registry.register("build", "The running release", build);
    registry.register(
        "log_lines_dropped",
        "Log lines lost because standard error was not read",
        DROPPED_LOG_LINES.clone(),
    );
    registry
}

/// A histogram for waits, from a cache hit to a slow join.
pub fn seconds_histogram() -> Histogram {
    Histogram::new([
        0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
    ])
}
