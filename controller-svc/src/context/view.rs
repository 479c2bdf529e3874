//! What the controllers of one term can read. Nothing can be written through it.

use std::sync::Arc;

use bulkhead_decisions::{
    facts::{Facts, Policy},
    model::{Answer, Cloud, Node},
};

use crate::{
    cloud::{AbsenceTracker, Instances},
    cluster::{Clock, Nodes, Reader},
};

pub(crate) struct View {
    pub nodes: Arc<Nodes>,
    /// For other kinds.
    pub reader: Reader,
    pub instances: Arc<Instances>,
    pub absences: AbsenceTracker,
    pub cloud: Arc<Cloud>,
    /// The controllers that run in this term.
    pub running: Vec<Arc<dyn Policy>>,
    pub clock: Clock,
}

impl View {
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
