//! Takes in the results of one sync. Each Node's condition is written as soon as its own are in.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use bulkhead_decisions::{
    controllers::route::{
        condition::{self, RouteOutcome},
        words,
    },
    model::Node,
};
use bulkhead_proto::v1::{RouteAction, RouteProblem, SyncRoutesResponse};
use tracing::{info, info_span, warn};

use super::Router;
use crate::context::Context;

pub(super) const ACTION_LABELS: [(RouteAction, &str); 3] = [
    (RouteAction::Create, "create"),
    (RouteAction::Replace, "replace"),
    (RouteAction::Delete, "delete"),
];

pub(super) struct Results<'a> {
    router: &'a Router,
    cx: &'a Context,
    /// The Nodes that asked for each pair of destination and providerID.
    askers: HashMap<(String, String), Vec<&'a Arc<Node>>>,
    /// By UID: the worst result so far, and how many are still to come.
    open: HashMap<&'a str, (RouteOutcome, usize)>,
    pub problems: Vec<RouteProblem>,
    /// The destinations of unwanted routes that could not be removed.
    pub stuck: HashSet<String>,
    /// The Nodes whose scope has no table to sync, by the cause.
    pub without_tables: BTreeMap<String, Vec<&'a Arc<Node>>>,
}

impl<'a> Results<'a> {
    pub fn new(router: &'a Router, cx: &'a Context, routed: &[&'a Arc<Node>]) -> Self {
        let (mut askers, mut open) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for &node in routed {
            open.insert(&*node.uid, (RouteOutcome::Routed, node.pod_cidrs.len()));
            for cidr in &node.pod_cidrs {
                let key = (cidr.clone(), node.provider_id.clone().unwrap_or_default());
                askers.entry(key).or_default().push(node);
            }
        }
        Self {
            router,
            cx,
            askers,
            open,
            problems: Vec::new(),
            stuck: HashSet::new(),
            without_tables: BTreeMap::new(),
        }
    }

    pub fn take_in(&mut self, result: &SyncRoutesResponse) {
        let problem = result.error.as_ref().map(|_| result.problem());
        let cause = result.error.as_ref().map_or("", |error| &error.message);
        self.problems.extend(problem);
        let destination = &result.destination;
        let key = (destination.clone(), result.provider_id.clone());
        let node = self.askers.get_mut(&key).and_then(Vec::pop);
        self.tell_of_changes(node.map(|node| &*node.name), result);

        let Some(node) = node else {
            if problem == Some(RouteProblem::WriteFailed) {
                self.stuck.insert(destination.clone());
                if self.router.memory.lock().stuck.insert(destination.clone()) {
                    warn!(
                        destination,
                        cause, "failed to delete a route that no Node wants"
                    );
                }
            }
            return;
        };
        if problem == Some(RouteProblem::NoTable) {
            return (self.without_tables.entry(cause.to_owned()).or_default()).push(node);
        }
        let mut outcome = RouteOutcome::of(problem);
        let is_dead = || (self.cx.view.instances.of(node)).is_some_and(|it| it.is_terminated());
        if outcome >= RouteOutcome::Refused {
            let (name, why) = (&node.name, words::problem(result));
            let message = format!("Could not create route {destination} for node {name}: {why}");
            self.cx.writer.warn(node, words::FAILED, message);
        } else if problem == Some(RouteProblem::TargetDown) && node.is_ready() && is_dead() {
            // Its routes go. One that is not Ready is about to be deleted, and needs no condition.
            outcome = RouteOutcome::Missing;
        } else if problem.is_some() && condition::is_closed_by_us(node) {
            let message = format!("The route {destination} is not made yet: {cause}");
            self.cx.writer.inform(node, words::WAITING, message);
        }
        if problem.is_none() && !result.changes.is_empty() {
            self.router.memory.lock().tables = result.changes.len();
        }
        if let Some((worst, left)) = self.open.get_mut(node.uid.as_str()) {
            (*worst, *left) = (outcome.max(*worst), left.saturating_sub(1));
            if let (worst, 0) = (*worst, *left) {
                self.settle(node, worst);
            }
        }
    }

    fn settle(&self, node: &Arc<Node>, outcome: RouteOutcome) {
        let latest = self.cx.view.nodes.get(&node.name);
        if latest.is_some_and(|now| now.uid == node.uid) {
            self.router
                .note_write(node, outcome >= RouteOutcome::Refused);
            self.router.conclude(self.cx, node, outcome);
        }
    }

    fn tell_of_changes(&self, name: Option<&str>, result: &SyncRoutesResponse) {
        if self.cx.writer.is_dry_run() {
            return;
        }
        let destination = &result.destination;
        for change in &result.changes {
            let known = ACTION_LABELS
                .iter()
                .find(|(one, _)| *one == change.action());
            let (action, table) = (known.map_or("change", |(_, label)| label), &change.table_id);
            let _span = info_span!("changed", node = name, destination, action).entered();
            info!(table, "changed a route");
            self.router.changes.inc(action);
        }
    }
}
