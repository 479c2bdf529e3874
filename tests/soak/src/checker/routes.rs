//! The rules for routes: only ours change, and one that is in use stays.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Checker, CloudRequest, Excuse, Fact, Rule};

/// The time that a request may take from a running provider to the cloud.
const TRANSIT: Duration = Duration::from_secs(2);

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
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// `routes` were read no later than `at`.
    pub fn see_table(&mut self, table: &str, routes: &Routes, at: Duration) {
        let foreign = self.tables.foreign.get(table).into_iter().flatten();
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
        let holders = self.holders[cidr].iter().map(|id| &self.machines[id]);
        let in_use = holders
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

        // The cloud cannot make a removal depend on the route's target, so one that was right when
        // it was decided can come late, but only while the leader that decided it has authority.
        let reused = routed.filter(|_| earlier_holders > 0);
        let returned = history.last(Fact::RegisteredAgain, at);
        let changes = [
            (Excuse::NodeJustReturned, returned),
            (Excuse::CidrJustReused, reused),
        ];
        let excuse = changes.into_iter().find_map(|(excuse, since)| {
            let since = since?;
            let delay = TRANSIT + self.delay(&request.provider, since..at);
            (at - since <= self.settings.renew_deadline + delay).then_some(excuse)
        });
        let (action, provider) = (&request.action, &request.provider);
        let detail = format!("{action} by {provider} in {table} at {at:.1?}: {history}");
        if let Some(excuse) = excuse {
            self.excuse(excuse, Some(detail));
        } else if history.looked_gone(at, self.settings.grace) {
            let judged = history.deletion_judged;
            self.machines
                .entry(id.clone())
                .and_modify(|it| it.doubtful_removals.push(detail));
            if judged {
                self.judge_doubtful_removals(&id);
            }
        } else {
            self.violate(Rule::LiveRouteRemoved, detail);
        }
    }

    /// Absence alone costs no route: the Node must have been deleted, which the watch may tell late.
    pub(super) fn judge_doubtful_removals(&mut self, id: &str) {
        let Some(history) = self.machines.get_mut(id) else {
            return;
        };
        let deleted = history.deletion_judged;
        for detail in std::mem::take(&mut history.doubtful_removals) {
            match deleted {
                true => self.count("route removals after a machine or its Node had gone"),
                false => self.violate(Rule::LiveRouteRemoved, detail),
            }
        }
    }

    fn is_ours(&self, table: &str, cidr: &str) -> bool {
        self.holders.contains_key(cidr) && self.tables.ours.iter().any(|id| id == table)
    }
}
