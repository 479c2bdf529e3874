//! What an NLB needs on the Nodes' groups.

use std::collections::BTreeSet;

use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{Backends, Failure},
};

use super::listeners::Wiring;
use crate::balancing::{
    model::{Network, TargetGroup},
    rules::{Needs, Rule, openings},
    visit::Visit,
    wish::Wish,
};

fn health_port(group: &TargetGroup) -> i32 {
    group.health.port.unwrap_or(group.port)
}

impl Visit {
    /// For the Service's ports, and for the target groups that are still `in_use`.
    pub(super) async fn needs(
        &self,
        wish: &Wish,
        network: &Network,
        mut in_use: Vec<TargetGroup>,
    ) -> Result<Needs, CloudError> {
        in_use.retain(|group| self.uses(group));
        let wanted = wish
            .ports
            .iter()
            .map(|it| (&*it.node_protocol, it.node_port));
        let actual = in_use.iter().map(|it| (&*it.protocol, it.port));
        let clients = openings(wanted.chain(actual), &wish.ranges);
        let wanted = (wish.ports.iter()).map(|it| wish.health.port.unwrap_or(it.node_port));
        let health_ports = wanted.chain(in_use.iter().map(health_port)).collect();
        self.needs_for(network, clients, health_ports).await
    }

    /// Gives new Nodes' groups the rules that the others have, and changes nothing else.
    pub(in crate::balancing) async fn keep_network_reachable(
        &self,
        network: &Network,
        backends: &dyn Backends,
    ) -> Result<(), Failure> {
        let (listeners, groups) = self.wiring(network).await?;
        self.announce(network, &listeners)?;
        let mut in_use = Wiring { listeners, groups }.forwarded(|_| true);
        in_use.retain(|group| self.uses(group));
        let groups = self.groups().await?;
        let clients = groups.iter().flat_map(|it| it.client_rules_of(self.name()));
        let clients = BTreeSet::from_iter(clients.cloned());
        let health_ports = in_use.iter().map(health_port).collect();
        let attached = &network.front.groups;
        let mut needs = self
            .needs_for(network, clients.clone(), health_ports)
            .await?;
        // Its clients are let in by rules that are not ours, so what it needs is not known.
        if clients.is_empty() {
            needs.rules.clear();
        }
        self.open_nodes(&needs, attached, backends).await?;
        Ok(())
    }

    /// By port and range, even if it has a group of its own. One rule that names the group would
    /// do, but upstream does not revoke such a rule, and could then never delete the group.
    async fn needs_for(
        &self,
        network: &Network,
        clients: BTreeSet<Rule>,
        health_ports: BTreeSet<i32>,
    ) -> Result<Needs, CloudError> {
        if self.elb.config.leave_node_groups {
            return Ok(Needs::default());
        }
        let subnets = self.subnets_of(&network.front).await?;
        let subnets = subnets.iter().filter_map(|subnet| subnet.cidr).collect();
        Ok(Needs::of_network(
            self.name(),
            clients,
            &health_ports,
            &subnets,
        ))
    }
}
