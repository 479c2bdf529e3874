//! What came of recent tag writes, so that none is repeated too soon.

use std::{collections::HashMap, time::Duration};

use bulkhead_service_kit::backoff::Backoff;
use tokio::time::Instant;

/// A write shows in the inventory only with its next refresh.
const INVENTORY_LAG: Duration = Duration::from_secs(60);
const RETRIES: Backoff = Backoff {
    first: Duration::from_secs(2),
    longest: Duration::from_secs(300),
};

/// By instance ID.
#[derive(Default)]
pub(super) struct History(HashMap<String, Attempts>);

struct Attempts {
    /// How many writes in a row have failed.
    failures: u32,
    until: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TagWrite {
    /// None that is recent enough to hold up the next.
    None,
    /// Accepted by the cloud a moment ago, whatever the inventory shows.
    Accepted,
    Failed,
}

impl History {
    pub fn last_write(&self, id: &str) -> TagWrite {
        match self.0.get(id).filter(|entry| Instant::now() < entry.until) {
            None => TagWrite::None,
            Some(Attempts { failures: 0, .. }) => TagWrite::Accepted,
            Some(_) => TagWrite::Failed,
        }
    }

    pub fn succeeded(&mut self, id: &str) {
        let (failures, until) = (0, Instant::now() + INVENTORY_LAG);
        self.0.insert(id.to_owned(), Attempts { failures, until });
    }

    /// Returns how many writes in a row have now failed.
    pub fn failed(&mut self, id: &str) -> u32 {
        let before = self.0.get(id).map_or(0, |entry| entry.failures);
        let (failures, until) = (before + 1, Instant::now() + RETRIES.after(before + 1));
        self.0.insert(id.to_owned(), Attempts { failures, until });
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
        let mut history = History::default();
        for seconds in [2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
            assert_eq!(history.last_write("m1"), TagWrite::None);
            history.failed("m1");
            assert_eq!(history.last_write("m1"), TagWrite::Failed);
            assert!((seconds / 2..=seconds).contains(&history.next_due().unwrap().as_secs()));
            tokio::time::advance(Duration::from_secs(seconds)).await;
        }
        history.succeeded("m1");
        assert_eq!(history.last_write("m1"), TagWrite::Accepted);
        tokio::time::advance(INVENTORY_LAG).await;
        assert_eq!(history.last_write("m1"), TagWrite::None);
        assert_eq!(history.failed("m1"), 1);
    }
}
