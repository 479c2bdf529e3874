//! `WatchInstances`: each watcher pulls from the inventory's one feed at its own pace.

use std::{collections::VecDeque, sync::Arc, time::SystemTime};

use bulkhead_proto::v1::WatchInstancesResponse;

use tokio::{
    sync::{
        OwnedSemaphorePermit, Semaphore,
        broadcast::{Receiver, error::RecvError},
    },
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, codegen::BoxStream};

use super::{Peer, admission::refusal, clients::MAX_WATCHES_PER_CLIENT};
use crate::inventory::{Inventory, InventoryChange, Packed};

const MAX_WATCHES: usize = 2048;
/// A watcher that stops reading pins one message, so they are kept small.
const MESSAGE_BYTES: usize = 32 << 10;
const IDS_PER_MESSAGE: usize = 500;

pub(super) struct Watches {
    permits: Arc<Semaphore>,
    stop: CancellationToken,
}

impl Watches {
    pub fn new(stop: CancellationToken) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(MAX_WATCHES)),
            stop,
        }
    }

    pub fn open(
        &self,
        peer: &Peer,
        inventory: &Inventory,
    ) -> Result<BoxStream<WatchInstancesResponse>, Status> {
        let own = peer.client.watches.clone().try_acquire_owned();
        let (Ok(own), Ok(shared)) = (own, self.permits.clone().try_acquire_owned()) else {
            let limit = format!(
                "the limit is {MAX_WATCHES_PER_CLIENT} watch streams a client and {MAX_WATCHES} in all"
            );
            return Err(refusal(limit, std::time::Duration::from_secs(5)));
        };
        let watch = inventory.watch();
        let watcher = Watcher {
            instances: watch.snapshot.into(),
            removed_ids: VecDeque::new(),
            listed_at: watch.listed_at,
            in_snapshot: true,
            changes: watch.changes,
            stop: self.stop.clone(),
            _permits: [own, shared],
        };
        Ok(Box::pin(futures::stream::try_unfold(
            watcher,
            Watcher::next,
        )))
    }
}

struct Watcher {
    /// What is left to send of the snapshot or the change at hand, in this order.
    instances: VecDeque<Packed>,
    removed_ids: VecDeque<String>,
    listed_at: Option<Instant>,
    in_snapshot: bool,
    changes: Receiver<Arc<InventoryChange>>,
    stop: CancellationToken,
    _permits: [OwnedSemaphorePermit; 2],
}

impl Watcher {
    async fn next(mut self) -> Result<Option<(WatchInstancesResponse, Self)>, Status> {
        while self.is_drained() && self.listed_at.is_none() {
            let change = match self.stop.run_until_cancelled(self.changes.recv()).await {
                Some(Ok(change)) => change,
                Some(Err(RecvError::Lagged(_))) => {
                    return Err(Status::aborted(
                        "this watcher fell behind; start a new watch",
                    ));
                }
                Some(Err(RecvError::Closed)) | None => {
                    return Err(Status::unavailable("the provider is stopping"));
                }
            };
            self.instances = change.instances.iter().cloned().collect();
            self.removed_ids = change.removed_ids.iter().cloned().collect();
            self.listed_at = change.listed_at;
        }
        Ok(Some((self.take_message(), self)))
    }

    fn is_drained(&self) -> bool {
        self.instances.is_empty() && self.removed_ids.is_empty()
    }

    fn take_message(&mut self) -> WatchInstancesResponse {
        let mut message = WatchInstancesResponse::default();
        let mut bytes = 0;
        while bytes < MESSAGE_BYTES
            && let Some(instance) = self.instances.pop_front()
        {
            bytes += instance.len();
            message.instances.push(instance.unpack());
        }
        let ids = self.removed_ids.len().min(IDS_PER_MESSAGE);
        message.removed_ids = self.removed_ids.drain(..ids).collect();
        if self.is_drained()
            && let Some(listed_at) = self.listed_at.take()
        {
            message.listed_at = Some(timestamp(listed_at));
            message.snapshot_complete = std::mem::take(&mut self.in_snapshot);
        }
        message
    }
}

pub(super) fn timestamp(at: Instant) -> prost_types::Timestamp {
    (SystemTime::now() - at.elapsed()).into()
}
