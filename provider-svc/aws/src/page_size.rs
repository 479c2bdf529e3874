//! How many instances to ask for at once. What a page costs EC2 depends on its instances'
//! addresses, and one that misses its deadline would miss it on every retry.

use std::{
    sync::atomic::{AtomicI32, Ordering::Relaxed},
    time::Duration,
};

use bulkhead_provider_core::cloud::CloudError;
use tokio::time::Instant;

// EC2's bounds on `MaxResults`.
const SMALLEST: i32 = 5;
const LARGEST: i32 = 1000;
/// A page shrinks by this factor, and grows by no more.
const STEP: i32 = 4;
/// What a page may take, with a margin under a request's deadline of 10 s.
const SLOW: Duration = Duration::from_secs(7);

/// Outlives a request, since a lookup's retry and the next listing are new ones.
pub(crate) struct PageSize(AtomicI32);

/// One request. At its deadline it is dropped unanswered, so that is where slowness is judged.
pub(crate) struct Attempt<'a> {
    size: &'a AtomicI32,
    pub(crate) asked: i32,
    began: Instant,
    answered: bool,
}

impl Default for PageSize {
    fn default() -> Self {
        Self(AtomicI32::new(LARGEST))
    }
}

impl PageSize {
    pub(crate) fn attempt(&self) -> Attempt<'_> {
        Attempt {
            size: &self.0,
            asked: self.0.load(Relaxed),
            began: Instant::now(),
            answered: false,
        }
    }
}

impl Attempt<'_> {
    /// Lets pages grow to as many instances as this pace brings in time.
    pub(crate) fn succeeded(mut self, instances: usize) {
        self.answered = true;
        let room = SLOW.div_duration_f64(self.began.elapsed()).min(STEP.into());
        let affordable = (instances as f64 * room) as i32;
        self.size.fetch_max(affordable.min(LARGEST), Relaxed);
    }

    pub(crate) fn failed(self, error: &CloudError) {
        if error.code == CloudError::REPLY_TOO_LARGE {
            self.shrink();
        }
    }

    /// From its own size, so that requests which fail together shrink pages once.
    fn shrink(&self) {
        let smaller = (self.asked / STEP).max(SMALLEST);
        self.size.fetch_min(smaller, Relaxed);
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.answered && self.began.elapsed() >= SLOW {
            self.shrink();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    /// The sizes asked for while `left` instances are listed, by an EC2 that takes `base`
    /// milliseconds for a request and `each` for an instance.
    async fn listing(size: &PageSize, mut left: i32, base: u64, each: u64) -> Vec<i32> {
        let mut asked = Vec::new();
        while left > 0 && asked.len() < 100 {
            let attempt = size.attempt();
            asked.push(attempt.asked);
            let count = attempt.asked.min(left);
            let page = async {
                sleep(Duration::from_millis(base + each * count as u64)).await;
                attempt.succeeded(count as usize);
                count
            };
            left -= timeout(Duration::from_secs(10), page).await.unwrap_or(0);
        }
        asked
    }

    #[tokio::test(start_paused = true)]
    async fn pages_shrink_until_they_come_in_time_and_stay_so() {
        let size = PageSize::default();
        assert_eq!(listing(&size, 1000, 0, 12).await, [1000, 250, 583, 583]);
        assert_eq!(listing(&size, 1000, 0, 12).await, [583, 583]);
        assert_eq!(listing(&size, 20, 0, 900).await, [583, 145, 36, 9, 9, 9]);
    }

    #[tokio::test(start_paused = true)]
    async fn pages_grow_back_after_an_outage_even_on_a_slow_link() {
        let size = PageSize::default();
        assert_eq!(
            listing(&size, 1, 60_000, 0).await[..6],
            [1000, 250, 62, 15, 5, 5]
        );
        assert_eq!(listing(&size, 1000, 50, 0).await, [5, 20, 80, 320, 1000]);
        listing(&size, 1, 60_000, 0).await;
        assert_eq!(listing(&size, 3000, 3500, 0).await.last(), Some(&1000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_answer_or_a_quick_fault_shrinks_nothing() {
        let size = PageSize::default();
        assert_eq!(listing(&size, 2000, 9000, 0).await, [1000, 1000]);
        size.attempt().failed(&CloudError::bad_reply("cut short"));
        assert_eq!(size.attempt().asked, 1000);
        for attempt in [size.attempt(), size.attempt()] {
            attempt.failed(&CloudError::reply_too_large(0));
        }
        assert_eq!(size.attempt().asked, 250);
    }
}
