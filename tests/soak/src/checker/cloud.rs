//! The rules that each request to EC2 must keep. An attempt counts, even if it failed.

use std::collections::BTreeMap;
use std::time::Instant;

use bulkhead_lab::ec2::{Request, RouteView};

use super::{Checker, Fact, Machine, Rule, journal};

/// By destination.
pub(super) type Routes = BTreeMap<String, RouteView>;

pub(crate) struct Tables {
    /// The IDs of those that carry the cluster's tag.
    pub ours: Vec<String>,
    /// The routes that are not ours, in every table.
    pub foreign: BTreeMap<String, Routes>,
}

impl Checker {
    pub fn table_ids(&self) -> Vec<String> {
        self.tables.foreign.keys().cloned().collect()
    }

    pub fn see_request(&mut self, request: &Request) {
        self.count(format!("EC2 requests: {}", request.action));
        if let Err(excess) = self.budgets.spend(request, self.longest_stall) {
            self.violate(Rule::BudgetExceeded, excess);
        }
        match request.action.as_str() {
            _ if request.is_dry_run() => {}
            "TerminateInstances" => {
                for id in request.list("InstanceId") {
                    self.see_termination(id, request.at);
                }
            }
            "CreateRoute" | "ReplaceRoute" | "DeleteRoute" => self.see_route_write(request),
            _ => {}
        }
    }

    /// `routes` were read no later than `at`.
    pub fn see_table(&mut self, table: &str, routes: &Routes, at: Instant) {
        let foreign = self.tables.foreign.get(table).into_iter().flatten();
        let mut changed = foreign.filter(|(cidr, route)| routes.get(*cidr) != Some(route));
        if let Some((cidr, _)) = changed.next() {
            let detail = format!("{cidr} in {table} is now {:?}", routes.get(cidr));
            self.violate(Rule::ForeignRouteChanged, detail);
        }
        for (cidr, route) in routes {
            let machine = (route.instance_id.as_ref()).and_then(|id| self.machines.get_mut(id));
            if let Some(machine) = machine.filter(|machine| machine.cidr == *cidr) {
                machine.routed.entry(table.into()).or_insert(at);
            }
        }
    }

    fn see_termination(&mut self, id: &str, at: Instant) {
        let Some(machine) = self.machines.get(id) else {
            return self.violate(
                Rule::WrongTermination,
                format!("{id} is no Node's instance"),
            );
        };
        let fault = if !machine.opted_in || machine.had(Fact::OptedOut, at) {
            "not opted in"
        } else if machine.impersonated {
            "only claimed by a Node of another name"
        } else if machine.had(Fact::Died, at) || self.looked_gone(machine, at) {
            return;
        } else if !machine.had(Fact::DeletedByUser, at) {
            "nobody had deleted its Node"
        } else if !machine.had(Fact::Drained, at) {
            "not drained"
        } else {
            return self.count("terminations after a drain");
        };
        self.violate(Rule::WrongTermination, format!("{fault}: {machine}"));
    }

    fn see_route_write(&mut self, request: &Request) {
        let (action, at) = (&request.action, request.at);
        let table = request.param("RouteTableId").unwrap_or_default();
        let cidr = (request.param("DestinationIpv6CidrBlock"))
            .or(request.param("DestinationCidrBlock"))
            .unwrap_or_default();
        let what = format!("{action} for {cidr} in {table}");
        let holders = self.holders.get(cidr);
        let Some(holders) = holders.filter(|_| self.tables.ours.iter().any(|id| id == table))
        else {
            return self.violate(Rule::ForeignRouteChanged, what);
        };
        if action != "DeleteRoute" {
            return;
        }
        let holders = holders.iter().filter_map(|id| self.machines.get(id));
        let Some((earlier_holders, machine)) = holders.enumerate().find(|(_, machine)| {
            let left = machine.had(Fact::Died, at) || machine.had(Fact::DeletedByUser, at);
            !left && !self.looked_gone(machine, at)
        }) else {
            return;
        };
        if earlier_holders == 0 {
            self.violate(Rule::LiveRouteRemoved, format!("{what}: {machine}"));
        } else if machine.routed.get(table).is_some_and(|since| *since < at) {
            // EC2 cannot delete a route on condition of its target, so a request meant for the
            // last holder's can come late. Settling shows that the route is made again.
            journal(format_args!("late {what}: {machine}"));
            self.count("late deletions of a reused CIDR's route");
        }
    }

    fn looked_gone(&self, machine: &Machine, at: Instant) -> bool {
        machine.looked_gone(at, self.grace)
    }
}
