//! Decides the changes: a pure function of the wish, the tables and what is known of instances.

mod ownership;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use bulkhead_proto::v1::{Capability, Instance, InstanceState, RouteProblem};
use ipnet::IpNet;
use tonic::Status;

pub(super) use self::ownership::{Sighting, Sightings};
use super::{
    Change, Route, Table, Target, forwarding,
    routing::overlap,
    wish::{Claim, Wish, capability_for},
};

/// Everything that a plan depends on.
#[derive(Clone, Copy)]
pub(super) struct Situation<'a> {
    pub wish: &'a Wish,
    pub tables: &'a [Table],
    pub seen: &'a Sightings,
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
    pub change: Change,
    /// The route that it replaces or deletes.
    pub was: Option<Route>,
}

#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub kind: RouteProblem,
    pub status: Status,
}

impl Problem {
    pub fn new(kind: RouteProblem, message: impl Into<String>) -> Self {
        Self::of(kind, Status::failed_precondition(message))
    }

    pub fn of(kind: RouteProblem, status: Status) -> Self {
        Self { kind, status }
    }

    pub fn unknown(status: Status) -> Self {
        Self::of(RouteProblem::Unspecified, status)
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
    for claim in &situation.wish.claims {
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
        if let Target::Interface(id) = &route.target
            && situation.sighting_behind(table, route).is_none()
        {
            ids.insert(id.clone());
        }
    }
    ids.into_iter().collect()
}

/// The instances, other than the wanted targets, that the routes in question point at.
pub(super) fn other_instances(wish: &Wish, tables: &[Table]) -> BTreeSet<String> {
    let routes = tables.iter().flat_map(|table| &table.routes);
    let mut ids: BTreeSet<_> = routes
        .filter(|route| wish.covers(route.destination) && !wish.keep.contains(&route.destination))
        .filter_map(|route| match &route.target {
            Target::Instance(id) if !wish.keep_instances.contains(id) => Some(id.clone()),
            _ => None,
        })
        .collect();
    for claim in &wish.claims {
        ids.remove(&claim.instance_id);
    }
    ids
}

struct Planner<'a> {
    situation: Situation<'a>,
    /// Who has a say in each destination: instance IDs, and `None` for `keep`. A terminated
    /// instance has lost its say.
    claimants: BTreeMap<IpNet, BTreeSet<Option<&'a str>>>,
    /// Claimed destinations that contain another, and already have a route.
    routed_around_others: Vec<IpNet>,
    own_ranges: BTreeSet<IpNet>,
}

impl<'a> Planner<'a> {
    fn new(situation: Situation<'a>) -> Self {
        let Situation { wish, tables, .. } = situation;
        let mut claimants: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for claim in &wish.claims {
            let sighting = situation.seen.of_instance(&claim.instance_id);
            if !matches!(sighting, Sighting::Found(found) if found.is_terminated()) {
                let claimant = Some(claim.instance_id.as_str());
                (claimants.entry(claim.destination).or_default()).insert(claimant);
            }
        }
        for kept in &wish.keep {
            claimants.entry(*kept).or_default().insert(None);
        }
        let routes = || tables.iter().flat_map(|table| &table.routes);
        let own_ranges = routes().filter(|route| route.target == Target::Local);
        let mut planner = Self {
            situation,
            claimants,
            routed_around_others: Vec::new(),
            own_ranges: own_ranges.map(|route| route.destination).collect(),
        };
        planner.routed_around_others = routes()
            .filter(|route| route.target.is_machine() && planner.may_change(route.destination))
            .map(|route| route.destination)
            .filter(|wide| planner.claimants.contains_key(wide))
            .filter(|wide| planner.claim_inside(*wide).is_some())
            .collect();
        planner
    }

    fn may_change(&self, destination: IpNet) -> bool {
        self.check_destination(destination).is_ok()
    }

    fn check_destination(&self, destination: IpNet) -> Result<(), Forbidden> {
        let own_range = (self.own_ranges.iter()).find(|own| overlap(own, &destination));
        if !self.situation.wish.covers(destination) {
            Err(Forbidden::OutsideScope)
        } else if destination.prefix_len() == 0 {
            Err(Forbidden::Default)
        } else if let Some(range) = own_range {
            Err(Forbidden::OwnRange(*range))
        } else if !(self.situation.capabilities).contains(&capability_for(destination)) {
            Err(Forbidden::Family)
        } else {
            Ok(())
        }
    }

    /// CIDRs sort by first address, then widest first, so any that lies inside comes next.
    fn claim_inside(&self, wide: IpNet) -> Option<IpNet> {
        let later = (Bound::Excluded(wide), Bound::Unbounded);
        let (next, _) = self.claimants.range(later).next()?;
        wide.contains(next).then_some(*next)
    }

    fn changeable_routes(&self) -> impl Iterator<Item = (usize, &'a Route)> {
        let tables = self.situation.tables.iter().enumerate();
        let routes = tables.flat_map(|(at, table)| table.routes.iter().map(move |one| (at, one)));
        routes.filter(|(_, route)| {
            route.target.is_machine()
                && self.may_change(route.destination)
                && !self.situation.wish.keep.contains(&route.destination)
        })
    }

    fn removals(&self) -> Vec<Step> {
        let mut steps = BTreeMap::new();
        for (table, route) in self.changeable_routes() {
            let destination = route.destination;
            if self.claimants.contains_key(&destination) {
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
                        change: Change::Delete(destination),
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
        let down = |status| Err(Problem::of(RouteProblem::TargetDown, status));
        let target = match self.situation.seen.of_instance(id) {
            Sighting::Unknown(status) => return Err(Problem::unknown(status)),
            Sighting::Absent => return down(Status::not_found(format!("{id} is absent"))),
            Sighting::Found(found) if found.is_terminated() => {
                return down(Status::failed_precondition(format!("{id} is terminated")));
            }
            Sighting::Found(found) => found,
        };
        if is_delegated(&target, destination) {
            return Ok(None);
        }
        let not_allowed = |status| Problem::of(RouteProblem::NotAllowed, status);
        (self.check_destination(destination))
            .map_err(|why| not_allowed(why.explain(destination, self.situation.wish)))?;
        forwarding::check_target(&target, self.situation.network_id).map_err(not_allowed)?;
        match self.rival_of(destination) {
            Some(rival) => Err(Problem::new(RouteProblem::Contested, rival)),
            None => Ok(Some(target)),
        }
    }

    /// Of two claims that nest, the narrower wins unless the wider has its route already.
    fn rival_of(&self, destination: IpNet) -> Option<String> {
        let claimants = self.claimants.get(&destination)?;
        if claimants.len() > 1 {
            return Some(format!("{destination} is claimed more than once"));
        }
        let around = |wide: &&IpNet| **wide != destination && wide.contains(&destination);
        let rival = (self.claim_inside(destination))
            .or_else(|| self.routed_around_others.iter().find(around).copied())?;
        Some(format!(
            "{destination} overlaps {rival}, which is also claimed"
        ))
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
                None => Ok(Change::Create(destination, target.clone())),
                Some(route) => (self.situation.check_ours(table, route))
                    .map(|()| Change::Replace(destination, target.clone())),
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
        step.forward = (is_up && forwarding::is_off(target)).then(|| target.clone());
    }
}

enum Forbidden {
    OutsideScope,
    Default,
    OwnRange(IpNet),
    Family,
}

impl Forbidden {
    fn explain(&self, destination: IpNet, wish: &Wish) -> Status {
        let why = match self {
            Self::OutsideScope => {
                let scope: Vec<_> = wish.scope.iter().map(IpNet::to_string).collect();
                format!("is not inside {}", scope.join(" or "))
            }
            Self::Default => "is a default route".to_owned(),
            Self::OwnRange(range) => format!("overlaps the network's own range, {range}"),
            Self::Family => "is of an IP family that this cloud does not route".to_owned(),
        };
        Status::invalid_argument(format!("{destination} {why}"))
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
