//! Gauges of what a controller last found. They fall to zero when it stops leading, so that a
//! standby raises no alarm about the past.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::register;
use crate::framework::Context;

/// One gauge for each value of one label.
#[derive(Clone)]
pub(crate) struct LeaderGauges {
    gauges: Arc<[(&'static str, Gauge)]>,
    will_be_cleared: Arc<AtomicBool>,
}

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
        Self::of(values.iter().map(gauge).collect())
    }

    /// A gauge without labels, which counts the value `""`.
    pub fn single(registry: &mut Registry, name: &str, help: &str) -> Self {
        Self::of([("", register(registry, name, help, Gauge::default()))].into())
    }

    fn of(gauges: Arc<[(&'static str, Gauge)]>) -> Self {
        Self {
            gauges,
            will_be_cleared: Arc::default(),
        }
    }

    /// Sets each gauge to how often its value is among `found`.
    pub fn count(&self, cx: &Context, found: impl IntoIterator<Item = &'static str>) {
        self.set(&found.into_iter().collect::<Vec<_>>());
        if !self.will_be_cleared.swap(true, Relaxed) {
            let (gauges, term_over) = (self.clone(), cx.term_over());
            tokio::spawn(async move {
                term_over.await;
                gauges.will_be_cleared.store(false, Relaxed);
                gauges.set(&[]);
            });
        }
    }

    fn set(&self, found: &[&'static str]) {
        for (value, gauge) in self.gauges.iter() {
            let count = found.iter().filter(|one| *one == value).count();
            gauge.set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}
