//! The right to write, which runs out by itself unless the Lease is renewed.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// It goes by the clock, so a process that was frozen past its Lease wakes up unable to write.
#[derive(Clone)]
pub(crate) struct Fence {
    /// `None` without leader election.
    open_until: Option<Arc<Mutex<Instant>>>,
}

impl Fence {
    pub fn always_open() -> Self {
        Self { open_until: None }
    }

    pub fn open_until(deadline: Instant) -> Self {
        let open_until = Some(Arc::new(Mutex::new(deadline)));
        Self { open_until }
    }

    /// A fence that has closed stays closed.
    pub fn extend(&self, deadline: Instant) {
        if let Some(mut until) = self.open_until.as_ref().map(|until| until.lock())
            && Instant::now() < *until
        {
            *until = deadline;
        }
    }

    pub fn close(&self) {
        self.extend(Instant::now());
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.open_until.as_ref().map(|until| *until.lock())
    }

    pub(super) fn is_closed(&self) -> bool {
        self.deadline().is_some_and(|until| Instant::now() >= until)
    }

    pub async fn closed(&self) {
        while !self.is_closed() {
            match self.deadline() {
                Some(deadline) => sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_closes_by_the_clock_and_a_late_renewal_does_not_reopen_it() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let fence = Fence::open_until(start + seconds(10));
        fence.extend(start + seconds(15));
        fence.closed().await;
        assert_eq!(start.elapsed(), seconds(15));

        fence.extend(start + seconds(30));
        assert!(fence.is_closed());
    }
}
