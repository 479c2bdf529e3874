//! A read that all the Services share.

use std::sync::Arc;

use bulkhead_provider_core::cloud::{CloudError, ErrorKind};
use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) struct Listing<T> {
    /// When the read began, and what it gave.
    latest: Mutex<Option<(Instant, Arc<T>)>>,
    /// Held while reading. It keeps the latest failure, and when that came.
    turn: tokio::sync::Mutex<Option<(Instant, CloudError)>>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self {
            latest: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }
}

impl<T> Listing<T> {
    /// The result of a read that began at `since` or later, and when it began. Those who waited
    /// for a read share the cloud's error too, but not one that is its caller's own.
    pub async fn get(
        &self,
        since: Instant,
        read: impl Future<Output = Result<T, CloudError>>,
    ) -> Result<(Instant, Arc<T>), CloudError> {
        let known = || self.latest.lock().clone().filter(|it| it.0 >= since);
        if let Some(latest) = known() {
            return Ok(latest);
        }
        let asked_at = Instant::now();
        let mut failure = self.turn.lock().await;
        if let Some(latest) = known() {
            return Ok(latest);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| *at > asked_at) {
            return Err(error.clone());
        }
        let began = Instant::now();
        let value = read.await.inspect_err(|error| {
            if !error.kind.is_unsent() && error.kind != ErrorKind::Abandoned {
                *failure = Some((Instant::now(), error.clone()));
            }
        })?;
        Ok(self.latest.lock().insert((began, Arc::new(value))).clone())
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, time::Duration};

    use futures::future::join_all;

    use super::*;

    /// How many reads five callers make if the first one fails so, and how many of them fail.
    async fn crowd(first: Option<ErrorKind>) -> (u32, usize) {
        let (listing, reads) = (Listing::default(), Cell::new(0));
        let read = || async {
            reads.set(reads.get() + 1);
            tokio::time::sleep(Duration::from_secs(1)).await;
            let kind = first.filter(|_| reads.get() == 1);
            kind.map_or(Ok(()), |kind| Err(CloudError::new(kind, "", "")))
        };
        let outcomes = join_all((0..5).map(|_| listing.get(Instant::now(), read()))).await;
        (
            reads.get(),
            outcomes.iter().filter(|it| it.is_err()).count(),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_the_clouds_answer_but_not_each_others_cancellation() {
        assert_eq!(crowd(None).await, (1, 0));
        assert_eq!(crowd(Some(ErrorKind::Unavailable)).await, (1, 5));
        assert_eq!(crowd(Some(ErrorKind::Cancelled)).await, (2, 1));
    }
}
