//! Whether a process's memory is flat.

use std::fmt;
use std::time::Duration;

/// In less time, growth cannot be told from warming up.
const SHORTEST_JUDGED: Duration = Duration::from_mins(10);
const ALLOWED_SHARE: f64 = 0.15;
const ALLOWED_MEBIBYTES: f64 = 4.0;

/// Median resident memory in the run's second quarter and in its last, in MiB.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trend {
    early: f64,
    late: f64,
}

pub(super) fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

impl Trend {
    pub fn of(samples: &[(Duration, u64)]) -> Option<Self> {
        let (first, last) = (samples.first()?.0, samples.last()?.0);
        let median = |quarter: usize| {
            let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
            let mut sizes = Vec::from_iter(part.iter().map(|(_, bytes)| *bytes));
            sizes.sort_unstable();
            sizes.get(sizes.len() / 2).copied().map(mebibytes)
        };
        (last - first >= SHORTEST_JUDGED).then_some(Self {
            early: median(1)?,
            late: median(3)?,
        })
    }

    pub fn is_flat(&self) -> bool {
        self.late <= self.early * (1.0 + ALLOWED_SHARE) + ALLOWED_MEBIBYTES
    }
}

impl fmt::Display for Trend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { early, late } = self;
        write!(
            out,
            "{early:.1} MiB in the second quarter, {late:.1} MiB in the last"
        )
    }
}
