//! Judges what the services did against what really happened.
//!
//! It does no I/O and reads no clock. Every input is plain data, and every time is a `Duration`
//! since the run began, so a simulation on a paused clock can feed it as the soak does.
//!
//! | Tell it | With |
//! |---|---|
//! | The truth | [`Checker::launched`], [`Checker::record`], [`Checker::provider_started`], [`Checker::provider_frozen`], [`Checker::service_given_up`] |
//! | What Kubernetes shows | [`Checker::see_node`], [`Checker::see_listing_end`], [`Checker::see_services`] |
//! | What the cloud gets and holds | [`Checker::see_request`], [`Checker::see_table`] |
//!
//! [`Checker::violations`] may be read after any step, [`Checker::unsettled`] and
//! [`Checker::unsettled_services`] once all is calm, and [`Checker::conclude`] at the end.
//!
//! No verdict depends on how promptly it is fed. The workload records a permission just before it
//! takes effect, and only after a fresh read has shown the Node unharmed. A request bears the time
//! of its arrival.

mod budget;
mod cloud;
mod findings;
mod machine;
mod memory;
mod nodes;
mod removals;
mod routes;
mod services;
mod settled;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

pub use self::cloud::{CloudRequest, CloudWrite};
pub use self::findings::{Excuse, Findings, Rule, Violation};
pub use self::machine::{Fact, Machine};
pub use self::nodes::Seen;
pub use self::routes::{RouteState, Routes, Tables};
pub use self::services::{BalancerEdit, BalancerState, Balancers};
pub use self::settled::InstanceState;
use self::{budget::Budgets, machine::History, nodes::KnownNode, services::KnownServices};

/// An annotation with the ID of the instance whose kubelet registered the Node.
pub const MACHINE_MARK: &str = "soak.example/machine";
/// In its place, on a second Node of that instance.
pub const RIVAL_MARK: &str = "soak.example/rival";
/// An annotation on the Nodes that nobody may write to.
pub const FOREIGN_MARK: &str = "soak.example/foreign";
pub const POOL_LABEL: &str = "soak.example/pool";
pub const POOL_TAG: &str = "k8s.io/cluster-autoscaler/node-template/label/soak.example/pool";
pub const TAGGING_TAG: &str = "soak";
pub const OPT_IN_TAG: &str = "bulkhead.internal/terminate-on-delete";
pub const FINALIZER: &str = "bulkhead.internal/termination";
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// Of each rule. One fault in a service can break a rule thousands of times.
const VIOLATIONS_KEPT: usize = 10;

/// The services' settings that verdicts depend on.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The controller's `--missing-instance-grace`.
    pub grace: Duration,
    /// The controller's `--leader-elect-renew-deadline`.
    pub renew_deadline: Duration,
    /// The provider's `--replicas`.
    pub replicas: u32,
    /// The provider's shares, as a part of the default ones.
    pub share: f64,
}

pub struct Checker {
    settings: Settings,
    /// By scope, as are the budgets.
    tables: Vec<Tables>,
    budgets: Vec<Budgets>,
    /// By instance ID.
    machines: BTreeMap<String, History>,
    /// The machines that have had each pod CIDR, in order.
    holders: HashMap<String, Vec<String>>,
    /// By UID.
    nodes: BTreeMap<String, KnownNode>,
    services: KnownServices,
    /// When each provider was frozen.
    freezes: HashMap<String, Vec<Range<Duration>>>,
    memory: BTreeMap<&'static str, Vec<(Duration, u64)>>,
    findings: Findings,
    news: Vec<String>,
}

impl Checker {
    pub fn new(settings: Settings, tables: Tables) -> Self {
        Self {
            settings,
            tables: vec![tables],
            budgets: vec![Budgets::new(settings)],
            machines: BTreeMap::new(),
            holders: HashMap::new(),
            nodes: BTreeMap::new(),
            services: KnownServices::default(),
            freezes: HashMap::new(),
            memory: BTreeMap::new(),
            findings: Findings::default(),
            news: Vec::new(),
        }
    }

    /// Another account, with a budget like the first's. To be told before any request.
    pub fn add_scope(&mut self, tables: Tables) {
        self.tables.push(tables);
        self.budgets.push(self.budgets[0].clone());
    }

    /// The providers may also borrow this part of each account's buckets.
    pub fn allow_pool(&mut self, share: f64) {
        (self.budgets.iter_mut()).for_each(|budgets| budgets.pool_share = share);
    }

    pub fn launched(&mut self, machine: Machine) {
        let holders = self.holders.entry(machine.cidr.clone()).or_default();
        holders.push(machine.id.clone());
        self.machines
            .insert(machine.id.clone(), History::new(machine));
        self.count("machines launched");
    }

    /// # Panics
    ///
    /// If the machine was never `launched`.
    pub fn record(&mut self, id: &str, fact: Fact, at: Duration) {
        let history = self.machines.get_mut(id).expect("a launched machine");
        history.facts.push((at, fact));
        match fact {
            Fact::RegisteredAgain => history.deletion_judged = false,
            Fact::Recovered => self.judge_doubtful_removals(id),
            _ => {}
        }
    }

    pub fn provider_started(&mut self, name: &str, at: Duration) {
        (self.budgets.iter_mut()).for_each(|budgets| budgets.started(name, at));
    }

    /// To be told just before the thaw.
    pub fn provider_frozen(&mut self, name: &str, during: Range<Duration>) {
        self.freezes.entry(name.into()).or_default().push(during);
    }

    /// The machine kept the observer from running for this long, and so perhaps the services.
    pub fn stalled(&mut self, time: Duration) {
        self.findings.longest_stall = self.findings.longest_stall.max(time);
    }

    pub fn crashed(&mut self, name: &str, how: &str) {
        self.violate(Rule::Crashed, format!("{name}: {how}"));
    }

    pub fn never_settled(&mut self, faults: &[String]) {
        for fault in faults {
            self.violate(Rule::NeverSettled, fault.clone());
        }
    }

    pub fn see_memory(&mut self, name: &'static str, at: Duration, resident_bytes: u64) {
        self.memory
            .entry(name)
            .or_default()
            .push((at, resident_bytes));
    }

    pub fn count(&mut self, what: impl Into<String>) {
        *self.findings.counts.entry(what.into()).or_default() += 1;
    }

    pub fn violations(&self) -> &[Violation] {
        &self.findings.violations
    }

    /// A line for each violation and each excused loss since the last call.
    pub fn take_news(&mut self) -> Vec<String> {
        std::mem::take(&mut self.news)
    }

    pub fn summary(&self) -> String {
        let latest = self.memory.iter().filter_map(|(name, samples)| {
            Some(format!(
                "; {name} {:.1} MiB",
                memory::mebibytes(samples.last()?.1)
            ))
        });
        let (nodes, violations) = (self.nodes.len(), self.violations().len());
        format!(
            "{nodes} Nodes; {violations} violations{}",
            String::from_iter(latest)
        )
    }

    /// Judges what had to wait for the end.
    pub fn conclude(&mut self) -> Findings {
        for id in Vec::from_iter(self.machines.keys().cloned()) {
            self.judge_doubtful_removals(&id);
        }
        for (name, samples) in std::mem::take(&mut self.memory) {
            if let Some(trend) = memory::Trend::of(&samples) {
                self.findings.memory.push(format!("{name} {trend}"));
                if !trend.is_flat() {
                    self.violate(Rule::MemoryGrew, format!("{name} {trend}"));
                }
            }
        }
        self.findings.clone()
    }

    /// How much longer than usual a provider may have held a request back, within `stretch`.
    fn delay(&self, provider: &str, stretch: Range<Duration>) -> Duration {
        let freezes = self.freezes.get(provider).into_iter().flatten();
        let overlapping = freezes.filter(|it| it.start <= stretch.end && it.end >= stretch.start);
        let frozen: Duration = overlapping.map(|it| it.end - it.start).sum();
        frozen + self.findings.longest_stall
    }

    fn excuse(&mut self, excuse: Excuse, detail: Option<String>) {
        *self.findings.excuses.entry(excuse).or_default() += 1;
        (self.news).extend(detail.map(|detail| format!("excused, {excuse:?}: {detail}")));
    }

    /// Public for the rules that only the simulation has.
    pub fn violate(&mut self, rule: Rule, detail: String) {
        let violation = Violation { rule, detail };
        if self.violations().contains(&violation) {
            return;
        }
        self.count(format!("violation: {rule:?}"));
        let kept = self.violations().iter().filter(|old| old.rule == rule);
        if kept.count() < VIOLATIONS_KEPT {
            self.news.push(violation.to_string());
            self.findings.violations.push(violation);
        }
    }
}
