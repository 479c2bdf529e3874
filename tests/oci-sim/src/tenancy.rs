//! All that the simulator knows, and its switches.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use serde_json::{Value, json};

use crate::auth::Sessions;
use crate::{
    COMPARTMENT, Instance, OTHER_SUBNET, REGION, ROUTE_TABLE, Refusal, Request, RouteTable, SUBNET,
    VCN, Vnic,
};

const SHUTDOWN_TIME: Duration = Duration::from_millis(200);

type Hook = Box<dyn FnOnce(&mut Tenancy) + Send>;

pub struct Tenancy {
    pub instances: BTreeMap<String, Instance>,
    /// Each subnet's VCN.
    pub subnets: BTreeMap<String, String>,
    pub route_tables: BTreeMap<String, RouteTable>,
    /// OCIDs and operations that the policy does not cover. A hidden compartment hides its
    /// instances, and a hidden tenancy hides everything.
    pub hidden: BTreeSet<String>,
    /// Operations that fail with 500.
    pub failing: BTreeSet<String>,
    /// Each is the answer to one request of its operation, in order.
    pub refusals: Vec<(&'static str, Refusal)>,
    /// Operations that do nothing, and answer 200 with this body.
    pub bodies: BTreeMap<String, String>,
    /// Operations that do nothing, and answer 200 with this many MiB of blanks.
    pub floods: BTreeMap<String, usize>,
    /// The most items on a page, whatever is asked.
    pub page_size: usize,
    /// Asking for more instances on a page than this takes half a minute.
    pub prompt_page_size: usize,
    /// Whether an empty page comes before each other one.
    pub empty_pages: bool,
    pub rules_per_table: usize,
    /// The answer to too many rules. Oracle does not say which it is.
    pub table_full: Refusal,
    /// The answer to a table with a rule whose private IP is gone; nor does it say this. With
    /// `None`, such a rule can be sent back, though not added.
    pub dead_rule: Option<Refusal>,
    /// What the metadata service says of the instance that asks.
    pub own_instance: Value,
    pub token_lifetime: Duration,
    /// Added to every reply.
    pub latency: Duration,
    /// Every request, in order of arrival.
    pub requests: Vec<Request>,
    pub(crate) sessions: Sessions,
    pub(crate) launched: u32,
    /// Instances that `TerminateInstance` was called on, and when.
    pub(crate) terminating: Vec<(Instant, String)>,
    hooks: Vec<(&'static str, Hook)>,
    limiter: DefaultDirectRateLimiter,
}

impl Tenancy {
    pub(crate) fn new() -> Self {
        let default_route = json!({
            "destination": "0.0.0.0/0",
            "destinationType": "CIDR_BLOCK",
            "networkEntityId": "ocid1.natgateway.oc1.phx.cluster",
        });
        let table = RouteTable {
            vcn: VCN.into(),
            rules: vec![default_route],
        };
        let subnets = [(SUBNET, VCN), (OTHER_SUBNET, "ocid1.vcn.oc1.phx.other")];
        Self {
            instances: BTreeMap::new(),
            subnets: subnets
                .map(|(subnet, vcn)| (subnet.into(), vcn.into()))
                .into(),
            route_tables: [(ROUTE_TABLE.into(), table)].into(),
            hidden: BTreeSet::new(),
            failing: BTreeSet::new(),
            refusals: Vec::new(),
            bodies: BTreeMap::new(),
            floods: BTreeMap::new(),
            page_size: 100,
            prompt_page_size: usize::MAX,
            empty_pages: false,
            rules_per_table: 200,
            table_full: Refusal(400, "LimitExceeded", "The table has too many rules."),
            dead_rule: Some(Refusal::no_private_ip()),
            own_instance: json!({
                "compartmentId": COMPARTMENT,
                "region": "phx",
                "canonicalRegionName": REGION,
                "regionInfo": {
                    "realmKey": "oc1",
                    "realmDomainComponent": "oraclecloud.com",
                    "regionKey": "PHX",
                    "regionIdentifier": REGION,
                },
            }),
            token_lifetime: Duration::from_secs(1200),
            latency: Duration::ZERO,
            requests: Vec::new(),
            sessions: Sessions::default(),
            launched: 0,
            terminating: Vec::new(),
            hooks: Vec::new(),
            limiter: limiter(100, 20),
        }
    }

    /// One bucket serves all operations: by default 100 requests, and 20 more a second.
    pub fn set_rate_limit(&mut self, burst: u32, per_second: u32) {
        self.limiter = limiter(burst, per_second);
    }

    pub fn revoke_tokens(&mut self) {
        self.sessions.clear();
    }

    /// Runs `act` once, when `operation` next arrives and before it is served.
    pub fn before(
        &mut self,
        operation: &'static str,
        act: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        self.hooks.push((operation, Box::new(act)));
    }

    pub(crate) fn run_hook(&mut self, operation: &str) {
        if let Some(place) = self.hooks.iter().position(|(on, _)| *on == operation) {
            self.hooks.remove(place).1(self);
        }
    }

    pub(crate) fn finish_terminations(&mut self) {
        let due = |(since, _): &mut (Instant, String)| since.elapsed() >= SHUTDOWN_TIME;
        for (_, id) in self.terminating.extract_if(.., due) {
            (self.instances.entry(id)).and_modify(|it| it.state = "TERMINATED".into());
        }
    }

    pub(crate) fn admits(&self) -> bool {
        self.limiter.check().is_ok()
    }

    pub(crate) fn visible_instances(&self) -> impl Iterator<Item = &Instance> {
        let shows = |id: &String| !self.hidden.contains(id);
        (self.instances.values()).filter(move |it| shows(&it.id) && shows(&it.compartment))
    }

    /// Each with whether it is its instance's primary one.
    pub(crate) fn live_vnics(&mut self) -> impl Iterator<Item = (&mut Vnic, bool)> {
        let live = self.instances.values_mut().filter(|it| !it.is_terminated());
        live.flat_map(|it| {
            it.vnics
                .iter_mut()
                .enumerate()
                .map(|(place, vnic)| (vnic, place == 0))
        })
    }
}

fn limiter(burst: u32, per_second: u32) -> DefaultDirectRateLimiter {
    let at_least_one = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
    RateLimiter::direct(
        Quota::per_second(at_least_one(per_second)).allow_burst(at_least_one(burst)),
    )
}
