//! Whose route is it. Routes carry no mark, so the instance that one points at must tell.

use std::{collections::HashMap, sync::Arc};

use bulkhead_proto::v1::{Instance, RouteProblem};
use tonic::{Code, Status};

use super::{Problem, Situation};
use crate::routes::{Route, Table, Target, forwarding};

#[derive(Clone, Debug)]
pub(in crate::routes) enum Sighting {
    Found(Arc<Instance>),
    Absent,
    Unknown(Status),
}

#[derive(Default)]
pub(in crate::routes) struct Sightings {
    instances: HashMap<String, Sighting>,
    interfaces: HashMap<String, Sighting>,
}

impl From<Status> for Sighting {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::NotFound => Self::Absent,
            _ => Self::Unknown(status),
        }
    }
}

impl Sightings {
    pub fn add_instance(&mut self, id: String, sighting: Sighting) {
        if let Sighting::Found(instance) = &sighting {
            for interface in &instance.interfaces {
                self.add_interface(interface.id.clone(), sighting.clone());
            }
        }
        self.instances.insert(id, sighting);
    }

    pub fn add_interface(&mut self, id: String, behind: Sighting) {
        self.interfaces.insert(id, behind);
    }

    pub fn of_instance(&self, id: &str) -> Sighting {
        self.instances.get(id).cloned().unwrap_or_else(unasked)
    }
}

fn unasked() -> Sighting {
    Sighting::Unknown(Status::internal("the target was not looked up"))
}

impl Situation<'_> {
    /// What is known of the instance that a route leads to. `None` if it has yet to be looked up.
    pub(super) fn sighting_behind(&self, table: &Table, route: &Route) -> Option<Sighting> {
        match &route.target {
            Target::Instance(id) => self.seen.instances.get(id).cloned(),
            Target::Interface(id) => {
                // It could only be some stopped instance's, and no other cluster uses the table.
                let is_dead = route.blackhole && table.exclusive;
                (self.seen.interfaces.get(id).cloned()).or(is_dead.then_some(Sighting::Absent))
            }
            Target::Local | Target::Other(_) => None,
        }
    }

    /// Whether a route with a destination that we may change is ours to replace or delete.
    pub(super) fn check_ours(&self, table: &Table, route: &Route) -> Result<(), Problem> {
        let kept = |id: &str| self.wish.keep_instances.contains(id);
        let may_be_kept =
            matches!(route.target, Target::Interface(_)) && !self.wish.keep_instances.is_empty();
        let whose = if !route.target.is_machine() {
            "is not an instance"
        } else if kept(route.target.name()) {
            "is to be left alone"
        } else {
            match self.sighting_behind(table, route).unwrap_or_else(unasked) {
                Sighting::Unknown(status) => return Err(Problem::unknown(status)),
                Sighting::Found(instance) if kept(&instance.id) => "is to be left alone",
                Sighting::Found(instance)
                    if forwarding::is_another_clusters(&instance) && !instance.is_terminated() =>
                {
                    "belongs to another cluster"
                }
                Sighting::Absent if !route.blackhole && !table.exclusive => {
                    "cannot be seen and may belong to another cluster"
                }
                Sighting::Absent if !route.blackhole && may_be_kept => {
                    "cannot be seen and may be one to leave alone"
                }
                Sighting::Found(_) | Sighting::Absent => return Ok(()),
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
