//! `InstanceService`: turns requests into reads of the inventory, and answers into messages.

use std::{sync::Arc, time::Duration};

use bulkhead_proto::{
    MAX_BATCH,
    v1::{
        BatchGetInstancesRequest, BatchGetInstancesResponse, GetInstanceRequest,
        GetInstanceResponse, InstanceResult, ListInstancesRequest, ListInstancesResponse,
        TagInstancesRequest, TagInstancesResponse, TerminateInstancesRequest,
        TerminateInstancesResponse, WatchInstancesRequest, WatchInstancesResponse,
        instance_result::Outcome, instance_service_server::InstanceService,
    },
};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, codegen::BoxStream};

use super::{Peer, clock::WallClock, watch::Watches};
use crate::{
    Provider,
    error::Error,
    inventory::{Answer, Packed, Query, ReadOptions},
    limits::{check_batch, check_text},
    writes::Writes,
};

const DEFAULT_PAGE: usize = 500;
/// Clients accept 4 MiB by default.
const MAX_PAGE_BYTES: usize = 3 << 20;
/// What a query that waits costs, or an answer beyond its encoded size.
const QUERY_BYTES: usize = 4 << 10;
const PAGE_TOKEN_PREFIX: &str = "after:";

pub(super) struct Service {
    provider: Provider,
    clock: WallClock,
    watches: Watches,
    writes: Writes,
}

impl Service {
    pub fn new(
        provider: Provider,
        clock: WallClock,
        stop: CancellationToken,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        Self {
            writes: Writes::new(provider.clone(), stop.clone(), tasks),
            provider,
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
        let query = query(request.provider_id, request.node_name)?;
        let answer = self.provider.inventory.get(query, options, &caller).await?;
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
        let each = QUERY_BYTES + self.provider.inventory.largest_instance();
        let _held = peer.client.memory.hold(request.queries.len() * each)?;
        let options = read_options(request.max_age, request.allow_stale)?;
        let queries: Vec<_> = (request.queries.into_iter())
            .map(|item| query(item.provider_id, item.node_name))
            .collect();
        let valid = queries.iter().flatten().cloned().collect();
        let mut replies = (self
            .provider
            .inventory
            .get_many(valid, options, &caller)
            .await)
            .into_iter();
        let result = |query: Result<Query, Error>| {
            let reply = query.map_or_else(|invalid| Some(Err(invalid)), |_| replies.next());
            let outcome = reply.map(|reply| match reply {
                Ok(answer) => Outcome::Found(found(answer, self.clock)),
                Err(status) => Outcome::Error(status.into()),
            });
            InstanceResult { outcome }
        };
        let results = queries.into_iter().map(result).collect();
        Ok(Response::new(BatchGetInstancesResponse { results }))
    }

    async fn list_instances(
        &self,
        request: Request<ListInstancesRequest>,
    ) -> Result<Response<ListInstancesResponse>, Status> {
        let request = request.into_inner();
        let size = page_size(request.page_size)?;
        let mut options = read_options(request.max_age, request.allow_stale)?;
        let after = page_start(&request.page_token)?;
        if !after.is_empty() {
            options.max_age = None;
        }
        let page = self.provider.inventory.list(after, size, options).await?;
        let mut bytes = 0;
        let fitting = page.instances.iter().take_while(|instance| {
            let first = bytes == 0;
            bytes += instance.len();
            first || bytes <= MAX_PAGE_BYTES
        });
        let instances: Vec<_> = fitting.map(Packed::unpack).collect();
        let more = page.more || instances.len() < page.instances.len();
        let next =
            (instances.last().filter(|_| more)).map(|last| [PAGE_TOKEN_PREFIX, &last.id].concat());
        Ok(Response::new(ListInstancesResponse {
            instances,
            next_page_token: next.unwrap_or_default(),
            read_at: Some(self.clock.timestamp(page.listed_at)),
            age: page.listed_at.elapsed().try_into().ok(),
            stale: page.stale,
        }))
    }

    async fn watch_instances(
        &self,
        request: Request<WatchInstancesRequest>,
    ) -> Result<Response<BoxStream<WatchInstancesResponse>>, Status> {
        let peer = Peer::of(&request)?;
        Ok(Response::new(
            self.watches.open(&peer, &self.provider.inventory)?,
        ))
    }

    async fn terminate_instances(
        &self,
        request: Request<TerminateInstancesRequest>,
    ) -> Result<Response<TerminateInstancesResponse>, Status> {
        let peer = Peer::of(&request)?;
        peer.require_writer()?;
        let results = self
            .writes
            .terminate(peer.requester(), request.into_inner())
            .await?;
        Ok(Response::new(TerminateInstancesResponse { results }))
    }

    async fn tag_instances(
        &self,
        request: Request<TagInstancesRequest>,
    ) -> Result<Response<TagInstancesResponse>, Status> {
        let peer = Peer::of(&request)?;
        peer.require_writer()?;
        let results = self
            .writes
            .tag(peer.requester(), request.into_inner())
            .await?;
        Ok(Response::new(TagInstancesResponse { results }))
    }
}

fn query(provider_id: String, node_name: String) -> Result<Query, Error> {
    match (provider_id.is_empty(), node_name.is_empty()) {
        (false, true) => Ok(Query::ProviderId(provider_id)),
        (true, false) => Ok(Query::NodeName(node_name)),
        _ => Err(Error::invalid_argument(
            "set exactly one of provider_id and node_name",
        )),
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

fn page_size(asked: i32) -> Result<usize, Status> {
    match usize::try_from(asked) {
        Ok(0) => Ok(DEFAULT_PAGE),
        Ok(size) if size <= MAX_BATCH => Ok(size),
        _ => Err(Status::invalid_argument(format!(
            "page_size is {asked}; the limit is 0 to {MAX_BATCH}"
        ))),
    }
}

/// The ID that the page starts after.
fn page_start(token: &str) -> Result<&str, Status> {
    check_text("page_token", token)?;
    (token
        .strip_prefix(PAGE_TOKEN_PREFIX)
        .or(token.is_empty().then_some("")))
    .ok_or_else(|| Status::invalid_argument("page_token is not one that ListInstances gave"))
}

fn found(answer: Answer, clock: WallClock) -> GetInstanceResponse {
    GetInstanceResponse {
        instance: Some(Arc::unwrap_or_clone(answer.instance)),
        read_at: Some(clock.timestamp(answer.read_at)),
        age: answer.read_at.elapsed().try_into().ok(),
        stale: answer.stale,
    }
}
