//! Waits for a Node to leave its load balancers, before its Pods go and so before its machine.

use std::time::Duration;

use tokio::time::Instant;

/// One load balancer that is stuck must not stop every drain. Its health checks then take over.
const PATIENCE: Duration = Duration::from_secs(5 * 60);
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// For requests that were on their way when the Node was taken out.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
pub(super) enum Departure {
    #[default]
    Unseen,
    AwaitedSince(Instant),
    Over(Instant),
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Go,
    /// Look again after this long.
    Wait(Duration),
    /// Said once. From then on it is `Go`.
    GiveUp,
}

impl Departure {
    pub fn advance(&mut self, is_out: bool) -> Verdict {
        let now = Instant::now();
        let since = match *self {
            Self::Over(_) => return Verdict::Go,
            Self::Unseen => now,
            Self::AwaitedSince(since) => since,
        };
        if !is_out && since.elapsed() < PATIENCE {
            *self = Self::AwaitedSince(since);
            return Verdict::Wait(LOOK_EVERY);
        }
        *self = Self::Over(now);
        if is_out { Verdict::Go } else { Verdict::GiveUp }
    }

    /// Whether it has waited long enough to say so.
    pub fn is_slow(&self) -> bool {
        matches!(self, Self::AwaitedSince(since) if since.elapsed() >= LINGER)
    }

    /// How much longer the machine must stay.
    pub fn lingers_for(&self) -> Duration {
        match self {
            Self::Over(at) => LINGER.saturating_sub(at.elapsed()),
            _ => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stuck_load_balancer_delays_a_drain_and_does_not_stop_it() {
        let mut departure = Departure::default();
        assert_eq!(departure.advance(false), Verdict::Wait(LOOK_EVERY));
        advance(PATIENCE - LOOK_EVERY).await;
        assert_eq!(departure.advance(false), Verdict::Wait(LOOK_EVERY));
        advance(LOOK_EVERY).await;
        assert_eq!(departure.advance(false), Verdict::GiveUp);
        assert_eq!(departure.advance(false), Verdict::Go);
        assert_eq!(departure.lingers_for(), LINGER);
    }
}
