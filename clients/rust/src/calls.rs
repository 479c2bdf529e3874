//! A method for each call of the contract, which says what they do.

use bulkhead_proto::{
    MAX_BATCH,
    v1::{
        identity_service_client::IdentityServiceClient,
        instance_service_client::InstanceServiceClient,
        load_balancer_service_client::LoadBalancerServiceClient,
        route_service_client::RouteServiceClient, *,
    },
};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::{
    Client, Error, Events, Lookup,
    client::{HEALTH_CHECK, RENEW_AUTHORITY},
    filter::check_applied,
};

/// A thousand instances with fifty long tags each pass tonic's default of 4 MiB.
const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// The full name of the service that a generated client calls.
macro_rules! service {
    (HealthClient) => {
        tonic_health::pb::health_server::SERVICE_NAME
    };
    (IdentityServiceClient) => {
        identity_service_server::SERVICE_NAME
    };
    (InstanceServiceClient) => {
        instance_service_server::SERVICE_NAME
    };
    (LoadBalancerServiceClient) => {
        load_balancer_service_server::SERVICE_NAME
    };
    (RouteServiceClient) => {
        route_service_server::SERVICE_NAME
    };
}

/// Sends a message through [`Client::call`] with one method of a generated client.
macro_rules! call {
    ($client:expr, $name:expr, $stub:ident::$method:ident, $message:expr) => {
        $client.call(
            service!($stub),
            $name,
            $message,
            |channel, request| async move {
                let mut stub = $stub::new(channel).max_decoding_message_size(MAX_RESPONSE_BYTES);
                stub.$method(request).await
            },
        )
    };
}

/// Defines a write to any number of instances, sent in as many calls as that takes.
macro_rules! batched_write {
    ($name:literal, $stub:ident::$method:ident, $request:ident, $response:ident) => {
        /// Takes any number of IDs. After an error some may have been written; repeat them all.
        pub async fn $method(&self, mut request: $request) -> Result<$response, Error> {
            let provider_ids = std::mem::take(&mut request.provider_ids);
            let mut results = Vec::with_capacity(provider_ids.len());
            for batch in provider_ids.chunks(MAX_BATCH) {
                request.provider_ids = batch.to_vec();
                results.extend(
                    call!(self, $name, $stub::$method, request.clone())
                        .await?
                        .results,
                );
            }
            Ok($response { results })
        }
    };
}

#[rustfmt::skip]
impl Client {
    /// Asks the standard gRPC health service.
    pub async fn is_serving(&self) -> Result<bool, Error> {
        let request = HealthCheckRequest::default();
        let health = call!(self, HEALTH_CHECK, HealthClient::check, request).await?;
        Ok(health.status() == ServingStatus::Serving)
    }

    pub async fn get_identity(&self) -> Result<GetIdentityResponse, Error> {
        let request = GetIdentityRequest {};
        call!(self, "GetIdentity", IdentityServiceClient::get_identity, request).await
    }

    pub async fn get_status(&self) -> Result<GetStatusResponse, Error> {
        call!(self, "GetStatus", IdentityServiceClient::get_status, GetStatusRequest {}).await
    }

    pub async fn check_permissions(&self) -> Result<CheckPermissionsResponse, Error> {
        self.check_permissions_with(CheckPermissionsRequest::default()).await
    }

    pub async fn check_permissions_with(
        &self,
        request: CheckPermissionsRequest,
    ) -> Result<CheckPermissionsResponse, Error> {
        call!(self, "CheckPermissions", IdentityServiceClient::check_permissions, request).await
    }

    pub async fn renew_authority(
        &self,
        request: RenewAuthorityRequest,
    ) -> Result<RenewAuthorityResponse, Error> {
        call!(self, RENEW_AUTHORITY, IdentityServiceClient::renew_authority, request).await
    }

    pub async fn get_instance(&self, request: GetInstanceRequest) -> Lookup {
        let answer = call!(self, "GetInstance", InstanceServiceClient::get_instance, request);
        Lookup::of_answer(answer.await)
    }

    /// One answer for each query, in order, however many there are. A call that fails makes
    /// its queries unknown.
    pub async fn batch_get_instances(&self, mut request: BatchGetInstancesRequest) -> Vec<Lookup> {
        let queries = std::mem::take(&mut request.queries);
        let mut lookups = Vec::with_capacity(queries.len());
        for batch in queries.chunks(MAX_BATCH) {
            request.queries = batch.to_vec();
            let answer = call!(
                self, "BatchGetInstances", InstanceServiceClient::batch_get_instances, request.clone()
            );
            let unknown = match answer.await {
                Ok(response) if response.results.len() == batch.len() => {
                    lookups.extend(response.results.into_iter().map(Lookup::of_item));
                    continue;
                }
                Ok(_) => Lookup::malformed("results that do not match the queries"),
                Err(error) => Lookup::Unknown(error),
            };
            lookups.extend(std::iter::repeat_n(unknown, batch.len()));
        }
        lookups
    }

    /// One page. A provider that does not apply the whole filter gives `UNIMPLEMENTED`.
    pub async fn list_instances(
        &self,
        request: ListInstancesRequest,
    ) -> Result<ListInstancesResponse, Error> {
        let asked = request.filter.clone();
        let page = call!(self, "ListInstances", InstanceServiceClient::list_instances, request).await?;
        check_applied(asked.as_ref(), page.applied_filter.as_ref())?;
        Ok(page)
    }

    /// Every page, joined, with the age of the first.
    pub async fn list_all_instances(
        &self,
        mut request: ListInstancesRequest,
    ) -> Result<ListInstancesResponse, Error> {
        let mut all = self.list_instances(request.clone()).await?;
        while !all.next_page_token.is_empty() {
            request.page_token = all.next_page_token;
            let page = self.list_instances(request.clone()).await?;
            all.instances.extend(page.instances);
            all.next_page_token = page.next_page_token;
            all.stale |= page.stale;
        }
        Ok(all)
    }

    /// After an error or the end, call again for a new snapshot.
    pub async fn watch_instances(&self) -> Result<Events<WatchInstancesResponse>, Error> {
        self.watch_instances_with(WatchInstancesRequest::default()).await
    }

    /// If the provider does not apply the whole filter, the stream gives `UNIMPLEMENTED` in place
    /// of its first message, and nothing else.
    pub async fn watch_instances_with(
        &self,
        request: WatchInstancesRequest,
    ) -> Result<Events<WatchInstancesResponse>, Error> {
        let asked = request.filter.clone();
        let stream = call!(self, "WatchInstances", InstanceServiceClient::watch_instances, request);
        Ok(self.events(stream.await?).expecting(asked, |first| first.applied_filter.as_ref()))
    }

    pub async fn list_routes(&self) -> Result<ListRoutesResponse, Error> {
        self.list_routes_with(ListRoutesRequest::default()).await
    }

    pub async fn list_routes_with(
        &self,
        request: ListRoutesRequest,
    ) -> Result<ListRoutesResponse, Error> {
        call!(self, "ListRoutes", RouteServiceClient::list_routes, request).await
    }

    pub async fn sync_routes(
        &self,
        request: SyncRoutesRequest,
    ) -> Result<Events<SyncRoutesResponse>, Error> {
        let stream = call!(self, "SyncRoutes", RouteServiceClient::sync_routes, request);
        Ok(self.events(stream.await?))
    }

    pub async fn plan_load_balancers(
        &self,
        request: PlanLoadBalancersRequest,
    ) -> Result<PlanLoadBalancersResponse, Error> {
        call!(self, "PlanLoadBalancers", LoadBalancerServiceClient::plan_load_balancers, request).await
    }

    pub async fn sync_load_balancers(
        &self,
        request: SyncLoadBalancersRequest,
    ) -> Result<Events<SyncLoadBalancersResponse>, Error> {
        let stream = call!(
            self, "SyncLoadBalancers", LoadBalancerServiceClient::sync_load_balancers, request
        );
        Ok(self.events(stream.await?))
    }

    pub async fn delete_load_balancer(
        &self,
        request: DeleteLoadBalancerRequest,
    ) -> Result<DeleteLoadBalancerResponse, Error> {
        call!(self, "DeleteLoadBalancer", LoadBalancerServiceClient::delete_load_balancer, request).await
    }

    pub async fn list_load_balancers(
        &self,
        request: ListLoadBalancersRequest,
    ) -> Result<ListLoadBalancersResponse, Error> {
        call!(self, "ListLoadBalancers", LoadBalancerServiceClient::list_load_balancers, request).await
    }

    batched_write!(
        "TerminateInstances", InstanceServiceClient::terminate_instances,
        TerminateInstancesRequest, TerminateInstancesResponse
    );
    batched_write!(
        "TagInstances", InstanceServiceClient::tag_instances,
        TagInstancesRequest, TagInstancesResponse
    );
    batched_write!(
        "EnableForwarding", RouteServiceClient::enable_forwarding,
        EnableForwardingRequest, EnableForwardingResponse
    );
}
