//! Takes in the results of one sync. Each Node's condition is written as soon as its own are in.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use bulkhead_decisions::{
    controllers::route::condition::{self, RouteOutcome},
    model::Node,
};
use bulkhead_proto::v1::{RouteAction, RouteProblem, SyncRoutesResponse};
use tracing::{Span, info, info_span, warn};

use super::Router;
use crate::context::{Context, Job};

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
        let outcome = RouteOutcome::of(problem);
        if outcome >= RouteOutcome::Refused {
            let advice = match problem {
                Some(RouteProblem::Contested) => "; no two Nodes may have overlapping pod CIDRs",
                Some(RouteProblem::NotAllowed) => "; check the Node, and --cluster-cidr",
                _ => "",
            };
            let (uid, name) = (&node.uid, &node.name);
            let message = format!(
                "Could not create route {uid} {destination} for node {name}: {cause}{advice}"
            );
            self.cx.writer.warn(node, "FailedToCreateRoute", message);
        }
        if let Some((worst, left)) = self.open.get_mut(node.uid.as_str()) {
            (*worst, *left) = (outcome.max(*worst), left.saturating_sub(1));
            if let (worst, 0) = (*worst, *left) {
                self.settle(node, worst);
            }
        }
    }

    fn settle(&self, node: &Arc<Node>, outcome: RouteOutcome) {
        let (cx, router) = (self.cx, self.router);
        let latest = cx.view.nodes.get(&node.name);
        let Some(latest) = latest.filter(|now| now.uid == node.uid) else {
            return;
        };
        router.note_write(node, outcome >= RouteOutcome::Refused);
        let outcomes = &mut router.memory.lock().outcomes;
        // A write that is under way may be about to change the Node.
        if condition::change(&latest, outcome).is_some() || outcomes.contains_key(&node.name) {
            outcomes.insert(node.name.clone(), (node.clone(), outcome));
            cx.wake_within(Job::Node(node.name.clone()), Span::current());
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
