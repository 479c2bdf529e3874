//! The gRPC face of routes. Writes run in a task of their own, so that one which was sent is
//! seen to its end and audited, whatever becomes of its caller.

use std::sync::Arc;

use bulkhead_proto::v1::{
    self, Authority, EnableForwardingRequest, EnableForwardingResponse, ListRoutesRequest,
    ListRoutesResponse, RouteProblem, RouteTable, SyncRoutesRequest, SyncRoutesResponse,
    route_service_server::RouteService,
};
use futures::{StreamExt, channel::mpsc};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, codegen::BoxStream};
use tracing::Instrument;

use super::Peer;
use crate::{
    Provider,
    cloud::routing::{Route, RouteTarget},
    limits::check_batch,
    routes::{DesiredRoutes, RouteCall, RouteState},
};

pub(super) struct RouteHandlers {
    provider: Provider,
    shared: Arc<RouteState>,
    shutdown: CancellationToken,
}

impl RouteHandlers {
    pub fn new(provider: Provider, shutdown: CancellationToken) -> Self {
        Self {
            provider,
            shared: Arc::default(),
            shutdown,
        }
    }

    fn call(&self, peer: &Peer, authority: Option<&Authority>) -> Result<RouteCall, Status> {
        let (provider, shared) = (self.provider.clone(), self.shared.clone());
        let stop = self.shutdown.child_token();
        Ok(RouteCall::new(
            provider,
            shared,
            peer.requester(),
            authority,
            stop,
        )?)
    }
}

#[tonic::async_trait]
impl RouteService for RouteHandlers {
    async fn list_routes(
        &self,
        request: Request<ListRoutesRequest>,
    ) -> Result<Response<ListRoutesResponse>, Status> {
        let tables = self.call(&Peer::of(&request)?, None)?.tables().await?;
        let tables = tables.iter().map(|table| RouteTable {
            id: table.id.clone(),
            routes: table.routes.iter().map(listed).collect(),
        });
        let tables = tables.collect();
        Ok(Response::new(ListRoutesResponse { tables }))
    }

    async fn sync_routes(
        &self,
        request: Request<SyncRoutesRequest>,
    ) -> Result<Response<BoxStream<SyncRoutesResponse>>, Status> {
        let peer = Peer::of(&request)?;
        peer.require_writer()?;
        let call = self.call(&peer, request.get_ref().authority.as_ref())?;
        let request = request.into_inner();
        let (desired, malformed) = DesiredRoutes::parse(&request, &self.provider.naming)?;

        // The request and the tables bound the results, and a slow reader must not stall writes.
        let (results, stream) = mpsc::unbounded();
        for (index, status) in malformed {
            let _ = results.unbounded_send(Ok(SyncRoutesResponse {
                destination: request.routes[index].destination.clone(),
                provider_id: request.routes[index].provider_id.clone(),
                error: Some(status.into()),
                problem: RouteProblem::NotAllowed.into(),
                ..SyncRoutesResponse::default()
            }));
        }
        let stop_with_the_stream = call.stop.clone().drop_guard();
        let shutdown = self.shutdown.clone();
        let work = async move {
            let report = |result| drop(results.unbounded_send(Ok(result)));
            let status = match call.sync(&request, &desired, report).await {
                _ if shutdown.is_cancelled() => Status::unavailable("the provider is stopping"),
                _ if call.stop.is_cancelled() => {
                    Status::aborted("a later SyncRoutes call with an overlapping scope took over")
                }
                Err(error) => error.into(),
                Ok(()) => return,
            };
            let _ = results.unbounded_send(Err(status));
        };
        tokio::spawn(work.in_current_span());
        let stream = stream.inspect(move |_| {
            let _ = &stop_with_the_stream;
        });
        Ok(Response::new(stream.boxed()))
    }

    async fn enable_forwarding(
        &self,
        request: Request<EnableForwardingRequest>,
    ) -> Result<Response<EnableForwardingResponse>, Status> {
        let peer = Peer::of(&request)?;
        peer.require_writer()?;
        let call = self.call(&peer, request.get_ref().authority.as_ref())?;
        check_batch(request.get_ref().provider_ids.len())?;
        let _stop_with_the_caller = call.stop.clone().drop_guard();
        let work = async move { call.enable_forwarding(request.into_inner()).await };
        let results = (tokio::spawn(work.in_current_span()).await)
            .map_err(|_| Status::internal("the call failed; see the provider's log"))?;
        Ok(Response::new(EnableForwardingResponse { results }))
    }
}

fn listed(route: &Route) -> v1::Route {
    v1::Route {
        destination: route.destination.to_string(),
        instance_id: match &route.target {
            RouteTarget::Instance(id) => id.clone(),
            _ => String::new(),
        },
        target: route.target.name().to_owned(),
        blackhole: route.blackhole,
    }
}
