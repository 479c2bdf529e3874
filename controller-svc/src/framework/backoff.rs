//! How long a failed job waits: its own doubling delay, under its controller's shared limit.

use std::time::Duration;

use tokio::time::Instant;

use super::Tuning;

const RETRY_BURST: Duration = Duration::from_secs(10);

pub(super) struct Backoff {
    tuning: Tuning,
    /// When the shared limit will have paid for every retry so far.
    paid_at: Instant,
}

impl Backoff {
    pub fn new(tuning: Tuning) -> Self {
        let paid_at = Instant::now();
        Self { tuning, paid_at }
    }

    pub fn delay(&mut self, earlier_failures: u32) -> Duration {
        let doubled = 2u32.saturating_pow(earlier_failures);
        let own = self.tuning.first_retry.saturating_mul(doubled);
        let jittered = own.saturating_add(self.tuning.first_retry.mul_f64(fastrand::f64() / 4.0));
        let own = jittered.min(self.tuning.longest_retry);
        let Some(rate) = self.tuning.retries_per_second else {
            return own;
        };
        let now = Instant::now();
        self.paid_at = self.paid_at.max(now) + Duration::from_secs(1) / rate.max(1);
        own.max((self.paid_at - now).saturating_sub(RETRY_BURST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn retries_double_to_a_ceiling_and_share_a_limit() {
        let mut backoff = Backoff::new(Tuning {
            first_retry: Duration::from_secs(1),
            retries_per_second: Some(10),
            ..Tuning::default()
        });
        let seconds = [0, 1, 5, 6, u32::MAX].map(|failures| backoff.delay(failures).as_secs());
        assert_eq!(seconds, [1, 2, 32, 60, 60]);

        let delays: Vec<_> = (5..400).map(|_| backoff.delay(0).as_secs()).collect();
        assert_eq!((delays[94], delays[394]), (1, 30));
    }
}
