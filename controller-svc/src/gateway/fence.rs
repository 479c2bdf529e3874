//! The right to write, which runs out by itself unless the Lease is renewed.

use std::{sync::Arc, task::Poll};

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

    fn deadline(&self) -> Option<Instant> {
        self.open_until.as_ref().map(|until| *until.lock())
    }

    fn is_closed(&self) -> bool {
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

    /// Polls `work` only while the fence is open.
    pub(super) async fn guard<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        let checked = std::future::poll_fn(|context| match self.is_closed() {
            true => Poll::Ready(None),
            false => work.as_mut().poll(context).map(Some),
        });
        tokio::select! {
            biased;
            done = checked => done,
            () = self.closed() => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_ends_with_the_fence_and_a_late_renewal_does_not_reopen_it() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let fence = Fence::open_until(start + seconds(10));
        assert_eq!(fence.guard(sleep(seconds(5))).await, Some(()));

        fence.extend(start + seconds(15));
        assert_eq!(fence.guard(sleep(seconds(60))).await, None);
        assert_eq!(start.elapsed(), seconds(15));

        fence.extend(start + seconds(30));
        assert_eq!(fence.guard(async {}).await, None);
    }
}
