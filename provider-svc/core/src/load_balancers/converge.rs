//! One Service's pass, and the result that it comes to.

use bulkhead_proto::v1::{
    LoadBalancerProblem, LoadBalancerSpec, LoadBalancerState, SyncLoadBalancersResponse,
};
use futures::future::join_all;

use super::backends::Filler;
use crate::cloud::balancing::{Backends, Balancing, ProblemKind, Progress, problem};

/// A spec can hold thousands of faults, and its result shares a stream with other Services'.
const MOST_PROBLEMS: usize = 20;

/// The backends come first, so that they follow the Nodes whatever else fails.
pub(super) async fn converge(
    cloud: &dyn Balancing,
    spec: &LoadBalancerSpec,
    filler: &Filler<'_>,
) -> SyncLoadBalancersResponse {
    let plan = cloud.plan(spec);
    let mut response = result(&spec.uid, LoadBalancerState::Failed);
    let pools = match cloud.pools(filler.pass, spec).await {
        Ok(pools) => pools,
        Err(failure) => {
            response.errors = failure.into_problems();
            return response;
        }
    };
    let filled = join_all(pools.iter().map(|pool| filler.fill(&**pool))).await;
    let mut members = pools.iter().flat_map(|pool| pool.members());
    response.excluded_are_out = !members.any(|id| filler.roster.is_excluded(&id));
    if !plan.served && pools.is_empty() {
        response.set_state(LoadBalancerState::NotServed);
        return response;
    }
    response.warnings = first_few(plan.warnings);
    let ensured = cloud.ensure(filler.pass, spec, filler).await;
    let failures = filled.into_iter().filter_map(Result::err);
    let failures = ensured.clone().err().into_iter().chain(failures);
    for error in failures.flat_map(|failure| first_few(failure.into_problems())) {
        if !response.errors.contains(&error) {
            response.errors.push(error);
        }
    }
    let left_over = *filler.left_over.lock();
    let waiting = match ensured {
        Ok(Progress::Waiting(wait)) => Some(wait),
        _ => None,
    };
    if response.errors.is_empty() {
        response.set_state(match waiting.is_some() || left_over.pending {
            true => LoadBalancerState::InProgress,
            false => LoadBalancerState::Ready,
        });
        let soonest = waiting.into_iter().chain(left_over.look_again).min();
        response.retry_after = soonest.and_then(|wait| wait.try_into().ok());
    } else if left_over.pending {
        // Callers wait long after a fault that a person must mend, and this one passes by itself.
        let message = "the backends are not right yet, since an instance is starting or unknown";
        (response.errors).push(problem(ProblemKind::Backend, "", message));
    }
    response
}

pub(super) fn first_few(mut problems: Vec<LoadBalancerProblem>) -> Vec<LoadBalancerProblem> {
    problems.truncate(MOST_PROBLEMS);
    problems
}

pub(super) fn result(uid: &str, state: LoadBalancerState) -> SyncLoadBalancersResponse {
    SyncLoadBalancersResponse {
        uid: uid.to_owned(),
        state: state.into(),
        ..SyncLoadBalancersResponse::default()
    }
}
