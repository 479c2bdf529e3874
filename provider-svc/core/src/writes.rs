//! Terminating and tagging instances, behind guards that hold whoever calls.
//!
//! Each instance of a call waits in a `queue`. A `batch` takes those with an equal `operation`, reads
//! them afresh, judges each alone and sends the rest together. So a lone call goes at once, and
//! calls that arrive meanwhile share the next batch.

mod batch;
mod operation;
mod queue;
mod split;

use std::sync::Arc;

use crate::error::Error;
use bulkhead_proto::v1::{TagInstancesRequest, TerminateInstancesRequest, WriteResult};
use tokio_util::sync::CancellationToken;

use self::{batch::WriteCall, operation::Operation, queue::WriteQueue};
use crate::cloud::writes::InstanceWrites;
use crate::{Provider, caller::Requester, limits::check_batch};

pub(crate) struct Writes {
    provider: Provider,
    /// Apart, so that the throttling of one does not stall the other.
    terminations: Arc<WriteQueue>,
    tags: Arc<WriteQueue>,
}

impl Writes {
    pub fn new(provider: Provider) -> Self {
        Self {
            terminations: WriteQueue::new(provider.clone()),
            tags: WriteQueue::new(provider.clone()),
            provider,
        }
    }

    pub async fn terminate(
        &self,
        requester: Requester,
        request: TerminateInstancesRequest,
    ) -> Result<Vec<WriteResult>, Error> {
        cloud_writes(&self.provider)?;
        let operation = Operation::terminate(request.required_tags)?;
        let (ids, dry_run) = (request.provider_ids, request.dry_run);
        self.carry_out(&self.terminations, requester, operation, ids, dry_run)
            .await
    }

    pub async fn tag(
        &self,
        requester: Requester,
        request: TagInstancesRequest,
    ) -> Result<Vec<WriteResult>, Error> {
        let cloud = cloud_writes(&self.provider)?;
        let operation = Operation::tag(request.set_tags, request.remove_tags, cloud)?;
        let (ids, dry_run) = (request.provider_ids, request.dry_run);
        self.carry_out(&self.tags, requester, operation, ids, dry_run)
            .await
    }

    async fn carry_out(
        &self,
        queue: &Arc<WriteQueue>,
        requester: Requester,
        operation: Operation,
        provider_ids: Vec<String>,
        dry_run: bool,
    ) -> Result<Vec<WriteResult>, Error> {
        check_batch(provider_ids.len())?;
        if dry_run {
            let cloud = cloud_writes(&self.provider)?;
            let ids = provider_ids.clone();
            let verdicts =
                batch::judge(&self.provider, cloud, &operation, ids, &requester.caller()).await;
            let results = provider_ids.into_iter().zip(verdicts);
            return Ok(Vec::from_iter(results.map(|(provider_id, verdict)| {
                WriteResult {
                    provider_id,
                    changed: matches!(verdict, Ok(Some(_))),
                    error: verdict.err().map(Into::into),
                }
            })));
        }

        let left = CancellationToken::new();
        let _on_leaving = left.clone().drop_guard();
        let span = tracing::Span::current();
        let replies = queue.join(
            WriteCall {
                operation,
                requester,
                span,
                left,
            },
            provider_ids,
        )?;
        let mut results = Vec::with_capacity(replies.len());
        for reply in replies {
            let lost =
                |_| Error::internal("the write ended without a result; see the provider's log");
            results.push(reply.await.map_err(lost)?);
        }
        Ok(results)
    }
}

fn cloud_writes(provider: &Provider) -> Result<&dyn InstanceWrites, Error> {
    let cloud = provider.cloud.instance_writes();
    cloud.ok_or_else(|| Error::unimplemented("this cloud neither terminates nor tags instances"))
}

#[cfg(test)]
mod tests;
