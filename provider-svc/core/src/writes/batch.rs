//! One fresh read, the guards, the writes and the audit lines, for entries with an equal operation.

use std::{fmt::Display, sync::Arc};

use crate::error::Error;
use bulkhead_proto::v1::{Instance, WriteResult};
use tokio::sync::oneshot;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{Instrument, Span, info_span};

use super::operation::{Operation, needs};
use super::split;
use crate::cloud::targets::WriteTarget;
use crate::cloud::writes::InstanceWrites;
use crate::inventory::{Answer, Query, ReadOptions};
use crate::{Provider, caller::Caller, caller::Requester, cloud::Ticket};

pub(super) struct WriteCall {
    pub operation: Operation,
    pub requester: Requester,
    pub span: Span,
    pub left: CancellationToken,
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
    target: WriteTarget,
    changed: bool,
    error: Option<Error>,
}

impl WriteCall {
    /// In the caller's own span, since the batch's belongs to whoever came first.
    fn audit(&self, target: &str, outcome: impl Display) {
        let _entered = self.span.enter();
        self.requester
            .audit(&self.operation.describe(), target, outcome);
    }
}

impl QueuedWrite {
    pub fn is_wanted(&self) -> bool {
        !self.call.left.is_cancelled()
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

/// For each provider ID: its instance if that needs a change, or why it may not have one.
pub(super) async fn judge(
    provider: &Provider,
    cloud: &dyn InstanceWrites,
    operation: &Operation,
    provider_ids: Vec<String>,
    caller: &Caller,
) -> Vec<Result<Option<Arc<Instance>>, Error>> {
    let queries = provider_ids.into_iter().map(Query::ProviderId).collect();
    let answers = provider
        .inventory
        .get_many(queries, ReadOptions::fresh(), caller)
        .await;
    let cluster_tag = &provider.cloud.profile().cluster_tag;
    let verdict = |answer: Result<Answer, Error>| {
        let instance = answer?.instance;
        let needed = operation.judge(&instance, cluster_tag, cloud)?;
        Ok(needed.then_some(instance))
    };
    answers.into_iter().map(verdict).collect()
}

pub(super) async fn run(provider: Provider, entries: Vec<QueuedWrite>) {
    let mut calls = Vec::from_iter(entries.iter().map(|entry| entry.call.clone()));
    calls.dedup_by(|one, other| Arc::ptr_eq(one, other));
    let (Some(first), Some(cloud)) = (calls.first().cloned(), provider.cloud.instance_writes())
    else {
        return;
    };
    let span = info_span!(parent: &first.span, "writes.batch", size = entries.len());
    for call in &calls[1..] {
        bulkhead_service_kit::trace::link(&span, &call.span);
    }

    let all_left = CancellationToken::new();
    let ticket = provider
        .budget
        .ticket(first.requester.caller())
        .until(all_left.clone());
    let _watch_callers = AbortOnDropHandle::new(tokio::spawn(async move {
        for call in calls {
            call.left.cancelled().await;
        }
        all_left.cancel();
    }));

    let work = async {
        let mut cleared = clear(&provider, cloud, &first, entries).await;
        write(cloud, &ticket, &first.operation, &mut cleared).await;

        for one in cleared {
            one.settle(&provider);
        }
    };
    work.instrument(span).await;
}

/// Answers the entries that need no write or may not have one.
async fn clear(
    provider: &Provider,
    cloud: &dyn InstanceWrites,
    first: &WriteCall,
    entries: Vec<QueuedWrite>,
) -> Vec<Cleared> {
    let ids = entries
        .iter()
        .map(|entry| entry.provider_id.clone())
        .collect();
    let verdicts = judge(
        provider,
        cloud,
        &first.operation,
        ids,
        &first.requester.caller(),
    )
    .await;
    let mut cleared = Vec::new();
    for (entry, verdict) in entries.into_iter().zip(verdicts) {
        match verdict {
            Ok(Some(instance)) => cleared.push(Cleared {
                target: WriteTarget::new(instance.id.clone(), entry.call.left.clone()),
                entry,
                instance,
                changed: false,
                error: None,
            }),
            Ok(None) => entry.answer(false, None),
            Err(error) => {
                if error.code() == crate::error::Code::FailedPrecondition {
                    let outcome = format_args!("refused: {}", error.message());
                    entry.call.audit(&entry.provider_id, outcome);
                }
                entry.answer(false, Some(error));
            }
        }
    }
    cleared
}

async fn write(
    cloud: &dyn InstanceWrites,
    ticket: &Ticket,
    operation: &Operation,
    cleared: &mut [Cleared],
) {
    for change in &operation.changes {
        let is_due = |one: &Cleared| {
            one.error.is_none() && one.target.is_wanted() && needs(&one.instance, change)
        };
        let mut due = Vec::from_iter(cleared.iter_mut().filter(|one| is_due(one)));
        let targets = Vec::from_iter(due.iter().map(|one| &one.target));
        let failures = split::send(cloud, ticket, change, &targets).await;
        for one in &mut due {
            one.error = failures.get(&one.instance.id).cloned().map(Error::from);
            one.changed |= one.error.is_none();
        }
    }
}

impl Cleared {
    fn settle(self, provider: &Provider) {
        if self.target.was_sent() {
            // Even a request that failed may have changed some of its instances.
            provider.inventory.invalidate(&self.instance.id);
            let outcome = match &self.error {
                None => "done".to_owned(),
                Some(error) => format!("failed: {}", error.message()),
            };
            self.entry.call.audit(&self.instance.id, outcome);
        }
        self.entry.answer(self.changed, self.error);
    }
}
