//! Counts what is in use. Each taker names its own ceiling, which is how a part is reserved.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Clones share the count.
#[derive(Clone, Default)]
pub(super) struct Usage(Arc<AtomicUsize>);

/// Counted until it is dropped.
pub(super) struct Slot {
    usage: Usage,
    amount: usize,
}

impl Usage {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// `None` if that would bring the count above `ceiling`.
    pub fn take(&self, amount: usize, ceiling: usize) -> Option<Slot> {
        let add = |used: usize| used.checked_add(amount).filter(|sum| *sum <= ceiling);
        self.0.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Slot {
            usage: self.clone(),
            amount,
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.usage.0.fetch_sub(self.amount, Relaxed);
    }
}

/// What is left of a shared limit after the eighth that is kept for writers.
pub(super) fn unreserved(limit: usize) -> usize {
    (limit - limit.div_ceil(8)).max(1)
}
