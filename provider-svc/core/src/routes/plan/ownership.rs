//! Whose route is it. Routes carry no mark, so the instance that one points at must tell.

use std::{collections::HashMap, sync::Arc};

use crate::error::{Code, Error};
use bulkhead_proto::v1::{Instance, RouteProblem};

use super::{Problem, Situation};
use crate::routes::{Route, RouteTarget, Table, eligibility};

#[derive(Clone, Debug)]
pub(in crate::routes) enum TargetState {
    Found(Arc<Instance>),
    Absent,
    Unknown(Error),
}

#[derive(Default)]
pub(in crate::routes) struct TargetStates {
    instances: HashMap<String, TargetState>,
    interfaces: HashMap<String, TargetState>,
}

impl From<Error> for TargetState {
    fn from(error: Error) -> Self {
        match error.code() {
            Code::NotFound => Self::Absent,
            _ => Self::Unknown(error),
        }
    }
}

impl TargetStates {
    pub fn add_instance(&mut self, id: String, state: TargetState) {
        if let TargetState::Found(instance) = &state {
            for interface in &instance.interfaces {
                self.add_interface(interface.id.clone(), state.clone());
            }
        }
        self.instances.insert(id, state);
    }

    pub fn add_interface(&mut self, id: String, behind: TargetState) {
        self.interfaces.insert(id, behind);
    }

    pub fn of_instance(&self, id: &str) -> TargetState {
        self.instances.get(id).cloned().unwrap_or_else(unasked)
    }
}

fn unasked() -> TargetState {
    TargetState::Unknown(Error::internal("the target was not looked up"))
}

impl Situation<'_> {
    /// What is known of the instance that a route leads to. `None` if it has yet to be looked up.
    pub(super) fn state_behind(&self, table: &Table, route: &Route) -> Option<TargetState> {
        match &route.target {
            RouteTarget::Instance(id) => self.seen.instances.get(id).cloned(),
            RouteTarget::Interface(id) => {
                // It could only be some stopped instance's, and no other cluster uses the table.
                let is_dead = route.blackhole && table.exclusive;
                (self.seen.interfaces.get(id).cloned()).or(is_dead.then_some(TargetState::Absent))
            }
            RouteTarget::Local | RouteTarget::Other(_) => None,
        }
    }

    /// Whether a route with a destination that we may change is ours to replace or delete.
    pub(super) fn check_ours(&self, table: &Table, route: &Route) -> Result<(), Problem> {
        let kept = |id: &str| self.desired.keep_instances.contains(id);
        let may_be_kept = matches!(route.target, RouteTarget::Interface(_))
            && !self.desired.keep_instances.is_empty();
        let whose = if !route.target.is_machine() {
            "is not an instance"
        } else if kept(route.target.name()) {
            "is to be left alone"
        } else {
            match self.state_behind(table, route).unwrap_or_else(unasked) {
                TargetState::Unknown(error) => return Err(Problem::unknown(error)),
                TargetState::Found(instance) if kept(&instance.id) => "is to be left alone",
                TargetState::Found(instance)
                    if eligibility::is_another_clusters(&instance) && !instance.is_terminated() =>
                {
                    "belongs to another cluster"
                }
                TargetState::Absent if !route.blackhole && !table.exclusive => {
                    "cannot be seen and may belong to another cluster"
                }
                TargetState::Absent if !route.blackhole && may_be_kept => {
                    "cannot be seen and may be one to leave alone"
                }
                TargetState::Found(_) | TargetState::Absent => return Ok(()),
            }
        };
        let (destination, target) = (route.destination, route.target.name());
        let message = format!(
            "{} routes {destination} to {target}, which {whose}",
            table.id
        );
        Err(Problem::new(RouteProblem::Occupied, message))
    }
}
