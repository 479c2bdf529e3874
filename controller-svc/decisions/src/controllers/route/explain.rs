//! Whether a Node's routes are in place, and if not, why.

use bulkhead_proto::v1::{RouteProblem, SyncRoutesResponse};

use super::{
    Decision, Routes,
    condition::{RouteOutcome, is_closed_by_us},
    is_inside, undelegated,
    words::{self, FAILED, HOW_TO_CONFIGURE, NOT_CONFIGURED, WAITING},
};
use crate::facts::{Explanation, Facts, Observed};

const NO_POD_CIDR: &str = "the Node has no pod CIDR yet; kube-controller-manager gives it one \
    under --allocate-node-cidrs";
const NOBODY_OPENS: &str = "the Node has NetworkUnavailable=True, and no controller has opened it. \
    If this lasts, check that one runs with these flags, is ready and holds the Lease";

impl Routes {
    pub(super) fn explanation(&self, facts: &Facts, observed: &Observed) -> Explanation {
        let (node, instance) = (facts.node, facts.instance());
        let decision = self.decide(node, facts.networks);
        let mut explanation = match decision {
            // The controller reopens such a Node at once, so it must run with other flags.
            Decision::Nothing if is_closed_by_us(node) => {
                last_attempt(observed).unwrap_or_else(waits)
            }
            _ if self.is_overlooked(node, instance, facts.networks) => {
                Explanation::stuck(NOT_CONFIGURED, HOW_TO_CONFIGURE)
            }
            Decision::Nothing => Explanation::default(),
            Decision::LeaveToCni => Explanation::note(
                "routes are left to the CNI that sets NetworkUnavailable, since \
                 --configure-cloud-routes is not given",
            ),
            Decision::AwaitPodCidr if observed.is_new() || node.has_network() => {
                Explanation::blocked_by(NO_POD_CIDR)
            }
            Decision::AwaitPodCidr => Explanation::stuck("NoPodCIDR", NO_POD_CIDR),
            Decision::Route => self.of_routes(facts, observed),
        };
        // Routes that are in place, or are not needed, do not yet let Pods in.
        let is_ours_to_open = is_closed_by_us(node)
            || (decision == Decision::Route && node.is_closed() && node.cni_reason().is_none());
        if is_ours_to_open && explanation.blocked_by.is_none() {
            let (reason, why) = observed.failed_write().unwrap_or((WAITING, NOBODY_OPENS));
            explanation = explanation.but_stuck(reason, why);
        }
        let forwards =
            (self.forwards_everywhere && node.is_ours()) || !explanation.would.is_empty();
        if let Some(instance) = instance.filter(|_| forwards)
            && instance.interfaces.first().is_some_and(|it| !it.forwarding)
        {
            let id = &instance.id;
            (explanation.would).push(format!("turn off the source/destination check of {id}"));
        }
        explanation
    }

    fn of_routes(&self, facts: &Facts, observed: &Observed) -> Explanation {
        let node = facts.node;
        let cidrs = || undelegated(node, facts.instance());
        if let Some(cidr) = cidrs().find(|cidr| !is_inside(&self.scope, cidr)) {
            let why = format!("the pod CIDR {cidr} is outside --cluster-cidr; correct one of them");
            return Explanation::stuck(FAILED, why);
        }
        let results = match &observed.routes {
            _ if cidrs().next().is_none() => {
                return Explanation::note(
                    "the pod CIDR is delegated to the instance, and needs no route",
                );
            }
            Some(Ok(results)) => results,
            Some(Err(error)) if !words::is_lasting(error) => {
                let why = format!("its routes could not be checked: {}", error.message());
                return Explanation::stuck(WAITING, why);
            }
            Some(Err(error)) => {
                let why = words::no_tables(error.message(), facts.cloud);
                return Explanation::stuck(FAILED, format!("its routes cannot be synced: {why}"));
            }
            None if node.has_network() => {
                return Explanation::note(
                    "the tables were not checked, which takes a writer's access",
                );
            }
            None => return last_attempt(observed).unwrap_or_else(waits),
        };
        if let Some(failed) = results.iter().find(|result| result.error.is_some()) {
            return refused(failed);
        }
        let id = node.instance_id().unwrap_or_default();
        let is_due = |cidr: &String| {
            (results.iter()).any(|one| one.destination == *cidr && !one.changes.is_empty())
        };
        let would = Vec::from_iter(cidrs().map(|cidr| {
            let verb = if is_due(cidr) { "make" } else { "keep" };
            format!("{verb} a route from {cidr} to {id} in each table of the cluster")
        }));
        // A dry run cannot tell whether a write would succeed, but the last attempt does.
        let is_done = |one: &SyncRoutesResponse| one.changes.is_empty() && !one.forwarding_enabled;
        let obstacle = match (last_attempt(observed), &observed.route_denial) {
            _ if results.iter().all(is_done) => Explanation::default(),
            (Some(attempt), _) if attempt.reason == Some(FAILED) => attempt,
            (_, Some(denial)) => Explanation::stuck(FAILED, denial),
            (Some(attempt), None) => attempt,
            (None, None) if is_closed_by_us(node) => waits(),
            (None, None) => Explanation::default(),
        };
        Explanation { would, ..obstacle }
    }
}

fn refused(result: &SyncRoutesResponse) -> Explanation {
    let (cidr, why) = (&result.destination, words::problem(result));
    let why = format!("the route from {cidr} cannot be kept: {why}");
    match result.problem() {
        // It is cloud-node-lifecycle that tells of a machine that is down.
        RouteProblem::TargetDown => Explanation::blocked_by(why),
        other if RouteOutcome::of(Some(other)) == RouteOutcome::Unknown => {
            Explanation::stuck(WAITING, why)
        }
        _ => Explanation::stuck(FAILED, why),
    }
}

fn last_attempt(observed: &Observed) -> Option<Explanation> {
    let (reason, message) = observed.last_event(&[FAILED, WAITING])?;
    Some(Explanation::stuck(reason, message))
}

fn waits() -> Explanation {
    let why = "the Node waits for its routes. If this lasts, check that a controller runs with \
               --cluster-cidr and holds the Lease";
    Explanation::stuck(WAITING, why)
}
