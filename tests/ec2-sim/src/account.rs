//! Everything that the simulator knows, behind one lock.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::bucket::Buckets;
use crate::fault::Fault;
use crate::fleet::Fleet;
use crate::iam::Statement;
use crate::lagged::Lagged;
use crate::request::Request;
use crate::route::RouteTable;
use crate::settings::Settings;
use crate::store::Stores;
use crate::view::{Hook, View};
use crate::{Backend, Health, Resource};

pub(crate) struct Account {
    pub(crate) region: String,
    pub(crate) settings: Settings,
    pub(crate) fleet: Fleet,
    pub(crate) launched: u32,
    pub(crate) tables: BTreeMap<String, Lagged<RouteTable>>,
    pub(crate) stores: Stores,
    /// How many load balancers, listeners, target groups and security groups were ever made.
    pub(crate) created: u64,
    /// What a deleted listener or load balancer still holds, and until when.
    pub(crate) holds: HashMap<String, Instant>,
    /// By pool and backend.
    pub(crate) health: HashMap<(String, Backend), Health>,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) buckets: Buckets,
    pub(crate) denied: BTreeSet<String>,
    /// None while no policies are enforced.
    pub(crate) policies: Option<Vec<Statement>>,
    pub(crate) faults: Vec<Fault>,
    /// By serial number, which also seeds the reply's shuffling.
    pub(crate) log: BTreeMap<u64, Request>,
    pub(crate) received: u64,
}

impl Account {
    pub(crate) fn next_serial(&mut self) -> u64 {
        self.created += 1;
        self.created
    }

    /// Stores it as the API does, so that reads lag.
    pub(crate) fn write<T: Resource>(&mut self, resource: T) {
        T::store_mut(&mut self.stores).put(resource, self.settings.write_lag);
    }

    pub(crate) fn erase<T: Resource>(&mut self, key: &str) {
        T::store_mut(&mut self.stores).remove(key, self.settings.write_lag);
    }

    pub(crate) fn hold<'a>(&mut self, keys: impl Iterator<Item = &'a String>) {
        let until = Instant::now() + self.settings.release_time;
        self.holds.extend(keys.map(|key| (key.clone(), until)));
    }

    pub(crate) fn is_held(&self, key: &str) -> bool {
        (self.holds.get(key)).is_some_and(|until| Instant::now() < *until)
    }

    /// Tells faults and hooks of a write that took effect.
    pub(crate) fn wrote(&mut self, request: &Request) {
        self.faults.iter_mut().for_each(Fault::count_write);
        let mut hooks = std::mem::take(&mut self.hooks);
        for hook in &mut hooks {
            hook(request, &View(self));
        }
        self.hooks = hooks;
    }
}

/// Sixteen hex digits, so that the order of IDs is not the order of creation.
pub(crate) fn scrambled(serial: u64) -> String {
    format!("{:016x}", serial.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

pub(crate) struct Shared {
    account: Mutex<Account>,
    /// Wakes the requests that hang.
    pub(crate) faults_cleared: watch::Sender<()>,
}

impl Shared {
    pub(crate) fn new(region: &str) -> Self {
        let mut account = Account {
            region: region.into(),
            settings: Settings::for_region(region),
            fleet: Fleet::default(),
            launched: 0,
            tables: BTreeMap::new(),
            stores: Stores::default(),
            created: 0,
            holds: HashMap::new(),
            health: HashMap::new(),
            hooks: Vec::new(),
            buckets: Buckets::default(),
            denied: BTreeSet::new(),
            policies: None,
            faults: Vec::new(),
            log: BTreeMap::new(),
            received: 0,
        };
        account.furnish();
        Self {
            account: Mutex::new(account),
            faults_cleared: watch::Sender::new(()),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Account> {
        let mut account = self.account.lock();
        account.fleet.settle(Instant::now());
        account
    }
}
