//! Classic and Network load balancers for Services, under upstream's names and tags.
//!
//! | Layer | Modules |
//! |---|---|
//! | What a call does | `ensure`, `deletion`, `list`, `permissions` |
//! | One part each | `classic`, `network`, `own_group`, `node_rules`, `sharing`, `ingress`, `subnets`, `tagging`, `pools` |
//! | One pass | `visit`, `survey`, `by_hand`, `problems` |
//! | What is remembered | `elb`, `view`, `firewall`, `listing`, `known` |
//! | The wire | `api`, `actions` |
//! | No I/O | `wish`, `annotations`, `rules`, `names`, `model` |

pub(crate) mod actions;
mod annotations;
pub(crate) mod api;
mod by_hand;
mod classic;
mod deletion;
mod elb;
mod ensure;
mod firewall;
mod ingress;
mod known;
mod list;
mod listing;
mod model;
mod names;
mod network;
mod node_rules;
mod own_group;
mod permissions;
mod pools;
mod problems;
mod rules;
mod sharing;
mod subnets;
mod survey;
mod tagging;
mod view;
mod visit;
mod wish;

use std::sync::Arc;

use async_trait::async_trait;
use bulkhead_proto::v1::{
    Instance, LoadBalancer, LoadBalancerPlan, LoadBalancerSpec, PermissionCheck,
};
use bulkhead_provider_core::cloud::{
    CloudError, Ticket,
    balancing::{BackendPool, Backends, Balancing, Failure, Pass, Progress, Selector},
};

use self::{
    annotations::{NODE_LABELS, is_served, pairs},
    api::Api,
    elb::Elb,
    visit::Visit,
    wish::Wish,
};
use crate::config::BalancingConfig;

pub(crate) struct Balancers(Arc<Elb>);

impl Balancers {
    /// Calls nothing.
    pub(crate) fn new(api: Api, config: BalancingConfig) -> Self {
        Self(Arc::new(Elb::new(api, config)))
    }

    fn wish(&self, spec: &LoadBalancerSpec) -> Wish {
        Wish::new(spec, &self.0.config)
    }
}

#[async_trait]
impl Balancing for Balancers {
    fn annotation_prefixes(&self) -> &'static [&'static str] {
        &[annotations::PREFIX]
    }

    fn plan(&self, spec: &LoadBalancerSpec) -> LoadBalancerPlan {
        let mut plan = LoadBalancerPlan {
            served: is_served(spec),
            node_label_keys: pairs(spec, NODE_LABELS).into_keys().collect(),
            ..LoadBalancerPlan::default()
        };
        if plan.served {
            let wish = self.wish(spec);
            (plan.errors, plan.warnings) = (wish.errors, wish.warnings);
        }
        plan
    }

    fn selector(&self, spec: &LoadBalancerSpec) -> Selector {
        let wanted = pairs(spec, NODE_LABELS);
        Box::new(move |labels| {
            let mut wanted = wanted.iter();
            wanted.all(|(key, value)| {
                labels
                    .get(key)
                    .is_some_and(|it| value.is_empty() || it == value)
            })
        })
    }

    async fn pools(
        &self,
        pass: &Pass,
        spec: &LoadBalancerSpec,
    ) -> Result<Vec<Arc<dyn BackendPool>>, Failure> {
        let visit = Visit::new(&self.0, pass, spec)?;
        visit.pools(annotations::kind(spec)).await
    }

    async fn ensure(
        &self,
        pass: &Pass,
        spec: &LoadBalancerSpec,
        backends: &dyn Backends,
    ) -> Result<Progress, Failure> {
        let visit = Visit::new(&self.0, pass, spec)?;
        visit.finish(
            visit
                .ensure(&self.wish(spec), is_served(spec), backends)
                .await,
        )
    }

    async fn delete(&self, pass: &Pass, spec: &LoadBalancerSpec) -> Result<Progress, Failure> {
        let visit = Visit::new(&self.0, pass, spec)?;
        visit.finish(visit.delete(&self.wish(spec)).await)
    }

    async fn list(
        &self,
        ticket: &Ticket,
        uids: &[String],
    ) -> Result<Vec<LoadBalancer>, CloudError> {
        self.0.list(ticket, uids).await
    }

    async fn check_permissions(
        &self,
        ticket: &Ticket,
        sample: Option<&Instance>,
    ) -> Vec<PermissionCheck> {
        self.0.api.check_permissions(ticket, sample).await
    }
}
