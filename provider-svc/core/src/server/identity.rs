//! `IdentityService`.

use std::{sync::Arc, time::Duration};

use bulkhead_proto::v1::{
    CheckPermissionsRequest, CheckPermissionsResponse, GetIdentityRequest, GetIdentityResponse,
    GetStatusRequest, GetStatusResponse, RenewAuthorityRequest, RenewAuthorityResponse,
    identity_service_server::IdentityService,
};
use tonic::{Request, Response, Status};

use super::{Peer, clients::Clients};
use crate::{Provider, leadership, permissions};

pub(super) struct IdentityHandlers {
    pub provider: Provider,
    pub clients: Arc<Clients>,
}

#[tonic::async_trait]
impl IdentityService for IdentityHandlers {
    async fn get_identity(
        &self,
        request: Request<GetIdentityRequest>,
    ) -> Result<Response<GetIdentityResponse>, Status> {
        let profile = self.provider.cloud.profile().clone();
        let balancing = self.provider.cloud.balancing();
        let prefixes = balancing.map_or(&[][..], |it| it.annotation_prefixes());
        Ok(Response::new(GetIdentityResponse {
            cloud: profile.cloud.to_owned(),
            region: profile.region,
            cluster_id: profile.cluster_id,
            network_id: profile.network_id,
            capabilities: profile.capabilities.into_iter().map(i32::from).collect(),
            naming: Some(profile.naming),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            access: Peer::of(&request)?.access().into(),
            cluster_tag: profile.cluster_tag,
            tagging_marker_label: profile.tagging_marker_label.to_owned(),
            load_balancer_annotation_prefixes: prefixes.iter().map(|&it| it.into()).collect(),
        }))
    }

    async fn get_status(
        &self,
        _: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        let inventory = self.provider.inventory.status();
        Ok(Response::new(GetStatusResponse {
            budgets: self.provider.budget.status(),
            instances: inventory.instances.try_into().unwrap_or(i64::MAX),
            listing_age: inventory.listing_age.and_then(|age| age.try_into().ok()),
            listing_error: (inventory.listing_error.map(|e| e.to_string())).unwrap_or_default(),
            watchers: inventory.watchers.try_into().unwrap_or(i32::MAX),
            clients: self.clients.busiest(),
            borrowing: self.provider.budget.is_borrowing(),
            pools: Vec::from_iter(self.provider.budget.pool_status()),
        }))
    }

    async fn check_permissions(
        &self,
        request: Request<CheckPermissionsRequest>,
    ) -> Result<Response<CheckPermissionsResponse>, Status> {
        let peer = Peer::of(&request)?;
        peer.require_writer()?;
        let within = request.get_ref().within.map(Duration::try_from).transpose();
        let within = within.map_err(|_| Status::invalid_argument("within is negative"))?;
        let load_balancers = request.get_ref().load_balancers;
        let checks =
            permissions::check(&self.provider, peer.caller(), within, load_balancers).await;
        Ok(Response::new(CheckPermissionsResponse { checks }))
    }

    async fn renew_authority(
        &self,
        request: Request<RenewAuthorityRequest>,
    ) -> Result<Response<RenewAuthorityResponse>, Status> {
        Peer::of(&request)?.require_writer()?;
        let Provider { terms, budget, .. } = &self.provider;
        let answer = leadership::renew(terms, budget, request.get_ref())?;
        Ok(Response::new(answer))
    }
}
