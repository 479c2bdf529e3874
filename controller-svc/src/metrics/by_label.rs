//! A controller's own metrics of one label, whose series all exist from the start.

use std::sync::Arc;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Labels, register};

/// A label's name, and its values.
type Label<'a> = (&'static str, &'a [&'static str]);

#[derive(Clone)]
pub(crate) struct Counters(&'static str, Family<Labels<1>, Counter>);

/// What a controller last found. They fall to zero when a clone is dropped, as a controller's is
/// at the end of its term, so that a standby raises no alarm about the past.
#[derive(Clone)]
pub(crate) struct LeaderGauges(Arc<[(&'static str, Gauge)]>);

impl Counters {
    pub fn new(registry: &mut Registry, name: &str, help: &str, (label, values): Label) -> Self {
        let family: Family<_, Counter> = register(registry, name, help, Family::default());
        for value in values {
            family.get_or_create_owned(&[(label, *value)]);
        }
        Self(label, family)
    }

    pub fn inc(&self, value: &'static str) {
        self.1.get_or_create(&[(self.0, value)]).inc();
    }
}

impl LeaderGauges {
    pub fn new(registry: &mut Registry, name: &str, help: &str, (label, values): Label) -> Self {
        let family: Family<_, Gauge> = register(registry, name, help, Family::default());
        let gauge = |value: &&'static str| (*value, family.get_or_create_owned(&[(label, *value)]));
        Self(values.iter().map(gauge).collect())
    }

    /// A gauge without labels.
    pub fn single(registry: &mut Registry, name: &str, help: &str) -> Self {
        Self([("", register(registry, name, help, Gauge::default()))].into())
    }

    /// Sets each gauge to the count for its value.
    pub fn set(&self, count: impl Fn(&str) -> usize) {
        for (value, gauge) in self.0.iter() {
            gauge.set(count(value) as i64);
        }
    }

    /// Sets each gauge to how often its value is among `found`.
    pub fn count(&self, found: impl IntoIterator<Item = &'static str>) {
        let found = Vec::from_iter(found);
        self.set(|value| found.iter().filter(|one| **one == value).count());
    }
}

impl Drop for LeaderGauges {
    fn drop(&mut self) {
        self.set(|_| 0);
    }
}
