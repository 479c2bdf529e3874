//! What the checker can find.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    LiveNodeDeleted,
    ReadyNodeDeleted,
    ForeignNodeChanged,
    WrongInitialization,
    WrongTermination,
    ForeignRouteChanged,
    LiveRouteRemoved,
    WriteWar,
    BudgetExceeded,
    Crashed,
    NeverSettled,
    MemoryGrew,
    LoadBalancerLeaked,
    LiveLoadBalancerDeleted,
    LiveBackendRemoved,
    ForeignServiceChanged,
    BackendTerminated,
    NeedlessServiceWrite,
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

/// Every way in which the checker lets pass what a rule forbids. `docs/soak.md` states each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// A live machine's Node was deleted after the cloud had denied the machine for the grace.
    DeniedForTheGrace,
    /// A route went just after its Node had registered again.
    NodeJustReturned,
    /// A route went just after its pod CIDR had passed to another machine.
    CidrJustReused,
    /// A backend went just after its Node had registered again, or lost the label that excludes it.
    BackendJustReturned,
    /// A Node was deleted while the checker's watch was down, so it may have been Ready.
    ReadinessUnseen,
    /// A request came early for the budget, but by no more than others may have been delayed.
    BunchedRequest,
}

impl Excuse {
    pub const ALL: [Self; 6] = [
        Self::DeniedForTheGrace,
        Self::NodeJustReturned,
        Self::CidrJustReused,
        Self::BackendJustReturned,
        Self::ReadinessUnseen,
        Self::BunchedRequest,
    ];
}

#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The first few of each rule.
    pub violations: Vec<Violation>,
    /// How often each excuse was used, if it was.
    pub excuses: BTreeMap<Excuse, u64>,
    /// How often each episode, fault and observation came about, by names such as `fault: ...`.
    pub counts: BTreeMap<String, u64>,
    /// A line for each process whose memory was judged.
    pub memory: Vec<String>,
    /// The longest that the machine kept the checker from running.
    pub longest_stall: Duration,
}
