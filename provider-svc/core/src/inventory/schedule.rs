//! When to list, and when a lookup should wait for a listing or for another lookup.

use std::time::Duration;

use tokio::time::Instant;

use bulkhead_service_kit::backoff::Backoff;

use crate::{caller::Priority, cloud::CloudError};

/// However often listings are asked for, they begin no closer together than this.
const LISTING_GAP: Duration = Duration::from_secs(1);
const LISTING_RETRIES: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(8),
};
/// The part of the budget that refreshes may use; the rest is for lookups.
const REFRESH_SHARE: f64 = 0.5;
/// How long misses gather behind a lookup, or behind a listing that is likely to answer them.
const GATHER: Duration = Duration::from_secs(1);
/// A listing that has run this long is no longer worth gathering behind.
const PROMISING_FOR: Duration = Duration::from_secs(10);
const MAX_LOOKUPS_IN_FLIGHT: usize = 4;
/// Lookups of members within this long of each other suggest that more are coming.
const BURST: Duration = Duration::from_secs(5);

pub(super) struct Schedule {
    pub started_at: Instant,
    /// When the latest complete listing began.
    pub listed_at: Option<Instant>,
    /// Why the latest listing failed.
    pub error: Option<CloudError>,
    configured_interval: Duration,
    interval: Duration,
    pages: usize,
    running: Option<Instant>,
    failures: u32,
    earliest_listing: Instant,
    wanted_since: Option<Instant>,
    /// When callers began to call, and when one last did.
    callers: Option<(Instant, Instant)>,
    /// When a listing was last asked for in place of lookups.
    shortcut_at: Option<Instant>,
    /// How many lookups of the present burst a listing would have saved, and the last one's time.
    burst: (usize, Instant),
    lookups_in_flight: usize,
    last_lookup: Instant,
    last_lookup_was_full: bool,
    gather_until: Option<Instant>,
}

impl Schedule {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self {
            started_at: now,
            listed_at: None,
            error: None,
            configured_interval: interval,
            interval,
            pages: 1,
            running: None,
            failures: 0,
            earliest_listing: now,
            wanted_since: None,
            callers: None,
            shortcut_at: None,
            burst: (0, now),
            lookups_in_flight: 0,
            last_lookup: now,
            last_lookup_was_full: false,
            gather_until: None,
        }
    }

    /// When the listing under way began.
    pub fn running(&self) -> Option<Instant> {
        self.running
    }

    pub fn default_max_age(&self) -> Duration {
        2 * self.interval
    }

    pub fn note_caller(&mut self, now: Instant) {
        let ongoing = self.callers.filter(|(_, last)| *last + self.interval > now);
        self.callers = Some((ongoing.map_or(now, |(first, _)| first), now));
    }

    pub fn has_callers(&self, watchers: usize, now: Instant) -> bool {
        watchers > 0 || (self.callers).is_some_and(|(_, last)| last + self.interval > now)
    }

    pub fn want_listing(&mut self, since: Instant) {
        self.wanted_since = self.wanted_since.max(Some(since));
    }

    pub fn next_listing(&self, watchers: usize, now: Instant) -> Option<Instant> {
        let refresh = self.listed_at.map_or(now, |at| at + self.interval);
        let due = if self.wanted_since > self.listed_at {
            now
        } else if watchers > 0 {
            refresh
        } else {
            // A caller who asks once is served by a lookup, and should not cost a listing too.
            let (first, _) = self.callers.filter(|_| self.has_callers(0, now))?;
            refresh.max(first + self.interval)
        };
        Some(due.max(self.earliest_listing))
    }

    /// A listing that somebody waits for goes before a mere refresh would.
    pub fn listing_began(&mut self, now: Instant) -> Priority {
        self.running = Some(now);
        self.earliest_listing = now + LISTING_GAP.min(self.interval);
        match self.wanted_since > self.listed_at {
            true => Priority::Normal,
            false => Priority::Background,
        }
    }

    /// `rate` is the budget's, in requests a second. Refreshes stretch to fit it.
    pub fn listing_succeeded(&mut self, pages: usize, rate: f64, now: Instant) {
        let began = self.running.take().unwrap_or(now);
        let affordable = Duration::try_from_secs_f64(pages as f64 / (rate * REFRESH_SHARE));
        let affordable = affordable
            .unwrap_or(Duration::MAX)
            .min(Duration::from_secs(86_400));
        self.interval = self.configured_interval.max(affordable).max(now - began);
        self.listed_at = Some(began);
        self.pages = pages;
        self.error = None;
        self.failures = 0;
        self.gather_until = None;
    }

    pub fn listing_failed(&mut self, error: CloudError, now: Instant) {
        self.running = None;
        self.wanted_since = None;
        self.error = Some(error);
        self.failures = self.failures.saturating_add(1);
        self.earliest_listing = now + LISTING_RETRIES.after(self.failures);
        self.gather_until = None;
    }

    /// When the next lookup may go: at once when idle. `None` is when one under way has ended.
    pub fn next_lookup(&self, full_batch: bool, now: Instant) -> Option<Instant> {
        let due = match self.lookups_in_flight {
            MAX_LOOKUPS_IN_FLIGHT.. => return None,
            1.. if !full_batch => self.last_lookup + GATHER,
            _ => now,
        };
        // A burst's first lookup leaves almost empty, and would be all the work for a second.
        if full_batch && !self.last_lookup_was_full && self.running.is_some() {
            return Some(due);
        }
        Some(due.max(self.gather_until.unwrap_or(due)))
    }

    pub fn lookup_began(&mut self, full_batch: bool, now: Instant) {
        self.last_lookup_was_full = full_batch;
        self.lookups_in_flight += 1;
        self.last_lookup = now;
        let first_listing = self.running.filter(|_| self.listed_at.is_none());
        let shortcut = self.shortcut_at.filter(|at| Some(*at) > self.listed_at);
        let promising = first_listing.or(shortcut).filter(|_| self.error.is_none());
        if promising.is_some_and(|since| since + PROMISING_FOR > now) {
            self.gather_until = Some(now + GATHER);
        }
    }

    /// `avoidable`: a recent listing would have answered it. Once a burst of those has cost more
    /// than a listing does, the rest of the burst is served by one.
    pub fn lookup_ended(&mut self, avoidable: bool, now: Instant) {
        self.lookups_in_flight -= 1;
        if !avoidable {
            return;
        }
        let (count, last) = self.burst;
        self.burst = (if last + BURST > now { count + 1 } else { 1 }, now);
        let rested = self.shortcut_at.is_none_or(|at| at + BURST <= now);
        if self.burst.0 > self.pages && rested && self.may_take_shortcut() {
            self.take_shortcut(now);
        }
    }

    /// Lists instead, if `lookups` for members would cost more. Says whether it does.
    pub fn list_if_cheaper(&mut self, lookups: impl FnOnce() -> usize, now: Instant) -> bool {
        let cheaper = self.may_take_shortcut() && lookups() > self.pages + 1;
        if cheaper {
            self.take_shortcut(now);
            self.gather_until = Some(now.max(self.earliest_listing) + GATHER);
        }
        cheaper
    }

    fn may_take_shortcut(&self) -> bool {
        self.error.is_none() && self.running.is_none() && self.wanted_since <= self.listed_at
    }

    fn take_shortcut(&mut self, now: Instant) {
        self.want_listing(now);
        self.shortcut_at = Some(now);
        self.burst.0 = 0;
    }
}
