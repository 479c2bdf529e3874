//! The dry runs of a sync and of a deletion.

use std::{collections::BTreeSet, sync::Arc};

use bulkhead_client::Error;
use bulkhead_decisions::{controllers::service::sync_request, model::Node};
use bulkhead_proto::{
    MAX_BATCH,
    v1::{DeleteLoadBalancerRequest, LoadBalancerState, SyncLoadBalancersRequest},
};

use super::{
    Controller,
    case::{Case, Duty, Trial},
};

impl Controller<'_> {
    /// Gives a trial, from fresh reads, to each that is this controller's. They have been planned,
    /// and `nodes` is every Node.
    pub async fn try_out(&self, cases: &mut [Case], nodes: &[Arc<Node>]) -> Result<(), Error> {
        let served = cases.iter_mut().filter(|it| it.duty() == Duty::Serve);
        for batch in Vec::from_iter(served).chunks_mut(MAX_BATCH) {
            self.try_sync(batch, nodes).await?;
        }
        for case in cases.iter_mut().filter(|it| it.duty() == Duty::CleanUp) {
            let request = DeleteLoadBalancerRequest {
                spec: Some(self.settings.spec(&case.service, self.identity)),
                dry_run: true,
                ..Default::default()
            };
            let result = self.provider.delete_load_balancer(request).await?;
            case.trial = Some(Trial {
                changes: result.changes,
                errors: result.errors,
                warnings: result.warnings,
                ..Trial::default()
            });
        }
        Ok(())
    }

    async fn try_sync(&self, cases: &mut [&mut Case], nodes: &[Arc<Node>]) -> Result<(), Error> {
        let specs = (cases.iter()).map(|it| self.settings.spec(&it.service, self.identity));
        let plans = cases.iter().filter_map(|it| it.plan.as_ref());
        let label_keys = BTreeSet::from_iter(plans.flat_map(|it| it.node_label_keys.clone()));
        let request = SyncLoadBalancersRequest {
            dry_run: true,
            max_age: Some(Default::default()),
            ..sync_request(specs.collect(), nodes, &label_keys)
        };
        let mut results = self.provider.sync_load_balancers(request).await?;
        while let Some(result) = results.next().await? {
            let Some(case) = cases.iter_mut().find(|it| *it.service.uid == result.uid) else {
                continue;
            };
            case.trial = Some(Trial {
                is_not_served: result.state() == LoadBalancerState::NotServed,
                is_settled: result.state() == LoadBalancerState::Ready
                    && result.changes.is_empty()
                    && case.service.shows(&result.addresses),
                changes: result.changes,
                errors: result.errors,
                warnings: result.warnings,
            });
        }
        Ok(())
    }
}
