//! Classic load balancers on the wire.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancing::{error::BuildError, types as sdk};
use bulkhead_provider_core::cloud::{CloudError, ErrorKind, Ticket};

use super::{Api, or_empty, pages, request, required, text};
use crate::{
    balancing::{
        actions::v1,
        model::{Attributes, Classic, Front, Health, Members, Pairs, Port},
    },
    instance::present,
};

/// Each comes with up to 1,000 instances, so the largest page could be 25 MB.
const PAGE_SIZE: i32 = 100;

/// By name.
pub(in crate::balancing) type Classics = BTreeMap<String, (Classic, Members)>;

impl Api {
    /// The one with this name, or else all of them.
    pub(in crate::balancing) async fn classics(
        &self,
        ticket: &Ticket,
        name: Option<&str>,
    ) -> Result<Classics, CloudError> {
        let describe = match name {
            Some(name) => self.v1.describe_load_balancers().load_balancer_names(name),
            None => self.v1.describe_load_balancers().page_size(PAGE_SIZE),
        };
        let found = pages(ticket, v1::DESCRIBE, |token| {
            request!(describe.clone().set_marker(token), |reply| {
                let found = reply.load_balancer_descriptions().iter().map(translate);
                (found.collect::<Result<Vec<_>, _>>()?, reply.next_marker)
            })
        });
        let found = match name {
            Some(_) => or_empty("LoadBalancerNotFound", found.await)?,
            None => found.await?,
        };
        Ok((found.into_iter().map(|it| (it.0.front.name.clone(), it))).collect())
    }

    pub(in crate::balancing) async fn classic_attributes(
        &self,
        ticket: &Ticket,
        name: &str,
    ) -> Result<Attributes, CloudError> {
        let describe = self.v1.describe_load_balancer_attributes();
        let request = request!(describe.load_balancer_name(name), |reply| {
            required(reply.load_balancer_attributes, "the attributes")?
        });
        let found = ticket.send(v1::DESCRIBE_ATTRIBUTES, request).await?;
        let (log, draining) = (found.access_log(), found.connection_draining());
        Ok(Attributes {
            cross_zone: (found.cross_zone_load_balancing()).is_some_and(|it| it.enabled),
            log: log.is_some_and(|log| log.enabled),
            log_bucket: present(log.and_then(|log| log.s3_bucket_name())),
            log_prefix: present(log.and_then(|log| log.s3_bucket_prefix())),
            log_interval: log.and_then(|log| log.emit_interval).or(Some(60)),
            draining: draining.is_some_and(|it| it.enabled),
            draining_timeout: draining.and_then(|it| it.timeout).or(Some(300)),
            idle_timeout: found.connection_settings().map_or(60, |it| it.idle_timeout),
        })
    }

    /// By name, for up to 20 names.
    pub(in crate::balancing) async fn classic_tags(
        &self,
        ticket: &Ticket,
        names: Vec<String>,
    ) -> Result<BTreeMap<String, Pairs>, CloudError> {
        let describe = self.v1.describe_tags().set_load_balancer_names(Some(names));
        let request = request!(describe, |reply| {
            BTreeMap::from_iter(reply.tag_descriptions().iter().map(|one| {
                let tags = one
                    .tags()
                    .iter()
                    .map(|it| (it.key.clone(), text(it.value())));
                (text(one.load_balancer_name()), Pairs::from_iter(tags))
            }))
        });
        ticket.send(v1::DESCRIBE_TAGS, request).await
    }
}

fn translate(from: &sdk::LoadBalancerDescription) -> Result<(Classic, Members), CloudError> {
    let set = |items: &[String]| BTreeSet::from_iter(items.iter().cloned());
    let mut classic = Classic {
        front: Front {
            name: required(from.load_balancer_name.clone(), "a load balancer's name")?,
            hostname: text(from.dns_name()),
            vpc: text(from.vpc_id()),
            internal: from.scheme() == Some("internal"),
            subnets: set(from.subnets()),
            groups: set(from.security_groups()),
        },
        health: from.health_check().and_then(health),
        ..Classic::default()
    };
    for described in from.listener_descriptions() {
        let listener = required(described.listener(), "a listener")?;
        let port = Port {
            port: listener.load_balancer_port,
            protocol: listener.protocol.to_uppercase(),
            node_port: listener.instance_port,
            node_protocol: text(listener.instance_protocol()).to_uppercase(),
            certificate: present(listener.ssl_certificate_id()),
        };
        (classic.listener_policies).insert(port.port, set(described.policy_names()));
        classic.listeners.insert(port.port, port);
    }
    for backend in from.backend_server_descriptions() {
        let port = backend.instance_port.unwrap_or_default();
        (classic.backend_policies).insert(port, set(backend.policy_names()));
    }
    classic.listener_policies.retain(|_, it| !it.is_empty());
    classic.backend_policies.retain(|_, it| !it.is_empty());
    if let Some(policies) = from.policies() {
        classic.our_policies = set(policies.other_policies());
        classic.our_policies.retain(|it| it.starts_with("k8s-"));
        let by_app = policies.app_cookie_stickiness_policies().iter();
        let by_balancer = policies.lb_cookie_stickiness_policies().iter();
        classic.cookie_policies = (by_app.map(|it| text(it.policy_name())))
            .chain(by_balancer.map(|it| text(it.policy_name())))
            .collect();
    }
    let ids = from
        .instances()
        .iter()
        .filter_map(|it| it.instance_id.clone());
    Ok((classic, Members::new(ids.collect())))
}

fn health(from: &sdk::HealthCheck) -> Option<Health> {
    let (protocol, rest) = from.target.split_once(':')?;
    let (port, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    Some(Health {
        protocol: protocol.to_uppercase(),
        port: port.parse().ok(),
        path: path.to_owned(),
        interval: from.interval,
        timeout: from.timeout,
        healthy: from.healthy_threshold,
        unhealthy: from.unhealthy_threshold,
    })
}

fn unbuilt(error: BuildError) -> CloudError {
    CloudError::new(ErrorKind::Rejected, "BadRequest", error.to_string())
}

pub(in crate::balancing) fn listeners(ports: &[Port]) -> Result<Vec<sdk::Listener>, CloudError> {
    let listener = |port: &Port| {
        sdk::Listener::builder()
            .load_balancer_port(port.port)
            .protocol(&port.protocol)
            .instance_port(port.node_port)
            .instance_protocol(&port.node_protocol)
            .set_ssl_certificate_id(port.certificate.clone())
            .build()
            .map_err(unbuilt)
    };
    ports.iter().map(listener).collect()
}

pub(in crate::balancing) fn tags(tags: &Pairs) -> Result<Vec<sdk::Tag>, CloudError> {
    let tag = |(key, value): (&String, &String)| sdk::Tag::builder().key(key).value(value).build();
    tags.iter().map(|it| tag(it).map_err(unbuilt)).collect()
}

pub(in crate::balancing) fn health_check(health: &Health) -> Result<sdk::HealthCheck, CloudError> {
    sdk::HealthCheck::builder()
        .target(health.target())
        .interval(health.interval)
        .timeout(health.timeout)
        .healthy_threshold(health.healthy)
        .unhealthy_threshold(health.unhealthy)
        .build()
        .map_err(unbuilt)
}

pub(in crate::balancing) fn attributes(
    from: &Attributes,
) -> Result<sdk::LoadBalancerAttributes, CloudError> {
    let cross_zone = sdk::CrossZoneLoadBalancing::builder().enabled(from.cross_zone);
    let log = sdk::AccessLog::builder()
        .enabled(from.log)
        .set_s3_bucket_name(from.log_bucket.clone())
        .set_s3_bucket_prefix(from.log_prefix.clone())
        .set_emit_interval(from.log_interval.filter(|_| from.log));
    let draining = sdk::ConnectionDraining::builder()
        .enabled(from.draining)
        .set_timeout(from.draining_timeout);
    let settings = sdk::ConnectionSettings::builder().idle_timeout(from.idle_timeout);
    Ok(sdk::LoadBalancerAttributes::builder()
        .cross_zone_load_balancing(cross_zone.build())
        .access_log(log.build())
        .connection_draining(draining.build())
        .connection_settings(settings.build().map_err(unbuilt)?)
        .build())
}
