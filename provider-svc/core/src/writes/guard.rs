//! The fresh reads that decide whether an instance is written.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::v1::Instance;
use tokio::time::Instant;

use super::operation::Operation;
use crate::{
    Provider,
    budget::LastLook,
    caller::Caller,
    cloud::targets::{WriteTarget, none_left},
    error::{CloudError, Error},
    inventory::{Answer, Query, ReadOptions},
};

/// The guards of one operation.
#[derive(Clone)]
pub(super) struct Guard {
    pub provider: Provider,
    pub operation: Arc<Operation>,
    pub caller: Caller,
}

/// The guards again, for the instances of one request.
pub(super) struct Recheck {
    pub guard: Guard,
    pub targets: Vec<Arc<WriteTarget>>,
    /// When the read that first cleared them was asked for.
    pub cleared_at: Instant,
}

impl Guard {
    /// For each provider ID: its instance if that needs a change, or why it may not have one.
    pub async fn check(
        &self,
        provider_ids: Vec<String>,
    ) -> Vec<Result<Option<Arc<Instance>>, Error>> {
        let Provider {
            inventory, cloud, ..
        } = &self.provider;
        let queries = provider_ids.into_iter().map(Query::ProviderId).collect();
        let answers = (inventory.get_many(queries, ReadOptions::fresh(), &self.caller)).await;
        let verdict = |answer: Result<Answer, Error>| {
            let (instance, writes) = (answer?.instance, super::cloud_writes(&self.provider)?);
            let needed = (self.operation).check(&instance, &cloud.profile().cluster_tag, writes)?;
            Ok(needed.then_some(instance))
        };
        answers.into_iter().map(verdict).collect()
    }
}

#[async_trait]
impl LastLook for Recheck {
    async fn confirm(&self, max_age: Duration) -> Result<(), CloudError> {
        let mut targets = self.targets.clone();
        targets.retain(|target| target.is_wanted());
        if self.cleared_at.elapsed() >= max_age {
            let ids = targets.iter().map(|target| target.id.clone()).collect();
            let verdicts = self.guard.check(ids).await;
            for (target, verdict) in targets.iter().zip(verdicts) {
                if !matches!(verdict, Ok(Some(_))) {
                    target.drop_out(verdict.map(drop));
                }
            }
        }
        let any_left = targets.iter().any(|target| target.is_wanted());
        any_left.then_some(()).ok_or_else(none_left)
    }
}
