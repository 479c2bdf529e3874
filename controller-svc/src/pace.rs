//! A rate limit on tokio's clock, which a simulation can pause and governor's cannot.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub(crate) struct Pace {
    gap: Duration,
    /// How far ahead of the rate a burst may run.
    slack: Duration,
    /// When the rate will have paid for every turn so far.
    paid_at: Mutex<Instant>,
}

impl Pace {
    /// A rate of zero or less is no limit.
    pub fn new(per_second: f64, burst: u32) -> Self {
        let gap = Duration::try_from_secs_f64(per_second.recip()).unwrap_or_default();
        Self {
            gap,
            slack: gap.saturating_mul(burst.saturating_sub(1)),
            paid_at: Mutex::new(Instant::now()),
        }
    }

    /// Takes the next turn, and says how long it is until then.
    pub fn reserve(&self) -> Duration {
        let (mut paid_at, now) = (self.paid_at.lock(), Instant::now());
        let backlog = paid_at.duration_since(now);
        *paid_at = now + backlog + self.gap;
        backlog.saturating_sub(self.slack)
    }

    pub async fn wait(&self) {
        let wait = self.reserve();
        if !wait.is_zero() {
            sleep(wait).await;
        }
    }

    /// Takes a turn if it needs no wait.
    pub fn try_take(&self) -> bool {
        let backlog = self.paid_at.lock().duration_since(Instant::now());
        backlog <= self.slack && self.reserve().is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let pace = Pace::new(0.5, 3);
        assert_eq!([(); 5].map(|()| pace.reserve().as_secs()), [0, 0, 0, 2, 4]);
        assert!(!pace.try_take());
        sleep(Duration::from_secs(6)).await;
        assert!(pace.try_take() && !pace.try_take());
        for unlimited in [0.0, -1.0, f64::INFINITY].map(|rate| Pace::new(rate, 0)) {
            assert!((0..100).all(|_| unlimited.try_take()));
        }
    }
}
