//! The gRPC face of routes. Writes run in a task of their own, so that one which was sent is
//! seen to its end and audited, whatever becomes of its caller.

use std::sync::Arc;

use bulkhead_proto::v1::{
    self, Authority, EnableForwardingRequest, EnableForwardingResponse, ListRoutesRequest,
    ListRoutesResponse, RouteProblem, RouteTable, SyncRoutesRequest, SyncRoutesResponse,
    route_service_server::RouteService,
};
use futures::{FutureExt, StreamExt, channel::mpsc, future::try_join_all};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, codegen::BoxStream};
use tracing::Instrument;

use super::Peer;
use crate::{
    Scopes,
    cloud::routing::{Route, RouteTarget},
    limits::check_batch,
    routes::{DesiredRoutes, RouteCall, RouteState, is_lack_of_tables},
};

pub(super) struct RouteHandlers {
    scopes: Scopes,
    /// One for each scope.
    shared: Vec<Arc<RouteState>>,
    shutdown: CancellationToken,
}

impl RouteHandlers {
    pub fn new(scopes: Scopes, shutdown: CancellationToken) -> Self {
        Self {
            shared: scopes.all().iter().map(|_| Arc::default()).collect(),
            scopes,
            shutdown,
        }
    }

    /// One for each scope, and what stops them all.
    fn calls(
        &self,
        peer: &Peer,
        authority: Option<&Authority>,
    ) -> Result<(Vec<RouteCall>, CancellationToken), Status> {
        let (stop, mut calls) = (self.shutdown.child_token(), Vec::new());
        for (scope, shared) in self.scopes.all().iter().zip(&self.shared) {
            let (provider, shared, stop) = (scope.provider.clone(), shared.clone(), stop.clone());
            calls.push(RouteCall::new(
                provider,
                shared,
                peer.requester(),
                authority,
                stop,
            )?);
        }
        Ok((calls, stop))
    }
}

#[tonic::async_trait]
impl RouteService for RouteHandlers {
    async fn list_routes(
        &self,
        request: Request<ListRoutesRequest>,
    ) -> Result<Response<ListRoutesResponse>, Status> {
        let (calls, _) = &self.calls(&Peer::of(&request)?, None)?;
        let name = Some(request.into_inner().scope).filter(|name| !name.is_empty());
        let reads = self.scopes.named(name.as_slice())?.into_iter();
        let reads = reads.map(|at| async move {
            let scope = &self.scopes.all()[at];
            match calls[at].tables().await {
                // Left out, its routes would read as missing.
                Err(error) if !is_lack_of_tables(&error) => Err(scope.blame(error)),
                read => Ok((scope, read)),
            }
        });
        let (mut tables, mut lack) = (Vec::new(), None);
        for (scope, read) in try_join_all(reads).await? {
            match read {
                Ok(own) => tables.extend(own.iter().map(|table| RouteTable {
                    id: table.id.clone(),
                    routes: table.routes.iter().map(listed).collect(),
                    scope: scope.name.clone(),
                })),
                Err(error) => lack = lack.or(Some(scope.blame(error))),
            }
        }
        match lack.filter(|_| tables.is_empty()) {
            Some(lack) => Err(lack.into()),
            None => Ok(Response::new(ListRoutesResponse { tables })),
        }
    }

    async fn sync_routes(
        &self,
        request: Request<SyncRoutesRequest>,
    ) -> Result<Response<BoxStream<SyncRoutesResponse>>, Status> {
        let peer = Peer::of(&request)?;
        peer.require_writer()?;
        let (calls, stop) = self.calls(&peer, request.get_ref().authority.as_ref())?;
        let request = request.into_inner();
        let (desired, malformed) = DesiredRoutes::parse(&request, &self.scopes.naming)?;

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
        let stop_with_the_stream = stop.clone().drop_guard();
        let (scopes, shutdown) = (self.scopes.clone(), self.shutdown.clone());
        let work = async move {
            let report = |result| drop(results.unbounded_send(Ok(result)));
            let status = match scopes.sync_routes(&calls, &request, &desired, report).await {
                _ if shutdown.is_cancelled() => Status::unavailable("the provider is stopping"),
                _ if stop.is_cancelled() => {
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
        let (calls, stop) = self.calls(&peer, request.get_ref().authority.as_ref())?;
        check_batch(request.get_ref().provider_ids.len())?;
        let _stop_with_the_caller = stop.drop_guard();
        let (scopes, caller, request) = (self.scopes.clone(), peer.caller(), request.into_inner());
        let work = async move {
            let forward = |at: usize, provider_ids| {
                let request = EnableForwardingRequest {
                    provider_ids,
                    dry_run: request.dry_run,
                    authority: None,
                };
                calls[at].enable_forwarding(request).map(Ok)
            };
            scopes
                .write_each(request.provider_ids, &caller, forward)
                .await
        };
        let results = (tokio::spawn(work.in_current_span()).await)
            .map_err(|_| Status::internal("the call failed; see the provider's log"))??;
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
