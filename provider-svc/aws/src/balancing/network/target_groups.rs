//! An NLB's target groups. Only a new node port or protocol takes a new one.

use aws_sdk_elasticloadbalancingv2::types::{TargetGroupAttribute, TargetTypeEnum};
use bulkhead_provider_core::cloud::{
    CloudError,
    balancing::{Change, Failure, ProblemKind},
};

use crate::balancing::{
    actions::v2,
    annotations as key,
    api::{network as wire, request},
    model::{Health, Members, Network, Pairs, Port, TargetGroup, TargetGroups, join},
    view::Targets,
    visit::{Held, Regardless, Visit},
    wish::Wish,
};

/// AWS's default for an HTTP check.
const HTTP_TIMEOUT: i32 = 6;

impl Visit {
    pub(super) async fn create_target_group(
        &self,
        wish: &Wish,
        (network, port): (&Network, &Port),
        groups: &mut Held<TargetGroups>,
    ) -> Result<(TargetGroup, Targets), Failure> {
        let health = &wish.health;
        let name = self.names.target_group(port, health);
        let create = (self.elb.api.v2.create_target_group())
            .name(&name)
            .vpc_id(&network.front.vpc)
            .target_type(TargetTypeEnum::Instance)
            .port(port.node_port)
            .protocol(port.node_protocol.as_str().into())
            .health_check_protocol(health.protocol.as_str().into())
            .health_check_port(health.port_text())
            .set_health_check_path(path(health))
            .health_check_interval_seconds(health.interval)
            .healthy_threshold_count(health.healthy)
            .unhealthy_threshold_count(health.unhealthy)
            .set_tags(wire::tags(&self.tags(&wish.tags, true)));
        let request = request!(create, |reply| wire::target_group(
            reply.target_groups().first()
        )?);
        let detail = format!("create a target group for {port}, which checks {health}");
        let change = Change::new(v2::CREATE_TARGET_GROUP, &name, detail);
        let made = self.write(&groups.known, change, request).await?;
        let (group, users) = made.unwrap_or_else(|| {
            let group = TargetGroup {
                arn: name.clone(),
                name,
                protocol: port.node_protocol.clone(),
                port: port.node_port,
                of_instances: true,
                health: health.clone(),
                ..TargetGroup::default()
            };
            (group, Vec::new())
        });
        // A repeated creation gives the group that exists.
        if let Some(other) = users.iter().find(|user| *user != self.name()) {
            let message = format!("the target group {} belongs to {other}", group.name);
            return Err(Failure::new(ProblemKind::InUse, "", message));
        }
        groups.edit(|groups| drop(groups.insert(group.arn.clone(), group.clone())));
        let Targets {
            members,
            attributes,
        } = self.view.targets(&group.arn);
        let targets = Targets {
            members: self
                .created::<_, Members>(&members, Members::default())
                .known,
            attributes: match self.pass.is_dry_run() {
                true => self.created::<_, Pairs>(&attributes, Pairs::new()).known,
                false => attributes,
            },
        };
        Ok((group, targets))
    }

    /// Its health check and attributes.
    pub(super) async fn tune_target_group(
        &self,
        wish: &Wish,
        group: &TargetGroup,
        targets: &Targets,
        groups: &mut Held<TargetGroups>,
    ) -> Result<(), CloudError> {
        let (actual, wanted) = (&group.health, &wish.health);
        let as_wanted_but_for_what_upstream_ignores = Health {
            timeout: actual.timeout,
            unhealthy: actual.unhealthy,
            ..wanted.clone()
        };
        if *actual != as_wanted_but_for_what_upstream_ignores {
            self.set_health(groups, group, wanted).await?;
        } else if actual.unhealthy != wanted.unhealthy {
            let why = format!(
                "on an existing NLB it changes only along with another health setting, and is {}",
                actual.unhealthy
            );
            self.not_in_effect(key::UNHEALTHY, why);
        }
        if wish.target_attributes.is_empty() {
            return Ok(());
        }
        let ticket = self.pass.ticket();
        let read = self.elb.api.target_attributes(&ticket, &group.arn);
        let mut actual = self.recall(&targets.attributes, read).await?;
        let mut changed = wish.target_attributes.clone();
        changed.retain(|key, value| actual.get(key) != Some(value));
        if changed.is_empty() {
            return Ok(());
        }
        let attribute = |(key, value): (&String, &String)| {
            TargetGroupAttribute::builder()
                .key(key)
                .value(value)
                .build()
        };
        let modify = (self.elb.api.v2.modify_target_group_attributes())
            .target_group_arn(&group.arn)
            .set_attributes(Some(changed.iter().map(attribute).collect()));
        let detail = join(changed.iter().map(|(key, to)| format!("set {key} to {to}")));
        let change = Change::new(v2::MODIFY_TARGET_ATTRIBUTES, &group.name, detail);
        self.write(&actual.known, change, request!(modify)).await?;
        actual.edit(|attributes| attributes.extend(changed));
        Ok(())
    }

    /// Comes before the group loses its listener, so that it is found again after a crash.
    pub(in crate::balancing) async fn mark_retired(
        &self,
        groups: &mut Held<TargetGroups>,
        group: &TargetGroup,
    ) -> Result<(), CloudError> {
        let marked = Health {
            protocol: "HTTP".to_owned(),
            path: self.names.retired_path(),
            ..group.health.clone()
        };
        self.set_health(groups, group, &marked).await
    }

    pub(in crate::balancing) async fn set_health(
        &self,
        groups: &mut Held<TargetGroups>,
        group: &TargetGroup,
        health: &Health,
    ) -> Result<(), CloudError> {
        // The timeout is AWS's to choose, but may not outlast a shorter interval.
        let is_too_long =
            health.interval < group.health.interval && group.health.timeout >= health.interval;
        let modify = (self.elb.api.v2.modify_target_group())
            .target_group_arn(&group.arn)
            .health_check_protocol(health.protocol.as_str().into())
            .health_check_port(health.port_text())
            .set_health_check_path(path(health))
            .health_check_interval_seconds(health.interval)
            .set_health_check_timeout_seconds(
                is_too_long.then(|| HTTP_TIMEOUT.min(health.interval - 1)),
            )
            .healthy_threshold_count(health.healthy)
            .unhealthy_threshold_count(health.unhealthy);
        let request = request!(modify, |reply| wire::target_group(
            reply.target_groups().first()
        )?
        .0);
        let change = Change::new(
            v2::MODIFY_TARGET_GROUP,
            &group.name,
            format!("check {health}"),
        );
        let made = self.write(&groups.known, change, request).await?;
        let made = made.unwrap_or_else(|| TargetGroup {
            health: health.clone(),
            ..group.clone()
        });
        groups.edit(|groups| drop(groups.insert(made.arn.clone(), made)));
        Ok(())
    }

    pub(in crate::balancing) async fn delete_target_group(
        &self,
        groups: &mut Held<TargetGroups>,
        group: &TargetGroup,
    ) -> Result<(), CloudError> {
        let delete = self
            .elb
            .api
            .v2
            .delete_target_group()
            .target_group_arn(&group.arn);
        let change = Change::new(
            v2::DELETE_TARGET_GROUP,
            &group.name,
            "delete the target group",
        );
        let deletion = (self.destroy(&groups.known, change, Regardless, request!(delete))).await;
        if self.released(deletion)? {
            groups.edit(|groups| drop(groups.remove(&group.arn)));
        }
        Ok(())
    }
}

fn path(health: &Health) -> Option<String> {
    Health::takes_a_path(&health.protocol).then(|| health.path.clone())
}
