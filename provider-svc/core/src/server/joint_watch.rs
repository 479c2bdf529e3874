//! One watch of several scopes. Changes pass at once; what speaks of the whole waits for each.

use bulkhead_proto::v1::WatchInstancesResponse;
use futures::{StreamExt, TryStreamExt, stream::select_all};
use prost_types::Timestamp;
use tonic::codegen::BoxStream;

pub(super) fn join(
    mut watches: Vec<BoxStream<WatchInstancesResponse>>,
) -> BoxStream<WatchInstancesResponse> {
    if watches.len() == 1 {
        return watches.remove(0);
    }
    let mut listings = Listings(vec![None; watches.len()]);
    let numbered = (watches.into_iter().enumerate())
        .map(|(at, watch)| watch.map_ok(move |message| (at, message)));
    let joined = select_all(numbered).map_ok(move |(at, message)| listings.pass(at, message));
    joined.boxed()
}

/// When each scope's latest listing began. `None` until its snapshot is complete.
struct Listings(Vec<Option<Timestamp>>);

impl Listings {
    fn pass(&mut self, at: usize, mut message: WatchInstancesResponse) -> WatchInstancesResponse {
        let before = self.oldest();
        self.0[at] = message.listed_at.or(self.0[at]);
        let after = self.oldest();
        message.snapshot_complete = before.is_none() && after.is_some();
        message.listed_at = after.filter(|_| after != before);
        message
    }

    fn oldest(&self) -> Option<Timestamp> {
        let order = |at: &Option<Timestamp>| at.map(|at| (at.seconds, at.nanos));
        self.0.iter().copied().min_by_key(order).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_is_listed_only_as_lately_as_its_slowest_scope() {
        let mut listings = Listings(vec![None; 2]);
        for (at, listed_at, expected) in [
            (0, Some(10), (false, None)),
            (0, Some(40), (false, None)),
            (1, None, (false, None)),
            (1, Some(45), (true, Some(40))),
            (1, Some(75), (false, None)),
            (0, Some(80), (false, Some(75))),
        ] {
            let message = WatchInstancesResponse {
                snapshot_complete: true,
                listed_at: listed_at.map(|seconds| Timestamp { seconds, nanos: 0 }),
                ..WatchInstancesResponse::default()
            };
            let passed = listings.pass(at, message);
            let seconds = passed.listed_at.map(|at| at.seconds);
            assert_eq!((passed.snapshot_complete, seconds), expected);
        }
    }
}
