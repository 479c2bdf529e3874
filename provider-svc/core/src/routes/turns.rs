//! Keeps syncs from fighting: of two whose scopes overlap, the later takes over.

use ipnet::IpNet;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::routing::overlap;

#[derive(Default)]
pub(super) struct Turns(Mutex<Vec<Turn>>);

struct Turn {
    scope: Vec<IpNet>,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl Turns {
    /// Stops the syncs that overlap `scope`, and waits for the writes that they have already
    /// sent. The turn lasts until the guard is dropped; a later sync cancels `stop`.
    pub async fn take(&self, scope: &[IpNet], stop: CancellationToken) -> DropGuard {
        let ended = CancellationToken::new();
        let guard = ended.clone().drop_guard();
        let mut earlier = Vec::new();
        {
            let mut turns = self.0.lock();
            turns.retain(|turn| !turn.ended.is_cancelled());
            let overlaps = |theirs: &IpNet| scope.iter().any(|ours| overlap(ours, theirs));
            for turn in turns.iter().filter(|turn| turn.scope.iter().any(overlaps)) {
                turn.stop.cancel();
                earlier.push(turn.ended.clone());
            }
            let scope = scope.to_vec();
            turns.push(Turn { scope, stop, ended });
        }
        for ended in earlier {
            ended.cancelled().await;
        }
        guard
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_an_overlapping_scope_stops_a_sync_and_waits_for_it() {
        let turns = Turns::default();
        let scope = |text: &str| [text.parse().unwrap()];
        let (first, apart, wide) = (
            scope("10.1.0.0/16"),
            scope("11.0.0.0/8"),
            scope("10.0.0.0/8"),
        );
        let stop = CancellationToken::new();
        let running = turns.take(&first, stop.clone()).now_or_never().unwrap();

        let _beside = turns
            .take(&apart, CancellationToken::new())
            .now_or_never()
            .unwrap();
        assert!(!stop.is_cancelled());

        let mut later = pin!(turns.take(&wide, CancellationToken::new()));
        assert!(later.as_mut().now_or_never().is_none());
        assert!(stop.is_cancelled());
        drop(running);
        assert!(later.now_or_never().is_some());
    }
}
