//! The switches of the simulated account.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::Health;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Added to every reply.
    pub latency: Duration,
    /// Added for each instance, table or zone in a reply.
    pub latency_per_item: Duration,
    /// Whether the token buckets apply. On by default.
    pub throttling: bool,
    pub paging: Paging,
    /// Whether the lists in a reply come in a new order every time. On by default.
    pub shuffle: bool,
    /// How long reads go on showing things as they were before a write. Until then a new load
    /// balancer, target group or security group is unknown to writes as well.
    pub write_lag: Duration,
    /// How long `TerminateInstances` leaves an instance shutting down. 200 ms by default.
    pub shutdown_time: Duration,
    /// Routes of each IP family that a table holds. 500 by default.
    pub route_quota: usize,
    /// Whether creating a route that exists, with the same target, fails. Off by default.
    pub identical_route_fails: bool,
    /// Three by default. New instances go round those of kind `availability-zone`.
    pub zones: Vec<Zone>,
    /// While a zone is down, `DescribeInstances` fails unless it names instances, all elsewhere.
    pub zones_down: BTreeSet<String>,
    /// Whether an `instance-id` filter names instances in that sense, as `InstanceId.N` does.
    /// AWS does not say, so it is off by default.
    pub id_filter_survives_outage: bool,
    /// Whether an instance's placement has the zone's ID. On by default.
    pub placement_has_zone_id: bool,
    /// Whether the region has `DescribeInstanceTopology`. On by default.
    pub topology_supported: bool,
    /// Whether the region knows the parameter `IncludeManagedResources`. On by default.
    pub managed_flag_supported: bool,
    /// How long the credentials that STS hands out last. An hour by default.
    pub session_length: Duration,
    pub quotas: Quotas,
    /// How long a new NLB is `provisioning`.
    pub provisioning_time: Duration,
    /// How long a deleted listener holds its target group, and a deleted load balancer its
    /// security groups and Elastic IPs.
    pub release_time: Duration,
    /// Cuts short the time for which a deregistered backend drains. No limit by default.
    pub max_draining: Duration,
    /// The health of a backend until `Ec2::set_health`. Healthy by default.
    pub first_health: Health,
}

/// The quotas that bear on load balancers. The default is AWS's.
#[derive(Clone, Copy, Debug)]
pub struct Quotas {
    pub classics: usize,
    pub classic_listeners: usize,
    pub classic_instances: usize,
    pub nlbs: usize,
    pub nlb_listeners: usize,
    /// Of one NLB, over all its target groups.
    pub nlb_targets: usize,
    /// Of one NLB in one zone.
    pub zone_targets: usize,
    pub target_groups: usize,
    /// Of one target group.
    pub group_targets: usize,
    pub security_groups: usize,
    /// Inbound rules of one security group.
    pub rules: usize,
    /// Security groups of one load balancer.
    pub attached_groups: usize,
}

impl Quotas {
    pub fn unlimited() -> Self {
        Self::each(|_| usize::MAX)
    }

    fn each(from_default: fn(usize) -> usize) -> Self {
        Self {
            classics: from_default(20),
            classic_listeners: from_default(100),
            classic_instances: from_default(1000),
            nlbs: from_default(50),
            nlb_listeners: from_default(50),
            nlb_targets: from_default(3000),
            zone_targets: from_default(500),
            target_groups: from_default(3000),
            group_targets: from_default(1000),
            security_groups: from_default(2500),
            rules: from_default(60),
            attached_groups: from_default(5),
        }
    }
}

impl Default for Quotas {
    fn default() -> Self {
        Self::each(|quota| quota)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paging {
    /// Pages are as long as asked, and only a full one has a token.
    Full,
    /// Pages hold at most this many items.
    Short(usize),
    /// As `Short`, with an empty page before each.
    ShortAndEmpty(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone {
    pub name: String,
    pub id: String,
    /// `availability-zone`, `local-zone` or `wavelength-zone`.
    pub kind: String,
}

impl Zone {
    pub fn new(name: &str, id: &str, kind: &str) -> Self {
        Self {
            name: name.into(),
            id: id.into(),
            kind: kind.into(),
        }
    }
}

impl Settings {
    pub(crate) fn for_region(region: &str) -> Self {
        // us-east-1 is use1.
        let mut parts = region.split('-');
        let country = parts.next().unwrap_or_default();
        let initials: String = parts.filter_map(|part| part.chars().next()).collect();
        let zone = |(letter, number)| {
            let id = format!("{country}{initials}-az{number}");
            Zone::new(&format!("{region}{letter}"), &id, "availability-zone")
        };
        Self {
            latency: Duration::ZERO,
            latency_per_item: Duration::ZERO,
            throttling: true,
            paging: Paging::Full,
            shuffle: true,
            write_lag: Duration::ZERO,
            shutdown_time: Duration::from_millis(200),
            route_quota: 500,
            identical_route_fails: false,
            zones: [('a', 1), ('b', 2), ('c', 3)].map(zone).into(),
            zones_down: BTreeSet::new(),
            id_filter_survives_outage: false,
            placement_has_zone_id: true,
            topology_supported: true,
            managed_flag_supported: true,
            session_length: Duration::from_secs(3600),
            quotas: Quotas::default(),
            provisioning_time: Duration::ZERO,
            release_time: Duration::ZERO,
            max_draining: Duration::MAX,
            first_health: Health::Healthy,
        }
    }

    pub(crate) fn zone(&self, name: &str) -> Option<&Zone> {
        self.zones.iter().find(|zone| zone.name == name)
    }
}
