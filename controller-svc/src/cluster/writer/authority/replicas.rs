//! What the provider's other replicas may have written for this term, which the one in use cannot
//! know.

use std::time::Duration;

use tokio::time::Instant;

use super::Authority;

/// For a request that had left for the cloud when its authority ran out.
const LANDING: Duration = Duration::from_secs(5);

impl Authority {
    /// From when on only the replica in use can write. It is fixed once for each connection, since
    /// renewals go over that one alone.
    pub(in crate::cluster::writer) fn sole_writer_from(&self) -> Instant {
        let (epoch, mut connected) = (self.provider.epoch(), self.connected.lock());
        connected.take_if(|(known, _)| *known != epoch);
        let from = || {
            let calls = self.calls.lock();
            let others = calls.iter().filter(|(other, _)| **other != epoch);
            let ends = others.filter_map(|(_, calls)| Some(calls.until? + LANDING));
            ends.fold(Instant::now(), Instant::max)
        };
        connected.get_or_insert_with(|| (epoch, from())).1
    }
}
