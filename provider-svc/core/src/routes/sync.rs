//! One `SyncRoutes` call, from its reads to its results.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use crate::error::Error;
use bulkhead_proto::v1::{
    Authority, RouteProblem, SyncRoutesRequest, SyncRoutesResponse, WantedRoute,
};
use futures::StreamExt;
use tokio_util::sync::CancellationToken;

use super::{
    RouteError, Routing, Table,
    desired::DesiredRoutes,
    plan::{self, Problem, Situation, Step, TargetState, TargetStates},
    quota::Quotas,
    tables::Tables,
    turns::Turns,
};
use crate::{
    Provider,
    authority::Permit,
    caller::Requester,
    cloud::{CloudError, ErrorKind, Ticket},
    inventory::{Query, ReadOptions},
};

/// How old the read of an instance may be, for a write or a refusal to rest on it.
pub(super) const RECENT: ReadOptions = ReadOptions {
    max_age: Some(Duration::from_secs(5)),
    allow_stale: false,
};

/// What all calls share.
#[derive(Default)]
pub(crate) struct RouteState {
    pub(super) tables: Tables,
    pub(super) quotas: Quotas,
    turns: Turns,
}

pub(crate) struct RouteCall {
    pub provider: Provider,
    pub shared: Arc<RouteState>,
    pub requester: Requester,
    pub permit: Permit,
    pub ticket: Ticket,
    /// The caller left, a later call took over, or the provider is stopping.
    pub stop: CancellationToken,
    /// Set when a sync's reads are done. Until then it has sent no write, and can be dropped.
    pub planned: OnceLock<()>,
}

impl RouteCall {
    pub fn new(
        provider: Provider,
        shared: Arc<RouteState>,
        requester: Requester,
        authority: Option<&Authority>,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let permit = provider.terms.permit(authority, stop.clone())?;
        let ticket = provider.budget.ticket(requester.caller());
        let call = Self {
            ticket: ticket.permitted_by(vec![permit.clone()]),
            provider,
            shared,
            requester,
            permit,
            stop,
            planned: OnceLock::new(),
        };
        (call.routing()).map_err(|none| Error::unimplemented(none.message))?;
        Ok(call)
    }

    pub fn routing(&self) -> Result<&dyn Routing, CloudError> {
        let none = || CloudError::new(ErrorKind::Rejected, "NoRoutes", "this cloud has no routes");
        self.provider.cloud.routing().ok_or_else(none)
    }

    pub fn audit(&self, action: &str, target: &str, error: Option<&RouteError>, destroys: bool) {
        match error {
            None => self.requester.audit(action, target, "done", destroys),
            Some(RouteError::Cloud(unsent)) if unsent.kind.is_unsent() => {}
            Some(RouteError::Cloud(error)) if error.kind == ErrorKind::Abandoned => {
                let outcome = format_args!("sent, with no known outcome: {}", error.message);
                self.requester.audit(action, target, outcome, destroys);
            }
            Some(error) => {
                self.requester
                    .audit(action, target, format_args!("failed: {error}"), destroys)
            }
        }
    }

    pub async fn tables(&self) -> Result<Arc<[Table]>, Error> {
        let tables = &self.shared.tables;
        (tables.read(self.routing()?, &self.ticket, Duration::ZERO)).await
    }

    /// Once its permit has lapsed it reports only what has changed, and ends soon.
    pub async fn sync(
        &self,
        request: &SyncRoutesRequest,
        desired: &DesiredRoutes,
        report: impl Fn(SyncRoutesResponse),
    ) -> Result<(), Error> {
        // A call that may not write must not take over from one that may.
        self.permit.check()?;
        let _turn = match request.dry_run {
            true => None,
            false => Some((self.shared.turns.take(&desired.scope, self.stop.clone())).await),
        };
        let (tables, steps) = tokio::select! {
            biased;
            why = self.permit.lapsed() => return Err(why.into()),
            planned = self.plan(desired) => planned?,
        };
        let _ = self.planned.set(());
        // A step that goes unreported fails the call, even if the authority is renewed later.
        let unreported = OnceLock::new();
        let finish = |step: &Step, tally: &Tally| match self.permit.check() {
            Err(why) if tally.response.changes.is_empty() => drop(unreported.set(why)),
            _ => tally.responses(step, &request.routes).for_each(&report),
        };
        let outcome = || {
            unreported
                .get()
                .map_or(Ok(()), |why| Err(why.clone().into()))
        };

        let mut tallies: Vec<_> = steps.iter().map(Tally::new).collect();
        for (step, tally) in steps.iter().zip(&mut tallies) {
            if request.dry_run {
                tally.pretend(step, &tables);
            }
            if tally.outstanding == 0 {
                finish(step, tally);
            }
        }
        if request.dry_run {
            return outcome();
        }
        self.shared.quotas.observe(&tables);
        let mut writes = self.carry_out(self.routing()?, &tables, &steps, &desired.scope);
        while let Some((index, outcome)) = writes.next().await {
            let tally = &mut tallies[index];
            match outcome {
                Ok(Some(change)) => tally.response.changes.push(change),
                Ok(None) => tally.response.forwarding_enabled = true,
                Err(problem) => tally.add(problem),
            }
            tally.outstanding -= 1;
            if tally.outstanding == 0 {
                finish(&steps[index], tally);
            }
        }
        outcome()
    }

    async fn plan(&self, desired: &DesiredRoutes) -> Result<(Arc<[Table]>, Vec<Step>), Error> {
        let tables = self.tables().await?;
        let claims = || desired.claims.iter();
        let targets = claims().map(|claim| (claim.instance_id.clone(), claim.provider_id.clone()));
        let others = plan::other_instances(desired, &tables).into_iter();
        let all = targets.chain(others.map(|id| (id.clone(), id))).collect();
        let mut seen = TargetStates::default();
        self.look_up(&mut seen, all, ReadOptions::default()).await;

        let interfaces = plan::unexplained_interfaces(self.situation(desired, &tables, &seen));
        self.look_behind(&mut seen, interfaces).await?;

        let steps = plan::plan(self.situation(desired, &tables, &seen));
        let mut unsettled = vec![false; claims().last().map_or(0, |claim| claim.index + 1)];
        for step in steps.iter().filter(|step| !step.is_settled()) {
            step.answers.iter().for_each(|at| unsettled[*at] = true);
        }
        let is_alive =
            |id| matches!(seen.of_instance(id), TargetState::Found(one) if !one.is_terminated());
        let doubtful: Vec<_> = claims()
            .filter(|claim| unsettled[claim.index] && is_alive(&claim.instance_id))
            .map(|claim| (claim.instance_id.clone(), claim.provider_id.clone()))
            .collect();
        if doubtful.is_empty() {
            return Ok((tables, steps));
        }
        self.look_up(&mut seen, doubtful, RECENT).await;
        let steps = plan::plan(self.situation(desired, &tables, &seen));
        Ok((tables, steps))
    }

    fn situation<'a>(
        &'a self,
        desired: &'a DesiredRoutes,
        tables: &'a [Table],
        seen: &'a TargetStates,
    ) -> Situation<'a> {
        let profile = self.provider.cloud.profile();
        Situation {
            desired,
            tables,
            seen,
            network_id: &profile.network_id,
            capabilities: &profile.capabilities,
        }
    }

    /// Each of `instances` is an ID, and what to ask the inventory for.
    pub(super) async fn look_up(
        &self,
        seen: &mut TargetStates,
        instances: Vec<(String, String)>,
        options: ReadOptions,
    ) {
        let (ids, queries): (Vec<_>, Vec<_>) = (instances.into_iter())
            .map(|(id, provider_id)| (id, Query::ProviderId(provider_id)))
            .unzip();
        let (inventory, caller) = (&self.provider.inventory, self.requester.caller());
        let replies = inventory.get_many(queries, options, &caller).await;
        for (id, reply) in ids.into_iter().zip(replies) {
            let state =
                reply.map_or_else(TargetState::from, |one| TargetState::Found(one.instance));
            seen.add_instance(id, state);
        }
    }

    async fn look_behind(
        &self,
        seen: &mut TargetStates,
        interfaces: Vec<String>,
    ) -> Result<(), Error> {
        if interfaces.is_empty() {
            return Ok(());
        }
        let found = (self.routing()?.instances_behind(&self.ticket, &interfaces)).await;
        let otherwise = match &found {
            Ok(_) => TargetState::Absent,
            Err(error) => TargetState::Unknown(error.clone().into()),
        };
        for id in interfaces {
            seen.add_interface(id, otherwise.clone());
        }
        for instance in found.into_iter().flatten().map(Arc::new) {
            for interface in &instance.interfaces {
                seen.add_interface(interface.id.clone(), TargetState::Found(instance.clone()));
            }
        }
        Ok(())
    }
}

/// What has become of a step so far.
struct Tally {
    outstanding: usize,
    response: SyncRoutesResponse,
    problem: Option<Problem>,
}

impl Tally {
    fn new(step: &Step) -> Self {
        Self {
            outstanding: step.writes.len() + usize::from(step.forward.is_some()),
            response: SyncRoutesResponse {
                destination: step.destination.to_string(),
                ..SyncRoutesResponse::default()
            },
            problem: step.problem.clone(),
        }
    }

    fn pretend(&mut self, step: &Step, tables: &[Table]) {
        let writes = step.writes.iter();
        self.response.changes = writes
            .map(|one| one.as_change(&tables[one.table].id))
            .collect();
        self.response.forwarding_enabled = step.forward.is_some();
        self.outstanding = 0;
    }

    /// Keeps the problem that says most about whether the routes exist. The order of writes
    /// varies, so the message breaks a tie: callers tell repeats by it.
    fn add(&mut self, problem: Problem) {
        let rank = |problem: &Problem| match problem.kind {
            RouteProblem::TableFull => 4,
            RouteProblem::WriteFailed => 3,
            RouteProblem::Unspecified => 1,
            RouteProblem::ForwardingFailed => 0,
            _ => 2,
        };
        let outranks = |known: &Problem| {
            (rank(&problem), known.error.message()) > (rank(known), problem.error.message())
        };
        if self.problem.as_ref().is_none_or(outranks) {
            self.problem = Some(problem);
        }
    }

    fn responses(
        &self,
        step: &Step,
        wanted: &[WantedRoute],
    ) -> impl Iterator<Item = SyncRoutesResponse> {
        let mut response = self.response.clone();
        if let Some(problem) = &self.problem {
            response.set_problem(problem.kind);
            response.error = Some(problem.error.clone().into());
        }
        let unwanted = step.answers.is_empty().then(|| response.clone());
        let answers = step.answers.iter().map(move |index| SyncRoutesResponse {
            destination: wanted[*index].destination.clone(),
            provider_id: wanted[*index].provider_id.clone(),
            // A route that was asked for twice was still changed once.
            changes: std::mem::take(&mut response.changes),
            ..response.clone()
        });
        answers.chain(unwanted)
    }
}
