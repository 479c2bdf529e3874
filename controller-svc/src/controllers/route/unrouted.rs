//! Tells each Node that has no route why, and counts them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bulkhead_decisions::{
    controllers::route::{
        condition::{RouteOutcome, is_closed_by_us},
        words,
    },
    model::{Networks, Node},
};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::Router;
use crate::context::Context;

/// Often enough that a Node always has an Event, which lives for an hour.
pub(super) const RETOLD_AFTER: Duration = Duration::from_mins(30);
/// Under the shortest run of a sync, so that a steady stream of Nodes is told too.
const LOOK_AT_WAITS_EVERY: Duration = Duration::from_millis(900);
/// A shorter wait is not worth an Event.
const SHORTEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Waiting,
    Failed,
    NoTable,
    NotConfigured,
}

impl Cause {
    pub const ALL: [Self; 4] = [
        Self::Waiting,
        Self::Failed,
        Self::NoTable,
        Self::NotConfigured,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Failed => "failed",
            Self::NoTable => "no_table",
            Self::NotConfigured => "not_configured",
        }
    }
}

impl Router {
    pub(super) fn tell_of_overlooked(&self, cx: &Context, nodes: &[Arc<Node>], networks: Networks) {
        // Until the instances are known, a delegated prefix would look unrouted.
        let instances = &cx.view.instances;
        let overlooked = Vec::from_iter(nodes.iter().filter(|node| {
            let is_overlooked = |it: Arc<_>| self.policy.is_overlooked(node, Some(&*it), networks);
            !node.pod_cidrs.is_empty() && instances.of(node).is_some_and(is_overlooked)
        }));
        self.unrouted
            .count(overlooked.iter().map(|_| Cause::NotConfigured.label()));
        let why = words::HOW_TO_CONFIGURE;
        if let Some(first) = overlooked
            .first()
            .filter(|_| self.is_new_warning("not configured"))
        {
            warn!(node = &*first.name, nodes = overlooked.len(), "{why}");
        }
        for node in overlooked {
            if self.is_news(node, Cause::NotConfigured, RETOLD_AFTER) {
                let message = format!("The Node's Pods may be unreachable: {why}");
                cx.writer.warn(node, words::NOT_CONFIGURED, message);
            }
        }
    }

    /// `cause` is why the provider can sync no route at all.
    pub(super) fn tell_of_no_tables(&self, cx: &Context, routed: &[&Arc<Node>], cause: &str) {
        let why = words::no_tables(cause, &cx.view.cloud);
        // The rest is the cloud's own text, which may differ every time.
        if self.is_new_warning(cause.split(':').next().unwrap_or(cause)) {
            warn!(cause = why, "cannot make routes");
        }
        let owed = self.owed(cx, routed);
        self.unrouted
            .count(owed.iter().map(|_| Cause::NoTable.label()));
        self.do_without_tables(cx, routed, &why);
    }

    /// Settles the Nodes for which no route can be made, and tells them why.
    pub(super) fn do_without_tables(&self, cx: &Context, routed: &[&Arc<Node>], why: &str) {
        let view = &cx.view;
        let (owed, outcome) = (
            self.owed(cx, routed),
            self.policy.without_tables(view.nodes.networks()),
        );
        // Its pod CIDR was delegated after it was closed, and no sync will come to say so.
        for node in routed.iter().filter(|node| is_closed_by_us(node)) {
            let (instance, networks) = (view.instances.of(node), view.nodes.networks());
            if !(self.policy).owes_a_route(node, instance.as_deref(), networks) {
                self.conclude(cx, node, RouteOutcome::Unneeded);
            }
        }
        for node in &owed {
            self.conclude(cx, node, outcome);
            if self.is_news(node, Cause::NoTable, RETOLD_AFTER) {
                let name = &node.name;
                let message = format!("Could not create a route for node {name}: {why}");
                cx.writer.warn(node, words::FAILED, message);
            }
        }
    }

    /// Runs beside a sync.
    pub(super) async fn keep_telling_of_waits(
        &self,
        cx: &Context,
        routed: &[&Arc<Node>],
    ) -> Infallible {
        loop {
            sleep(LOOK_AT_WAITS_EVERY).await;
            let waiting = self.count_waiting(cx, routed);
            if waiting.is_empty() {
                continue;
            }
            let Some(pace) = cx.view.instances.pace_of_backlog().await else {
                continue;
            };
            let (tables, mut writes) = (self.memory.lock().tables.max(1), 0);
            for node in waiting {
                writes += node.pod_cidrs.len() * tables;
                let wait =
                    Duration::try_from_secs_f64(writes as f64 / pace).unwrap_or(RETOLD_AFTER);
                let overdue_after = wait.saturating_mul(2).min(RETOLD_AFTER);
                if wait >= SHORTEST_WAIT && self.is_news(&node, Cause::Waiting, overdue_after) {
                    let message = format!(
                        "The Node's routes wait for the provider's budget of cloud requests, for \
                         about {}. Nodes that join later go first",
                        roughly(wait)
                    );
                    cx.writer.inform(&node, words::WAITING, message);
                }
            }
        }
    }

    /// Returns those of the Nodes whose routes have neither been made nor failed, in their order.
    pub(super) fn count_waiting(&self, cx: &Context, routed: &[&Arc<Node>]) -> Vec<Arc<Node>> {
        let owed = self.owed(cx, routed);
        let memory = self.memory.lock();
        // With several scopes, a sync goes on for some Nodes while others have no table.
        let has_no_table = |node: &Arc<Node>| {
            !cx.view.cloud.identity.scopes.is_empty()
                && matches!(memory.told.get(&node.uid), Some((Cause::NoTable, _)))
        };
        let (tableless, owed): (Vec<_>, Vec<_>) = owed.into_iter().partition(has_no_table);
        let (failed, mut waiting): (Vec<_>, Vec<_>) =
            (owed.into_iter()).partition(|node| memory.failed.contains(&node.uid));
        // Its routes are made, and only its condition has yet to be written.
        waiting.retain(|node| {
            (memory.outcomes.get(&node.name)).is_none_or(|(_, it)| *it != RouteOutcome::Routed)
        });
        let labels =
            (failed.iter().map(|_| Cause::Failed)).chain(waiting.iter().map(|_| Cause::Waiting));
        let labels = labels.chain(tableless.iter().map(|_| Cause::NoTable));
        self.unrouted.count(labels.map(Cause::label));
        waiting
    }

    /// Those of the Nodes, as they are now, whose Pods wait for a route.
    fn owed(&self, cx: &Context, routed: &[&Arc<Node>]) -> Vec<Arc<Node>> {
        let (view, networks) = (&cx.view, cx.view.nodes.networks());
        let latest = routed.iter().filter_map(|node| view.nodes.get(&node.name));
        let is_owed = |node: &Arc<Node>| {
            !node.has_network()
                && (self.policy).owes_a_route(node, view.instances.of(node).as_deref(), networks)
        };
        latest.filter(is_owed).collect()
    }

    /// Whether to tell the Node of this. If so, it is not told of it again for a while.
    pub(super) fn is_news(&self, node: &Node, cause: Cause, quiet_for: Duration) -> bool {
        let (told, now) = (&mut self.memory.lock().told, Instant::now());
        let is_news =
            (told.get(&node.uid)).is_none_or(|(last, until)| *last != cause || now >= *until);
        if is_news {
            told.insert(node.uid.clone(), (cause, now + quiet_for));
        }
        is_news
    }

    pub(super) fn is_new_warning(&self, kind: &str) -> bool {
        let warned_of = &mut self.memory.lock().warned_of;
        warned_of.replace(kind.to_owned()).as_deref() != Some(kind)
    }
}

fn roughly(wait: Duration) -> String {
    match wait.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds => format!("{} min", seconds.div_ceil(60)),
    }
}
