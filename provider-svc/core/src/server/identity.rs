//! `IdentityService`.

use std::{sync::Arc, time::Duration};

use bulkhead_proto::v1::{
    self, BudgetStatus, Capability, CheckPermissionsRequest, CheckPermissionsResponse,
    GetIdentityRequest, GetIdentityResponse, GetStatusRequest, GetStatusResponse, PoolStatus,
    RenewAuthorityRequest, RenewAuthorityResponse, ScopeStatus,
    identity_service_server::IdentityService,
};
use futures::future::join_all;
use tonic::{Request, Response, Status};

use super::{Peer, clients::Clients};
use crate::{Provider, Scopes, leadership, permissions, scopes::Scope};

pub(super) struct IdentityHandlers {
    pub scopes: Scopes,
    pub clients: Arc<Clients>,
}

#[tonic::async_trait]
impl IdentityService for IdentityHandlers {
    async fn get_identity(
        &self,
        request: Request<GetIdentityRequest>,
    ) -> Result<Response<GetIdentityResponse>, Status> {
        let first = &self.scopes.first().cloud;
        let (mut profile, balancing) = (first.profile().clone(), first.balancing());
        for scope in &self.scopes.all()[1..] {
            for &capability in &scope.provider.cloud.profile().capabilities {
                let is_new = !profile.capabilities.contains(&capability);
                if is_new && capability != Capability::LoadBalancers {
                    profile.capabilities.push(capability);
                }
            }
        }
        let prefixes = balancing.map_or(&[][..], |it| it.annotation_prefixes());
        Ok(Response::new(GetIdentityResponse {
            cloud: profile.cloud.to_owned(),
            region: profile.region,
            cluster_id: profile.cluster_id,
            network_id: profile.network_id,
            capabilities: profile.capabilities.into_iter().map(i32::from).collect(),
            naming: Some(self.scopes.joint_naming()),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            access: Peer::of(&request)?.access().into(),
            cluster_tag: profile.cluster_tag,
            tagging_marker_label: profile.tagging_marker_label.to_owned(),
            load_balancer_annotation_prefixes: prefixes.iter().map(|&it| it.into()).collect(),
            scopes: self.if_several(identity_of),
        }))
    }

    async fn get_status(
        &self,
        _: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        let all = self.scopes.all();
        let inventories = Vec::from_iter(all.iter().map(|it| it.provider.inventory.status()));
        let instances: usize = inventories.iter().map(|it| it.instances).sum();
        let ages: Option<Vec<_>> = inventories.iter().map(|it| it.listing_age).collect();
        let failing = (all.iter().zip(&inventories))
            .find_map(|(scope, it)| Some(scope.says(it.listing_error.as_ref()?)));
        let watchers = inventories.iter().map(|it| it.watchers).max();
        Ok(Response::new(GetStatusResponse {
            budgets: all.iter().flat_map(budgets_of).collect(),
            instances: instances.try_into().unwrap_or(i64::MAX),
            listing_age: ages.and_then(|ages| ages.into_iter().max()?.try_into().ok()),
            listing_error: failing.unwrap_or_default(),
            watchers: watchers.unwrap_or(0).try_into().unwrap_or(i32::MAX),
            scopes: self.if_several(status_of),
            clients: self.clients.busiest(),
            borrowing: self.scopes.first().budget.is_borrowing(),
            pools: all.iter().filter_map(pool_of).collect(),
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
        let (all, mut checks) = (self.scopes.all(), Vec::new());
        let tries = all.iter().enumerate().map(|(at, scope)| {
            let load_balancers = request.get_ref().load_balancers && at == 0;
            permissions::check(&scope.provider, peer.caller(), within, load_balancers)
        });
        for (scope, tried) in all.iter().zip(join_all(Vec::from_iter(tries)).await) {
            for mut check in tried {
                if !check.detail.is_empty() {
                    check.detail = scope.says(&check.detail);
                }
                check.scope.clone_from(&scope.name);
                checks.push(check);
            }
        }
        Ok(Response::new(CheckPermissionsResponse { checks }))
    }

    async fn renew_authority(
        &self,
        request: Request<RenewAuthorityRequest>,
    ) -> Result<Response<RenewAuthorityResponse>, Status> {
        Peer::of(&request)?.require_writer()?;
        // The scopes share their terms, for which a repeat changes nothing. Each has its own loan.
        let renew = |it: &Provider| leadership::renew(&it.terms, &it.budget, request.get_ref());
        let answer = renew(self.scopes.first())?;
        for scope in &self.scopes.all()[1..] {
            renew(&scope.provider)?;
        }
        Ok(Response::new(answer))
    }
}

impl IdentityHandlers {
    fn if_several<T>(&self, describe: fn(&Scope) -> T) -> Vec<T> {
        let shown = self
            .scopes
            .all()
            .iter()
            .filter(|_| self.scopes.are_several());
        shown.map(describe).collect()
    }
}

fn identity_of(scope: &Scope) -> v1::Scope {
    let profile = scope.provider.cloud.profile();
    v1::Scope {
        name: scope.name.clone(),
        region: profile.region.clone(),
        network_id: profile.network_id.clone(),
        naming: Some(profile.naming.clone()),
    }
}

fn status_of(scope: &Scope) -> ScopeStatus {
    let inventory = scope.provider.inventory.status();
    ScopeStatus {
        name: scope.name.clone(),
        instances: inventory.instances.try_into().unwrap_or(i64::MAX),
        listing_age: inventory.listing_age.and_then(|age| age.try_into().ok()),
        listing_error: (inventory.listing_error.map(|e| e.to_string())).unwrap_or_default(),
    }
}

fn budgets_of(scope: &Scope) -> impl Iterator<Item = BudgetStatus> {
    let buckets = scope.provider.budget.status().into_iter();
    buckets.map(|bucket| BudgetStatus {
        scope: scope.name.clone(),
        ..bucket
    })
}

fn pool_of(scope: &Scope) -> Option<PoolStatus> {
    Some(PoolStatus {
        scope: scope.name.clone(),
        ..scope.provider.budget.pool_status()?
    })
}
