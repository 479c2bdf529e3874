//! A token bucket that halves when the cloud throttles, and grows back steadily.

use std::time::Duration;

use tokio::time::Instant;

/// Throttled answers this close together belong to one burst, and shrink the bucket once.
const ONE_BURST: Duration = Duration::from_secs(1);
/// The part of the allowance that comes back each second.
const RECOVERY: f64 = 1.0 / 30.0;
const SMALLEST_SCALE: f64 = 1.0 / 8.0;
/// Shrinking stops at this rate too, so that a small share still notices a recovery.
const SLOWEST_RATE: f64 = 0.2;

/// This process's part of an action's bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Allowance {
    pub burst: f64,
    pub rate: f64,
}

pub(super) struct Bucket {
    pub allowance: Allowance,
    /// 1 unless throttled lately.
    scale: f64,
    tokens: f64,
    /// Tokens taken for requests that are not yet sent. They still take up room, or those
    /// requests and a refilled burst could all leave together.
    pub held: usize,
    refilled_at: Instant,
    shrunk_at: Option<Instant>,
}

impl Bucket {
    pub fn new(allowance: Allowance, now: Instant) -> Self {
        Self {
            allowance,
            scale: 1.0,
            tokens: allowance.burst,
            held: 0,
            refilled_at: now,
            shrunk_at: None,
        }
    }

    pub fn rate(&self) -> f64 {
        self.allowance.rate * self.scale
    }

    pub fn tokens(&mut self, now: Instant) -> f64 {
        let elapsed = now.duration_since(self.refilled_at).as_secs_f64();
        let gained = elapsed * self.rate();
        self.refilled_at = now;
        self.scale = (self.scale + elapsed * RECOVERY).min(1.0);
        let room = (self.allowance.burst * self.scale).max(1.0) - self.held as f64;
        self.tokens = (self.tokens + gained).min(room.max(0.0));
        self.tokens
    }

    /// How long until a token is there.
    pub fn wait(&mut self, now: Instant) -> Duration {
        let lacking = (1.0 - self.tokens(now)).max(0.0);
        Duration::try_from_secs_f64(lacking / self.rate()).unwrap_or(Duration::MAX)
    }

    pub fn take(&mut self) {
        self.tokens -= 1.0;
    }

    pub fn give_back(&mut self, count: usize) {
        self.tokens += count as f64;
    }

    pub fn resize(&mut self, allowance: Allowance, now: Instant) {
        self.tokens(now);
        self.allowance = allowance;
    }

    pub fn throttled(&mut self, now: Instant) {
        self.tokens = self.tokens(now).min(0.0);
        self.shrink(now);
    }

    pub fn shrink(&mut self, now: Instant) {
        self.tokens(now);
        if self.shrunk_at.is_none_or(|at| now >= at + ONE_BURST) {
            let floor = (SLOWEST_RATE / self.allowance.rate).clamp(SMALLEST_SCALE, 1.0);
            self.scale = (self.scale / 2.0).max(floor);
            self.shrunk_at = Some(now);
        }
    }
}
