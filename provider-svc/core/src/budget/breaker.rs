//! Slows an action that keeps failing down to probes.

use std::time::Duration;

use tokio::time::Instant;

use bulkhead_service_kit::backoff::Backoff;

const FAILURES_TO_OPEN: u32 = 5;
const PROBES: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(6),
};

/// Probes are paced from when they are sent, so one that hangs or is dropped blocks nothing.
#[derive(Default)]
pub(super) struct Breaker {
    failures: u32,
    probes: u32,
    next_probe: Option<Instant>,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.next_probe.is_some()
    }

    pub fn wait(&self, now: Instant) -> Duration {
        self.next_probe
            .map_or(Duration::ZERO, |at| at.duration_since(now))
    }

    pub fn sending(&mut self, now: Instant) {
        if self.is_open() {
            self.schedule_probe(now);
        }
    }

    pub fn answered(&mut self) {
        *self = Self::default();
    }

    pub fn failed(&mut self, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        if self.failures == FAILURES_TO_OPEN {
            self.schedule_probe(now);
        }
    }

    fn schedule_probe(&mut self, now: Instant) {
        self.probes = self.probes.saturating_add(1);
        self.next_probe = Some(now + PROBES.after(self.probes));
    }
}
