//! The one back-off of both services: doubling, with jitter, up to a ceiling.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// More doublings than this pass any ceiling.
const MOST_DOUBLINGS: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The wait after `failures` failures in a row: between half and all of the doubled step.
    /// The jitter stays at the ceiling, so that those who failed together drift apart.
    pub fn after(self, failures: u32) -> Duration {
        // backon's jitter adds up to as much again.
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(self.first.min(self.longest) / 2)
            .with_max_delay(self.longest / 2)
            .with_jitter()
            .without_max_times()
            .build();
        let doublings = failures.saturating_sub(1).min(MOST_DOUBLINGS);
        delays.nth(doublings as usize).unwrap_or(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_to_a_ceiling_and_keeps_its_jitter_there() {
        let seconds = Duration::from_secs;
        let backoff = Backoff {
            first: seconds(2),
            longest: seconds(60),
        };
        for (failures, step) in [(1, 2), (2, 4), (5, 32), (6, 60), (u32::MAX, 60)] {
            let waits = Vec::from_iter((0..20).map(|_| backoff.after(failures)));
            let allowed = seconds(step) / 2..=seconds(step);
            assert!(waits.iter().all(|wait| allowed.contains(wait)), "{waits:?}");
            assert!(waits.iter().any(|wait| *wait != waits[0]), "{waits:?}");
        }
    }
}
