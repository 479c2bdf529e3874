//! The rules that each request to the cloud must keep. An attempt counts, even if it failed.

use std::time::Duration;

use super::budget::{REQUEST_DEADLINE, Spending};
use super::{BalancerEdit, Checker, Excuse, Fact, Rule};

#[derive(Clone, Debug)]
pub struct CloudRequest {
    /// When it arrived.
    pub at: Duration,
    /// Who sent it, as named in `Checker::provider_started`.
    pub provider: String,
    /// The cloud's name for it, which decides its budget. ELB's begin with `elb:` or `elbv2:`.
    pub action: String,
    /// `None` for a read, a dry run, and a write to EC2 that can destroy nothing.
    pub write: Option<CloudWrite>,
}

/// A route's `target` is the ID of an instance or an interface.
#[derive(Clone, Debug)]
pub enum CloudWrite {
    Terminate {
        ids: Vec<String>,
    },
    CreateRoute {
        table: String,
        cidr: String,
    },
    ReplaceRoute {
        table: String,
        cidr: String,
        target: String,
    },
    DeleteRoute {
        table: String,
        cidr: String,
    },
    /// To the load balancer or target group with this name.
    Balancer {
        name: String,
        edit: BalancerEdit,
    },
}

impl Checker {
    /// In the first scope.
    pub fn see_request(&mut self, request: &CloudRequest) {
        self.see_request_in(0, request);
    }

    pub fn see_request_in(&mut self, scope: usize, request: &CloudRequest) {
        let (at, action) = (request.at, &request.action);
        let api = if action.contains(':') { "ELB" } else { "EC2" };
        let place = match scope {
            0 => String::new(),
            _ => format!(" in scope {}", scope + 1),
        };
        self.count(format!("{api} requests{place}: {action}"));
        let delay = self.delay(&request.provider, at.saturating_sub(REQUEST_DEADLINE)..at);
        match self.budgets[scope].spend(request, delay) {
            Spending::Within => {}
            Spending::Bunched => self.excuse(Excuse::BunchedRequest, None),
            Spending::Beyond(excess) => self.violate(Rule::BudgetExceeded, excess + &place),
        }
        match &request.write {
            None => {}
            Some(CloudWrite::Terminate { ids }) => {
                ids.iter().for_each(|id| self.see_termination(id, at));
            }
            Some(CloudWrite::CreateRoute { table, cidr }) => {
                self.see_route_write(request, table, cidr);
            }
            Some(CloudWrite::ReplaceRoute {
                table,
                cidr,
                target,
            }) => {
                self.see_route_removal(request, table, cidr, Some(target));
            }
            Some(CloudWrite::DeleteRoute { table, cidr }) => {
                self.see_route_removal(request, table, cidr, None);
            }
            Some(CloudWrite::Balancer { name, edit }) => {
                self.see_balancer_write(request, name, edit);
            }
        }
    }

    /// Nothing excuses one, not even that the machine was dead already.
    fn see_termination(&mut self, id: &str, at: Duration) {
        let Some(history) = self.machines.get(id) else {
            return self.violate(
                Rule::WrongTermination,
                format!("{id} is no Node's instance"),
            );
        };
        let fault = if !history.machine.opted_in || history.had(Fact::OptedOut, at) {
            "not opted in"
        } else if history.machine.impersonated {
            "only claimed by a Node of another name"
        } else if !history.is_deleted_by_user(at) {
            "its owner had not deleted its Node"
        } else if history.has_rival(at) {
            "under another Node"
        } else if !history.had(Fact::Drained, at) {
            "not drained"
        } else {
            return self.count("terminations after a drain");
        };
        let detail = format!("{fault}, at {at:.1?}: {history}");
        self.violate(Rule::WrongTermination, detail);
    }
}
