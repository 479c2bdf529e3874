//! One `SyncRoutes` call, or what is done in its place.

use std::{sync::Arc, time::Duration};

use bulkhead_client::Error;
use bulkhead_decisions::{
    controllers::route::{
        Decision,
        condition::{PROBLEM_LABELS, RouteOutcome, is_closed_by_us},
        words,
    },
    model::{Networks, Node},
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    Router,
    results::Results,
    unrouted::{Cause, RETOLD_AFTER},
};
use crate::{cluster::WriteError, context::Context};

/// Once results flow, a sync is left to write for this long, however fast Nodes change.
const SHORTEST_RUN: Duration = Duration::from_secs(1);
/// A backlog can take many minutes, and drift elsewhere must not wait for its end.
const LONGEST_RUN: Duration = Duration::from_secs(30);

impl Router {
    /// `Ok(false)` if it was cut short, so that a new one can take in what has changed.
    pub(super) async fn sync(&self, cx: &Context, nodes: &[Arc<Node>]) -> anyhow::Result<bool> {
        let networks = cx.view.nodes.networks();
        self.reopen_those_left_alone(cx, nodes, networks);
        if self.policy.scope.is_empty() {
            self.tell_of_overlooked(cx, nodes, networks);
            return Ok(true);
        }
        if self.policy.leaves_all_to_a_cni(networks) {
            self.stand_down(nodes);
            return Ok(true);
        }
        let mut routed = self.by_urgency(nodes);
        routed.retain(|node| self.policy.syncs(node, networks));
        let mut results = Results::new(self, cx, &routed);
        let enough = async {
            sleep(SHORTEST_RUN).await;
            let outdated = self.outdated.until(|outdated| *outdated);
            let _ = timeout(LONGEST_RUN - SHORTEST_RUN, outdated).await;
        };
        let (scope, take_in) = (&self.policy.scope, |result| results.take_in(&result));
        let finished = tokio::select! {
            biased;
            finished = cx.writer.sync_routes(scope, &routed, enough, take_in) => finished,
            never = self.keep_telling_of_waits(cx, &routed) => match never {},
        };

        self.failing.set(|_| finished.is_err().into());
        if finished.is_ok() && self.memory.lock().warned_of.take().is_some() {
            info!("routes are being synced");
        }
        // A sync whose writes keep failing may never reach its end.
        if matches!(finished, Ok(true)) || !results.problems.is_empty() {
            let label = |problem| PROBLEM_LABELS.iter().find(|(one, _)| *one == problem);
            let labels = results.problems.into_iter().filter_map(label);
            self.problems.count(labels.map(|(_, label)| *label));
        }
        if let Ok(true) = finished {
            self.memory.lock().stuck = results.stuck;
        }
        for (cause, nodes) in &results.without_tables {
            self.do_without_tables(cx, nodes, &words::no_tables(cause, &cx.view.cloud));
        }
        // What only a person can mend is tried again at the usual pace.
        if let Err(WriteError::Provider(Error::Provider(error))) = &finished
            && words::is_lasting(error)
        {
            self.tell_of_no_tables(cx, &routed, error.message());
            return Ok(true);
        }
        let waiting = self.count_waiting(cx, &routed);
        if let Err(WriteError::Provider(error)) = &finished {
            for node in waiting
                .iter()
                .filter(|node| self.is_news(node, Cause::Waiting, RETOLD_AFTER))
            {
                let message = format!("The Node's routes are not made yet: {error}");
                cx.writer.inform(node, words::WAITING, message);
            }
        }
        Ok(finished?)
    }

    /// Nothing else would open them, once routes are switched off or left to a CNI.
    fn reopen_those_left_alone(&self, cx: &Context, nodes: &[Arc<Node>], networks: Networks) {
        for node in nodes
            .iter()
            .filter(|node| node.is_ours() && is_closed_by_us(node))
        {
            if self.policy.decide(node, networks) != Decision::Route {
                self.conclude(cx, node, RouteOutcome::Unneeded);
            }
        }
    }

    fn stand_down(&self, nodes: &[Arc<Node>]) {
        let marked = nodes
            .iter()
            .find_map(|node| Some((node, node.cni_reason()?)));
        if let Some((node, reason)) = marked.filter(|_| self.is_new_warning("cni")) {
            warn!(
                node = &*node.name,
                reason,
                "making no routes, because a CNI sets NetworkUnavailable; say which you want with \
                 --configure-cloud-routes=false or --configure-cloud-routes=true"
            );
        }
        for gauges in [&self.problems, &self.failing, &self.unrouted] {
            gauges.set(|_| 0);
        }
    }
}
