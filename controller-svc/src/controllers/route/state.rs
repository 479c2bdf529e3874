//! What the route controller keeps for a term, and its metrics.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bulkhead_decisions::{
    controllers::route::{
        Routes, by_urgency,
        condition::{PROBLEM_LABELS, RouteOutcome},
    },
    model::{Class, Node},
};
use bulkhead_proto::v1::RouteAction;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use crate::{
    metrics::{Counters, LeaderGauges},
    signal::Signal,
};

pub(super) const ACTION_LABELS: [(RouteAction, &str); 3] = [
    (RouteAction::Create, "create"),
    (RouteAction::Replace, "replace"),
    (RouteAction::Delete, "delete"),
];

pub(crate) struct Router {
    pub(super) policy: Arc<Routes>,
    pub(super) period: Duration,
    /// Set by every change that makes the pass under way out of date.
    pub(super) outdated: Signal<bool>,
    pub(super) memory: Mutex<Memory>,
    pub(super) metrics: RouteMetrics,
}

#[derive(Default)]
pub(super) struct Memory {
    pub last_pass: Option<Instant>,
    /// The kind of the warning that still stands.
    pub warned_of: Option<String>,
    /// The UIDs of Nodes whose last write failed. They queue behind the others.
    pub failed: HashSet<String>,
    /// The destinations of unwanted routes that could not be removed, once that has been logged.
    pub stuck: HashSet<String>,
    /// By name, until its condition is written: the Node as it was when its routes were asked for,
    /// and what came of them.
    pub outcomes: HashMap<Arc<str>, (Arc<Node>, RouteOutcome)>,
}

#[derive(Clone)]
pub(super) struct RouteMetrics {
    pub changes: Counters,
    pub problems: LeaderGauges,
    pub failing: LeaderGauges,
}

impl RouteMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let help = "Changes made to route tables";
        let actions = ACTION_LABELS.map(|(_, label)| label);
        let changes = Counters::new(registry, "route_changes", help, ("action", &actions));
        let help = "Destinations that the last pass could not put right";
        let labels = PROBLEM_LABELS.map(|(_, label)| label);
        let problems = LeaderGauges::new(registry, "route_problems", help, ("problem", &labels));
        let help = "1 while the provider cannot sync routes at all";
        let failing = LeaderGauges::single(registry, "route_sync_failing", help);
        Self {
            changes,
            problems,
            failing,
        }
    }
}

impl Router {
    pub(super) fn new(policy: Arc<Routes>, period: Duration, metrics: RouteMetrics) -> Self {
        Self {
            policy,
            period,
            outdated: Signal::default(),
            memory: Mutex::default(),
            metrics,
        }
    }

    pub(super) fn by_urgency<'a>(&self, nodes: &'a [Arc<Node>]) -> Vec<&'a Arc<Node>> {
        by_urgency(nodes, &self.memory.lock().failed)
    }

    pub(super) fn note_write(&self, node: &Node, has_failed: bool) {
        let failed = &mut self.memory.lock().failed;
        match has_failed {
            true => failed.insert(node.uid.clone()),
            false => failed.remove(&node.uid),
        };
    }
}

pub(super) fn what_routes_rest_on(node: &Node) -> (&str, &Class, &Option<Arc<str>>, &[String]) {
    (&node.uid, &node.class, &node.claim, &node.pod_cidrs)
}
