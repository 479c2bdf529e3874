//! What is remembered of one thing in the cloud, from reads and from our own writes.
//!
//! AWS's reads lag behind its writes. So one that contradicts a recent write of ours is doubted:
//! the write stands, and the thing is read again when the lag must be over.

use std::{sync::Arc, time::Duration};

use bulkhead_provider_core::cloud::{CloudError, ErrorKind};
use parking_lot::Mutex;
use tokio::time::Instant;

/// AWS documents no bound.
const LAG: Duration = Duration::from_secs(10);

/// Clones share one memory.
#[derive(Clone)]
pub(super) struct Known<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    value: Option<T>,
    /// When the latest read began.
    read_at: Option<Instant>,
    written_at: Option<Instant>,
    /// That write may or may not have taken effect.
    unsure: bool,
    doubted: bool,
}

impl<T> Default for Known<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State {
            value: None,
            read_at: None,
            written_at: None,
            unsure: false,
            doubted: false,
        })))
    }
}

impl<T: Clone + Default + PartialEq> Known<T> {
    pub fn value(&self) -> T {
        self.0.lock().value.clone().unwrap_or_default()
    }

    pub fn is_read(&self) -> bool {
        self.0.lock().value.is_some()
    }

    /// Whether reads may not show our latest write yet.
    pub fn may_lag(&self) -> bool {
        (self.0.lock().written_at).is_some_and(|at| at.elapsed() < LAG)
    }

    pub fn read_at(&self) -> Option<Instant> {
        self.0.lock().read_at
    }

    /// When a read must have begun, or `None` if what is remembered is good enough.
    pub fn due(&self, since: Instant) -> Option<Instant> {
        let state = self.0.lock();
        let written_at = state.written_at.unwrap_or(since);
        if state.doubted && written_at.elapsed() >= LAG {
            return Some(since.max(written_at + LAG));
        }
        let is_unchecked = state.unsure && state.read_at < state.written_at;
        (state.read_at < Some(since) || is_unchecked).then_some(since.max(written_at))
    }

    /// How long until a doubt can be settled, if there is one.
    pub fn doubt(&self) -> Option<Duration> {
        let state = self.0.lock();
        let written_at = state.written_at.filter(|_| state.doubted)?;
        Some(LAG.saturating_sub(written_at.elapsed()))
    }

    /// Takes in what a read gave.
    pub fn offer(&self, began: Instant, value: T) {
        let mut state = self.0.lock();
        if state.value.is_some() && Some(began) < state.written_at.max(state.read_at) {
            return;
        }
        let may_lag = state.written_at.is_some_and(|at| began < at + LAG);
        state.unsure &= may_lag;
        state.doubted = may_lag && (state.unsure || state.value.as_ref() != Some(&value));
        if !state.doubted || state.unsure {
            state.value = Some(value);
        }
        state.read_at = Some(began);
    }

    pub fn wrote(&self, value: T) {
        let mut state = self.0.lock();
        state.doubted |= state.unsure;
        (state.value, state.written_at, state.unsure) = (Some(value), Some(Instant::now()), false);
    }

    /// As [`wrote`](Self::wrote), for something so new that there is nothing to read.
    pub fn created(&self, value: T) {
        self.wrote(value);
        let mut state = self.0.lock();
        (state.read_at, state.doubted) = (state.written_at, false);
    }

    /// Runs one request that changes the thing. Unless that is answered, a read is due.
    pub async fn during<R>(
        &self,
        request: impl Future<Output = Result<R, CloudError>>,
    ) -> Result<R, CloudError> {
        let mut unanswered = Unanswered(Some(self));
        let outcome = request.await;
        if !matches!(&outcome, Err(error) if error.kind == ErrorKind::Unavailable) {
            unanswered.0 = None;
        }
        outcome
    }
}

struct Unanswered<'a, T>(Option<&'a Known<T>>);

impl<T> Drop for Unanswered<'_, T> {
    fn drop(&mut self) {
        if let Some(known) = self.0 {
            let mut state = known.0.lock();
            (state.written_at, state.unsure) = (Some(Instant::now()), true);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::sleep;

    use super::*;

    async fn later() -> Instant {
        sleep(Duration::from_secs(1)).await;
        Instant::now()
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_outlasts_a_lagging_read_but_not_a_late_one() {
        let (known, start) = (Known::default(), Instant::now());
        assert_eq!(known.due(start), Some(start));
        known.offer(start, 1);
        let before_the_write = later().await;
        let written_at = later().await;
        known.wrote(2);
        known.offer(before_the_write, 1);
        assert_eq!(
            (known.value(), known.doubt(), known.due(start)),
            (2, None, None)
        );

        known.offer(later().await, 1);
        assert_eq!((known.value(), known.due(start)), (2, None));
        sleep(known.doubt().unwrap()).await;
        assert_eq!(known.due(start), Some(written_at + LAG));
        known.offer(Instant::now(), 1);
        assert_eq!(
            (known.value(), known.doubt(), known.due(start)),
            (1, None, None)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_dropped_write_is_read_at_once_and_again_after_the_lag() {
        let (known, start) = (Known::default(), Instant::now());
        known.offer(start, 1);
        let sent_at = later().await;
        let request = std::future::pending::<Result<(), CloudError>>();
        assert!(known.during(request).now_or_never().is_none());
        assert_eq!(known.due(start), Some(sent_at));
        known.offer(later().await, 1);
        assert_eq!(known.due(start), None);
        sleep(known.doubt().unwrap()).await;
        assert_eq!(known.due(start), Some(sent_at + LAG));
    }
}
