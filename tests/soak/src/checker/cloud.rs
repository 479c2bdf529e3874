//! The rules that each request to the cloud must keep. An attempt counts, even if it failed.

use std::time::Duration;

use super::budget::{REQUEST_DEADLINE, Spending};
use super::{Checker, Excuse, Fact, Rule};

#[derive(Clone, Debug)]
pub struct CloudRequest {
    /// When it arrived.
    pub at: Duration,
    /// Who sent it, as named in `Checker::provider_started`.
    pub provider: String,
    /// EC2's name for it, which decides its budget.
    pub action: String,
    /// `None` for a read, a dry run, and a write that can destroy nothing.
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
}

impl Checker {
    pub fn see_request(&mut self, request: &CloudRequest) {
        let at = request.at;
        self.count(format!("EC2 requests: {}", request.action));
        let delay = self.delay(&request.provider, at.saturating_sub(REQUEST_DEADLINE)..at);
        match self.budgets.spend(request, delay) {
            Spending::Within => {}
            Spending::Bunched => self.excuse(Excuse::BunchedRequest, None),
            Spending::Beyond(excess) => self.violate(Rule::BudgetExceeded, excess),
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
