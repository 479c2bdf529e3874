//! What the checks of one run share.

use bulkhead_client::{Client, Error};
use bulkhead_decisions::flags::Flags;
use bulkhead_proto::v1::{GetIdentityResponse, Instance, ListInstancesRequest};
use tokio::{
    sync::OnceCell,
    time::{Duration, Instant, timeout_at},
};

use super::finding::Finding;
use crate::services::Controller;

pub struct Exam<'a> {
    pub provider: &'a Client,
    pub identity: GetIdentityResponse,
    /// The controller serves them, the provider can, and they are not skipped.
    pub has_load_balancers: bool,
    skipped: &'a [String],
    deadline: Instant,
    members: OnceCell<Result<Vec<Instance>, Error>>,
}

impl<'a> Exam<'a> {
    pub fn new(
        provider: &'a Client,
        identity: GetIdentityResponse,
        skipped: &'a [String],
        flags: &Flags,
        deadline: Instant,
    ) -> Self {
        let controller = Controller::new(provider, &identity, flags);
        Self {
            provider,
            has_load_balancers: controller.is_on
                && controller.is_supported()
                && !skips(skipped, "load balancers"),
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
        !skips(self.skipped, duty)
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

/// A dash may stand for a space.
fn skips(skipped: &[String], duty: &str) -> bool {
    let dashed = duty.replace(' ', "-");
    (skipped.iter()).any(|word| duty.contains(word) || dashed.contains(word))
}
