//! When the next lookup leaves. docs/architecture.md has the rules, under "The refresh schedule".

use std::time::Duration;

use tokio::time::Instant;

/// The longest that misses gather behind a lookup.
const GATHER: Duration = Duration::from_secs(1);
/// This many misses at once are a burst.
const BURST: usize = 10;
const MAX_IN_FLIGHT: usize = 4;

/// The misses that wait for a lookup.
#[derive(Clone, Copy)]
pub(super) struct QueuedMisses {
    pub all: usize,
    /// Those of joining Nodes.
    pub joining: usize,
    pub fill_a_batch: bool,
}

impl QueuedMisses {
    pub fn are_a_burst(self) -> bool {
        self.all >= BURST
    }
}

pub(super) struct LookupPacing {
    in_flight: usize,
    last_sent: Instant,
    /// A second after the last lookup of a burst.
    burst_until: Instant,
    /// Until then, a listing that is coming holds up the misses that are not of joining Nodes.
    defer_until: Instant,
    /// The lookups of bursts that a listing would have saved, since the last one ended.
    pub avoidable: usize,
}

impl LookupPacing {
    pub fn new(now: Instant) -> Self {
        Self {
            in_flight: 0,
            last_sent: now,
            burst_until: now,
            defer_until: now,
            avoidable: 0,
        }
    }

    /// When the next lookup may leave. `None` is when one under way has ended.
    pub fn next_lookup(
        &self,
        queued: QueuedMisses,
        listing_is_coming: bool,
        now: Instant,
    ) -> Option<Instant> {
        if self.in_flight >= MAX_IN_FLIGHT {
            return None;
        }
        let is_lone = queued.all == 1 || queued.joining == 1;
        let mut due = now;
        if !queued.fill_a_batch && self.in_flight > 0 {
            due = due.max(self.last_sent + GATHER);
        }
        if !queued.fill_a_batch && !is_lone {
            due = due.max(self.burst_until);
        }
        if listing_is_coming && queued.joining == 0 && !is_lone {
            due = due.max(self.defer_until);
        }
        Some(due)
    }

    pub fn lookup_began(&mut self, queued: QueuedMisses, now: Instant) {
        self.in_flight += 1;
        self.last_sent = now;
        if queued.are_a_burst() {
            self.burst_until = now + GATHER;
            self.defer_to_listing(now);
        }
    }

    pub fn lookup_ended(&mut self) {
        self.in_flight = self.in_flight.strict_sub(1);
    }

    /// Gives a listing a second from `from` to answer the misses that can wait for it.
    pub fn defer_to_listing(&mut self, from: Instant) {
        self.defer_until = self.defer_until.max(from + GATHER);
    }
}
