//! Everything that the simulator knows, behind one lock.

use std::collections::{BTreeMap, BTreeSet};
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

pub(crate) struct Account {
    pub(crate) region: String,
    pub(crate) settings: Settings,
    pub(crate) fleet: Fleet,
    pub(crate) launched: u32,
    pub(crate) tables: BTreeMap<String, Lagged<RouteTable>>,
    pub(crate) buckets: Buckets,
    pub(crate) denied: BTreeSet<String>,
    /// None while no policies are enforced.
    pub(crate) policies: Option<Vec<Statement>>,
    pub(crate) faults: Vec<Fault>,
    /// By serial number, which also seeds the reply's shuffling.
    pub(crate) log: BTreeMap<u64, Request>,
    pub(crate) received: u64,
}

pub(crate) struct Shared {
    account: Mutex<Account>,
    /// Wakes the requests that hang.
    pub(crate) faults_cleared: watch::Sender<()>,
}

impl Shared {
    pub(crate) fn new(region: &str) -> Self {
        let account = Account {
            region: region.into(),
            settings: Settings::for_region(region),
            fleet: Fleet::default(),
            launched: 0,
            tables: BTreeMap::new(),
            buckets: Buckets::default(),
            denied: BTreeSet::new(),
            policies: None,
            faults: Vec::new(),
            log: BTreeMap::new(),
            received: 0,
        };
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
