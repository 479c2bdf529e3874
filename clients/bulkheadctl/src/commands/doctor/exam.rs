//! What the checks of one run share.

use bulkhead_client::{Client, Error};
use bulkhead_proto::v1::{GetIdentityResponse, Instance, ListInstancesRequest};
use tokio::{
    sync::OnceCell,
    time::{Duration, Instant, timeout_at},
};

use super::finding::Finding;

pub struct Exam<'a> {
    pub provider: &'a Client,
    pub identity: GetIdentityResponse,
    skipped: &'a [String],
    deadline: Instant,
    members: OnceCell<Result<Vec<Instance>, Error>>,
}

impl<'a> Exam<'a> {
    pub fn new(
        provider: &'a Client,
        identity: GetIdentityResponse,
        skipped: &'a [String],
        deadline: Instant,
    ) -> Self {
        Self {
            provider,
            identity,
            skipped,
            deadline,
            members: OnceCell::new(),
        }
    }

    /// Runs a check until the deadline.
    pub async fn in_time(
        &self,
        name: &str,
        check: impl Future<Output = Vec<Finding>>,
    ) -> Vec<Finding> {
        let why = format!("no answer within {:.0?}", self.time_left());
        let findings = timeout_at(self.deadline, check).await;
        findings.unwrap_or_else(|_| vec![Finding::unanswered(name, why)])
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.duration_since(Instant::now())
    }

    pub fn wants(&self, duty: &str) -> bool {
        !self.skipped.iter().any(|skipped| duty.contains(skipped))
    }

    /// The cluster's instances, listed afresh, once for all the checks.
    pub async fn members(&self) -> &Result<Vec<Instance>, Error> {
        let afresh = ListInstancesRequest {
            max_age: Some(Default::default()),
            ..Default::default()
        };
        let list = async || Ok(self.provider.list_all_instances(afresh).await?.instances);
        self.members.get_or_init(list).await
    }

    pub fn has_members(&self) -> bool {
        self.members.get().is_some_and(Result::is_ok)
    }

    pub fn tag_name(&self) -> &str {
        match self.identity.cluster_tag.as_str() {
            "" => "the cluster's tag",
            key => key,
        }
    }
}
