//! `WatchInstances`: each watcher pulls from the inventory's one feed at its own pace.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bulkhead_proto::v1::{InstanceFilter, WatchInstancesResponse};
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, codegen::BoxStream};

use super::{
    clients::Client,
    clock::WallClock,
    memory::Held,
    peer::Peer,
    status::refusal,
    usage::{Slot, Usage, unreserved},
};
use crate::inventory::{Filter, Inventory, InventoryChange, Packed, Selection};

const MAX_WATCHES: usize = 2048;
const MAX_WATCHES_PER_CLIENT: usize = 256;
/// A watcher that stops reading pins one message, so they are kept small.
const MESSAGE_BYTES: usize = 32 << 10;
const IDS_PER_MESSAGE: usize = 500;

pub(super) struct Watches {
    open: Usage,
    clock: WallClock,
    stop: CancellationToken,
}

impl Watches {
    pub fn new(clock: WallClock, stop: CancellationToken) -> Self {
        Self {
            open: Usage::default(),
            clock,
            stop,
        }
    }

    pub fn open(
        &self,
        peer: &Peer,
        inventory: &Inventory,
        filter: Filter,
    ) -> Result<BoxStream<WatchInstancesResponse>, Status> {
        let client = peer.client.clone();
        let take = |usage: &Usage, limit: usize, whom: &str| {
            let limit_text = || format!("the limit for {whom} is {limit} watch streams");
            (usage.take(1, limit)).ok_or_else(|| refusal(limit_text(), Duration::from_secs(5)))
        };
        let own = take(&client.watches, MAX_WATCHES_PER_CLIENT, "one client")?;
        let shared = match client.class.is_writer() {
            true => take(&self.open, MAX_WATCHES, "all clients"),
            false => take(&self.open, unreserved(MAX_WATCHES), "all readers"),
        }?;
        let watch = inventory.watch();
        let mut watcher = Watcher {
            instances: watch.snapshot.into(),
            removed_ids: VecDeque::new(),
            listed_at: watch.listed_at,
            in_snapshot: true,
            unacknowledged: filter.applied(),
            selection: Selection::new(filter),
            changes: watch.changes,
            stop: self.stop.clone(),
            _permits: [own, shared],
            clock: self.clock,
            client,
            queue_memory: HighWater::default(),
            selection_memory: HighWater::default(),
        };
        watcher.count_memory()?;
        (watcher.selection_memory).grow(&watcher.client, watcher.selection.bytes())?;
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
    /// The filter, until the first message has echoed it.
    unacknowledged: Option<InstanceFilter>,
    selection: Selection,
    changes: Receiver<Arc<InventoryChange>>,
    stop: CancellationToken,
    clock: WallClock,
    client: Arc<Client>,
    _permits: [Slot; 2],
    /// With the encoder's buffer.
    queue_memory: HighWater,
    selection_memory: HighWater,
}

/// Counts the most that something has needed, since buffers and sets never shrink.
#[derive(Default)]
struct HighWater {
    counted: usize,
    held: Vec<Held>,
}

impl HighWater {
    fn grow(&mut self, client: &Client, bytes: usize) -> Result<(), Status> {
        let needed = bytes.next_multiple_of(4 << 10);
        if needed > self.counted {
            self.held.push(client.memory.hold(needed - self.counted)?);
            self.counted = needed;
        }
        Ok(())
    }
}

impl Watcher {
    async fn next(mut self) -> Result<Option<(WatchInstancesResponse, Self)>, Status> {
        loop {
            self.refill().await?;
            let mut message = self.take_message();
            self.selection.narrow(&mut message);
            self.selection_memory
                .grow(&self.client, self.selection.bytes())?;
            if message != WatchInstancesResponse::default() {
                message.applied_filter = self.unacknowledged.take();
                return Ok(Some((message, self)));
            }
            // A snapshot in which nothing matches would otherwise hold the thread to its end.
            tokio::task::yield_now().await;
        }
    }

    /// Waits until there is something to send.
    async fn refill(&mut self) -> Result<(), Status> {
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
            self.count_memory()?;
            self.listed_at = change.listed_at;
        }
        Ok(())
    }

    fn count_memory(&mut self) -> Result<(), Status> {
        let ids: usize = (self.removed_ids.iter())
            .map(|id| size_of::<String>() + id.len())
            .sum();
        let encoded = ids + self.instances.iter().map(Packed::len).sum::<usize>();
        let queues = ids + self.instances.len() * size_of::<Packed>();
        (self.queue_memory).grow(&self.client, queues + encoded.min(2 * MESSAGE_BYTES))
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
            message.listed_at = Some(self.clock.timestamp(listed_at));
            message.snapshot_complete = std::mem::take(&mut self.in_snapshot);
        }
        message
    }
}
