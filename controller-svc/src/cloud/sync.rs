//! The tasks that keep the mirror current: the provider's watch, a slower refresh for what that
//! misses, and the rechecks.

use std::{sync::Arc, time::Duration};

use bulkhead_client::Error;
use bulkhead_decisions::model::Node;
use bulkhead_proto::v1::ListInstancesRequest;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tracing::{Instrument, Span, debug, info_span, warn};

use super::instances::Instances;
use crate::{change::Change, pace::Pace};

const WATCH_RETRY: Duration = Duration::from_secs(1);
/// While listings fail there is no snapshot, and instances must be read by ID instead.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(20);
/// Nodes tend to fall into doubt together.
const GATHER: Duration = Duration::from_millis(100);

pub(crate) async fn follow_inventory(instances: Arc<Instances>) {
    let warnings = Pace::new(1.0 / 60.0, 1);
    loop {
        let ended = follow(&instances).await.err();
        match &ended {
            Some(Error::Provider(status)) if is_refusal(status.code()) && warnings.try_take() => {
                warn!(
                    cause = status.message(),
                    "the provider refuses the instance watch"
                );
            }
            _ => debug!(
                ended = ended.as_ref().map(display),
                "the instance watch ended"
            ),
        }
        let advised = ended.and_then(|error| error.retry_after());
        sleep(advised.unwrap_or_default().max(WATCH_RETRY)).await;
    }
}

/// The others say that the provider is stopping, or that this watcher fell behind.
fn is_refusal(code: tonic::Code) -> bool {
    !matches!(code, tonic::Code::Unavailable | tonic::Code::Aborted)
}

async fn follow(instances: &Instances) -> Result<(), Error> {
    let (began, mirror) = (Instant::now(), &instances.mirror);
    let mut events = instances.provider.watch_instances().await?;
    while let Some(event) = events.next().await? {
        for instance in event.instances {
            mirror.put_watched(instance);
        }
        event.removed_ids.iter().for_each(|id| mirror.remove(id));
        if event.snapshot_complete {
            mirror.end_snapshot(began);
            instances.synced.set(true);
        }
    }
    Ok(())
}

/// No instance is older than `frequency`: half of it passes here, and half in the provider.
pub(crate) async fn refresh_every(frequency: Duration, instances: Arc<Instances>) {
    let half = frequency / 2;
    let _ = timeout(SNAPSHOT_PATIENCE, instances.synced.until(|synced| *synced)).await;
    instances.nodes.until_current().await;
    let mut listed = instances.is_synced();
    loop {
        // A listing covers the cluster's members. Joining Nodes ask for themselves.
        let covered = |id: &str| listed && instances.mirror.is_watched_member(id);
        let mut unlisted = instances.nodes.all();
        unlisted.retain(|node| {
            !node.is_uninitialized() && node.instance_id().is_some_and(|id| !covered(id))
        });
        let groups = instances.by_scope(unlisted).into_iter();
        join_all(groups.map(|nodes| refresh(&instances, nodes, half))).await;
        instances.refreshed.set(true);
        sleep(half).await;
        // Has the provider list the cloud, unless it has lately. The watch brings what changed.
        let request = ListInstancesRequest {
            page_size: 1,
            max_age: half.try_into().ok(),
            ..Default::default()
        };
        let listing = instances.provider.list_instances(request);
        listed = listing.instrument(info_span!("refresh")).await.is_ok();
    }
}

async fn refresh(instances: &Instances, nodes: Vec<Arc<Node>>, max_age: Duration) {
    let span = info_span!("refresh", nodes = nodes.len());
    instances.read(&nodes, max_age).instrument(span).await;
}

/// Asks afresh about every Node that is due, in one batch for each scope.
pub(crate) async fn keep_rechecking(instances: Arc<Instances>) {
    let rechecks = &instances.rechecks;
    let mut ticks = interval(rechecks.tick);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut batches = FuturesUnordered::new();
    loop {
        let at_tick = tokio::select! {
            biased;
            Some(()) = batches.next() => continue,
            _ = ticks.tick() => true,
            () = rechecks.newcomer.notified() => {
                sleep(GATHER).await;
                false
            }
        };
        for nodes in instances.by_scope(rechecks.take_due(at_tick)) {
            let span = info_span!("recheck", nodes = nodes.len());
            batches.push(recheck(&instances, nodes).instrument(span));
        }
    }
}

async fn recheck(instances: &Instances, nodes: Vec<Arc<Node>>) {
    for (node, reading) in nodes.iter().zip(instances.read_afresh(&nodes).await) {
        for controller in instances.rechecks.record(node, reading) {
            let _ = instances.subscriber.send(Change::Answered {
                node: node.name.clone(),
                controller,
                batch: Span::current(),
            });
        }
    }
}
