//! A value that tasks can wait on. Unlike tokio's `watch`, it wakes them in a fixed order, which
//! lets a simulation replay.

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Signal<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T: Clone> Signal<T> {
    pub fn get(&self) -> T {
        self.value.lock().clone()
    }

    pub fn set(&self, new: T) {
        *self.value.lock() = new;
        self.changed.notify_waiters();
    }

    /// The first value for which `holds` is true.
    pub async fn until(&self, holds: impl Fn(&T) -> bool) -> T {
        loop {
            let (changed, value) = (self.changed.notified(), self.get());
            if holds(&value) {
                return value;
            }
            changed.await;
        }
    }
}
