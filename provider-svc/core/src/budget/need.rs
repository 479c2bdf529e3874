//! What one bucket could use from a pool.

use std::time::Duration;

use tokio::time::Instant;

use super::bucket::Bucket;

/// How long a wish or news of throttling counts: enough for a cut batch to come round again.
const RECENT: Duration = Duration::from_secs(2);
/// Less is a remnant of rounding.
const LEAST_TOKENS: f64 = 1e-6;

pub(super) struct Need {
    pub tokens: f64,
    pub throttled: bool,
}

/// What the queue does not show.
#[derive(Default)]
pub(super) struct Needs {
    /// The tokens that a batch was cut short of, and when.
    wish: Option<(usize, Instant)>,
    /// Throttling that the pool has not been told of.
    throttled_at: Option<Instant>,
}

impl Needs {
    pub fn wish(&mut self, count: usize, now: Instant) {
        self.wish = Some((count, now));
    }

    pub fn throttled(&mut self, now: Instant) {
        self.throttled_at = Some(now);
    }

    pub fn told(&mut self) {
        self.throttled_at = None;
    }

    pub fn of(&self, bucket: &mut Bucket, waiting: usize, now: Instant) -> Option<Need> {
        let is_recent = |at: Instant| now < at + RECENT;
        let wished = self.wish.filter(|(_, at)| is_recent(*at));
        let wanted = waiting.max(wished.map_or(0, |(count, _)| count)) as f64;
        let at_hand = bucket.tokens(now);
        let tokens = (wanted.min(bucket.room()) - at_hand).max(0.0);
        let throttled = self.throttled_at.is_some_and(is_recent);
        (throttled || tokens >= LEAST_TOKENS).then_some(Need { tokens, throttled })
    }
}
