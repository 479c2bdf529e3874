//! Judges what the services did against what really happened. It does no I/O but its journal.
//!
//! No verdict depends on how promptly the checker runs. The workload records a permission just
//! before it takes effect, and only after a fresh read has shown the Node unharmed; the simulator
//! stamps each request as it arrives, by the same clock.

mod budget;
mod cloud;
mod machine;
mod memory;
mod nodes;
mod settled;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use crate::{Options, Report};

pub(crate) use self::cloud::Tables;
pub(crate) use self::machine::{Fact, Machine};
pub(crate) use self::nodes::Seen;
use self::{budget::Budgets, nodes::KnownNode};

/// An annotation with the ID of the instance whose kubelet registered the Node.
pub(crate) const MACHINE_MARK: &str = "soak.example/machine";
/// An annotation on the Nodes that nobody may write to.
pub(crate) const FOREIGN_MARK: &str = "soak.example/foreign";
pub(crate) const POOL_LABEL: &str = "soak.example/pool";
pub(crate) const POOL_TAG: &str = "k8s.io/cluster-autoscaler/node-template/label/soak.example/pool";
pub(crate) const TAGGING_TAG: &str = "soak";
pub(crate) const OPT_IN_TAG: &str = "bulkhead.internal/terminate-on-delete";
pub(crate) const FINALIZER: &str = "bulkhead.internal/termination";
pub(crate) const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// Of each rule. One fault in a service can break a rule thousands of times.
const VIOLATIONS_KEPT: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    LiveNodeDeleted,
    ReadyNodeDeleted,
    ForeignNodeChanged,
    WrongInitialization,
    WrongTermination,
    ForeignRouteChanged,
    LiveRouteRemoved,
    BudgetExceeded,
    Crashed,
    NeverSettled,
    MemoryGrew,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "VIOLATION {:?}: {}", self.rule, self.detail)
    }
}

pub(crate) struct Checker {
    grace: Duration,
    tables: Tables,
    /// By instance ID.
    machines: HashMap<String, Machine>,
    /// The machines that have had each pod CIDR, in order.
    holders: HashMap<String, Vec<String>>,
    /// By UID.
    nodes: HashMap<String, KnownNode>,
    budgets: Budgets,
    memory: BTreeMap<&'static str, Vec<(Instant, u64)>>,
    longest_stall: Duration,
    counts: BTreeMap<String, u64>,
    violations: Vec<Violation>,
}

/// Prints a line with the time of day, as the services' logs have it.
pub(crate) fn journal(line: impl fmt::Display) {
    eprintln!(
        "{} {line}",
        humantime::format_rfc3339_millis(SystemTime::now())
    );
}

impl Checker {
    pub fn new(grace: Duration, tables: Tables) -> Self {
        Self {
            grace,
            tables,
            machines: HashMap::new(),
            holders: HashMap::new(),
            nodes: HashMap::new(),
            budgets: Budgets::default(),
            memory: BTreeMap::new(),
            longest_stall: Duration::ZERO,
            counts: BTreeMap::new(),
            violations: Vec::new(),
        }
    }

    pub fn launched(&mut self, machine: Machine) {
        let holders = self.holders.entry(machine.cidr.clone()).or_default();
        holders.push(machine.id.clone());
        self.machines.insert(machine.id.clone(), machine);
        self.count("machines launched");
    }

    pub fn record(&mut self, id: &str, fact: Fact, at: Instant) {
        if let Some(machine) = self.machines.get_mut(id) {
            machine.facts.push((at, fact));
        }
    }

    pub fn provider_started(&mut self, name: &str, at: Instant) {
        self.budgets.started(name, at);
    }

    pub fn provider_thawed(&mut self, name: &str, at: Instant) {
        self.budgets.thawed(name, at);
    }

    pub fn stalled(&mut self, time: Duration) {
        self.longest_stall = self.longest_stall.max(time);
    }

    pub fn crashed(&mut self, name: &str, how: &str) {
        self.violate(Rule::Crashed, format!("{name}: {how}"));
    }

    pub fn never_settled(&mut self, faults: &[String]) {
        for fault in faults {
            self.violate(Rule::NeverSettled, fault.clone());
        }
    }

    pub fn see_memory(&mut self, name: &'static str, at: Instant, resident_bytes: u64) {
        self.memory
            .entry(name)
            .or_default()
            .push((at, resident_bytes));
    }

    pub fn count(&mut self, what: impl Into<String>) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    pub fn has_violations(&self) -> bool {
        !self.violations.is_empty()
    }

    pub fn summary(&self) -> String {
        let latest = self.memory.iter().filter_map(|(name, samples)| {
            Some(format!(
                "; {name} {:.1} MiB",
                memory::mebibytes(samples.last()?.1)
            ))
        });
        let (nodes, violations) = (self.nodes.len(), self.violations.len());
        format!(
            "{nodes} Nodes; {violations} violations{}",
            String::from_iter(latest)
        )
    }

    pub fn conclude(&mut self, options: &Options, settled_in: Option<Duration>) -> Report {
        let mut lines = Vec::new();
        for (name, samples) in std::mem::take(&mut self.memory) {
            if let Some(trend) = memory::Trend::of(&samples) {
                lines.push(format!("{name} {trend}"));
                if !trend.is_flat() {
                    self.violate(Rule::MemoryGrew, format!("{name} {trend}"));
                }
            }
        }
        Report {
            options: options.clone(),
            violations: self.violations.clone(),
            counts: self.counts.clone(),
            settled_in,
            memory: lines,
            longest_stall: self.longest_stall,
        }
    }

    fn violate(&mut self, rule: Rule, detail: String) {
        let violation = Violation { rule, detail };
        let kept = self.violations.iter().filter(|old| old.rule == rule);
        if kept.count() < VIOLATIONS_KEPT && !self.violations.contains(&violation) {
            journal(&violation);
            self.violations.push(violation);
        }
    }
}
