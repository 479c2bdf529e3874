//! Writes to load balancers, through the provider. In a dry run it is asked what they would do.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use bulkhead_client::Error;
use bulkhead_decisions::model::Service;
use bulkhead_proto::v1::{
    DeleteLoadBalancerRequest, DeleteLoadBalancerResponse, LoadBalancerSpec,
    SyncLoadBalancersRequest, SyncLoadBalancersResponse,
};
use tokio::time::{sleep_until, timeout};

use super::{WriteError, Writer, rules::Act};

/// A Service can wait many minutes for the budget. A call that is given up is only made again.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
/// In a dry run another controller is writing.
const OLDEST_READ_IN_A_DRY_RUN: Duration = Duration::from_secs(60);

impl Writer {
    /// Take it together with what the request says, so that a higher number is a later wish.
    pub fn next_sequence(&self) -> u64 {
        self.path.authority.sequence.fetch_add(1, Relaxed) + 1
    }

    /// The provider may use what it has read within `max_age`, unless another replica has written.
    pub async fn sync_load_balancers(
        &self,
        mut request: SyncLoadBalancersRequest,
        max_age: Duration,
        mut on_result: impl FnMut(SyncLoadBalancersResponse),
    ) -> Result<(), WriteError> {
        let synced = self.call(Act::ServeServices, async |provider, authority, dry_run| {
            let epoch = provider.epoch();
            let mut max_age = max_age.min(self.path.authority.sole_writer_from().elapsed());
            if dry_run {
                max_age = max_age.min(OLDEST_READ_IN_A_DRY_RUN);
            }
            (request.dry_run, request.authority) = (dry_run, authority);
            request.max_age = max_age.try_into().ok();
            let mut results = provider.sync_load_balancers(request).await?;
            // The call moved to another replica, to which that age does not apply.
            if provider.epoch() != epoch {
                return Err(moved());
            }
            let late = |_| Error::TimedOut(LONGEST_WAIT);
            while let Some(result) = timeout(LONGEST_WAIT, results.next())
                .await
                .map_err(late)??
            {
                on_result(result);
            }
            Ok(())
        });
        synced.await
    }

    /// It stops if the Service wants a load balancer again.
    pub async fn delete_load_balancer(
        &self,
        service: &Service,
        spec: LoadBalancerSpec,
    ) -> Result<DeleteLoadBalancerResponse, WriteError> {
        let (act, sequence) = (Act::DeleteLoadBalancer(&service.uid), self.next_sequence());
        let deleted = self.call(act, async |provider, authority, dry_run| {
            let epoch = provider.epoch();
            // A sync on another replica could make a part again after this one has found none.
            sleep_until(self.path.authority.sole_writer_from()).await;
            if !dry_run {
                self.audit("DeleteLoadBalancer", &service.path(), why_deleted(service));
            }
            let request = DeleteLoadBalancerRequest {
                spec: Some(spec),
                dry_run,
                authority,
                sequence,
            };
            let provider = provider.with_timeout(LONGEST_WAIT);
            let response = provider.delete_load_balancer(request).await?;
            (provider.epoch() == epoch)
                .then_some(response)
                .ok_or_else(moved)
        });
        (deleted.await)
            .inspect(|it| self.report_changes(service, &it.changes, why_deleted(service)))
    }
}

fn why_deleted(service: &Service) -> &'static str {
    match service.deleted {
        true => "the Service was deleted",
        false => "the Service no longer asks this controller for a load balancer",
    }
}

fn moved() -> Error {
    Error::Unreachable("its endpoint: the connection changed during the call".into())
}
