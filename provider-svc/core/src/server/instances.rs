//! `InstanceService`: turns requests into reads of the inventory, and answers into messages.

use std::{sync::Arc, time::Duration};

use bulkhead_proto::v1::{
    BatchGetInstancesRequest, BatchGetInstancesResponse, GetInstanceRequest, GetInstanceResponse,
    InstanceQuery, InstanceResult, ListInstancesRequest, ListInstancesResponse,
    TagInstancesRequest, TagInstancesResponse, TerminateInstancesRequest,
    TerminateInstancesResponse, WatchInstancesRequest, WatchInstancesResponse,
    instance_result::Outcome, instance_service_server::InstanceService,
};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, codegen::BoxStream};

use super::{Peer, clock::WallClock, joint_watch, pages, reads, watch::Watches};
use crate::{
    Scopes,
    error::Error,
    inventory::{Answer, Filter, ReadOptions},
    limits::check_batch,
    writes::Writes,
};

/// What a query that waits costs, or an answer beyond its encoded size.
const QUERY_BYTES: usize = 4 << 10;
/// What it costs to have it wait in one more scope.
const FURTHER_READ_BYTES: usize = 2 << 10;

pub(super) struct Service {
    scopes: Scopes,
    clock: WallClock,
    watches: Watches,
    /// One for each scope.
    writes: Vec<Writes>,
}

impl Service {
    pub fn new(
        scopes: Scopes,
        clock: WallClock,
        stop: CancellationToken,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let providers = scopes.all().iter().map(|scope| scope.provider.clone());
        Self {
            writes: Vec::from_iter(providers.map(|it| Writes::new(it, stop.clone(), tasks))),
            scopes,
            clock,
            watches: Watches::new(clock, stop),
        }
    }
}

#[tonic::async_trait]
impl InstanceService for Service {
    async fn get_instance(
        &self,
        request: Request<GetInstanceRequest>,
    ) -> Result<Response<GetInstanceResponse>, Status> {
        let caller = Peer::of(&request)?.caller_with(request.get_ref().priority());
        let request = request.into_inner();
        let options = read_options(request.max_age, request.allow_stale)?;
        let query = InstanceQuery {
            provider_id: request.provider_id,
            node_name: request.node_name,
            ip_address: request.ip_address,
        };
        let answer = reads::answer_one(&self.scopes, query, options, &caller).await?;
        Ok(Response::new(found(answer, self.clock)))
    }

    async fn batch_get_instances(
        &self,
        request: Request<BatchGetInstancesRequest>,
    ) -> Result<Response<BatchGetInstancesResponse>, Status> {
        let peer = Peer::of(&request)?;
        let caller = peer.caller_with(request.get_ref().priority());
        let request = request.into_inner();
        check_batch(request.queries.len())?;
        // The answers at hand are kept while the others are looked up.
        let inventories = self.scopes.all().iter().map(|it| &it.provider.inventory);
        let largest = inventories.map(|it| it.largest_instance()).max();
        let answers = request.queries.len() * (QUERY_BYTES + largest.unwrap_or(0));
        let further = reads::count_further(&self.scopes, &request.queries) * FURTHER_READ_BYTES;
        let _held = peer.client.memory.hold(answers + further)?;
        let options = read_options(request.max_age, request.allow_stale)?;
        let replies = reads::answer_each(&self.scopes, request.queries, options, &caller).await;
        let result = |reply: Result<Answer, Error>| InstanceResult {
            outcome: Some(match reply {
                Ok(answer) => Outcome::Found(found(answer, self.clock)),
                Err(error) => Outcome::Error(error.into()),
            }),
        };
        let results = replies.into_iter().map(result).collect();
        Ok(Response::new(BatchGetInstancesResponse { results }))
    }

    async fn list_instances(
        &self,
        request: Request<ListInstancesRequest>,
    ) -> Result<Response<ListInstancesResponse>, Status> {
        let request = request.into_inner();
        let size = pages::size(request.page_size)?;
        let filter = Filter::new(request.filter)?;
        let mut options = read_options(request.max_age, request.allow_stale)?;
        let after = pages::start(&request.page_token)?;
        if !after.is_empty() {
            options.max_age = None;
        }
        let reach = pages::reach(size, &filter);
        let page = self
            .scopes
            .list(filter.scopes(), after, reach, options)
            .await?;
        let (instances, next_page_token) = pages::cut(&page, size, &filter);
        Ok(Response::new(ListInstancesResponse {
            instances,
            next_page_token,
            read_at: Some(self.clock.timestamp(page.listed_at)),
            age: page.listed_at.elapsed().try_into().ok(),
            stale: page.stale,
            applied_filter: filter.applied(),
        }))
    }

    async fn watch_instances(
        &self,
        request: Request<WatchInstancesRequest>,
    ) -> Result<Response<BoxStream<WatchInstancesResponse>>, Status> {
        let peer = Peer::of(&request)?;
        let filter = Filter::new(request.into_inner().filter)?;
        let open = |at: usize| {
            let inventory = &self.scopes.all()[at].provider.inventory;
            self.watches.open(&peer, inventory, filter.clone())
        };
        let watches = self.scopes.named(filter.scopes())?.into_iter().map(open);
        let watches = watches.collect::<Result<_, _>>()?;
        Ok(Response::new(joint_watch::join(watches)))
    }

    async fn terminate_instances(
        &self,
        request: Request<TerminateInstancesRequest>,
    ) -> Result<Response<TerminateInstancesResponse>, Status> {
        let peer = Peer::of(&request)?;
        peer.require_writer()?;
        let mut request = request.into_inner();
        let ids = std::mem::take(&mut request.provider_ids);
        let write = |at: usize, provider_ids| {
            let request = TerminateInstancesRequest {
                provider_ids,
                ..request.clone()
            };
            self.writes[at].terminate(peer.requester(), request)
        };
        let results = self.scopes.write_each(ids, &peer.caller(), write).await?;
        Ok(Response::new(TerminateInstancesResponse { results }))
    }

    async fn tag_instances(
        &self,
        request: Request<TagInstancesRequest>,
    ) -> Result<Response<TagInstancesResponse>, Status> {
        let peer = Peer::of(&request)?;
        peer.require_writer()?;
        let mut request = request.into_inner();
        let ids = std::mem::take(&mut request.provider_ids);
        let write = |at: usize, provider_ids| {
            let request = TagInstancesRequest {
                provider_ids,
                ..request.clone()
            };
            self.writes[at].tag(peer.requester(), request)
        };
        let results = self.scopes.write_each(ids, &peer.caller(), write).await?;
        Ok(Response::new(TagInstancesResponse { results }))
    }
}

fn read_options(
    max_age: Option<prost_types::Duration>,
    allow_stale: bool,
) -> Result<ReadOptions, Status> {
    let max_age = (max_age.map(Duration::try_from).transpose())
        .map_err(|_| Status::invalid_argument("max_age must not be negative"))?;
    Ok(ReadOptions {
        max_age,
        allow_stale,
    })
}

fn found(answer: Answer, clock: WallClock) -> GetInstanceResponse {
    GetInstanceResponse {
        instance: Some(Arc::unwrap_or_clone(answer.instance)),
        read_at: Some(clock.timestamp(answer.read_at)),
        age: answer.read_at.elapsed().try_into().ok(),
        stale: answer.stale,
    }
}
