//! One `SyncRoutes` call in several scopes. Each syncs its own tables for its own instances,
//! and waits for no other.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use bulkhead_proto::v1::{RouteProblem, SyncRoutesRequest, SyncRoutesResponse};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{PATIENCE, Scopes};
use crate::{
    error::{Code, Error},
    inventory::{Query, ReadOptions},
    routes::{Claim, DesiredRoutes, RouteCall},
};

/// A wanted route, with what is known of its target without a call.
struct Placed<'a> {
    claim: &'a Claim,
    /// The scopes that may hold the target.
    homes: Vec<usize>,
    /// Whether the target is terminated. `None` if no scope has shown it.
    has_ended: Option<bool>,
}

struct JointSync<'a> {
    scopes: &'a Scopes,
    /// One for each scope.
    calls: &'a [RouteCall],
    request: &'a SyncRoutesRequest,
    desired: &'a DesiredRoutes,
    placed: Vec<Placed<'a>>,
    /// The places in `placed` that have no result yet, by destination and target as spelt.
    open: Mutex<BTreeMap<(String, String), Vec<usize>>>,
}

impl Scopes {
    /// As [`RouteCall::sync`], with one of `calls` for each scope.
    pub(crate) async fn sync_routes(
        &self,
        calls: &[RouteCall],
        request: &SyncRoutesRequest,
        desired: &DesiredRoutes,
        report: impl Fn(SyncRoutesResponse),
    ) -> Result<(), Error> {
        if let [only] = calls {
            return only.sync(request, desired, report).await;
        }
        let sync = JointSync::new(self, calls, request, desired);
        let failures = sync.run(&report).await;
        calls[0].permit.check()?;
        let mut errors = failures.values();
        if let Some(aborted) = errors.clone().find(|it| it.code() == Code::Aborted) {
            return Err(aborted.clone());
        }
        if let Some(first) = errors.next().filter(|_| failures.len() == calls.len())
            && errors.all(|other| other.code() == first.code())
        {
            return Err(first.clone());
        }
        sync.report_the_rest(&failures, &report).await;
        Ok(())
    }
}

impl<'a> JointSync<'a> {
    fn new(
        scopes: &'a Scopes,
        calls: &'a [RouteCall],
        request: &'a SyncRoutesRequest,
        desired: &'a DesiredRoutes,
    ) -> Self {
        let (mut placed, mut open) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for claim in &desired.claims {
            let spelt = request.routes[claim.index].clone();
            let key = (spelt.destination, spelt.provider_id);
            open.entry(key).or_default().push(placed.len());
            let homes = scopes.likely_hold(&query(claim));
            let inventory = &calls[homes[0]].provider.inventory;
            placed.push(Placed {
                has_ended: inventory.has_ended(&claim.instance_id),
                claim,
                homes,
            });
        }
        Self {
            scopes,
            calls,
            request,
            desired,
            placed,
            open: Mutex::new(open),
        }
    }

    /// Returns why each scope that failed, or was not waited for, did.
    async fn run(&self, report: &impl Fn(SyncRoutesResponse)) -> BTreeMap<usize, Error> {
        let mut running = BTreeSet::from_iter(0..self.calls.len());
        let syncs =
            (0..self.calls.len()).map(|at| async move { (at, self.sync(at, report).await) });
        let mut syncs = FuturesUnordered::from_iter(syncs);
        let (mut failures, mut look_at) = (BTreeMap::new(), Instant::now() + PATIENCE);
        loop {
            match timeout_at(look_at, syncs.next()).await {
                Ok(None) => break,
                Ok(Some((at, outcome))) => {
                    running.remove(&at);
                    failures.extend(outcome.err().map(|error| (at, error)));
                }
                Err(_) if running.len() == self.calls.len() => look_at += PATIENCE,
                Err(_) if running.iter().any(|at| self.is_awaited(*at)) => look_at += PATIENCE,
                Err(_) => break,
            }
        }
        let wait = Duration::from_secs(1);
        let silent = Error::with_retry(Code::Unavailable, "the cloud does not answer", wait);
        failures.extend(running.into_iter().map(|at| (at, silent.clone())));
        let named = |(at, error): (usize, Error)| (at, self.scopes.all[at].blame(error));
        failures.into_iter().map(named).collect()
    }

    /// Whether the scope is writing, or may yet have a result for a wanted route.
    fn is_awaited(&self, at: usize) -> bool {
        let (call, open) = (&self.calls[at], self.open.lock());
        let owes = (open.values().flatten()).any(|place| self.placed[*place].homes.contains(&at));
        call.planned.get().is_some() || (owes && !call.provider.inventory.is_cloud_down())
    }

    async fn sync(&self, at: usize, report: &impl Fn(SyncRoutesResponse)) -> Result<(), Error> {
        let call = &self.calls[at];
        // A target that several accounts could hold is this scope's if it finds it.
        let is_unplaced = |it: &&Placed| it.homes.len() > 1 && it.homes.contains(&at);
        let unplaced = Vec::from_iter(self.placed.iter().filter(is_unplaced).map(|it| it.claim));
        let mut found = HashSet::new();
        if !unplaced.is_empty() {
            let queries = Vec::from_iter(unplaced.iter().copied().map(query));
            let (inventory, caller) = (&call.provider.inventory, call.requester.caller());
            let replies = inventory.get_many(queries, ReadOptions::default(), &caller);
            let replies = unplaced.into_iter().zip(replies.await);
            found.extend(replies.filter_map(|(claim, it)| it.is_ok().then_some(claim.index)));
        }
        let is_own = |it: &Placed| it.homes == [at] || found.contains(&it.claim.index);
        let part = part_of(self.desired, &self.placed, is_own);
        let pass_on = |result: SyncRoutesResponse| {
            // One scope's word is not enough for an absence.
            let code = result.error.as_ref().map(|error| error.code);
            let is_final = code != Some(Code::NotFound as i32);
            if result.provider_id.is_empty() || (is_final && self.close(&result)) {
                report(result);
            }
        };
        call.sync(self.request, &part, pass_on).await
    }

    /// Whether the wanted route was still without a result.
    fn close(&self, result: &SyncRoutesResponse) -> bool {
        let key = (result.destination.clone(), result.provider_id.clone());
        self.open.lock().get_mut(&key).and_then(Vec::pop).is_some()
    }

    /// Gives each wanted route that no scope settled its scope's failure, or else what a read says.
    async fn report_the_rest(
        &self,
        failures: &BTreeMap<usize, Error>,
        report: &impl Fn(SyncRoutesResponse),
    ) {
        let fail = |claim: &Claim, problem: RouteProblem, error: Error| {
            report(SyncRoutesResponse {
                destination: self.request.routes[claim.index].destination.clone(),
                provider_id: claim.provider_id.clone(),
                error: Some(error.into()),
                problem: problem.into(),
                ..SyncRoutesResponse::default()
            });
        };
        let open = Vec::from_iter(self.open.lock().values().flatten().copied());
        let mut unexplained = Vec::new();
        for place in open {
            let claim = self.placed[place].claim;
            // The sync's own reads may have shown whose it is.
            let homes = self.scopes.likely_hold(&query(claim));
            match homes.iter().find_map(|at| failures.get(at)) {
                Some(error) if error.code() != Code::FailedPrecondition => {
                    fail(claim, RouteProblem::Unspecified, error.clone());
                }
                Some(error) if homes.len() == 1 => {
                    fail(claim, RouteProblem::NoTable, error.clone())
                }
                _ => unexplained.push(claim),
            }
        }
        let queries = Vec::from_iter(unexplained.iter().copied().map(query));
        let (options, caller) = (ReadOptions::default(), self.calls[0].requester.caller());
        let replies = self.scopes.get_many(queries, options, &caller).await;
        for (claim, reply) in unexplained.into_iter().zip(replies) {
            let shown = Error::unavailable("the cloud has only just shown the target");
            let error = reply.err().unwrap_or(shown);
            let problem = match error.code() {
                Code::NotFound => RouteProblem::TargetDown,
                _ => RouteProblem::Unspecified,
            };
            fail(claim, problem, error);
        }
    }
}

fn query(claim: &Claim) -> Query {
    Query::ProviderId(claim.provider_id.clone())
}

/// What one scope is to do. A route of its own to a destination that has passed to an instance of
/// another scope would draw that instance's traffic, so it goes, but only once that one was seen.
fn part_of(
    whole: &DesiredRoutes,
    placed: &[Placed],
    is_own: impl Fn(&Placed) -> bool,
) -> DesiredRoutes {
    let (own, others): (Vec<_>, Vec<_>) = placed.iter().partition(|one| is_own(one));
    let own_destinations = BTreeSet::from_iter(own.iter().map(|one| one.claim.destination));
    let mut part = DesiredRoutes {
        scope: whole.scope.clone(),
        claims: own.iter().map(|one| one.claim.clone()).collect(),
        keep: whole.keep.clone(),
        keep_instances: whole.keep_instances.clone(),
    };
    for other in others {
        let destination = other.claim.destination;
        let is_contested =
            other.has_ended == Some(false) && own_destinations.contains(&destination);
        if other.has_ended.is_none() || is_contested {
            part.keep.insert(destination);
        }
        part.keep_instances.insert(other.claim.instance_id.clone());
    }
    part
}
