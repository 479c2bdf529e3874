//! How many instances to ask for at once. Each comes with all of its cloud-init, so a full page
//! can take longer than a request may.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) const LARGEST: usize = 100;
const SMALLEST: usize = 5;
const SLOW: Duration = Duration::from_secs(5);
/// A smaller size is kept for this long.
const GROW_AFTER: Duration = Duration::from_secs(300);

/// The size after the last slow page, and when that ended.
#[derive(Default)]
pub(crate) struct PageSize(Mutex<Option<(usize, Instant)>>);

/// Times one request until it is dropped, which is also how a request ends at its deadline.
pub(crate) struct TimedPage<'a> {
    pub(crate) size: usize,
    began: Instant,
    of: &'a PageSize,
}

impl PageSize {
    pub(crate) fn begin(&self) -> TimedPage<'_> {
        let shrunk = self.0.lock().filter(|(_, at)| at.elapsed() < GROW_AFTER);
        TimedPage {
            size: shrunk.map_or(LARGEST, |(size, _)| size),
            began: Instant::now(),
            of: self,
        }
    }
}

impl Drop for TimedPage<'_> {
    fn drop(&mut self) {
        if self.began.elapsed() >= SLOW {
            *self.of.0.lock() = Some(((self.size / 4).max(SMALLEST), Instant::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_pages_shrink_for_a_while() {
        let (pages, mut sizes) = (PageSize::default(), Vec::new());
        for seconds in [1, 10, 1, 6, 10, 10, 1] {
            let page = pages.begin();
            sizes.push(page.size);
            sleep(Duration::from_secs(seconds)).await;
        }
        assert_eq!(sizes, [100, 100, 25, 25, 6, 5, 5]);
        sleep(GROW_AFTER).await;
        assert_eq!(pages.begin().size, 100);
    }
}
