//! Decides the changes: a pure function of the desired routes, the tables and what is known of instances.

mod bounds;
mod claimants;
mod ownership;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::error::Error;
use bulkhead_proto::v1::{Capability, Instance, InstanceState, RouteProblem};
use ipnet::IpNet;

pub(super) use self::ownership::{TargetState, TargetStates};
use self::{bounds::Bounds, claimants::Claimants};
use super::{
    Route, RouteEdit, RouteTarget, Table,
    desired::{Claim, DesiredRoutes},
    eligibility,
};

/// Everything that a plan depends on.
#[derive(Clone, Copy)]
pub(super) struct Situation<'a> {
    pub desired: &'a DesiredRoutes,
    pub tables: &'a [Table],
    pub seen: &'a TargetStates,
    pub network_id: &'a str,
    pub capabilities: &'a [Capability],
}

/// What to do about one destination, for one target.
#[derive(Debug)]
pub(super) struct Step {
    pub destination: IpNet,
    /// The places in the request that it answers. None for a route that was not wanted.
    pub answers: Vec<usize>,
    pub writes: Vec<Write>,
    /// The target, if its source/destination check must go off.
    pub forward: Option<Arc<Instance>>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug)]
pub(super) struct Write {
    /// An index into the tables.
    pub table: usize,
    pub change: RouteEdit,
    /// The route that it replaces or deletes.
    pub was: Option<Route>,
}

#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub kind: RouteProblem,
    pub error: Error,
}

impl Problem {
    pub fn new(kind: RouteProblem, message: impl Into<String>) -> Self {
        Self::of(kind, Error::failed_precondition(message))
    }

    pub fn of(kind: RouteProblem, error: Error) -> Self {
        Self { kind, error }
    }

    pub fn unknown(error: Error) -> Self {
        Self::of(RouteProblem::Unspecified, error)
    }
}

impl Step {
    fn new(destination: IpNet) -> Self {
        Self {
            destination,
            answers: Vec::new(),
            writes: Vec::new(),
            forward: None,
            problem: None,
        }
    }

    pub fn is_settled(&self) -> bool {
        self.writes.is_empty() && self.forward.is_none() && self.problem.is_none()
    }
}

/// The removals, blackholes first, then the wanted routes in the order of the request.
pub(super) fn plan(situation: Situation) -> Vec<Step> {
    let planner = Planner::new(situation);
    let mut steps = planner.removals();
    let mut step_of = BTreeMap::new();
    for claim in &situation.desired.claims {
        let key = (claim.destination, &claim.instance_id);
        let step = *step_of.entry(key).or_insert_with(|| {
            steps.push(planner.step_for(claim));
            steps.len() - 1
        });
        steps[step].answers.push(claim.index);
    }
    steps
}

/// The interfaces whose instances must be found before the routes to them can be judged.
pub(super) fn unexplained_interfaces(situation: Situation) -> Vec<String> {
    let planner = Planner::new(situation);
    let mut ids = BTreeSet::new();
    for (table, route) in planner.changeable_routes() {
        let table = &situation.tables[table];
        if let RouteTarget::Interface(id) = &route.target
            && situation.state_behind(table, route).is_none()
        {
            ids.insert(id.clone());
        }
    }
    ids.into_iter().collect()
}

/// The instances, other than the wanted targets, that the routes in question point at.
pub(super) fn other_instances(desired: &DesiredRoutes, tables: &[Table]) -> BTreeSet<String> {
    let routes = tables.iter().flat_map(|table| &table.routes);
    let mut ids: BTreeSet<_> = routes
        .filter(|route| {
            desired.covers(route.destination) && !desired.keep.contains(&route.destination)
        })
        .filter_map(|route| match &route.target {
            RouteTarget::Instance(id) if !desired.keep_instances.contains(id) => Some(id.clone()),
            _ => None,
        })
        .collect();
    for claim in &desired.claims {
        ids.remove(&claim.instance_id);
    }
    ids
}

struct Planner<'a> {
    situation: Situation<'a>,
    bounds: Bounds<'a>,
    claimants: Claimants<'a>,
}

impl<'a> Planner<'a> {
    fn new(situation: Situation<'a>) -> Self {
        let bounds = Bounds::new(situation);
        Self {
            situation,
            claimants: Claimants::new(situation, &bounds),
            bounds,
        }
    }

    fn changeable_routes(&self) -> impl Iterator<Item = (usize, &'a Route)> {
        let tables = self.situation.tables.iter().enumerate();
        let routes = tables.flat_map(|(at, table)| table.routes.iter().map(move |one| (at, one)));
        routes.filter(|(_, route)| {
            route.target.is_machine()
                && self.bounds.allow(route.destination)
                && !self.situation.desired.keep.contains(&route.destination)
        })
    }

    fn removals(&self) -> Vec<Step> {
        let mut steps = BTreeMap::new();
        for (table, route) in self.changeable_routes() {
            let destination = route.destination;
            if self.claimants.have(destination) {
                continue;
            }
            let new = || Step::new(destination);
            match self
                .situation
                .check_ours(&self.situation.tables[table], route)
            {
                Ok(()) => steps
                    .entry(destination)
                    .or_insert_with(new)
                    .writes
                    .push(Write {
                        table,
                        change: RouteEdit::Delete(destination, route.target.clone()),
                        was: Some(route.clone()),
                    }),
                Err(problem) if problem.kind == RouteProblem::Occupied => {}
                Err(problem) => {
                    steps.entry(destination).or_insert_with(new).problem = Some(problem)
                }
            }
        }
        let mut steps: Vec<_> = steps.into_values().collect();
        let is_dead = |write: &Write| write.was.as_ref().is_some_and(|route| route.blackhole);
        steps.sort_by_key(|step| !step.writes.iter().any(is_dead));
        steps
    }

    fn step_for(&self, claim: &Claim) -> Step {
        let mut step = Step::new(claim.destination);
        match self.target_of(claim) {
            Ok(Some(target)) => self.route(&mut step, &target),
            Ok(None) => {}
            Err(problem) => step.problem = Some(problem),
        }
        step
    }

    /// `None` if the cloud delivers the destination without a route.
    fn target_of(&self, claim: &Claim) -> Result<Option<Arc<Instance>>, Problem> {
        let (id, destination) = (&claim.instance_id, claim.destination);
        let down = |error| Err(Problem::of(RouteProblem::TargetDown, error));
        let target = match self.situation.seen.of_instance(id) {
            TargetState::Unknown(error) => return Err(Problem::unknown(error)),
            TargetState::Absent => return down(Error::not_found(format!("{id} is absent"))),
            TargetState::Found(found) if found.is_terminated() => {
                return down(Error::failed_precondition(format!("{id} is terminated")));
            }
            TargetState::Found(found) => found,
        };
        if is_delegated(&target, destination) {
            return Ok(None);
        }
        let not_allowed = |error| Problem::of(RouteProblem::NotAllowed, error);
        self.bounds.check(destination).map_err(not_allowed)?;
        eligibility::check_target(&target, self.situation.network_id).map_err(not_allowed)?;
        match self.claimants.contest(destination) {
            Some(rival) => Err(Problem::new(RouteProblem::Contested, rival)),
            None => Ok(Some(target)),
        }
    }

    fn route(&self, step: &mut Step, target: &Arc<Instance>) {
        let destination = step.destination;
        let is_up = is_up(target);
        for (index, table) in self.situation.tables.iter().enumerate() {
            let was = table.route_to(destination);
            let change = match was {
                Some(route) if route.target.leads_to(target) => continue,
                _ if !is_up => {
                    let message = format!("{} is not running", target.id);
                    Err(Problem::new(RouteProblem::TargetDown, message))
                }
                None => Ok(RouteEdit::Create(destination, target.clone())),
                Some(route) => (self.situation.check_ours(table, route)).map(|()| {
                    RouteEdit::Replace(destination, target.clone(), route.target.clone())
                }),
            };
            match change {
                Ok(change) => step.writes.push(Write {
                    table: index,
                    change,
                    was: was.cloned(),
                }),
                Err(problem) => step.problem = Some(problem),
            }
        }
        step.forward = (is_up && eligibility::is_off(target)).then(|| target.clone());
    }
}

fn is_up(instance: &Instance) -> bool {
    use InstanceState::{ShuttingDown, Stopped, Stopping};
    !instance.interfaces.is_empty()
        && !matches!(instance.state(), Stopping | Stopped | ShuttingDown)
}

fn is_delegated(instance: &Instance, destination: IpNet) -> bool {
    let interfaces = instance.interfaces.iter();
    (interfaces.flat_map(|interface| &interface.delegated_prefixes))
        .filter_map(|prefix| prefix.parse::<IpNet>().ok())
        .any(|prefix| prefix.contains(&destination))
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
