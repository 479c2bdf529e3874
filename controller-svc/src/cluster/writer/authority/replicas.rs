//! What the provider's other replicas may have written for this term, which the one in use cannot
//! know.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Authority, Calls};

/// For a request that had left for the cloud when its authority ran out.
const LANDING: Duration = Duration::from_secs(5);

impl Authority {
    /// For how long only the replica in use can have written. What it read earlier may be stale.
    pub(in crate::cluster::writer) fn sole_writer_for(&self) -> Duration {
        let (epoch, mut connected) = (self.provider.epoch(), self.connected.lock());
        connected.take_if(|(known, _)| *known != epoch);
        let (_, since) = *connected.get_or_insert((epoch, Instant::now()));
        let others = self.others_until(|_| true);
        others.map_or(since, |until| until.max(since)).elapsed()
    }

    /// Ends once no other replica can be at work on a call whose end was not seen.
    pub(in crate::cluster::writer) async fn until_sole_writer(&self) {
        while let Some(until) = self.others_until(|calls| calls.unfinished > 0)
            && until + LANDING > Instant::now()
        {
            sleep_until(until + LANDING).await;
        }
    }

    fn others_until(&self, counts: impl Fn(&Calls) -> bool) -> Option<Instant> {
        let (in_use, calls) = (self.provider.epoch(), self.calls.lock());
        let others = (calls.iter()).filter(|(epoch, calls)| **epoch != in_use && counts(calls));
        others.filter_map(|(_, calls)| calls.until).max()
    }
}
