//! When to list. docs/architecture.md has the rules, under "The refresh schedule".

use std::time::Duration;

use bulkhead_service_kit::backoff::Backoff;
use tokio::time::Instant;

use crate::{caller::Priority, cloud::CloudError};

/// However often listings are asked for, they begin no closer together than this.
const LISTING_GAP: Duration = Duration::from_secs(1);
const LISTING_RETRIES: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(8),
};
/// The part of the budget that refreshes may use; the rest is for lookups.
const REFRESH_SHARE: f64 = 0.5;
const LONGEST_STRETCH: Duration = Duration::from_secs(86_400);

pub(super) struct ListingSchedule {
    configured_interval: Duration,
    latest: Option<CompleteListing>,
    /// Why the latest listing failed, and how many have in a row.
    failure: Option<(CloudError, u32)>,
    phase: ListingPhase,
    /// Somebody needs a listing that began at this time or later.
    wanted_since: Option<Instant>,
    /// The first and the last of a run of calls, each within an interval of the one before.
    calls: Option<(Instant, Instant)>,
}

#[derive(Clone, Copy)]
struct CompleteListing {
    began: Instant,
    pages: usize,
    /// The shortest interval that its cost and its duration allow.
    shortest_interval: Duration,
}

#[derive(Clone, Copy)]
enum ListingPhase {
    Idle { until: Instant },
    Running { began: Instant },
}

impl ListingSchedule {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self {
            configured_interval: interval,
            latest: None,
            failure: None,
            phase: ListingPhase::Idle { until: now },
            wanted_since: None,
            calls: None,
        }
    }

    /// When the latest complete listing began.
    pub fn listed_at(&self) -> Option<Instant> {
        self.latest.map(|latest| latest.began)
    }

    /// Why the latest listing failed.
    pub fn error(&self) -> Option<&CloudError> {
        self.failure.as_ref().map(|(error, _)| error)
    }

    /// When the listing under way began.
    pub fn running(&self) -> Option<Instant> {
        match self.phase {
            ListingPhase::Running { began } => Some(began),
            ListingPhase::Idle { .. } => None,
        }
    }

    /// Whether a listing is under way or asked for.
    pub fn is_coming(&self) -> bool {
        self.running().is_some() || self.is_wanted()
    }

    pub fn default_max_age(&self) -> Duration {
        2 * self.interval()
    }

    pub fn note_call(&mut self, now: Instant) {
        self.calls = Some((self.called_since(now).unwrap_or(now), now));
    }

    pub fn has_callers(&self, watchers: usize, now: Instant) -> bool {
        watchers > 0 || self.called_since(now).is_some()
    }

    pub fn want_listing(&mut self, since: Instant) {
        self.wanted_since = self.wanted_since.max(Some(since));
    }

    /// Asks for a listing if that takes fewer requests than `lookups`, unless one is coming
    /// already or they fail. Returns when it will begin.
    pub fn list_if_cheaper(
        &mut self,
        lookups: impl FnOnce() -> usize,
        now: Instant,
    ) -> Option<Instant> {
        let pages = self.latest.map_or(1, |latest| latest.pages);
        if self.is_coming() || self.failure.is_some() || lookups() <= pages {
            return None;
        }
        self.want_listing(now);
        self.next_listing(0, now)
    }

    /// When the next listing is due. `None` while one runs, or nobody needs one.
    pub fn next_listing(&self, watchers: usize, now: Instant) -> Option<Instant> {
        let ListingPhase::Idle { until } = self.phase else {
            return None;
        };
        let refresh = self.listed_at().map_or(now, |at| at + self.interval());
        let due = if self.is_wanted() {
            now
        } else if watchers > 0 {
            refresh
        } else {
            // Calls must go on for an interval first, so that one call costs only its lookup.
            refresh.max(self.called_since(now)? + self.interval())
        };
        Some(due.max(until))
    }

    /// Returns the listing's priority: one that was asked for goes before a mere refresh.
    pub fn listing_began(&mut self, now: Instant) -> Priority {
        self.phase = ListingPhase::Running { began: now };
        match self.is_wanted() {
            true => Priority::Normal,
            false => Priority::Background,
        }
    }

    /// `rate` is the budget's, in requests a second. Refreshes stretch to fit it.
    pub fn listing_succeeded(&mut self, pages: usize, rate: f64, now: Instant) {
        let began = self.running().unwrap_or(now);
        let affordable = Duration::try_from_secs_f64(pages as f64 / (rate * REFRESH_SHARE));
        let affordable = affordable.unwrap_or(Duration::MAX).min(LONGEST_STRETCH);
        let until = began + LISTING_GAP.min(self.interval());
        self.phase = ListingPhase::Idle { until };
        self.latest = Some(CompleteListing {
            began,
            pages,
            shortest_interval: affordable.max(now - began),
        });
        self.failure = None;
    }

    pub fn listing_failed(&mut self, error: CloudError, now: Instant) {
        let before = self.failure.as_ref().map_or(0, |(_, failures)| *failures);
        let failures = before.saturating_add(1);
        let until = now + LISTING_RETRIES.after(failures);
        self.phase = ListingPhase::Idle { until };
        self.failure = Some((error, failures));
        self.wanted_since = None;
    }

    fn interval(&self) -> Duration {
        let shortest = self.latest.map(|latest| latest.shortest_interval);
        self.configured_interval.max(shortest.unwrap_or_default())
    }

    fn is_wanted(&self) -> bool {
        self.wanted_since > self.listed_at()
    }

    /// When the present run of calls began, if there is one.
    fn called_since(&self, now: Instant) -> Option<Instant> {
        let (first, last) = self.calls?;
        (last + self.interval() > now).then_some(first)
    }
}
