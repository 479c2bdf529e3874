//! What is kept of ELB's resources and of subnets. Protocols are in upper case.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
    sync::Arc,
};

use ipnet::Ipv4Net;

pub(super) type Pairs = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Classic,
    Network,
}

/// What both kinds of load balancer have.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Front {
    pub name: String,
    pub hostname: String,
    pub vpc: String,
    pub internal: bool,
    pub subnets: BTreeSet<String>,
    pub groups: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Classic {
    pub front: Front,
    pub listeners: BTreeMap<i32, Port>,
    pub health: Option<Health>,
    /// By the listener's port and by node port. No list is empty.
    pub listener_policies: BTreeMap<i32, BTreeSet<String>>,
    pub backend_policies: BTreeMap<i32, BTreeSet<String>>,
    /// Those of its policies that are named as ours, and those for stickiness.
    pub our_policies: BTreeSet<String>,
    pub cookie_policies: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Network {
    pub front: Front,
    pub arn: String,
    /// Its Elastic IPs' allocation IDs, and its private addresses.
    pub addresses: BTreeSet<String>,
    /// Its state and the reason, unless it is provisioning or active.
    pub trouble: Option<(String, String)>,
}

/// A port of a load balancer, and where it leads.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Port {
    pub port: i32,
    pub protocol: String,
    pub node_port: i32,
    pub node_protocol: String,
    pub certificate: Option<String>,
}

/// A Network load balancer's.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Listener {
    pub arn: String,
    pub protocol: String,
    pub certificate: Option<String>,
    pub tls_policy: Option<String>,
    /// The ARNs of the target groups that it forwards to.
    pub targets: BTreeSet<String>,
}

/// By port.
pub(super) type Listeners = BTreeMap<i32, Listener>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct TargetGroup {
    pub arn: String,
    pub name: String,
    pub vpc: String,
    pub protocol: String,
    pub port: i32,
    pub of_instances: bool,
    pub health: Health,
}

/// By ARN.
pub(super) type TargetGroups = BTreeMap<String, TargetGroup>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Health {
    pub protocol: String,
    /// `None` is the port that the traffic goes to.
    pub port: Option<i32>,
    /// Empty unless the protocol is HTTP or HTTPS.
    pub path: String,
    pub interval: i32,
    pub timeout: i32,
    pub healthy: i32,
    pub unhealthy: i32,
}

/// In a wish, `None` leaves the setting as it is.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Attributes {
    pub cross_zone: bool,
    pub log: bool,
    pub log_bucket: Option<String>,
    pub log_prefix: Option<String>,
    pub log_interval: Option<i32>,
    pub draining: bool,
    pub draining_timeout: Option<i32>,
    pub idle_timeout: i32,
}

/// Instance IDs in one string, since there may be a million in all.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Members(Arc<str>);

#[derive(Clone, Debug, Default)]
pub(super) struct Subnet {
    pub id: String,
    pub name: Option<String>,
    pub zone: String,
    pub cidr: Option<Ipv4Net>,
    pub free_addresses: Option<i32>,
    pub cluster_tagged: bool,
    pub tagged_for_any_cluster: bool,
    pub for_public: bool,
    pub for_internal: bool,
}

impl Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{self:?} load balancer")
    }
}

impl Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (front, back) = (&self.protocol, &self.node_protocol);
        write!(out, "{front}:{} to {back}:{}", self.port, self.node_port)
    }
}

impl Display for Health {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (target, interval) = (self.target(), self.interval);
        let (healthy, unhealthy) = (self.healthy, self.unhealthy);
        write!(
            out,
            "{target} every {interval} s, with thresholds of {healthy} and {unhealthy}"
        )
    }
}

impl Health {
    pub fn takes_a_path(protocol: &str) -> bool {
        matches!(protocol, "HTTP" | "HTTPS")
    }

    pub fn port_text(&self) -> String {
        (self.port).map_or("traffic-port".to_owned(), |port| port.to_string())
    }

    /// As a Classic load balancer spells it.
    pub fn target(&self) -> String {
        format!("{}:{}{}", self.protocol, self.port_text(), self.path)
    }
}

/// Those of a new load balancer.
impl Default for Attributes {
    fn default() -> Self {
        Self {
            cross_zone: false,
            log: false,
            log_bucket: None,
            log_prefix: None,
            log_interval: Some(60),
            draining: false,
            draining_timeout: Some(300),
            idle_timeout: 60,
        }
    }
}

impl Attributes {
    /// These, changed as `wish` asks. The details of what is turned off do not count.
    pub fn with(&self, wish: &Self) -> Self {
        fn detail<T: Clone>(on: bool, wish: &Option<T>, actual: &Option<T>) -> Option<T> {
            wish.clone().filter(|_| on).or(actual.clone())
        }
        let is_set = |text: &String| !text.is_empty();
        Self {
            log_bucket: detail(wish.log, &wish.log_bucket, &self.log_bucket).filter(is_set),
            log_prefix: detail(wish.log, &wish.log_prefix, &self.log_prefix).filter(is_set),
            log_interval: detail(wish.log, &wish.log_interval, &self.log_interval),
            draining_timeout: detail(
                wish.draining,
                &wish.draining_timeout,
                &self.draining_timeout,
            ),
            ..*wish
        }
    }

    /// For people.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let lines = |of: &Self| {
            let (bucket, prefix) = (of.log_bucket.as_deref(), of.log_prefix.as_deref());
            let (bucket, prefix) = (bucket.unwrap_or_default(), prefix.unwrap_or_default());
            [
                format!("cross-zone to {}", of.cross_zone),
                format!("the access log to {}", of.log),
                format!("the log's place to {bucket}/{prefix}"),
                format!(
                    "the log's interval to {} min",
                    of.log_interval.unwrap_or(60)
                ),
                format!("draining to {}", of.draining),
                format!(
                    "the draining timeout to {} s",
                    of.draining_timeout.unwrap_or(300)
                ),
                format!("the idle timeout to {} s", of.idle_timeout),
            ]
        };
        let (ours, theirs) = (lines(self), lines(other));
        ours.into_iter().filter(|it| !theirs.contains(it)).collect()
    }
}

impl Members {
    pub fn new(ids: BTreeSet<String>) -> Self {
        Self(join(ids).into())
    }

    pub fn ids(&self) -> BTreeSet<String> {
        self.0.split_terminator(", ").map(str::to_owned).collect()
    }
}

/// A list for people.
pub(super) fn join(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
