//! What the provider makes of a Service. It costs no cloud call.

use bulkhead_client::{Client, Error};
use bulkhead_proto::v1::{LoadBalancerPlan, LoadBalancerSpec, PlanLoadBalancersRequest};
use tonic::Status;

pub(crate) struct Planner(Client);

impl Planner {
    pub fn new(provider: Client) -> Self {
        Self(provider)
    }

    /// In a call of its own, so that a spec which the provider refuses fails no other.
    pub async fn plan(&self, spec: &LoadBalancerSpec) -> Result<LoadBalancerPlan, Error> {
        let specs = vec![spec.clone()];
        let planned = self
            .0
            .plan_load_balancers(PlanLoadBalancersRequest { specs });
        let missing = || Error::Provider(Status::internal("it gave no plan"));
        planned.await?.plans.pop().ok_or_else(missing)
    }
}
