//! Terminating and tagging instances, behind guards that hold whoever calls.
//!
//! Each instance of a call waits in a `lane`. A `round` takes those with an equal `order`, reads
//! them afresh, judges each alone and sends the rest together. So a lone call goes at once, and
//! calls that arrive meanwhile share the next round.

mod cloud;
mod lane;
mod order;
mod round;
mod split;
mod targets;

use std::sync::Arc;

use bulkhead_proto::v1::{TagInstancesRequest, TerminateInstancesRequest, WriteResult};
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub use self::cloud::{Change, InstanceWrites, Tags, WriteError};
pub use self::targets::Targets;
use self::{lane::Lane, order::Order, round::Call};
use crate::{Provider, limits::check_batch, server::Peer};

pub(crate) struct Writes {
    provider: Provider,
    /// Apart, so that the throttling of one does not stall the other.
    terminations: Arc<Lane>,
    tags: Arc<Lane>,
}

impl Writes {
    pub fn new(provider: Provider) -> Self {
        Self {
            terminations: Lane::new(provider.clone()),
            tags: Lane::new(provider.clone()),
            provider,
        }
    }

    pub async fn terminate(
        &self,
        peer: Peer,
        request: TerminateInstancesRequest,
    ) -> Result<Vec<WriteResult>, Status> {
        peer.require_writer()?;
        cloud_writes(&self.provider)?;
        let order = Order::terminate(request.required_tags)?;
        let (ids, dry_run) = (request.provider_ids, request.dry_run);
        self.carry_out(&self.terminations, peer, order, ids, dry_run)
            .await
    }

    pub async fn tag(
        &self,
        peer: Peer,
        request: TagInstancesRequest,
    ) -> Result<Vec<WriteResult>, Status> {
        peer.require_writer()?;
        let cloud = cloud_writes(&self.provider)?;
        let order = Order::tag(request.set_tags, request.remove_tags, cloud)?;
        let (ids, dry_run) = (request.provider_ids, request.dry_run);
        self.carry_out(&self.tags, peer, order, ids, dry_run).await
    }

    async fn carry_out(
        &self,
        lane: &Arc<Lane>,
        peer: Peer,
        order: Order,
        provider_ids: Vec<String>,
        dry_run: bool,
    ) -> Result<Vec<WriteResult>, Status> {
        check_batch(provider_ids.len())?;
        if dry_run {
            let cloud = cloud_writes(&self.provider)?;
            let ids = provider_ids.clone();
            let verdicts = round::judge(&self.provider, cloud, &order, ids, &peer.caller()).await;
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
        let replies = lane.join(
            Call {
                order,
                peer,
                span,
                left,
            },
            provider_ids,
        )?;
        let mut results = Vec::with_capacity(replies.len());
        for reply in replies {
            let lost =
                |_| Status::internal("the write ended without a result; see the provider's log");
            results.push(reply.await.map_err(lost)?);
        }
        Ok(results)
    }
}

fn cloud_writes(provider: &Provider) -> Result<&dyn InstanceWrites, Status> {
    let cloud = provider.cloud.instance_writes();
    cloud.ok_or_else(|| Status::unimplemented("this cloud neither terminates nor tags instances"))
}

#[cfg(test)]
mod tests;
