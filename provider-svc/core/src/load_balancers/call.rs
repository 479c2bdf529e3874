//! One call, from its request to its results.

use std::{sync::Arc, time::Duration};

use bulkhead_proto::v1::{
    Authority, DeleteLoadBalancerRequest, DeleteLoadBalancerResponse, LoadBalancer,
    LoadBalancerPlan, LoadBalancerSpec, LoadBalancerState, SyncLoadBalancersRequest,
    SyncLoadBalancersResponse,
};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, info_span};

use super::{
    backends::Filler,
    converge::{converge, first_few, result},
    overlaps::Overlaps,
    refusals::Refusals,
    request::{check_identity, check_list, check_sync, invalid},
    roster::Roster,
    turns::{Turn, Turns, Wish},
};
use crate::{
    Provider,
    authority::Permit,
    caller::{Caller, Priority, Requester},
    cloud::balancing::{Balancing, Pass, Progress},
    error::Error,
    limits::check_batch,
};

/// What all calls share.
pub(crate) struct BalancerState {
    turns: Turns,
    refusals: Refusals,
    overlaps: Overlaps,
    /// The latest term, and when it first called. Its predecessor may have used another replica.
    term: Mutex<(String, Instant)>,
}

#[derive(Clone)]
pub(crate) struct BalancerCall {
    provider: Provider,
    shared: Arc<BalancerState>,
    requester: Requester,
    permit: Permit,
    term: String,
    /// The caller left, or the provider is stopping.
    stop: CancellationToken,
}

/// One Service of a sync.
struct Job {
    spec: Arc<LoadBalancerSpec>,
    /// `None` in a dry run.
    turn: Option<Turn>,
    priority: Priority,
    not_before: Instant,
}

impl Default for BalancerState {
    fn default() -> Self {
        Self {
            turns: Turns::default(),
            refusals: Refusals::default(),
            overlaps: Overlaps::default(),
            term: Mutex::new((String::new(), Instant::now())),
        }
    }
}

impl BalancerCall {
    pub fn new(
        provider: Provider,
        shared: Arc<BalancerState>,
        requester: Requester,
        authority: Option<&Authority>,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let call = Self {
            permit: provider.terms.permit(authority, stop.clone())?,
            term: authority.map(|it| it.term.clone()).unwrap_or_default(),
            provider,
            shared,
            requester,
            stop,
        };
        call.cloud()?;
        Ok(call)
    }

    fn cloud(&self) -> Result<&dyn Balancing, Error> {
        let none = || Error::unimplemented("Bulkhead has no load balancers on this cloud");
        self.provider.cloud.balancing().ok_or_else(none)
    }

    pub fn plan(&self, specs: &[LoadBalancerSpec]) -> Result<Vec<LoadBalancerPlan>, Error> {
        check_batch(specs.len())?;
        let cloud = self.cloud()?;
        let plan = |spec| match check_identity(spec) {
            Ok(()) => {
                let plan = cloud.plan(spec);
                LoadBalancerPlan {
                    errors: first_few(plan.errors),
                    warnings: first_few(plan.warnings),
                    ..plan
                }
            }
            Err(error) => LoadBalancerPlan {
                errors: vec![invalid(&error)],
                ..LoadBalancerPlan::default()
            },
        };
        Ok(specs.iter().map(plan).collect())
    }

    pub async fn list(&self, uids: &[String]) -> Result<Vec<LoadBalancer>, Error> {
        check_list("uids", uids.len())?;
        let ticket = self.provider.budget.ticket(self.requester.caller());
        let mut listed = self.cloud()?.list(&ticket, uids).await?;
        listed.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(listed)
    }

    /// Takes its turns at once, so that calls count in order of arrival. The future does the work,
    /// and must be run to its end.
    pub fn sync<R: Fn(SyncLoadBalancersResponse) + Send + Sync + 'static>(
        self,
        request: SyncLoadBalancersRequest,
        report: R,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<R>, Error> {
        let not_before = self.not_before(check_sync(&request)?);
        let priority = match request.background {
            true => Priority::Background,
            false => Priority::Normal,
        };
        self.shared.turns.forget_idle();
        let mut jobs = Vec::new();
        for spec in request.specs.into_iter().map(Arc::new) {
            if let Err(error) = check_identity(&spec) {
                report(failed(&spec.uid, &error));
                continue;
            }
            let wish = Wish {
                spec: Some(spec.clone()),
                background: request.background,
                term: self.term.clone(),
                sequence: request.sequence,
                not_before,
            };
            match (!request.dry_run).then(|| self.claim(&spec.uid, wish)) {
                Some(None) => report(result(&spec.uid, LoadBalancerState::Superseded)),
                turn => jobs.push(Job {
                    spec,
                    turn: turn.flatten(),
                    priority,
                    not_before,
                }),
            }
        }
        Ok(async move {
            if jobs.is_empty() {
                return Ok(());
            }
            let caller = Caller {
                priority,
                ..self.requester.caller()
            };
            let roster = Arc::new(Roster::of(&self.provider, request.nodes, &caller).await);
            // A task each, so that a panic ends one Service's pass alone.
            let passes = jobs.into_iter().map(|job| {
                job.turn.iter().for_each(|turn| turn.offer(&roster));
                let (call, roster, spec) = (self.clone(), roster.clone(), job.spec.clone());
                let work = async move { call.run(job, roster).await };
                let task = tokio::spawn(work.instrument(span("load_balancer.sync", &spec)));
                async move {
                    let panicked = Error::internal("the pass failed; see the provider's log");
                    (task.await).unwrap_or_else(|_| Ok(failed(&spec.uid, &panicked)))
                }
            });
            let (mut passes, mut outcome) = (FuturesUnordered::from_iter(passes), Ok(()));
            while let Some(result) = passes.next().await {
                outcome = outcome.and(result.map(&report));
            }
            outcome
        })
    }

    /// Fails if the call can go on no longer.
    async fn run(&self, job: Job, roster: Arc<Roster>) -> Result<SyncLoadBalancersResponse, Error> {
        let (uid, turn) = (&job.spec.uid, job.turn.as_ref());
        let _working = match turn {
            Some(turn) => match turn.start().await {
                None if turn.is_superseded() => {
                    return Ok(result(uid, LoadBalancerState::Superseded));
                }
                working => working,
            },
            None => None,
        };
        self.permit.check()?;
        let not_before = turn.map_or(job.not_before, Turn::not_before);
        let pass = self.pass(turn, job.priority, not_before);
        let filler = Filler {
            provider: &self.provider,
            refusals: &self.shared.refusals,
            overlaps: &self.shared.overlaps,
            pass: &pass,
            selects: self.cloud()?.selector(&job.spec),
            roster: &roster,
            turn,
            left_over: Mutex::default(),
        };
        let mut response = converge(self.cloud()?, &job.spec, &filler).await;
        let record = std::mem::take(&mut *pass.record.lock());
        response.changes = record.changes;
        response.addresses = record.addresses;
        response.warnings.extend(first_few(record.warnings));
        if !response.errors.is_empty() {
            if turn.is_some_and(Turn::is_superseded) {
                response.errors.clear();
                response.set_state(LoadBalancerState::Superseded);
            } else {
                self.permit.check()?;
            }
        }
        Ok(response)
    }

    /// Must be run to its end.
    pub async fn delete(
        self,
        request: DeleteLoadBalancerRequest,
    ) -> Result<DeleteLoadBalancerResponse, Error> {
        let spec = request.spec.unwrap_or_default();
        check_identity(&spec)?;
        let taken_over = || Error::aborted("a later call for this Service took over");
        let wish = Wish {
            spec: None,
            background: false,
            term: self.term.clone(),
            sequence: request.sequence,
            not_before: Instant::now(),
        };
        let turn = (!request.dry_run).then(|| self.claim(&spec.uid, wish).ok_or_else(taken_over));
        let turn = turn.transpose()?;
        let _working = match &turn {
            Some(turn) => Some(turn.start().await.ok_or_else(taken_over)?),
            None => None,
        };
        let pass = self.pass(turn.as_ref(), Priority::Normal, Instant::now());
        let deletion = self.cloud()?.delete(&pass, &spec);
        let outcome = (deletion.instrument(span("load_balancer.delete", &spec))).await;
        let record = std::mem::take(&mut *pass.record.lock());
        let mut response = DeleteLoadBalancerResponse {
            changes: record.changes,
            warnings: record.warnings,
            ..DeleteLoadBalancerResponse::default()
        };
        match outcome {
            Ok(Progress::Done) => response.gone = !request.dry_run || response.changes.is_empty(),
            Ok(Progress::Waiting(wait)) => response.retry_after = wait.try_into().ok(),
            Err(_) if turn.as_ref().is_some_and(Turn::is_superseded) => return Err(taken_over()),
            Err(failure) => {
                self.permit.check()?;
                response.errors = failure.into_problems();
            }
        }
        Ok(response)
    }

    fn claim(&self, uid: &str, wish: Wish) -> Option<Turn> {
        self.shared.turns.claim(uid, wish, self.stop.child_token())
    }

    fn not_before(&self, max_age: Option<Duration>) -> Instant {
        let (mut term, now) = (self.shared.term.lock(), Instant::now());
        if !self.term.is_empty() && term.0 != self.term {
            *term = (self.term.clone(), now);
        }
        let asked = max_age.and_then(|age| now.checked_sub(age));
        asked.map_or(term.1, |asked| asked.max(term.1))
    }

    fn pass(&self, turn: Option<&Turn>, priority: Priority, not_before: Instant) -> Pass {
        Pass {
            budget: self.provider.budget.clone(),
            requester: self.requester.clone(),
            priority,
            permit: (self.permit).with_stop(turn.map_or_else(|| self.stop.clone(), Turn::stop)),
            not_before,
            dry_run: turn.is_none(),
            record: Arc::default(),
        }
    }
}

fn failed(uid: &str, error: &Error) -> SyncLoadBalancersResponse {
    SyncLoadBalancersResponse {
        errors: vec![invalid(error)],
        ..result(uid, LoadBalancerState::Failed)
    }
}

fn span(name: &'static str, spec: &LoadBalancerSpec) -> Span {
    let service = format!("{}/{}", spec.namespace, spec.name);
    info_span!("load_balancer", otel.name = name, service)
}
