//! One Service's way to the cloud for one sync or deletion, and the record of what it did.

use std::sync::Arc;

use bulkhead_proto::v1::{LoadBalancerAddress, LoadBalancerChange, LoadBalancerProblem};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    authority::Permit,
    budget::{Action, Budget, LastLook, Ticket},
    caller::{Caller, Priority, Requester},
    error::{CloudError, ErrorKind},
};

/// One write, as it is reported and audited.
#[derive(Clone, Debug)]
pub struct Change {
    pub action: Action,
    /// The cloud's name or ID of what it changes.
    pub resource: String,
    /// For people, such as "add the listener TCP:443".
    pub detail: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub changes: Vec<LoadBalancerChange>,
    pub warnings: Vec<LoadBalancerProblem>,
    pub addresses: Vec<LoadBalancerAddress>,
}

/// Clones share one record.
#[derive(Clone)]
pub struct Pass {
    pub(crate) budget: Arc<Budget>,
    pub(crate) requester: Requester,
    pub(crate) priority: Priority,
    pub(crate) permit: Permit,
    pub(crate) not_before: Instant,
    pub(crate) dry_run: bool,
    pub(crate) record: Arc<Mutex<Record>>,
}

impl Change {
    pub fn new(action: Action, resource: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            action,
            resource: resource.into(),
            detail: detail.into(),
        }
    }
}

impl Pass {
    /// For reads. Writes go through [`write`](Self::write) and [`destroy`](Self::destroy).
    pub fn ticket(&self) -> Ticket {
        let caller = Caller {
            priority: self.priority,
            ..self.requester.caller()
        };
        (self.budget.ticket(caller)).permitted_by(vec![self.permit.clone()])
    }

    /// What is remembered from reads that began earlier will not do.
    pub fn not_before(&self) -> Instant {
        self.not_before
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// The same pass, for writes that must not be parted, such as the two that replace a listener.
    /// They go first in the budget, and only the end of the caller's authority stops them.
    pub fn uninterrupted(&self) -> Self {
        Self {
            priority: Priority::Joining,
            permit: self.permit.uncancellable(),
            ..self.clone()
        }
    }

    /// Sends a write as [`Ticket::send`] does. A dry run only records it, and gives `None`.
    pub async fn write<T, F>(
        &self,
        change: Change,
        attempt: impl Fn() -> F,
    ) -> Result<Option<T>, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        self.send(self.ticket(), change, false, attempt).await
    }

    /// As [`write`](Self::write), for one that removes something. `last_look` is taken after the
    /// wait for the budget, and stops the write with an error of the kind `Withheld`.
    pub async fn destroy<T, F>(
        &self,
        change: Change,
        last_look: impl LastLook + 'static,
        attempt: impl Fn() -> F,
    ) -> Result<Option<T>, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        let ticket = self.ticket().with_last_look(last_look);
        self.send(ticket, change, true, attempt).await
    }

    /// Tells the Service's owner of something that does not stop the pass.
    pub fn warn(&self, warning: LoadBalancerProblem) {
        let warnings = &mut self.record.lock().warnings;
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Says where clients reach the load balancer. It counts even if the pass then fails.
    pub fn publish(&self, addresses: Vec<LoadBalancerAddress>) {
        self.record.lock().addresses = addresses;
    }

    async fn send<T, F>(
        &self,
        ticket: Ticket,
        change: Change,
        destroys: bool,
        attempt: impl Fn() -> F,
    ) -> Result<Option<T>, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        let outcome = match self.dry_run {
            true => Ok(None),
            false => {
                let ticket = ticket.destroying(destroys);
                // Boxed, or each caller's future would hold room for every write that it can make.
                Box::pin(ticket.send(change.action, attempt))
                    .await
                    .map(Some)
            }
        };
        self.note(change, destroys, outcome.as_ref().err());
        outcome
    }

    /// Audits a write that may have been sent, and records one that succeeded.
    pub(crate) fn note(&self, change: Change, destroys: bool, error: Option<&CloudError>) {
        let action = change.action.label();
        let outcome = match error {
            None => "done".to_owned(),
            Some(error) if error.kind.is_unsent() => return,
            Some(error) if error.kind == ErrorKind::Abandoned => {
                format!("sent, with no known outcome: {}", error.message)
            }
            Some(error) => format!("failed: {error}"),
        };
        if !self.dry_run {
            let target = format!("{}: {}", change.resource, change.detail);
            self.requester.audit(&action, &target, outcome, destroys);
        }
        if error.is_none() {
            self.record.lock().changes.push(LoadBalancerChange {
                action,
                resource: change.resource,
                detail: change.detail,
                destroys,
            });
        }
    }
}
