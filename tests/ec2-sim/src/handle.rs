//! What a test does to the simulated account, behind the API's back.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::account::Shared;
use crate::lagged::Lagged;
use crate::server::{self, Server};
use crate::{Fault, Instance, REGION, Request, RouteTable, RouteView, Settings, State};

/// Actions that the IAM policy in cloud-provider-aws's documentation does not grant.
const NOT_IN_UPSTREAM_POLICY: [&str; 13] = [
    "DeleteTags",
    "ModifyNetworkInterfaceAttribute",
    "ReplaceRoute",
    "TerminateInstances",
    "elb:DescribeInstanceHealth",
    "elb:DescribeTags",
    "elb:RemoveTags",
    "elb:SetLoadBalancerListenerSSLCertificate",
    "elbv2:DescribeTags",
    "elbv2:DescribeTargetGroupAttributes",
    "elbv2:ModifyTargetGroupAttributes",
    "elbv2:RemoveTags",
    "elbv2:SetSubnets",
];

/// One account in one region. ELB and STS answer at the same URL. It stops when the last clone goes.
///
/// Methods that change a resource panic if there is none with that ID.
#[derive(Clone)]
pub struct Ec2 {
    pub(crate) shared: Arc<Shared>,
    server: Arc<Server>,
}

impl Ec2 {
    pub fn start() -> io::Result<Self> {
        Self::start_in(REGION)
    }

    pub fn start_in(region: &str) -> io::Result<Self> {
        let shared = Arc::new(Shared::new(region));
        let server = Arc::new(Server::start(server::router(shared.clone()))?);
        Ok(Self { shared, server })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    pub fn region(&self) -> String {
        self.shared.lock().region.clone()
    }

    pub fn configure(&self, edit: impl FnOnce(&mut Settings)) {
        edit(&mut self.shared.lock().settings);
    }

    /// A running `m5.large` of the cluster, with one interface and one address.
    pub fn launch(&self) -> Instance {
        self.launch_with(|_| {})
    }

    pub fn launch_many(&self, count: usize) -> Vec<Instance> {
        (0..count).map(|_| self.launch()).collect()
    }

    /// As `launch`, edited before the API can see it.
    pub fn launch_with(&self, edit: impl FnOnce(&mut Instance)) -> Instance {
        let mut instance = {
            let mut account = self.shared.lock();
            let serial = account.launched;
            account.launched += 1;
            let zones = account
                .settings
                .zones
                .iter()
                .filter(|z| z.kind == "availability-zone");
            let zones: Vec<_> = zones.collect();
            let zone = zones[serial as usize % zones.len()];
            Instance::numbered(serial, &account.region, &zone.name)
        };
        edit(&mut instance);
        self.shared.lock().fleet.insert(instance)
    }

    /// The truth, even while the API hides it.
    pub fn instance(&self, id: &str) -> Option<Instance> {
        self.shared.lock().fleet.get(id).cloned()
    }

    pub fn instances(&self) -> Vec<Instance> {
        self.shared.lock().fleet.all().cloned().collect()
    }

    /// `edit` must neither change the ID nor call the simulator.
    #[track_caller]
    pub fn update(&self, id: &str, edit: impl FnOnce(&mut Instance)) -> Instance {
        let updated = self.shared.lock().fleet.update(id, Duration::ZERO, edit);
        let Some(instance) = updated else {
            panic!("the simulator has no instance {id}")
        };
        instance
    }

    #[track_caller]
    pub fn set_state(&self, id: &str, state: State) {
        self.update(id, |instance| instance.state = state);
    }

    /// Terminated at once: it keeps its ID, placement and tags, and loses its network.
    #[track_caller]
    pub fn terminate(&self, id: &str) {
        self.set_state(id, State::Terminated);
    }

    /// Forgotten, as an hour after termination.
    pub fn purge(&self, id: &str) {
        self.shared.lock().fleet.remove(id);
    }

    #[track_caller]
    pub fn set_hidden(&self, id: &str, hidden: bool) {
        self.update(id, |instance| instance.hidden = hidden);
    }

    /// Adds a table with the cluster's tag and the local route, and returns its ID.
    pub fn add_route_table(&self) -> String {
        self.add_route_table_with(|_| {})
    }

    /// `edit` must not call the simulator.
    pub fn add_route_table_with(&self, edit: impl FnOnce(&mut RouteTable)) -> String {
        let mut account = self.shared.lock();
        let mut table = RouteTable::numbered(account.tables.len());
        edit(&mut table);
        let id = table.id.clone();
        account.tables.insert(id.clone(), Lagged::new(table));
        id
    }

    #[track_caller]
    pub fn route_table(&self, id: &str) -> RouteTable {
        let table = self
            .shared
            .lock()
            .tables
            .get(id)
            .map(|table| table.current().clone());
        let Some(table) = table else {
            panic!("the simulator has no route table {id}")
        };
        Arc::unwrap_or_clone(table)
    }

    /// `edit` must not call the simulator.
    #[track_caller]
    pub fn update_route_table(&self, id: &str, edit: impl FnOnce(&mut RouteTable)) {
        let mut account = self.shared.lock();
        let Some(stored) = account.tables.get_mut(id) else {
            panic!("the simulator has no route table {id}")
        };
        let mut table = RouteTable::clone(stored.current());
        edit(&mut table);
        stored.set(table, Duration::ZERO);
    }

    /// A table's routes by destination, the local one included.
    #[track_caller]
    pub fn routes(&self, table_id: &str) -> BTreeMap<String, RouteView> {
        let table = self.route_table(table_id);
        let fleet = &self.shared.lock().fleet;
        table
            .routes
            .iter()
            .map(|route| (route.destination.clone(), route.view(fleet)))
            .collect()
    }

    /// Of several faults that fit a request, the one injected first strikes.
    pub fn inject(&self, fault: Fault) {
        self.shared.lock().faults.push(fault);
    }

    /// Also lets the requests that hang go on.
    pub fn clear_faults(&self) {
        self.shared.lock().faults.clear();
        self.shared.faults_cleared.send_replace(());
    }

    /// Answers `action` with 403 `UnauthorizedOperation`, or ELB's `AccessDenied`.
    pub fn deny(&self, action: &str) {
        self.shared.lock().denied.insert(action.into());
    }

    pub fn allow(&self, action: &str) {
        self.shared.lock().denied.remove(action);
    }

    /// Denies what cloud-provider-aws's documented IAM policy does not grant.
    pub fn use_upstream_policy(&self) {
        NOT_IN_UPSTREAM_POLICY
            .iter()
            .for_each(|action| self.deny(action));
    }

    /// Replaces a bucket with a full one. Buckets are named after their action; there are also
    /// `DescribeInstances:unfiltered`, `DescribeSecurityGroups:unfiltered` and
    /// `TerminateInstances:instances`. ELB's are `elb:` or `elbv2:`, then `non-mutating`,
    /// `registration`, `mutating` or `resource-intensive`, and `account`, which every call pays too.
    pub fn set_bucket(&self, name: &str, size: f64, refill_per_second: f64) {
        self.shared
            .lock()
            .buckets
            .set(name, size, refill_per_second);
    }

    /// Empties a bucket, as another user of the account might.
    pub fn drain_bucket(&self, name: &str) {
        self.shared.lock().buckets.drain(name, Instant::now());
    }

    /// Every request since the start or `clear_requests`, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.lock().log.values().cloned().collect()
    }

    pub fn requests_for(&self, action: &str) -> Vec<Request> {
        self.shared
            .lock()
            .log
            .values()
            .filter(|r| r.action == action)
            .cloned()
            .collect()
    }

    /// `requests` and `clear_requests` in one step, so that none slips between them.
    pub fn take_requests(&self) -> Vec<Request> {
        let log = std::mem::take(&mut self.shared.lock().log);
        log.into_values().collect()
    }

    pub fn clear_requests(&self) {
        self.shared.lock().log.clear();
    }

    /// How many logged requests satisfy `condition`, which must not call the simulator.
    pub fn count(&self, condition: impl Fn(&Request) -> bool) -> usize {
        self.shared
            .lock()
            .log
            .values()
            .filter(|request| condition(request))
            .count()
    }

    /// Failed requests count too.
    pub fn calls(&self, action: &str) -> usize {
        self.count(|request| request.action == action)
    }

    pub fn total_calls(&self) -> usize {
        self.shared.lock().log.len()
    }

    pub fn calls_by_action(&self) -> BTreeMap<String, usize> {
        let mut calls = BTreeMap::new();
        for request in self.shared.lock().log.values() {
            *calls.entry(request.action.clone()).or_default() += 1;
        }
        calls
    }

    pub fn writes(&self) -> usize {
        self.count(Request::is_write)
    }

    pub fn throttled(&self) -> usize {
        self.count(Request::was_throttled)
    }
}
