//! What the service controller would do with Services, by its own decisions and the provider's dry
//! runs, for `explain` and `doctor`.

mod case;
mod trial;

use std::{collections::HashMap, time::SystemTime};

use anyhow::Context;
use bulkhead_client::{Client, Error};
use bulkhead_decisions::{
    controllers::service::{LoadBalancers, Want},
    flags::Flags,
};
use bulkhead_proto::{
    MAX_BATCH,
    v1::{Capability, GetIdentityResponse, PlanLoadBalancersRequest},
};
use serde_json::Value;

pub use self::case::{Case, Duty, NOT_RELEASED, NOT_SERVED};

/// The service controller, as these flags would set it up beside this provider.
pub struct Controller<'a> {
    provider: &'a Client,
    identity: &'a GetIdentityResponse,
    settings: LoadBalancers,
    pub is_on: bool,
}

impl<'a> Controller<'a> {
    pub fn new(provider: &'a Client, identity: &'a GetIdentityResponse, flags: &Flags) -> Self {
        Self {
            provider,
            identity,
            settings: flags.service.clone(),
            is_on: flags.controllers.includes("service"),
        }
    }

    pub fn is_supported(&self) -> bool {
        (self.identity.capabilities()).any(|it| it == Capability::LoadBalancers)
    }

    /// Gives a plan to each that asks for a load balancer. It costs no cloud call.
    pub async fn plan(&self, cases: &mut [Case]) -> Result<(), Error> {
        let asking = cases.iter_mut().filter(|it| it.want == Want::LoadBalancer);
        for batch in Vec::from_iter(asking).chunks_mut(MAX_BATCH) {
            let specs = (batch.iter()).map(|it| self.settings.spec(&it.service, self.identity));
            let request = PlanLoadBalancersRequest {
                specs: specs.collect(),
            };
            let plans = self.provider.plan_load_balancers(request).await?.plans;
            for (case, plan) in batch.iter_mut().zip(plans) {
                case.plan = Some(plan);
            }
        }
        Ok(())
    }
}

/// One for each Service, with the Events that are about it.
pub fn cases(services: &[Value], events: &[Value]) -> anyhow::Result<Vec<Case>> {
    let mut by_uid = HashMap::<_, Vec<_>>::new();
    for event in events {
        let uid = event["involvedObject"]["uid"].as_str();
        by_uid.entry(uid).or_default().push(event);
    }
    let now = SystemTime::now().try_into()?;
    let case = |service: &Value| {
        let events = by_uid.get(&service["metadata"]["uid"].as_str());
        Case::new(service, events.map_or(&[], Vec::as_slice), now).context("cannot read a Service")
    };
    services.iter().map(case).collect()
}
