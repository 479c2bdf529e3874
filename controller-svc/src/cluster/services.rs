//! Every Service of the cluster, and whether that knowledge is current. Only a term that runs the
//! `service` controller has it, so it was always listed under that term.

use std::{collections::BTreeMap, sync::Arc};

use bulkhead_decisions::{
    controllers::service::trim,
    model::{Cloud, Service, VersionedService},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    change::{Change, Subscriber},
    signal::Signal,
};

/// Each Service and its `resourceVersion`, by UID.
pub(super) type ByUid = BTreeMap<Arc<str>, (Arc<Service>, u64)>;

pub(crate) struct Services {
    cloud: Arc<Cloud>,
    subscriber: Subscriber,
    by_uid: Mutex<ByUid>,
    failure: Mutex<Option<String>>,
    /// The number of the listing that the view rests on. `None` while its watch is broken.
    pub(super) current: Signal<Option<u64>>,
    /// Rung with each announcement of a Service.
    pub(super) changed: Notify,
}

impl Services {
    pub fn new(cloud: Arc<Cloud>, subscriber: Subscriber) -> Arc<Self> {
        Arc::new(Self {
            cloud,
            subscriber,
            by_uid: Mutex::default(),
            failure: Mutex::default(),
            current: Signal::default(),
            changed: Notify::new(),
        })
    }

    pub fn get(&self, uid: &str) -> Option<Arc<Service>> {
        Some(self.get_versioned(uid)?.0)
    }

    pub(super) fn get_versioned(&self, uid: &str) -> Option<(Arc<Service>, u64)> {
        self.by_uid.lock().get(uid).cloned()
    }

    /// Those that have a load balancer or may have one, in order of UID.
    pub fn balanced(&self) -> Vec<Arc<Service>> {
        let by_uid = self.by_uid.lock();
        let all = by_uid.values().map(|(service, _)| service);
        all.filter(|it| matters(it)).cloned().collect()
    }

    pub fn is_current(&self) -> bool {
        self.current.get().is_some()
    }

    /// Why the Services cannot be listed or watched.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    pub(super) fn set_failure(&self, failure: Option<String>) {
        let is_failing = failure.is_some();
        if std::mem::replace(&mut *self.failure.lock(), failure).is_some() != is_failing {
            let _ = self.subscriber.send(Change::ServiceWatch);
        }
    }

    pub(super) fn trimmed(&self, seen: VersionedService) -> (Arc<Service>, u64) {
        let mut service = seen.service;
        trim(&mut service, &self.cloud.identity);
        (Arc::new(service), seen.version)
    }

    pub(super) fn replace(&self, listed: ByUid, listing: u64) {
        let by_uid = &mut *self.by_uid.lock();
        let mut before = std::mem::replace(by_uid, listed);
        for (uid, (new, _)) in by_uid.iter() {
            self.announce(before.remove(uid).map(|(old, _)| old), Some(new.clone()));
        }
        for (old, _) in before.into_values() {
            self.announce(Some(old), None);
        }
        self.current.set(Some(listing));
        let _ = self.subscriber.send(Change::ServiceWatch);
    }

    pub(super) fn put(&self, seen: VersionedService) {
        self.store(&mut self.by_uid.lock(), self.trimmed(seen));
    }

    /// Takes in the answer to a write of our own. Only the watch adds and removes Services.
    pub(super) fn refresh(&self, seen: VersionedService, asked_under: Option<u64>) -> Arc<Service> {
        let (by_uid, seen) = (&mut *self.by_uid.lock(), self.trimmed(seen));
        let service = seen.0.clone();
        let is_current = asked_under.is_some() && asked_under == self.current.get();
        if is_current && by_uid.contains_key(&service.uid) {
            self.store(by_uid, seen);
        }
        service
    }

    /// It is announced as deleted, unlike one that is only missing from a listing.
    pub(super) fn remove(&self, uid: &str) {
        let by_uid = &mut *self.by_uid.lock();
        if let Some((mut old, _)) = by_uid.remove(uid) {
            Arc::make_mut(&mut old).deleted = true;
            self.announce(Some(old), None);
        }
    }

    fn store(&self, by_uid: &mut ByUid, (new, version): (Arc<Service>, u64)) {
        let (old, known_version) = by_uid.get(&new.uid).cloned().unzip();
        if known_version <= Some(version) || new.unreadable {
            by_uid.insert(new.uid.clone(), (new.clone(), version));
            self.announce(old, Some(new));
        }
    }

    fn announce(&self, old: Option<Arc<Service>>, new: Option<Arc<Service>>) {
        if old != new && old.iter().chain(&new).any(|it| matters(it)) {
            self.changed.notify_waiters();
            let _ = self.subscriber.send(Change::Service { old, new });
        }
    }
}

fn matters(service: &Service) -> bool {
    service.is_load_balancer || service.has_finalizer() || service.unreadable
}
