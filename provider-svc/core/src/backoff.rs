//! Jittered exponential back-off.

use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The wait after `failures` failures in a row: between half and all of the doubled step.
    pub fn after(self, failures: u32) -> Duration {
        let doublings = failures.saturating_sub(1).min(20);
        let step = (self.first * (1 << doublings)).min(self.longest);
        step.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}
