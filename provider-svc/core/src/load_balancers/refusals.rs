//! The instances that a pool has refused lately, so that they spoil no other instance's request.

use std::{collections::HashMap, time::Duration};

use bulkhead_service_kit::backoff::Backoff;
use parking_lot::Mutex;
use tokio::time::Instant;

const RETRIES: Backoff = Backoff {
    first: Duration::from_secs(15),
    longest: Duration::from_secs(600),
};

#[derive(Clone)]
pub(super) struct Refused {
    pub until: Instant,
    pub why: String,
    times: u32,
}

impl Refused {
    fn is_recent(&self) -> bool {
        Instant::now() < self.until + RETRIES.longest
    }
}

/// By pool, then by instance.
#[derive(Default)]
pub(super) struct Refusals(Mutex<HashMap<String, HashMap<String, Refused>>>);

impl Refusals {
    pub fn note(&self, pool: &str, id: &str, why: String) {
        let (mut pools, now) = (self.0.lock(), Instant::now());
        pools.retain(|_, refused| {
            refused.retain(|_, one| one.is_recent());
            !refused.is_empty()
        });
        let refused = pools.entry(pool.to_owned()).or_default();
        let times = refused.get(id).map_or(1, |one| one.times.saturating_add(1));
        let until = now + RETRIES.after(times);
        refused.insert(id.to_owned(), Refused { until, why, times });
    }

    /// It may have run out lately.
    pub fn latest(&self, pool: &str, id: &str) -> Option<Refused> {
        let refused = self.0.lock().get(pool)?.get(id).cloned();
        refused.filter(Refused::is_recent)
    }

    pub fn stands(&self, pool: &str, id: &str) -> bool {
        (self.latest(pool, id)).is_some_and(|refused| Instant::now() < refused.until)
    }
}
