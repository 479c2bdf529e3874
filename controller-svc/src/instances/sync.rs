//! Keeps the mirror current: by the provider's watch, and by a slower refresh for what that misses.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bulkhead_client::Error;
use bulkhead_proto::v1::ListInstancesRequest;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tracing::{Instrument, debug, info_span};

use super::Instances;

const WATCH_RETRY: Duration = Duration::from_secs(1);
/// While listings fail there is no snapshot, and instances must be read by ID instead.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Progress {
    snapshot: watch::Sender<bool>,
    refreshed: AtomicBool,
}

impl Progress {
    pub fn has_snapshot(&self) -> bool {
        *self.snapshot.borrow()
    }

    pub fn has_refreshed(&self) -> bool {
        self.refreshed.load(Relaxed)
    }
}

impl Instances {
    pub(super) async fn watch(self: Arc<Self>) {
        loop {
            let ended = self.follow().await.err();
            debug!(?ended, "the instance watch ended");
            let advised = ended.and_then(|error| error.retry_after());
            sleep(advised.unwrap_or_default().max(WATCH_RETRY)).await;
        }
    }

    async fn follow(&self) -> Result<(), Error> {
        let began = Instant::now();
        let mut events = self.provider.watch_instances().await?;
        while let Some(event) = events.next().await? {
            for instance in event.instances {
                self.mirror.put_watched(instance);
            }
            for id in &event.removed_ids {
                self.mirror.remove(id);
            }
            if event.snapshot_complete {
                self.mirror.end_snapshot(began);
                self.sync.snapshot.send_replace(true);
            }
        }
        Ok(())
    }

    /// No instance is older than `frequency`: half of it passes here, and half in the provider.
    pub(super) async fn refresh_every(self: Arc<Self>, frequency: Duration) {
        let half = frequency / 2;
        let mut snapshot = self.sync.snapshot.subscribe();
        let _ = timeout(SNAPSHOT_PATIENCE, snapshot.wait_for(|complete| *complete)).await;
        self.nodes.until_synced().await;
        let mut listed = self.is_synced();
        loop {
            self.read_unlisted(listed, half).await;
            self.sync.refreshed.store(true, Relaxed);
            sleep(half).await;
            listed = self.list(half).instrument(info_span!("refresh")).await;
        }
    }

    /// Has the provider list the cloud, unless it has lately. The watch brings what changed.
    async fn list(&self, max_age: Duration) -> bool {
        let request = ListInstancesRequest {
            page_size: 1,
            max_age: max_age.try_into().ok(),
            ..ListInstancesRequest::default()
        };
        self.provider.list_instances(request).await.is_ok()
    }

    /// A listing covers the cluster's members. Joining Nodes ask for themselves.
    async fn read_unlisted(&self, listed: bool, max_age: Duration) {
        let covered = |id| listed && self.watched(id).is_some_and(|one| one.member);
        let all = self.nodes.all();
        let nodes = all.iter().filter(|node| {
            !node.is_uninitialized() && node.instance_id().is_some_and(|id| !covered(id))
        });
        let nodes: Vec<_> = nodes.cloned().collect();
        if !nodes.is_empty() {
            let span = info_span!("refresh", nodes = nodes.len());
            self.read(&nodes, max_age).instrument(span).await;
        }
    }
}
