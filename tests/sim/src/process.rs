//! One life of one service. Its tasks cannot be stopped from outside, so each of its ways to the
//! world waits on [`Process::awake`] instead.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(crate) struct Process {
    pub name: &'static str,
    /// Its SIGTERM.
    pub stop: CancellationToken,
    /// Cancelled to kill it, and once it has exited.
    pub dead: CancellationToken,
    /// Breaks the gRPC connections that it has made.
    pub disconnect: Notify,
    frozen: AtomicBool,
    thawed: Notify,
}

impl Process {
    pub fn new(name: &'static str) -> Arc<Self> {
        Arc::new(Self {
            name,
            ..Self::default()
        })
    }

    pub fn set_frozen(&self, frozen: bool) {
        self.frozen.store(frozen, Relaxed);
        self.thawed.notify_waiters();
    }

    pub fn is_awake(&self) -> bool {
        !self.frozen.load(Relaxed) && !self.dead.is_cancelled()
    }

    /// Never ends once it is dead.
    pub async fn awake(&self) {
        while !self.is_awake() {
            self.thawed.notified().await;
        }
    }
}
