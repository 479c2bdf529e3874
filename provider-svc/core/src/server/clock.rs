//! The time of day in replies.

use std::time::SystemTime;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct WallClock(pub fn() -> SystemTime);

impl WallClock {
    pub fn timestamp(self, at: Instant) -> prost_types::Timestamp {
        (self.0() - at.elapsed()).into()
    }
}
