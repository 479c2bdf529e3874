//! Eventual consistency: a value whose readers see a write only some time after it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) struct Lagged<T> {
    current: Arc<T>,
    /// Older values, each with the time until which reads still get it.
    past: VecDeque<(Instant, Arc<T>)>,
}

impl<T> Lagged<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            current: Arc::new(value),
            past: VecDeque::new(),
        }
    }

    pub(crate) fn current(&self) -> &Arc<T> {
        &self.current
    }

    pub(crate) fn shown(&self, now: Instant) -> &Arc<T> {
        let stale = self.past.iter().find(|(until, _)| now < *until);
        stale.map_or(&self.current, |(_, value)| value)
    }

    pub(crate) fn set(&mut self, value: T, lag: Duration) {
        let now = Instant::now();
        let old = std::mem::replace(&mut self.current, Arc::new(value));
        self.past
            .retain(|(until, _)| now < *until && !lag.is_zero());
        if !lag.is_zero() {
            self.past.push_back((now + lag, old));
        }
    }
}
