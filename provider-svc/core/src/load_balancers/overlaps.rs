//! The pools that are moving to wholly different Nodes. Their old backends stay for a while, since
//! the new ones carry nothing until they have passed their health checks.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A time and not a reading, since upstream's IAM policy cannot read a CLB's health.
pub(super) const OVERLAP: Duration = Duration::from_secs(5 * 60);

/// When each pool's overlap ends.
#[derive(Default)]
pub(super) struct Overlaps(Mutex<HashMap<String, Instant>>);

impl Overlaps {
    pub fn begin(&self, pool: &str) {
        let (mut pools, now) = (self.0.lock(), Instant::now());
        pools.retain(|_, end| now < *end);
        pools.insert(pool.to_owned(), now + OVERLAP);
    }

    /// `None` if the pool has no overlap any longer.
    pub fn end_of(&self, pool: &str) -> Option<Instant> {
        let end = self.0.lock().get(pool).copied();
        end.filter(|end| Instant::now() < *end)
    }
}
