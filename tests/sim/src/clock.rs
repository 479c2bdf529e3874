//! The time of day, driven by tokio's paused clock.

use std::{
    cell::Cell,
    time::{Duration, SystemTime},
};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

/// 2030-01-01, at which every schedule begins.
const FIRST_SECOND: u64 = 1_893_456_000;

thread_local! {
    /// The services take their clock as a plain function, which can carry no state.
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(crate) fn start() {
    BEGAN.set(Some(Instant::now()));
}

/// The simulated time since this thread's schedule began.
pub fn elapsed() -> Duration {
    BEGAN.get().map_or(Duration::ZERO, |began| began.elapsed())
}

pub(crate) fn system_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(FIRST_SECOND) + elapsed()
}

pub(crate) fn timestamp() -> Timestamp {
    system_time().try_into().expect("a time in range")
}

/// In whole seconds, as the API server writes it.
pub(crate) fn text() -> String {
    format!("{:.0}", timestamp())
}
