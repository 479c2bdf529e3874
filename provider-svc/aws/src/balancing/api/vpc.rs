//! Subnets and security groups on the wire. Without a known VPC, listings cover the region.

use std::collections::BTreeSet;

use aws_sdk_ec2::types as sdk;
use bulkhead_provider_core::cloud::{CloudError, Ticket};

use super::{Api, pages, request, required, text};
use crate::{
    actions::{
        DESCRIBE_AVAILABILITY_ZONES, DESCRIBE_INSTANCES, DESCRIBE_ROUTE_TABLES,
        DESCRIBE_SECURITY_GROUPS, DESCRIBE_SUBNETS,
    },
    balancing::{
        model::{Pairs, Subnet},
        names::RETIRED_TAG,
        rules::{Group, Rule, Rules, Source},
    },
    filter,
    instance::present,
};

const PAGE_SIZE: i32 = 1000;

/// Where a load balancer can be put.
#[derive(Debug, Default)]
pub(in crate::balancing) struct Terrain {
    /// The zones that are neither Local nor Wavelength Zones.
    pub zones: BTreeSet<String>,
    /// The subnets with a route table of their own, by whether it leads to an internet gateway.
    pub public: BTreeSet<String>,
    pub private: BTreeSet<String>,
    pub main_is_public: bool,
}

impl Api {
    fn in_the_vpc(&self) -> Option<Vec<sdk::Filter>> {
        (!self.vpc.is_empty()).then(|| vec![filter::exactly("vpc-id", [&self.vpc])])
    }

    pub(in crate::balancing) async fn subnets(
        &self,
        ticket: &Ticket,
    ) -> Result<Vec<Subnet>, CloudError> {
        let describe = self.ec2.describe_subnets().set_filters(self.in_the_vpc());
        let describe = describe.max_results(PAGE_SIZE);
        let found = pages(ticket, DESCRIBE_SUBNETS, |token| {
            request!(describe.clone().set_next_token(token), |reply| {
                (reply.subnets.unwrap_or_default(), reply.next_token)
            })
        });
        let translate = |from: &sdk::Subnet| {
            let mut keys = from.tags().iter().filter_map(|tag| tag.key());
            Subnet {
                id: text(from.subnet_id()),
                name: tag(from.tags(), "Name"),
                zone: text(from.availability_zone()),
                cidr: from.cidr_block().and_then(|cidr| cidr.parse().ok()),
                free_addresses: from.available_ip_address_count,
                cluster_tagged: self.cluster.marks(from.tags()),
                tagged_for_any_cluster: keys.any(|key| key.starts_with("kubernetes.io/cluster/")),
                for_public: tag(from.tags(), "kubernetes.io/role/elb").is_some(),
                for_internal: tag(from.tags(), "kubernetes.io/role/internal-elb").is_some(),
            }
        };
        Ok(found.await?.iter().map(translate).collect())
    }

    pub(in crate::balancing) async fn terrain(
        &self,
        ticket: &Ticket,
    ) -> Result<Terrain, CloudError> {
        let mut terrain = Terrain::default();
        let zones = request!(self.ec2.describe_availability_zones(), |reply| {
            reply.availability_zones.unwrap_or_default()
        });
        for zone in ticket.send(DESCRIBE_AVAILABILITY_ZONES, zones).await? {
            if zone.zone_type().is_none_or(|it| it == "availability-zone") {
                terrain.zones.extend(zone.zone_name);
            }
        }
        let describe = self.ec2.describe_route_tables().max_results(100);
        let describe = describe.set_filters(self.in_the_vpc());
        let tables = pages(ticket, DESCRIBE_ROUTE_TABLES, |token| {
            request!(describe.clone().set_next_token(token), |reply| {
                (reply.route_tables.unwrap_or_default(), reply.next_token)
            })
        });
        for table in tables.await? {
            let mut gateways = table.routes().iter().filter_map(|it| it.gateway_id());
            let is_public = gateways.any(|id| id.starts_with("igw"));
            for association in table.associations() {
                terrain.main_is_public |= is_public && association.main == Some(true);
                match is_public {
                    true => terrain.public.extend(association.subnet_id.clone()),
                    false => terrain.private.extend(association.subnet_id.clone()),
                }
            }
        }
        Ok(terrain)
    }

    pub(in crate::balancing) async fn security_groups(
        &self,
        ticket: &Ticket,
    ) -> Result<Vec<Group>, CloudError> {
        let describe = self.ec2.describe_security_groups().max_results(PAGE_SIZE);
        let describe = describe.set_filters(self.in_the_vpc());
        let found = pages(ticket, DESCRIBE_SECURITY_GROUPS, |token| {
            request!(describe.clone().set_next_token(token), |reply| {
                (reply.security_groups.unwrap_or_default(), reply.next_token)
            })
        });
        let translate = |from: &sdk::SecurityGroup| {
            Ok(Group {
                id: required(from.group_id.clone(), "a security group's ID")?,
                name: text(from.group_name()),
                description: text(from.description()),
                cluster_tagged: self.cluster.marks(from.tags()),
                retired_from: tag(from.tags(), RETIRED_TAG),
                rules: from.ip_permissions().iter().flat_map(rules).collect(),
            })
        };
        found.await?.iter().map(translate).collect()
    }

    /// Whether any instance is in this security group.
    pub(in crate::balancing) async fn has_instances(
        &self,
        ticket: &Ticket,
        group: &str,
    ) -> Result<bool, CloudError> {
        let describe = self.ec2.describe_instances().max_results(100);
        let describe = describe.filters(filter::exactly("instance.group-id", [group]));
        let found = pages(ticket, DESCRIBE_INSTANCES, |token| {
            request!(describe.clone().set_next_token(token), |reply| {
                match reply.reservations().is_empty() {
                    true => (Vec::new(), reply.next_token),
                    false => (vec![()], None),
                }
            })
        });
        Ok(!found.await?.is_empty())
    }
}

fn tag(tags: &[sdk::Tag], key: &str) -> Option<String> {
    let found = tags.iter().find(|tag| tag.key() == Some(key));
    found.map(|tag| text(tag.value()))
}

/// EC2 merges the rules that share their protocol and ports.
fn rules(from: &sdk::IpPermission) -> Rules {
    let protocol = text(from.ip_protocol()).to_lowercase();
    let rule = |source| Rule {
        protocol: protocol.clone(),
        ports: from
            .from_port
            .zip(from.to_port)
            .filter(|_| protocol != "-1"),
        source,
    };
    let ranges = from.ip_ranges().iter().filter_map(|it| {
        let source = Source::Range(it.cidr_ip()?.parse().ok()?);
        Some((rule(source), text(it.description())))
    });
    let groups = from.user_id_group_pairs().iter().filter_map(|it| {
        let source = Source::Group(it.group_id.clone()?);
        Some((rule(source), text(it.description())))
    });
    ranges.chain(groups).collect()
}

pub(in crate::balancing) fn permissions(rules: &Rules) -> Option<Vec<sdk::IpPermission>> {
    let permission = |(rule, description): (&Rule, &String)| {
        let description = present(Some(description));
        let permission = sdk::IpPermission::builder()
            .ip_protocol(&rule.protocol)
            .set_from_port(rule.ports.map(|ports| ports.0))
            .set_to_port(rule.ports.map(|ports| ports.1));
        match &rule.source {
            Source::Range(range) => {
                let range = sdk::IpRange::builder().cidr_ip(range.to_string());
                permission.ip_ranges(range.set_description(description).build())
            }
            Source::Group(id) => {
                let pair = sdk::UserIdGroupPair::builder().group_id(id);
                permission.user_id_group_pairs(pair.set_description(description).build())
            }
        }
        .build()
    };
    Some(rules.iter().map(permission).collect())
}

pub(in crate::balancing) fn tags(tags: &Pairs) -> Option<Vec<sdk::Tag>> {
    let tag = |(key, value): (&String, &String)| sdk::Tag::builder().key(key).value(value).build();
    Some(tags.iter().map(tag).collect())
}
