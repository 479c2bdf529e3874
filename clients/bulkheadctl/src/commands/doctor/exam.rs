//! What the checks of one run share.

use bulkhead_client::{Client, Error};
use bulkhead_decisions::flags::Flags;
use bulkhead_proto::v1::{
    GetIdentityResponse, Instance, InstanceFilter, ListInstancesRequest, Scope,
};
use futures::future::join_all;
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
    /// A provider with one scope has one here too, with no name.
    pub scopes: Vec<Scope>,
    skipped: &'a [String],
    deadline: Instant,
    /// One for each scope.
    members: Vec<OnceCell<Result<Vec<Instance>, Error>>>,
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
        let mut scopes = identity.scopes.clone();
        if scopes.is_empty() {
            scopes.push(Scope {
                region: identity.region.clone(),
                network_id: identity.network_id.clone(),
                ..Scope::default()
            });
        }
        Self {
            members: vec![OnceCell::new(); scopes.len()],
            scopes,
            provider,
            has_load_balancers: controller.is_on
                && controller.is_supported()
                && !skips(skipped, "load balancers"),
            identity,
            skipped,
            deadline,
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

    /// Runs a check for each of [`scopes`](Self::scopes), side by side, until the deadline.
    pub async fn in_each_scope<F: Future<Output = Vec<Finding>>>(
        &self,
        name: &str,
        check: impl Fn(usize) -> F,
    ) -> Vec<Finding> {
        let checks = (0..self.scopes.len()).map(|at| self.in_time(name, check(at)));
        let each = join_all(checks).await.into_iter().zip(&self.scopes);
        each.flat_map(|(found, scope)| found.into_iter().map(|it| it.of_scope(&scope.name)))
            .collect()
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.duration_since(Instant::now())
    }

    pub fn wants(&self, duty: &str) -> bool {
        !skips(self.skipped, duty)
    }

    pub async fn list_every_scope(&self) {
        join_all((0..self.scopes.len()).map(|at| self.members(at))).await;
    }

    /// One scope's instances, listed afresh, once for all the checks.
    pub async fn members(&self, at: usize) -> &Result<Vec<Instance>, Error> {
        let name = &self.scopes[at].name;
        let afresh = ListInstancesRequest {
            max_age: Some(Default::default()),
            filter: (!name.is_empty()).then(|| InstanceFilter {
                scopes: vec![name.clone()],
                ..Default::default()
            }),
            ..Default::default()
        };
        let list = async || Ok(self.provider.list_all_instances(afresh).await?.instances);
        self.members[at].get_or_init(list).await
    }

    pub fn has_members(&self) -> bool {
        (self.members.iter()).all(|listed| listed.get().is_some_and(Result::is_ok))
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
