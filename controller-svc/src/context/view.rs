//! What the controllers of one term can read. Nothing can be written through it.

use std::sync::Arc;

use bulkhead_decisions::{
    facts::{Facts, Policy},
    model::{Answer, Cloud, Node},
};

use super::departures::Departures;
use crate::{
    cloud::{AbsenceTracker, Instances, Planner},
    cluster::{Clock, Nodes, Reader, Services},
};

pub(crate) struct View {
    pub nodes: Arc<Nodes>,
    /// Only while a controller for load balancers runs.
    pub services: Option<Arc<Services>>,
    pub departures: Departures,
    /// For other kinds.
    pub reader: Reader,
    pub instances: Arc<Instances>,
    pub absences: AbsenceTracker,
    pub planner: Planner,
    pub cloud: Arc<Cloud>,
    /// The controllers that run in this term.
    pub running: Vec<Arc<dyn Policy>>,
    pub clock: Clock,
}

impl View {
    /// The Services whose load balancers may still send the Node traffic, or why that is unknown.
    /// `None` if this process keeps no load balancers.
    pub fn load_balancers_using(&self, node: &Node) -> Option<Result<Vec<String>, String>> {
        let services = self.services.as_ref()?;
        Some(match services.is_current() {
            true => Ok(self.departures.awaited(node, &services.balanced())),
            false => Err((services.failure()).unwrap_or_else(|| "they are being listed".into())),
        })
    }

    /// With the Node's instance as last seen.
    pub fn facts<'a>(&'a self, node: &'a Node) -> Facts<'a> {
        self.facts_with(node, Answer::last_seen(self.instances.of(node)))
    }

    pub fn facts_with<'a>(&'a self, node: &'a Node, answer: Answer) -> Facts<'a> {
        let rivals = answer
            .instance()
            .map(|found| self.nodes.rivals(found, &node.name));
        Facts {
            node,
            answer,
            rivals: rivals.unwrap_or_default(),
            networks: self.nodes.networks(),
            cloud: &self.cloud,
            running: &self.running,
        }
    }
}
