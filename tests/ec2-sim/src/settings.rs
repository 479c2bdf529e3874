//! The switches of the simulated account.

use std::collections::BTreeSet;
use std::time::Duration;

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
    /// How long reads go on showing routes, tags and attributes as they were before a write.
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
        }
    }

    pub(crate) fn zone(&self, name: &str) -> Option<&Zone> {
        self.zones.iter().find(|zone| zone.name == name)
    }
}
