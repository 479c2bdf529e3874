//! The guards, the writes and the audit lines, for entries with an equal operation.

use std::{fmt::Display, sync::Arc};

use bulkhead_proto::v1::{Instance, WriteResult};
use tokio::{sync::oneshot, time::Instant};
use tracing::{Instrument, Span, info_span};

use super::{
    guard::{Guard, Recheck},
    operation::{Operation, needs},
    split::{self, TicketFor, Unwritten},
};
use crate::{
    Provider,
    authority::Permit,
    caller::Requester,
    cloud::{targets::WriteTarget, writes::InstanceWrites},
    error::{Code, Error},
};

pub(super) struct WriteCall {
    pub operation: Arc<Operation>,
    pub requester: Requester,
    pub span: Span,
    pub permit: Permit,
}

/// One instance of a call.
pub(super) struct QueuedWrite {
    pub call: Arc<WriteCall>,
    pub provider_id: String,
    pub reply: oneshot::Sender<WriteResult>,
}

/// An entry that has passed the guards and needs a change.
struct Cleared {
    entry: QueuedWrite,
    instance: Arc<Instance>,
    target: Arc<WriteTarget>,
    changed: bool,
    error: Option<Error>,
    /// The budget did not reach it this time.
    deferred: bool,
}

impl WriteCall {
    /// Logs in the caller's own span, since the batch's belongs to whoever came first.
    fn audit(&self, target: &str, outcome: impl Display, sent: bool) {
        let _entered = self.span.enter();
        self.requester.audit(
            &self.operation.describe(),
            target,
            outcome,
            sent && self.operation.destroys(),
        );
    }
}

impl QueuedWrite {
    /// Answers without a write. A guard's refusal is audited.
    pub fn answer_unsent(self, error: Option<Error>) {
        if let Some(refusal) = (error.as_ref()).filter(|it| it.code() == Code::FailedPrecondition) {
            let outcome = format_args!("refused: {refusal}");
            self.call.audit(&self.provider_id, outcome, false);
        }
        self.answer(false, error);
    }

    fn answer(self, changed: bool, error: Option<Error>) {
        // Its caller may have left.
        let _ = self.reply.send(WriteResult {
            provider_id: self.provider_id,
            changed,
            error: error.map(Into::into),
        });
    }
}

pub(super) async fn run(provider: Provider, entries: Vec<QueuedWrite>) {
    let mut calls = Vec::from_iter(entries.iter().map(|entry| entry.call.clone()));
    calls.dedup_by(|one, other| Arc::ptr_eq(one, other));
    let (Some(first), Some(cloud)) = (calls.first(), provider.cloud.instance_writes()) else {
        return;
    };
    let span = info_span!(parent: &first.span, "writes.batch", size = entries.len());
    for call in &calls[1..] {
        bulkhead_service_kit::trace::link(&span, &call.span);
    }
    let guard = Guard {
        provider: provider.clone(),
        operation: first.operation.clone(),
        caller: first.requester.caller(),
    };
    // Holding the callers' spans would keep them open after their calls have ended.
    drop(calls);

    let cleared_at = Instant::now();
    let ticket_for = |targets: &[Arc<WriteTarget>]| {
        let permits = targets.iter().map(|target| target.permit.clone());
        let ticket = provider.budget.ticket(guard.caller.clone());
        (ticket.permitted_by(permits.collect()))
            .with_last_look(Recheck {
                guard: guard.clone(),
                targets: targets.to_vec(),
                cleared_at,
            })
            .destroying(guard.operation.destroys())
    };
    let work = async {
        let mut open = clear(&guard, entries).await;
        while !open.is_empty() {
            write(cloud, &ticket_for, &guard.operation, &mut open).await;
            for one in open.extract_if(.., |one| !one.deferred) {
                one.settle(&provider);
            }
        }
    };
    work.instrument(span).await;
}

/// Answers the entries that need no write or may not have one.
async fn clear(guard: &Guard, entries: Vec<QueuedWrite>) -> Vec<Cleared> {
    let ids = Vec::from_iter(entries.iter().map(|entry| entry.provider_id.clone()));
    let verdicts = guard.check(ids).await;
    let mut cleared = Vec::new();
    for (entry, verdict) in entries.into_iter().zip(verdicts) {
        match verdict {
            Ok(Some(instance)) => cleared.push(Cleared {
                target: WriteTarget::new(instance.id.clone(), entry.call.permit.clone()),
                entry,
                instance,
                changed: false,
                error: None,
                deferred: false,
            }),
            verdict => entry.answer_unsent(verdict.err()),
        }
    }
    cleared
}

/// Makes the operation's changes, for as many instances as the budget has tokens at hand.
async fn write(
    cloud: &dyn InstanceWrites,
    ticket_for: &TicketFor<'_>,
    operation: &Operation,
    open: &mut [Cleared],
) {
    open.iter_mut().for_each(|one| one.deferred = false);
    for change in &operation.changes {
        let is_due = |one: &Cleared| {
            let goes_on = one.error.is_none() && !one.deferred;
            goes_on && needs(&one.instance, change) && one.target.is_wanted()
        };
        let mut due = Vec::from_iter(open.iter_mut().filter(|one| is_due(one)));
        let targets = Vec::from_iter(due.iter().map(|one| one.target.clone()));
        let unwritten = split::send(cloud, ticket_for, change, &targets).await;
        for one in &mut due {
            match unwritten.get(&one.instance.id) {
                None => one.changed |= one.target.dropped().is_none(),
                Some(Unwritten::Deferred) => one.deferred = true,
                // A shared request has one error, and each caller is told of its own permit.
                Some(Unwritten::Failed(error))
                    if error.kind.is_own() && !one.target.is_wanted() => {}
                Some(Unwritten::Failed(error)) => one.error = Some(error.clone().into()),
            }
        }
    }
}

impl Cleared {
    fn settle(self, provider: &Provider) {
        let dropped = self.target.dropped().cloned();
        let error = dropped.clone().map_or(self.error, Result::err);
        if !self.target.was_sent() {
            return match dropped {
                Some(_) => self.entry.answer_unsent(error),
                None => self.entry.answer(self.changed, error),
            };
        }
        // Even a request that failed may have changed some of its instances.
        provider.inventory.invalidate(&self.instance.id);
        let outcome = match (&error, dropped) {
            (None, _) => "done".to_owned(),
            (Some(error), Some(_)) => format!("sent, with no known outcome: {error}"),
            (Some(error), None) => format!("failed: {error}"),
        };
        self.entry.call.audit(&self.instance.id, outcome, true);
        self.entry.answer(self.changed || error.is_none(), error);
    }
}
