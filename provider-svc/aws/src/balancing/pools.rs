//! A Classic load balancer's instances and a target group's targets, as the core edits them.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use aws_sdk_elasticloadbalancing::types::Instance;
use aws_sdk_elasticloadbalancingv2::types::TargetDescription;
use bulkhead_provider_core::cloud::{
    Action, CloudError,
    balancing::{BackendEdit, BackendPool, Failure, Refusal},
};
use futures::future::try_join_all;

use super::{
    actions::{v1, v2},
    api::{Request, request},
    elb::Elb,
    known::Known,
    model::{Kind, Members, TargetGroup},
    problems::is_surprise,
    view::View,
    visit::Visit,
};

/// AWS documents no limit. This is what its own controller sends.
const BATCH: usize = 200;

pub(super) struct Pool {
    elb: Arc<Elb>,
    view: Arc<View>,
    name: String,
    /// A target group's ARN and port.
    group: Option<(String, i32)>,
    members: Known<Members>,
}

impl Visit {
    pub async fn pools(&self, asked: Kind) -> Result<Vec<Arc<dyn BackendPool>>, Failure> {
        let found = self.find().await?;
        let pools = match (found.kind(asked), &found.classic, &found.network) {
            (Kind::Classic, Some(_), _) => vec![self.pool(None, self.view.instances.clone())],
            (Kind::Network, _, Some(network)) => {
                let (listeners, groups) = self.wiring(network).await?;
                let forwarded = groups.values().filter(|group| {
                    listeners.values().any(|it| it.targets.contains(&group.arn)) && self.uses(group)
                });
                let reads = Vec::from_iter(forwarded.map(|group| self.target_pool(group)));
                try_join_all(reads).await?
            }
            _ => Vec::new(),
        };
        Ok(pools.into_iter().map(|pool| Arc::new(pool) as _).collect())
    }

    pub async fn target_pool(&self, group: &TargetGroup) -> Result<Pool, CloudError> {
        let (members, ticket) = (self.view.targets(&group.arn).members, self.pass.ticket());
        (self.recall(&members, self.elb.api.targets(&ticket, group))).await?;
        Ok(self.pool(Some(group), members))
    }

    pub fn pool(&self, group: Option<&TargetGroup>, members: Known<Members>) -> Pool {
        Pool {
            elb: self.elb.clone(),
            view: self.view.clone(),
            name: group.map_or(self.name(), |group| &group.name).to_owned(),
            group: group.map(|group| (group.arn.clone(), group.port)),
            members,
        }
    }
}

impl Pool {
    fn request(&self, edit: BackendEdit, ids: &[String]) -> Request<()> {
        let api = &self.elb.api;
        let Some((arn, port)) = &self.group else {
            let instance = |id| Instance::builder().instance_id(id).build();
            let (name, instances) = (&self.name, Some(ids.iter().map(instance).collect()));
            return match edit {
                BackendEdit::Add => {
                    let register = api.v1.register_instances_with_load_balancer();
                    request!(register.load_balancer_name(name).set_instances(instances))
                }
                BackendEdit::Remove => {
                    let deregister = api.v1.deregister_instances_from_load_balancer();
                    request!(deregister.load_balancer_name(name).set_instances(instances))
                }
            };
        };
        let target = |id| TargetDescription::builder().id(id).port(*port).build();
        let targets = Some(ids.iter().map(target).collect());
        match edit {
            BackendEdit::Add => {
                request!((api.v2.register_targets().target_group_arn(arn)).set_targets(targets))
            }
            BackendEdit::Remove => {
                request!((api.v2.deregister_targets().target_group_arn(arn)).set_targets(targets))
            }
        }
    }
}

#[async_trait]
impl BackendPool for Pool {
    fn name(&self) -> &str {
        &self.name
    }

    fn members(&self) -> BTreeSet<String> {
        self.members.value().ids()
    }

    fn action(&self, edit: BackendEdit) -> Action {
        match (&self.group, edit) {
            (None, BackendEdit::Add) => v1::REGISTER,
            (None, BackendEdit::Remove) => v1::DEREGISTER,
            (Some(_), BackendEdit::Add) => v2::REGISTER,
            (Some(_), BackendEdit::Remove) => v2::DEREGISTER,
        }
    }

    fn batch(&self) -> usize {
        BATCH
    }

    async fn send(&self, edit: BackendEdit, ids: &[String]) -> Result<(), CloudError> {
        let sent = self.members.during(self.request(edit, ids)()).await;
        sent.inspect_err(|error| {
            // AWS drops a terminated instance by itself, and may then refuse its removal.
            let was_dropped = edit == BackendEdit::Remove && error.code.starts_with("Invalid");
            if is_surprise(error) || was_dropped {
                self.view.distrust();
            }
        })?;
        let mut members = self.members();
        match edit {
            BackendEdit::Add => members.extend(ids.iter().cloned()),
            BackendEdit::Remove => members.retain(|id| !ids.contains(id)),
        }
        self.members.wrote(Members::new(members));
        Ok(())
    }

    fn refusal(&self, error: &CloudError, ids: &[String]) -> Refusal {
        match &*error.code {
            "InvalidTarget" | "InvalidInstance" | "TooManyRegistrationsForTargetId" => {
                let words = error
                    .message
                    .split(|c: char| !c.is_alphanumeric() && c != '-');
                let words = BTreeSet::from_iter(words);
                let named = ids.iter().filter(|id| words.contains(id.as_str()));
                Refusal::Instances(named.cloned().collect())
            }
            "TooManyTargets" | "TooManyInstances" => Refusal::Full,
            _ => Refusal::Other,
        }
    }
}
