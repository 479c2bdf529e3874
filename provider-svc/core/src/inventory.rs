//! What the provider knows of the cloud's instances, and the only code that reads them.
//!
//! A read is answered from the `store` if that is fresh enough. Otherwise it waits among the
//! `misses` for a batch of `lookups`, or for a `listing` if that comes first.

mod late_labels;
mod listing;
mod lookups;
mod metrics;
mod misses;
mod names;
mod packed;
mod read;
mod schedule;
mod store;
mod target;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bulkhead_proto::{NamingRules, v1::Instance};
use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Notify, broadcast},
    task::JoinSet,
    time::Instant,
};

use self::{metrics::Metrics, misses::Misses, schedule::Schedule, store::Store};
pub(crate) use self::{packed::Packed, store::InventoryChange};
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

#[derive(Clone)]
pub(crate) struct Inventory(Arc<Inner>);

struct Inner {
    cloud: Arc<dyn Cloud>,
    budget: Arc<Budget>,
    naming: NamingRules,
    metrics: Metrics,
    state: Mutex<State>,
    wake_lookups: Notify,
    wake_listing: Notify,
    listing_ended: Notify,
    wake_late_labels: Notify,
}

struct State {
    store: Store,
    misses: Misses,
    schedule: Schedule,
    last_stamp: Instant,
}

impl State {
    /// The time, never the same twice, so that "began after it was asked" is always decidable.
    fn stamp(&mut self) -> Instant {
        self.last_stamp = Instant::now().max(self.last_stamp + Duration::from_nanos(1));
        self.last_stamp
    }

    /// The earliest that a read may have begun, for a call made now.
    fn not_before(&mut self, options: ReadOptions) -> Instant {
        let max_age = (options.max_age).unwrap_or_else(|| self.schedule.default_max_age());
        let now = self.stamp();
        self.schedule.note_caller(now);
        now.checked_sub(max_age).unwrap_or(self.schedule.started_at)
    }
}

/// The inventory at one moment, and every change after it.
pub(crate) struct Watch {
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
    /// Starts the background work, which calls the cloud only while there are callers.
    pub fn start(
        cloud: Arc<dyn Cloud>,
        budget: Arc<Budget>,
        naming: NamingRules,
        refresh_interval: Duration,
        registry: &mut Registry,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let now = Instant::now();
        let inventory = Self(Arc::new(Inner {
            state: Mutex::new(State {
                store: Store::new(cloud.profile().network_id.clone()),
                misses: Misses::new(cloud.profile().lookup_batch),
                schedule: Schedule::new(refresh_interval, now),
                last_stamp: now,
            }),
            cloud,
            budget,
            naming,
            metrics: Metrics::register(registry),
            wake_lookups: Notify::new(),
            wake_listing: Notify::new(),
            listing_ended: Notify::new(),
            wake_late_labels: Notify::new(),
        }));
        registry.register_collector(Box::new(metrics::Gauges(inventory.clone())));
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

    pub fn watch(&self) -> Watch {
        let state = self.0.state.lock();
        let (snapshot, changes) = state.store.subscribe();
        self.0.wake_listing.notify_one();
        Watch {
            snapshot,
            listed_at: state.schedule.listed_at,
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
            listing_age: state.schedule.listed_at.map(|at| at.elapsed()),
            listing_error: state.schedule.error.clone(),
            watchers: state.store.watchers(),
        }
    }

    /// Keeps what callers and the cloud leave behind bounded.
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

/// Sleeps until `deadline`, or for ever without one, unless woken.
async fn sleep_or_wake(deadline: Option<Instant>, wake: &Notify) {
    match deadline {
        Some(deadline) => drop(tokio::time::timeout_at(deadline, wake.notified()).await),
        None => wake.notified().await,
    }
}

#[cfg(test)]
mod tests;
