//! The gRPC face of load balancers. Writes run in a task of their own, so that one which was sent
//! is seen to its end and audited, whatever becomes of its caller.

use std::sync::Arc;

use bulkhead_proto::v1::{
    Authority, DeleteLoadBalancerRequest, DeleteLoadBalancerResponse, ListLoadBalancersRequest,
    ListLoadBalancersResponse, PlanLoadBalancersRequest, PlanLoadBalancersResponse,
    SyncLoadBalancersRequest, SyncLoadBalancersResponse,
    load_balancer_service_server::LoadBalancerService,
};
use futures::{StreamExt, channel::mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Response, Status, codegen::BoxStream};
use tracing::Instrument;

use super::Peer;
use crate::{
    Scopes,
    load_balancers::{BalancerCall, BalancerState},
};

pub(super) struct BalancerHandlers {
    scopes: Scopes,
    shared: Arc<BalancerState>,
    shutdown: CancellationToken,
}

impl BalancerHandlers {
    pub fn new(scopes: Scopes, shutdown: CancellationToken) -> Self {
        Self {
            scopes,
            shared: Arc::default(),
            shutdown,
        }
    }

    /// The call sends nothing more once the guard is dropped.
    fn call<T>(
        &self,
        request: &Request<T>,
        authority: Option<&Authority>,
    ) -> Result<(BalancerCall, DropGuard), Status> {
        let peer = Peer::of(request)?;
        peer.require_writer()?;
        let (provider, shared) = (self.scopes.first().clone(), self.shared.clone());
        let stop = self.shutdown.child_token();
        let call = BalancerCall::new(provider, shared, peer.requester(), authority, stop.clone())?;
        Ok((call, stop.drop_guard()))
    }
}

#[tonic::async_trait]
impl LoadBalancerService for BalancerHandlers {
    async fn plan_load_balancers(
        &self,
        request: Request<PlanLoadBalancersRequest>,
    ) -> Result<Response<PlanLoadBalancersResponse>, Status> {
        let (call, _guard) = self.call(&request, None)?;
        let plans = call.plan(&request.get_ref().specs)?;
        Ok(Response::new(PlanLoadBalancersResponse { plans }))
    }

    async fn sync_load_balancers(
        &self,
        request: Request<SyncLoadBalancersRequest>,
    ) -> Result<Response<BoxStream<SyncLoadBalancersResponse>>, Status> {
        let (call, guard) = self.call(&request, request.get_ref().authority.as_ref())?;
        let caller = Peer::of(&request)?.caller();
        let mut request = request.into_inner();
        self.scopes.leave_out_further(&mut request, &caller).await;
        // The request bounds the results, and a slow reader must not stall writes.
        let (results, stream) = mpsc::unbounded();
        let ending = results.clone();
        let report = move |result| drop(results.unbounded_send(Ok(result)));
        let sync = call.sync(request, report)?;
        let shutdown = self.shutdown.clone();
        let work = async move {
            let status = match sync.await {
                Ok(()) => return,
                Err(_) if shutdown.is_cancelled() => stopping(),
                Err(error) => error.into(),
            };
            let _ = ending.unbounded_send(Err(status));
        };
        tokio::spawn(work.in_current_span());
        let stream = stream.inspect(move |_| {
            let _ = &guard;
        });
        Ok(Response::new(stream.boxed()))
    }

    async fn delete_load_balancer(
        &self,
        request: Request<DeleteLoadBalancerRequest>,
    ) -> Result<Response<DeleteLoadBalancerResponse>, Status> {
        let (call, _guard) = self.call(&request, request.get_ref().authority.as_ref())?;
        match tokio::spawn(call.delete(request.into_inner()).in_current_span()).await {
            Ok(Ok(response)) => Ok(Response::new(response)),
            Ok(Err(_)) if self.shutdown.is_cancelled() => Err(stopping()),
            Ok(Err(error)) => Err(error.into()),
            Err(_) => Err(Status::internal("the call failed; see the provider's log")),
        }
    }

    async fn list_load_balancers(
        &self,
        request: Request<ListLoadBalancersRequest>,
    ) -> Result<Response<ListLoadBalancersResponse>, Status> {
        let (call, _guard) = self.call(&request, None)?;
        let load_balancers = call.list(&request.get_ref().uids).await?;
        Ok(Response::new(ListLoadBalancersResponse { load_balancers }))
    }
}

fn stopping() -> Status {
    Status::unavailable("the provider is stopping")
}
