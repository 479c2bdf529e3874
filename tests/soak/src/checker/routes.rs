//! The rules for routes: only ours change, and one that is in use stays.

use std::collections::BTreeMap;
use std::time::Duration;

use super::machine::History;
use super::{Checker, CloudRequest, Excuse, Fact, Rule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteState {
    /// Any text that changes when the route does.
    pub target: String,
    /// The instance that it leads to.
    pub instance_id: Option<String>,
}

/// By destination.
pub type Routes = BTreeMap<String, RouteState>;

#[derive(Clone, Debug, Default)]
pub struct Tables {
    /// The IDs of those that carry the cluster's tag.
    pub ours: Vec<String>,
    /// The routes that are not ours, in every table.
    pub foreign: BTreeMap<String, Routes>,
}

impl Checker {
    pub fn tables(&self, scope: usize) -> &Tables {
        &self.tables[scope]
    }

    /// `routes` were read no later than `at`.
    pub fn see_table(&mut self, table: &str, routes: &Routes, at: Duration) {
        let foreign = (self.tables.iter().filter_map(|it| it.foreign.get(table))).flatten();
        let mut changed = foreign.filter(|(cidr, route)| routes.get(*cidr) != Some(route));
        if let Some((cidr, _)) = changed.next() {
            let detail = format!("{cidr} in {table} is now {:?}", routes.get(cidr));
            self.violate(Rule::ForeignRouteChanged, detail);
        }
        for (cidr, route) in routes {
            let history = (route.instance_id.as_ref()).and_then(|id| self.machines.get_mut(id));
            if let Some(history) = history.filter(|history| history.machine.cidr == *cidr) {
                history.routed.entry(table.into()).or_insert(at);
            }
        }
    }

    pub(super) fn see_route_write(&mut self, request: &CloudRequest, table: &str, cidr: &str) {
        if !self.is_ours(table, cidr) {
            let what = format!("{} for {cidr} in {table}", request.action);
            self.violate(Rule::ForeignRouteChanged, what);
        }
    }

    /// A deletion, or a replacement by a route to `target`.
    pub(super) fn see_route_removal(
        &mut self,
        request: &CloudRequest,
        table: &str,
        cidr: &str,
        target: Option<&str>,
    ) {
        if !self.is_ours(table, cidr) {
            return self.see_route_write(request, table, cidr);
        }
        let at = request.at;
        let in_use = (self.holders_in(table, cidr).into_iter())
            .enumerate()
            .find(|(_, history)| history.is_in_use(at));
        let Some((earlier_holders, history)) = in_use else {
            return self.count("route removals after a machine or its Node had gone");
        };
        let id = history.machine.id.clone();
        if target.is_some_and(|target| target == id || target == history.machine.interface) {
            return self.count("route replacements for the rightful machine");
        }
        let routed = history
            .routed
            .get(table)
            .copied()
            .filter(|since| *since <= at);
        if earlier_holders > 0 && routed.is_none() {
            return self.count("route removals before the CIDR's next holder had one");
        }

        let reused = routed.filter(|_| earlier_holders > 0);
        let returned = history.last(Fact::RegisteredAgain, at);
        let changes = [
            (Excuse::NodeJustReturned, returned),
            (Excuse::CidrJustReused, reused),
        ];
        let mut changes = changes.into_iter();
        let excuse =
            changes.find(|(_, since)| since.is_some_and(|it| self.is_shortly_after(request, it)));
        let (action, provider) = (&request.action, &request.provider);
        let detail = format!("{action} by {provider} in {table} at {at:.1?}: {history}");
        match excuse {
            Some((excuse, _)) => self.excuse(excuse, Some(detail)),
            None => self.see_loss(&id, at, Rule::LiveRouteRemoved, detail),
        }
    }

    /// The machines that have had the pod CIDR, and whose routes belong in this table, in order.
    fn holders_in(&self, table: &str, cidr: &str) -> Vec<&History> {
        let scope = (self.tables.iter()).position(|it| it.ours.iter().any(|id| id == table));
        let holders = self.holders.get(cidr).into_iter().flatten();
        let holders = holders.map(|id| &self.machines[id]);
        holders
            .filter(|it| Some(it.machine.scope) == scope)
            .collect()
    }

    fn is_ours(&self, table: &str, cidr: &str) -> bool {
        !self.holders_in(table, cidr).is_empty()
    }
}
