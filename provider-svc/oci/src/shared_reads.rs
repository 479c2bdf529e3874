//! Remembers reads by key, and lets those who want one at the same time share a request.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bulkhead_provider_core::cloud::CloudError;
use parking_lot::Mutex;
use tokio::time::Instant;

const KEPT_UNUSED: Duration = Duration::from_secs(3600);

pub(crate) struct SharedReads<V> {
    slots: Mutex<HashMap<String, Entry<V>>>,
}

/// A slot, and when it was last wanted.
type Entry<V> = (Instant, Arc<Slot<V>>);

struct Slot<V> {
    turn: tokio::sync::Mutex<()>,
    /// When the read began, and what it gave.
    latest: Mutex<Option<(Instant, V)>>,
}

impl<V> Default for SharedReads<V> {
    fn default() -> Self {
        Self {
            slots: Mutex::default(),
        }
    }
}

impl<V: Clone> SharedReads<V> {
    /// The result of a read that began at `not_before` or later; with `None`, at any time.
    /// Errors are not remembered.
    pub(crate) async fn get(
        &self,
        key: &str,
        not_before: Option<Instant>,
        read: impl Future<Output = Result<V, CloudError>>,
    ) -> Result<V, CloudError> {
        let slot = self.slot(key);
        let known = || {
            let latest = slot.latest.lock().clone();
            latest.filter(|(began, _)| Some(*began) >= not_before)
        };
        if let Some((_, value)) = known() {
            return Ok(value);
        }
        let _turn = slot.turn.lock().await;
        if let Some((_, value)) = known() {
            return Ok(value);
        }
        let began = Instant::now();
        let value = read.await?;
        *slot.latest.lock() = Some((began, value.clone()));
        Ok(value)
    }

    pub(crate) fn peek(&self, key: &str) -> Option<(Instant, V)> {
        self.slots.lock().get(key)?.1.latest.lock().clone()
    }

    /// A read under way is forgotten too.
    pub(crate) fn forget(&self, key: &str) {
        self.slots.lock().remove(key);
    }

    pub(crate) fn forget_unused(&self) {
        (self.slots.lock()).retain(|_, (wanted_at, _)| wanted_at.elapsed() < KEPT_UNUSED);
    }

    fn slot(&self, key: &str) -> Arc<Slot<V>> {
        let empty = || {
            let (turn, latest) = Default::default();
            (Instant::now(), Arc::new(Slot { turn, latest }))
        };
        let mut slots = self.slots.lock();
        let (wanted_at, slot) = slots.entry(key.to_owned()).or_insert_with(empty);
        *wanted_at = Instant::now();
        slot.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_read_serves_only_those_for_whom_it_began_late_enough() {
        let (reads, count) = (SharedReads::default(), Cell::new(0));
        let get = async |after: u64, fresh: bool| {
            sleep(Duration::from_secs(after)).await;
            let read = async {
                count.set(count.get() + 1);
                sleep(Duration::from_secs(10)).await;
                Ok(count.get())
            };
            let not_before = fresh.then(Instant::now);
            reads.get("key", not_before, read).await.unwrap()
        };
        let answers = tokio::join!(get(0, true), get(1, false), get(2, true), get(3, true));
        assert_eq!(answers, (1, 1, 2, 2));

        sleep(KEPT_UNUSED).await;
        reads.forget_unused();
        assert_eq!(get(0, false).await, 3);
    }
}
