//! One `SyncRoutes` call, and what is said when there can be none.

use std::{sync::Arc, time::Duration};

use bulkhead_client::Error;
use bulkhead_decisions::{
    controllers::route::{Decision, condition::PROBLEM_LABELS},
    model::Node,
};
use tokio::time::{sleep, timeout};
use tonic::Code::{FailedPrecondition, PermissionDenied, Unimplemented};
use tracing::{info, warn};

use super::{Router, results::Results};
use crate::{cluster::WriteError, context::Context};

/// Once results flow, a sync is left to write for this long, however fast Nodes change.
const SHORTEST_RUN: Duration = Duration::from_secs(1);
/// A backlog can take many minutes, and drift elsewhere must not wait for its end.
const LONGEST_RUN: Duration = Duration::from_secs(30);

impl Router {
    /// `Ok(false)` if it was cut short, so that a new one can take in what has changed.
    pub(super) async fn sync(&self, cx: &Context, nodes: &[Arc<Node>]) -> anyhow::Result<bool> {
        if self.policy.scope.is_empty() || self.leaves_routes_to_a_cni(nodes) {
            return Ok(true);
        }
        let mut routed = self.by_urgency(nodes);
        // One that has no pod CIDR wants no route, so any that its instance has are left over.
        let decide = |node| self.policy.decide(node, None);
        routed.retain(|&node| matches!(decide(node), Decision::Route | Decision::AwaitPodCidr));
        let mut results = Results::new(self, cx, &routed);
        let enough = async {
            sleep(SHORTEST_RUN).await;
            let outdated = self.outdated.until(|outdated| *outdated);
            let _ = timeout(LONGEST_RUN - SHORTEST_RUN, outdated).await;
        };
        let (scope, take_in) = (&self.policy.scope, |result| results.take_in(&result));
        let finished = cx.writer.sync_routes(scope, &routed, enough, take_in).await;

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
        finished.or_else(|error| self.warn_once_or(error))
    }

    fn leaves_routes_to_a_cni(&self, nodes: &[Arc<Node>]) -> bool {
        let Some((node, reason)) = self.policy.cni_of_cluster(nodes) else {
            return false;
        };
        if self.is_new_warning("cni") {
            warn!(
                node = &*node.name,
                reason,
                "making no routes, because a CNI sets NetworkUnavailable; say which you want with \
                 --configure-cloud-routes=false or --configure-cloud-routes=true"
            );
        }
        self.problems.set(|_| 0);
        self.failing.set(|_| 0);
        true
    }

    /// What only a person can mend is said once, and tried again at the usual pace.
    fn warn_once_or(&self, error: WriteError) -> anyhow::Result<bool> {
        let lasting = [FailedPrecondition, PermissionDenied, Unimplemented];
        let cause = match &error {
            WriteError::Provider(Error::Provider(it)) if lasting.contains(&it.code()) => {
                it.message()
            }
            _ => return Err(error.into()),
        };
        // The rest is the cloud's own text, which may differ every time.
        if self.is_new_warning(cause.split(':').next().unwrap_or(cause)) {
            warn!(
                cause,
                "cannot make routes; if the pod network needs none, pass --configure-cloud-routes=false"
            );
        }
        Ok(true)
    }

    fn is_new_warning(&self, kind: &str) -> bool {
        let warned_of = &mut self.memory.lock().warned_of;
        warned_of.replace(kind.to_owned()).as_deref() != Some(kind)
    }
}
