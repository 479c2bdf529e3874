//! Network load balancers on the wire.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancingv2::types as sdk;
use bulkhead_provider_core::cloud::{CloudError, Ticket};

use super::{Api, or_empty, pages, request, required, text};
use crate::{
    balancing::{
        actions::v2,
        model::{
            Attributes, Front, Health, Listener, Listeners, Members, Network, Pairs, TargetGroup,
        },
    },
    instance::present,
};

const PAGE_SIZE: i32 = 400;
const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
const LOG: &str = "access_logs.s3.enabled";
const LOG_BUCKET: &str = "access_logs.s3.bucket";
const LOG_PREFIX: &str = "access_logs.s3.prefix";

/// By name, with the state in AWS's word.
pub(in crate::balancing) type Networks = BTreeMap<String, (Network, String)>;
/// With the names of the load balancers that forward to it.
pub(in crate::balancing) type Attached = (TargetGroup, Vec<String>);

impl Api {
    /// The one with this name, or else all of them, of any type.
    async fn balancers(
        &self,
        ticket: &Ticket,
        name: Option<&str>,
    ) -> Result<Vec<sdk::LoadBalancer>, CloudError> {
        let describe = match name {
            Some(name) => self.v2.describe_load_balancers().names(name),
            None => self.v2.describe_load_balancers().page_size(PAGE_SIZE),
        };
        let found = pages(ticket, v2::DESCRIBE, |token| {
            request!(describe.clone().set_marker(token), |reply| {
                (reply.load_balancers.unwrap_or_default(), reply.next_marker)
            })
        });
        match name {
            Some(_) => or_empty("LoadBalancerNotFound", found.await),
            None => found.await,
        }
    }

    /// Whether an Application load balancer is in this security group.
    pub(in crate::balancing) async fn has_an_alb(
        &self,
        ticket: &Ticket,
        group: &String,
    ) -> Result<bool, CloudError> {
        Ok(self.balancers(ticket, None).await?.iter().any(|it| {
            it.r#type == Some(sdk::LoadBalancerTypeEnum::Application)
                && it.security_groups().contains(group)
        }))
    }

    /// The one with this name, or else all of them.
    pub(in crate::balancing) async fn networks(
        &self,
        ticket: &Ticket,
        name: Option<&str>,
    ) -> Result<Networks, CloudError> {
        let mut networks = Networks::new();
        for one in self.balancers(ticket, name).await? {
            if *required(one.r#type(), "a type")? == sdk::LoadBalancerTypeEnum::Network {
                let network = network(Some(&one))?;
                let state = text(one.state().and_then(|state| state.code()));
                networks.insert(network.front.name.clone(), (network, state));
            }
        }
        Ok(networks)
    }

    pub(in crate::balancing) async fn target_groups(
        &self,
        ticket: &Ticket,
    ) -> Result<Vec<Attached>, CloudError> {
        let describe = self.v2.describe_target_groups().page_size(PAGE_SIZE);
        let page = |token| {
            request!(describe.clone().set_marker(token), |reply| {
                let found = reply
                    .target_groups()
                    .iter()
                    .map(|it| target_group(Some(it)));
                (found.collect::<Result<Vec<_>, _>>()?, reply.next_marker)
            })
        };
        pages(ticket, v2::DESCRIBE_TARGET_GROUPS, page).await
    }

    pub(in crate::balancing) async fn listeners(
        &self,
        ticket: &Ticket,
        arn: &str,
    ) -> Result<Listeners, CloudError> {
        let describe = self.v2.describe_listeners().load_balancer_arn(arn);
        let found = pages(ticket, v2::DESCRIBE_LISTENERS, |token| {
            request!(describe.clone().set_marker(token), |reply| {
                (reply.listeners.unwrap_or_default(), reply.next_marker)
            })
        });
        let found = or_empty("LoadBalancerNotFound", found.await)?;
        let by_port = |it: &sdk::Listener| Ok((required(it.port, "a port")?, listener(Some(it))?));
        found.iter().map(by_port).collect()
    }

    /// Those on another port than the group's were registered by hand, and are left out.
    pub(in crate::balancing) async fn targets(
        &self,
        ticket: &Ticket,
        group: &TargetGroup,
    ) -> Result<Members, CloudError> {
        let describe = self
            .v2
            .describe_target_health()
            .target_group_arn(&group.arn);
        let request = request!(describe, |reply| {
            reply.target_health_descriptions.unwrap_or_default()
        });
        let found = ticket.send(v2::DESCRIBE_TARGETS, request).await;
        let member = |one: sdk::TargetHealthDescription| {
            let state = text(one.target_health().and_then(|health| health.state()));
            let target = one.target.filter(|_| !state.ends_with("draining"))?;
            (target.id).filter(|_| target.port.is_none_or(|port| port == group.port))
        };
        let found = or_empty("TargetGroupNotFound", found)?.into_iter();
        Ok(Members::new(found.filter_map(member).collect()))
    }

    pub(in crate::balancing) async fn network_attributes(
        &self,
        ticket: &Ticket,
        arn: &str,
    ) -> Result<Attributes, CloudError> {
        let describe = self.v2.describe_load_balancer_attributes();
        let request = request!(describe.load_balancer_arn(arn), |reply| {
            let found = reply.attributes().iter();
            Pairs::from_iter(found.map(|it| (text(it.key()), text(it.value()))))
        });
        let found = ticket.send(v2::DESCRIBE_ATTRIBUTES, request).await?;
        let get = |key| text(found.get(key));
        Ok(Attributes {
            cross_zone: get(CROSS_ZONE) == "true",
            log: get(LOG) == "true",
            log_bucket: present(Some(&get(LOG_BUCKET))),
            log_prefix: present(Some(&get(LOG_PREFIX))),
            ..Attributes::default()
        })
    }

    pub(in crate::balancing) async fn target_attributes(
        &self,
        ticket: &Ticket,
        arn: &str,
    ) -> Result<Pairs, CloudError> {
        let describe = self.v2.describe_target_group_attributes();
        let request = request!(describe.target_group_arn(arn), |reply| {
            let found = reply.attributes().iter();
            Pairs::from_iter(found.map(|it| (text(it.key()), text(it.value()))))
        });
        ticket.send(v2::DESCRIBE_TARGET_ATTRIBUTES, request).await
    }

    /// By ARN, for up to 20 ARNs.
    pub(in crate::balancing) async fn network_tags(
        &self,
        ticket: &Ticket,
        arns: Vec<String>,
    ) -> Result<BTreeMap<String, Pairs>, CloudError> {
        let describe = self.v2.describe_tags().set_resource_arns(Some(arns));
        let request = request!(describe, |reply| {
            BTreeMap::from_iter(reply.tag_descriptions().iter().map(|one| {
                let tags = one
                    .tags()
                    .iter()
                    .map(|it| (text(it.key()), text(it.value())));
                (text(one.resource_arn()), Pairs::from_iter(tags))
            }))
        });
        ticket.send(v2::DESCRIBE_TAGS, request).await
    }
}

pub(in crate::balancing) fn network(
    from: Option<&sdk::LoadBalancer>,
) -> Result<Network, CloudError> {
    let from = required(from, "the load balancer")?;
    let zones = from.availability_zones().iter();
    let addresses = zones.clone().flat_map(|it| it.load_balancer_addresses());
    let addresses = addresses.flat_map(|it| [it.allocation_id(), it.private_ipv4_address()]);
    let state = from.state().map(|it| (text(it.code()), text(it.reason())));
    Ok(Network {
        front: Front {
            name: required(from.load_balancer_name.clone(), "a load balancer's name")?,
            hostname: text(from.dns_name()),
            vpc: text(from.vpc_id()),
            internal: text(from.scheme()) == "internal",
            subnets: zones.filter_map(|zone| zone.subnet_id.clone()).collect(),
            groups: from.security_groups().iter().cloned().collect(),
        },
        arn: required(from.load_balancer_arn.clone(), "a load balancer's ARN")?,
        addresses: addresses.filter_map(present).collect(),
        trouble: state.filter(|(code, _)| !matches!(&**code, "provisioning" | "active")),
    })
}

pub(in crate::balancing) fn listener(from: Option<&sdk::Listener>) -> Result<Listener, CloudError> {
    let from = required(from, "the listener")?;
    let mut targets = BTreeSet::new();
    for action in from.default_actions() {
        let weighted = action.forward_config().map(|it| it.target_groups());
        let weighted = weighted.unwrap_or_default().iter();
        targets.extend(weighted.filter_map(|it| it.target_group_arn.clone()));
        targets.extend(action.target_group_arn.clone());
    }
    let protocol = text(from.protocol());
    let certificate = from.certificates().first().filter(|_| protocol == "TLS");
    Ok(Listener {
        arn: required(from.listener_arn.clone(), "a listener's ARN")?,
        certificate: certificate.and_then(|it| it.certificate_arn.clone()),
        tls_policy: from.ssl_policy.clone().filter(|_| protocol == "TLS"),
        protocol,
        targets,
    })
}

pub(in crate::balancing) fn target_group(
    from: Option<&sdk::TargetGroup>,
) -> Result<Attached, CloudError> {
    let from = required(from, "the target group")?;
    let protocol = text(from.health_check_protocol());
    let group = TargetGroup {
        arn: required(from.target_group_arn.clone(), "a target group's ARN")?,
        name: text(from.target_group_name()),
        vpc: text(from.vpc_id()),
        protocol: text(from.protocol()),
        port: from.port.unwrap_or_default(),
        of_instances: text(from.target_type()) == "instance",
        health: Health {
            port: from.health_check_port().and_then(|port| port.parse().ok()),
            path: text((from.health_check_path()).filter(|_| Health::takes_a_path(&protocol))),
            protocol,
            interval: from.health_check_interval_seconds.unwrap_or_default(),
            timeout: from.health_check_timeout_seconds.unwrap_or_default(),
            healthy: from.healthy_threshold_count.unwrap_or_default(),
            unhealthy: from.unhealthy_threshold_count.unwrap_or_default(),
        },
    };
    // An ARN ends in `loadbalancer/net/<name>/<id>`.
    let users = from.load_balancer_arns().iter();
    Ok((
        group,
        users.map(|arn| text(arn.split('/').nth(2))).collect(),
    ))
}

pub(in crate::balancing) fn tags(tags: &Pairs) -> Option<Vec<sdk::Tag>> {
    let tag = |(key, value): (&String, &String)| sdk::Tag::builder().key(key).value(value).build();
    Some(tags.iter().map(tag).collect())
}

/// Those of `wanted` that differ from `actual`, under AWS's keys.
pub(in crate::balancing) fn changed_attributes(actual: &Attributes, wanted: &Attributes) -> Pairs {
    let keyed = |of: &Attributes| {
        [
            (CROSS_ZONE, of.cross_zone.to_string()),
            (LOG, of.log.to_string()),
            (LOG_BUCKET, text(of.log_bucket.as_ref())),
            (LOG_PREFIX, text(of.log_prefix.as_ref())),
        ]
    };
    let changed = (keyed(wanted).into_iter()).filter(|pair| !keyed(actual).contains(pair));
    changed.map(|(key, it)| (key.to_owned(), it)).collect()
}
