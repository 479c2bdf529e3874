//! What came of recent tag writes, so that none is repeated too soon.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

/// A write shows in the inventory only with its next refresh.
const INVENTORY_LAG: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// By instance ID.
#[derive(Default)]
pub(super) struct Ledger(HashMap<String, Entry>);

struct Entry {
    /// How many writes in a row have failed.
    failures: u32,
    until: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    Due,
    /// Accepted by the cloud a moment ago, whatever the inventory shows.
    Written,
    BackingOff,
}

impl Ledger {
    pub fn standing(&self, id: &str) -> Standing {
        match self.0.get(id).filter(|entry| Instant::now() < entry.until) {
            None => Standing::Due,
            Some(Entry { failures: 0, .. }) => Standing::Written,
            Some(_) => Standing::BackingOff,
        }
    }

    pub fn succeeded(&mut self, id: &str) {
        let (failures, until) = (0, Instant::now() + INVENTORY_LAG);
        self.0.insert(id.to_owned(), Entry { failures, until });
    }

    /// Returns how many writes in a row have now failed.
    pub fn failed(&mut self, id: &str) -> u32 {
        let before = self.0.get(id).map_or(0, |entry| entry.failures);
        let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(before));
        let (failures, until) = (before + 1, Instant::now() + delay.min(LONGEST_RETRY));
        self.0.insert(id.to_owned(), Entry { failures, until });
        failures
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|id, _| keep(id));
    }

    /// How long until some instance is due again.
    pub fn next_due(&self) -> Option<Duration> {
        let soonest = self.0.values().map(|entry| entry.until).min()?;
        Some(soonest.saturating_duration_since(Instant::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_and_a_success_is_trusted_only_for_a_while() {
        let mut ledger = Ledger::default();
        for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
            assert_eq!(ledger.standing("m1"), Standing::Due);
            ledger.failed("m1");
            assert_eq!(ledger.standing("m1"), Standing::BackingOff);
            assert_eq!(ledger.next_due(), Some(Duration::from_secs(seconds)));
            tokio::time::advance(Duration::from_secs(seconds)).await;
        }
        ledger.succeeded("m1");
        assert_eq!(ledger.standing("m1"), Standing::Written);
        tokio::time::advance(INVENTORY_LAG).await;
        assert_eq!(ledger.standing("m1"), Standing::Due);
        assert_eq!(ledger.failed("m1"), 1);
    }
}
