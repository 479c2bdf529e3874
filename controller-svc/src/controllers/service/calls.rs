//! The syncs that are open. One lasts as long as its slowest Service, and the provider holds every
//! Node for it, so their number is bounded. When there is no room the newest is closed, and its
//! Services join the next: older ones run to their end, and no change waits for them.

use std::{collections::BTreeMap, time::Duration};

use bulkhead_service_kit::backoff::Backoff;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Not counting checks, of which there are two at most.
const MOST_OPEN: usize = 12;
const FEWEST_OPEN: usize = 3;
/// Over all open calls. The provider counts about 600 bytes for each, of 24 MiB for one client.
const MOST_NODES_HELD: usize = 12_000;
/// Nodes that change together share a call.
const SHORTEST_GAP: Duration = Duration::from_millis(500);
/// A sync is left open for at least this long.
const SHORTEST_RUN: Duration = Duration::from_secs(2);
/// A check that takes longer holds up the next no more.
const SLOW_CHECK: Duration = Duration::from_secs(60);
const FAILURES: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(15),
};

#[derive(Default)]
pub(super) struct Calls {
    open: BTreeMap<u64, Call>,
    last_id: u64,
    last_sync: Option<Instant>,
    /// Calls that have failed as a whole in a row, and when the next may be made.
    failures: u32,
    retry_at: Option<Instant>,
    /// No check begins before this.
    pub checks_rest_until: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Call {
    pub is_check: bool,
    pub stop: CancellationToken,
    began: Instant,
}

impl Calls {
    /// The ID of a new sync, or how long to wait for one.
    pub fn open_sync(&mut self, nodes: usize) -> Result<u64, Duration> {
        not_before(
            self.retry_at
                .max(self.last_sync.map(|at| at + SHORTEST_GAP)),
        )?;
        let syncs = Vec::from_iter(self.open.values().filter(|call| !call.is_check));
        if let Some(newest) = syncs.last().filter(|_| syncs.len() >= most_open(nodes)) {
            not_before(Some(newest.began + SHORTEST_RUN))?;
            newest.stop.cancel();
            return Err(SHORTEST_GAP);
        }
        self.last_sync = Some(Instant::now());
        Ok(self.add(false))
    }

    /// The same for a check. A second may run beside one that is slow.
    pub fn open_check(&mut self) -> Result<u64, Duration> {
        let checks = Vec::from_iter(self.open.values().filter(|call| call.is_check));
        let slow_at = checks.last().map(|newest| newest.began + SLOW_CHECK);
        not_before(self.retry_at.max(self.checks_rest_until).max(slow_at))?;
        if let [_, newest] = checks[..] {
            newest.stop.cancel();
            return Err(SHORTEST_GAP);
        }
        Ok(self.add(true))
    }

    pub fn get(&self, id: u64) -> Option<Call> {
        self.open.get(&id).cloned()
    }

    /// Says whether it was the last that was open.
    pub fn close(&mut self, id: u64) -> bool {
        self.open.remove(&id);
        self.open.is_empty()
    }

    pub fn succeeded(&mut self) {
        (self.failures, self.retry_at) = (0, None);
    }

    /// Returns how many have failed in a row.
    pub fn failed(&mut self, wait_at_least: Duration) -> u32 {
        self.failures = self.failures.saturating_add(1);
        let wait = FAILURES.after(self.failures).max(wait_at_least);
        self.retry_at = Instant::now().checked_add(wait);
        self.failures
    }

    fn add(&mut self, is_check: bool) -> u64 {
        self.last_id += 1;
        let call = Call {
            is_check,
            stop: CancellationToken::new(),
            began: Instant::now(),
        };
        self.open.insert(self.last_id, call);
        self.last_id
    }
}

fn most_open(nodes: usize) -> usize {
    (MOST_NODES_HELD / nodes.max(1)).clamp(FEWEST_OPEN, MOST_OPEN)
}

fn not_before(time: Option<Instant>) -> Result<(), Duration> {
    match time.map(|time| time.duration_since(Instant::now())) {
        Some(wait) if !wait.is_zero() => Err(wait),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_that_never_end_stay_few_and_delay_a_new_one_only_briefly() {
        for (nodes, most) in [(10, MOST_OPEN), (5000, FEWEST_OPEN)] {
            let mut calls = Calls::default();
            for _ in 0..500 {
                let asked_at = Instant::now();
                while let Err(wait) = calls.open_sync(nodes) {
                    advance(wait).await;
                    calls.open.retain(|_, call| !call.stop.is_cancelled());
                }
                assert!(asked_at.elapsed() <= SHORTEST_RUN + SHORTEST_GAP);
                assert!(calls.open.len() <= most);
            }
            assert!((1..most as u64).all(|oldest| calls.get(oldest).is_some()));
        }
    }
}
