//! A token bucket that halves when the cloud throttles, grows back steadily, and is larger during
//! a loan.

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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowances {
    pub own: Allowance,
    /// With what the other replicas lend.
    pub borrowing: Allowance,
}

pub(super) struct Bucket {
    allowances: Allowances,
    /// The loan ends by the clock, so a process that was frozen wakes up without it.
    borrowed_until: Instant,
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
    pub fn new(allowances: Allowances, now: Instant) -> Self {
        Self {
            allowances,
            borrowed_until: now,
            scale: 1.0,
            tokens: allowances.own.burst,
            held: 0,
            refilled_at: now,
            shrunk_at: None,
        }
    }

    /// As of the last look at the tokens.
    pub fn allowance(&self) -> Allowance {
        match self.refilled_at < self.borrowed_until {
            true => self.allowances.borrowing,
            false => self.allowances.own,
        }
    }

    pub fn rate(&self) -> f64 {
        self.allowance().rate * self.scale
    }

    pub fn tokens(&mut self, now: Instant) -> f64 {
        if (self.refilled_at..now).contains(&self.borrowed_until) {
            self.refill(self.borrowed_until);
        }
        self.refill(now);
        self.tokens
    }

    fn refill(&mut self, now: Instant) {
        let elapsed = now.duration_since(self.refilled_at).as_secs_f64();
        let gained = elapsed * self.rate();
        self.refilled_at = now;
        self.scale = (self.scale + elapsed * RECOVERY).min(1.0);
        self.tokens = (self.tokens + gained).min(self.room());
    }

    /// The most tokens that it can have, as of the last look at them.
    pub fn room(&self) -> f64 {
        ((self.allowance().burst * self.scale).max(1.0) - self.held as f64).max(0.0)
    }

    /// Adds as much of `tokens` as there is room for.
    pub fn pour(&mut self, tokens: f64, now: Instant) {
        self.tokens = (self.tokens(now) + tokens).min(self.room());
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

    pub fn resize(&mut self, allowances: Allowances, now: Instant) {
        self.tokens(now);
        self.allowances = allowances;
    }

    /// A loan brings no tokens, since the last borrower may just have spent them.
    pub fn borrow_until(&mut self, until: Instant, now: Instant) {
        self.tokens(now);
        self.borrowed_until = until;
    }

    /// For a loan that nobody has had before.
    pub fn add_lent_burst(&mut self) {
        self.tokens += self.allowances.borrowing.burst - self.allowances.own.burst;
    }

    pub fn throttled(&mut self, now: Instant) {
        self.tokens = self.tokens(now).min(0.0);
        self.shrink(now);
    }

    pub fn shrink(&mut self, now: Instant) {
        self.tokens(now);
        if self.shrunk_at.is_none_or(|at| now >= at + ONE_BURST) {
            let floor = (SLOWEST_RATE / self.allowance().rate).clamp(SMALLEST_SCALE, 1.0);
            self.scale = (self.scale / 2.0).max(floor);
            self.shrunk_at = Some(now);
        }
    }
}
