//! Terminating and tagging instances, behind guards that hold whoever calls.
//!
//! Each instance of a call waits in a `queue`. A `batch` takes those with an equal `operation`, has
//! the `guard` check each on a fresh read, and sends the rest together. So a lone call goes at
//! once, and calls that arrive meanwhile share the next batch.

mod batch;
mod guard;
mod operation;
mod queue;
mod split;

use std::sync::Arc;

use bulkhead_proto::v1::{Authority, TagInstancesRequest, TerminateInstancesRequest, WriteResult};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::{batch::WriteCall, guard::Guard, operation::Operation, queue::WriteQueue};
use crate::{
    Provider, caller::Requester, cloud::writes::InstanceWrites, error::Error, limits::check_batch,
};

pub(crate) struct Writes {
    provider: Provider,
    shutdown: CancellationToken,
    /// Apart, so that the throttling of one does not stall the other.
    terminations: Arc<WriteQueue>,
    tags: Arc<WriteQueue>,
}

/// What the requests of both calls have in common.
struct WriteRequest {
    operation: Operation,
    provider_ids: Vec<String>,
    dry_run: bool,
    authority: Option<Authority>,
}

impl Writes {
    pub fn new(provider: Provider, shutdown: CancellationToken, tasks: &mut JoinSet<()>) -> Self {
        Self {
            terminations: WriteQueue::new(provider.clone(), tasks),
            tags: WriteQueue::new(provider.clone(), tasks),
            provider,
            shutdown,
        }
    }

    pub async fn terminate(
        &self,
        requester: Requester,
        request: TerminateInstancesRequest,
    ) -> Result<Vec<WriteResult>, Error> {
        cloud_writes(&self.provider)?;
        let request = WriteRequest {
            operation: Operation::terminate(request.required_tags)?,
            provider_ids: request.provider_ids,
            dry_run: request.dry_run,
            authority: request.authority,
        };
        self.carry_out(&self.terminations, requester, request).await
    }

    pub async fn tag(
        &self,
        requester: Requester,
        request: TagInstancesRequest,
    ) -> Result<Vec<WriteResult>, Error> {
        let cloud = cloud_writes(&self.provider)?;
        let request = WriteRequest {
            operation: Operation::tag(request.set_tags, request.remove_tags, cloud)?,
            provider_ids: request.provider_ids,
            dry_run: request.dry_run,
            authority: request.authority,
        };
        self.carry_out(&self.tags, requester, request).await
    }

    async fn carry_out(
        &self,
        queue: &WriteQueue,
        requester: Requester,
        request: WriteRequest,
    ) -> Result<Vec<WriteResult>, Error> {
        check_batch(request.provider_ids.len())?;
        let left = self.shutdown.child_token();
        let _on_leaving = left.clone().drop_guard();
        let permit = (self.provider.terms).permit(request.authority.as_ref(), left)?;
        if request.dry_run {
            return Ok(self.rehearse(&requester, request).await);
        }

        let call = WriteCall {
            operation: Arc::new(request.operation),
            requester,
            span: tracing::Span::current(),
            permit: permit.clone(),
        };
        let replies = queue.join(call, request.provider_ids)?;
        let results = async {
            let mut results = Vec::with_capacity(replies.len());
            for reply in replies {
                let lost =
                    |_| Error::internal("the write ended without a result; see the provider's log");
                results.push(reply.await.map_err(lost)?);
            }
            Ok(results)
        };
        // Entries whose permit has lapsed need not wait for the batch that is under way.
        let leave_the_queue = async {
            permit.lapsed().await;
            queue.answer_lapsed();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            results = results => results,
            never = leave_the_queue => never,
        }
    }

    async fn rehearse(&self, requester: &Requester, request: WriteRequest) -> Vec<WriteResult> {
        let guard = Guard {
            provider: self.provider.clone(),
            operation: Arc::new(request.operation),
            caller: requester.caller(),
        };
        let verdicts = guard.check(request.provider_ids.clone()).await;
        let results = request.provider_ids.into_iter().zip(verdicts);
        Vec::from_iter(results.map(|(provider_id, verdict)| WriteResult {
            provider_id,
            changed: matches!(verdict, Ok(Some(_))),
            error: verdict.err().map(Into::into),
        }))
    }
}

fn cloud_writes(provider: &Provider) -> Result<&dyn InstanceWrites, Error> {
    let cloud = provider.cloud.instance_writes();
    cloud.ok_or_else(|| Error::unimplemented("this cloud neither terminates nor tags instances"))
}

#[cfg(test)]
mod tests;
