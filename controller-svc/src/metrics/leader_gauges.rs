//! Gauges of what a controller last found.

use std::sync::Arc;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::register;

/// One gauge for each value of one label. They fall to zero when a clone is dropped, as a
/// controller's is at the end of its term, so that a standby raises no alarm about the past.
#[derive(Clone)]
pub(crate) struct LeaderGauges(Arc<[(&'static str, Gauge)]>);

impl LeaderGauges {
    pub fn by_label(
        registry: &mut Registry,
        name: &str,
        help: &str,
        label: &'static str,
        values: &[&'static str],
    ) -> Self {
        let family: Family<_, Gauge> = register(registry, name, help, Family::default());
        let gauge = |value: &&'static str| (*value, family.get_or_create_owned(&[(label, *value)]));
        Self(values.iter().map(gauge).collect())
    }

    /// A gauge without labels, which counts the value `""`.
    pub fn single(registry: &mut Registry, name: &str, help: &str) -> Self {
        Self([("", register(registry, name, help, Gauge::default()))].into())
    }

    /// Sets each gauge to how often its value is among `found`.
    pub fn count(&self, found: impl IntoIterator<Item = &'static str>) {
        let found = Vec::from_iter(found);
        for (value, gauge) in self.0.iter() {
            gauge.set(found.iter().filter(|one| *one == value).count() as i64);
        }
    }
}

impl Drop for LeaderGauges {
    fn drop(&mut self) {
        self.count([]);
    }
}
