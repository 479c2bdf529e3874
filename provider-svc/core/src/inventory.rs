//! What the provider knows of the cloud's instances, and the only code that reads them.
//!
//! A read is answered from the `store` if that is fresh enough. Otherwise it waits among the
//! `misses` for a batch of `lookups`, or for a `listing` if that comes first. `pacing` says when
//! a lookup leaves, and `schedule` when a listing begins.

mod addresses;
mod filter;
mod late_labels;
mod listing;
mod lookups;
mod metrics;
mod misses;
mod names;
mod pacing;
mod packed;
mod read;
mod schedule;
mod selection;
mod sight;
mod sought;
mod store;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bulkhead_proto::{NamingRules, v1::Instance};
use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Notify, broadcast},
    task::{JoinError, JoinSet},
    time::Instant,
};

pub(crate) use self::{
    addresses::{Holder, choose_holder, parse_address},
    filter::Filter,
    listing::MemberPage,
    packed::Packed,
    selection::Selection,
    store::InventoryChange,
};
use self::{
    metrics::InventoryMetrics, misses::Misses, pacing::LookupPacing, schedule::ListingSchedule,
    store::Store,
};
use crate::{
    budget::Budget,
    cloud::{Cloud, CloudError, ErrorKind},
};

#[derive(Clone, Debug)]
pub(crate) enum Query {
    ProviderId(String),
    NodeName(String),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ReadOptions {
    /// `None` accepts whatever a working refresh would hold.
    pub max_age: Option<Duration>,
    pub allow_stale: bool,
}

impl ReadOptions {
    /// Only a read that begins after the call will do.
    pub fn fresh() -> Self {
        Self {
            max_age: Some(Duration::ZERO),
            allow_stale: false,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub instance: Arc<Instance>,
    /// When the read that showed it began.
    pub read_at: Instant,
    pub stale: bool,
}

impl Answer {
    fn new(instance: Instance, read_at: Instant) -> Self {
        Self {
            instance: Arc::new(instance),
            read_at,
            stale: false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Inventory(Arc<InventoryParts>);

struct InventoryParts {
    cloud: Arc<dyn Cloud>,
    budget: Arc<Budget>,
    naming: NamingRules,
    metrics: InventoryMetrics,
    state: Mutex<InventoryState>,
    wake_lookups: Notify,
    wake_listing: Notify,
    listing_ended: Notify,
    wake_late_labels: Notify,
}

struct InventoryState {
    store: Store,
    misses: Misses,
    schedule: ListingSchedule,
    pacing: LookupPacing,
    started_at: Instant,
    last_stamp: Instant,
}

impl InventoryState {
    /// The time, never the same twice, so that "began after it was asked" is always decidable.
    fn stamp(&mut self) -> Instant {
        self.last_stamp = Instant::now().max(self.last_stamp + Duration::from_nanos(1));
        self.last_stamp
    }

    /// Answers the waiting reads that the store now can.
    fn answer_from_store(&mut self) {
        let Self { store, misses, .. } = self;
        misses.answer_any(|waiter| store.cached(&waiter.sought, waiter.not_before));
    }

    /// The earliest that a read may have begun, for a call made now.
    fn not_before(&mut self, options: ReadOptions) -> Instant {
        let max_age = (options.max_age).unwrap_or_else(|| self.schedule.default_max_age());
        let now = self.stamp();
        self.schedule.note_call(now);
        now.checked_sub(max_age).unwrap_or(self.started_at)
    }
}

/// The inventory at one moment, and every change after it.
pub(crate) struct InventoryWatch {
    pub snapshot: Vec<Packed>,
    pub listed_at: Option<Instant>,
    pub changes: broadcast::Receiver<Arc<InventoryChange>>,
}

pub(crate) struct InventoryStatus {
    pub instances: usize,
    pub listing_age: Option<Duration>,
    pub listing_error: Option<CloudError>,
    pub watchers: usize,
}

impl Inventory {
    /// Spawns the loops into `tasks`. They call the cloud only while there are callers, and never
    /// return: one that ends has panicked, and the inventory is then of no use.
    pub fn start(
        cloud: Arc<dyn Cloud>,
        budget: Arc<Budget>,
        naming: NamingRules,
        refresh_interval: Duration,
        registry: &mut Registry,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let now = Instant::now();
        let inventory = Self(Arc::new(InventoryParts {
            state: Mutex::new(InventoryState {
                store: Store::new(cloud.profile().network_id.clone()),
                misses: Misses::new(cloud.profile().lookup_batch),
                schedule: ListingSchedule::new(refresh_interval, now),
                pacing: LookupPacing::new(now),
                started_at: now,
                last_stamp: now,
            }),
            cloud,
            budget,
            naming,
            metrics: InventoryMetrics::register(registry),
            wake_lookups: Notify::new(),
            wake_listing: Notify::new(),
            listing_ended: Notify::new(),
            wake_late_labels: Notify::new(),
        }));
        registry.register_collector(Box::new(metrics::InventoryGauges(inventory.clone())));
        tasks.spawn(inventory.clone().dispatch_lookups());
        tasks.spawn(inventory.clone().keep_listing());
        tasks.spawn(inventory.clone().fetch_late_labels());
        tasks.spawn(inventory.clone().sweep());
        inventory
    }

    /// After a write: no read that began before now may answer for this instance.
    pub fn invalidate(&self, id: &str) {
        let mut state = self.0.state.lock();
        let now = state.stamp();
        state.store.invalidate(id, now);
    }

    /// However old. Costs no call.
    pub fn last_seen(&self, id: &str) -> Option<Arc<Instance>> {
        let answer = self.0.state.lock().store.get(id);
        answer.map(|answer| answer.instance)
    }

    pub fn watch(&self) -> InventoryWatch {
        let state = self.0.state.lock();
        let (snapshot, changes) = state.store.subscribe();
        self.0.wake_listing.notify_one();
        InventoryWatch {
            snapshot,
            listed_at: state.schedule.listed_at(),
            changes,
        }
    }

    /// In bytes, encoded.
    pub fn largest_instance(&self) -> usize {
        self.0.state.lock().store.largest
    }

    pub fn status(&self) -> InventoryStatus {
        let state = self.0.state.lock();
        InventoryStatus {
            instances: state.store.len(),
            listing_age: state.schedule.listed_at().map(|at| at.elapsed()),
            listing_error: state.schedule.error().cloned(),
            watchers: state.store.watchers(),
        }
    }

    /// Drops abandoned reads and old absences, so that neither grows without bound.
    async fn sweep(self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let state = &mut *self.0.state.lock();
            let now = Instant::now();
            state.misses.drop_abandoned();
            state.store.forget_absences(now, state.schedule.running());
        }
    }
}

/// Turns a panic over one odd reply into an error, so that the shared tasks live on.
async fn contained<T>(call: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
    let panicked = |_| {
        let message = "the provider could not read the cloud's reply; see its log";
        Err(CloudError::new(ErrorKind::Unavailable, "Panic", message))
    };
    (AssertUnwindSafe(call).catch_unwind().await).unwrap_or_else(panicked)
}

/// As [`sleep_or_wake`], for a loop with tasks of its own. A task's panic becomes the loop's, since
/// the state that it shares may be half changed.
async fn sleep_supervising(deadline: Option<Instant>, wake: &Notify, tasks: &mut JoinSet<()>) {
    tokio::select! {
        biased;
        Some(ended) = tasks.join_next() => pass_on_panic(ended),
        () = sleep_or_wake(deadline, wake) => {}
    }
}

/// Drops the tasks that have ended, for a loop that is too busy to sleep.
fn reap(tasks: &mut JoinSet<()>) {
    while let Some(ended) = tasks.try_join_next() {
        pass_on_panic(ended);
    }
}

fn pass_on_panic(ended: Result<(), JoinError>) {
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}

/// Sleeps until `deadline`, or for ever without one, unless woken.
async fn sleep_or_wake(deadline: Option<Instant>, wake: &Notify) {
    match deadline {
        Some(deadline) => drop(tokio::time::timeout_at(deadline, wake.notified()).await),
        None => wake.notified().await,
    }
}

#[cfg(test)]
pub(crate) mod tests;
